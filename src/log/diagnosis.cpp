#include "log/diagnosis.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "analysis/inference.h"
#include "cost/account.h"
#include "driver/inspect.h"
#include "log/suspects.h"
#include "ops/operator.h"
#include "support/arithmetic.h"
#include "support/units.h"

namespace onnxfit {
namespace {

// Where the log does not tell how much memory there was, a smaller need is not taken to have exhausted it.
constexpr int64_t kPlausibleBytes = 256 * kMiB;
// A tensor with less than this share of the largest was only the last straw.
constexpr int64_t kStrawShare = 1024;

struct Suspects {
  std::vector<TensorSize> tensors;  // of known size, the likeliest first
  std::string unknown;              // one whose size is not
};

// The tensors that the failed nodes, and those between them, read or make; all of them if none is named.
Suspects suspects(const Log& log, const Graph& graph, const Inspection& inspection) {
  const std::vector<const Node*> failed = failed_nodes(log, graph);
  std::unordered_set<std::string> near;
  for (const Value* value : values_around(failed, graph)) near.insert(value->name);
  std::unordered_set<std::string> made;
  for (const Node* node : failed) {
    if (node->output() == nullptr) continue;
    made.insert(node->output()->name);
    near.insert(scores_of(*node).name);
  }
  const auto is_near = [&](const std::string& name) { return failed.empty() || near.contains(name); };
  Suspects found;
  std::ranges::copy_if(inspection.tensors, std::back_inserter(found.tensors), is_near, &TensorSize::name);
  // Among tensors of one size, what a named node makes comes first.
  std::ranges::stable_sort(found.tensors, {}, [&](const TensorSize& tensor) {
    return std::pair(-tensor.bytes, !made.contains(tensor.name));
  });
  const auto unknown = std::ranges::find_if(inspection.unknown, is_near);
  if (unknown != inspection.unknown.end()) found.unknown = *unknown;
  return found;
}

std::string describe(const TensorSize& tensor) {
  if (tensor.is_weight) return fmt::format("the weight '{}' is {}", tensor.name, tensor.formula);
  return fmt::format("'{}', {}, is {} = [{}]", tensor.name,
                     tensor.is_input ? "an input" : "the result of " + tensor.op, tensor.formula,
                     fmt::join(tensor.shape, ", "));
}

Diagnosis limit_broken(const TensorSize& tensor) {
  return {
      "limit", tensor.name,
      fmt::format("The log's failure is a limit, which no card lifts: {}, {} elements where {} are allowed.",
                  describe(tensor), format_count(tensor.elements), format_count(tensor.limit))};
}

Diagnosis buffer_too_large(const TensorSize& tensor, const Limits& limits) {
  return {"limit", tensor.name,
          fmt::format(
              "The log's failure is a size that the runtime cannot address: {}, {}. One buffer may take {}.",
              describe(tensor), format_bytes(limits.held_bytes(tensor.type, tensor.elements)),
              format_bytes(limits.byte_limit()))};
}

// Where a shader has too many buffers, or one is too large.
std::optional<Diagnosis> explain_buffers(const Log& log, const Limits& limits, const Inspection& inspection,
                                         const std::vector<TensorSize>& suspects) {
  if (log.too_many_buffers && !inspection.refusals.empty()) {
    return Diagnosis{"limit", "",
                     fmt::format("The log's failure is a limit on the buffers of one shader: {}.",
                                 to_string(inspection.refusals.front()))};
  }
  for (const auto* tensors : {&suspects, &inspection.oversize}) {
    for (const TensorSize& tensor : *tensors) {
      if (tensor.elements > limits.buffer_limit(tensor.type)) return buffer_too_large(tensor, limits);
    }
  }
  if (!log.too_many_buffers && !log.buffer_bytes) return std::nullopt;
  return Diagnosis{
      "neither", "",
      "The log's failure is a limit on buffers, but this model breaks none at these shapes. Is it the "
      "same model, with the same profile?"};
}

// What the log alone says, where the model's sizes are not known.
Diagnosis without_sizes(const Log& log, const std::string& tensor, const std::string& rest) {
  const auto with = [&](const char* cause, std::string_view start) {
    return Diagnosis{cause, tensor, fmt::format("{} {}", start, rest)};
  };
  if (log.over_volume)
    return with("limit", "The log's failure is a limit on a tensor's elements, which no card lifts.");
  if (log.killed) return with("memory", "The process was killed, most likely for a lack of memory.");
  if (log.failed_bytes > 0)
    return with("memory", fmt::format("The log's failure is a lack of memory: an allocation of {} failed.",
                                      format_bytes(*log.failed_bytes)));
  if (log.failed_bytes) return with("memory", "The log's failure is a lack of memory.");
  if (log.overflow) return with("limit", "The log's failure is a size that the runtime cannot address.");
  return with("unknown", "Whether the log's failure is one of size cannot be told yet.");
}

std::string missing_shapes(const Log& log, const Profile& profile, const Inspection& inspection) {
  const std::string start = log.solution.finding.empty() ? "" : log.solution.finding + " ";
  if (profile.open_dimensions.empty()) {
    return fmt::format("{}The log does not give the shape of '{}'; give it with --maxShapes.", start,
                       inspection.unprofiled_inputs.front());
  }
  return fmt::format("{}The log does not settle '{}'; give {} with --dim NAME=SIZE, or give --inputs.", start,
                     fmt::join(profile.open_dimensions, "', '"),
                     profile.open_dimensions.size() == 1 ? "it" : "those that you know");
}

Diagnosis lack_of_memory(const Log& log, const Inspection& inspection, const TensorSize& tensor,
                         const std::string& size) {
  std::string facts;
  if (log.failed_bytes > 0)
    facts += fmt::format(" An allocation of {} failed.", format_bytes(*log.failed_bytes));
  if (log.card_bytes) facts += fmt::format(" The card has {}.", format_bytes(*log.card_bytes));
  if (log.workspace_bytes)
    facts += fmt::format(" The workspace was limited to {}.", format_bytes(*log.workspace_bytes));
  if (log.killed_at_bytes)
    facts += fmt::format(" The process was ended at {}.", format_bytes(*log.killed_at_bytes));
  if (log.card_bytes && !log.workspace_bytes && inspection.peak_bytes < *log.card_bytes / 2) {
    facts += fmt::format(" The whole model needs only {}, so see what else is using the card.",
                         format_bytes(inspection.peak_bytes));
  }
  const std::string_view start =
      log.killed         ? "The process was killed, most likely for a lack of memory"
      : log.failed_bytes ? "The log's failure is a lack of memory, not a bug"
      : log.lost_device  ? "The device was lost, which a lack of memory or one long operator can cause"
                         : "The log's failure is most likely a lack of memory";
  return {"memory", tensor.name, fmt::format("{}: {}.{}", start, size, facts)};
}

// Whether the model, at these shapes, is too small to be what the log is about.
std::optional<Diagnosis> acquit(const Log& log, const Inspection& inspection) {
  const int64_t need = std::max(inspection.peak_bytes, inspection.runtime_bytes);
  if (log.tensor_bytes && *log.tensor_bytes / 2 > need) {
    return Diagnosis{
        "neither", "",
        fmt::format("The log's failure is a request for {}, but at these shapes the whole model takes {}. "
                    "Is it the same model, with the same shapes?",
                    format_bytes(*log.tensor_bytes), format_bytes(need))};
  }
  if ((!log.killed && !log.lost_device) || need >= kPlausibleBytes / 4) return std::nullopt;
  return Diagnosis{
      "neither", "",
      fmt::format("The {}, but at these shapes the model takes only {}. Look at what else it does, or give "
                  "the shapes at which it failed.",
                  log.killed ? "process was killed" : "device was lost", format_bytes(need))};
}

Diagnosis explain(const Log& log, const Graph& graph, const Profile& profile, const Limits& limits,
                  const Inspection& inspection) {
  if (!log.over_volume && !log.failed_bytes && !log.no_implementation && !log.overflow && !log.lost_device)
    return {"neither", "", "The log reports no failure of size or memory."};
  if (!inspection.unprofiled_inputs.empty())
    return without_sizes(log, log.solution.tensor, missing_shapes(log, profile, inspection));
  if (log.over_volume && !inspection.oversize.empty()) {
    return limit_broken(*std::ranges::max_element(inspection.oversize, {}, [&](const TensorSize& tensor) {
      return named_at_end(*log.over_volume, tensor.name, tensor.node);
    }));
  }
  const auto [tensors, unknown] = suspects(log, graph, inspection);
  if (!unknown.empty()) {
    return without_sizes(
        log, unknown,
        fmt::format("The size of '{}' is not known; `inspect` says what would bound it.", unknown));
  }
  if (log.over_volume) {
    return {"neither", "",
            "The log reports a tensor over the limit, but this model has none at these shapes. Is it the "
            "same model, with the same profile?"};
  }
  if (const auto verdict = log.overflow ? explain_buffers(log, limits, inspection, tensors) : std::nullopt)
    return *verdict;
  if (tensors.empty()) return {"neither", "", "The model computes no tensor at the log's failure."};
  if (const std::optional<Diagnosis> verdict = acquit(log, inspection)) return *verdict;
  const bool is_straw =
      log.failed_bytes && tensors.front().bytes < inspection.tensors.front().bytes / kStrawShare;
  const TensorSize& largest = is_straw ? inspection.tensors.front() : tensors.front();
  if (!log.failed_bytes && largest.elements > largest.limit)
    return largest.limit == limits.buffer_limit(largest.type) ? buffer_too_large(largest, limits)
                                                              : limit_broken(largest);
  const int64_t bytes = log.float16 && largest.type == DataType::kFloat ? largest.bytes / 2 : largest.bytes;
  const std::string size = fmt::format("{}, {}", describe(largest), format_bytes(bytes));
  if (log.overflow && !log.failed_bytes)
    return {"limit", largest.name,
            fmt::format("The log's failure is a size that the runtime cannot address: {}.", size)};
  const int64_t headroom =
      std::min(log.card_bytes.value_or(kUnbounded), log.workspace_bytes.value_or(kUnbounded));
  // A layer holds its input and its result at once.
  if (!log.failed_bytes && !log.lost_device &&
      saturating_mul(bytes, 2) < (headroom == kUnbounded ? 4 * kPlausibleBytes : headroom)) {
    return {
        "neither", "",
        fmt::format(
            "The log's failure is neither a limit nor, as far as it shows, memory: the largest tensor there, "
            "{}. Fitting is unlikely to help; look for an operator or type that this version cannot build.",
            size)};
  }
  return lack_of_memory(log, inspection, largest, size);
}

// Leaves the runtime's tensors half of what failed, unless that was only the last straw.
int64_t budget_that_avoids(const Log& log, Model& model, const Profile& profile, const Target& target,
                           const Inspection& inspection) {
  const Domain domain = infer(model, profile);
  const int64_t fixed = unavoidable_bytes(model.graph(), target, over_profile(domain));
  const int64_t alive = inspection.peak_bytes - inspection.weight_bytes - inspection.interface_bytes;
  const int64_t live = std::max<int64_t>(std::min(inspection.runtime_bytes - fixed, alive), 0);
  const int64_t failed = log.failed_bytes.value_or(0) > live / 4 ? log.failed_bytes.value_or(0) : live;
  return saturating_add(fixed, std::min(failed, live) / 2);
}

}  // namespace

std::optional<int64_t> byte_limit_in(const Log& log, const Target& target) {
  // A device that refuses a buffer does not say how much less of one it would bind.
  if (!log.buffer_bytes ||
      (!log.limits_bindings && target.max_bytes > 0 && target.max_bytes <= *log.buffer_bytes))
    return std::nullopt;
  // Runtimes round their buffers up.
  return *log.buffer_bytes < kMiB ? *log.buffer_bytes : *log.buffer_bytes / kMiB * kMiB;
}

Diagnosis diagnose(const Log& log, Model& model, const Profile& profile, const Limits& limits) {
  const Inspection inspection =
      inspect_model(model, profile, {limits.target, limits.max_elements, limits.max_bytes}, Detail::kProfile);
  Diagnosis diagnosis = explain(log, model.graph(), profile, limits, inspection);
  const bool has_shapes = inspection.unprofiled_inputs.empty();
  if (has_shapes && !log.solution.dimensions.empty())
    diagnosis.explanation = fmt::format("{} {}", log.solution.finding, diagnosis.explanation);
  // The rest is for CUDA's context and the kernels' scratch space, or for the rest of the process.
  const int64_t headroom =
      std::min(log.card_bytes.value_or(kUnbounded), log.killed_at_bytes.value_or(kUnbounded));
  int64_t budget = headroom != kUnbounded ? headroom / 5 * 4 : kUnbounded;
  // Where the limit on a buffer is known, keeping it is enough.
  const bool is_named =
      log.too_many_buffers || std::ranges::any_of(inspection.oversize, [&](const TensorSize& tensor) {
        return tensor.elements > limits.buffer_limit(tensor.type);
      });
  if (has_shapes && inspection.unknown.empty() &&
      (diagnosis.cause == "memory" || (log.overflow && diagnosis.cause == "limit" && !is_named)))
    budget = std::min(budget, budget_that_avoids(log, model, profile, limits.target, inspection));
  if (budget < kUnbounded - kMiB) diagnosis.memory = ceil_div(budget, kMiB) * kMiB;
  return diagnosis;
}

}  // namespace onnxfit
