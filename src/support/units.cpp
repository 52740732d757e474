#include "support/units.h"

#include <fmt/format.h>

#include <array>

namespace onnxfit {

std::string format_bytes(int64_t bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  auto amount = static_cast<double>(bytes);
  size_t unit = 0;
  for (; amount >= 1024; ++unit) amount /= 1024;
  return fmt::format("{:.{}f} {}", amount, unit == 0 || amount >= 100 ? 0 : 1, kUnits.at(unit));
}

std::string format_count(int64_t count) { return fmt::format("{}", fmt::group_digits(count)); }

}  // namespace onnxfit
