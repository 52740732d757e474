#include "log/prefixes.h"

#include <algorithm>
#include <map>
#include <tuple>

namespace onnxfit {
namespace {

constexpr size_t kMaxPrefix = 256;
constexpr size_t kMaxSamples = 4096;  // lines to learn from
constexpr size_t kFewTokens = 3;      // so few could as well start the rest of a wrapped line
constexpr std::string_view kBlanks = " \t";
constexpr auto kNone = std::string_view::npos;

bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

// In a pattern, 9 stands for any digit and L for the letter of a severity.
bool starts_like(std::string_view text, std::string_view pattern) {
  return std::ranges::equal(pattern, text.substr(0, pattern.size()), [](char wanted, char c) {
    if (wanted == 'L') return std::string_view("VIWEFX!").find(c) != kNone;
    return wanted == '9' ? is_digit(c) : c == wanted;
  });
}

// A run of letters and digits, or one other character. Empty at the end of the line.
std::string_view next_token(std::string_view line, size_t& at) {
  const size_t start = at = std::min(line.find_first_not_of(kBlanks, at), line.size());
  while (at < line.size() && (is_digit(line[at]) || is_letter(line[at]))) ++at;
  if (at == start && at < line.size()) ++at;
  return line.substr(start, at - start);
}

// What tokens have in common that differ only as times, counts and ids do.
std::string_view kind_of(std::string_view token, bool any_word) {
  if (std::ranges::any_of(token, is_digit)) return std::ranges::all_of(token, is_digit) ? "9" : "a9";
  return any_word && !token.empty() && is_letter(token.front()) ? "a" : token;
}

struct Form {
  std::vector<std::string_view> kinds;
  bool any_word = false;
  char blank = 0;  // that follows, if one does

  Form(std::string_view prefix, bool words_vary) {
    for (size_t at = 0; prefix.find_first_not_of(kBlanks, at) != kNone;)
      kinds.push_back(next_token(prefix, at));
    any_word = words_vary && kinds.size() > kFewTokens;
    for (std::string_view& token : kinds) token = kind_of(token, any_word);
    if (const size_t end = prefix.find_last_not_of(kBlanks) + 1; end < prefix.size()) blank = prefix[end];
  }

  // 0 if the line does not start so.
  size_t length_in(std::string_view line) const {
    size_t at = 0;
    for (const std::string_view kind : kinds) {
      if (kind_of(next_token(line, at), any_word) != kind) return 0;
    }
    if (blank == 0 || at == line.size()) return at;
    return line[at] == blank ? at + 1 : 0;
  }

  bool operator<(const Form& other) const {
    return std::tie(kinds, blank) < std::tie(other.kinds, other.blank);
  }
};

struct Prefix {
  Form form;
  size_t shortest = kMaxPrefix, longest = 0;  // where it was learnt
  size_t lines = 0;

  void learn(std::string_view line) {
    shortest = std::min(shortest, form.length_in(line));
    longest = std::max(longest, form.length_in(line));
    ++lines;
  }

  size_t length_in(std::string_view line) const {
    const size_t length = form.length_in(line);
    // A bare number is told from one in the text by its column, which a carry moves.
    const bool in_column = length + 1 >= shortest && length <= longest + 1;
    return form.kinds.size() > 1 || in_column ? length : 0;
  }

  size_t count_in(std::span<const std::string_view> log) const {
    return std::ranges::count_if(log, [&](std::string_view line) { return length_in(line) > 0; });
  }
};

size_t message_start(std::string_view line) {
  for (size_t at = 0; at < std::min(line.size(), kMaxPrefix); ++at) {
    if (starts_message(line.substr(at))) return at;
  }
  return kNone;
}

// What stands before messages, if it does so before many.
std::vector<Prefix> before_messages(std::span<const std::string_view> messages) {
  std::map<Form, Prefix> seen;
  for (const std::string_view line : messages) {
    const Form form(line.substr(0, message_start(line)), true);
    if (!form.kinds.empty()) seen.try_emplace(form, form).first->second.learn(line);
  }
  std::vector<Prefix> prefixes;
  for (const auto& [form, prefix] : seen) {
    if (prefix.lines * 4 >= messages.size()) prefixes.push_back(prefix);
  }
  return prefixes;
}

// With no message to go by: the longest start that most lines share, short of any sentence, flag or value.
std::vector<Prefix> shared_start(std::span<const std::string_view> lines) {
  const std::string_view sample = lines[lines.size() / 2].substr(0, kMaxPrefix);
  const auto some = lines.first(std::min(lines.size(), kMaxSamples));
  std::vector<Prefix> found;
  int words = 0;
  for (size_t at = 0; at < sample.size();) {
    const std::string_view token = next_token(sample, at);
    words = kind_of(token, true) == "a" ? words + 1 : 0;
    if (token.empty() || words == 3 || token == "'" || token == "\"" || sample.substr(at).starts_with("--"))
      break;
    const bool spaced = at < sample.size() && kBlanks.find(sample[at]) != kNone;
    if (token.find_first_of(":|>])") == kNone && !(spaced && words == 0)) continue;
    Prefix prefix{Form(sample.substr(0, at + (spaced ? 1 : 0)), false)};
    prefix.learn(sample);
    if (prefix.count_in(some) * 4 >= some.size() * 3) found = {prefix};
  }
  return found;
}

}  // namespace

bool starts_message(std::string_view text) {
  constexpr std::string_view kTime = "9999-99-99 99:99:99.";  // other tools write it too, so more must follow
  if (starts_like(text, kTime)) {
    const size_t end = text.find_first_not_of("0123456789", kTime.size());
    return end != kNone && starts_like(text.substr(end), " [L:");
  }
  return starts_like(text, "[99/99/9999-") || starts_like(text, "[L] ") || starts_like(text, "&&&& ") ||
         text.starts_with("Traceback (most");
}

Prefixes find_prefixes(std::span<const std::string_view> lines) {
  std::vector<size_t> lengths(lines.size());
  if (lines.size() < 2) return {lengths};
  std::vector<std::string_view> messages;
  for (const std::string_view line : lines) {
    if (message_start(line) != kNone) messages.push_back(line);
    if (messages.size() == kMaxSamples) break;
  }
  for (const Prefix& prefix : messages.empty() ? shared_start(lines) : before_messages(messages)) {
    if (prefix.count_in(lines) < 2) continue;
    for (size_t i = 0; i < lines.size(); ++i) {
      if (!starts_message(lines[i])) lengths[i] = std::max(lengths[i], prefix.length_in(lines[i]));
    }
  }
  return {lengths, messages.empty()};
}

}  // namespace onnxfit
