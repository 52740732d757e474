// What a pasted log of trtexec, Polygraphy or ONNX Runtime says.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "profile/parse.h"

namespace onnxfit {

// What the size of a failure tells of the dimensions that nobody gave.
struct Solution {
  NamedRanges dimensions;  // those that it settles
  std::string tensor;      // that has that size, or else the one that grows fastest where the failure is
  std::string finding;
};

// Names are as squeeze() leaves them.
struct Log {
  ProfileText profile;
  std::string target;    // empty if the log does not tell
  bool float16 = false;  // the builder was allowed to lower precision
  std::optional<int64_t> card_bytes;
  std::optional<int64_t> workspace_bytes;
  std::optional<int64_t> killed_at_bytes;  // what the process held when the kernel ended it

  std::optional<std::string> over_volume;  // the text before "tensor volume exceeds", which ends in a name
  std::optional<int64_t> failed_bytes;     // the largest allocation that failed; 0 if its size is not given
  std::optional<int64_t> tensor_bytes;     // of one tensor that could not be had, perhaps rounded up
  std::vector<int64_t> tensor_dims;        // or its dimensions
  bool lost_device = false;                // which a lack of memory can cause, among other things
  bool killed = false;                     // which is then all that points to a lack of memory
  bool overflow = false;                   // a size passed what the runtime can count or address
  std::optional<int64_t> buffer_bytes;     // the most that it can, if it says so
  bool limits_bindings = false;            // that is WebGPU's limit on a binding, the lower of its two
  bool too_many_buffers = false;           // in one WebGPU shader
  bool no_implementation = false;
  std::vector<std::string> nodes;  // the one that failed, or the ends of a fused stretch

  Solution solution;  // see log/solve.h
};

// Both throw InputError if the log holds nothing of the above.
Log parse_log(std::string_view text);
Log read_log(const std::filesystem::path& path);

}  // namespace onnxfit
