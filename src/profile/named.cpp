#include "profile/named.h"

#include <algorithm>
#include <charconv>
#include <string_view>

#include "support/arithmetic.h"
#include "support/error.h"

namespace onnxfit {
namespace {

using Numbers = std::vector<std::optional<int64_t>>;

std::string_view trimmed(std::string_view text, std::string_view marks = " \t\r\n") {
  text.remove_prefix(std::min(text.find_first_not_of(marks), text.size()));
  return text.substr(0, text.find_last_not_of(marks) + 1);
}

std::string name_in(std::string_view text) { return std::string(trimmed(text, " \t\r\n'\"")); }

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find(separator, start), text.size());
    parts.push_back(trimmed(text.substr(start, end - start)));
    start = end + 1;
  }
  return parts;
}

// Between colons, where each may be left out. None at all if one is not a whole number.
Numbers numbers_in(std::string_view text) {
  Numbers numbers;
  for (const std::string_view part : split(text, ':')) {
    std::optional<int64_t>& number = numbers.emplace_back();
    if (part.empty()) continue;
    const auto [end, error] = std::from_chars(part.begin(), part.end(), number.emplace());
    if (error != std::errc() || end != part.end()) return {};
  }
  return numbers;
}

struct Syntax {
  std::string_view what, forms;
  bool is_exact;  // where one number is given
};

std::pair<std::string, NamedRange> read_range(std::string_view item, const Syntax& syntax) {
  const size_t equals = item.rfind('=');
  const std::string name = name_in(item.substr(0, equals));
  const Numbers numbers = equals == std::string_view::npos
                              ? Numbers()
                              : numbers_in(trimmed(item.substr(equals + 1), " \t\r\n'\""));
  if (name.empty() || numbers.empty() || numbers.size() > (syntax.is_exact ? 3 : 2) || !numbers.back())
    throw InputError("cannot read '{}' as {}; write {}", item, syntax.what, syntax.forms);
  const int64_t most = *numbers.back();
  const NamedRange range{numbers.size() > 1 || syntax.is_exact ? numbers.front() : std::nullopt,
                         numbers.size() == 3 ? numbers[1].value_or(most) : most, most};
  if (range.min.value_or(0) < 0 || range.min.value_or(0) > range.opt || range.opt > most ||
      most == kUnbounded)
    throw InputError("the sizes in '{}' must be from 0 to 2^63-2, and in rising order", item);
  return {name, range};
}

NamedRanges read_ranges(const std::vector<std::string>& lists, const Syntax& syntax) {
  NamedRanges ranges;
  for (std::string_view rest : lists) {
    do {
      // A name may hold commas.
      const size_t end = std::min(rest.find(',', std::min(rest.find('='), rest.size())), rest.size());
      const auto [name, range] = read_range(trimmed(rest.substr(0, end)), syntax);
      if (const auto [earlier, added] = ranges.try_emplace(name, range); !added) {
        throw InputError("both {} and {} are given; keep one", format_dimension(name, earlier->second),
                         format_dimension(name, range));
      }
      rest = trimmed(rest.substr(end), ", \t\r\n");
    } while (!rest.empty());
  }
  return ranges;
}

}  // namespace

NamedRanges parse_dimensions(const std::vector<std::string>& lists) {
  return read_ranges(lists, {"a dimension's sizes", "NAME=512, NAME=1:512 or NAME=MIN:OPT:MAX", true});
}

NamedRanges parse_bounds(const std::vector<std::string>& lists) {
  return read_ranges(lists, {"a bound", "NAME=4000 or NAME=1:4000", false});
}

std::string format_dimension(const std::string& name, const NamedRange& range) {
  if (range.min == range.max) return fmt::format("{}={}", name, range.max);
  return fmt::format("{}={}:{}{}", name, range.min ? std::to_string(*range.min) : "",
                     range.opt < range.max ? fmt::format("{}:", range.opt) : "", range.max);
}

std::string format_bound(const std::string& name, const NamedRange& range) {
  return fmt::format("{}={}{}", name, range.min ? fmt::format("{}:", *range.min) : "", range.max);
}

OutputSlice parse_output_slice(const std::string& text) {
  const auto unreadable = [&] {
    return InputError(
        "cannot read '{}' as a part of an output; write it as NumPy does, with no steps, as in "
        "'logits[:,-1:]'",
        text);
  };
  const std::string_view whole = trimmed(text, " \t\r\n'\"");
  const size_t open = whole.rfind('[');
  if (open == std::string_view::npos || !whole.ends_with(']')) throw unreadable();
  OutputSlice slice{name_in(whole.substr(0, open)), std::string(whole)};
  const std::vector<std::string_view> parts = split(whole.substr(open + 1, whole.size() - open - 2), ',');
  int shift = 0;
  for (int i = 0; i < std::ssize(parts); ++i) {
    if (parts[i] == "..." && shift == 0) {
      shift = static_cast<int>(parts.size());
      continue;
    }
    ++slice.indices;
    const Numbers ends = numbers_in(parts[i]);
    if (ends.empty() || ends.size() > 2 || parts[i].empty()) throw unreadable();
    if (ends.front() || ends.back())
      slice.axes.push_back(
          {i - shift, ends.front().value_or(0), ends.back().value_or(kUnbounded), ends.size() == 1});
  }
  if (slice.axes.empty())
    throw InputError("'{}' keeps all of the output; name a part, as in 'logits[:,-1:]'", whole);
  return slice;
}

}  // namespace onnxfit
