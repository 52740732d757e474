#include "driver/inspect.h"

#include <algorithm>

#include "analysis/bounds.h"
#include "analysis/inference.h"
#include "analysis/input_symbols.h"
#include "cost/account.h"
#include "cost/costs.h"

namespace onnxfit {
namespace {

constexpr int kGrowthSamples = 9;
constexpr size_t kMaxGrowths = 12;
constexpr int64_t kScaleSteps = 1 << 16;

// A tensor that the limits apply to.
struct Counted {
  const Value* value;
  Fact fact;
  int64_t limit;
  std::string inner_name = {};  // if it is inside the producer of `value`

  bool is_input() const { return value->producer == nullptr && !value->initializer; }
};

std::vector<Counted> counted_tensors(Graph& main, const Limits& limits) {
  std::vector<Counted> all;
  for (const Value* input : main.inputs) {
    const bool limits_elements = limits.target.limits_inputs && !input->initializer;
    const int64_t limit = std::min(limits_elements ? limits.target.max_elements : kUnbounded,
                                   limits.buffer_limit(input->type()));
    if (limit != kUnbounded) all.push_back({input, input->fact, limit});
  }
  const std::unordered_set<const Value*> inputs(main.inputs.begin(), main.inputs.end());
  for (const Graph* graph : reachable_graphs(main)) {
    for (const Value* weight : graph->initializers) {
      const int64_t limit = limits.buffer_limit(weight->type());
      if (limit != kUnbounded && !inputs.contains(weight)) all.push_back({weight, weight->fact, limit});
    }
    for (const Node* node : graph->nodes) {
      for (const Value* output : node->outputs) {
        if (output != nullptr && !output->fact.pieces)
          all.push_back({output, output->fact, limits.element_limit(*output)});
      }
      for (const LimitedWorkspace& inner : limited_workspaces(limits, *node))
        all.push_back({node->output(), inner.fact, inner.limit, inner.name(*node)});
    }
  }
  return all;
}

std::vector<Opaque> opaque_nodes(Graph& main) {
  std::vector<Opaque> all;
  std::map<std::pair<std::string, std::string>, size_t> places;
  for (const Graph* graph : reachable_graphs(main)) {
    for (const Node* node : graph->nodes) {
      const std::optional<std::string> reason = why_opaque(*node);
      if (!reason) continue;
      const std::string op = node->domain.empty() ? node->op : node->domain + "." + node->op;
      const auto [place, added] = places.try_emplace({op, *reason}, all.size());
      if (added) all.push_back({op, *reason, node->describe()});
      ++all[place->second].count;
    }
  }
  return all;
}

// The symbols of each name, as of the many caches of a decoder.
std::vector<std::vector<Expr>> varying_dimensions(const Domain& domain) {
  std::vector<std::vector<Expr>> groups;
  for (const Expr symbol : domain.input_symbols()) {
    const Interval range = domain.ranges().bounds(symbol);
    if (range.low == range.high || range.high == kUnbounded) continue;
    const auto group = std::ranges::find_if(groups, [&](const std::vector<Expr>& symbols) {
      return domain.declared_equal(symbols.front(), symbol);
    });
    if (group != groups.end()) {
      group->push_back(symbol);
    } else if (groups.size() < kMaxGrowths) {
      groups.push_back({symbol});
    }
  }
  return groups;
}

class Describer {
 public:
  explicit Describer(const Domain& domain) : measure_(over_profile(domain)) {}

  TensorSize operator()(const Counted& tensor) {
    const Node* producer = tensor.value->producer;
    TensorSize size{tensor.inner_name.empty() ? tensor.value->name : tensor.inner_name,
                    producer != nullptr ? producer->op
                    : tensor.is_input() ? "input"
                                        : "weight",
                    producer != nullptr ? producer->name : "",
                    tensor.fact.type,
                    "[",
                    {},
                    elements_of(tensor.fact, measure_),
                    bytes_of(tensor.fact, measure_),
                    tensor.limit,
                    tensor.is_input(),
                    producer == nullptr && !tensor.is_input()};
    for (const Expr dim : tensor.fact.shape.value_or(Shape())) {
      const auto [text, added] = texts_.try_emplace(dim);
      if (added) text->second = dim.str();
      size.formula += (size.shape.empty() ? "" : ", ") + text->second;
      size.shape.push_back(measure_(dim));
    }
    size.formula += "]";
    return size;
  }

 private:
  Measure measure_;
  std::unordered_map<Expr, std::string> texts_;
};

// The needs of a model at single shapes.
class Probe {
 public:
  Probe(const Model& model, const Domain& domain, const std::vector<Counted>& tensors, const Limits& limits)
      : model_(model), graph_(model.graph()), domain_(domain), tensors_(tensors), limits_(limits) {}

