// The steps of a program. Each gives one integer of 64 bits or one float32; true is the integer 1.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

// X(enumerator, name, operands, their class, the result's class, the result from `a` and `b`). The host and
// the generated code both compile that last expression, with the functions of kernels/program/functions.h.
#define ONNXFIT_ARITHMETIC(X)                                     \
  X(kPlus, "plus", 2, Integer, Integer, plus(a, b))               \
  X(kTimes, "times", 2, Integer, Integer, times(a, b))            \
  X(kQuotient, "quotient", 2, Integer, Integer, quotient(a, b))   \
  X(kRemainder, "remainder", 2, Integer, Integer, rest_of(a, b))  \
  X(kFloorDiv, "floor_div", 2, Integer, Integer, floor_div(a, b)) \
  X(kLeast, "least", 2, Integer, Integer, (a < b ? a : b))        \
  X(kMost, "most", 2, Integer, Integer, (a < b ? b : a))          \
  X(kBelow, "below", 2, Integer, Integer, (a < b))                \
  X(kSame, "same", 2, Integer, Integer, (a == b))                 \
  X(kAnd, "and", 2, Integer, Integer, (a & b))                    \
  X(kOr, "or", 2, Integer, Integer, (a | b))                      \
  X(kXor, "xor", 2, Integer, Integer, (a ^ b))                    \
  X(kToInt32, "to_int32", 1, Integer, Integer, to_int32(a))       \
  X(kToReal, "to_real", 1, Integer, Real, static_cast<float>(a))  \
  X(kTruncate, "truncate", 1, Real, Integer, truncated(a))        \
  X(kLess, "less", 2, Real, Integer, (a < b))                     \
  X(kAtMost, "at_most", 2, Real, Integer, (a <= b))               \
  X(kEqual, "equal", 2, Real, Integer, (a == b))                  \
  X(kAdd, "add", 2, Real, Real, (a + b))                          \
  X(kSubtract, "subtract", 2, Real, Real, (a - b))                \
  X(kMultiply, "multiply", 2, Real, Real, (a * b))                \
  X(kDivide, "divide", 2, Real, Real, (a / b))                    \
  X(kPower, "power", 2, Real, Real, powf(a, b))                   \
  X(kMin, "min", 2, Real, Real, smaller(a, b))                    \
  X(kMax, "max", 2, Real, Real, larger(a, b))                     \
  X(kNegate, "negate", 1, Real, Real, (-a))                       \
  X(kAbs, "abs", 1, Real, Real, fabsf(a))                         \
  X(kSqrt, "sqrt", 1, Real, Real, sqrtf(a))                       \
  X(kExp, "exp", 1, Real, Real, expf(a))                          \
  X(kLog, "log", 1, Real, Real, logf(a))                          \
  X(kTanh, "tanh", 1, Real, Real, tanhf(a))                       \
  X(kErf, "erf", 1, Real, Real, erff(a))                          \
  X(kSigmoid, "sigmoid", 1, Real, Real, sigmoid(a))               \
  X(kSin, "sin", 1, Real, Real, sinf(a))                          \
  X(kCos, "cos", 1, Real, Real, cosf(a))                          \
  X(kFloor, "floor", 1, Real, Real, floorf(a))                    \
  X(kCeil, "ceil", 1, Real, Real, ceilf(a))                       \
  X(kRound, "round", 1, Real, Real, rintf(a))                     \
  X(kToFloat16, "to_float16", 1, Real, Real, to_float16(a))       \
  X(kToBfloat16, "to_bfloat16", 1, Real, Real, to_bfloat16(a))

namespace onnxfit::program {

enum class Op : uint8_t {
  kInteger,     // the number itself
  kReal,        // the float32 whose bits are the number
  kSize,        // that element of the node's first input
  kCoordinate,  // the position along that axis of the iteration space
  kLoad,        // of that operand: the element at `a` if `b` is true and there is one, or else 0
  kSelect,      // `b` if `a` is true, or else `c`
  kRowSum,      // over all columns of a region's row
  kRowMax,
#define ONNXFIT_ENUMERATOR(op, ...) op,
  ONNXFIT_ARITHMETIC(ONNXFIT_ENUMERATOR)
#undef ONNXFIT_ENUMERATOR
};

// kOwn: the step's operands or number decide.
enum class Class : uint8_t { kInteger, kReal, kOwn };

struct OpInfo {
  std::string_view name;
  int operands;
  Class takes, gives;
  bool has_number = false;
  std::string_view expression = {};
};

inline constexpr std::array kOps = {
    OpInfo{"integer", 0, Class::kOwn, Class::kInteger, true},
    OpInfo{"real", 0, Class::kOwn, Class::kReal, true},
    OpInfo{"size", 0, Class::kOwn, Class::kInteger, true},
    OpInfo{"coordinate", 0, Class::kOwn, Class::kInteger, true},
    OpInfo{"load", 2, Class::kInteger, Class::kOwn, true},
    OpInfo{"select", 3, Class::kOwn, Class::kOwn},
    OpInfo{"row_sum", 1, Class::kReal, Class::kReal},
    OpInfo{"row_max", 1, Class::kOwn, Class::kOwn},
#define ONNXFIT_INFO(op, name, operands, takes, gives, expression) \
  OpInfo{name, operands, Class::k##takes, Class::k##gives, false, #expression},
    ONNXFIT_ARITHMETIC(ONNXFIT_INFO)
#undef ONNXFIT_INFO
};

constexpr const OpInfo& info_of(Op op) { return kOps.at(static_cast<size_t>(op)); }
constexpr bool reduces(Op op) { return op == Op::kRowSum || op == Op::kRowMax; }

// A step's position in its program.
using Id = int;
inline constexpr Id kNone = -1;

struct Step {
  Op op = Op::kInteger;
  std::array<Id, 3> operands = {kNone, kNone, kNone};
  int64_t number = 0;
  auto operator<=>(const Step&) const = default;
};

}  // namespace onnxfit::program
