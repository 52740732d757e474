// The three ways of comparing two models on one set of inputs.
#pragma once

#include "verify/subject.h"
#include "verify/verify.h"

namespace onnxfit {

// The original does not run on these inputs, so there is nothing to compare with.
class OriginalFails : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The fitted model ran, but the original's nodes could not be computed for any region.
class NothingSampled : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Both subjects are set to the inputs' shapes. Each check fills in the outcome, and may throw OutOfMemory;
// RunFailed is about the fitted model.
struct Trial {
  Subject& original;
  Subject& fitted;
  const Arrays& inputs;
  const VerifySettings& settings;
};

void check_whole_model(const Trial& trial, Check& check);
void check_expected(const Trial& trial, const Arrays& expected, Check& check);
// Returns what it could not check, each with the reason. Throws NothingSampled if that is everything.
std::vector<std::string> check_regions(const Trial& trial, Check& check);

}  // namespace onnxfit
