// The text of files that people save.
#pragma once

#include <string>
#include <string_view>

namespace onnxfit {

// UTF-8, without its byte order mark. Bytes that have no mark are returned as they are.
std::string decode_text(std::string_view bytes);

}  // namespace onnxfit
