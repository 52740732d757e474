// What a fused node asks of the kernel library: the one thing that the compiler and the library share.
// docs/kernels.md describes the stored form.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "program/steps.h"

namespace onnxfit::program {

// A node is named after its fallback, since older releases of ONNX Runtime mix up a function's overloads. A
// library must list all its names beforehand, so they are this one with a number below kNames.
inline constexpr std::string_view kName = "OnnxfitFused";
inline constexpr int kNames = 1024;
inline constexpr size_t kMaxSteps = 2048;
inline constexpr int64_t kLongestRow = 16384;

// Numbered as in ONNX.
enum class Type : uint8_t { kFloat32 = 1, kInt32 = 6, kInt64 = 7, kBool = 9, kFloat16 = 10, kBfloat16 = 16 };

bool is_type(int64_t number);
bool is_real(Type type);
int bytes_of(Type type);

// An input of the node after the first, as its elements in row-major order.
struct Operand {
  Type type = Type::kFloat32;
  Id elements = kNone;
};

struct Result {
  Type type = Type::kFloat32;
  std::vector<Id> shape;
};

// Result i holds `values[i]` for each row and column.
struct Region {
  enum Axis : uint8_t { kRow, kColumn };
  Id rows = kNone, columns = kNone;
  std::vector<Id> values;
  bool results_by_row = false;  // or only for each row

  // Else it is one row, of any length, that nothing folds.
  bool has_rows(const std::vector<Step>& steps) const;
};

// softmax(keep ? scale * q k' + bias : fill) v. Its result is [batch, queries, heads, v_size].
struct Attention {
  enum Axis : uint8_t { kBatch, kHead, kQuery, kKey };
  // Where in an operand each row of Q, K or V starts.
  struct View {
    int operand = 0;
    Id offset = kNone, batch = kNone, head = kNone, row = kNone;
  };
  std::array<View, 3> views;
  Id batch = kNone, heads = kNone, kv_heads = kNone, queries = kNone, keys = kNone;
  Id qk_size = kNone, v_size = kNone;
  Id scale = kNone;
  Id bias = kNone, keep = kNone, fill = kNone;  // each may be absent
  Id blind = kNone;                             // the result of a query whose scores are all -inf
  bool causal = false;
};

// activation(x w + bias), of the three operands in that order.
struct Product {
  enum class Activation : uint8_t { kNone, kRelu, kTanhGelu };
  Id rows = kNone, depth = kNone, columns = kNone;
  Activation activation = Activation::kNone;
};

struct Program {
  std::vector<Step> steps;
  std::vector<int64_t> usual_sizes;  // for which kernels are compiled beforehand
  std::vector<Operand> operands;
  std::vector<Result> results;
  std::variant<Region, Attention, Product> job;
};

// What a step's value depends on: bit i for coordinate i, and these.
inline constexpr unsigned kOnData = 1U << 4U;
inline constexpr unsigned kOnSizes = 1U << 5U;
constexpr unsigned on(unsigned axis) { return 1U << axis; }

struct Trait {
  bool is_real = false;
  unsigned depends = 0;

  bool is_size() const { return !is_real && (depends & ~kOnSizes) == 0; }
};

// `before` has the traits of all earlier steps. Throws std::invalid_argument if the step is malformed.
Trait trait_of(const Step& step, const std::vector<Trait>& before, const std::vector<Operand>& operands);
// The same for a whole program, which is then safe to interpret.
std::vector<Trait> traits_of(const Program& program);

// Which steps the `roots` need. kNone among them is ignored.
std::vector<bool> needed_by(const Program& program, const std::vector<Id>& roots);
void drop_unused_steps(Program& program);

std::string to_text(const Program& program);
// Throws std::invalid_argument unless the text is a well-formed program.
Program parse(std::string_view text);

}  // namespace onnxfit::program
