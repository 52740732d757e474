#include "rewrite/attention.h"

#include <algorithm>
#include <cmath>

#include "analysis/memory.h"
#include "ops/axes.h"
#include "ops/operator.h"
#include "rewrite/layouts.h"

namespace onnxfit {
namespace {

using Form = FusedAttention::Form;
using Operand = AttentionMatch::Operand;

constexpr int kOpsetOfFallback = 12;

struct Fusion {
  AttentionMatch match;
  Form form;
  Expr batch, heads;
};

// Heads that were folded into the batch: those of its parts that lie after the length in memory.
Expr folded_heads(const Operand& query) {
  View view = view_of(query.value);
  const auto groups = group_atoms(view, query.value->shape());
  const int batch_axis = query.axes.size() > 2 ? query.axes[query.axes.size() - 3] : kNoAxis;
  if (!groups || batch_axis == kNoAxis) return 1;
  const Integers& length = groups->at(query.axes[query.axes.size() - 2]);
  const Integers& batch = groups->at(batch_axis);
  const bool follows = !length.empty() && !batch.empty() && batch.back() > length.front();
  return follows && view.atoms[batch.back()].constant() ? view.atoms[batch.back()] : 1;
}

Expr heads_of(const AttentionMatch& match) {
  const Shape& batch = match.mask && match.mask->batch.size() > 1 ? match.mask->batch : match.query.batch;
  return batch.size() > 1 && batch.back().constant() ? batch.back() : folded_heads(match.query);
}

// The mask's shape over batch, heads, queries and keys, if it can be broadcast that way as it is.
std::optional<Shape> mask_shape(const Fusion& fusion) {
  if (!fusion.match.mask) return Shape();
  const Shape& batch = fusion.match.mask->batch;
  const auto rank = static_cast<int>(batch.size());
  const Value* mask = fusion.match.mask->value;
  Shape padded = padded_to_rank(mask->shape(), rank + 2);
  const Shape matrix = dims_between(padded, rank, rank + 2);
  const Expr own = product(dims_between(padded, 0, rank));
  if (own == 1) return joined({1, 1}, matrix);
  if (own == fusion.batch * fusion.heads) return joined({fusion.batch, fusion.heads}, matrix);
  if (rank == 2 && batch[1] == fusion.heads) return padded;
  return std::nullopt;
}

bool suits(const FusedAttention& form, const Fusion& fusion, int opset, const Domain& domain) {
  const AttentionMatch& match = fusion.match;
  const auto most = [&](Expr size) { return domain.ranges().upper(size); };
  const auto takes = [&](Expr size) {
    const int64_t known = size.constant().value_or(0);
    return known > 0 && known % form.head_size_multiple == 0 && known <= form.max_head_size;
  };
  const DataType type = match.query.value->type();
  return std::ranges::count(form.types, type) > 0 && match.value.value->type() == type &&
         takes(match.query.size()) && takes(match.value.size()) &&
         (form.unequal_head_sizes || match.query.size() == match.value.size()) &&
         most(fusion.batch) <= form.max_batch &&
         std::max(most(match.query.length()), most(match.key.length())) >= form.min_length &&
         (form.causal || !match.causal) && (!match.mask || (form.masks && mask_shape(fusion))) &&
         opset >= (form.form == Form::kStandard  ? FusedAttention::kOpsetOfStandard
                   : form.form == Form::kOnnxfit ? kOpsetOfFallback
                                                 : 0);
}

std::vector<Fusion> choose_fusions(const Model& model, const Graph& graph, Domain& domain,
                                   const AttentionPolicy& policy) {
  std::vector<Fusion> fusions;
  if (policy.forms.empty()) return fusions;
  for (const AttentionMatch& match : find_attention(graph, domain)) {
    const Expr heads = heads_of(match);
    const std::optional<Expr> batch = exact_div(product(match.query.batch), heads);
    if (!batch || product(match.value.batch) != *batch * heads) continue;
    // A fallback cuts only the queries.
    const bool has_fallback =
        domain.ranges().upper(*batch * heads * match.key.length()) <= policy.max_elements;
    for (const FusedAttention& form : policy.forms) {
      const Fusion fusion{match, form.form, *batch, heads};
      if (!(form.faster || policy.is_large(*match.scores)) || !suits(form, fusion, model.opset(), domain))
        continue;
      if (form.form == Form::kOnnxfit && !has_fallback) continue;
      fusions.push_back(fusion);
      break;
    }
  }
  return fusions;
}

class Fuser {
 public:
  Fuser(const Fusion& fusion, Builder& build) : fusion_(fusion), match_(fusion.match), build_(build) {}

