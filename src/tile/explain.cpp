#include "tile/explain.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "support/units.h"
#include "tile/planner.h"

namespace onnxfit {
namespace {

constexpr int kBisections = 4;
constexpr double kCrowdingShare = 0.75;

// Over the element limit, the value that stays too large. Over the budget, an input or output if those leave
// little room, and otherwise the largest computed value.
const Value* culprit(Survey& survey, const Plan& plan, const TileGoals& goals) {
  const bool blames_interface = survey.interface_bytes() > kCrowdingShare * goals.live_bytes;
  const auto weight = [&](const Lifetime& one) {
    const int position = survey.position(one.value);
    const Survey::Size& size = survey.size(one.value);
    if (plan.largest == 0) return std::pair(survey.is_interface(one.value) == blames_interface, size.bytes);
    const bool is_stored = position >= 0 && plan.storage[position] == Storage::kWhole;
    return std::pair(is_stored && size.elements == plan.largest, size.elements);
  };
  return std::ranges::max(survey.lifetimes(), {}, weight).value;
}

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
  return "even its thinnest tiles, with their margins and what they are computed from, are too large";
}

// `works` is tried from `start` upward, and then between that and `failing`.
double least_working(double failing, double start, const std::function<bool(double)>& works) {
  double working = std::max(start, failing + 1);
  while (working < 0x1p63 && !works(working)) failing = std::exchange(working, 2 * working);
  for (int i = 0; i < kBisections && working < 0x1p63; ++i) {
    // The first guess is often exact, and one step below it shows that.
    const double middle = i == 0 ? working - 1 : std::ceil(std::sqrt(std::max(failing, 1.0) * working));
    if (middle <= failing || middle >= working) break;
    (works(middle) ? working : failing) = middle;
  }
  return working;
}

std::string suggestion(Survey& survey, const Plan& plan, TileGoals goals, double reserved_bytes) {
  const auto works = [&] { return has_plan(survey, goals); };
  if (plan.largest > 0) {
    goals.live_bytes = 0;
    const double limit = least_working(static_cast<double>(goals.limits.element_limit("")), plan.largest,
                                       [&](double elements) {
                                         goals.limits.max_elements = whole_number(elements);
                                         return works();
                                       });
    return fmt::format("--max-elements {}", whole_number(limit));
  }
  const double bytes =
      least_working(std::max(goals.live_bytes, survey.interface_bytes() - 1), plan.peak, [&](double live) {
        goals.live_bytes = live;
        return works();
      });
  const double total = bytes + reserved_bytes;
  return total < 0x1p24 ? fmt::format("--memory {}KiB", whole_number(total / 0x1p10))
                        : fmt::format("--memory {}MiB", whole_number(total / 0x1p20));
}

}  // namespace

std::string explain_failure(Survey& survey, const Plan& plan, const TileGoals& goals, double reserved_bytes) {
  const Value* value = culprit(survey, plan, goals);
  const Survey::Size size = survey.size(value);
  const std::string tensor =
      fmt::format("'{}' {}", value->name, value->fact.shape ? to_string(value->shape()) : "");
  std::string text =
      plan.largest > 0
          ? fmt::format("{} has up to {} elements, over the limit of {}", tensor,
                        format_count(whole_number(size.elements)),
                        format_count(goals.limits.element_limit(*value)))
          : fmt::format(
                "the nearest plan found needs {}, over the budget of {}; its largest tensor is {} with {}",
                format_bytes(whole_number(plan.peak + reserved_bytes)),
                format_bytes(goals.limits.memory.value_or(0)), tensor,
                format_bytes(whole_number(size.bytes)));
  if (survey.is_interface(value)) {
    text += fmt::format("\n  it is an {} of its graph, so it has to exist whole",
                        survey.position(value) < 0 ? "input" : "output");
  } else {
    for (int axis = 0; value->fact.shape && axis < value->rank(); ++axis)
      text += fmt::format("\n  axis {}: {}", axis, obstacle(survey, value, axis));
  }
  return fmt::format("{}\nThe smallest limit found to work is {}. Or lower the profile's max.", text,
                     suggestion(survey, plan, goals, reserved_bytes));
}

}  // namespace onnxfit