  // The symbols change together.
  Inspection::Growth growth(const std::vector<Expr>& symbols) const {
    const Expr symbol = symbols.front();
    const Interval range = domain_.ranges().bounds(symbol);
    const auto at = [&](int64_t size) {
      Point point = domain_.at_max();
      for (const Expr one : symbols) point.set(one, size);
      return point;
    };
    Inspection::Growth growth{symbol.str(), {}, {}};
    for (int i = 0; i < kGrowthSamples; ++i) {
      const int64_t size = between(range, i, kGrowthSamples - 1);
      if (!growth.samples.empty() && growth.samples.back().size == size) continue;
      const Measure measure = at_point(at(size));
      int64_t largest = 0;
      for (const Counted& tensor : tensors_) {
        if (const int64_t elements = elements_of(tensor.fact, measure); elements != kUnbounded)
          largest = std::max(largest, elements);
      }
      growth.samples.push_back({size, runtime_bytes(measure), largest});
    }
    growth.largest_fitting = last_fitting(range, at);
    return growth;
  }

  // Shrinks every dimension toward its min by one factor, keeping those sizes that the graph's ties allow.
  std::optional<InputShapes> largest_fitting_shapes(const Profile& profile) const {
    const auto at = [&](int64_t step) {
      Point point = domain_.at_max();
      for (const Expr symbol : domain_.input_symbols())
        point.set(symbol, between(domain_.ranges().bounds(symbol), step, kScaleSteps));
      return point;
    };
    const std::optional<int64_t> last = last_fitting({0, kScaleSteps}, at);
    if (!last) return std::nullopt;
    Point point = at(*last);
    if (!keep_ties(point) || !fits(point)) point = domain_.at_min();
    InputShapes shapes;
    for (const Value* input : graph_.inputs) {
      if (profile_entry(profile.max, input->name) == nullptr || input->initializer) continue;
      Integers& dims = shapes[input->name];
      for (const Expr size : input->fact.integers().value_or(input->shape())) dims.push_back(point(size));
    }
    return shapes;
  }

 private:
  static int64_t between(Interval range, int64_t step, int64_t steps) {
    return range.low + static_cast<int64_t>(static_cast<__int128_t>(range.high - range.low) * step / steps);
  }

  // Rounds sizes down to multiples of growing powers of two, as skip connections need, until all ties hold.
  bool keep_ties(Point& point) const {
    const Point start = point;
    for (int64_t multiple = 1; multiple <= 256; multiple *= 2) {
      point = start;
      for (const Expr symbol : domain_.input_symbols()) {
        const auto in_tie = [&](const Tie& tie) {
          return std::ranges::count(symbols_in(tie.left - tie.right), symbol) > 0;
        };
        if (std::ranges::none_of(domain_.ties(), in_tie)) continue;
        point.set(symbol, std::max(start(symbol) / multiple * multiple, domain_.ranges().lower(symbol)));
      }
      if (std::ranges::all_of(domain_.ties(),
                              [&](const Tie& tie) { return point(tie.left) == point(tie.right); }))
        return true;
    }
    return false;
  }

  int64_t runtime_bytes(const Measure& measure) const {
    Service service = service_of(model_, domain_);
    service.largest = measure;
    return runtime_use(graph_, limits_.target, service).of(model_);
  }

  bool fits(const Point& point) const {
    const Measure measure = at_point(point);
    const auto keeps = [&](const Counted& tensor) {
      return elements_of(tensor.fact, measure) <= tensor.limit;
    };
    return std::ranges::all_of(tensors_, keeps) &&
           (!limits_.memory || runtime_bytes(measure) <= *limits_.memory);
  }

  std::optional<int64_t> last_fitting(Interval range, const std::function<Point(int64_t)>& at) const {
    if (!fits(at(range.low))) return std::nullopt;
    while (range.low < range.high) {
      const int64_t middle = range.high - (range.high - range.low) / 2;
      range = fits(at(middle)) ? Interval{middle, range.high} : Interval{range.low, middle - 1};
    }
    return range.low;
  }

