#include "log/diagnosis.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "driver/inspect.h"
#include "log/scanner.h"
#include "support/arithmetic.h"
#include "support/units.h"

namespace onnxfit {
namespace {

constexpr int64_t kMiB = 1 << 20;

// The tensors that the failed nodes, and those between them, read or make; all of them if none is named.
std::vector<TensorSize> suspects(const Log& log, const Graph& graph, const Inspection& inspection) {
  const std::unordered_set<std::string> named(log.nodes.begin(), log.nodes.end());
  const auto is_named = [&](const Node* node) {
    const auto value_named = [&](const Value* value) {
      return value != nullptr && named.contains(squeeze(value->name));
    };
    const auto weight_named = [&](const Value* value) { return value_named(value) && value->initializer; };
    return named.contains(squeeze(node->name)) || std::ranges::any_of(node->outputs, value_named) ||
           std::ranges::any_of(node->inputs, weight_named);
  };
  const auto first = std::ranges::find_if(graph.nodes, is_named);
  if (first == graph.nodes.end()) return inspection.tensors;
  const auto end = std::find_if(graph.nodes.rbegin(), graph.nodes.rend(), is_named).base();
  std::unordered_set<std::string> near;
  for (auto node = first; node != end; ++node) {
    for (const Value* value : (*node)->outputs) near.insert(value != nullptr ? value->name : "");
    for (const Value* value : values_read(**node)) near.insert(value->name);
  }
  std::vector<TensorSize> tensors;
  std::ranges::copy_if(inspection.tensors, std::back_inserter(tensors),
                       [&](auto& tensor) { return near.contains(tensor.name); });
  // Among tensors of one size, what a named node makes comes first.
  std::ranges::stable_sort(tensors, {}, [&](const TensorSize& tensor) {
    return std::pair(-tensor.bytes, !named.contains(squeeze(tensor.node)));
  });
  return tensors;
}

// The oversize tensor whose name, or whose node's, ends the text; else the largest.
const TensorSize& named_at_end(std::string_view text, const std::vector<TensorSize>& oversize) {
  for (const std::string_view suffix : {":", "_output"}) {
    if (text.ends_with(suffix)) text.remove_suffix(suffix.size());
  }
  const auto matched = [&](const TensorSize& tensor) {
    size_t longest = 0;
    for (const std::string& name : {squeeze(tensor.name), squeeze(tensor.node)}) {
      if (text.ends_with(name)) longest = std::max(longest, name.size());
    }
    return longest;
  };
  return *std::ranges::max_element(oversize, {}, matched);
}

std::string describe(const TensorSize& tensor) {
  return fmt::format("'{}', the result of {}, is {} = [{}]", tensor.name, tensor.op, tensor.formula,
                     fmt::join(tensor.shape, ", "));
}

Diagnosis limit_broken(const TensorSize& tensor) {
  return {
      "limit", tensor.name,
      fmt::format("The log's failure is a limit, which no card lifts: {}, {} elements where {} are allowed.",
                  describe(tensor), format_count(tensor.elements), format_count(tensor.limit))};
}

Diagnosis explain(const Log& log, const Graph& graph, const Inspection& inspection) {
  if (log.over_volume && !inspection.oversize.empty())
    return limit_broken(named_at_end(*log.over_volume, inspection.oversize));
  if (log.over_volume) {
    return {"neither", "",
            "The log reports a tensor over the limit, but this model has none at these shapes. Is it the "
            "same model, with the same profile?"};
  }
  if (!log.failed_bytes && !log.no_implementation && !log.overflow)
    return {"neither", "", "The log reports no failure of size or memory."};
  const std::vector<TensorSize> tensors = suspects(log, graph, inspection);
  if (tensors.empty())
    return {"neither", "", "No tensor at the log's failure has a known size. Give the shapes."};
  const TensorSize& largest = tensors.front();
  if (!log.failed_bytes && largest.elements > largest.limit) return limit_broken(largest);
  const int64_t bytes = log.float16 && largest.type == DataType::kFloat ? largest.bytes / 2 : largest.bytes;
  const std::string size = fmt::format("{}, {}", describe(largest), format_bytes(bytes));
  if (log.overflow && !log.failed_bytes) {
    const std::string most =
        log.buffer_bytes ? fmt::format(" One buffer may take {}.", format_bytes(*log.buffer_bytes)) : "";
    return {"limit", largest.name,
            fmt::format("The log's failure is a size that the runtime cannot address: {}.{}", size, most)};
  }
  const int64_t room =
      std::min(log.card_bytes.value_or(kUnbounded), log.workspace_bytes.value_or(kUnbounded));
  // A layer holds its input and its result at once.
  if (!log.failed_bytes && saturating_mul(bytes, 2) < room) {
    return {
        "neither", "",
        fmt::format(
            "The log's failure is neither a limit nor, as far as it shows, memory: the largest tensor there, "
            "{}. Fitting is unlikely to help; look for an operator or type that this version cannot build.",
            size)};
  }
  std::string facts;
  if (log.failed_bytes > 0)
    facts += fmt::format(" An allocation of {} failed.", format_bytes(*log.failed_bytes));
  if (log.card_bytes) facts += fmt::format(" The card has {}.", format_bytes(*log.card_bytes));
  if (log.workspace_bytes)
    facts += fmt::format(" The workspace was limited to {}.", format_bytes(*log.workspace_bytes));
  if (log.card_bytes && !log.workspace_bytes && inspection.peak_bytes < *log.card_bytes / 2) {
    facts += fmt::format(" The whole model needs only {}, so see what else is using the card.",
                         format_bytes(inspection.peak_bytes));
  }
  if (log.killed) {
    return {"memory", largest.name,
            fmt::format("The process was killed, most likely for a lack of memory: {}.{}", size, facts)};
  }
  return {"memory", largest.name,
          fmt::format("The log's failure is a lack of memory, not a bug: {}.{}", size, facts)};
}

}  // namespace

Diagnosis diagnose(const Log& log, Model& model, const Profile& profile, const Limits& limits) {
  const Inspection inspection =
      inspect_model(model, profile, {limits.target, limits.max_elements}, Detail::kProfile);
  Diagnosis diagnosis = explain(log, model.graph(), inspection);
  // The rest of the card is for CUDA's context and the kernels' scratch space.
  int64_t budget = log.card_bytes ? *log.card_bytes / 5 * 4 : kUnbounded;
  if (diagnosis.cause == "memory" || (log.overflow && diagnosis.cause == "limit")) {
    // Ask for half of what failed, unless that was only the last straw.
    const int64_t live = inspection.peak_bytes - inspection.weight_bytes;
    const int64_t failed = log.failed_bytes.value_or(0) > live / 4 ? log.failed_bytes.value_or(0) : live;
    budget = std::min(budget, inspection.weight_bytes + std::min(failed, live) / 2);
    // No tensor is larger than all that is alive.
    if (log.buffer_bytes)
      budget = std::min(budget, saturating_add(inspection.weight_bytes, *log.buffer_bytes));
  }
  if (budget != kUnbounded) diagnosis.memory = ceil_div(budget, kMiB) * kMiB;
  return diagnosis;
}

}  // namespace onnxfit
