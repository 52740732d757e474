// The rewrites of one run. A pass asks before each one, so that a run can be stopped after any number.
#pragma once

#include <optional>
#include <vector>

#include "rewrite/record.h"
#include "support/arithmetic.h"

namespace onnxfit {

class Journal {
 public:
  explicit Journal(std::optional<int64_t> most = std::nullopt) : most_(most.value_or(kUnbounded)) {}

  // If this returns false, the rewrite must not be made.
  bool admit(RewriteRecord record) {
    if (remaining() == 0) return false;
    records_.push_back(std::move(record));
    return true;
  }

  int64_t remaining() const { return most_ - std::ssize(records_); }
  const std::vector<RewriteRecord>& records() const { return records_; }

 private:
  int64_t most_;
  std::vector<RewriteRecord> records_;
};

}  // namespace onnxfit