  Value* emit() {
    Values inputs = {arranged(match_.query), arranged(match_.key), arranged(match_.value)};
    const auto scale = static_cast<float>(match_.scale);
    if (fusion_.form == Form::kMultiHeadAttention) return restored(multi_head(inputs, scale), true);
    if (match_.mask) inputs.push_back(mask(*match_.mask));
    if (fusion_.form == Form::kOnnxfit) return restored(own(inputs, scale), true);
    return restored(build_.op("Attention", inputs, {{"scale", scale}, {"is_causal", int64_t{match_.causal}}}),
                    false);
  }

 private:
  static inline const Integers kSwap = {0, 2, 1, 3};

  // As [batch, heads, length, head size].
  Value* arranged(const Operand& operand) {
    Integers order;
    Shape shape;
    for (const int axis : operand.axes) {
      if (axis != kNoAxis) order.push_back(axis);
      shape.push_back(axis == kNoAxis ? 1 : operand.value->shape()[axis]);
    }
    for (int axis = 0; axis < operand.value->rank(); ++axis) {
      if (std::ranges::count(order, axis) == 0) order.insert(order.begin(), axis);
    }
    Value* value = build_.reshape(build_.transpose(operand.value, order), shape);
    if (std::ranges::count(operand.axes, kNoAxis) > 0)
      value = build_.expand(value, joined(operand.batch, {operand.length(), operand.size()}));
    return build_.reshape(value, {fusion_.batch, fusion_.heads, operand.length(), operand.size()});
  }

  Value* restored(Value* result, bool length_first) {
    const Operand& wanted = match_.result;
    if (length_first) result = build_.transpose(result, kSwap);
    result = build_.reshape(result, joined(wanted.batch, {wanted.length(), wanted.size()}));
    Integers order = axes_between(0, result->rank());
    std::ranges::sort(order, {}, [&](int64_t axis) { return wanted.axes[axis]; });
    return build_.reshape(build_.transpose(result, order), wanted.value->shape());
  }

  Value* mask(const AttentionMatch::Mask& mask) {
    const DataType type = match_.query.value->type();
    Value* value = build_.reshape(mask.value, mask_shape(fusion_).value_or(Shape()));
    if (mask.is_added) return build_.cast(value, type);
    if (std::isinf(mask.fill)) return mask.keeps_if ? value : build_.op("Not", {value});
    Value* zero = build_.real(type, 0);
    Value* fill = build_.real(type, mask.fill);
    return build_.op("Where", {value, mask.keeps_if ? zero : fill, mask.keeps_if ? fill : zero});
  }

  Value* multi_head(Values inputs, float scale) {
    for (Value*& input : inputs) {
      const Shape dims = input->shape();
      input = build_.reshape(build_.transpose(input, kSwap), {dims[0], dims[2], dims[1] * dims[3]});
    }
    build_.model().opsets.try_emplace(kMicrosoftDomain, 1);
    const Attributes attributes = {{"num_heads", fusion_.heads.constant().value_or(1)}, {"scale", scale}};
    Value* result = build_.multiple("MultiHeadAttention", inputs, attributes, 1, kMicrosoftDomain)[0];
    return build_.reshape(result, {fusion_.batch, match_.query.length(), fusion_.heads, match_.value.size()});
  }

