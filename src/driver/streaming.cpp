#include "driver/streaming.h"

#include <algorithm>

#include "analysis/inference.h"
#include "driver/packing.h"
#include "io/read.h"
#include "ir/copy.h"
#include "rewrite/casts.h"
#include "stream/late_reads.h"
#include "stream/split_weights.h"
#include "support/units.h"

namespace onnxfit {
namespace {

constexpr const char* kKind = "stream";
constexpr int kBisections = 6;
// Of a weight that a host converts or transposes on each run, and of any that goes to a device.
constexpr int64_t kMostCopiedBytes = 32 << 20;
constexpr int64_t kMostSentBytes = 128 << 20;
// A long ring keeps copies going through a long kernel, such as attention. It gets a share of what is spare.
constexpr int64_t kLeastRingBytes = 32 << 20;
constexpr int64_t kMostRingBytes = 1 << 30;
constexpr int64_t kRingShare = 4;

Residency stream(Model& model, const FitSettings& settings, int64_t spare_bytes) {
  const bool sends = sends_weights(settings.limits.target.runtime);
  const int64_t lengthening =
      sends ? std::min(spare_bytes / kRingShare, kMostRingBytes - kLeastRingBytes) : 0;
  Domain domain = infer(model, settings.profile);
  Residency residency =
      choose_residency(streamable_weights(model, domain, settings.limits), spare_bytes - lengthening,
                       sends ? Keeping::kIdlest : Keeping::kBusiest);
  read_late(model, domain, residency, {settings.kernels, sends ? kLeastRingBytes + lengthening : 0});
  fence_casts(model, domain);
  return residency;
}

}  // namespace

bool streams_by_kernels(const Target& target) { return target.generates(Target::Generated::kRegions); }

std::optional<std::string> why_no_streaming(const Target& target) {
  if (!target.runtime.opens_data_files) return "its runtime cannot map a file";
  if (target.runtime.repacks_weights || streams_by_kernels(target)) return std::nullopt;
  if (!target.tensorrt) return "its runtime loads every weight onto the device";
  // It needs a strongly typed network, which came with the same release.
  return target.tensorrt->local_functions ? std::nullopt : std::optional("that needs TensorRT 10 or later");
}

void prepare_streaming(Compilation& compilation) {
  const Limits& limits = compilation.settings.limits;
  const RuntimeModel& runtime = limits.target.runtime;
  if (!runtime.streams_weights || compilation.fits) return;
  const auto limit = [&](const Value& weight, bool is_direct) {
    if (!is_floating(weight.type())) return kUnbounded;
    if (streams_by_itself(runtime)) return kMostSentBytes / byte_size(weight.type(), 1);
    if (sends_weights(runtime))
      return std::min(limits.element_limit("", weight.type()), kMostSentBytes / byte_size(weight.type(), 1));
    const bool is_copied = compilation.settings.kernels || !is_direct ||
                           (runtime.widens_float16 && weight.type() == DataType::kFloat16);
    return std::min(limits.element_limit("", weight.type()),
                    is_copied ? kMostCopiedBytes / byte_size(DataType::kFloat, 1) : kUnbounded);
  };
  split_weights(compilation.context(), limit, compilation.settings.exact_only);
  if (leaves_weights_in_file(runtime)) compilation.journal.admit({kKind});
}

Model as_written(const Model& model, const FitSettings& settings, int64_t spare_bytes) {
  if (!leaves_weights_in_file(settings.limits.target.runtime)) return upgraded(model, model.opset());
  Model copy = copy_of(model);
  stream(copy, settings, spare_bytes);
  return upgraded(copy, copy.opset());
}

void stream_within(int64_t budget, Model& model, const FitSettings& settings,
                   std::vector<RewriteRecord>& rewrites) {
  const auto record = std::ranges::find(rewrites, kKind, &RewriteRecord::kind);
  if (record == rewrites.end()) return;
  const auto fits = [&](int64_t spare_bytes) {
    settings.progress("choosing resident weights", 0, 0);
    Model written = as_written(model, settings, spare_bytes);
    return least_bytes(written, infer(written, settings.profile), settings.limits.target, budget) <= budget;
  };
  const int64_t weights = weight_bytes(model.graph());
  const int64_t everything = saturating_add(weights, kMostRingBytes);
  const int64_t most = std::min(budget, weights);
  int64_t spare_bytes = weights < budget && fits(everything) ? everything : 0;
  for (int64_t step = 0, over = most; step < kBisections && spare_bytes < over; ++step) {
    const int64_t middle = spare_bytes + (over - spare_bytes) / 2;
    (fits(middle) ? spare_bytes : over) = middle;
  }
  const Residency residency = stream(model, settings, spare_bytes);
  const std::string size = format_bytes(total_bytes(residency.streamed));
  record->description =
      sends_weights(settings.limits.target.runtime)
          ? fmt::format("left {} of weights in the host's memory, from where the kernel library streams them",
                        size)
          : fmt::format("left {} of weights mapped from the data file, outside the budget", size);
  if (residency.streamed.empty()) rewrites.erase(record);
}

}  // namespace onnxfit
