// Shapes and sizes as people type them. Everything here throws InputError on text that it cannot read.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "profile/profile.h"

namespace onnxfit {

// The values of the shape flags, each as often as it was given. A value is a list such as "a:1x3,b:scalar"
// (trtexec, ONNX Runtime) or "a:[1,3] b:[]" (Polygraphy). A name that comes again starts another profile.
struct ProfileText {
  std::vector<std::string> min, opt, max, shapes;
};

// Fills in what is missing as trtexec does, and covers every profile that was given.
Profile parse_profile(const ProfileText& text);

std::string format_shapes(const InputShapes& shapes);  // as trtexec reads them

int64_t parse_bytes(std::string_view text);  // "8GiB", "8G", "1.5 GB": all units are powers of 1024
int64_t parse_count(std::string_view text);  // "2147483647", "2,147,483,647", "1e9"

}  // namespace onnxfit
