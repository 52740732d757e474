#include "fuse/anchors.h"

#include <algorithm>
#include <ranges>

#include "ops/forms/forms.h"
#include "ops/roles.h"

namespace onnxfit {
namespace {

using Job = program::Attention;

constexpr size_t kMaxLayouts = 12;
// In elements: the kernels copy 16 bytes at a time.
constexpr int64_t kAlignment = 8;

struct Strided {
  Value* base;
  std::vector<const Value*> layouts;  // between the base and the operand
  Expr offset = 0;
  std::array<Expr, 3> strides = {};  // of batch, head and row
};

// The operand as strides into what lies under these layouts, if each `shared` heads in a row are the same.
std::optional<Strided> as_strides(Value* operand, const Strided& chain, int64_t shared, Fusible& fusible) {
  const ValueSet inlined(chain.layouts.begin(), chain.layouts.end());
  Lowering lowering(fusible.model, fusible.domain, inlined);
  Shape shape = operand->shape();
  shape[1] = floor_div(shape[1], shared);
  Shape axes;
  for (const Expr size : shape) axes.push_back(lowering.coordinate(static_cast<int>(axes.size()), size));
  // Any step will do for the member of a group, since it must not appear.
  const Expr member = lowering.indices.position(
      lowering.writer.apply(Op::kXor, {lowering.writer.integer(1), lowering.writer.integer(1)}), shared);
  std::optional<LinearForm> address;
  try {
    address = lowering.address_of(
        lowering.element(operand, {axes[0], axes[1] * shared + member, axes[2], axes[3]}));
  } catch (const NotExpressible&) {
    return std::nullopt;
  }
  if (!address || address->stride_of(axes[3]) != 1 ||
      std::ssize(address->strides) != 4 - std::ranges::count(shape, 1))
    return std::nullopt;
  Strided view = chain;
  view.offset = address->offset;
  for (size_t axis = 0; axis < 3; ++axis) {
    const Expr stride = view.strides.at(axis) =
        shape[axis] == 1 ? kAlignment : address->stride_of(axes[axis]);
    if (stride == 0 || stride.content() % kAlignment != 0 || !always_at_most(0, stride)) return std::nullopt;
  }
  return view.offset.content() % kAlignment == 0 ? std::optional(view) : std::nullopt;
}

std::optional<Strided> deepest_view(Value* operand, int64_t shared, const Uses& uses, Fusible& fusible) {
  std::vector<Strided> chains = {{operand}};
  while (chains.size() <= kMaxLayouts) {
    Strided next = chains.back();
    const Usage* usage = fusible.usage(next.base);
    if (usage == nullptr || !usage->is_view) break;
    Node* layout = next.layouts.emplace_back(next.base)->producer;
    next.base = layout->inputs[usage->reads.front().input];
    const bool is_local = std::ranges::count(uses.of(next.base), layout) > 0;
    if (!is_local || next.base->type() != operand->type()) break;
    chains.push_back(next);
  }
  for (const Strided& chain : chains | std::views::reverse) {
    if (auto view = as_strides(operand, chain, shared, fusible)) return view;
  }
  return std::nullopt;
}

// Exporters repeat the heads of K and V for each group of query heads. The kernel shares them instead.
std::pair<std::array<Strided, 3>, int64_t> views_of(const Attention& attention, const Uses& uses,
                                                    Fusible& fusible) {
  constexpr int64_t kMaxGroup = 128;
  const int64_t heads = attention.scores()[1].constant().value_or(1);
  const std::optional<Strided> query = deepest_view(attention.query, 1, uses, fusible);
  for (int64_t shared = std::min(heads, kMaxGroup); shared > 0 && query; --shared) {
    if (heads % shared != 0) continue;
    const std::optional<Strided> key = deepest_view(attention.key, shared, uses, fusible);
    const std::optional<Strided> value =
        key ? deepest_view(attention.value, shared, uses, fusible) : std::nullopt;
    if (key && value) return {{*query, *key, *value}, shared};
  }
  throw InternalError("no strides describe the operands of the attention '{}'", attention.query->name);
}

void add_mask(Value* value, const ValueSet& masks, ValueSet& inlined) {
  for (Values pending = {value}; !pending.empty();) {
    const Value* next = pending.back();
    pending.pop_back();
    if (masks.contains(next) && inlined.insert(next).second)
      pending.insert(pending.end(), next->producer->inputs.begin(), next->producer->inputs.end());
  }
}

void describe_mask(const Attention& attention, Lowering& lowering, Job& job) {
  Writer& writer = lowering.writer;
  const Shape scores = attention.scores();
  const auto entry = [&](Value* mask) {
    Shape index;
    for (int axis = 0; axis < 4; ++axis) {
      const Expr size = mask->shape()[axis];
      const Scalar place = writer.add({.op = Op::kCoordinate, .number = axis});
      // Only the run may decide whether the axis is broadcast.
      index.push_back(lowering.indices.position(
          size == scores[axis] ? place : writer.apply(Op::kLeast, {place, writer.integer(size - 1)}), size));
    }
    return lowering.element(mask, index);
  };
  const Mask& mask = attention.mask;
  if (mask.bias != nullptr) {
    job.bias = entry(mask.bias);
    // Two masks may add up to -inf in 16 bits.
    if (bit_width(mask.bias->type()) == 16 && writer.has_real_at_most(Mask::kHiding))
      job.bias = writer.apply(mask.bias->type() == DataType::kFloat16 ? Op::kToFloat16 : Op::kToBfloat16,
                              {job.bias});
  }
  if (mask.keep != nullptr) {
    job.keep = entry(mask.keep);
    job.fill = writer.real(mask.fill);
  }
  job.blind = writer.real(mask.zeroes ? 0 : NAN);
  job.causal = mask.causal;
}

program::Product::Activation activation_of(const Node* node) {
  using enum program::Product::Activation;
  return is_relu(node) ? kRelu : is_tanh_gelu(node) ? kTanhGelu : kNone;
}

}  // namespace

Group attention_group(Node& node, const ValueSet& masks, const Uses& uses, Fusible& fusible) {
  const Attention attention = KernelAttention::of(&node).value().attention;
  Group group{&node, {node.output()}, {node.output()}};
  for (Value* mask : {attention.mask.bias, attention.mask.keep}) add_mask(mask, masks, group.inlined);
  const ValueSet mask_nodes = group.inlined;
  Lowering lowering(fusible.model, fusible.domain, mask_nodes);
  Writer& writer = lowering.writer;
  const auto [views, shared] = views_of(attention, uses, fusible);
  const Shape scores = attention.scores();
  Job job{.batch = writer.integer(scores[0]),
          .heads = writer.integer(scores[1]),
          .kv_heads = writer.integer(floor_div(scores[1], shared)),
          .queries = writer.integer(scores[2]),
          .keys = writer.integer(scores[3]),
          .qk_size = writer.integer(attention.query->shape()[3]),
          .v_size = writer.integer(attention.value->shape()[3]),
          .scale = writer.real(attention.scale)};
  for (size_t i = 0; const Strided& view : views) {
    group.inlined.insert(view.layouts.begin(), view.layouts.end());
    job.views.at(i++) = {writer.operand(view.base), writer.integer(view.offset),
                         writer.integer(view.strides[0]), writer.integer(view.strides[1]),
                         writer.integer(view.strides[2])};
  }
  describe_mask(attention, lowering, job);
  writer.program().job = job;
  writer.program().results = {writer.result(*node.output())};
  group.writer = writer;
  return group;
}

std::optional<Group> product_group(Node& node, const Uses& uses, Fusible& fusible) {
  Node* sum = uses.only(node.output());
  if (!is_matrix_product(&node) || arithmetic_of(sum) != Operator::Arithmetic::kAdd ||
      fusible.usage(sum->output()) == nullptr || fusible.is_quantized(node) ||
      fusible.is_constant(node.output()))
    return std::nullopt;
  Value* x = node.inputs[0];
  Value* matrix = node.inputs[1];
  Value* bias = sum->inputs[sum->inputs[0] == node.output() ? 1 : 0];
  const auto is_aligned = [](Expr size) { return size.constant() > 0 && size.content() % kAlignment == 0; };
  if (!is_floating(x->type()) || matrix->rank() != 2 || !std::ranges::all_of(matrix->shape(), is_aligned) ||
      bias->rank() == 0 || bias->shape().back() != matrix->shape()[1] ||
      product(bias->shape()) != matrix->shape()[1] || x == matrix || x == bias || bias == node.output())
    return std::nullopt;

  Node* next = uses.only(sum->output());
  program::Product job{.activation = activation_of(next)};
  Node* last = job.activation != program::Product::Activation::kNone ? next : sum;
  Group group{last, {last->output()}, {node.output(), sum->output(), last->output()}};
  Writer& writer = group.writer;
  for (Value* operand : {x, matrix, bias}) writer.operand(operand);
  job.rows = writer.integer(product(dims_between(x->shape(), 0, x->rank() - 1)));
  job.depth = writer.integer(matrix->shape()[0]);
  job.columns = writer.integer(matrix->shape()[1]);
  writer.program().job = job;
  writer.program().results = {writer.result(*last->output())};
  return group;
}

}  // namespace onnxfit
