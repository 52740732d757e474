#include "verify/observe.h"

#include <cmath>

#include "analysis/inference.h"
#include "ir/copy.h"
#include "ops/builder.h"
#include "runtime/host_memory.h"
#include "verify/inputs.h"

namespace onnxfit {
namespace {

// The largest finite magnitude, and the mean square. Both are 0 for an empty tensor.
Value* magnitudes_of(Builder& build, Value* value) {
  const auto real = [&](double number) { return build.real(DataType::kFloat, number); };
  Value* size = build.op("Abs", {build.reshape_by(value, {-1})});
  size = build.op("Where", {build.op("Less", {size, real(INFINITY)}), size, real(0)});
  size = build.op("Concat", {size, build.filled(DataType::kFloat, 1, 0)}, {{"axis", int64_t{0}}});
  Value* peak = build.reduce("ReduceMax", size, {0}, true);
  // Squares of the numbers themselves could overflow.
  Value* share = build.op("Div", {size, build.op("Max", {peak, real(1e-30)})});
  Value* mean = build.reduce("ReduceMean", build.op("Mul", {share, share}), {0}, true);
  return build.op("Concat", {peak, mean}, {{"axis", int64_t{0}}});
}

}  // namespace

Observations observe(const Model& original, const Arrays& inputs, const Progress& progress) {
  Model model = copy_of(original);
  Graph& graph = model.graph();
  Domain domain = infer(model, {});
  const Arrays given =
      as_inputs_of(model, match_names(inputs, {graph.inputs.begin(), graph.inputs.end()}, "inputs"));

  Builder build(model, domain, graph);
  Values values = graph.inputs;
  for (Node* node : build.original()) {
    build.keep(node);
    values.insert(values.end(), node->outputs.begin(), node->outputs.end());
  }
  std::erase_if(values,
                [](const Value* value) { return value == nullptr || value->type() != DataType::kFloat; });
  if (values.empty()) return {};
  Values measures;
  for (Value* value : values) measures.push_back(magnitudes_of(build, value));
  // ONNX Runtime starts from the latest nodes. Along this chain it reaches the measures in order, and so
  // frees each value as it would without them.
  Value* all = build.filled(DataType::kFloat, 0, 0);
  for (Value* one : measures) all = build.op("Concat", {all, one}, {{"axis", int64_t{0}}});
  graph.outputs = {all};
  remove_unused(graph);

  Array numbers;
  try {
    numbers = Session(model, {.kernels = uses_kernels(model)}).run(given, progress).at(all->name);
  } catch (const RunFailed& error) {
    throw InputError("the model does not run on --inputs: {}", error.what());
  } catch (const OutOfMemory&) {
    throw InputError("the model runs out of memory on --inputs; give a smaller sample");
  }
  Observations observed;
  for (int64_t i = 0; const Value* value : values) {
    observed[value->name] = {numbers.at(i), numbers.at(i) * std::sqrt(numbers.at(i + 1))};
    i += 2;
  }
  return observed;
}

}  // namespace onnxfit
