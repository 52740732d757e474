// Any text is refused, or gives positive sizes and a profile with min <= opt <= max.
#include <algorithm>
#include <array>
#include <cstdlib>

#include "profile/named.h"
#include "profile/parse.h"
#include "support/error.h"

namespace onnxfit {
namespace {

// Each ';' moves on to the next flag.
void check_profile(std::string_view text) {
  ProfileText flags;
  const std::array lists = {&flags.min, &flags.opt, &flags.max, &flags.shapes};
  for (size_t i = 0; !text.empty(); ++i) {
    const size_t end = std::min(text.find(';'), text.size());
    lists[i % lists.size()]->emplace_back(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  const Profile profile = parse_profile(flags);
  for (const auto& [name, usual] : profile.opt) {
    if (!std::ranges::equal(profile.min.at(name), usual, std::less_equal())) std::abort();
    if (!std::ranges::equal(usual, profile.max.at(name), std::less_equal())) std::abort();
  }
}

void check_bytes(std::string_view text) {
  if (parse_bytes(text) < 1) std::abort();
}

void check_count(std::string_view text) {
  if (parse_count(text) < 1) std::abort();
}

void check_dimensions(std::string_view text) {
  for (const auto& [name, range] : parse_dimensions({std::string(text)})) {
    if (range.min.value_or(0) < 0 || range.min.value_or(0) > range.opt || range.opt > range.max) std::abort();
  }
}

void check_slice(std::string_view text) {
  if (parse_output_slice(std::string(text)).axes.empty()) std::abort();
}

}  // namespace
}  // namespace onnxfit

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  for (const auto check : {onnxfit::check_profile, onnxfit::check_bytes, onnxfit::check_count,
                           onnxfit::check_dimensions, onnxfit::check_slice}) {
    try {
      check({data, size});
    } catch (const onnxfit::InputError&) {
      continue;
    }
  }
  return 0;
}
