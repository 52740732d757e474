#include "log/terminal.h"

#include <algorithm>

namespace onnxfit {
namespace {

constexpr char kEscape = '\x1b';

bool take(std::string_view& rest, std::string_view literal) {
  if (!rest.starts_with(literal)) return false;
  rest.remove_prefix(literal.size());
  return true;
}

bool take_between(std::string_view& rest, char least, char most) {
  if (rest.empty() || rest.front() < least || rest.front() > most) return false;
  rest.remove_prefix(1);
  return true;
}

// Also as `cat -v`, syslog, JSON, Python and web pages spell it.
bool take_control_introducer(std::string_view& rest) {
  return std::ranges::any_of(
      std::initializer_list<std::string_view>{"\x1b[", "\u009b", "^[[", "#033[", "\\033[", "\\x1b[",
                                              "\\u001b[", "\u241b[", "\ufffd["},
      [&](std::string_view spelling) { return take(rest, spelling); });
}

// Returns whether it moves the cursor to another line.
bool skip_control_sequence(std::string_view& rest) {
  while (take_between(rest, ' ', '?')) continue;
  const bool moves = rest.substr(0, 1).find_first_of("BEHf") == 0;
  take_between(rest, '@', '~');
  return moves;
}

// The forms are those of ECMA-48. One that is cut short ends with its line.
void skip_escape_sequence(std::string_view& rest) {
  if (rest.substr(0, 1).find_first_of("]PX^_k") == 0) {  // a title, a link or another string
    rest.remove_prefix(std::min(rest.find_first_of("\a\x1b\n"), rest.size()));
    return;
  }
  while (take_between(rest, ' ', '/')) continue;
  take_between(rest, '0', '~');
}

void erase_character(std::string& text) {
  while (!text.empty() && (text.back() & 0xc0) == 0x80) text.pop_back();
  if (!text.empty() && text.back() != '\n') text.pop_back();
}

}  // namespace

std::string without_terminal_codes(std::string_view log) {
  std::string text;
  while (!log.empty()) {
    const char c = log.front();
    const bool may_introduce = c == kEscape || c == '^' || c == '#' || c == '\\' || (c & 0x80) != 0;
    if (may_introduce && take_control_introducer(log)) {
      if (skip_control_sequence(log)) text += '\n';
      continue;
    }
    if (take(log, "\u00a0")) {  // as web pages keep spaces
      text += ' ';
      continue;
    }
    log.remove_prefix(1);
    if (c == kEscape) {
      skip_escape_sequence(log);
    } else if (c == '\b') {
      erase_character(text);
    } else if (c == '\n' || c == '\r') {
      text += '\n';
    } else if (c == '\t' || (static_cast<unsigned char>(c) >= ' ' && c != '\x7f')) {
      text += c;
    }
  }
  return text;
}

}  // namespace onnxfit
