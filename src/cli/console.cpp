#include "cli/console.h"

#include <iostream>

#include "report/report.h"
#include "support/quote.h"
#include "support/system.h"

namespace onnxfit {

Progress Console::progress() {
  if (!os::shows_terminal_codes()) return ignore_progress;
  return [this](std::string_view stage, int64_t done, int64_t total) {
    const auto now = std::chrono::steady_clock::now();
    if (now - last_shown_ < std::chrono::milliseconds(200)) return;
    last_shown_ = now;
    showing_progress_ = true;
    const double percent = 100 * static_cast<double>(done) / static_cast<double>(std::max<int64_t>(total, 1));
    std::cerr << fmt::format("\r\033[K{}{}", printable(stage),
                             total > 0 ? fmt::format(": {:.0f}%", percent) : "...");
  };
}

void Console::erase_progress() {
  if (std::exchange(showing_progress_, false)) std::cerr << "\r\033[K";
}

void Console::note(std::string_view text) {
  erase_progress();
  std::cerr << printable(text, true);
}

void Console::warn(const std::vector<std::string>& warnings) {
  erase_progress();
  for (const std::string& warning : warnings) std::cerr << "warning: " << printable(warning) << "\n";
}

void Console::finish(std::string_view report, bool yes) {
  erase_progress();
  status = yes ? ExitStatus::kYes : ExitStatus::kNo;
  std::cout << report << (report.ends_with('\n') ? "" : "\n") << std::flush;
  if (!std::cout) fail("cannot write to standard output", ExitStatus::kBadInput);
}

void Console::fail(std::string_view message, ExitStatus why) {
  erase_progress();
  status = why;
  std::cerr << (why == ExitStatus::kNo ? "does not fit: " : "error: ") << printable(message, true) << "\n";
  if (json) std::cout << failure_json(message, why == ExitStatus::kNo) << "\n";
}

}  // namespace onnxfit
