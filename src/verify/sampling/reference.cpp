#include "verify/sampling/reference.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "verify/inputs.h"

namespace onnxfit {
namespace {

// Any sample may compute this many elements.
constexpr int64_t kLeastWork = int64_t{1} << 28;
// A step that reads this many times what it gives is where a plan is best broken up.
constexpr double kAmplifier = 8;

DataType widened(DataType type) {
  return is_floating(type) && bit_width(type) < 32 ? DataType::kFloat : type;
}
Array widened(const Array& array) { return array.as(widened(array.type)); }

AxisPicks half_of(const AxisPicks& indices, bool second) {
  const int64_t middle = indices.size() / 2;
  return second ? indices.part(middle, indices.size() - middle) : indices.part(0, middle);
}

Array merged(SampleStep::Merge merge, const Array& first, const Array& second, double first_share) {
  Array result = Array::uninitialized(first.type, first.dims);
  for (int64_t i = 0, count = result.size(); i < count; ++i) {
    const double a = first.at(i);
    const double b = second.at(i);
    result.set(i, merge == SampleStep::Merge::kSum    ? a + b
                  : merge == SampleStep::Merge::kMean ? std::lerp(b, a, first_share)
                  : merge == SampleStep::Merge::kMax  ? std::max(a, b)
                  : merge == SampleStep::Merge::kMin  ? std::min(a, b)
                                                      : std::hypot(a, b));
  }
  return result;
}

Model model_of(const Node& node, const Model& owner, const std::vector<Array>& inputs) {
  Model model;
  model.ir_version = owner.ir_version;
  model.opsets = owner.opsets;
  Node copy = node;
  for (size_t i = 0; i < copy.inputs.size(); ++i) {
    if (copy.inputs[i] == nullptr) continue;
    copy.inputs[i] = model.graph().inputs.emplace_back(model.new_value(fmt::format("in{}", i)));
    copy.inputs[i]->declaration = Declaration{inputs[i].type};
  }
  for (Value*& output : copy.outputs) {
    if (output != nullptr) {
      const DataType type = output->type();
      output = model.graph().outputs.emplace_back(model.new_value("out " + output->name));
      const bool makes_its_type = node.is("Cast") || node.is("ConstantOfShape");
      output->declaration = Declaration{makes_its_type ? type : widened(type)};
    }
  }
  model.graph().name = "sample";
  model.graph().nodes = {model.new_node(std::move(copy))};
  return model;
}

}  // namespace

Dims Request::integers(size_t index, std::string_view attribute, const Dims& otherwise) const {
  if (node.input(index) == nullptr) return node.get<Dims>(attribute, otherwise);
  const Array array = context.small_value(node.input(index));
  Dims values;
  for (int64_t i = 0; i < array.size(); ++i)
    values.push_back(std::llround(std::clamp(array.at(i), -0x1p60, 0x1p60)));
  return values;
}

Reference::Reference(const Setting& setting, const Region& region, Arrays known)
    : setting_(setting), result_(region.result), known_(std::move(known)) {
  for (const Node* node : region.nodes) {
    if (!node->subgraphs().empty()) throw CannotSample(node->describe() + " has a subgraph");
    const auto size = node->output() != nullptr ? dims_at(*node->output(), setting.point) : std::nullopt;
    if (size) region_elements_ = saturating_add(region_elements_, element_count(*size));
  }
}

Array Reference::sample(const Picks& selection, int64_t effort) {
  work_left_ = saturating_add(kLeastWork, saturating_mul(region_elements_, effort));
  return compute({result_, selection});
}

Dims Reference::dims(const Value* value) {
  if (value == nullptr) throw CannotSample("an optional result is left out");
  if (const auto inferred = dims_at(*value, setting_.point)) return *inferred;
  if (known_.contains(value->name)) return known_.at(value->name).dims;
  throw CannotSample(fmt::format("the shape of '{}' depends on data", value->name));
}

bool Reference::is_given(const Value* value) const {
  return value->producer == nullptr || known_.contains(value->name) || integers_at(*value, setting_.point);
}

Array Reference::small_value(const Value* value) { return fetch(value, whole(dims(value))); }

Array Reference::fetch(const Value* value, const Picks& selection) {
  if (!Array::holds(value->type()))
    throw CannotSample(fmt::format("'{}' is {}", value->name, to_string(value->type())));
  if (size_of(selection) == 0) return widened(Array::uninitialized(value->type(), dims_of(selection)));
  if (!is_given(value)) return compute({value, selection});
  if (!known_.contains(value->name)) {
    if (value->initializer && !value->initializer->bytes)
      throw CannotSample(fmt::format("'{}' is sparse", value->name));
    Array& array = known_[value->name] =
        value->initializer
            ? Array::of(*value->initializer)
            : Array::of_integers(integers_at(*value, setting_.point).value()).as(value->type());
    array.dims = dims(value);
  }
  const Array& array = known_.at(value->name);
  if (array.dims != dims(value)) throw CannotSample(fmt::format("'{}' has an unexpected shape", value->name));
  return widened(take(array, whole(array.dims), selection));
}

Array Reference::run(const Value* result, const std::vector<Array>& inputs) {
  const Node& node = *result->producer;
  Arrays named;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (node.inputs[i] != nullptr) named[fmt::format("in{}", i)] = inputs[i];
  }
  try {
    if (!sessions_.contains(&node)) {
      Model model = model_of(node, setting_.model, inputs);
      sessions_.emplace(&node, Session(model, {.runtime = setting_.runtime, .checking = true}));
    }
    return widened(sessions_.at(&node).run(named).at("out " + result->name));
  } catch (const RunFailed& error) {
    throw CannotSample(fmt::format("{} does not run alone: {}", node.describe(), error.what()));
  }
}

