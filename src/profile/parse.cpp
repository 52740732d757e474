#include "profile/parse.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>
#include <span>

#include "support/error.h"

namespace onnxfit {
namespace {

using Dims = std::vector<int64_t>;
using Marks = std::span<const std::string_view>;

// Text pasted from a page or a document brings its typography along.
constexpr auto kBlanks = std::to_array<std::string_view>({" ", "\t", "\r", "\n", "\\\n", "\u00a0", "\ufeff"});
constexpr auto kQuotes = std::to_array<std::string_view>({"'", "\"", "\\'", "\\\"", "‘", "’", "“", "”"});
constexpr auto kTimes = std::to_array<std::string_view>({"x", "X", "×"});
constexpr size_t kMaxTextBytes = size_t{1} << 20;

bool skip(std::string_view& text, std::string_view mark) {
  if (!text.starts_with(mark)) return false;
  text.remove_prefix(mark.size());
  return true;
}

bool skip_one(std::string_view& text, Marks marks) {
  return std::ranges::any_of(marks, [&](std::string_view mark) { return skip(text, mark); });
}

bool skip_all(std::string_view& text, Marks marks) {
  const size_t before = text.size();
  while (skip_one(text, marks)) continue;
  return text.size() < before;
}

std::string_view without_trailing(std::string_view text, Marks marks) {
  while (true) {
    size_t longest = 0;
    for (const std::string_view mark : marks)
      longest = std::max(longest, text.ends_with(mark) ? mark.size() : 0);
    if (longest == 0) return text;
    text.remove_suffix(longest);
  }
}

bool read_dim(std::string_view& text, Dims& dims) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), dims.emplace_back());
  if (error == std::errc::result_out_of_range) {
    throw InputError("the size {} overflows 64 bits", text.substr(0, end - text.data()));
  }
  text.remove_prefix(end - text.data());
  return error == std::errc{};
}

std::optional<Dims> read_shape(std::string_view& text) {
  Dims dims;
  if (skip(text, "scalar")) return dims;
  if (skip(text, "[")) {
    for (skip_all(text, kBlanks); !skip(text, "]"); skip_all(text, kBlanks)) {
      if (!read_dim(text, dims)) return std::nullopt;
      skip_all(text, kBlanks);
      if (!skip(text, ",") && !text.starts_with("]")) return std::nullopt;
    }
    return dims;
  }
  do {
    if (!read_dim(text, dims)) return std::nullopt;
  } while (skip_one(text, kTimes));
  return dims;
}

bool skip_separators(std::string_view& text) {
  const size_t before = text.size();
  while (skip(text, ",") || skip_one(text, kBlanks)) continue;
  return text.size() < before;
}

struct Entry {
  std::string name;
  Dims dims;
};

// Names may hold colons and spaces, so a name ends at the first colon that a whole shape follows.
Entry read_entry(std::string_view& text) {
  const std::string_view item = text.substr(0, text.find(','));
  for (size_t colon = item.find(':'); colon != std::string_view::npos; colon = item.find(':', colon + 1)) {
    std::string_view rest = text.substr(colon + 1);
    skip_all(rest, kBlanks);
    const std::optional<Dims> dims = read_shape(rest);
    skip_all(rest, kQuotes);
    if (!dims || !(skip_separators(rest) || rest.empty())) continue;

    std::string_view name = text.substr(0, colon);
    skip_all(name, kQuotes);
    name = without_trailing(without_trailing(name, kBlanks), kQuotes);
    if (name.empty()) break;
    if (std::ranges::count(name, '*') > 1) throw InputError("the name '{}' may hold only one '*'", name);
    if (std::ranges::any_of(*dims, [](int64_t dim) { return dim < 0; })) {
      throw InputError("the shape {} of '{}' has a negative size; give the size that is to be run",
                       fmt::join(*dims, "x"), name);
    }
    text = rest;
    return {std::string(name), *dims};
  }
  throw InputError("cannot read '{}' as an input's shape; write NAME:1x3x64x64, with commas between inputs",
                   item);
}

std::vector<Entry> read_entries(std::string_view text) {
  if (text.size() > kMaxTextBytes) {
    throw InputError("a list of shapes has {} bytes, over the limit of {}", text.size(), kMaxTextBytes);
  }
  std::vector<Entry> entries;
  for (skip_separators(text); !text.empty();) entries.push_back(read_entry(text));
  return entries;
}

std::string format_dims(const Dims& dims) {
  return dims.empty() ? "scalar" : fmt::format("{}", fmt::join(dims, "x"));
}

// One input's shapes under each flag.
enum End { kMin, kOpt, kMax, kRun };
constexpr std::array<std::string_view, 4> kFlags = {"--minShapes", "--optShapes", "--maxShapes", "--shapes"};
using Given = std::array<std::vector<Dims>, 4>;

