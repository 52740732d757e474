// Any text is refused, or gives sizes that are not negative.
#include <cstdlib>

#include "log/log.h"
#include "support/error.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  try {
    const onnxfit::Log log = onnxfit::parse_log({data, size});
    for (const auto& bytes : {log.card_bytes, log.workspace_bytes, log.failed_bytes}) {
      if (bytes.value_or(0) < 0) std::abort();
    }
    onnxfit::parse_profile(log.profile);
  } catch (const onnxfit::InputError&) {
    return 0;
  }
  return 0;
}
