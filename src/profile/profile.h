// The input shapes that a model must serve.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace onnxfit {

// Dimensions by input name. For an input that carries a shape the numbers are its values, as in trtexec.
using InputShapes = std::map<std::string, std::vector<int64_t>>;

// The sizes that something with a name may take. Without `min` they start at the smallest possible.
struct NamedRange {
  std::optional<int64_t> min;
  int64_t opt = 0, max = 0;
};
using NamedRanges = std::map<std::string, NamedRange>;

// The three have the same names, ranks and min <= opt <= max. A name may hold one `*`. Static inputs need no
// entry. Several trtexec profiles become the one that covers them all.
struct Profile {
  InputShapes min, opt, max;
  std::set<std::string> open_below = {};  // the entries for which no smallest shape was given
  std::set<std::pair<std::string, int>> closed_below = {};  // their axes for which one was
  NamedRanges bounds = {};                                  // of sizes that depend on data

  // For reports.
  NamedRanges dimensions = {};                    // if the whole profile was given by their names
  std::vector<std::string> open_dimensions = {};  // of the inputs that it leaves out
};

}  // namespace onnxfit
