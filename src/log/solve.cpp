#include "log/solve.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "analysis/dimensions.h"
#include "analysis/inference.h"
#include "analysis/sizes.h"
#include "log/equation.h"
#include "log/suspects.h"
#include "ops/operator.h"

namespace onnxfit {
namespace {

// ONNX Runtime's arena rounds a request up to this.
constexpr int64_t kAlignment = 256;
// Tensors are ranked by their size where every unknown is this.
constexpr int64_t kLargeSize = 1024;
constexpr size_t kMaxCandidates = 8;
constexpr size_t kMaxUnknowns = 4;
constexpr size_t kRootsShown = 2;

struct Candidate {
  const Value* value;
  DataType type;
  Shape shape;    // with one symbol for each name
  int64_t bytes;  // at kLargeSize
};

class Solver {
 public:
  Solver(const Log& log, Model& model, const Profile& profile, const NamedRanges& given)
      : log_(log),
        graph_(model.graph()),
        profile_(profile),
        domain_(infer(model, profile)),
        known_(domain_.at_max()) {
    std::map<std::string, Expr> first;
    for (const Expr symbol : domain_.input_symbols()) {
      if (known_(symbol) != kUnbounded) continue;
      const std::string name = name_of(symbol);
      if (const auto range = given.find(name); range != given.end()) {
        known_.set(symbol, range->second.max);
      } else {
        namesakes_[symbol] = first.try_emplace(name, symbol).first->second;
      }
    }
  }

  Solution run() const {
    const std::vector<Candidate> all = candidates();
    for (const Candidate& candidate : all) {
      const std::vector<Expr> unknowns = unknowns_in(candidate.shape);
      const std::optional<Equation> equation = equation_of(candidate);
      if (!equation || unknowns.size() > kMaxUnknowns) continue;
      const Roots roots = solve(*equation, unknowns, known_);
      if (!roots.found.empty()) return solution(candidate, unknowns, roots);
    }
    if (all.empty()) return {};
    return {
        {}, all.front().value->name, fmt::format("What grows fastest there is {}.", describe(all.front()))};
  }

 private:
  std::string name_of(Expr symbol) const {
    return dimension_name(*domain_.source(symbol).value, domain_.source(symbol).index);
  }

  static std::string describe(const Candidate& candidate) {
    return fmt::format("'{}', of {}, {}{}", candidate.value->name, candidate.value->producer->op,
                       to_string(candidate.type), to_string(candidate.shape));
  }

  Expr by_name(Expr size) const {
    return substitute(
        size, [&](Expr symbol) { return namesakes_.contains(symbol) ? namesakes_.at(symbol) : symbol; });
  }

  std::vector<Expr> unknowns_in(const Shape& shape) const {
    std::vector<Expr> unknowns = domain_.input_symbols();
    std::erase_if(unknowns, [&](Expr symbol) {
      return !namesakes_.contains(symbol) || std::ranges::none_of(shape, [&](Expr size) {
        return std::ranges::count(symbols_in(size), symbol) > 0;
      });
    });
    return unknowns;
  }

  // The nodes whose results or workspaces may be what failed. Empty if the log names none.
  std::vector<const Node*> named_nodes() const {
    if (!log_.over_volume) return failed_nodes(log_, graph_);
    const auto matched = [&](const Node* node) {
      return node->output() != nullptr ? named_at_end(*log_.over_volume, node->output()->name, node->name)
                                       : 0;
    };
    const auto best = std::ranges::max_element(graph_.nodes, {}, matched);
    if (best == graph_.nodes.end() || matched(*best) == 0) return {};
    return {*best};
  }