  // Each operand goes in as it lies in memory, if that is either of the two layouts.
  Value* own(Values inputs, float scale) {
    Attributes attributes = {{"scale", scale},
                             {"causal", int64_t{match_.causal}},
                             {"y_perm", kSwap},
                             {"type", static_cast<int64_t>(inputs[0]->type())},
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
    return build_.multiple(name, inputs, attributes, 1, kOnnxfitDomain)[0];
  }

  const Fusion& fusion_;
  const AttentionMatch& match_;
  Builder& build_;
};

RewriteRecord describe(const Fusion& fusion, const Domain& domain) {
  const AttentionMatch& match = fusion.match;
  const char* name = fusion.form == Form::kMultiHeadAttention ? "com.microsoft.MultiHeadAttention"
                     : fusion.form == Form::kStandard         ? "Attention"
                                                              : "onnxfit's kernel";
  return {.kind = "attention",
          .description = fmt::format("fused {}attention into {}",
                                     match.causal ? "causal "
                                     : match.mask ? "masked "
                                                  : "",
                                     name),
          .numerics = Numerics::kReassociated,
          .tensor = match.scores->name,
          .elements_before = elements_of(match.scores->fact, over_profile(domain)),
          .elements_after = elements_of(match.result.value->fact, over_profile(domain)),
          .results = {match.result.value->name}};
}

}  // namespace

FusedAttention own_attention() {
  return {.form = Form::kOnnxfit,
          .types = {DataType::kFloat, DataType::kFloat16, DataType::kBfloat16},
          .head_size_multiple = 8,
          .max_head_size = 512,
          .max_batch = std::numeric_limits<int32_t>::max(),
          .unequal_head_sizes = true,
          .causal = true,
          .masks = true,
          .faster = true};
}

bool would_fuse_attention(const Model& model, const Graph& graph, Domain& domain,
                          const AttentionPolicy& policy) {
  return !choose_fusions(model, graph, domain, policy).empty();
}

std::vector<RewriteRecord> fuse_attention(Model& model, Domain& domain, Graph& graph,
                                          const AttentionPolicy& policy) {
  const std::vector<Fusion> fusions = choose_fusions(model, graph, domain, policy);
  if (fusions.empty()) return {};
  std::unordered_map<const Node*, const Fusion*> last_nodes;
  std::vector<RewriteRecord> records;
  for (const Fusion& fusion : fusions) {
    last_nodes[fusion.match.result.value->producer] = &fusion;
    records.push_back(describe(fusion, domain));
  }
  replace_nodes(model, domain, graph, [&](const Node& node, Builder& build) {
    const auto found = last_nodes.find(&node);
    return found == last_nodes.end() ? Values() : Values{Fuser(*found->second, build).emit()};
  });
  remove_unused(graph);
  simplify_layouts(model, domain, graph);
  remove_unused(graph);
  return records;
}

bool expose_attention(Model& model, Domain& domain, Graph& graph, const AttentionPolicy& policy) {
  const bool is_taken = std::ranges::count(policy.forms, Form::kStandard, &FusedAttention::form) > 0;
  return replace_nodes(model, domain, graph, [&](const Node& node, Builder& build) {
    const Operator& op = operator_of(node);
    if (op.hidden == nullptr || is_taken || !shapes_known(node)) return Values();
    const Value scores{.producer = node.output()->producer, .fact = {node.output()->type(), op.hidden(node)}};
    const auto is_faster = [&](const FusedAttention& form) {
      return form.faster && std::ranges::count(form.types, scores.type()) > 0;
    };
    return policy.is_large(scores) || std::ranges::any_of(policy.forms, is_faster) ? op.decompose(node, build)
                                                                                   : Values();
  });
}

}  // namespace onnxfit
