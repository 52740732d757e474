// The canonical forms: one operator for each thing that exporters spell in many ways. They exist only between
// the passes `raise` and `lower`, and each can be decomposed into standard operators at any opset.
#pragma once

#include "ops/operator.h"

namespace onnxfit {

// (x - mean) / sqrt(variance + epsilon) * scale + bias.
struct Norm {
  static std::optional<Norm> of(const Node* node);
  Value* emit(Builder& build) const;
  // For a node whose first three operands are x, scale and bias.
  Scalar element(Evaluation& at) const;

  Value* x = nullptr;
  // Either may be null. With groups they are vectors along axis 1, and otherwise they broadcast to x.
  Value* scale = nullptr;
  Value* bias = nullptr;
  Integers axes = {};  // that are normalised, if there are no groups
  int64_t groups = 0;  // of axis 1, each of which is normalised with all later axes
  float epsilon = 0;
  bool centred = true;  // else the mean is taken as 0
};

struct Gelu {
  static std::optional<Gelu> of(const Node* node);
  Value* emit(Builder& build) const;

  Value* x = nullptr;
  bool by_tanh = false;
};

// x * cos + turned(x) * sin, where each pair (a, b) of the last axis is turned into (-b, a).
struct Rotary {
  Value* emit(Builder& build) const;

  Value* x = nullptr;
  Value* cos = nullptr;  // both broadcast to x
  Value* sin = nullptr;
  bool interleaved = false;  // pairs are neighbours, and not half the axis apart
};

// A softmax over the last axis, and what is done to its scores first, in this order.
struct Mask {
  // Beside ordinary scores, one at this level has no weight. Float16 goes little lower.
  static constexpr double kHiding = -6e4;

  static std::optional<Mask> of(const Node* node);
  Value* emit(Builder& build, Value* scores) const;

  Value* bias = nullptr;  // is added
  Value* keep = nullptr;  // where it is false, the score is replaced by `fill`
  double fill = -INFINITY;
  bool causal = false;  // a score whose column is past its row becomes -inf
  bool zeroes = false;  // a row of nothing but -inf gives zeros, and not NaN
};

// mask(query @ key' * scale) @ value, on [batch, heads, length, size].
struct Attention {
  // The fused operator that the model had.
  enum class Origin { kNone, kStandard, kMultiHeadAttention };

  static std::optional<Attention> of(const Node* node);
  Value* emit(Builder& build) const;

  Shape scores() const;
  // The same attention with its masks as one bias of the query's type, however large their numbers are.
  Attention with_one_bias(Builder& build) const;
  // True for each query whose scores are all -inf.
  Value* blind_queries(Builder& build) const;

  Value* query = nullptr;
  Value* key = nullptr;
  Value* value = nullptr;
  Mask mask = {};  // its operands have rank 4, and the bias may have any floating type
  double scale = 1;
  double softcap = 0;                            // if not 0, tanh limits the scores to this, before the mask
  DataType softmax_type = DataType::kUndefined;  // if it is not that of the query
  Origin origin = Origin::kNone;
};

// An Attention that onnxfit's kernel will run, with its result as [batch, queries, heads, size].
struct KernelAttention {
  static std::optional<KernelAttention> of(const Node* node);
  Value* emit(Builder& build) const;

  Attention attention;
  // If not negative, it has no mask yet: this says which nodes compute that from `sources`, to whoever made it.
  int64_t recipe = -1;
  Values sources = {};
};

// Stands for several nodes while tiles are planned and emitted.
struct Weld {
  Value* emit(Builder& build) const;

  Values operands = {};
  const Value* result = nullptr;  // is of a fixed size along each axis that has no factor
  Signature factors = {};         // plain maps
  int64_t work = 0;
  int64_t index = 0;  // says which nodes, to whoever made it
};

// For the files of this folder and the operators that share their arithmetic.
Value* emit_form(Builder& build, const std::string& name, Values inputs, Attributes attributes, Shape shape);
bool is_form(const Node* node, std::string_view name);
// In elementary operators, with the statistics in 32 bits. Gives the result, the mean and the deviation.
Values spell_out(Builder& build, const Norm& norm, DataType result);
// As an InstanceNormalization whose channels are the groups.
Value* normalize_groups(Builder& build, Value* x, int64_t groups, float epsilon);
// A vector with an entry for each group, as one with an entry for each channel.
Value* for_each_channel(Builder& build, Value* vector, int64_t channels);
Value* spell_out(Builder& build, const Gelu& gelu);
Scalar gelu_element(Evaluation& at, Scalar x, bool by_tanh);
// `half` has one entry for each pair.
Value* for_both_of_each_pair(Builder& build, Value* half, bool interleaved);

Attributes attributes_of(const Mask& mask);
Mask mask_in(const Node& node, size_t first_operand);
// True where the column is past the row.
Value* later_keys(Builder& build, Expr rows, Expr columns, Expr first_row = 0, Value* token = nullptr);
// The scores may be a tile of rows, whose causal mask waits for `token`.
Value* spell_out(Builder& build, const Mask& mask, Value* scores, Expr first_row = 0, Value* token = nullptr);

void register_attention_form(Registry& registry);
void register_gelu_form(Registry& registry);
void register_mask_form(Registry& registry);
void register_norm_form(Registry& registry);
void register_rotary_form(Registry& registry);
void register_weld_form(Registry& registry);

}  // namespace onnxfit
