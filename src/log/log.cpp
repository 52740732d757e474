#include "log/log.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "io/file.h"
#include "log/failure.h"
#include "log/scanner.h"
#include "support/arithmetic.h"
#include "support/encoding.h"
#include "support/units.h"

namespace onnxfit {
namespace {

constexpr int64_t kMaxLogBytes = int64_t{1} << 28;

using Lists = std::array<std::vector<std::string>*, 4>;
Lists lists_of(ProfileText& profile) { return {&profile.min, &profile.opt, &profile.max, &profile.shapes}; }

bool is_empty(const ProfileText& profile) {
  return profile.min.empty() && profile.opt.empty() && profile.max.empty() && profile.shapes.empty();
}

std::string entry(std::string_view name, const std::vector<int64_t>& dims) {
  name.remove_prefix(std::min(name.find_first_not_of("'\""), name.size()));
  name = name.substr(0, name.find_last_not_of("'\"") + 1);
  return format_shapes({{std::string(name), dims}});
}

// "a:1x3,b:0:scalar" or "a:[1,3]b:[]". With no white space to go by, a list ends where its syntax does.
std::string read_shape_list(Scanner& scanner) {
  std::vector<std::string> entries;
  scanner.skip_any("=:'\"");
  for (std::string name; const auto part = scanner.until(":");) {
    name += *part;
    if (name.find("--") != std::string::npos || name.find_first_of("[]") != std::string::npos) break;
    Scanner ahead = scanner;
    const bool bracketed = ahead.take("[");
    const std::vector<int64_t> dims = ahead.numbers(bracketed ? "," : "x");
    const bool complete = bracketed ? ahead.take("]") : ahead.take("scalar") || !dims.empty();
    if (!complete || ahead.rest_of_record().starts_with(':') || ahead.rest_of_record().starts_with("':")) {
      name += ':';
      continue;
    }
    entries.push_back(entry(std::exchange(name, ""), dims));
    scanner = ahead;
    if (!bracketed && !scanner.take(",")) break;
  }
  return fmt::format("{}", fmt::join(entries, ","));
}

ProfileText from_flags(std::string_view text) {
  constexpr std::array<std::array<std::string_view, 3>, 4> kFlags = {{
      {"--minShapes", "--trt-min-shapes", "trt_profile_min_shapes"},
      {"--optShapes", "--trt-opt-shapes", "trt_profile_opt_shapes"},
      {"--maxShapes", "--trt-max-shapes", "trt_profile_max_shapes"},
      {"--shapes", "--input-shapes", "--model-inputs"},
  }};
  ProfileText profile;
  for (size_t end = 0; end < kFlags.size(); ++end) {
    for (const std::string_view flag : kFlags[end]) {
      after_each(text, flag, [&](Scanner scanner) {
        if (std::string list = read_shape_list(scanner); !list.empty())
          lists_of(profile)[end]->push_back(list);
      });
    }
  }
  return profile;
}

void add_range(ProfileText& profile, std::string_view name,
               const std::array<std::vector<int64_t>, 3>& range) {
  for (size_t end = 0; end < range.size(); ++end) {
    std::vector<std::string>& lists = *lists_of(profile)[end];
    (lists.empty() ? lists.emplace_back() : lists.back() += ',') += entry(name, range[end]);
  }
}

// What the tools print of the profile that they were given.
ProfileText from_echo(std::string_view text) {
  ProfileText profile;
  after_each(text, "Inputbuildshape", [&](Scanner scanner) {
    const auto name = scanner.until(":") ? scanner.until("=") : std::nullopt;
    std::array<std::vector<int64_t>, 3> range;
    for (size_t end = 0; name && end < range.size(); ++end) {
      range[end] = scanner.numbers("x");
      scanner.take("scalar");
      if (end == 2) add_range(profile, *name, range);
      if (!scanner.take("+")) break;
    }
  });
  after_each(text, "min=", [&](Scanner scanner) {
    std::string_view name = scanner.record_so_far();
    name.remove_suffix(std::min(name.size(), std::string_view(",min=").size()));
    name.remove_prefix(name.find_last_of("({,") + 1);
    std::array<std::vector<int64_t>, 3> range;
    for (size_t end = 0; end < range.size(); ++end) {
      scanner.skip_any("[(");
      range[end] = scanner.numbers(",");
      scanner.skip_any(",)]");
      if (end == 2) add_range(profile, name, range);
      if (!scanner.take(end == 0 ? "opt=" : "max=")) break;
    }
  });
  return profile;
}

std::string provider_target(std::string_view text) {
  // These come only with a failure, while a log may list CUDA among the providers that are installed.
  if (says_any(text, {"DmlCommitted", "DmlFusedNode", "providers\\dml", "providers/dml", "OpenVINO-EP"}))
    return "portable";
  // Only the arena of a GPU has a limit, which is what "Available memory of" reports.
  if (says_any(text, {"CUDA", "cuda", "CUBLAS", "CUDNN", "Availablememoryof"})) return "ort-cuda";
  if (says_any(text, {"WebGPU", "WebGpu", "webgpu"})) return "ort-webgpu";
  // These providers have neither the fused operators of the others nor their Loops.
  const bool other =
      says_any(text, {"DmlExecution", "DmlCommitted", "DirectML", "OpenVINO", "CoreML", "ROCM", "MIGraphX"});
  return other ? "portable" : "ort-cpu";
}

std::string find_target_name(std::string_view text) {
  const auto says = [&](std::string_view words) { return text.find(words) != std::string_view::npos; };
  // A browser's console need not name ONNX Runtime at all.
  if (says_any(text, {"WebGPUvalidation", "[WebGPU]", "providers/webgpu", "maxbuffersizelimit",
                      "storagebuffer", "maximumbindingsize"}))
    return "ort-webgpu";
  if (says_any(text, {"failedtocallOrtRun()", "Can'tcreateasession", "ort-wasm"})) return "ort-wasm";
  if (says("onnxruntime") || says("ONNXRuntimeError") || says("trt_profile_")) {
    if (says("TensorrtExecutionProvider") || says("tensorrt_execution_provider") || says("trt_profile_"))
      return "ort-tensorrt";
    // A server such as Triton names every backend that it has.
    if ((!says("TensorRT") && !says("tensorrt")) || says("Non-zerostatuscode")) return provider_target(text);
  }
  std::vector<int64_t> version;
  // 8502 is 8.5.2, and 100300 is 10.3.0.
  after_each(text, "[TensorRTv", [&](Scanner scanner) {
    const int64_t code = scanner.number().value_or(0);
    if (code >= 1000)
      version = code < 100000 ? std::vector{code / 1000, code / 100 % 10}
                              : std::vector{code / 10000, code / 100 % 100};
  });
  for (const std::string_view landmark :
       {"TensorRTversion:", "TensorRTVersion:", "tensorrt|Version:", "TensorRT-"}) {
    after_each(text, landmark, [&](Scanner scanner) {
      if (version.size() < 2) version = scanner.numbers(".");
    });
  }
  if (version.size() >= 2) {
    const auto [major, minor] = std::max(std::pair(version[0], version[1]), {8, 5});
    return fmt::format("tensorrt-{}.{}", major, minor);
  }
  return says("tensorvolumeexceeds(2^31)") ? "tensorrt-8.5"
         : says("tensorvolumeexceeds")     ? "tensorrt-10.0"
                                           : "";
}

void find_free_memory(std::string_view text, Log& log) {
  const auto amount = [&](std::string_view landmark, std::optional<int64_t>& largest) {
    after_each(text, landmark, [&](Scanner scanner) {
      if (const auto count = scanner.number())
        largest = std::max(largest.value_or(0), saturating_mul(*count, kMiB));
    });
  };
  amount("DeviceGlobalMemory:", log.card_bytes);
  amount("MemoryPools:workspace:", log.workspace_bytes);
  after_each(text, "anon-rss:", [&](Scanner scanner) {
    if (const auto count = scanner.number(); count > 0 && scanner.take("kB"))
      log.killed_at_bytes = saturating_mul(*count, 1024);
  });
}

}  // namespace

Log parse_log(std::string_view pasted) {
  const std::string text = unwrap(pasted);
  Log log{.profile = from_flags(text), .target = find_target_name(text)};
  if (is_empty(log.profile)) log.profile = from_echo(text);
  for (const std::string_view words : {"--fp16", "--best", "Precision:FP32+FP16", "Flags|[FP16"}) {
    log.float16 = log.float16 || text.find(words) != std::string::npos;
  }
  find_free_memory(text, log);
  find_failure(text, log);
  if (is_empty(log.profile) && log.target.empty() && !log.failed_bytes && !log.no_implementation &&
      !log.overflow && !log.lost_device) {
    throw InputError(
        "the log has no shapes, version or failure of trtexec, Polygraphy or ONNX Runtime; save their whole "
        "output, as in `trtexec ... > build.log 2>&1`");
  }
  return log;
}

Log read_log(const std::filesystem::path& path) {
  const FileBytes file(path);
  if (file.size() > kMaxLogBytes) {
    throw InputError("the log '{}' takes {}, over the limit of {}; keep its start and its end", path.string(),
                     format_bytes(file.size()), format_bytes(kMaxLogBytes));
  }
  return parse_log(decode_text(read_all(file)));
}

}  // namespace onnxfit
