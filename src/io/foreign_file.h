// Recognises the files that people mistake for a model.
#pragma once

#include <optional>
#include <string_view>

#include "ir/tensor.h"

namespace onnxfit {

// What the file is instead and what to do about it, continuing "the file ...".
std::optional<std::string_view> describe_foreign_file(const Bytes& file);

}  // namespace onnxfit
