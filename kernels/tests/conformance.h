// The tests that every way of running the node must pass.
#pragma once

#include <gtest/gtest.h>

#include <filesystem>

#include "tests/sample.h"

namespace onnxfit::kernels {

struct Backend {
  std::string name;
  std::function<Bytes(const Sample&)> run;
  std::function<std::string()> why_unavailable = [] { return ""; };
  bool tf32 = false;

  void expect_correct(const Sample& sample) const {
    EXPECT_EQ(first_mismatch(sample, sample.decode_output(run(sample)), tf32), "") << sample.summary();
  }

  friend std::ostream& operator<<(std::ostream& out, const Backend& backend) { return out << backend.name; }
};

class Conformance : public testing::TestWithParam<Backend> {
 protected:
  void SetUp() override {
    if (const std::string reason = GetParam().why_unavailable(); !reason.empty()) GTEST_SKIP() << reason;
  }
};

// All bits set is NaN in every element type, so an entry that is never written cannot pass.
inline constexpr std::byte kPoison{0xff};

inline std::filesystem::path beside_tests(const char* name) {
  return std::filesystem::read_symlink("/proc/self/exe").replace_filename(name);
}

}  // namespace onnxfit::kernels
