#include "lower/attention.h"

#include <algorithm>
#include <numeric>

#include "analysis/inference.h"
#include "analysis/magnitudes.h"
#include "analysis/sizes.h"
#include "lower/welds.h"
#include "ops/axes.h"
#include "ops/forms/forms.h"
#include "rewrite/layouts.h"

namespace onnxfit {
namespace {

using Form = FusedAttention::Form;

// Added to any float32 score, this gives the same as putting it in its place.
constexpr double kReplacing = -1e30;

bool has_masks(const Mask& mask) { return mask.bias != nullptr || mask.keep != nullptr; }

bool was(const Attention& attention, Form form) {
  return attention.origin == (form == Form::kStandard ? Attention::Origin::kStandard
                                                      : Attention::Origin::kMultiHeadAttention) &&
         form != Form::kOnnxfit;
}

bool suits(const FusedAttention& form, const Attention& attention, int opset, const Domain& domain) {
  const auto most = [&](Expr size) { return domain.ranges().upper(size); };
  const auto takes = [&](Expr size) {
    const int64_t known = size.constant().value_or(0);
    return known > 0 && known % form.head_size_multiple == 0 && known <= form.max_head_size;
  };
  const Shape scores = attention.scores();
  const Mask& mask = attention.mask;
  const Expr size = attention.query->shape()[3];
  const Expr value_size = attention.value->shape()[3];
  const bool is_multi_head = form.form == Form::kMultiHeadAttention;
  return std::ranges::count(form.types, attention.query->type()) > 0 && takes(size) && takes(value_size) &&
         (form.unequal_head_sizes || size == value_size) && most(scores[0]) <= form.max_batch &&
         most(scores[1]) <= form.max_heads && (!is_multi_head || scores[1].constant()) &&
         std::max(most(scores[2]), most(scores[3])) >= form.min_length && attention.softcap == 0 &&
         // Without keys, plain operators give zeros and fused ones refuse.
         std::ranges::all_of(scores, [&](Expr one) { return domain.ranges().lower(one) > 0; }) &&
         (!mask.causal || (form.causal && (!is_multi_head || scores[2] == scores[3]))) &&
         (!has_masks(mask) || (form.masks && mask.fill <= Mask::kHiding)) &&
         opset >= (form.form == Form::kStandard ? FusedAttention::kOpsetOfStandard
                   : is_multi_head              ? 0
                                                : kOpsetOfFallback);
}

bool needs_padding(const FusedAttention& form, const Attention& attention) {
  const Shape scores = attention.scores();
  return has_masks(attention.mask) &&
         std::gcd(scores[2].content(), scores[3].content()) % form.masked_length_multiple != 0;
}

// Whether the bias is only moved, scaled and added up from products, which are -inf only if they overflow.
bool is_of_activations(const Value* bias) {
  constexpr size_t kMaxVisits = 32;
  using enum Operator::Arithmetic;
  std::vector pending = {bias};
  for (size_t next = 0; next < pending.size(); ++next) {
    const Node* node = pending[next]->producer;
    if (has_trait(node, Operator::kContracts) ||
        std::isfinite(pending[next]->fact.constant_scalar().value_or(NAN)))
      continue;
    const Operator::Arithmetic arithmetic = arithmetic_of(node);
    const bool keeps = arithmetic == kAdd || arithmetic == kSubtract || arithmetic == kMultiply ||
                       (has_trait(node, Operator::kMoves) && !has_trait(node, Operator::kConverts));
    if (!keeps || pending.size() > kMaxVisits) return false;
    std::ranges::copy_if(node->inputs, std::back_inserter(pending),
                         [](const Value* one) { return one != nullptr && is_floating(one->type()); });
  }
  return true;
}

class Fuser {
 public:
  Fuser(const Attention& attention, Builder& build) : attention_(attention), build_(build) {}

