// Reads a log whose lines may be wrapped anywhere, by ignoring white space altogether.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace onnxfit {

// Without white space, and with quotes that were escaped put back.
std::string squeeze(std::string_view text);

// Squeezed, and without terminal codes or the prefixes of lines. A line keeps its break only where it cannot
// be the rest of the one above.
std::string unwrap(std::string_view log);

using Phrases = std::initializer_list<std::string_view>;
bool says_any(std::string_view text, Phrases phrases);

class Scanner {
 public:
  Scanner(std::string_view text, size_t at) : text_(text), at_(at) {}

  // Each moves on only if it succeeds.
  bool take(std::string_view literal);
  void skip_any(std::string_view characters);
  std::optional<int64_t> number();
  std::optional<int64_t> bytes();  // "4096" or "1.5gib"
  std::vector<int64_t> numbers(std::string_view separator);
  // The text up to `end` in the same record, which is taken too.
  std::optional<std::string_view> until(std::string_view end);

  std::string_view rest_of_record() const;
  std::string_view record_so_far() const;

 private:
  std::string_view text_;
  size_t at_;
};

// Calls `read` just after each occurrence of `landmark`.
void after_each(std::string_view text, std::string_view landmark, const std::function<void(Scanner)>& read);

}  // namespace onnxfit
