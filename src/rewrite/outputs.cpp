#include "rewrite/outputs.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "analysis/inference.h"
#include "analysis/input_symbols.h"
#include "ops/builder.h"

namespace onnxfit {
namespace {

constexpr size_t kNamesShown = 8;

InputError no_such_output(const Graph& graph, std::string_view flag, const std::string& name) {
  std::vector<std::string> names;
  for (const Value* output : graph.outputs | std::views::take(kNamesShown)) names.push_back(output->name);
  return InputError("{} names '{}', but the model's outputs are '{}'{}; use one of those", flag, name,
                    fmt::join(names, "', '"), graph.outputs.size() > kNamesShown ? " and more" : "");
}

void check_slice(const OutputSlice& slice, const Value& output) {
  if (output.producer == nullptr || output.type() == DataType::kUndefined || !output.fact.shape)
    throw InputError(
        "the output '{}' is not a computed tensor of known rank, so it cannot be sliced; drop it or keep it",
        slice.name);
  if (slice.indices > output.rank()) {
    throw InputError("'{}' names {} axes, but the output has {}: {}", slice.text, slice.indices,
                     output.rank(), to_string(output.shape()));
  }
  for (const OutputSlice::Axis& part : slice.axes) {
    const auto size = output.shape()[part.axis < 0 ? part.axis + output.rank() : part.axis].constant();
    if (part.is_index && size && (part.start < -*size || part.start >= *size)) {
      throw InputError("'{}' takes the element {} of an axis of {}; give an index within it", slice.text,
                       part.start, *size);
    }
  }
}

Value* sliced(Builder& build, Value* whole, const OutputSlice& slice) {
  std::vector<Declaration::Dim> dims(whole->rank());
  if (whole->declaration && whole->declaration->dims && whole->declaration->dims->size() == dims.size())
    dims = *whole->declaration->dims;
  Value* value = whole;
  // From the back, so that an axis that goes moves none of the others.
  for (const OutputSlice::Axis& part : slice.axes | std::views::reverse) {
    const int64_t axis = part.axis < 0 ? part.axis + whole->rank() : part.axis;
    if (part.is_index) {
      value = build.op("Gather", {value, build.scalar(part.start)}, {{"axis", axis}});
      dims.erase(dims.begin() + axis);
      continue;
    }
    value =
        build.op("Slice", {value, build.integer(part.start), build.integer(part.end), build.integer(axis)});
    const Expr length = value->shape()[axis];
    if (length == 0)
      throw InputError("'{}' keeps nothing of the axis {}; give a start before the end", slice.text, axis);
    dims[axis] = {length.constant().value_or(-1)};
  }
  value->declaration = {whole->type(), dims};
  return value;
}

}  // namespace

std::vector<RewriteRecord> change_outputs(Model& model, const OutputChanges& changes) {
  if (changes.empty()) return {};
  Graph& graph = model.graph();
  Domain domain = infer(model, {});
  std::vector<RewriteRecord> records;
  std::unordered_set<const Value*> dropped;
  for (const std::string& pattern : changes.dropped) {
    const auto is_named = [&](const Value* output) { return matches(pattern, output->name); };
    if (std::ranges::none_of(graph.outputs, is_named)) throw no_such_output(graph, "--drop-output", pattern);
    std::ranges::copy_if(graph.outputs, std::inserter(dropped, dropped.end()), is_named);
    records.push_back({.kind = "outputs", .description = fmt::format("dropped the output '{}'", pattern)});
  }
  Builder build(model, domain, graph);
  for (Node* node : build.original()) build.keep(node);
  std::set<std::string> done;
  for (const OutputSlice& slice : changes.slices) {
    const auto found = std::ranges::find(graph.outputs, slice.name, &Value::name);
    if (found == graph.outputs.end()) throw no_such_output(graph, "--slice-output", slice.name);
    Value* whole = *found;
    if (dropped.contains(whole) || !done.insert(slice.name).second)
      throw InputError("the output '{}' is sliced twice, or both sliced and dropped; give one change",
                       slice.name);
    check_slice(slice, *whole);
    build.set_prefix(slice.name);
    Value* part = sliced(build, whole, slice);
    part->name = std::exchange(whole->name, model.new_value(slice.name + "/whole")->name);
    std::ranges::replace(graph.outputs, whole, part);
    records.push_back(
        {.kind = "outputs", .description = fmt::format("kept only {}", slice.text), .tensor = whole->name});
  }
  std::erase_if(graph.outputs, [&](const Value* output) { return dropped.contains(output); });
  if (graph.outputs.empty()) throw InputError("--drop-output leaves the model no output; keep one");
  remove_unused(graph);
  return records;
}

}  // namespace onnxfit
