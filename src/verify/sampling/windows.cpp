// Convolution, pooling and resampling.
//
// Along an axis these repeat: each block of `in` inputs gives `out` outputs. Whole blocks that no wanted
// output can see are dropped from the input, and the unchanged node runs on the rest. Its padding then falls
// on the true borders or on outputs that nobody wants, so no padding is worked out here.
#include <algorithm>
#include <numeric>

#include "support/arithmetic.h"
#include "verify/sampling/step.h"

namespace onnxfit {
namespace {

struct Period {
  int64_t in = 1, out = 1;
  int64_t before = 0, after = 0;  // inputs that a block's outputs may see, outside the block
};

struct Compacted {
  AxisPicks inputs;
  AxisPicks positions;  // of the wanted outputs, in the result of the compacted input
  int64_t outputs;
};

Compacted compact(const Period& period, int64_t in_extent, int64_t out_extent, const AxisPicks& wanted) {
  const int64_t last_block = (in_extent - 1) / period.in;
  if (last_block == 0 || wanted.size() == out_extent)
    return {AxisPicks::run(0, in_extent), wanted, out_extent};
  std::vector<int64_t> blocks;
  const auto keep = [&](int64_t from, int64_t to) {
    from = std::max(std::min(from, last_block), blocks.empty() ? 0 : blocks.back() + 1);
    for (int64_t block = from; block <= std::min(to, last_block); ++block) blocks.push_back(block);
  };
  for (int64_t at = 0; at < wanted.size(); ++at) {
    const int64_t block = wanted[at] / period.out;
    keep(block - ceil_div(period.before, period.in), block + ceil_div(period.after, period.in));
  }
  // Automatic padding and ceil_mode depend on the remainder.
  if (in_extent % period.in != 0) keep(last_block, last_block);
  std::vector<int64_t> inputs;
  for (const int64_t block : blocks) {
    for (int64_t i = block * period.in; i < std::min((block + 1) * period.in, in_extent); ++i)
      inputs.push_back(i);
  }
  const AxisPicks kept(blocks);
  const AxisPicks positions = wanted.map([&](int64_t index) {
    const int64_t block = std::min(index / period.out, last_block);
    return index - (block - kept.position_of(block)) * period.out;
  });
  return {AxisPicks(std::move(inputs)), positions, out_extent - (last_block + 1 - kept.size()) * period.out};
}

Period whole_axis(int64_t extent) { return {.in = extent}; }

std::vector<Period> sliding(const Request& request, const Dims& in) {
  const Node& node = request.node;
  const size_t count = in.size() - 2;
  Dims kernel = node.get<Dims>("kernel_shape");
  if (node.input(1) != nullptr) {
    const Dims weights = request.input_dims(1);
    kernel.assign(weights.begin() + 2, weights.end());
  }
  const Dims strides = node.get<Dims>("strides", Dims(count, 1));
  const Dims dilations = node.get<Dims>("dilations", Dims(count, 1));
  const Dims pads = node.get<Dims>("pads", Dims(2 * count, 0));
  const bool automatic = node.get<std::string>("auto_pad").starts_with("SAME");
  std::vector<Period> periods = {{}, node.input(1) != nullptr ? whole_axis(in[1]) : Period{}};
  for (size_t i = 0; i < count; ++i) {
    const int64_t reach = (kernel[i] - 1) * dilations[i];
    if (node.find<Dims>("output_shape") != nullptr || std::max(pads[i], pads[count + i]) > reach) {
      periods.push_back(whole_axis(in[i + 2]));
    } else if (node.is("ConvTranspose")) {
      periods.push_back({1, strides[i], reach / strides[i] + 1, reach / strides[i] + 1});
    } else {
      // Automatic padding is negative where the stride passes the kernel.
      const int64_t after = automatic ? reach + strides[i] : reach - pads[i] - (strides[i] - 1);
      periods.push_back({strides[i], 1, automatic ? reach : pads[i], std::max<int64_t>(after, 0)});
    }
  }
  return periods;
}

// Empty if the node's coordinates do not repeat.
std::vector<Period> resampling(const Request& request, const Dims& in, const Dims& out) {
  const Node& node = request.node;
  const auto transform = node.get<std::string>("coordinate_transformation_mode");
  if (node.find<Dims>("axes") != nullptr || transform == "tf_crop_and_resize" ||
      node.get<std::string>("keep_aspect_ratio_policy", "stretch") != "stretch") {
    return {};
  }
  const Value* scales = node.input(3) != nullptr ? nullptr : node.inputs.back();
  const Array factors =
      node.inputs.size() > 1 && scales != nullptr ? request.context.small_value(scales) : Array{};
  std::vector<Period> periods;
  for (size_t axis = 0; axis < in.size(); ++axis) {
    const int64_t common = std::gcd(in[axis], out[axis]);
    const int64_t reach = 2 * ceil_div(in[axis], out[axis]) + 1;
    const double ratio = static_cast<double>(out[axis]) / static_cast<double>(in[axis]);
    const bool exact = !factors.storage || factors.at(static_cast<int64_t>(axis)) == ratio;
    // Other ratios are rounded, so that a tie between two nearest inputs may go either way.
    const bool dyadic = std::has_single_bit(static_cast<uint64_t>(out[axis] / common)) ||
                        common == in[axis] || node.get<std::string>("mode", "nearest") != "nearest";
    if (exact && in[axis] == out[axis]) {
      periods.emplace_back();
    } else if (exact && dyadic && transform != "align_corners") {
      periods.push_back({in[axis] / common, out[axis] / common, reach, reach});
    } else {
      periods.push_back(whole_axis(in[axis]));
    }
  }
  return periods;
}

std::vector<Period> periods_of(const Request& request) {
  const Node& node = request.node;
  if (node.is("Conv") || node.is("ConvTranspose") || node.is("AveragePool") || node.is("LpPool") ||
      (node.is("MaxPool") && request.result == node.output())) {
    return sliding(request, request.input_dims(0));
  }
  if (node.is("Resize") || node.is("Upsample")) {
    return resampling(request, request.input_dims(0), request.context.dims(request.result));
  }
  if (node.is("DepthToSpace") || node.is("SpaceToDepth")) {
    const auto block = node.get<int64_t>("blocksize");
    const Period period = node.is("DepthToSpace") ? Period{1, block} : Period{block, 1};
    return {{}, whole_axis(request.input_dims(0)[1]), period, period};
  }
  return {};
}

}  // namespace

std::optional<SampleStep> window_step(const Request& request) {
  const std::vector<Period> periods = periods_of(request);
  if (periods.empty()) return std::nullopt;
  const Node& node = request.node;
  const Dims in = request.input_dims(0);
  Dims out = request.context.dims(request.result);
  SampleStep step{.needs = {Picks{}}};
  for (size_t i = 1; i < node.inputs.size(); ++i) {
    step.needs.push_back(node.input(i) != nullptr ? std::optional(whole(request.input_dims(i)))
                                                  : std::nullopt);
  }
  Picks positions;
  for (size_t axis = 0; axis < in.size(); ++axis) {
    const Compacted compacted = compact(periods[axis], in[axis], out[axis], request.selection[axis]);
    step.needs[0]->push_back(compacted.inputs);
    positions.push_back(compacted.positions);
    out[axis] = compacted.outputs;
  }
  step.scratch = element_count(out);
  step.compute = [=, &context = request.context, result = request.result](std::vector<Array>& inputs) {
    if (result->producer->is("Resize") && inputs.size() > 3 && inputs[3].storage)
      inputs[3] = Array::of_integers(out);
    const Array computed = context.run(result, inputs);
    if (computed.dims != out)
      throw CannotSample(result->producer->describe() + " does not repeat as expected");
    return take(computed, whole(out), positions);
  };
  return step;
}

}  // namespace onnxfit
