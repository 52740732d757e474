// Sliding windows: convolution and pooling. A tile runs the node unchanged, padding and all, so only how far
// a false border reaches into the result has to be described.
#include <algorithm>

#include "ops/axes.h"
#include "ops/folds.h"

namespace onnxfit {
namespace {

// One spatial axis.
struct Slide {
  int64_t reach;  // of the dilated kernel
  int64_t stride;
  int64_t before, after;  // explicit padding
  int64_t extra;          // output padding
  bool same;              // padded automatically instead
  bool is_dilated;
};

size_t weight_input(const Node& node) { return node.op == "QLinearConv" ? 3 : 1; }
bool has_channels_last(const Node& node) {
  return node.op.starts_with("Nhwc") || node.get<int64_t>("channels_last") != 0;
}
int first_spatial_axis(const Node& node) { return has_channels_last(node) ? 1 : 2; }
int channel_axis(const Node& node) { return has_channels_last(node) ? node.inputs[0]->rank() - 1 : 1; }

std::vector<Slide> slides_of(const Node& node, int count) {
  auto kernel = node.get<Integers>("kernel_shape");
  if (kernel.empty()) {
    const Value* weight = node.input(weight_input(node));
    const auto dims = weight != nullptr && weight->fact.shape ? constant_dims(weight->shape()) : std::nullopt;
    if (!dims || dims->size() < 2) throw NotKnown();
    kernel.assign(dims->begin() + (node.op == "NhwcConv" ? 1 : 2), dims->end());
  }
  const auto padding = node.get<std::string>("auto_pad");
  const auto list = [&](const char* name, int index, int64_t otherwise) {
    const auto values = node.get<Integers>(name);
    return values.empty() ? otherwise : values.at(index);
  };
  const auto pad = [&](const char* name, int index) {
    const int64_t amount = list(name, index, 0);
    if (amount < 0) {
      throw InputError(
          "{} has {} among its {}, which ONNX Runtime refuses too; crop with a Slice or a Pad, and export "
          "the model again",
          node.describe(), amount, name);
    }
    return amount == 0 ? 0 : positive(node, name, amount);
  };
  std::vector<Slide> slides;
  for (int i = 0; i < count; ++i) {
    const bool valid = padding == "VALID";
    slides.push_back({(positive(node, "kernel size", kernel.at(i)) - 1) *
                              positive(node, "dilation", list("dilations", i, 1)) +
                          1,
                      positive(node, "stride", list("strides", i, 1)), valid ? 0 : pad("pads", i),
                      valid ? 0 : pad("pads", i + count), pad("output_padding", i),
                      padding.starts_with("SAME"), list("dilations", i, 1) > 1});
  }
  return slides;
}

bool is_pool(const Node& node) { return node.op.ends_with("Pool"); }

Expr slid_size(const Infer& infer, Expr size, const Slide& slide, int axis) {
  // ONNX Runtime pads a pool as if it had no dilation, and the standard does not.
  if (slide.same && slide.is_dilated && is_pool(infer.node))
    return infer.runtime_size(axis, ceil_div(size, slide.stride));
  if (slide.same) return ceil_div(size, slide.stride);
  const Expr span = size + slide.before + slide.after - slide.reach;
  // No window starts in the trailing padding.
  if (infer.node.get<int64_t>("ceil_mode") != 0)
    return minimum(ceil_div(span, slide.stride) + 1, ceil_div(size + slide.before, slide.stride));
  if (!is_pool(infer.node) || slide.stride == 1 || infer.domain.assume_at_most(0, span))
    return floor_div(span, slide.stride) + 1;
  // ONNX Runtime rounds toward zero, so a window that is a little longer than its operand still has a result.
  return floor_div(maximum(span, 0), slide.stride) + ceil_div(minimum(span, 0), slide.stride) + 1;
}

Shape slid_shape(const Infer& infer, Expr channels) {
  const Shape& from = infer.shape(0, 3);
  Shape shape = {from[0], channels};
  int axis = first_spatial_axis(infer.node);
  for (const Slide& slide : slides_of(infer.node, infer.rank(0) - 2))
    shape.push_back(slid_size(infer, from[axis++], slide, static_cast<int>(shape.size())));
  return has_channels_last(infer.node) ? with_channels_last(shape) : shape;
}

Signature sliding_factors(const Node& node) {
  Signature factors = {map_factor({0}, {0})};
  int axis = first_spatial_axis(node);
  for (const Slide& slide : slides_of(node, node.output()->rank() - 2)) {
    Window window{1, slide.stride, slide.before, slide.after, slide.reach};
    if (slide.same) window.before = window.after = slide.reach / 2;
    if (node.get<int64_t>("ceil_mode") != 0) window.after += slide.stride - 1;
    factors.push_back(positional_factor({axis}, {axis}, window));
    ++axis;
  }
  return factors;
}

Expr groups_of(const Node& node) { return positive(node, "number of groups", node.get<int64_t>("group", 1)); }

void infer_conv(Infer& infer) {
  const Shape& weight = infer.shape(weight_input(infer.node), 3);
  const Shape& data = infer.shape(0, 3);
  infer.tie(data[channel_axis(infer.node)], weight[1] * groups_of(infer.node));
  infer.set(slid_shape(infer, weight[0]));
}

// `filters` is the axis of the weights that runs along the result's channels.
Signature with_channels(Signature factors, const Node& node, int filters) {
  const int in_bias = node.input(2) != nullptr ? 0 : kNoAxis;
  const Expr groups = groups_of(node);
  if (groups == 1) {
    factors.push_back(map_factor({kNoAxis, filters, in_bias}, {1}));
    factors.push_back(reduce_factor({1, 1 - filters}));
  } else if (groups == node.inputs[0]->shape()[1] && groups == node.output()->shape()[1]) {
    factors.emplace_back(map_factor({1, 0, in_bias}, {1})).fixed_length = true;
  } else if (const auto read = floor_div(node.inputs[0]->shape()[1], groups).constant(),
             given = floor_div(node.output()->shape()[1], groups).constant();
             read > 0 && given > 0) {
    Factor& factor = factors.emplace_back(positional_factor({1}, {1}, {.up = *given, .down = *read}));
    factor.fixed_length = factor.whole_windows = true;
  }
  return factors;
}

// TensorRT up to 10.3 needs the kernel's shape spelled out once the weights are the result of a Slice.
Node with_kernel_shape(Node node) {
  const Value& weight = *node.inputs[1];
  if (const auto kernel = constant_dims(dims_between(weight.shape(), 2, weight.rank())))
    node.attributes.try_emplace("kernel_shape", *kernel);
  return node;
}

// A tile of a grouped convolution's channels has fewer groups.
Values retile_conv(Tile& tile) {
  if (tile.factor.output() != 1) return tile.clone();
  Node narrower = with_kernel_shape(tile.node);
  if (groups_of(tile.node) != 1) {
    const Window& window = tile.factor.window;
    const std::optional<int64_t> groups = floor_div(tile.shapes[0][1], window.up).constant();
    if (!groups) throw InternalError("the tiles of {} have no fixed number of groups", tile.node.describe());
    narrower.attributes["group"] = *groups;
    for (size_t i = 1; i < tile.inputs.size() && tile.factor.whole_windows; ++i) {
      // The filters of a transposed convolution lie along its operand's channels.
      const int64_t rows = i == 1 && tile.node.is("ConvTranspose") ? window.down : window.up;
      if (tile.inputs[i] != nullptr)
        tile.inputs[i] = tile.build.slice(tile.inputs[i], 0, floor_div(tile.offset, window.up) * rows,
                                          Expr(*groups) * rows);
    }
  }
  return tile.build.clone(narrower, tile.inputs, tile.shapes);
}

Values fold_conv(const Tile& tile, const Values& state) {
  return fold_linear<2>(
      {with_kernel_shape(tile.node), tile.factor, tile.build, tile.inputs, tile.offset, tile.length}, state);
}

// The bias is added apart, which ONNX Runtime does in half the time.
// For windows that lie side by side: each as one row, [batch, spatial..., channels * window].
Value* patches_of(const Node& node, Builder& build) {
  Value* x = node.inputs[0];
  const int axes = x->rank() - 2;
  Shape split = dims_between(x->shape(), 0, 2);
  Integers order(2 * axes + 2);
  order[axes + 1] = 1;
  for (int axis = 0; axis < axes; ++axis) {
    const Expr count = node.output()->shape()[2 + axis];
    const Expr window = node.inputs[1]->shape()[2 + axis];
    x = build.slice(x, 2 + axis, 0, count * window);
    split.insert(split.end(), {count, window});
    order[1 + axis] = 2 + 2 * axis;
    order[axes + 2 + axis] = 3 + 2 * axis;
  }
  Shape rows = with_channels_last(node.output()->shape());
  rows.back() = product(dims_between(node.inputs[1]->shape(), 1, axes + 2));
  return build.reshape(build.transpose(build.reshape(x, split), order), rows);
}

Value* conv_channels_last(const Node& node, Builder& build, const MoveChannels& moved) {
  Value* weight = node.inputs[1];
  const int rank = node.output()->rank();
  if (rank < 4 || rank > 5 || !weight->initializer) return nullptr;
  // cuDNN has no fast kernel for fewer.
  constexpr int64_t kLeastChannels = 8;
  bool is_pointwise = groups_of(node) == 1;
  bool takes_patches = is_pointwise && weight->shape()[1].constant() < kLeastChannels;
  for (const Slide& slide : slides_of(node, rank - 2)) {
    if (slide.same || slide.before != slide.after) return nullptr;
    is_pointwise = is_pointwise && slide.reach == 1 && slide.stride == 1 && slide.before == 0;
    takes_patches = takes_patches && slide.reach == slide.stride && slide.before == 0 && !slide.is_dilated;
  }
  Value* data = takes_patches && !is_pointwise ? patches_of(node, build) : moved(node.inputs[0]);
  Value* result = nullptr;
  if (is_pointwise || takes_patches) {
    Value* matrix =
        build.transpose(build.reshape(weight, {weight->shape()[0], data->shape().back()}), {1, 0});
    result = build.op("MatMul", {data, matrix});
  } else {
    build.model().opsets.try_emplace(kMicrosoftDomain, 1);
    result = build.multiple("NhwcConv", {data, moved(weight)}, node.attributes, 1, kMicrosoftDomain)[0];
  }
  result->fact.shape = with_channels_last(node.output()->shape());
  return node.input(2) == nullptr ? result : build.op("Add", {result, node.inputs[2]});
}

Values decompose_nhwc_conv(const Node& node, Builder& build) {
  const int rank = node.inputs[0]->rank();
  if (rank < 3 || node.input(1) == nullptr) return {};
  Values inputs = node.inputs;
  for (const size_t i : {0, 1}) inputs[i] = build.transpose(inputs[i], to_channels_first(rank));
  return {build.transpose(build.op("Conv", inputs, node.attributes), to_channels_last(rank))};
}

Expr conv_work(const Node& node, Domain& /*domain*/) {
  const Value* weight = node.inputs[weight_input(node)];
  return product(dims_between(weight->shape(), 1, weight->rank()));
}

Expr unslid_size(Expr size, const Slide& slide) {
  if (slide.same) return size * slide.stride;
  return (size - 1) * slide.stride + slide.reach + slide.extra - slide.before - slide.after;
}

void infer_conv_transpose(Infer& infer) {
  const Shape& from = infer.shape(0, 3);
  const Shape& weight = infer.shape(1, 3);
  infer.tie(from[1], weight[0]);
  Shape shape = {from[0], weight[1] * groups_of(infer.node)};
  const auto given = infer.node.get<Integers>("output_shape");
  for (const Slide& slide : slides_of(infer.node, infer.rank(0) - 2)) {
    const size_t axis = shape.size();
    // Runtimes and the standard disagree on the size of the result when there is nothing to trim.
    if (given.empty() && slide.same && slide.reach + slide.extra < slide.stride) {
      shape.push_back(infer.runtime_size(static_cast<int>(axis), from[axis] * slide.stride));
      continue;
    }
    shape.push_back(given.empty() ? unslid_size(from[axis], slide)
                                  : Expr(given.at(given.size() - from.size() + axis)));
    // ONNX's own inference gives such a result too few axes, so that nothing could slice or join it.
    if (!given.empty() && from[axis].constant() > shape.back().constant()) return;
  }
  infer.set(shape);
}

Signature conv_transpose_factors(const Node& node, Domain& /*domain*/) {
  Signature factors = {map_factor({0}, {0})};
  if (!node.get<Integers>("output_shape").empty()) return factors;
  int axis = 2;
  for (const Slide& slide : slides_of(node, node.output()->rank() - 2)) {
    const int64_t overlap = slide.reach - slide.stride;
    Window window{slide.stride, 1, overlap - slide.before, overlap - slide.after + slide.extra};
    if (slide.same) window.before = window.after = slide.reach + slide.extra;
    factors.push_back(positional_factor({axis}, {axis}, window));
    ++axis;
  }
  return with_channels(factors, node, 1);
}

Expr conv_transpose_work(const Node& node, Domain& /*domain*/) {
  Expr work = floor_div(node.inputs[0]->shape()[1], groups_of(node));
  for (const Slide& slide : slides_of(node, node.output()->rank() - 2))
    work = work * ceil_div(slide.reach, slide.stride);
  return work;
}

void infer_pool(Infer& infer) {
  infer.set_type(DataType::kInt64, 1);
  const Shape& data = infer.shape(0, 3);
  infer.set_all(slid_shape(infer, data[channel_axis(infer.node)]));
}

// MaxPool's indices count through the whole tensor.
Signature pool_factors(const Node& node, Domain& /*domain*/) {
  if (node.output(1) != nullptr) return {};
  Signature factors = sliding_factors(node);
  factors.push_back(map_factor({channel_axis(node)}, {channel_axis(node)}));
  return factors;
}

void infer_unpool(Infer& infer) {
  if (infer.has(2)) return infer.set(infer.sizes(2));
  Shape shape = dims_between(infer.shape(0, 3), 0, 2);
  for (const Slide& slide : slides_of(infer.node, infer.rank(0) - 2))
    shape.push_back(unslid_size(infer.shape(0)[shape.size()], slide));
  infer.set(shape);
}

void infer_deform_conv(Infer& infer) {
  infer.set(
      joined({infer.shape(0, 3)[0], infer.shape(1, 3)[0]}, dims_between(infer.shape(2), 2, infer.rank(0))));
}

// Its offsets are relative to places in the whole image, so only the batch and the channels are cut.
Signature deform_conv_factors(const Node& node, Domain& /*domain*/) {
  Signature factors = {map_factor({0, kNoAxis, 0, kNoAxis, 0}, {0})};
  if (groups_of(node) != 1) return factors;
  factors.push_back(map_factor({kNoAxis, 0, kNoAxis, 0}, {1}));
  if (node.get<int64_t>("offset_group", 1) == 1) factors.push_back(reduce_factor({1, 1}));
  return factors;
}

Values fold_deform_conv(const Tile& tile, const Values& state) {
  constexpr size_t kBias = 3;
  Tile once = tile;
  if (!state.empty() && once.inputs.size() > kBias) once.inputs[kBias] = nullptr;
  return fold_linear<SIZE_MAX>(once, state);
}

// A sum that is added to the result has the result's windows, and not the operand's.
Signature fused_conv_factors(const Node& node, Domain& /*domain*/) {
  return node.input(3) == nullptr ? sliding_factors(node)
                                  : Signature{map_factor({0, kNoAxis, kNoAxis, 0}, {0})};
}

void infer_col_to_image(Infer& infer) {
  const Shape& from = infer.shape(0, 3);
  infer.set(joined({from[0], floor_div(from[1], product(infer.sizes(2)))}, infer.sizes(1)));
}

Signature response_factors(const Node& node, Domain& /*domain*/) {
  Signature factors = aligned_factors(node, 0, node.output()->rank());
  const int64_t reach = node.get<int64_t>("size", 1) / 2;
  factors.at(1) = positional_factor({1}, {1}, {.before = reach, .after = reach});
  return factors;
}

std::vector<Workspace> layout_workspace(const Node& node) {
  constexpr size_t kMoreCopiesOfSignal = 4;  // which cuDNN took in one dimension
  std::vector<Workspace> all(node.output()->rank() == 3 ? 1 + kMoreCopiesOfSignal : 1,
                             {Workspace::Kind::kLayout, node.inputs[0]->fact});
  for (const Value* value : {node.output(), node.inputs[1]})
    all.push_back({Workspace::Kind::kLayout, value->fact});
  return all;
}

// An operand with less than one block of channels is read as it is.
std::vector<Workspace> conv_workspace(const Node& node) {
  constexpr int64_t kBlock = 16;
  std::vector<Workspace> all = layout_workspace(node);
  if (node.output()->rank() != 4) return all;
  for (const Value* value : {node.inputs[0], node.output()}) {
    Shape shape = value->shape();
    const bool is_read_as_it_is = value == node.inputs[0] && shape[1].constant().value_or(kBlock) < kBlock;
    shape[1] = is_read_as_it_is ? 0 : ceil_div(shape[1], kBlock) * kBlock;
    all.push_back({Workspace::Kind::kBlocked, {value->type(), shape}});
  }
  return all;
}

Workspace columns(const Value& weight, const Value& image, int first_axis = 2) {
  return {Workspace::Kind::kColumns,
          {image.type(), joined(dims_between(weight.shape(), 1, weight.rank()),
                                dims_between(image.shape(), first_axis, first_axis + image.rank() - 2))}};
}

std::vector<Workspace> conv_transpose_workspace(const Node& node) {
  std::vector<Workspace> all = layout_workspace(node);
  all.push_back(columns(*node.inputs[1], *node.inputs[0]));
  return all;
}

// One entry of the batch, as `copies` tensors of that type.
Workspace entry_of(const Value& value, DataType type, Expr copies = 1) {
  return {Workspace::Kind::kColumns, {type, joined({copies}, dims_between(value.shape(), 1, value.rank()))}};
}

// A kernel also lists the four corners and weights of each sample.
std::vector<Workspace> deform_conv_workspace(const Node& node) {
  return {columns(*node.inputs[1], *node.output()), entry_of(*node.inputs[2], node.output()->type(), 6)};
}

// A kernel that rounds its sums holds them in 32 bits, and works with the channels last, on all groups at
// once.
std::vector<Workspace> quantized_conv_workspace(const Node& node) {
  const Value& result = *node.output();
  const Value& weight = *node.inputs[weight_input(node)];
  std::vector<Workspace> all = {columns(weight, result, first_spatial_axis(node))};
  all[0].fact.type = node.inputs[0]->type();
  if (result.type() == DataType::kInt32) return all;
  all[0].fact.shape = joined({groups_of(node)}, all[0].fact.shape.value());
  all.push_back(entry_of(result, DataType::kInt32));
  for (const Value* value : {node.inputs[0], node.output()})
    all.push_back({Workspace::Kind::kTemporary, value->fact});
  return all;
}

// It averages a dequantised copy.
std::vector<Workspace> quantized_pool_workspace(const Node& node) {
  return {{Workspace::Kind::kTemporary, {DataType::kFloat, node.inputs[0]->shape()}}};
}

Operator quantized_conv(void (*infer)(Infer&)) {
  return {.infer = infer,
          .signature = [](const Node& node, Domain&) { return sliding_factors(node); },
          .traits = Operator::kPrepared,
          .work = conv_work,
          .workspace = quantized_conv_workspace};
}

}  // namespace

void register_convolutions(Registry& registry) {
  const std::string window =
      " auto_pad=NOTSET|SAME_LOWER|SAME_UPPER|VALID dilations kernel_shape pads strides";
  const std::string filters = window + " group";
  // No neutral state: a Loop's last tile may be shorter, and a runtime would choose its kernel again each
  // time.
  const Fold sum = {fold_conv, finish_narrowed};
  registry.add(
      {"Conv(3)" + filters},
      {.infer = infer_conv,
       .signature = [](const Node& node, Domain&) { return with_channels(sliding_factors(node), node, 0); },
       .retile = retile_conv,
       .fold = sum,
       .traits = Operator::kRearranges | Operator::kPrepared,
       .work = conv_work,
       .workspace = conv_workspace,
       .channels_last = conv_channels_last,
       .magnitude = of_products});
  registry.add({"NhwcConv(3)" + filters},
               {.infer = [](Infer& infer) { infer.set(slid_shape(infer, infer.shape(1, 3)[0])); },
                .signature = [](const Node& node, Domain&) { return sliding_factors(node); },
                // cuDNN still makes copies where the channels do not suit its kernels.
                .traits = Operator::kOnlyCuda | Operator::kRearranges | Operator::kPrepared,
                .work = conv_work,
                .workspace = layout_workspace,
                .decompose = decompose_nhwc_conv,
                .magnitude = of_products},
               kMicrosoftDomain);
  registry.add({"ConvTranspose(3) output_padding output_shape" + filters},
               {.infer = infer_conv_transpose,
                .signature = conv_transpose_factors,
                .retile = retile_conv,
                .fold = sum,
                .traits = Operator::kRearranges | Operator::kPrepared,
                .work = conv_transpose_work,
                .workspace = conv_transpose_workspace,
                .magnitude = of_products});
  registry.add({"ConvInteger(4)" + filters}, quantized_conv([](Infer& infer) {
                 infer.set_type(DataType::kInt32);
                 infer_conv(infer);
               }));
  const Operator rounding = quantized_conv([](Infer& infer) {
    infer.set_type(infer.fact(7).type);
    infer_conv(infer);
  });
  registry.add({"QLinearConv(9)" + filters}, rounding);
  registry.add({"QLinearConv(9) channels_last" + filters}, rounding, kMicrosoftDomain);
  registry.add({"FusedConv(4) activation activation_params" + filters},
               {.infer = infer_conv,
                .signature = fused_conv_factors,
                .traits = Operator::kRearranges | Operator::kPrepared,
                .work = conv_work,
                .workspace = conv_workspace},
               kMicrosoftDomain);
  registry.add({"NhwcMaxPool ceil_mode" + window}, {infer_pool, pool_factors}, kMicrosoftDomain);
  registry.add({"QLinearAveragePool(5) auto_pad=NOTSET|SAME_LOWER|SAME_UPPER|VALID ceil_mode channels_last "
                "count_include_pad kernel_shape pads strides"},
               {.infer = infer_pool, .signature = pool_factors, .workspace = quantized_pool_workspace},
               kMicrosoftDomain);
  registry.add({"AveragePool ceil_mode count_include_pad" + window},
               {.infer = infer_pool, .signature = pool_factors, .magnitude = of_any_or_zero});
  registry.add({"MaxPool(1->2) ceil_mode storage_order" + window}, {.infer = infer_pool,
                                                                    .signature = pool_factors,
                                                                    .traits = Operator::kPicks,
                                                                    .magnitude = of_any_or_zero});
  registry.add({"LpPool ceil_mode p" + window}, {infer_pool, pool_factors});
  registry.add({"MaxUnpool(3) kernel_shape pads strides"},
               {.infer = infer_unpool, .magnitude = of_any_or_zero});
  registry.add({"DeformConv(5) dilations group kernel_shape offset_group pads strides"},
               {.infer = infer_deform_conv,
                .signature = deform_conv_factors,
                .fold = {fold_deform_conv, finish_narrowed},
                .work = conv_work,
                .workspace = deform_conv_workspace,
                .magnitude = of_products});
  registry.add({"Col2Im(3) dilations pads strides"}, {infer_col_to_image, batch_factor});
  registry.add(
      {"LRN alpha beta bias size"},
      {.infer = [](Infer& infer) { infer.set(infer.shape(0, 2)); },
       .signature = response_factors,
       .traits = Operator::kWantsFloat32,
       .magnitude = [](const Estimate& of) { return Magnitude::about(of[0].typical, of[0].reach); }});
}

}  // namespace onnxfit
