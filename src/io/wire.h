// Takes the weights out of a serialised model, and puts them back, without loading them.
// Protobuf then sees only a skeleton, so neither its 2 GB limit nor its copies concern the weights.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "ir/tensor.h"
#include "support/error.h"

namespace onnxfit {

// The message continues "the file ...".
class MalformedMessage : public InputError {
 public:
  using InputError::InputError;
};

// The `location` of a tensor whose data was left in the model's own file. No path can hold this character.
inline constexpr std::string_view kOwnFile{"\0", 1};

// The ModelProto in `file`, with its large tensors turned into external data at kOwnFile.
std::string strip_weights(const Bytes& file);

// Text with weights in between.
struct Rope {
  struct Piece {
    std::string text;
    std::shared_ptr<const Bytes> weight;  // follows the text; may be null
  };
  std::vector<Piece> pieces = {{}};
  int64_t size = 0;

  void append(std::string_view text);
  void append(std::shared_ptr<const Bytes> weight);
  void append(const Rope& rope);
  std::string flattened() const;
};

// In `skeleton`, every tensor's raw_data is an index into `weights`, in decimal.
Rope splice_weights(std::string skeleton, std::span<const std::shared_ptr<const Bytes>> weights);

}  // namespace onnxfit
