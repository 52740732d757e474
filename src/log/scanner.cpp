#include "log/scanner.h"

#include <algorithm>
#include <charconv>

namespace onnxfit {
namespace {

constexpr size_t kMaxRecord = 1 << 14;  // how far a scan looks, which keeps the whole linear

// In a pattern, 9 stands for any digit and A for any capital.
bool starts_record(std::string_view line) {
  const auto starts_like = [&](std::string_view pattern) {
    return std::ranges::equal(pattern, line.substr(0, pattern.size()), [](char wanted, char c) {
      return wanted == '9' ? c >= '0' && c <= '9' : wanted == 'A' ? c >= 'A' && c <= 'Z' : c == wanted;
    });
  };
  return std::ranges::any_of(
      std::initializer_list<std::string_view>{"[99/99/9999", "9999-99-99", "[A]", "[!]", "&&&&", "```"},
      starts_like);
}

}  // namespace

std::string unwrap(std::string_view log) {
  std::string text;
  std::string line;
  bool in_colour = false;
  const auto end_line = [&] {
    line.erase(0, line.find_first_not_of('>'));
    if (line.ends_with('\\')) line.pop_back();
    if (starts_record(line)) text += '\n';
    text += line;
    line.clear();
  };
  for (const char c : log) {
    if (in_colour || c == '\x1b') {
      in_colour = c != 'm' && c != '\n';
    } else if (c == '\n' || c == '\r') {
      end_line();
    } else if (static_cast<unsigned char>(c) > ' ') {  // which also drops the zeros of UTF-16
      line += c;
      if (line.ends_with("\xc2\xa0")) line.resize(line.size() - 2);
    }
  }
  end_line();
  return text;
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
