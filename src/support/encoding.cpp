#include "support/encoding.h"

#include <algorithm>
#include <array>
#include <bit>
#include <locale>

namespace onnxfit {
namespace {

using namespace std::string_view_literals;

// Leaves out what is no character, such as the half of one where a log was cut.
template <typename Unit>
std::string convert(std::string_view marked, std::endian order) {
  std::basic_string<Unit> units;
  for (size_t at = sizeof(Unit); at + sizeof(Unit) <= marked.size(); at += sizeof(Unit)) {
    std::array<char, sizeof(Unit)> bytes{};
    marked.copy(bytes.data(), bytes.size(), at);
    if (order != std::endian::native) std::ranges::reverse(bytes);
    units += std::bit_cast<Unit>(bytes);
  }
  const auto& converter = std::use_facet<std::codecvt<Unit, char8_t, std::mbstate_t>>(std::locale::classic());
  std::u8string text(marked.size() / 2 * 3, 0);
  char8_t* to = text.data();
  const Unit* const end = units.data() + units.size();
  for (const Unit* from = units.data(); from != end; from += from != end ? 1 : 0) {
    std::mbstate_t state{};
    converter.out(state, from, end, from, to, text.data() + text.size(), to);
  }
  return {text.data(), to};
}

}  // namespace

std::string decode_text(std::string_view bytes) {
  // The mark of UTF-32LE starts with that of UTF-16LE.
  if (bytes.starts_with("\xff\xfe\0\0"sv)) return convert<char32_t>(bytes, std::endian::little);
  if (bytes.starts_with("\0\0\xfe\xff"sv)) return convert<char32_t>(bytes, std::endian::big);
  if (bytes.starts_with("\xff\xfe")) return convert<char16_t>(bytes, std::endian::little);
  if (bytes.starts_with("\xfe\xff")) return convert<char16_t>(bytes, std::endian::big);
  return std::string(bytes.substr(bytes.starts_with("\xef\xbb\xbf") ? 3 : 0));
}

}  // namespace onnxfit
