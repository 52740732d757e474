// Finds what another tool has put before each line of a log: a rank, a container, a time, a line's number.
#pragma once

#include <span>
#include <string_view>
#include <vector>

namespace onnxfit {

inline bool is_digit(char c) { return c >= '0' && c <= '9'; }  // in any locale

// Whether the text starts as a message of trtexec, Polygraphy, ONNX Runtime or Python does.
bool starts_message(std::string_view text);

struct Prefixes {
  std::vector<size_t> lengths;  // for each line
  bool doubtful = false;        // they are only what the lines share, which may be the log's own words
};

// Their form is learnt from the lines themselves.
Prefixes find_prefixes(std::span<const std::string_view> lines);

}  // namespace onnxfit
