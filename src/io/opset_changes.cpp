#include "io/opset_changes.h"

#include <fmt/format.h>
#include <onnx/defs/attr_proto_util.h>

#include <algorithm>

namespace onnxfit {
namespace {

using Site = UpgradeSite;

void set_integer(Site& site, const std::string& name, int64_t value) {
  site.set(onnx::MakeAttribute(name, value));
}

void set_string(Site& site, const std::string& name, const std::string& value) {
  site.set(onnx::MakeAttribute(name, value));
}

std::string mode_of(const Site& site, const std::string& otherwise) {
  const onnx::AttributeProto* mode = site.find("mode");
  return mode != nullptr ? mode->s() : otherwise;
}

void list_to_input(Site& site, std::string_view attribute, int input) {
  if (const auto list = site.take(attribute))
    site.set_input(input, site.integers({list->ints().begin(), list->ints().end()}));
}

void axes_to_input(Site& site) {
  // An empty attribute meant the same as none.
  if (const auto* axes = site.find("axes"); axes != nullptr && axes->ints().empty()) site.take("axes");
  list_to_input(site, "axes", 1);
}

// The second operand used to be aligned at `axis`, not at the end.
void align_broadcast(Site& site) {
  const auto broadcast = site.take("broadcast");
  const auto axis = site.take("axis");
  if (!broadcast || broadcast->i() == 0 || !axis || site.rank(1) == 0) return;
  const int64_t first = axis->i() < 0 ? axis->i() + site.rank(0) : axis->i();
  if (first < 0 || first > site.rank(0) - site.rank(1)) {
    site.refuse(
        fmt::format("cannot put {} dimensions at axis {} of {}", site.rank(1), axis->i(), site.rank(0)));
  }
  if (const int missing = site.rank(0) - site.rank(1) - static_cast<int>(first); missing > 0)
    site.set_input(1, site.unsqueezed(site.node.input(1), site.rank(1), missing));
}

// A vector of slopes used to run along the channels.
void align_slopes(Site& site) {
  if (site.rank(1) == 1 && site.rank(0) > 2)
    site.set_input(1, site.unsqueezed(site.node.input(1), 1, site.rank(0) - 2));
}

void drop_gemm_broadcast(Site& site) {
  site.take("broadcast");
  for (const int input : {0, 1}) {
    if (const int rank = site.old.rank(site.node.input(input)).value_or(2); rank != 2) {
      throw std::runtime_error(
          fmt::format("Gemm needs a matrix, but '{}' has {} dimensions", site.node.input(input), rank));
    }
  }
}

void drop_test_flag(Site& site) {
  if (const auto flag = site.take("is_test"); flag && flag->i() == 0) site.refuse("is in training mode");
}

void drop_spatial_flag(Site& site) {
  if (const auto flag = site.take("spatial"); flag && flag->i() == 0)
    site.refuse("has statistics for each position");
}

// Its type was the operand's, and is now bool.
void drop_mask(Site& site) {
  if (site.node.output_size() < 2) return;
  if (!site.node.output(1).empty() && site.old.is_read(site.node.output(1)))
    site.refuse("has a mask that is used, and whose type changed in opset 10");
  site.node.mutable_output()->RemoveLast();
}

void require_inference_mode(Site& site) {
  auto& outputs = *site.node.mutable_output();
  while (outputs.size() > 1 && outputs.rbegin()->empty()) outputs.RemoveLast();
  if (outputs.size() > 1) site.refuse("is in training mode");
}

void list_scales(Site& site) {
  const auto height = site.take("height_scale");
  const auto width = site.take("width_scale");
  if (!height || !width) site.refuse("lacks its scales");
  site.set(onnx::MakeAttribute("scales", std::vector<float>{1, 1, height->f(), width->f()}));
  if (mode_of(site, "") == "bilinear") set_string(site, "mode", "linear");
}

void scales_to_input(Site& site) {
  if (const auto scales = site.take("scales"))
    site.set_input(1, site.floats({scales->floats().begin(), scales->floats().end()}));
}

void sample_as_before(Site& site) {
  set_string(site, "coordinate_transformation_mode", "asymmetric");
  if (mode_of(site, "nearest") == "nearest" && site.find("nearest_mode") == nullptr)
    set_string(site, "nearest_mode", "floor");
  const std::string scales = site.node.input(1);
  site.set_input(2, scales);
  site.set_input(1, site.floats({}));
}

void upsample_to_resize(Site& site) {
  site.node.set_op_type("Resize");
  if (mode_of(site, "nearest") == "nearest") set_string(site, "nearest_mode", "floor");  // it only enlarges
}

void round_coordinates(onnx::NodeProto& resize, const std::string& direction) {
  *resize.add_attribute() = onnx::MakeAttribute("coordinate_transformation_mode", std::string("asymmetric"));
  *resize.add_attribute() = onnx::MakeAttribute("nearest_mode", direction);
}

// ONNX Runtime makes a copy of a Resize that keeps every length, as one by scales under 1.5 may. So the node
// doubles an axis too, and another halves it again.
void double_one_axis(Site& site, std::vector<float>& scales, size_t axis) {
  std::vector<float> halving(scales.size(), 1);
  scales[axis] = 2;
  halving[axis] = 0.5;
  round_coordinates(site.add_after("Resize", {site.floats({}), site.floats(halving)}), "floor");
}

// In opset 10, a nearest Resize rounds down along the axes that grow, and up along those that shrink.
// Later ones round one way, so it takes two of them unless the scales are known to be of one kind.
void split_nearest(Site& site) {
  if (mode_of(site, "nearest") != "nearest" || site.find("nearest_mode") != nullptr) return;
  const std::string scales = site.node.input(1);
  std::string down;
  if (const auto known = site.old.floats(scales)) {
    const auto [least, most] = std::ranges::minmax(*known);
    if (least >= 1) return;
    if (most <= 1) return set_string(site, "nearest_mode", "ceil");
    std::vector<float> shrinking = *known;
    std::vector<float> growing = *known;
    for (float& scale : shrinking) scale = std::min(scale, 1.0F);
    for (float& scale : growing) scale = std::max(scale, 1.0F);
    if (most < 1.5) double_one_axis(site, growing, std::ranges::min_element(*known) - known->begin());
    down = site.floats(shrinking);
    site.set_input(1, site.floats(growing));
  } else {
    const std::string one = site.real(DataType::kFloat, 1);
    down = site.add_before("Min", {scales, one}).output(0);
    site.set_input(1, site.add_before("Max", {scales, one}).output(0));
  }
  onnx::NodeProto& shrunk = site.add_before("Resize", {site.node.input(0), site.floats({}), down});
  round_coordinates(shrunk, "ceil");
  site.set_input(0, shrunk.output(0));
}

void require_known_coordinates(Site& site) {
  const auto* mode = site.find("coordinate_transformation_mode");
  if (mode != nullptr && mode->s() == "tf_half_pixel_for_nn")
    site.refuse("uses tf_half_pixel_for_nn, which opset 13 dropped");
}

void slice_bounds_to_inputs(Site& site) {
  list_to_input(site, "starts", 1);
  list_to_input(site, "ends", 2);
  list_to_input(site, "axes", 3);
}

void count_to_input(Site& site) {
  if (const auto count = site.take("k")) site.set_input(1, site.integers({count->i()}));
}

void clip_bounds_to_inputs(Site& site) {
  if (const auto least = site.take("min")) site.set_input(1, site.like_operand(least->f()));
  if (const auto most = site.take("max")) site.set_input(2, site.like_operand(most->f()));
}

void pads_to_inputs(Site& site) {
  list_to_input(site, "pads", 1);
  const auto value = site.take("value");
  if (value && value->f() != 0 && mode_of(site, "constant") == "constant")
    site.set_input(2, site.like_operand(value->f()));
}

void ratio_to_input(Site& site) {
  if (const auto ratio = site.take("ratio")) site.set_input(1, site.real(DataType::kFloat, ratio->f()));
}

// The operator used to work on all axes from `axis` on, as one.
void flatten_from_axis(Site& site) {
  const auto given = site.take("axis");
  const int64_t axis = given ? given->i() : 1;
  const std::string operand = site.node.input(0);
  set_integer(site, "axis", -1);
  if (axis == -1 || (axis >= 0 && site.old.rank(operand).value_or(0) - 1 == axis)) return;
  onnx::NodeProto& flat = site.add_before("Flatten", {operand});
  *flat.add_attribute() = onnx::MakeAttribute("axis", axis);
  site.set_input(0, flat.output(0));
  onnx::NodeProto& restored = site.add_after("Reshape", {site.add_before("Shape", {operand}).output(0)});
  if (site.to_opset >= 14) *restored.add_attribute() = onnx::MakeAttribute("allowzero", int64_t{1});
}

void count_outputs(Site& site) {
  if (site.node.input_size() > 1 && !site.node.input(1).empty()) return;
  if (site.node.input_size() > 1) site.node.mutable_input()->RemoveLast();
  set_integer(site, "num_outputs", site.node.output_size());
}

void axis_to_input(Site& site) {
  const auto axis = site.take("axis");
  site.set_input(2, site.integer(axis ? axis->i() : 1));
}

void rename_interpolation(Site& site) {
  const std::string mode = mode_of(site, "");
  if (mode == "bilinear" || mode == "bicubic") set_string(site, "mode", mode.substr(2));
}

}  // namespace

std::span<const OpsetChange> opset_changes() {
  static const std::vector<OpsetChange> kChanges = {
      {4,
       {"Concat"},
       [](Site& site) {
         if (site.find("axis") == nullptr) set_integer(site, "axis", 1);
       }},
      {5, {"Reshape"}, [](Site& site) { list_to_input(site, "shape", 1); }},
      {7,
       {"Add", "And", "Div", "Equal", "Greater", "Less", "Mul", "Or", "Pow", "Sub", "Xor"},
       align_broadcast},
      {7, {"PRelu"}, align_slopes},
      {7, {"Gemm"}, drop_gemm_broadcast},
      {7, {"BatchNormalization", "Dropout"}, drop_test_flag},
      {7, {"GRU", "LSTM", "RNN"}, [](Site& site) { site.refuse("transposes its weights since opset 7"); }},
      {7, {"Upsample"}, list_scales},
      {9, {"BatchNormalization"}, drop_spatial_flag},
      {9, {"Scan"}, [](Site& site) { site.refuse("has a batch axis, which opset 9 dropped"); }},
      {9, {"Upsample"}, scales_to_input},
      {10, {"Dropout"}, drop_mask},
      {10, {"Slice"}, slice_bounds_to_inputs},
      {10, {"TopK"}, count_to_input},
      {10, {"Upsample"}, upsample_to_resize},
      {11, {"Clip"}, clip_bounds_to_inputs},
      {11, {"Pad"}, pads_to_inputs},
      {11, {"Resize"}, split_nearest},
      {11, {"Resize"}, sample_as_before},
      {11, {"Scatter"}, [](Site& site) { site.node.set_op_type("ScatterElements"); }},
      {12, {"Dropout"}, ratio_to_input},
      {13, {"Hardmax", "LogSoftmax", "Softmax"}, flatten_from_axis},
      {13, {"ReduceSum", "Squeeze"}, axes_to_input},
      {13, {"Resize"}, require_known_coordinates},
      {13, {"Split"}, [](Site& site) { list_to_input(site, "split", 1); }},
      {13, {"Unsqueeze"}, [](Site& site) { list_to_input(site, "axes", 1); }},
      {14, {"BatchNormalization"}, require_inference_mode},
      {16,
       {"RoiAlign"},
       [](Site& site) { set_string(site, "coordinate_transformation_mode", "output_half_pixel"); }},
      {18,
       {"ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMax", "ReduceMean", "ReduceMin",
        "ReduceProd", "ReduceSumSquare"},
       axes_to_input},
      {18, {"Split"}, count_outputs},
      {20, {"DFT"}, axis_to_input},
      {20, {"GridSample"}, rename_interpolation},
      {21,
       {"GroupNormalization"},
       [](Site& site) { site.refuse("has a scale for each group, not for each channel"); }},
  };
  return kChanges;
}

}  // namespace onnxfit
