// Operators that scale each element by statistics of many. A tile gets those of the whole tensor.
#include <algorithm>

#include "ops/axes.h"
#include "ops/folds.h"
#include "ops/forms/forms.h"

namespace onnxfit {
namespace {

// Instance, group, layer and RMS normalisation are one computation on different views of the data.
struct Moments {
  Shape view;
  int first_axis;   // of the view, from which on all are normalised
  Shape parameter;  // the shape that makes scale and bias broadcast to the view; empty if they do already
  bool centred = true;
};

Moments moments_of(const Node& node, const Values& inputs) {
  const Shape& shape = inputs[0]->shape();
  const auto rank = static_cast<int>(shape.size());
  if (node.op == "InstanceNormalization") return {shape, 2, joined({shape[1]}, Shape(rank - 2, 1))};
  if (node.op == "GroupNormalization") {
    const Expr groups = positive(node, "number of groups", node.get<int64_t>("num_groups"));
    const Expr members = floor_div(shape[1], groups);
    return {joined({shape[0], groups, members}, dims_between(shape, 2, rank)), 2,
            joined({groups, node.opset < 21 ? 1 : members}, Shape(rank - 2, 1))};
  }
  return {shape, axis_attribute(node, -1, rank), {}, node.op == "LayerNormalization"};
}

// The state is (variance, mean). Merging them, not sums of squares, avoids cancellation.
Values fold_moments(const Tile& tile, const Values& state) {
  Builder& build = tile.build;
  const Moments norm = moments_of(tile.node, tile.inputs);
  const Integers axes = axes_between(norm.first_axis, static_cast<int>(norm.view.size()));
  Value* x = widened(build, build.reshape(tile.inputs[0], norm.view));
  Value* mean = norm.centred ? build.reduce("ReduceMean", x, axes, true) : nullptr;
  if (norm.centred) x = build.op("Sub", {x, mean});
  Value* variance = build.reduce("ReduceMean", build.op("Mul", {x, x}), axes, true);
  if (state.empty()) return norm.centred ? Values{variance, mean} : Values{variance};
  Value* share = share_of(tile, x->type());
  const auto toward = [&](Value* from, Value* step) {
    return build.op("Add", {from, build.op("Mul", {step, share})});
  };
  Value* spread = build.op("Sub", {variance, state[0]});
  if (!norm.centred) return {toward(state[0], spread)};
  Value* shift = build.op("Sub", {mean, state[1]});
  Value* rest = build.op("Sub", {build.real(x->type(), 1), share});
  spread = build.op("Add", {spread, build.op("Mul", {build.op("Mul", {shift, rest}), shift})});
  return {toward(state[0], spread), toward(state[1], shift)};
}

// The first tile's share is 1, so it replaces these exactly.
std::vector<Neutral> neutral_moments(const Node& node) {
  return moments_of(node, node.inputs).centred ? neutral_reals(node, {0, 0}) : neutral_reals(node, {0});
}

// Gives (1 / deviation, mean), in the data's own type unless the first could overflow it.
Values finish_moments(const Node& node, Builder& build, const Values& state) {
  const float epsilon = node.get<float>("epsilon", 1e-5F);
  const DataType wide = state[0]->type();
  Values result = state;
  Value* deviation = build.op("Sqrt", {build.op("Add", {state[0], build.real(wide, epsilon)})});
  result[0] = build.op("Div", {build.real(wide, 1), deviation});
  for (Value*& value : result) value = build.cast(value, epsilon >= 1e-8F ? node.inputs[0]->type() : wide);
  return result;
}

bool is_filled_with(const Value* value, double number) {
  const auto reals = value->fact.constant_reals();
  return reals && std::ranges::count(*reals, number) == std::ssize(*reals);
}

Values retile_norm(Tile& tile) {
  if (tile.statistics.empty()) return tile.clone();
  Builder& build = tile.build;
  const Moments norm = moments_of(tile.node, tile.inputs);
  const DataType type = tile.statistics[0]->type();
  const auto parameter = [&](size_t input) {
    Value* value = build.cast(tile.inputs[input], type);
    return norm.parameter.empty() ? value : build.reshape(value, norm.parameter);
  };
  Value* y = build.cast(build.reshape(tile.inputs[0], norm.view), type);
  if (norm.centred) y = build.op("Sub", {y, tile.statistics[1]});
  // Exporters write a group normalisation as one without scale and bias, and apply their own after it.
  if (is_filled_with(tile.node.inputs[1], 1)) {
    y = build.op("Mul", {y, tile.statistics[0]});
  } else if (norm.parameter.empty() || type == DataType::kFloat16) {
    y = build.op("Mul", {build.op("Mul", {y, tile.statistics[0]}), parameter(1)});
  } else {
    y = build.op("Mul", {y, build.op("Mul", {tile.statistics[0], parameter(1)})});
  }
  if (tile.node.input(2) != nullptr && !is_filled_with(tile.node.inputs[2], 0))
    y = build.op("Add", {y, parameter(2)});
  return {build.reshape(build.cast(y, tile.node.output()->type()), tile.shapes[0])};
}

float epsilon_of(const Node& node) { return node.get<float>("epsilon", 1e-5F); }

Norm layer_norm_of(const Node& node) {
  const int rank = node.inputs[0]->rank();
  return {.x = node.inputs[0],
          .scale = node.input(1),
          .bias = node.input(2),
          .axes = axes_between(axis_attribute(node, -1, rank), rank),
          .epsilon = epsilon_of(node),
          .centred = node.is("LayerNormalization")};
}

// The last of the statistics is the inverse deviation. Only a centred norm gives the mean before it.
Values decompose_layer_norm(const Node& node, Builder& build) {
  const Norm norm = layer_norm_of(node);
  Values results = spell_out(build, norm, node.output()->type());
  results.back() = build.op("Reciprocal", {results.back()});
  std::erase(results, nullptr);
  for (Value*& statistic : std::span(results).subspan(1))
    statistic = build.op("Cast", {statistic}, {{"to", node.get<int64_t>("stash_type", 1)}});
  return results;
}

bool has_one_result(const Node& node) {
  return std::ranges::count(node.outputs, nullptr) + 1 == std::ssize(node.outputs);
}

bool has_one_type(const Node& node) {
  return std::ranges::all_of(node.inputs, [&](const Value* input) {
    return input == nullptr || input->type() == node.output()->type();
  });
}

Values raise_layer_norm(const Node& node, Builder& build) {
  return has_one_result(node) && has_one_type(node) ? Values{layer_norm_of(node).emit(build)} : Values();
}

Values raise_channel_norm(const Node& node, Builder& build) {
  Value* x = node.inputs[0];
  const std::optional<int64_t> channels = x->shape()[1].constant();
  if (!channels || !has_one_type(node)) return {};
  const int64_t groups = node.get<int64_t>("num_groups", *channels);
  return {Norm{.x = x,
               .scale = for_each_channel(build, node.inputs[1], *channels),
               .bias = for_each_channel(build, node.inputs[2], *channels),
               .groups = groups,
               .epsilon = epsilon_of(node)}
              .emit(build)};
}

// The last result is the sum that is normalised.
Values raise_skip_norm(const Node& node, Builder& build) {
  const bool centred = node.op == "SkipLayerNormalization";
  if (node.output(1) != nullptr || node.output(2) != nullptr || node.input(2) == nullptr ||
      !has_one_type(node))
    return {};
  const Shape& shape = node.inputs[0]->shape();
  Value* sum = build.shaped("Add", {node.inputs[0], node.inputs[1]}, {}, shape);
  if (Value* bias = node.input(centred ? 4 : 3)) sum = build.shaped("Add", {sum, bias}, {}, shape);
  const Norm norm{.x = sum,
                  .scale = node.inputs[2],
                  .bias = centred ? node.input(3) : nullptr,
                  .axes = {std::ssize(shape) - 1},
                  .epsilon = node.get<float>("epsilon", 1e-12F),
                  .centred = centred};
  return {norm.emit(build), nullptr, nullptr, sum};
}

// `x` has its channels first. The node's scale and bias have an entry for each channel, or else for each
// group.
Value* group_norm(const Node& node, Builder& build, Value* x, int64_t groups, bool per_channel) {
  Value* y = normalize_groups(build, x, groups, epsilon_of(node));
  const auto restored = [&](Value* value) { return build.op("Reshape", {value, build.op("Shape", {x})}); };
  Integers column(per_channel ? x->rank() - 1 : 2, 1);
  column[0] = -1;
  const auto parameter = [&](size_t i) {
    return build.reshape_by(build.cast(node.inputs.at(i), x->type()), column);
  };
  y = build.op("Mul", {per_channel ? restored(y) : y, parameter(1)});
  y = build.op("Add", {y, parameter(2)});
  return per_channel ? y : restored(y);
}

Values decompose_group_norm(const Node& node, Builder& build) {
  return {group_norm(node, build, node.inputs[0], node.get<int64_t>("num_groups"), node.opset >= 21)};
}

Values decompose_fused_group_norm(const Node& node, Builder& build) {
  if (node.inputs.size() != 3 || node.inputs[0]->rank() != 4) return {};
  const bool is_last = node.get<int64_t>("channels_last", 1) != 0;
  Value* x = widened(build, build.transpose(node.inputs[0], is_last ? to_channels_first(4) : Integers()));
  Value* y = group_norm(node, build, x, node.get<int64_t>("groups"), true);
  if (node.get<int64_t>("activation") != 0) y = build.op("Mul", {y, build.op("Sigmoid", {y})});
  return {build.transpose(build.cast(y, node.output()->type()), is_last ? to_channels_last(4) : Integers())};
}

void infer_channel_norm(Infer& infer) {
  infer.shape(1);
  infer.set(infer.shape(0, 2));
}

Signature instance_factors(const Node& node, Domain& /*domain*/) {
  Signature factors = normalizing_factors(node, 2, node.output()->rank(), true);
  factors[1].inputs = {1, 0, 0};
  if (node.op == "GroupNormalization") factors.erase(factors.begin() + 1);
  return factors;
}

void infer_layer_norm(Infer& infer) {
  if (infer.node.op != "LayerNormalization") infer.set_type(infer.fact(1).type);
  Shape shape = infer.shape(0);
  infer.set(shape);
  std::fill(shape.begin() + axis_attribute(infer.node, -1, infer.rank(0)), shape.end(), 1);
  for (const size_t output : {1, 2}) {
    infer.set_type(static_cast<DataType>(infer.node.get<int64_t>("stash_type", 1)), output);
    infer.set(shape, output);
  }
}

Signature layer_factors(const Node& node, Domain& domain) {
  const int rank = node.output()->rank();
  Signature factors;
  for (Factor& factor : normalizing_factors(node, axis_attribute(node, -1, rank), rank, true)) {
    for (size_t i = 1; i < node.inputs.size(); ++i) {
      const Value* input = node.inputs[i];
      const auto own = input == nullptr
                           ? kNoAxis
                           : broadcast_axis(input->shape(), node.output()->shape(), factor.output(), domain);
      if (own) factor.inputs.push_back(*own);
    }
    if (factor.inputs.size() == node.inputs.size()) factors.push_back(std::move(factor));
  }
  return factors;
}

void infer_batch_norm(Infer& infer) {
  infer.set(infer.shape(0));
  for (size_t output = 1; output < infer.node.outputs.size(); ++output) {
    infer.set_type(infer.fact(3).type, output);
    infer.set(infer.shape(3), output);
  }
}

Signature batch_norm_factors(const Node& node, Domain& /*domain*/) {
  if (node.outputs.size() > 1 || node.get<int64_t>("training_mode") != 0 || node.output()->rank() < 2)
    return {};
  Signature factors = aligned_factors(node, 0, node.output()->rank());
  factors[1].inputs = {1, 0, 0, 0, 0};
  return factors;
}

Signature lp_factors(const Node& node, Domain& /*domain*/) {
  const int axis = axis_attribute(node, -1, node.output()->rank());
  return normalizing_factors(node, axis, axis + 1, false);
}

Signature mean_variance_factors(const Node& node, Domain& /*domain*/) {
  const std::vector<int> axes = axes_of(node, node.get<Integers>("axes", {0, 2, 3}), node.output()->rank());
  Signature factors = aligned_factors(node, 0, node.output()->rank());
  std::erase_if(factors, [&](const Factor& factor) { return std::ranges::count(axes, factor.output()) > 0; });
  return factors;
}

// The last result is the sum of the data and the skip connection.
void infer_skip_norm(Infer& infer) {
  infer.set(infer.shape(0, 1));
  infer.set(infer.shape(0), infer.node.op == "SkipGroupNorm" ? 1 : 3);
  if (infer.node.op == "SkipGroupNorm") return;
  if (infer.has(1) && infer.fact(1).shape) infer.broadcast(infer.shape(0), infer.shape(1));
  for (const size_t statistic : {1, 2}) {
    infer.set_type(DataType::kFloat, statistic);
    infer.set(joined(dims_between(infer.shape(0), 0, infer.rank(0) - 1), {1}), statistic);
  }
}

// The skip connection may lack the batch, but is broadcast along nothing else.
Signature skip_layer_factors(const Node& node, Domain& domain) {
  Signature factors = broadcast_factors(node, {0, 1}, domain);
  std::erase_if(factors, [&](const Factor& factor) { return factor.output() + 1 == node.output()->rank(); });
  return factors;
}

// A CPU's kernel for 16 bits works on wider copies.
std::vector<Workspace> skip_layer_workspace(const Node& node) {
  return node.output()->type() == DataType::kFloat16 ? copies_of_result<2>(node) : std::vector<Workspace>();
}

// The results are the normalised sum of the embeddings, the length of each text, and that sum.
void infer_embedding_norm(Infer& infer) {
  const DataType type = is_floating(infer.fact(2).type) ? infer.fact(2).type : DataType::kFloat;
  for (const size_t output : {0, 2}) infer.set_type(type, output);
  infer.set_type(DataType::kInt32, 1);
  Shape shape = dims_between(infer.shape(0, 2), 0, 2);
  for (const size_t input : {1, 7}) {
    for (int axis = 0; axis < 2 && infer.has(input); ++axis)
      shape[axis] = infer.tie(shape[axis], infer.shape(input, 2)[axis]);
  }
  infer.set_all(joined(shape, {infer.shape(2, 2)[1]}));
  infer.set({shape[0]}, 1);
}

Signature embedding_norm_factors(const Node& node, Domain& domain) {
  constexpr size_t kPositions = 8;
  Factor batch = map_factor({0, 0, kNoAxis, kNoAxis, kNoAxis, kNoAxis, kNoAxis, 0}, {0, 0, 0});
  if (node.op == "QEmbedLayerNormalization" || node.input(kPositions) == nullptr) return {batch};
  const auto own = broadcast_axis(node.inputs[kPositions]->shape(), node.inputs[0]->shape(), 0, domain);
  if (!own) return {};
  batch.inputs.push_back(*own);
  return {batch};
}

// Without shapes, a norm is taken to be over all of the tensor.
Magnitude of_norm(const Estimate& estimate) {
  return normalized(estimate.count(*estimate.node.inputs[0])) * estimate[1] +
         (estimate.operands.size() > 2 ? estimate[2] : Magnitude::exactly(0));
}

// Its statistics are those of the data, so they say more than the data's own estimate does.
Magnitude of_batch_norm(const Estimate& estimate) {
  const double spread = estimate[0].reach / std::max(estimate[0].typical, 1e-30);
  return Magnitude::about(1, std::isfinite(spread) ? spread : estimate.count(*estimate.node.inputs[0])) *
             estimate[1] +
         estimate[2];
}

Operator norm(void (*infer)(Infer&), Signature (*signature)(const Node&, Domain&),
              Values (*decompose)(const Node&, Builder&), Values (*raise)(const Node&, Builder&)) {
  return {.infer = infer,
          .signature = signature,
          .retile = retile_norm,
          .fold = {fold_moments, finish_moments, neutral_moments},
          .decompose = decompose,
          .raise = raise,
          .magnitude = of_norm};
}

}  // namespace

void register_normalizations(Registry& registry) {
  registry.add({"GroupNormalization(3) epsilon num_groups stash_type"},
               norm(infer_channel_norm, instance_factors, decompose_group_norm, raise_channel_norm));
  registry.add({"InstanceNormalization(3) epsilon"},
               norm(infer_channel_norm, instance_factors, nullptr, raise_channel_norm));
  Operator layer_norm = norm(infer_layer_norm, layer_factors, decompose_layer_norm, raise_layer_norm);
  layer_norm.element = [](Evaluation& at) {
    if (at.output > 0) throw NotExpressible();
    return layer_norm_of(at.node).element(at);
  };
  registry.add(
      {"LayerNormalization(3->3) axis epsilon stash_type", "RMSNormalization(2) axis epsilon stash_type",
       "SimplifiedLayerNormalization(2->2) axis epsilon stash_type"},
      layer_norm);
  registry.add({"BatchNormalization(5->5) epsilon momentum training_mode"},
               {.infer = infer_batch_norm, .signature = batch_norm_factors, .magnitude = of_batch_norm});
  registry.add({"LpNormalization axis p"},
               {.infer = infer_same_shape,
                .signature = lp_factors,
                .traits = Operator::kWantsFloat32,
                .magnitude = [](const Estimate&) { return Magnitude::between(-1, 1); }});
  registry.add({"MeanVarianceNormalization axes"},
               {.infer = infer_same_shape,
                .signature = mean_variance_factors,
                .traits = Operator::kWantsFloat32,
                .magnitude = [](const Estimate& of) { return normalized(of.count(*of.node.inputs[0])); }});

  registry.add({"SkipLayerNormalization(5->4) epsilon", "SkipSimplifiedLayerNormalization(4->4) epsilon"},
               {.infer = infer_skip_norm,
                .signature = skip_layer_factors,
                .workspace = skip_layer_workspace,
                .raise = raise_skip_norm},
               kMicrosoftDomain);
  registry.add(
      {"EmbedLayerNormalization(9->3) epsilon mask_index_type", "QEmbedLayerNormalization(18->2) epsilon"},
      {infer_embedding_norm, embedding_norm_factors}, kMicrosoftDomain);
  registry.add({"SkipGroupNorm(5->2) activation channels_last epsilon groups"}, {infer_skip_norm},
               kMicrosoftDomain);
  registry.add({"GroupNorm(3) activation channels_last epsilon groups"},
               {.infer = infer_same_shape,
                .signature = batch_factor,
                .traits = Operator::kOnlyCuda,
                .decompose = decompose_fused_group_norm},
               kMicrosoftDomain);
}

}  // namespace onnxfit
