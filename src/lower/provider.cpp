#include "lower/provider.h"

#include <algorithm>

#include "analysis/sizes.h"
#include "lower/welds.h"
#include "ops/axes.h"
#include "ops/folds.h"
#include "ops/forms/forms.h"
#include "ops/roles.h"
#include "raise/rotary_tables.h"

namespace onnxfit {
namespace {

using Fused = Target::Fused;

constexpr int64_t kLargeElements = 1 << 18;
// Of the rotary kernel's block and grid.
constexpr int64_t kMaxHeadSize = 1024;
constexpr int64_t kMaxGrid = 65535;

bool is_large(const Value& value, const Domain& domain) {
  const int64_t elements = elements_of(value.fact, over_profile(domain));
  return elements >= kLargeElements && elements <= std::numeric_limits<int32_t>::max();
}

bool has_kernels(DataType type) { return type == DataType::kFloat || type == DataType::kFloat16; }

Value* microsoft(Builder& build, const char* name, Values inputs, Attributes attributes = {}) {
  build.model().opsets.try_emplace(kMicrosoftDomain, 1);
  return build.multiple(name, std::move(inputs), std::move(attributes), 1, kMicrosoftDomain)[0];
}

bool is_row_vector(const Value* value, const Value& x) {
  return value->rank() == 1 && value->shape()[0] == x.shape().back();
}

// The provider's own operator is in ONNX's domain, where the checker refuses it. Its optimiser makes it of
// these.
Value* rms_norm(Builder& build, const Norm& norm, bool is_scaled_later) {
  Value* x = widened(build, norm.x);
  Value* square = build.op("Pow", {x, build.real(x->type(), 2)});
  Value* mean = build.reduce("ReduceMean", square, {-1}, true);
  Value* root = build.op("Sqrt", {build.op("Add", {mean, build.real(x->type(), norm.epsilon)})});
  Value* y = build.cast(build.op("Div", {x, root}), norm.x->type());
  if (norm.scale == nullptr && is_scaled_later) return y;
  return build.op(
      "Mul", {y, norm.scale != nullptr ? norm.scale
                                       : build.filled(y->type(), y->shape().back().constant().value(), 1)});
}

// The axis of x, [batch, ., ., size], along which the tables run. They are the same along the other.
std::optional<int> token_axis(const Node& rotary) {
  const Value& x = *rotary.inputs[0];
  const Shape table = padded_to_rank(rotary.inputs[1]->shape(), 4);
  if (x.rank() != 4 || table != padded_to_rank(rotary.inputs[2]->shape(), 4) || table[3] != x.shape()[3] ||
      (table[0] != 1 && table[0] != x.shape()[0]))
    return std::nullopt;
  for (const int axis : {1, 2}) {
    if (table[axis] == x.shape()[axis] && table[3 - axis] == 1 && x.shape()[3 - axis].constant()) return axis;
  }
  return std::nullopt;
}

// On [batch, tokens, heads * size], as the products before it and the attention after it have it.
Value* rotary_embedding(Builder& build, const Node& rotary, int tokens, bool interleaved) {
  const Integers order = {0, tokens, 3 - tokens, 3};
  Value* x = build.transpose(rotary.inputs[0], order);
  const Shape shape = x->shape();
  const Expr rows = product(rotary.inputs[1]->shape());
  const Expr count = floor_div(rows, shape[3]);
  const Expr half = floor_div(shape[3], 2);
  const auto table = [&](Value* whole) {
    return build.once({whole}, interleaved ? "pairs" : "halves", [&] {
      Value* both = build.reshape(whole, interleaved ? Shape{count, half, 2} : Shape{count, 2, half});
      return Values{build.reshape(build.slice(both, interleaved ? 2 : 1, 0, 1), {count, half})};
    })[0];
  };
  Value* positions = build.once({rotary.inputs[1]}, "positions " + shape[0].str(), [&] {
    const Expr batch = padded_to_rank(rotary.inputs[1]->shape(), 4)[0];
    return Values{
        build.expand(build.reshape(build.range(0, count), {batch, shape[1]}), {shape[0], shape[1]})};
  })[0];
  Value* y = microsoft(build, "RotaryEmbedding",
                       {build.reshape(x, {shape[0], shape[1], shape[2] * shape[3]}), positions,
                        table(rotary.inputs[1]), table(rotary.inputs[2])},
                       {{"interleaved", int64_t{interleaved}}, {"num_heads", shape[2].constant().value()}});
  return build.transpose(build.reshape(y, shape), order);
}

// The operand that is a bias, if the node adds one to the product of a matrix.
std::optional<size_t> bias_operand(const Node* node, const Model& model) {
  for (size_t side = 0; side < 2 && arithmetic_of(node) == Operator::Arithmetic::kAdd && shapes_known(*node);
       ++side) {
    const Value* sums = node->inputs[1 - side];
    if (is_matrix_product(sums->producer) && sums->rank() > 2 &&
        is_constant_weight(*node->inputs[side], model) && is_row_vector(node->inputs[side], *sums))
      return side;
  }
  return std::nullopt;
}

Value* padded_by_joining(Builder& build, const Node& pad) {
  const Shape pads = pad.inputs[1]->fact.integers().value();
  Value* x = pad.inputs[0];
  Value* fill = pad.input(2) != nullptr ? build.reshape(pad.inputs[2], {}) : build.real(x->type(), 0);
  const int rank = x->rank();
  for (int axis = rank - 1; axis >= 0; --axis) {
    Values pieces = {x};
    for (const int end : {0, 1}) {
      Shape shape = x->shape();
      shape[axis] = pads[axis + end * rank];
      if (shape[axis] != 0)
        pieces.insert(end == 0 ? pieces.begin() : pieces.end(), build.expand(fill, shape));
    }
    x = build.concat(pieces, axis, pad.output()->shape()[axis]);
  }
  return x;
}

// A convolution or a pooling takes the padding in by itself.
bool is_plain_pad(const Node& node, const Uses& uses, Domain& domain) {
  if (!is_constant_pad(&node) || node.input(3) != nullptr || !has_kernels(node.output()->type()) ||
      has_trait(uses.only(node.output()), Operator::kRearranges | Operator::kPicks))
    return false;
  const Shape pads = node.inputs[1]->fact.integers().value_or(Shape{-1});
  return std::ranges::all_of(pads, [&](Expr one) { return domain.assume_at_most(0, one); });
}

}  // namespace

void lower_to_provider(const Context& context, Graph& graph, const Target& target) {
  const Uses uses(graph);
  Domain& domain = context.domain;
  const std::unordered_set<const Node*> quantized = nodes_before_quantization(context.model.graph());
  const auto admits = [&](Fused kind, const char* description) {
    return target.fuses(kind) && context.journal.admit({"fusion", description, Numerics::kReassociated});
  };
  replace_nodes(context.model, domain, graph, [&](const Node& node, Builder& build) {
    if (node.domain != kFormDomain || quantized.contains(&node) || !has_kernels(node.output()->type()) ||
        !is_large(*node.output(), domain))
      return Values();
    if (const auto norm = Norm::of(&node); norm && !norm->centred && norm->bias == nullptr &&
                                           norm->axes == Integers{norm->x->rank() - 1} &&
                                           norm->x->shape().back().constant() &&
                                           (norm->scale == nullptr || is_row_vector(norm->scale, *norm->x))) {
      const Node* cast = uses.only(node.output());
      const bool is_scaled = has_trait(cast, Operator::kConverts) &&
                             arithmetic_of(uses.only(cast->output())) == Operator::Arithmetic::kMultiply;
      if (admits(Fused::kRmsNorm, "spelled an RMS norm as the provider fuses it"))
        return Values{rms_norm(build, *norm, is_scaled)};
    }
    if (const auto gelu = Gelu::of(&node); gelu && uses.only(gelu->x) != nullptr) {
      const Node* sum = gelu->x->producer;
      const std::optional<size_t> bias = bias_operand(sum, context.model);
      if (bias && admits(Fused::kGelu, "fused a GELU with its bias"))
        return Values{microsoft(build, gelu->by_tanh ? "FastGelu" : "BiasGelu",
                                {sum->inputs[1 - *bias], sum->inputs[*bias]})};
    }
    const std::optional<int> tokens = is_form(&node, "Rotary") ? token_axis(node) : std::nullopt;
    const bool interleaved = node.get<int64_t>("interleaved") != 0;
    const Shape& shape = node.output()->shape();
    const auto repeats = [&](const Value* table) {
      return has_equal_pairs(*table, interleaved, context.model, domain);
    };
    if (tokens && shape[3].constant().value_or(kUnbounded) <= kMaxHeadSize &&
        domain.ranges().lower(product(shape)) > 0 &&
        std::max(domain.ranges().upper(shape[0]), domain.ranges().upper(shape[3 - *tokens])) <= kMaxGrid &&
        repeats(node.inputs[1]) && repeats(node.inputs[2]) &&
        admits(Fused::kRotary, "fused a rotation into com.microsoft.RotaryEmbedding"))
      return Values{rotary_embedding(build, node, *tokens, interleaved)};
    return Values();
  });
}

void avoid_slow_kernels(const Context& context, Graph& graph, const Target& target) {
  const Uses uses(graph);
  replace_nodes(context.model, context.domain, graph, [&](const Node& node, Builder& build) {
    if (!is_large(*node.output(), context.domain)) return Values();
    // The optimiser takes only a vector, and only where it knows the shapes.
    if (const std::optional<size_t> bias = bias_operand(&node, context.model);
        bias && target.fuses(Fused::kBias) && constant_dims(node.output()->shape()) &&
        context.journal.admit({"layout", "kept a bias out of a Gemm"})) {
      Values inputs = node.inputs;
      inputs[*bias] =
          build.reshape_weight(inputs[*bias], padded_to_rank(inputs[*bias]->shape(), node.output()->rank()));
      return build.clone(node, inputs, {node.output()->shape()});
    }
    if (target.fuses(Fused::kPad) && is_plain_pad(node, uses, context.domain) &&
        context.journal.admit({"layout", "turned a Pad into a Concat"}))
      return Values{padded_by_joining(build, node)};
    return Values();
  });
}

}  // namespace onnxfit
