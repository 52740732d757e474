// The results of `verify` and `bench` as text for people, and as JSON for programs.
#pragma once

#include "verify/bench.h"
#include "verify/verify.h"

namespace onnxfit {

std::string to_text(const Verification& verification);
std::string to_json(const Verification& verification);
std::string to_text(const Benchmark& benchmark);
std::string to_json(const Benchmark& benchmark);

}  // namespace onnxfit
