#include "plan/explain.h"

#include <algorithm>
#include <cmath>

#include "support/units.h"

namespace onnxfit {
namespace {

std::string obstacle(Survey& survey, const Value* value, int axis) {
  const int position = survey.position(value);
  const Cut cut = Cut::along(*value, axis);
  if (survey.domain().ranges().upper(cut.extent) <= 1) return "it has size 1";
  const Values& outputs = value->producer->outputs;
  if (survey.transfers(position, std::ranges::find(outputs, value) - outputs.begin(), cut).empty()) {
    return fmt::format("{} cannot compute a part of it", value->producer->describe());
  }
  for (const Node* reader : survey.uses().of(value)) {
    const auto input = static_cast<size_t>(std::ranges::find(reader->inputs, value) - reader->inputs.begin());
    const auto cuts_it = [&](const Transfer& mode) {
      return input < mode.inputs.size() && mode.inputs[input].value_or(Cut{kNoAxis}).axis == axis;
    };
    if (std::ranges::none_of(survey.modes(survey.position(reader)), cuts_it))
      return fmt::format("{} needs all of it", reader->describe());
  }
  return "even its thinnest tiles, with their halos and what they are computed from, are too large";
}

std::string named(const Value& value) {
  return fmt::format("'{}' {}", value.name, value.fact.shape ? to_string(value.shape()) : "");
}

std::string reasons(Survey& survey, const Value* value) {
  if (survey.is_interface(value)) {
    return fmt::format("\n  it is an {} of its graph, so it has to exist whole",
                       survey.position(value) < 0 ? "input" : "output");
  }
  std::string text;
  for (int axis = 0; value->fact.shape && axis < value->rank(); ++axis)
    text += fmt::format("\n  axis {}: {}", axis, obstacle(survey, value, axis));
  return text;
}

// The computed values that are alive while the node runs.
std::vector<const Value*> alive_at(Ledger& ledger, int position) {
  std::vector<const Value*> alive;
  for (int earlier = 0; earlier <= std::min(position, ledger.count() - 1); ++earlier) {
    for (const Value* value : ledger.survey().node(earlier).outputs) {
      if (value != nullptr && ledger.last_read(value) >= position) alive.push_back(value);
    }
  }
  return alive;
}

// Of a run of oversize values from a node on, one that has to exist whole, or else the largest.
const Value* worst_oversize(Ledger& ledger, int position) {
  Survey& survey = ledger.survey();
  const auto is_uncut = [&](const Node* node) { return survey.modes(survey.position(node)).empty(); };
  const auto badness = [&](const Value* value) {
    const bool is_whole = survey.is_interface(value) || is_uncut(value->producer) ||
                          std::ranges::any_of(survey.uses().of(value), is_uncut);
    return std::tuple(ledger.is_oversize(value), is_whole, ledger.size(value).elements);
  };
  std::vector<const Value*> values = alive_at(ledger, position);
  for (int later = position + 1;
       later < ledger.count() && (!ledger.is_passable(later) || ledger.has_shards(later)); ++later)
    std::ranges::remove_copy(survey.node(later).outputs, std::back_inserter(values), nullptr);
  return values.empty() ? nullptr : std::ranges::max(values, {}, badness);
}

}  // namespace

std::string explain_oversize(Planner& planner) {
  const auto [ledger, position] = planner.bottleneck({INFINITY, false});
  const Value* value = ledger->count() > 0 ? worst_oversize(*ledger, position) : nullptr;
  if (value == nullptr)
    return "the tiles, with the sizes and constants that place them, would pass the limit";
  const Limits& limits = ledger->rules().limits;
  const Node& node = ledger->survey().node(position);
  for (const LimitedWorkspace& inner : limited_workspaces(limits, node)) {
    const int64_t elements = elements_of(inner.fact, over_profile(ledger->survey().domain()));
    if (elements <= inner.limit || elements == kUnbounded) continue;
    return fmt::format("{} has up to {}\n  {} cannot compute a part of it",
                       named({.name = inner.name(node), .fact = inner.fact}),
                       limits.describe_excess(inner.fact.type, elements, inner.limit), node.describe());
  }
  if (!ledger->is_oversize(value))
    return "the tiles, with the sizes and constants that place them, would pass the limit";
  return fmt::format("{} has up to {}{}", named(*value),
                     limits.describe_excess(value->type(), whole_number(ledger->size(value).elements),
                                            limits.element_limit(*value)),
                     reasons(ledger->survey(), value));
}

std::string explain_peak(Planner& planner) {
  const auto [ledger, position] = planner.bottleneck({std::nextafter(planner.least_bytes(false), 0), false});
  std::vector<const Value*> values = alive_at(*ledger, position);
  for (const Graph& graph = ledger->survey().graph(); const Values* ends : {&graph.inputs, &graph.outputs})
    values.insert(values.end(), ends->begin(), ends->end());
  if (values.empty()) return "it has no tensors";
  Ledger& sizes = *ledger;
  const Value* value = std::ranges::max(values, {}, [&](const Value* one) { return sizes.size(one).bytes; });
  return fmt::format("its largest tensor is {} with {}{}", named(*value),
                     format_bytes(whole_number(ledger->size(value).bytes)), reasons(ledger->survey(), value));
}

}  // namespace onnxfit
