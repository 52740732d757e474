// Takes out of a log what was meant for a terminal.
#pragma once

#include <string>
#include <string_view>

namespace onnxfit {

// Without escape sequences and control characters, except tabs. Backspaces erase, and lines end in '\n'.
std::string without_terminal_codes(std::string_view log);

}  // namespace onnxfit
