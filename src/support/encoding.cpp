#include "support/encoding.h"

#include <iconv.h>

#include <array>
#include <cstdint>
#include <utility>

#include "support/error.h"

namespace onnxfit {
namespace {

using namespace std::string_view_literals;

// The mark of UTF-32LE starts with that of UTF-16LE.
constexpr std::array<std::pair<std::string_view, const char*>, 4> kMarks = {{{"\xff\xfe\0\0"sv, "UTF-32LE"},
                                                                             {"\0\0\xfe\xff"sv, "UTF-32BE"},
                                                                             {"\xff\xfe"sv, "UTF-16LE"},
                                                                             {"\xfe\xff"sv, "UTF-16BE"}}};

// Leaves out what is no character, such as the half of one where a log was cut.
std::string convert(std::string_view bytes, const char* encoding) {
  iconv_t converter = iconv_open("UTF-8//IGNORE", encoding);
  if (reinterpret_cast<intptr_t>(converter) == -1)
    throw InputError("the file is in {}, which this system cannot convert; save it as UTF-8", encoding);
  std::string text(bytes.size() / 2 * 3, '\0');
  char* from = const_cast<char*>(bytes.data());
  char* to = text.data();
  size_t left = bytes.size(), room = text.size();
  for (size_t before = SIZE_MAX; left > 0 && left < before;) {
    before = left;
    iconv(converter, &from, &left, &to, &room);
  }
  iconv_close(converter);
  text.resize(text.size() - room);
  return text;
}

}  // namespace

std::string decode_text(std::string_view bytes) {
  for (const auto& [mark, encoding] : kMarks) {
    if (bytes.starts_with(mark)) return convert(bytes.substr(mark.size()), encoding);
  }
  return std::string(bytes.substr(bytes.starts_with("\xef\xbb\xbf") ? 3 : 0));
}

}  // namespace onnxfit