  // `may_be_blind` says whether all of a query's scores may be -inf.
  Value* emit(const FusedAttention& form, bool may_be_blind) {
    const bool is_multi_head = form.form == Form::kMultiHeadAttention;
    unite_masks(is_multi_head);
    Value* result =
        is_multi_head ? (needs_padding(form, attention_) ? padded_multi_head(form) : multi_head(form.widens))
        : form.form == Form::kOnnxfit ? own()
                                      : standard();
    // The other two give such a query zeros, and this one's answer depends on the kernel.
    if (!may_be_blind || (attention_.mask.zeroes && !is_multi_head)) return result;
    const Shape shape = result->shape();
    result = build_.op("Where", {attention_.blind_queries(build_),
                                 build_.real(type(), attention_.mask.zeroes ? 0 : NAN), result});
    result->fact.shape = shape;
    return result;
  }

 private:
  static inline const Integers kSwap = {0, 2, 1, 3};

  DataType type() const { return attention_.query->type(); }

  // Fused operators take one mask: a bias of the query's type, or the keys that are not hidden by -inf.
  void unite_masks(bool needs_bias) {
    Mask& mask = attention_.mask;
    const bool is_soft = mask.keep != nullptr && std::isfinite(mask.fill);
    const bool adds_alike =
        mask.bias == nullptr && mask.fill <= kReplacing && mask.fill >= -largest_finite(type());
    const bool is_wider = mask.bias != nullptr && mask.bias->type() != type() &&
                          bit_width(mask.bias->type()) >= bit_width(type());
    if (is_wider || (is_soft && !adds_alike)) attention_ = attention_.with_one_bias(build_);
    if (mask.bias != nullptr) mask.bias = build_.cast(mask.bias, type());
    if (mask.keep == nullptr || (mask.bias == nullptr && !is_soft && !needs_bias)) return;
    Value* bias = mask.bias != nullptr ? mask.bias : build_.real(type(), 0);
    mask.bias = build_.op("Where", {std::exchange(mask.keep, nullptr), bias, build_.real(type(), mask.fill)});
  }

  Values operands() const {
    Values inputs = {attention_.query, attention_.key, attention_.value};
    if (const Mask& mask = attention_.mask; has_masks(mask))
      inputs.push_back(mask.bias != nullptr ? mask.bias : mask.keep);
    return inputs;
  }

  // ONNX's and ONNX Runtime's operators broadcast a mask only over the batch and the heads.
  Value* for_each_score(Value* mask) {
    const Shape shape = joined(dims_between(mask->shape(), 0, 2), dims_between(attention_.scores(), 2, 4));
    return build_.once({mask}, to_string(shape), [&] { return Values{build_.expand(mask, shape)}; })[0];
  }

  // ONNX Runtime takes the lowest finite number for -inf, so the next one stands in for it.
  Value* above_lowest(Value* mask) {
    if (mask->type() == DataType::kBool || type() == DataType::kBfloat16) return mask;
    const double lowest = -largest_finite(type());
    const double step = type() == DataType::kFloat16 ? 0x1p-11 : 0x1p-24;
    return build_.once({mask}, "above lowest", [&] {
      Value* is_lowest = build_.op("Equal", {mask, build_.real(type(), lowest)});
      return Values{build_.op("Where", {is_lowest, build_.real(type(), lowest * (1 - step)), mask})};
    })[0];
  }

  Value* standard() {
    Values inputs = operands();
    if (inputs.size() > 3) inputs[3] = for_each_score(above_lowest(inputs[3]));
    Attributes attributes = {{"scale", static_cast<float>(attention_.scale)},
                             {"is_causal", int64_t{attention_.mask.causal}}};
    if (attention_.softcap != 0) attributes["softcap"] = static_cast<float>(attention_.softcap);
    return build_.op("Attention", inputs, attributes);
  }

