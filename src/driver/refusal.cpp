#include "driver/refusal.h"

#include <algorithm>
#include <cmath>

#include "cost/timeline.h"
#include "driver/select.h"
#include "driver/streaming.h"
#include "plan/explain.h"
#include "support/units.h"

namespace onnxfit {
namespace {

constexpr int kBisections = 3;

int64_t largest_elements(Compilation& compilation) {
  int64_t largest = 0;
  for (const Graph* graph : compilation.graphs()) {
    for (const Node* node : graph->nodes) {
      const Value scores = node->output() != nullptr ? scores_of(*node) : Value();
      std::vector<const Value*> values(node->outputs.begin(), node->outputs.end());
      values.push_back(&scores);
      for (const Value* value : values) {
        const int64_t elements =
            value != nullptr ? elements_of(value->fact, over_profile(compilation.domain)) : 0;
        if (elements != kUnbounded) largest = std::max(largest, elements);
      }
    }
  }
  return largest;
}

// `working` is a limit that the model keeps uncut.
int64_t least_working_limit(const Model& original, FitSettings settings, int64_t working) {
  settings.limits.memory.reset();
  settings.limits.least_memory = false;
  int64_t failing = settings.limits.element_limit("");
  for (int i = 0; i <= kBisections; ++i) {
    // Often the largest tensor cannot be cut at all, and one step below it shows that.
    const int64_t limit =
        i == 0 ? working - 1
               : whole_number(std::sqrt(static_cast<double>(failing) * static_cast<double>(working)));
    if (limit <= failing || limit >= working) break;
    settings.limits.max_elements = limit;
    (best_value(list_offers(original, settings), settings.limits.target) ? working : failing) = limit;
  }
  return working;
}

}  // namespace

std::string memory_flag(int64_t bytes) {
  return bytes < (1 << 24) ? fmt::format("--memory {}KiB", ceil_div(bytes, 1 << 10))
                           : fmt::format("--memory {}MiB", ceil_div(bytes, 1 << 20));
}

DoesNotFit refusal(const Model& original, const FitSettings& settings, Offers& offers,
                   std::optional<int64_t> least_bytes) {
  Compilation& compilation = offers.drafts.front().restored();
  const auto with_advice = [](const std::string& reason, const std::string& flag) {
    return DoesNotFit(
        fmt::format("{}\nThe smallest limit found to work is {}. Or lower the profile's max.", reason, flag));
  };
  if (!least_bytes) {
    return with_advice(explain_oversize(*compilation.planner),
                       fmt::format("--max-elements {}",
                                   least_working_limit(original, settings, largest_elements(compilation))));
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
