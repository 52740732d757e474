#include "io/foreign_file.h"

#include <algorithm>
#include <array>
#include <string>

namespace onnxfit {
namespace {

using namespace std::string_view_literals;

struct Signature {
  size_t offset;
  std::string_view magic;
  std::string_view description;
};

constexpr auto kCheckpoint = "is a PyTorch checkpoint or a zip archive; export it with torch.onnx.export";
constexpr auto kEngine = "is a TensorRT engine; give the .onnx file that it was built from";
constexpr auto kText = "is text, such as a web page or JSON; download the .onnx file itself";

constexpr auto kSignatures = std::to_array<Signature>({
    {0, "version https://git-lfs", "is a Git LFS pointer; run 'git lfs pull' to fetch the real file"},
    {0, "PK\x03\x04", kCheckpoint},
    {0, "\x80\x02\x8a\x0a", kCheckpoint},
    {0, "\x80\x04\x95", "is a Python pickle; export the model in it to ONNX"},
    {5, "\0\0\0{"sv, "is a safetensors file, which holds weights but no graph; export the model to ONNX"},
    {0, "ptrt", kEngine},
    {0, "ftrt", kEngine},
    // With the end of the offset before it, since the name of an ONNX file's producer starts at byte 4 too.
    {2, "\0\0ORTM"sv, "is in ONNX Runtime's own format; give the .onnx file that it was converted from"},
    {2, "\0\0TFL3"sv, "is a TensorFlow Lite model; convert it to ONNX"},
    {0, "GGUF", "is a GGUF file; export the model to ONNX"},
    {0, "\x89HDF", "is an HDF5 or Keras file; convert it to ONNX"},
    {0, "\x1f\x8b", "is compressed with gzip; unpack it first"},
    {0, "<", kText},
    {0, "{", kText},
});

}  // namespace

std::optional<std::string_view> describe_foreign_file(const Bytes& file) {
  if (file.size() == 0) return "is empty; export or download it again";
  std::string head(std::min<int64_t>(file.size(), 32), '\0');
  file.read(0, head);
  for (const auto& [offset, magic, description] : kSignatures) {
    if (head.size() > offset && std::string_view(head).substr(offset).starts_with(magic)) return description;
  }
  return std::nullopt;
}

}  // namespace onnxfit
