#include "log/scanner.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <span>
#include <unordered_map>
#include <utility>

#include "log/prefixes.h"
#include "log/terminal.h"

namespace onnxfit {
namespace {

constexpr size_t kMaxRecord = 1 << 14;  // how far a scan looks, which keeps the whole linear

constexpr std::array<std::pair<std::string_view, std::string_view>, 14> kSpellings = {{
    {"\\'", "'"},
    {"\\\"", "\""},
    {"\\u0027", "'"},
    {"&#39;", "'"},
    {"&#x27;", "'"},
    {"&apos;", "'"},
    {"&quot;", "\""},
    {"&amp;", "&"},
    {"\u2018", "'"},
    {"\u2019", "'"},
    {"\u00a0", ""},
    {"\u202f", ""},
    {"\u200b", ""},
    {"\ufeff", ""},
}};

// Appends, so that a spelling is found also where a line's end divides it.
void append_squeezed(std::string& text, std::string_view more) {
  for (const char c : more) {
    if (c == ' ' || c == '\t') continue;
    text += c;
    for (const auto& [spelling, meaning] : kSpellings) {
      while (c == spelling.back() && text.ends_with(spelling))
        text.replace(text.size() - spelling.size(), spelling.size(), meaning);
    }
  }
}

std::vector<std::string_view> lines_of(std::string_view text) {
  std::vector<std::string_view> lines;
  for (size_t start = 0; start < text.size();) {
    const std::string_view line = text.substr(start, text.find('\n', start) - start);
    if (line.find_first_not_of(" \t") != std::string_view::npos) lines.push_back(line);
    start += line.size() + 1;
  }
  return lines;
}

bool starts_record(std::string_view line) {
  const bool dated = line.size() >= 10 && line[4] == '-' && line[7] == '-' &&
                     std::ranges::count_if(line.substr(0, 10), is_digit) == 8;
  return dated || starts_message(line) || line.starts_with("```");
}

// Tells which lines reach the column where a log was wrapped, before or after it got its prefixes.
class Wrapping {
 public:
  Wrapping(std::span<const std::string_view> lines, std::span<const size_t> prefixes)
      : lines_(lines), prefixes_(prefixes) {
    for (size_t i = 0; i < lines.size(); ++i) {
      ++lines_by_width_[width(i)];
      if (prefixes[i] > 0) ++lines_by_width_[width(i, prefixes[i])];
    }
  }

  bool is_full(size_t i) const {
    const size_t next = width(i + 1, prefixes_[i + 1]);
    const auto is_margin = [&](size_t column) {
      constexpr std::array<size_t, 9> kUsual = {72, 76, 78, 79, 80, 100, 120, 132, 160};
      return column >= next && (lines_by_width_.at(column) > 1 || std::ranges::count(kUsual, column) > 0);
    };
    return is_margin(width(i, prefixes_[i])) || (prefixes_[i + 1] == 0 && is_margin(width(i)));
  }

 private:
  size_t width(size_t i, size_t from = 0) const {
    return std::ranges::count_if(lines_[i].substr(from), [](char c) { return (c & 0xc0) != 0x80; });
  }

  std::span<const std::string_view> lines_;
  std::span<const size_t> prefixes_;
  std::unordered_map<size_t, size_t> lines_by_width_;
};

}  // namespace

std::string squeeze(std::string_view text) {
  std::string squeezed;
  append_squeezed(squeezed, text);
  return squeezed;
}

std::string unwrap(std::string_view log) {
  const std::string shown = without_terminal_codes(log);
  const std::vector<std::string_view> lines = lines_of(shown);
  const auto [prefixes, doubtful] = find_prefixes(lines);
  const Wrapping wrapping(lines, prefixes);
  std::string text;
  for (size_t i = 0; i < lines.size(); ++i) {
    // Nothing above can run into the first line, so it can keep what may be needed.
    std::string_view line = lines[i].substr(i == 0 && doubtful ? 0 : prefixes[i]);
    line.remove_prefix(std::min(line.find_first_not_of("> \t"), line.size()));
    if (line.empty()) continue;
    // Only the end of a full line divides a number. Otherwise the digits below are another one.
    const bool digits_meet = !text.empty() && is_digit(text.back()) && is_digit(line.front());
    if (starts_record(line) || (digits_meet && !wrapping.is_full(i - 1))) text += '\n';
    append_squeezed(text, line);
    if (text.ends_with('\\')) text.pop_back();
  }
  return text;
}

bool says_any(std::string_view text, Phrases phrases) {
  return std::ranges::any_of(phrases,
                             [&](std::string_view phrase) { return text.find(phrase) != text.npos; });
}

bool Scanner::take(std::string_view literal) {
  if (!text_.substr(at_).starts_with(literal)) return false;
  at_ += literal.size();
  return true;
}

void Scanner::skip_any(std::string_view characters) {
  at_ = std::min(text_.find_first_not_of(characters, at_), text_.size());
}

std::optional<int64_t> Scanner::number() {
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text_.data() + at_, text_.data() + text_.size(), value);
  if (error != std::errc() || text_[at_] == '-') return std::nullopt;
  at_ = end - text_.data();
  return value;
}

std::optional<int64_t> Scanner::bytes() {
  const size_t start = at_;
  const auto whole = number();
  if (!whole) return std::nullopt;
  if (take(".")) skip_any("0123456789");
  double count = 0;
  std::from_chars(text_.data() + start, text_.data() + at_, count);
  int shift = 0;
  for (const std::string unit : {"k", "m", "g", "t"}) {
    shift += 10;
    if (take(unit + "b") || take(unit + "ib"))
      return static_cast<int64_t>(std::min(std::ldexp(count, shift), 0x1p62));
  }
  return whole;
}

std::vector<int64_t> Scanner::numbers(std::string_view separator) {
  std::vector<int64_t> values;
  for (Scanner ahead = *this; values.empty() || ahead.take(separator); *this = ahead) {
    const auto value = ahead.number();
    if (!value) break;
    values.push_back(*value);
  }
  return values;
}

std::optional<std::string_view> Scanner::until(std::string_view end) {
  const std::string_view rest = rest_of_record();
  const size_t length = rest.find(end);
  if (length == std::string_view::npos) return std::nullopt;
  at_ += length + end.size();
  return rest.substr(0, length);
}

std::string_view Scanner::rest_of_record() const {
  const std::string_view rest = text_.substr(at_, kMaxRecord);
  return rest.substr(0, rest.find('\n'));
}

std::string_view Scanner::record_so_far() const {
  const std::string_view before = text_.substr(0, at_).substr(at_ - std::min(at_, kMaxRecord));
  return before.substr(before.rfind('\n') + 1);
}

void after_each(std::string_view text, std::string_view landmark, const std::function<void(Scanner)>& read) {
  for (size_t at = text.find(landmark); at != std::string_view::npos; at = text.find(landmark, at + 1)) {
    read(Scanner(text, at + landmark.size()));
  }
}

}  // namespace onnxfit