const std::vector<Moments>& Reference::moments(const Value* value, int64_t length) {
  if (const auto found = moments_.find({value, length}); found != moments_.end()) return found->second;
  // Reshape keeps the order of elements, and boxes of its input need less context than its own do.
  const Value* source = value;
  while (!is_given(source) && source->producer->is("Reshape") &&
         dims(source->producer->input(0)).size() > 2 &&
         length % dims(source->producer->input(0)).back() == 0) {
    source = source->producer->input(0);
  }
  const Dims strides = strides_of(dims(source));
  std::vector<Moments> sums(element_count(dims(source)) / length);
  for (std::vector<Picks> boxes = {whole(dims(source))}; !boxes.empty();) {
    Picks box = boxes.back();
    boxes.pop_back();
    if (size_of(box) > setting_.max_elements / 4) {
      auto longest = std::ranges::max_element(box | std::views::drop(2), {}, &AxisPicks::size);
      if (longest == box.end() || longest->size() == 1)
        longest = std::ranges::max_element(box, {}, &AxisPicks::size);
      const AxisPicks all = *longest;
      for (const bool second : {true, false}) {
        *longest = half_of(all, second);
        boxes.push_back(box);
      }
      continue;
    }
    const Array array = fetch(source, box);
    const int64_t width = length == 1 ? 1 : box.back().size();
    for (int64_t start = 0, count = array.size(); start < count; start += width) {
      int64_t flat = 0;
      int64_t rest = start;
      for (size_t axis = box.size(); axis-- > 0; rest /= box[axis].size())
        flat += box[axis][rest % box[axis].size()] * strides[axis];
      auto& [sum, squares] = sums[flat / length];
      for (int64_t i = start; i < start + width; ++i) {
        const double element = array.at(i);
        sum += element;
        squares += element * element;
      }
    }
  }
  for (auto& [mean, variance] : sums) {
    mean /= static_cast<double>(length);
    variance = std::max(variance / static_cast<double>(length) - mean * mean, 0.0);
  }
  return moments_[{value, length}] = std::move(sums);
}

SampleStep Reference::step_for(const Demand& demand) {
  const Request request{*demand.value->producer, demand.value, demand.selection, demand.reduced, *this};
  for (const auto family : {movement_step, window_step, normalization_step}) {
    if (auto step = request.node.domain.empty() ? family(request) : std::nullopt) return std::move(*step);
  }
  return labelled_step(request);
}

// The largest piece that the step reads or makes, other than those that are there already.
int64_t Reference::footprint(const Demand& demand, const SampleStep& step) const {
  int64_t largest = std::max(step.scratch, size_of(demand.selection));
  for (size_t i = 0; i < step.needs.size(); ++i) {
    if (step.needs[i] && !is_given(demand.value->producer->input(i)))
      largest = std::max(largest, size_of(*step.needs[i]));
  }
  return largest;
}

// Walks back from the demand, readers before producers. Stops, and returns false, at a piece that is too
// large.
bool Reference::plan(const Demand& demand, const Pieces& ready, std::vector<Planned>& steps) {
  const auto rank = [&](const Value* value) {
    return std::pair(setting_.order.at(value->producer), value->name);
  };
  std::map<std::pair<size_t, std::string>, Demand> pending = {{rank(demand.value), demand}};
  while (!pending.empty()) {
    const Demand next = std::move(pending.extract(std::prev(pending.end())).mapped());
    if (size_of(next.selection) > setting_.max_elements) return false;
    if (ready.contains(next.value) && ready.at(next.value).selection == next.selection) continue;
    const SampleStep& step = steps.emplace_back(Planned{next, step_for(next)}).step;
    if (footprint(next, step) > setting_.max_elements) return false;
    for (size_t i = 0; i < step.needs.size(); ++i) {
      const Value* input = next.value->producer->input(i);
      if (!step.needs[i] || is_given(input) || size_of(*step.needs[i]) == 0) continue;
      Picks& all = pending.try_emplace(rank(input), Demand{input, Picks(step.needs[i]->size())})
                       .first->second.selection;
      for (size_t axis = 0; axis < all.size(); ++axis)
        all[axis] = all[axis].united_with((*step.needs[i])[axis].as_set());
    }
  }
  return true;
}

