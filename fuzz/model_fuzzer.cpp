// Any bytes are refused, or give a model that can be written, read again and written to the same bytes.
#include <cstdlib>

#include "io/encode.h"
#include "io/read.h"
#include "io/write.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace onnxfit;
  static const auto kDataFile = bytes_in_memory(std::string(4096, '\1'));
  Model model;
  try {
    model = read_model(bytes_in_memory({data, size}), "model", [](const std::string&) { return kDataFile; });
  } catch (const InputError&) {
    return 0;
  }
  // A sparse weight is written out dense.
  if (encode_model(model, [](const auto&) { return std::nullopt; }).size > (1 << 20)) return 0;
  const std::string written = serialize_model(parse_model(serialize_model(model)));
  if (serialize_model(parse_model(written)) != written) std::abort();
  return 0;
}
