// Operators that interpolate.
#include <algorithm>
#include <cmath>

#include "ops/axes.h"
#include "ops/operator.h"

namespace onnxfit {
namespace {

constexpr int kVolumeRank = 5;
constexpr size_t kScales = 2;
constexpr size_t kSizes = 3;

bool by_sizes(const Node& node) {
  const Value* sizes = node.input(kSizes);
  return sizes != nullptr && !(sizes->fact.shape && product(sizes->shape()) == 0);
}

std::vector<int> resized_axes(const Node& node) {
  const int rank = node.inputs[0]->rank();
  return axes_of(node, node.get<Integers>("axes", axes_between(0, rank)), rank);
}

std::string coordinates_of(const Node& node) {
  return node.get<std::string>("coordinate_transformation_mode", "half_pixel");
}

int64_t scaled_in_float(int64_t size, double scale) {
  return static_cast<int64_t>(std::min(static_cast<float>(size) * static_cast<float>(scale), 0x1p62F));
}

// A scale such as 1.3 is a short fraction, as far as float32 gives the same sizes as that would.
std::optional<Expr> scaled_by_fraction(Expr size, double scale, Domain& domain) {
  constexpr int64_t kLongestDenominator = 1000;
  constexpr int64_t kLargestChecked = 1 << 15;
  for (int64_t down = 1; down <= kLongestDenominator; ++down) {
    const int64_t up = std::llround(scale * static_cast<double>(down));
    if (static_cast<float>(static_cast<double>(up) / static_cast<double>(down)) != static_cast<float>(scale))
      continue;
    int64_t most = 0;
    while (most < kLargestChecked && scaled_in_float(most + 1, scale) == (most + 1) * up / down) ++most;
    return domain.assume_at_most(size, most) ? std::optional(floor_div(size * up, down)) : std::nullopt;
  }
  return std::nullopt;
}

Expr scaled_size(const Infer& infer, int axis, double scale) {
  const Expr size = infer.shape(0)[axis];
  constexpr int64_t kFraction = 1024;
  if (!(scale > 0 && scale < 0x1p24)) throw NotKnown();
  if (scale * kFraction == std::floor(scale * kFraction)) {
    return floor_div(size * static_cast<int64_t>(scale * kFraction), kFraction);
  }
  if (const auto known = size.constant()) return scaled_in_float(*known, scale);
  // A scale that is 1/n rounded up divides by n, until the product's own rounding shows.
  constexpr int64_t kExactSizes = 1 << 22;
  const double divisor = std::round(1 / scale);
  if (divisor > 1 && divisor < kExactSizes && scale == static_cast<float>(1 / divisor) &&
      scale * divisor >= 1 && infer.domain.assume_at_most(size, kExactSizes))
    return floor_div(size, static_cast<int64_t>(divisor));
  if (const std::optional<Expr> formula = scaled_by_fraction(size, scale, infer.domain)) return *formula;
  return infer.runtime_size(axis,
                            ceil_div(size * static_cast<int64_t>(std::ceil(scale * kFraction)), kFraction));
}

// The sizes that keep the aspect ratio.
Shape proportional_sizes(const Infer& infer, const std::vector<int>& axes, bool inside) {
  const auto from = constant_dims(infer.shape(0));
  if (!from) throw NotKnown();
  const Integers wanted = infer.constants(kSizes);
  std::vector<double> ratios;
  for (size_t i = 0; i < axes.size(); ++i) {
    ratios.push_back(static_cast<double>(wanted.at(i)) /
                     static_cast<double>(std::max<int64_t>((*from)[axes[i]], 1)));
  }
  Shape sizes;
  for (const int axis : axes) {
    const double scale = inside ? std::ranges::min(ratios) : std::ranges::max(ratios);
    sizes.emplace_back(std::llround(scale * static_cast<double>((*from)[axis])));
  }
  return sizes;
}

void infer_resize(Infer& infer) {
  Shape shape = infer.shape(0);
  const std::vector<int> axes = resized_axes(infer.node);
  if (by_sizes(infer.node)) {
    const auto policy = infer.node.get<std::string>("keep_aspect_ratio_policy", "stretch");
    const Shape sizes =
        policy == "stretch" ? infer.sizes(kSizes) : proportional_sizes(infer, axes, policy == "not_larger");
    for (size_t i = 0; i < axes.size(); ++i) shape[axes[i]] = sizes.at(i);
  } else {
    const auto scales = infer.fact(kScales).constant_reals();
    for (size_t i = 0; i < axes.size(); ++i) {
      shape[axes[i]] = scales ? scaled_size(infer, axes[i], scales->at(i)) : infer.runtime_size(axes[i], {});
    }
  }
  infer.set(shape);
}

// The scale along an axis, where it is the same at every shape.
std::optional<double> scale_of(const Node& node, int axis) {
  const std::vector<int> axes = resized_axes(node);
  const auto place = std::ranges::find(axes, axis);
  if (place == axes.end()) return 1;
  if (!by_sizes(node)) {
    const auto scales = node.inputs[kScales]->fact.constant_reals();
    return scales ? std::optional(scales->at(place - axes.begin())) : std::nullopt;
  }
  const Expr from = node.inputs[0]->shape()[axis];
  const Expr to = node.output()->shape()[axis];
  if (const auto up = exact_div(to, from).value_or(from).constant(); up && to == from * *up) return *up;
  const auto down = exact_div(from, to).value_or(to).constant();
  return down > 0 && from == to * *down ? std::optional(1 / static_cast<double>(*down)) : std::nullopt;
}

// At a whole scale, it copies each element that many times.
bool repeats(const Node& node) {
  return node.get<std::string>("mode", "nearest") == "nearest" && coordinates_of(node) == "asymmetric" &&
         node.get<std::string>("nearest_mode") == "floor";
}

// Sampling commutes with shifts when the scale is whole, or one over a power of two, which floats hold
// exactly.
std::optional<Window> window_of(const Node& node, double scale) {
  const std::string coordinates = coordinates_of(node);
  const auto up = static_cast<int64_t>(std::max(scale, 1.0));
  const auto down = static_cast<int64_t>(std::clamp(1 / scale, 1.0, 0x1p24));
  if (scale * static_cast<double>(down) != static_cast<double>(up) ||
      !std::has_single_bit(static_cast<uint64_t>(down)) || coordinates == "align_corners" ||
      (coordinates == "half_pixel_symmetric" && down > 1)) {
    return std::nullopt;
  }
  const auto mode = node.get<std::string>("mode", "nearest");
  const int64_t reach =
      repeats(node) ? 0 : (mode == "cubic" ? 2 : 1) * (node.get<int64_t>("antialias") != 0 ? down : 1);
  return Window{up, down, reach * up, reach * up, 2 * down};
}

// Whether an axis is either left alone or given another length. ONNX Runtime copies an operand whose shape
// stays, whatever the scales.
bool scale_shows(const Node& node, int axis, Domain& domain) {
  const double scale = scale_of(node, axis).value_or(1);
  return by_sizes(node) || scale <= 1 || scale >= 1.5 ||
         domain.assume_at_most(node.inputs[0]->shape()[axis] + 1, node.output()->shape()[axis]);
}

// A tile of this axis is gathered, and a Resize then does the other axes.
bool can_gather(const Node& node, int cut, Domain& domain) {
  const auto mode = node.get<std::string>("mode", "nearest");
  if (mode != "nearest" &&
      (mode != "linear" || node.get<int64_t>("antialias") != 0 || !is_floating(node.output()->type())))
    return false;
  // Positions pass through float32.
  if (!domain.assume_at_most(node.inputs[0]->shape()[cut], 1 << 24)) return false;
  bool other_changes = false;
  for (int axis = 0; axis < node.output()->rank(); ++axis) {
    if (axis == cut) continue;
    if (!scale_shows(node, axis, domain)) return false;
    const Expr gap = node.output()->shape()[axis] - node.inputs[0]->shape()[axis];
    other_changes = other_changes || domain.assume_at_most(1, gap) || domain.assume_at_most(gap, -1);
  }
  return other_changes || scale_shows(node, cut, domain);
}

// Whether only the axes that it leaves alone can be cut.
bool is_irregular(const Node& node) {
  return coordinates_of(node).starts_with("tf_") ||
         node.get<std::string>("keep_aspect_ratio_policy", "stretch") != "stretch";
}

// Of the batch and the channels. A region may move an axis that keeps its length.
Signature untouched_factors(const Node& node) {
  const std::vector<int> axes = resized_axes(node);
  const bool crops = coordinates_of(node) == "tf_crop_and_resize";
  const auto region =
      crops && node.input(1) != nullptr ? node.inputs[1]->fact.constant_reals() : std::nullopt;
  Signature factors = aligned_factors(node, 0, node.output()->rank() > 3 ? 2 : 0);
  std::erase_if(factors, [&](const Factor& factor) {
    const auto place = static_cast<size_t>(std::ranges::find(axes, factor.output()) - axes.begin());
    if (place == axes.size()) return false;
    const bool is_whole = !crops || (region && region->size() == 2 * axes.size() && (*region)[place] == 0 &&
                                     (*region)[place + axes.size()] == 1);
    return by_sizes(node) || scale_of(node, factor.output()) != 1.0 || !is_whole;
  });
  return factors;
}

Signature resize_factors(const Node& node, Domain& domain) {
  if (!by_sizes(node) && !node.inputs[kScales]->fact.constant_reals()) return {};
  if (is_irregular(node)) return untouched_factors(node);
  Signature factors;
  for (int axis = 0; axis < node.output()->rank(); ++axis) {
    const std::optional<double> scale = scale_of(node, axis);
    if (scale == 1.0) {
      factors.push_back(map_factor({axis}, {axis}));
    } else if (const auto window = scale ? window_of(node, *scale) : std::nullopt) {
      factors.push_back(positional_factor({axis}, {axis}, *window));
    } else if (can_gather(node, axis, domain)) {
      factors.push_back(positional_factor({}, {axis}));
    }
  }
  return factors;
}

// Where in the operand each position of the tile samples. The runtime says so itself, by resizing a ramp, so
// that ties fall as they do in the whole.
Value* source_coordinates(const Tile& tile, int axis) {
  Builder& build = tile.build;
  const Node& node = tile.node;
  const Expr from = node.inputs[0]->shape()[axis];
  const Expr to = node.output()->shape()[axis];
  const Values all = build.once({node.output()}, fmt::format("coordinates {}", axis), [&] {
    // Two rows become one, so that the ramp is not copied where its length stays.
    const int64_t rows = scale_shows(node, axis, build.domain()) ? 1 : 2;
    Value* ramp = build.reshape(build.cast(build.range(0, from), DataType::kFloat), {1, 1, 1, from});
    const auto reals = [&](const std::vector<double>& values) {
      return build.constant(Tensor::of_reals(DataType::kFloat, {std::ssize(values)}, values));
    };
    Value* none = build.opset() < 13 ? reals({}) : nullptr;
    Values inputs = {build.expand(ramp, {1, 1, rows, from}), none};
    if (by_sizes(node)) {
      inputs.insert(inputs.end(), {none, build.integers(Shape{1, 1, 1, to})});
    } else {
      inputs.push_back(reals({1, 1, 1.0 / static_cast<double>(rows), scale_of(node, axis).value_or(1)}));
    }
    Attributes attributes = node.attributes;
    attributes.erase("axes");
    return Values{build.reshape(build.shaped("Resize", inputs, attributes, {1, 1, 1, to}), {to})};
  });
  return build.slice(all[0], 0, tile.offset, tile.length, tile.token);
}

// Resizes the whole operand along one axis alone, and only as far as the tile.
Value* resample_axis(const Tile& tile, int axis) {
  Builder& build = tile.build;
  Value* data = tile.inputs[0];
  const auto real = [&](double value) { return build.real(DataType::kFloat, value); };
  const auto read = [&](Value* at) {
    return build.op("Gather", {data, build.cast(at, DataType::kInt64)}, {{"axis", int64_t{axis}}});
  };
  Value* x = source_coordinates(tile, axis);
  if (tile.node.get<std::string>("mode", "nearest") == "nearest") return read(x);
  x = build.op("Min", {x, build.scalar(data->shape()[axis] - 1, DataType::kFloat)});
  Value* below = build.op("Floor", {x});
  const auto weighted = [&](Value* at, Value* weight) {
    weight = build.unsqueeze(build.cast(weight, data->type()), axes_between(1, data->rank() - axis));
    return build.op("Mul", {read(at), weight});
  };
  Value* fraction = build.op("Sub", {x, below});
  Value* first = weighted(below, build.op("Sub", {real(1), fraction}));
  return build.op("Add", {first, weighted(build.op("Ceil", {x}), fraction)});
}

Values retile_resize(Tile& tile) {
  // In a subgraph, ONNX's checker cannot see that the scales outside are empty.
  if (by_sizes(tile.node) && tile.inputs[kScales] != nullptr)
    tile.inputs[kScales] =
        tile.build.constant(Tensor::of_reals(DataType::kFloat, {0}, std::vector<double>()));
  if (is_irregular(tile.node)) return tile.clone();
  const int cut = tile.factor.output();
  const bool gathered = tile.factor.input(0) == kNoAxis;
  if (gathered) tile.inputs[0] = resample_axis(tile, cut);
  Shape sizes;
  std::vector<double> scales;
  for (const int axis : resized_axes(tile.node)) {
    sizes.push_back(tile.shapes[0][axis]);
    scales.push_back(axis == cut ? 1 : scale_of(tile.node, axis).value_or(1));
  }
  if (by_sizes(tile.node)) {
    tile.inputs[kSizes] = tile.build.integers(sizes);
  } else if (gathered) {
    tile.inputs[kScales] =
        tile.build.constant(Tensor::of_reals(DataType::kFloat, {std::ssize(scales)}, scales));
  }
  return tile.clone();
}

// A volume's depth, and then its planes, each as an image. TensorRT has kernels only for those, and takes up
// to 65 times the result for anything else.
Values resize_as_images(const Node& node, Builder& build) {
  const Shape& from = node.inputs[0]->shape();
  const Shape& to = node.output()->shape();
  const auto shows = [&](int axis) { return scale_shows(node, axis, build.domain()); };
  if (node.attributes.contains("axes") || is_irregular(node) ||
      resize_factors(node, build.domain()).empty() || scale_of(node, 0) != 1.0 || scale_of(node, 1) != 1.0 ||
      node.get<int64_t>("antialias") != 0 || !is_floating(node.output()->type()) || !shows(2) || !shows(3) ||
      !shows(4))
    return {};
  const auto resized = [&](Value* value, const Shape& before, const Shape& after,
                           const std::vector<double>& scales) {
    Values inputs = node.inputs;
    inputs[0] = build.reshape(value, before);
    inputs[by_sizes(node) ? kSizes : kScales] =
        by_sizes(node) ? build.integers(after)
                       : build.constant(Tensor::of_reals(DataType::kFloat, {4}, scales));
    return build.clone(node, inputs, {after})[0];
  };
  const auto scale = [&](int axis) { return scale_of(node, axis).value_or(1); };
  const Expr plane = from[3] * from[4];
  Value* deep = resized(node.inputs[0], {from[0], from[1], from[2], plane}, {to[0], to[1], to[2], plane},
                        {1, 1, scale(2), 1});
  Value* whole = resized(deep, {to[0], to[1] * to[2], from[3], from[4]}, {to[0], to[1] * to[2], to[3], to[4]},
                         {1, 1, scale(3), scale(4)});
  return {build.reshape(whole, to)};
}

std::vector<Workspace> resize_workspace(const Node& node) {
  constexpr size_t kCornersAndTheirSum = 9;
  const bool interpolates = node.get<std::string>("mode", "nearest") != "nearest";
  const size_t copies = node.output()->rank() != kVolumeRank ? 0 : interpolates ? kCornersAndTheirSum : 1;
  return std::vector<Workspace>(copies, {Workspace::Kind::kCorners, node.output()->fact});
}

Values decompose_resize(const Node& node, Builder& build) {
  if (!shapes_known(node)) return {};
  if (node.output()->rank() == kVolumeRank) return resize_as_images(node, build);
  if (!repeats(node) || by_sizes(node)) return {};
  Integers scales;
  Integers added;
  Integers copies;
  for (int axis = 0; axis < node.output()->rank(); ++axis) {
    const double scale = scale_of(node, axis).value_or(0);
    if (scale < 1 || scale != std::floor(scale)) return {};
    scales.push_back(whole_number(scale));
    copies.push_back(1);
    if (scale == 1) continue;
    added.push_back(std::ssize(copies));
    copies.push_back(scales.back());
  }
  if (added.size() > 2) return {};
  Value* repeated = build.op("Expand", {build.unsqueeze(node.inputs[0], added), build.integers(copies)});
  Value* shape = build.op("Mul", {build.op("Shape", {node.inputs[0]}), build.integers(scales)});
  return {build.op("Reshape", {repeated, shape})};
}

// Runtimes interpolate only along the last axes, but repeat along any.
Value* resize_channels_last(const Node& node, Builder& build, const MoveChannels& moved) {
  if (node.get<std::string>("mode", "nearest") != "nearest" || node.attributes.contains("axes") ||
      is_irregular(node) || resize_factors(node, build.domain()).empty())
    return nullptr;
  Values inputs = node.inputs;
  inputs[0] = moved(inputs[0]);
  Value*& amounts = inputs[by_sizes(node) ? kSizes : kScales];
  amounts = build.op("Gather", {amounts, build.integers(to_channels_last(inputs[0]->rank()))});
  return build.clone(node, inputs, {with_channels_last(node.output()->shape())})[0];
}

// A cubic overshoots, and a region or a grid may reach outside.
Magnitude of_interpolated(const Estimate& estimate) {
  if (estimate.node.get<std::string>("mode").ends_with("cubic"))
    return Magnitude::about(estimate[0].typical, 2 * estimate[0].reach);
  return either(estimate[0], Magnitude::exactly(estimate.node.get<float>("extrapolation_value")));
}

void infer_grid_sample(Infer& infer) {
  const Shape& data = infer.shape(0, 3);
  const Shape& grid = infer.shape(1, 3);
  infer.set(joined({infer.tie(data[0], grid[0]), data[1]}, dims_between(grid, 1, infer.rank(1) - 1)));
}

Signature grid_sample_factors(const Node& node, Domain& /*domain*/) {
  Signature factors = {map_factor({0, 0}, {0}), map_factor({1}, {1})};
  for (int axis = 2; axis < node.output()->rank(); ++axis)
    factors.push_back(map_factor({kNoAxis, axis - 1}, {axis}));
  return factors;
}

// A CPU's kernel first lists the four corners and weights of each point, where it pads with zeros.
std::vector<Workspace> grid_sample_workspace(const Node& node) {
  constexpr int64_t kWordsOfPoint = 14;
  if (node.output()->rank() != 4 || !node.get<std::string>("mode", "linear").ends_with("linear") ||
      node.get<std::string>("padding_mode", "zeros") != "zeros")
    return {};
  return {{Workspace::Kind::kColumns,
           {DataType::kFloat, joined(dims_between(node.output()->shape(), 2, 4), {kWordsOfPoint})}}};
}

// The grid is a sum of one term for each axis. The runtime gives the coordinates along each, from a thin
// grid.
Values open_affine_grid(const Node& node, Builder& build) {
  Value* theta = node.inputs[0];
  const Shape& shape = node.output()->shape();
  const int count = node.output()->rank() - 2;
  std::vector<double> identity(static_cast<size_t>(count) * (count + 1));
  for (int i = 0; i < count; ++i) identity[static_cast<size_t>(i) * (count + 2)] = 1;
  Value* unmoved = build.constant(Tensor::of_reals(theta->type(), {1, count, count + 1}, identity));
  const auto column = [&](int index) {
    return build.reshape(build.slice(theta, 2, index, 1),
                         joined(joined({shape[0]}, Shape(count, 1)), {count}));
  };
  Value* sum = nullptr;
  for (int coordinate = 0; coordinate < count; ++coordinate) {
    const int axis = count - coordinate;
    Shape thin = joined({1}, Shape(count, 2));
    thin[axis] = shape[axis];
    Value* line = build.shaped("AffineGrid", {unmoved, build.integers(joined({1}, thin))}, node.attributes,
                               joined(thin, {count}));
    for (int other = 1; other <= count; ++other) line = other == axis ? line : build.slice(line, other, 0, 1);
    Value* term = build.op("Mul", {build.slice(line, count + 1, coordinate, 1), column(coordinate)});
    sum = sum == nullptr ? term : build.op("Add", {sum, term});
  }
  return {build.shaped("Add", {sum, column(count)}, {}, shape)};
}

void infer_affine_grid(Infer& infer) {
  const Shape size = infer.sizes(1);
  const auto rank = static_cast<int>(size.size());
  infer.set(joined(joined({size.at(0)}, dims_between(size, 2, rank)), {rank - 2}));
}

void infer_regions(Infer& infer) {
  const Node& node = infer.node;
  const auto pooled = node.get<Integers>(
      "pooled_shape", {node.get<int64_t>("output_height", 1), node.get<int64_t>("output_width", 1)});
  infer.set({infer.shape(1, 1)[0], infer.shape(0, 2)[1], pooled.at(0), pooled.at(1)});
}

Signature region_factors(const Node& /*node*/, Domain& /*domain*/) {
  return {map_factor({kNoAxis, 0, 0}, {0}), map_factor({1}, {1})};
}

}  // namespace

void register_resampling(Registry& registry) {
  registry.add(
      {"Resize(4) antialias axes cubic_coeff_a exclude_outside extrapolation_value mode=nearest|linear|cubic "
       "coordinate_transformation_mode=align_corners|asymmetric|half_pixel|half_pixel_symmetric|"
       "pytorch_half_pixel|tf_crop_and_resize|tf_half_pixel_for_nn "
       "keep_aspect_ratio_policy=stretch|not_larger|not_smaller "
       "nearest_mode=ceil|floor|round_prefer_ceil|round_prefer_floor"},
      {.infer = infer_resize,
       .signature = resize_factors,
       .retile = retile_resize,
       // TensorRT-RTX cannot build a Resize of a dynamic tile.
       .traits = Operator::kOpensForTensorrt,
       .workspace = resize_workspace,
       .decompose = decompose_resize,
       .open = decompose_resize,
       .channels_last = resize_channels_last,
       .magnitude = of_interpolated,
       .sensitivity = [](const Node&, size_t input) {
         return input > 0 ? Sensitivity::kFixedType : Sensitivity::kNone;
       }});
  constexpr auto kPositions = sensitive<Sensitivity::kExact, 1>;
  for (const char* domain : {"", kMicrosoftDomain}) {
    registry.add({"GridSample(2) align_corners mode padding_mode"},
                 {.infer = infer_grid_sample,
                  .signature = grid_sample_factors,
                  .workspace = grid_sample_workspace,
                  .magnitude = of_interpolated,
                  .sensitivity = kPositions},
                 domain);
  }
  registry.add(
      {"AffineGrid(2) align_corners"},
      {.infer = infer_affine_grid, .open = open_affine_grid, .sensitivity = sensitive<Sensitivity::kExact>});
  registry.add({"MaxRoiPool(2) pooled_shape spatial_scale",
                "RoiAlign(3) coordinate_transformation_mode mode output_height output_width sampling_ratio "
                "spatial_scale"},
               {.infer = infer_regions,
                .signature = region_factors,
                .magnitude = of_interpolated,
                .sensitivity = kPositions});
}

}  // namespace onnxfit