  Value* multi_head(bool widens) {
    const Shape scores = attention_.scores();
    Values inputs = operands();
    for (Value*& input : std::span(inputs).first(3)) {
      const Shape dims = input->shape();
      input = build_.reshape(build_.transpose(input, kSwap), {dims[0], dims[2], dims[1] * dims[3]});
    }
    for (Value*& input : inputs) input = build_.cast(input, widens ? DataType::kFloat : type());
    if (inputs.size() > 3)
      inputs = {inputs[0], inputs[1], inputs[2], nullptr, nullptr, for_each_score(inputs[3])};

    // A kernel for compute capability 7.5 ignores the attribute `scale`, so the default stays and the query
    // takes the rest. A scale that only rounding sets apart from the default is the default.
    const double rest =
        attention_.scale * std::sqrt(static_cast<double>(attention_.query->shape()[3].constant().value()));
    if (round_to(type(), 1 + std::abs(rest - 1) / 4) != 1)
      inputs[0] = build_.op("Mul", {inputs[0], build_.real(inputs[0]->type(), rest)});

    build_.model().opsets.try_emplace(kMicrosoftDomain, 1);
    Attributes attributes = {{"num_heads", scores[1].constant().value()}};
    if (attention_.mask.causal) attributes["unidirectional"] = int64_t{1};
    Value* result = build_.cast(
        build_.multiple("MultiHeadAttention", inputs, attributes, 1, kMicrosoftDomain)[0], type());
    return build_.transpose(
        build_.reshape(result, {scores[0], scores[2], scores[1], attention_.value->shape()[3]}), kSwap);
  }

  // The added keys are hidden, and the added queries see the others.
  Value* padded_multi_head(const FusedAttention& form) {
    const Shape scores = attention_.scores();
    const auto padded = [&](Value* value, int axis, double fill) {
      Shape shape = value->shape();
      Shape pads(8, 0);
      shape[axis] = ceil_div(shape[axis], Expr(form.masked_length_multiple)) * form.masked_length_multiple;
      pads[4 + axis] = shape[axis] - value->shape()[axis];
      return pads[4 + axis] == 0
                 ? value
                 : build_.shaped("Pad", {value, build_.integers(pads), build_.real(type(), fill)}, {}, shape);
    };
    Attention longer = attention_;
    for (Value** operand : {&longer.query, &longer.key, &longer.value}) *operand = padded(*operand, 2, 0);
    longer.mask.bias = build_.once({attention_.mask.bias}, "padded " + to_string(scores), [&] {
      return Values{padded(padded(for_each_score(attention_.mask.bias), 2, 0), 3, -INFINITY)};
    })[0];
    return build_.slice(Fuser(longer, build_).multi_head(form.widens), 2, 0, scores[2]);
  }

  // Each operand goes in as it lies in memory, if that is either of the two layouts.
  Value* own() {
    Values inputs = operands();
    Attributes attributes = {{"scale", static_cast<float>(attention_.scale)},
                             {"causal", int64_t{attention_.mask.causal}},
                             {"y_perm", kSwap},
                             {"type", static_cast<int64_t>(type())},
                             {"plugin_version", std::string("1")},
                             {"plugin_namespace", std::string()}};
    for (const auto& [input, name] : {std::pair(0, "q_perm"), {1, "k_perm"}, {2, "v_perm"}}) {
      const bool swaps = view_of(inputs[input]).order.size() > 1;
      attributes[name] = swaps ? kSwap : axes_between(0, 4);
      if (swaps) inputs[input] = build_.transpose(inputs[input], kSwap);
    }
    const char* name = inputs.size() == 3                     ? "OnnxfitAttention"
                       : inputs[3]->type() == DataType::kBool ? "OnnxfitMaskedAttention"
                                                              : "OnnxfitBiasedAttention";
    build_.model().opsets.try_emplace(kOnnxfitDomain, 1);
    return build_.transpose(build_.multiple(name, inputs, attributes, 1, kOnnxfitDomain)[0], kSwap);
  }

