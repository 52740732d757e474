// Names come from models and users, and must stay text wherever they are shown.
#pragma once

#include <string>
#include <string_view>

namespace onnxfit {

// With control characters spelled out, so that a terminal does not obey them. Line ends are kept on request.
std::string printable(std::string_view text, bool keep_lines = false);

// One word of a POSIX shell.
std::string shell_word(std::string_view text);

}  // namespace onnxfit
