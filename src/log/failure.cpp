#include "log/failure.h"

#include <algorithm>
#include <string>

#include "log/scanner.h"

namespace onnxfit {
namespace {

// Where the last of them starts, or 0.
size_t last_of(std::string_view text, Phrases phrases) {
  size_t last = 0;
  for (const std::string_view phrase : phrases) {
    if (const size_t at = text.rfind(phrase); at != std::string_view::npos) last = std::max(last, at);
  }
  return last;
}

// A build that succeeds reports the tactics that it skipped in the same words as one that fails.
std::string without_successful_build(std::string_view text) {
  const size_t success = last_of(
      text, {"&&&&PASSED", "Enginebuiltin", "Enginegenerationcompletedin", "Finishedenginebuildingin"});
  const size_t earlier_failure = last_of(text.substr(0, success), {"&&&&FAILED", "Enginecouldnotbecreated",
                                                                   "Enginesetupfailed", "InvalidEngine"});
  return std::string(text.substr(0, earlier_failure)) + '\n' + std::string(text.substr(success));
}

// Libraries spell one phrase in many ways: "out of memory", OutOfMemory, CUDA_ERROR_OUT_OF_MEMORY.
std::string folded(std::string text) {
  std::erase_if(text, [](char c) { return c == '_' || c == '-'; });
  for (char& c : text) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return text;
}

// Servers say that they could not have one kind of memory, and go on with another.
std::string without_recoveries(std::string text) {
  constexpr size_t kLongestMessage = 200;
  constexpr std::string_view kRecovery = "fallingbackto";
  constexpr std::string_view kFailure = "failedtoallocate";
  for (size_t end = text.find(kRecovery); end != std::string::npos; end = text.find(kRecovery, end + 1)) {
    const size_t from = end - std::min(end, kLongestMessage);
    if (const size_t start = std::string_view(text).substr(from, end - from).rfind(kFailure);
        start != std::string::npos)
      std::fill(text.begin() + static_cast<int64_t>(from + start), text.begin() + static_cast<int64_t>(end),
                '\n');
  }
  return text;
}

// TensorRT's requests are for a whole layer, and tell no tensor's size.
void find_size_of_tensor(std::string_view text, Log& log) {
  for (const std::string_view landmark :
       {"requestedbufferofsize", "smallerthanrequestedbytesof", "failedtoallocate", "buffersize(",
        "bindingsize(", "allocation:requested"}) {
    after_each(text, landmark, [&](Scanner scanner) {
      // The limit that a message goes on to name is the smaller number.
      const auto bytes = scanner.number();
      const bool is_exact =
          !scanner.take(".") && !scanner.take("k") && !scanner.take("m") && !scanner.take("g");
      if (is_exact && bytes > log.tensor_bytes.value_or(0)) log.tensor_bytes = bytes;
    });
  }
  after_each(text, "dimensionsare", [&](Scanner scanner) {
    scanner.skip_any(":[(");
    if (log.tensor_dims.empty()) log.tensor_dims = scanner.numbers(",");
  });
}

void find_lack_of_memory(std::string_view text, Log& log) {
  const auto failed = [&](int64_t bytes) {
    log.failed_bytes = std::max(log.failed_bytes.value_or(0), bytes);
  };
  for (const std::string_view landmark :
       {"tacticdevicerequest:", "requestedamountofgpumemory(", "memoryonrequestedsizeof", "requestedsizewas",
        "requestedbufferofsize", "smallerthanrequestedbytesof", "cudaerror2for", "cudaerror2allocating",
        "failedtoallocate", "triedtoallocate", "unabletoallocate"}) {
    after_each(text, landmark, [&](Scanner scanner) {
      if (const auto bytes = scanner.bytes()) failed(*bytes);
    });
  }
  after_each(text, "exceededmembudgetof", [&](Scanner scanner) {
    if (scanner.until("need")) failed(scanner.number().value_or(0));
  });
  if (says_any(text, {"outofmemory", "outofdevicememory", "outofhostmemory", "badalloc", "failedtoallocate",
                      "allocfailed", "allocationfailed", "errormemoryallocation", "cannotallocatememory",
                      "notenoughmemory", "insufficientmemory", "memoryerror", "8007000e", "outofgpuresources",
                      "cloutofresources", "allocationfailure", "allavailableram", "cannotenlargememory"})) {
    failed(0);
  }
  after_each(text, "oomkill", [&](Scanner scanner) {
    // Container engines print such fields whatever happened.
    const bool is_setting = scanner.take("disable");
    scanner.take("ed");
    scanner.skip_any("\"':=");
    if (!is_setting && !scanner.take("false")) failed(0);
  });
}

void find_overflow(std::string_view text, Log& log) {
  if (says_any(text,
               {"safeintonoverflow", "integeroverflow", "sizeoverflow", "exceededmaxsizeofmemoryobject"}))
    log.overflow = true;
  // ONNX Runtime binds a buffer that is too large in several parts, which not all of its shaders take.
  log.too_many_buffers = says_any(text, {"toomanystoragebuffers", "numberofstoragebuffers"});
  log.overflow = log.overflow || log.too_many_buffers || says_any(text, {"notpresentinthebindgrouplayout"});
  for (const std::string_view landmark :
       {"maxbuffersizelimit(", "maximumstoragebufferbindingsize(", "largerthanthemaximumbindingsize(",
        "maxallocsizesupportedbydeviceis"}) {
    after_each(text, landmark, [&](Scanner scanner) {
      log.overflow = true;
      log.limits_bindings = log.limits_bindings || landmark.find("binding") != std::string_view::npos;
      if (const auto bytes = scanner.number(); bytes > 0)
        log.buffer_bytes = std::min(log.buffer_bytes.value_or(*bytes), *bytes);
    });
  }
}

// As shells, Python, Slurm and container engines report SIGKILL.
bool was_killed(std::string_view text) {
  bool killed = says_any(text, {"SIGKILL", "signal9", "code137", "Code:137", "status137", "Exited(137)",
                                "code-9", "code=-9", "code:-9", "status-9"});
  after_each(text, "Killed", [&](Scanner scanner) {
    killed = killed || (!scanner.record_so_far().ends_with("OOMKilled") && !scanner.take("by"));
  });
  return killed;
}

// DirectML's removed, hung and reset devices, and WebGPU's lost one.
bool lost_device(std::string_view text) {
  return says_any(text, {"887a0005", "887a0006", "887a0007", "dxgierrordevice", "devicelost", "devicewaslost",
                         "deviceislost"});
}

void find_nodes(std::string_view text, Log& log) {
  constexpr std::string_view kVolume = "tensorvolumeexceeds";
  after_each(text, kVolume, [&](Scanner scanner) {
    const std::string_view before = scanner.record_so_far();
    if (!log.over_volume) log.over_volume = before.substr(0, before.size() - kVolume.size());
  });
  after_each(text, "node.Name:'", [&](Scanner scanner) {
    if (const auto name = scanner.until("'")) log.nodes = {std::string(*name)};
  });
  after_each(text, "Couldnotfindanyimplementationfornode", [&](Scanner scanner) {
    log.no_implementation = true;
    const auto fused = scanner.take("{ForeignNode[") ? scanner.until("]}") : std::nullopt;
    const std::string_view names = fused ? *fused : scanner.until(".)").value_or(scanner.rest_of_record());
    log.nodes.clear();
    // A layer is named after its nodes: "first...last", "a + b", "PWN(a, b)".
    for (size_t start = 0; start < names.size();) {
      const size_t dots = names.find("...", start);
      const size_t end = std::min({dots, names.find_first_of("+,()", start), names.size()});
      if (end > start) log.nodes.emplace_back(names.substr(start, end - start));
      start = end + (end == dots ? 3 : 1);
    }
  });
}

}  // namespace

void find_failure(std::string_view text, Log& log) {
  const std::string failures = without_successful_build(text);
  const std::string phrases = without_recoveries(folded(failures));
  find_nodes(failures, log);
  find_lack_of_memory(phrases, log);
  find_overflow(phrases, log);
  if (log.failed_bytes || log.overflow || log.over_volume) find_size_of_tensor(phrases, log);
  log.lost_device = !log.failed_bytes && !log.overflow && lost_device(phrases);
  log.killed = !log.failed_bytes && !log.overflow && was_killed(failures);
  if (log.killed) log.failed_bytes = 0;
}

}  // namespace onnxfit
