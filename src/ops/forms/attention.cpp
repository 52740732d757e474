// Scaled dot-product attention as one form, and its masks in the terms that fused operators take.
#include "ops/axes.h"
#include "ops/folds.h"
#include "ops/forms/forms.h"

namespace onnxfit {
namespace {

constexpr size_t kBias = 3;
constexpr size_t kSources = 5;
// In float32, adding this rounds every ordinary score to the same number.
constexpr double kSwallowing = -0x1p28;

Values decompose_attention(const Node& node, Builder& build) {
  Attention attention = Attention::of(&node).value();
  const DataType type = attention.query->type();
  const DataType wide = attention.softmax_type != DataType::kUndefined ? attention.softmax_type : type;
  if (Value*& bias = attention.mask.bias; bias != nullptr && bias->type() != wide) {
    if (bit_width(wide) == 16) attention = attention.with_one_bias(build);
    bias = build.cast(bias, wide);
  }
  const auto real = [&](double value) { return build.real(type, value); };
  Value* query =
      attention.scale == 1 ? attention.query : build.op("Mul", {attention.query, real(attention.scale)});
  Value* scores =
      build.shaped("MatMul", {query, build.transpose(attention.key, {0, 1, 3, 2})}, {}, attention.scores());
  if (const double cap = attention.softcap; cap != 0)
    scores = build.op("Mul", {build.op("Tanh", {build.op("Div", {scores, real(cap)})}), real(cap)});
  Value* weights = build.cast(attention.mask.emit(build, build.cast(scores, wide)), type);
  return {build.shaped("MatMul", {weights, attention.value}, {}, node.output()->shape())};
}

void infer_attention(Infer& infer) {
  Shape shape = infer.shape(0, 4);
  shape[3] = infer.shape(2, 4)[3];
  infer.set(shape);
}

std::vector<Workspace> workspace_of_attention(const Node& node) {
  return {{Workspace::Kind::kScores, {node.output()->type(), Attention::of(&node).value().scores()}}};
}

// The result is a mean of values. Scores that would overflow count as its reach.
Magnitude of_attention(const Estimate& estimate) {
  const Attention attention = Attention::of(&estimate.node).value();
  const Magnitude scores = sum_of_products(estimate[0] * Magnitude::exactly(attention.scale), estimate[1],
                                           estimate.count(attention.query->shape()[3]));
  return Magnitude::about(estimate[2].typical, std::max(estimate[2].reach, scores.reach));
}

// The bias less the largest in its row, which a softmax does not notice, and the rows in which that swallows
// the scores.
Values flatten(Builder& build, const Attention& attention) {
  const Mask& mask = attention.mask;
  const auto real = [&](double value) { return build.real(DataType::kFloat, value); };
  Value* bias = mask.bias != nullptr ? build.cast(mask.bias, DataType::kFloat) : real(0);
  if (mask.keep != nullptr) bias = build.op("Where", {mask.keep, bias, real(mask.fill)});
  if (mask.causal) {
    const Shape scores = attention.scores();
    bias = build.op("Where", {later_keys(build, scores[2], scores[3]), real(-INFINITY), bias});
  }
  Value* top =
      build.op("Max", {build.reduce("ReduceMax", bias, {3}, true), real(-largest_finite(DataType::kFloat))});
  Value* swallowed = build.op("Less", {top, real(kSwallowing)});
  if (mask.keep != nullptr)
    swallowed = build.op("Or", {swallowed, build.op("Equal", {top, real(mask.fill)})});
  return {build.cast(build.op("Sub", {bias, top}), attention.query->type()), swallowed};
}

Values find_blind_queries(Builder& build, const Attention& attention) {
  const Mask& mask = attention.mask;
  Value* seen = mask.keep;
  if (mask.bias != nullptr) {
    Value* bias = mask.bias->type() == DataType::kBfloat16 ? widened(build, mask.bias) : mask.bias;
    seen = build.op("Greater", {bias, build.real(bias->type(), -INFINITY)});
  }
  seen =
      build.cast(seen, attention.query->type() == DataType::kFloat16 ? DataType::kFloat16 : DataType::kFloat);
  Value* blind = build.op("Less", {build.reduce("ReduceMax", seen, {3}, true), build.real(seen->type(), 1)});
  if (!mask.causal) return {blind};
  Value* first = build.op("ArgMax", {seen}, {{"axis", int64_t{3}}});
  Value* row = build.unsqueeze(build.range(0, attention.scores()[2]), {1});
  return {build.op("Or", {blind, build.op("Greater", {first, row})})};
}

Attention attention_in(const Node& node) {
  return {node.inputs[0],
          node.inputs[1],
          node.inputs[2],
          mask_in(node, kBias),
          node.get<float>("scale"),
          node.get<float>("softcap"),
          static_cast<DataType>(node.get<int64_t>("softmax_type")),
          static_cast<Attention::Origin>(node.get<int64_t>("origin"))};
}

Shape by_queries(const Attention& attention) {
  const Shape scores = attention.scores();
  return {scores[0], scores[2], scores[1], attention.value->shape()[3]};
}

void infer_kernel_attention(Infer& infer) {
  for (const size_t input : {0, 1, 2}) infer.shape(input, 4);
  infer.set(by_queries(attention_in(infer.node)));
}

// A recipe's sources have no fixed place among the axes of the scores.
Signature kernel_attention_factors(const Node& node, Domain& domain) {
  if (node.find<int64_t>("recipe") != nullptr) return {};
  const Attention attention = attention_in(node);
  Signature factors = {map_factor({0, 0, 0}, {0})};
  if (!attention.mask.causal) factors.push_back(map_factor({2, kNoAxis, kNoAxis}, {1}));
  Signature usable;
  for (Factor& factor : factors) {
    for (const Value* mask : {attention.mask.bias, attention.mask.keep}) {
      const auto axis = mask != nullptr ? broadcast_axis(mask->shape(), attention.scores(), factor.input(0), domain) : kNoAxis;
      if (axis) factor.inputs.push_back(*axis);
    }
    if (factor.inputs.size() == kSources) usable.push_back(factor);
  }
  return usable;
}

// Layers share their masks.
Values once(Builder& build, const char* what, const Attention& attention,
            Values (*make)(Builder&, const Attention&)) {
  const Mask& mask = attention.mask;
  const Shape scores = attention.scores();
  return build.once({mask.bias, mask.keep},
                    fmt::format("{} {} {} {} {}", what, mask.fill, mask.causal,
                                to_string(attention.query->type()), to_string(dims_between(scores, 2, 4))),
                    [&] { return make(build, attention); });
}

}  // namespace

std::optional<Attention> Attention::of(const Node* node) {
  return is_form(node, "Attention") ? std::optional(attention_in(*node)) : std::nullopt;
}

Value* Attention::emit(Builder& build) const {
  Attributes attributes = attributes_of(mask);
  attributes["scale"] = static_cast<float>(scale);
  if (softcap != 0) attributes["softcap"] = static_cast<float>(softcap);
  if (softmax_type != DataType::kUndefined && softmax_type != query->type())
    attributes["softmax_type"] = static_cast<int64_t>(softmax_type);
  if (origin != Origin::kNone) attributes["origin"] = static_cast<int64_t>(origin);
  return emit_form(build, "Attention", {query, key, value, mask.bias, mask.keep}, attributes,
                   joined(dims_between(query->shape(), 0, 3), {value->shape()[3]}));
}

Shape Attention::scores() const { return joined(dims_between(query->shape(), 0, 3), {key->shape()[2]}); }

// A query of zeros gives equal scores, as a number that swallows or replaces them does.
Attention Attention::with_one_bias(Builder& build) const {
  const Values flat = once(build, "flat", *this, flatten);
  Attention result = *this;
  result.mask = {.bias = flat[0], .zeroes = mask.zeroes};
  result.query = build.op("Where", {flat[1], build.real(query->type(), 0), query});
  result.query->fact.shape = query->shape();
  return result;
}

Value* Attention::blind_queries(Builder& build) const {
  return once(build, "blind", *this, find_blind_queries)[0];
}

std::optional<KernelAttention> KernelAttention::of(const Node* node) {
  if (!is_form(node, "KernelAttention")) return std::nullopt;
  const auto sources = std::span(node->inputs).subspan(std::min(kSources, node->inputs.size()));
  return KernelAttention{attention_in(*node), node->get<int64_t>("recipe", -1), {sources.begin(), sources.end()}};
}

Value* KernelAttention::emit(Builder& build) const {
  const Mask& mask = attention.mask;
  Attributes attributes = attributes_of(mask);
  attributes["fill"] = static_cast<float>(mask.fill);
  attributes["scale"] = static_cast<float>(attention.scale);
  if (recipe >= 0) attributes["recipe"] = recipe;
  Values inputs = {attention.query, attention.key, attention.value, mask.bias, mask.keep};
  inputs.insert(inputs.end(), sources.begin(), sources.end());
  return emit_form(build, "KernelAttention", inputs, attributes, by_queries(attention));
}

void register_attention_form(Registry& registry) {
  constexpr auto kWork = [](const Node& node, Domain&) { return 2 * node.inputs[1]->shape()[2]; };
  registry.add({"KernelAttention(N) causal fill recipe scale zeroes"},
               {.infer = infer_kernel_attention, .signature = kernel_attention_factors, .work = kWork}, kFormDomain);
  registry.add({"Attention(5) causal fill origin scale softcap softmax_type zeroes"},
               {.infer = infer_attention,
                .work = kWork,
                .workspace = workspace_of_attention,
                .decompose = decompose_attention,
                .magnitude = of_attention,
                .sensitivity = sensitive<Sensitivity::kMask, kBias>},
               kFormDomain);
}

}  // namespace onnxfit
