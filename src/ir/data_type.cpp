#include "ir/data_type.h"

#include <array>
#include <limits>

#include "ir/float_bits.h"
#include "support/arithmetic.h"

namespace onnxfit {
namespace {

struct Traits {
  const char* name;
  int bits;
};

constexpr std::array<Traits, 27> kTraits = {{
    {"undefined", 0},      {"float32", 32},  {"uint8", 8},        {"int8", 8},           {"uint16", 16},
    {"int16", 16},         {"int32", 32},    {"int64", 64},       {"string", 0},         {"bool", 8},
    {"float16", 16},       {"float64", 64},  {"uint32", 32},      {"uint64", 64},        {"complex64", 64},
    {"complex128", 128},   {"bfloat16", 16}, {"float8e4m3fn", 8}, {"float8e4m3fnuz", 8}, {"float8e5m2", 8},
    {"float8e5m2fnuz", 8}, {"uint4", 4},     {"int4", 4},         {"float4e2m1", 4},     {"float8e8m0", 8},
    {"uint2", 2},          {"int2", 2},
}};

const Traits& traits(DataType type) {
  const auto index = static_cast<size_t>(type);
  return kTraits[index < kTraits.size() ? index : 0];
}

}  // namespace

int bit_width(DataType type) { return traits(type).bits; }

bool is_floating(DataType type) {
  using enum DataType;
  return type == kFloat || type == kDouble || type == kFloat16 || type == kBfloat16;
}

bool is_integer(DataType type) {
  using enum DataType;
  return (type >= kUint8 && type <= kInt64) || type == kUint32 || type == kUint64;
}

std::string to_string(DataType type) { return traits(type).name; }

int64_t byte_size(DataType type, int64_t elements) {
  const int bits = bit_width(type);
  if (elements == kUnbounded) return kUnbounded;
  return bits % 8 == 0 ? saturating_mul(elements, bits / 8) : ceil_div(elements, 8 / bits);
}

double largest_finite(DataType type) {
  if (type == DataType::kFloat16) return 65504;
  if (type == DataType::kBfloat16) return 0x1.fep127;
  return type == DataType::kFloat ? 0x1.fffffep127 : std::numeric_limits<double>::max();
}

double round_to(DataType type, double value) {
  return is_floating(type) ? from_bits(type, to_bits(type, value)) : value;
}

}  // namespace onnxfit
