#include "driver/refusal.h"

#include <algorithm>
#include <cmath>

#include "cost/timeline.h"
#include "driver/inspect.h"
#include "driver/select.h"
#include "driver/streaming.h"
#include "plan/explain.h"
#include "support/units.h"

namespace onnxfit {
namespace {

constexpr int kLimitBisections = 3;

using Flag = std::optional<int64_t> Limits::*;

bool works(const Model& original, const FitSettings& settings) {
  return best_value(list_offers(original, settings), settings.limits.target).has_value();
}

int64_t least_working_limit(const Model& original, FitSettings settings, Flag flag, int64_t failing,
                            int64_t working) {
  for (int i = 0; i <= kLimitBisections; ++i) {
    // Often the largest tensor cannot be cut at all, and one step below it shows that.
    const int64_t limit =
        i == 0 ? working - 1
               : whole_number(std::sqrt(static_cast<double>(failing) * static_cast<double>(working)));
    if (limit <= failing || limit >= working) break;
    settings.limits.*flag = limit;
    (works(original, settings) ? working : failing) = limit;
  }
  return working;
}

std::string size_flag(std::string_view flag, int64_t bytes) {
  return bytes < (1 << 24) ? fmt::format("{} {}KiB", flag, ceil_div(bytes, 1 << 10))
                           : fmt::format("{} {}MiB", flag, ceil_div(bytes, 1 << 20));
}

// Raises the limit on bytes if that is enough, and otherwise the one on elements too.
std::string working_flags(const Model& original, FitSettings settings,
                          const std::vector<TensorSize>& tensors) {
  Limits& limits = settings.limits;
  limits.memory.reset();
  limits.least_memory = false;
  int64_t elements = 0;
  int64_t bytes = 0;
  int64_t failing_bytes = limits.byte_limit();
  for (const TensorSize& tensor : tensors) {
    const int64_t held = limits.held_bytes(tensor.type, tensor.elements);
    bytes = std::max(bytes, held);
    if (tensor.is_input) failing_bytes = std::max(failing_bytes, held - 1);
    if (!tensor.is_input && !tensor.is_weight) elements = std::max(elements, tensor.elements);
  }
  std::string flags;
  if (bytes > limits.byte_limit()) {
    limits.max_bytes = bytes;
    if (works(original, settings))
      return size_flag("--max-bytes",
                       least_working_limit(original, settings, &Limits::max_bytes, failing_bytes, bytes));
    flags = size_flag("--max-bytes", bytes) + " ";
  }
  const int64_t failing = limits.max_elements.value_or(limits.target.max_elements);
  return fmt::format("{}--max-elements {}", flags,
                     least_working_limit(original, settings, &Limits::max_elements, failing, elements));
}

std::string explain_weight(const TensorSize& weight, const Limits& limits) {
  return fmt::format(
      "the weight '{}' {} has {}\n  it is an input too, or a node that reads it cannot take it in pieces",
      weight.name, weight.formula, limits.describe_excess(weight.type, weight.elements, weight.limit));
}

}  // namespace

std::string memory_flag(int64_t bytes) { return size_flag("--memory", bytes); }

DoesNotFit refusal(const Model& original, const FitSettings& settings, Offers& offers,
                   std::optional<int64_t> least_bytes) {
  Compilation& compilation = offers.drafts.front().restored();
  const auto with_advice = [&](const std::string& reason, const std::string& flag) {
    if (least_bytes && settings.limits.usable(least_bytes) < least_bytes)
      return DoesNotFit(
          fmt::format("{}\nNo larger budget is possible there. Lower the profile's max.", reason));
    return DoesNotFit(
        fmt::format("{}\nThe smallest limit found to work is {}. Or lower the profile's max.", reason, flag));
  };
  if (!least_bytes) {
    const std::vector<TensorSize> tensors =
        limited_tensors(compilation.model, compilation.domain, settings.limits);
    const auto weight = std::ranges::find_if(
        tensors, [](const TensorSize& tensor) { return tensor.is_weight && tensor.elements > tensor.limit; });
    return with_advice(weight != tensors.end() ? explain_weight(*weight, settings.limits)
                                               : explain_oversize(*compilation.planner),
                       working_flags(original, settings, tensors));
  }
  const int64_t budget = settings.limits.memory.value_or(0);
  const Target& target = settings.limits.target;
  const int64_t weights = target.runtime.streams_weights ? 0 : weight_bytes(compilation.model.graph());
  const std::string streaming = fmt::format("--stream-weights {}leaves them outside the budget, and ",
                                            streams_by_kernels(target) ? "with --kernels " : "");
  const std::string elsewhere = fmt::format("{}`onnxfit split` spreads them over several devices",
                                            why_no_streaming(target) ? "" : streaming);
  if (weights >= budget) {
    return with_advice(
        fmt::format("the weights alone take {}, and the budget is {}; --fp16 would halve them, {}",
                    format_bytes(weights), format_bytes(budget), elsewhere),
        memory_flag(*least_bytes));
  }
  return with_advice(
      fmt::format(
          "the nearest plan found needs {} in {}, over the budget of {}; {}{}", format_bytes(*least_bytes),
          target.name, format_bytes(budget), explain_peak(*compilation.planner),
          weights > budget / 2 ? fmt::format("\nThe weights take {}: {}.", format_bytes(weights), elsewhere)
                               : ""),
      memory_flag(*least_bytes));
}

}  // namespace onnxfit
