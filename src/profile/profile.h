// The input shapes that a model must serve.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace onnxfit {

// Dimensions by input name. For an input that carries a shape the numbers are its values, as in trtexec.
using InputShapes = std::map<std::string, std::vector<int64_t>>;

// The three have the same names, ranks and min <= opt <= max. A name may hold one `*`. Static inputs need no
// entry. Several trtexec profiles become the one that covers them all.
struct Profile {
  InputShapes min, opt, max;
  std::set<std::string> open_below = {};  // the entries for which no smallest shape was given
};

}  // namespace onnxfit