  Attention attention_;
  Builder& build_;
};

RewriteRecord describe(const Node& node, Form form, const Domain& domain) {
  const Attention attention = Attention::of(&node).value();
  const char* name = form == Form::kMultiHeadAttention ? "com.microsoft.MultiHeadAttention"
                     : form == Form::kStandard         ? "Attention"
                                                       : "onnxfit's kernel";
  return {.kind = "attention",
          .description = fmt::format("fused {}attention into {}",
                                     attention.mask.causal       ? "causal "
                                     : has_masks(attention.mask) ? "masked "
                                                                 : "",
                                     name),
          .numerics = Numerics::kReassociated,
          .tensor = node.name,
          .elements_before = elements_of(attention.scores(), over_profile(domain)),
          .elements_after = elements_of(node.output()->fact, over_profile(domain)),
          .results = {node.name}};
}

}  // namespace

FusedAttention own_attention() {
  return {.form = Form::kOnnxfit,
          .types = {DataType::kFloat, DataType::kFloat16, DataType::kBfloat16},
          .head_size_multiple = 8,
          .max_head_size = 512,
          .max_batch = std::numeric_limits<int32_t>::max(),
          .max_heads = std::numeric_limits<int32_t>::max(),
          .unequal_head_sizes = true,
          .causal = true,
          .masks = true,
          .faster = true};
}

void fuse_attention(const Context& context, const Spellings& spellings,
                    const std::vector<FusedAttention>& forms, int64_t max_elements,
                    const std::function<bool(const Attention&)>& gets_program) {
  Domain& domain = context.domain;
  std::optional<Magnitudes> magnitudes;
  const auto may_be_blind = [&](const Mask& mask) {
    if (mask.keep != nullptr && std::isinf(mask.fill)) return true;
    return mask.bias != nullptr && !is_of_activations(mask.bias) &&
           std::isinf(magnitudes.value()(mask.bias).low);
  };
  // Unless the user asks for a fused kernel, its rounding must not change the integers of a quantised model.
  const std::unordered_set<const Node*> quantized = nodes_before_quantization(context.model.graph());
  const auto choose = [&](const Node& node, const Attention& attention) -> const FusedAttention* {
    const Shape scores = attention.scores();
    // A fallback cuts only the queries.
    const bool has_fallback = domain.ranges().upper(scores[0] * scores[1] * scores[3]) <= max_elements;
    for (const FusedAttention& form : forms) {
      if (suits(form, attention, context.model.opset(), domain) &&
          (form.form != Form::kOnnxfit || has_fallback) &&
          (form.form != Form::kMultiHeadAttention || !quantized.contains(&node)) &&
          ((form.faster && !needs_padding(form, attention)) || context.is_too_large(scores_of(node))))
        return &form;
    }
    return nullptr;
  };

  std::unordered_map<const Node*, std::pair<const FusedAttention*, bool>> chosen;
  for (const Graph* graph : reachable_graphs(context.model.graph())) {
    for (const Node* node : graph->nodes) {
      const std::optional<Attention> attention = Attention::of(node);
      const FusedAttention* form = attention ? choose(*node, *attention) : nullptr;
      if (form == nullptr || (was(*attention, form->form) && spellings.operator_of(node) != nullptr) ||
          !context.journal.admit(describe(*node, form->form, domain)))
        continue;
      if (attention->mask.bias != nullptr && !magnitudes)
        magnitudes.emplace(context.model, domain, Magnitudes::Options{Magnitudes::kQuickScan});
      chosen[node] = {form, may_be_blind(attention->mask)};
    }
  }
  for (Graph* graph : reachable_graphs(context.model.graph())) {
    replace_nodes(context.model, domain, *graph, [&](const Node& node, Builder& build) {
      const auto found = chosen.find(&node);
      if (found == chosen.end()) return Values();
      const auto [form, is_blind] = found->second;
      const Attention attention = Attention::of(&node).value();
      if (form->form == Form::kOnnxfit && gets_program(attention))
        return Values{build.transpose(KernelAttention{attention}.emit(build), {0, 2, 1, 3})};
      return Values{Fuser(attention, build).emit(*form, is_blind)};
    });
  }
}

Value* as_original_operator(const Node& form, Builder& build, const Target& target) {
  const std::optional<Attention> attention = Attention::of(&form);
  if (!attention || attention->origin == Attention::Origin::kNone || target.tensorrt) return nullptr;
  const bool is_standard = was(*attention, Form::kStandard);
  // ONNX Runtime's own operator has no bfloat16 on most providers.
  if (!is_standard && attention->query->type() == DataType::kBfloat16) return nullptr;
  return Fuser(*attention, build)
      .emit({.form = is_standard ? Form::kStandard : Form::kMultiHeadAttention}, false);
}

}  // namespace onnxfit
