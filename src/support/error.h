// The user's mistakes and our own bugs are different exceptions, with different exit statuses.
#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <utility>

namespace onnxfit {

// Bad input or usage. The message names the thing, both conflicting values and what to try.
class InputError : public std::runtime_error {
 public:
  template <typename... Args>
  explicit InputError(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

// No model was found that keeps the limits. The message says what is in the way, and what would work.
class DoesNotFit : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A broken invariant of onnxfit's.
class InternalError : public std::logic_error {
 public:
  template <typename... Args>
  explicit InternalError(fmt::format_string<Args...> format, Args&&... args)
      : std::logic_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

}  // namespace onnxfit