template <typename Pick>
Dims combined(const std::vector<Dims>& shapes, Pick pick) {
  Dims result = shapes.front();
  for (const Dims& shape : shapes) std::ranges::transform(result, shape, result.begin(), pick);
  return result;
}

std::vector<Dims> all_of_one_rank(const std::string& name, const Given& given) {
  std::vector<Dims> all;
  for (const std::vector<Dims>& shapes : given) all.insert(all.end(), shapes.begin(), shapes.end());
  for (const Dims& shape : all) {
    if (shape.size() == all.front().size()) continue;
    throw InputError("'{}' is given both as {}, of rank {}, and as {}, of rank {}; use one rank", name,
                     format_dims(all.front()), all.front().size(), format_dims(shape), shape.size());
  }
  return all;
}

// Shapes can be paired with their profile only where each profile has both flags.
void check_order(const std::string& name, const Given& given, End low, End high) {
  if (given[low].size() != given[high].size()) return;
  for (size_t i = 0; i < given[low].size(); ++i) {
    if (std::ranges::equal(given[low][i], given[high][i], std::less_equal())) continue;
    throw InputError("'{}' is {} in {}, which is above {} in {}; each size must have min <= opt <= max", name,
                     format_dims(given[low][i]), kFlags[low], format_dims(given[high][i]), kFlags[high]);
  }
}

// Leaves the unit in `text`.
std::optional<double> read_number(std::string& text) {
  for (size_t comma = text.find(','); comma != std::string::npos; comma = text.find(',', comma)) {
    const size_t group = std::min(text.find_first_not_of("0123456789", comma + 1), text.size()) - comma - 1;
    if (group != 3) return std::nullopt;  // a decimal comma must not pass for a separator of thousands
    text.erase(comma, 1);
  }
  std::erase_if(text, [](char c) { return c == '_' || c == ' '; });
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  text.erase(0, end - text.data());
  if (error != std::errc{} || !std::isfinite(number)) return std::nullopt;
  return number;
}

int64_t to_positive(double number, std::string_view text) {
  if (number < 1 || number > 0x1p63) throw InputError("'{}' must be at least 1 and below 2^63", text);
  return number == 0x1p63 ? INT64_MAX : static_cast<int64_t>(number);
}

}  // namespace

Profile parse_profile(const ProfileText& text) {
  std::map<std::string, Given> inputs;
  for (const auto& [end, lists] : {std::pair(kMin, &text.min), std::pair(kOpt, &text.opt),
                                   std::pair(kMax, &text.max), std::pair(kRun, &text.shapes)}) {
    for (const std::string& list : *lists) {
      for (Entry& entry : read_entries(list)) inputs[entry.name][end].push_back(std::move(entry.dims));
    }
  }
  Profile profile;
  for (const auto& [name, given] : inputs) {
    const std::vector<Dims> all = all_of_one_rank(name, given);
    check_order(name, given, kMin, kMax);
    check_order(name, given, kMin, kOpt);
    check_order(name, given, kOpt, kMax);
    if (given[kMin].empty() && !given[kMax].empty()) profile.open_below.insert(name);
    profile.min[name] = combined(all, std::ranges::min);
    profile.max[name] = combined(all, std::ranges::max);
    profile.opt[name] = given[kOpt].empty() ? profile.max[name] : combined(given[kOpt], std::ranges::max);
  }
  return profile;
}

std::string format_shapes(const InputShapes& shapes) {
  std::vector<std::string> entries;
  for (const auto& [name, dims] : shapes) entries.push_back(name + ":" + format_dims(dims));
  return fmt::format("{}", fmt::join(entries, ","));
}

int64_t parse_bytes(std::string_view text) {
  std::string unit(text);
  const std::optional<double> number = read_number(unit);
  std::ranges::transform(unit, unit.begin(), [](unsigned char c) { return std::toupper(c); });
  int power = 0;
  for (const std::string prefix : {"", "K", "M", "G", "T"}) {
    if (number && (unit == prefix || unit == prefix + "B" || unit == prefix + "I" || unit == prefix + "IB")) {
      return to_positive(std::ldexp(*number, power), text);
    }
    power += 10;
  }
  throw InputError("cannot read '{}' as a size; write it as in 8GiB, 1.5G or 8192MiB", text);
}

int64_t parse_count(std::string_view text) {
  std::string rest(text);
  const std::optional<double> number = read_number(rest);
  if (!number || !rest.empty() || *number != std::floor(*number)) {
    throw InputError("cannot read '{}' as a whole number; write it as in 2147483647 or 1e9", text);
  }
  return to_positive(*number, text);
}

}  // namespace onnxfit
