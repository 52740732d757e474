// Element types, numbered as in ONNX's TensorProto. Types without a name here keep their number.
#pragma once

#include <cstdint>
#include <string>

namespace onnxfit {

enum class DataType : int32_t {
  kUndefined = 0,
  kFloat = 1,
  kUint8 = 2,
  kInt8 = 3,
  kUint16 = 4,
  kInt16 = 5,
  kInt32 = 6,
  kInt64 = 7,
  kString = 8,
  kBool = 9,
  kFloat16 = 10,
  kDouble = 11,
  kUint32 = 12,
  kUint64 = 13,
  kBfloat16 = 16,
};

int bit_width(DataType type);     // 0 for strings and for types that we do not know
bool is_floating(DataType type);  // float, double, float16 or bfloat16
bool is_integer(DataType type);   // of 8 bits or more, signed or not; bool is not one
std::string to_string(DataType type);

// Saturates at kUnbounded. Types narrower than a byte are packed.
int64_t byte_size(DataType type, int64_t elements);

double largest_finite(DataType type);  // of a floating type

// The nearest number that a floating type holds.
double round_to(DataType type, double value);

}  // namespace onnxfit
