// What a rewrite did, for the user to read.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace onnxfit {

enum class Numerics { kSameArithmetic, kReassociated, kLowerPrecision };

struct RewriteRecord {
  std::string kind;         // "algebra", "attention", "tiles", "precision", ...
  std::string description;  // the same for repeated blocks, so that reports can group them
  Numerics numerics = Numerics::kSameArithmetic;
  std::string tensor;  // the largest tensor that it removes or shrinks, by its name in the original
  int64_t elements_before = 0;
  int64_t elements_after = 0;
  int64_t tiles = 1;              // at the largest shape
  double extra_work = 0;          // estimated at the opt shape, as a fraction of the whole model's
  int64_t loop_weight_bytes = 0;  // that it puts into the bodies of Loops
  // Original names of the tensors that it computes anew. They keep their names and meaning.
  std::vector<std::string> results = {};
};

}  // namespace onnxfit