  // Of different shapes, the fastest growing first.
  std::vector<Candidate> candidates() const {
    Point large = known_;
    for (const auto& [symbol, first] : namesakes_) large.set(symbol, kLargeSize);
    const Measure measure = at_point(large);
    std::vector<Candidate> all;
    const auto add = [&](const Value* value, const Fact& fact) {
      const int64_t bytes =
          fact.shape && fact.type != DataType::kUndefined ? bytes_of(fact, measure) : kUnbounded;
      if (value->producer != nullptr && bytes != kUnbounded)
        all.push_back({value, fact.type, *fact.shape, bytes});
    };
    const std::vector<const Node*> named = named_nodes();
    for (const Node* node :
         named.empty() ? std::vector<const Node*>(graph_.nodes.begin(), graph_.nodes.end()) : named) {
      for (const Value* output : node->outputs) {
        if (output != nullptr) add(output, output->fact);
      }
      for (const Workspace& workspace : workspace_of(*node)) {
        if (workspace.is_scores()) add(node->output(), workspace.fact);
      }
    }
    // Only a fused stretch has more that it could have failed on.
    if (named.size() > 1) {
      for (const Value* value : values_around(named, graph_)) add(value, value->fact);
    }
    std::ranges::stable_sort(all, std::greater(), &Candidate::bytes);
    // Nearly any number of bytes is that of some small tensor at some shape.
    const size_t most = named.empty() && log_.tensor_dims.empty() ? 1 : kMaxCandidates;
    std::vector<Candidate> kept;
    for (Candidate& candidate : all) {
      if (kept.size() == most) break;
      for (Expr& size : candidate.shape) size = by_name(size);
      const auto is_alike = [&](const Candidate& other) {
        return other.shape == candidate.shape && other.type == candidate.type;
      };
      if (std::ranges::none_of(kept, is_alike)) kept.push_back(candidate);
    }
    return kept;
  }

  std::optional<Equation> equation_of(const Candidate& candidate) const {
    if (const std::vector<int64_t>& dims = log_.tensor_dims; !dims.empty()) {
      int64_t elements = 1;
      for (const int64_t size : dims) elements = saturating_mul(elements, size);
      // A builder may have joined or added axes.
      return Equation{
          candidate.shape, {elements, elements}, dims.size() == candidate.shape.size() ? dims : Integers()};
    }
    if (!log_.tensor_bytes) return std::nullopt;
    const int64_t bytes = *log_.tensor_bytes;
    const int64_t width = std::max<int64_t>(byte_size(candidate.type, 1), 1);
    const int64_t least = bytes % kAlignment == 0 ? bytes - kAlignment + 1 : bytes;
    return Equation{candidate.shape, {ceil_div(least, width), bytes / width}, {}};
  }

  // The open dimensions that follow from these values, also through the graph's ties.
  NamedRanges dimensions_at(const Point& point) const {
    NamedRanges dimensions;
    for (const Value* input : graph_.inputs) {
      for (int axis = 0; !input->initializer && input->fact.shape && axis < input->rank(); ++axis) {
        if (!input->declaration || !input->declaration->dims) break;
        const std::string name = dimension_name(*input, axis);
        const int64_t size = point(by_name(input->shape()[axis]));
        if (size != kUnbounded && std::ranges::count(profile_.open_dimensions, name) > 0)
          dimensions[name] = {std::nullopt, size, size};
      }
    }
    return dimensions;
  }

  Solution solution(const Candidate& candidate, const std::vector<Expr>& unknowns, const Roots& roots) const {
    Point point = known_;
    for (size_t i = 0; roots.is_complete && i < unknowns.size(); ++i) {
      const int64_t value = roots.found.front()[i];
      if (std::ranges::all_of(roots.found, [&](const Integers& root) { return root[i] == value; }))
        point.set(unknowns[i], value);
    }
    // The most even first, as images are.
    std::vector<Integers> shown = roots.found;
    if (!log_.tensor_dims.empty() || unknowns.size() > 2)
      std::ranges::stable_sort(shown, {}, [](const Integers& root) { return std::ranges::max(root); });
    shown.resize(std::min(shown.size(), kRootsShown));
    std::vector<std::string> cases;
    for (const Integers& root : shown) {
      std::vector<std::string> values;
      for (size_t i = 0; i < unknowns.size(); ++i)
        values.push_back(fmt::format("{}={}", name_of(unknowns[i]), root[i]));
      cases.push_back(fmt::format("{}", fmt::join(values, ",")));
    }
    const bool has_more = !roots.is_complete || roots.found.size() > shown.size();
    return {dimensions_at(point), candidate.value->name,
            fmt::format("The size in the log is that of {}, at {}{}.", describe(candidate),
                        fmt::join(cases, " or at "), has_more ? ", among others" : "")};
  }

  const Log& log_;
  const Graph& graph_;
  const Profile& profile_;
  Domain domain_;
  Point known_;
  std::unordered_map<Expr, Expr> namesakes_;  // for each unknown symbol, the first of its name
};

}  // namespace

Solution solve_dimensions(const Log& log, Model& model, const Profile& profile, const NamedRanges& given) {
  return Solver(log, model, profile, given).run();
}

}  // namespace onnxfit
