// What a command shows, and how it ends.
#pragma once

#include <chrono>
#include <string>
#include <string_view>
#include <vector>

#include "support/progress.h"

namespace onnxfit {

enum class ExitStatus { kYes = 0, kNo = 1, kBadInput = 2, kBug = 3 };

class Console {
 public:
  // Shows a line on standard error while work takes long, if that is a terminal.
  Progress progress();
  void note(std::string_view text);  // on standard error
  void warn(const std::vector<std::string>& warnings);
  // The command's answer, on standard output. `yes` is whether the model fits or agrees.
  void finish(std::string_view report, bool yes);
  void fail(std::string_view message, ExitStatus why);

  bool json = false;
  ExitStatus status = ExitStatus::kYes;

 private:
  void erase_progress();

  std::chrono::steady_clock::time_point last_shown_ = std::chrono::steady_clock::now();
  bool showing_progress_ = false;
};

}  // namespace onnxfit