Array Reference::execute(const std::vector<Planned>& steps, Pieces pieces) {
  std::unordered_map<const Value*, const Planned*> last_reader;
  for (const Planned& planned : steps) {
    for (const Value* input : planned.demand.value->producer->inputs)
      last_reader.try_emplace(input, &planned);
  }
  for (auto planned = steps.rbegin(); planned != steps.rend(); ++planned) {
    const auto& [demand, step] = *planned;
    const Node& node = *demand.value->producer;
    work_left_ -= std::max(step.scratch, size_of(demand.selection));
    if (work_left_ < 0) throw CannotSample("its samples would cost many times what the whole region does");
    setting_.progress("sampling", 0, 0);
    std::vector<Array> inputs(node.inputs.size());
    for (size_t i = 0; i < step.needs.size(); ++i) {
      if (!step.needs[i]) continue;
      const auto piece = pieces.find(node.input(i));
      inputs[i] = piece == pieces.end() ? fetch(node.input(i), *step.needs[i])
                                        : take(piece->second.array, piece->second.selection, *step.needs[i]);
    }
    for (const Value* input : node.inputs) {
      if (last_reader.at(input) == &*planned) pieces.erase(input);
    }
    pieces[demand.value] = {demand.selection, step.compute(inputs)};
  }
  return pieces.at(steps.front().demand.value).array;
}

// The axis, of the result and then of the reduction, whose halving shrinks the step most, if any does.
std::optional<size_t> Reference::best_cut(const Planned& planned) {
  const size_t rank = planned.demand.selection.size();
  const size_t reduced = planned.step.merge == SampleStep::Merge::kNone ? 0 : planned.step.reduced.size();
  std::optional<size_t> best;
  int64_t smallest = footprint(planned.demand, planned.step) / 10 * 9;
  for (size_t cut = 0; cut < rank + reduced && !(best && cut == rank); ++cut) {
    Demand half{planned.demand.value, planned.demand.selection, planned.step.reduced};
    AxisPicks& indices = cut < rank ? half.selection[cut] : half.reduced[cut - rank];
    if (indices.size() < 2) continue;
    indices = half_of(indices, true);
    const int64_t size = footprint(half, step_for(half));
    if (size < smallest) std::tie(smallest, best) = std::pair(size, cut);
  }
  return best;
}

Array Reference::in_halves(const Planned& planned, size_t cut) {
  const size_t rank = planned.demand.selection.size();
  Demand half{planned.demand.value, planned.demand.selection, planned.step.reduced};
  AxisPicks& indices = cut < rank ? half.selection[cut] : half.reduced[cut - rank];
  const AxisPicks all = indices;
  indices = half_of(all, false);
  const double share = static_cast<double>(indices.size()) / static_cast<double>(all.size());
  const Array first = compute(half);
  indices = half_of(all, true);
  const Array second = compute(half);
  return cut < rank ? concatenate({first, second}, cut) : merged(planned.step.merge, first, second, share);
}

Array Reference::compute(const Demand& demand) {
  for (Pieces ready;;) {
    std::vector<Planned> steps;
    if (plan(demand, ready, steps)) return execute(steps, std::move(ready));
    // One step is worked out apart, in halves: the amplifier nearest to the large piece, or else the
    // strongest.
    const auto strength = [&](const Planned* planned) {
      return std::min(kAmplifier, static_cast<double>(footprint(planned->demand, planned->step)) /
                                      static_cast<double>(size_of(planned->demand.selection)));
    };
    std::vector<const Planned*> candidates;
    for (auto planned = steps.rbegin(); planned != steps.rend(); ++planned) candidates.push_back(&*planned);
    std::ranges::stable_sort(candidates, std::greater(), strength);
    std::optional<size_t> cut;
    const auto chosen = std::ranges::find_if(
        candidates, [&](const Planned* planned) { return (cut = best_cut(*planned)).has_value(); });
    if (!cut)
      throw CannotSample(fmt::format("one element of '{}' depends on too many others", demand.value->name));
    Array array = in_halves(**chosen, *cut);
    if (*chosen == &steps.front()) return array;
    ready[(*chosen)->demand.value] = {(*chosen)->demand.selection, std::move(array)};
  }
}

}  // namespace onnxfit