  const Model& model_;
  const Graph& graph_;
  const Domain& domain_;
  const std::vector<Counted>& tensors_;
  const Limits& limits_;
};

}  // namespace

bool has_unknown_sizes(Model& model, const Domain& domain) {
  return std::ranges::any_of(counted_tensors(model.graph(), {}), [&](const Counted& tensor) {
    return elements_of(tensor.fact, over_profile(domain)) == kUnbounded;
  });
}

std::vector<TensorSize> limited_tensors(Model& model, const Domain& domain, const Limits& limits) {
  std::vector<TensorSize> all;
  std::ranges::transform(counted_tensors(model.graph(), limits), std::back_inserter(all), Describer(domain));
  std::erase_if(all, [](const TensorSize& size) { return size.elements == kUnbounded; });
  return all;
}

bool keeps_element_limits(Model& model, const Domain& domain, const Limits& limits) {
  const Measure measure = over_profile(domain);
  const auto keeps = [&](const Counted& tensor) {
    const auto is_unbounded = [&](Expr size) { return measure(size) == kUnbounded; };
    return !tensor.fact.shape || tensor.is_input() || elements_of(tensor.fact, measure) <= tensor.limit ||
           std::ranges::any_of(*tensor.fact.shape, is_unbounded);
  };
  return std::ranges::all_of(counted_tensors(model.graph(), limits), keeps);
}

Inspection inspect_model(Model& model, const Profile& profile, const Limits& limits, Detail detail) {
  Domain domain = infer(model, profile);
  std::vector<std::string> unbounded;
  if (profile.open_dimensions.empty() && has_unknown_sizes(model, domain)) {
    unbounded = unbounded_sizes(model, profile);
    domain = infer(model, profile);
  }
  Graph& graph = model.graph();
  const std::vector<Counted> counted = counted_tensors(graph, limits);
  Describer describe(domain);
  Inspection inspection;
  for (const Counted& tensor : counted) {
    const TensorSize size = describe(tensor);
    if (tensor.fact.declared) inspection.declared.push_back(size.name);
    if (!tensor.fact.shape || std::ranges::count(size.shape, kUnbounded) > 0) {
      if (tensor.value->producer != nullptr) inspection.unknown.push_back(size.name);
      continue;
    }
    if (size.elements > size.limit) inspection.oversize.push_back(size);
    if (tensor.value->producer != nullptr) inspection.tensors.push_back(size);
  }
  std::ranges::stable_sort(inspection.tensors, std::greater(), &TensorSize::elements);
  std::ranges::stable_sort(inspection.oversize, std::greater(), &TensorSize::elements);
  for (const std::string& name : unbounded) inspection.data_sizes.push_back({name, kUnbounded});
  for (const DataSize& size : sizes_in_shapes(model, domain)) {
    // The rest are a subgraph's own, such as the trip of a Loop.
    const bool is_shown = size.is_given || domain.holds_for_the_run(size.symbol);
    if (const int64_t most = domain.ranges().upper(size.symbol); is_shown && most != kUnbounded)
      inspection.data_sizes.push_back({size.name, most, size.is_given});
  }
  for (const Value* output : graph.outputs) {
    if (elements_of(output->fact, over_profile(domain)) != kUnbounded)
      inspection.outputs.push_back(describe({output, output->fact, limits.element_limit(*output)}));
  }
  std::ranges::stable_sort(inspection.outputs, std::greater(), &TensorSize::bytes);
  for (const Value* input : graph.inputs) {
    const bool is_tensor = input->type() != DataType::kUndefined;
    if (is_tensor && elements_of(input->fact, over_profile(domain)) == kUnbounded &&
        profile_entry(profile.max, input->name) == nullptr) {
      inspection.unprofiled_inputs.push_back(input->name);
    }
  }

  const MemoryUse memory = memory_use(graph, over_profile(domain));
  inspection.weight_bytes = memory.weight_bytes;
  inspection.interface_bytes = memory.interface_bytes;
  inspection.peak_bytes = memory.peak_bytes();
  inspection.runtime_bytes = runtime_use(graph, limits.target, service_of(model, domain)).of(model);
  if (!memory.steps.empty()) inspection.peak_node = memory.steps[memory.peak_step].node->describe();
  for (const MemoryUse::Step& step : memory.steps) inspection.live_bytes.push_back(step.live_bytes);
  for (const Value* value : memory.alive_at_peak) {
    if (elements_of(value->fact, over_profile(domain)) != kUnbounded)
      inspection.alive_at_peak.push_back(describe({value, value->fact, limits.element_limit(*value)}));
  }
  inspection.opaque = opaque_nodes(graph);
  inspection.refusals = refusals(model, limits.target);
  inspection.fits = inspection.refusals.empty() && inspection.oversize.empty() &&
                    inspection.unknown.empty() &&
                    inspection.runtime_bytes <= limits.memory.value_or(kUnbounded);

  if (detail == Detail::kProfile || !inspection.unprofiled_inputs.empty()) return inspection;
  const Probe probe(model, domain, counted, limits);
  for (const std::vector<Expr>& symbols : varying_dimensions(domain)) {
    if (detail == Detail::kGrowth) inspection.growth.push_back(probe.growth(symbols));
  }
  if (!inspection.fits && inspection.unknown.empty() && inspection.refusals.empty())
    inspection.largest_fitting_shapes = probe.largest_fitting_shapes(profile);
  return inspection;
}

}  // namespace onnxfit
