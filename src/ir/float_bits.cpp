#include "ir/float_bits.h"

#include <onnxruntime_float16.h>

#include <bit>

namespace onnxfit {
namespace {

template <template <class> class Format>
struct Narrow : Format<Narrow<Format>> {
  static uint16_t bits_of(float value) { return Narrow::ToUint16Impl(value); }
  static float value_of(uint64_t bits) {
    Narrow number;
    number.val = static_cast<uint16_t>(bits);
    return number.ToFloatImpl();
  }
};

using Float16 = Narrow<onnxruntime_float16::Float16Impl>;
using Bfloat16 = Narrow<onnxruntime_float16::BFloat16Impl>;

}  // namespace

uint64_t to_bits(DataType type, double value) {
  if (type == DataType::kDouble) return std::bit_cast<uint64_t>(value);
  const auto single = static_cast<float>(value);
  if (type == DataType::kFloat16) return Float16::bits_of(single);
  return type == DataType::kBfloat16 ? Bfloat16::bits_of(single) : std::bit_cast<uint32_t>(single);
}

double from_bits(DataType type, uint64_t bits) {
  if (type == DataType::kDouble) return std::bit_cast<double>(bits);
  if (type == DataType::kFloat16) return Float16::value_of(bits);
  return type == DataType::kBfloat16 ? Bfloat16::value_of(bits)
                                     : std::bit_cast<float>(static_cast<uint32_t>(bits));
}

}  // namespace onnxfit
