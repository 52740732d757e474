// For every operator and every factor that it offers: stitched or folded tiles equal the whole, in ONNX
// Runtime.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <regex>

#include "analysis/inference.h"
#include "rewrite/shapes.h"
#include "runtime/session.h"
#include "support/models.h"
#include "tile/emit.h"
#include "tile/rolled.h"
#include "tile/trace.h"

namespace onnxfit {
namespace {

// The last node is the one under test; all that it reads is computed in tiles too. A, B and C are dynamic.
struct Case {
  const char* inputs;
  const char* body;
  int least_modes;
  int opset = 18;
  const char* outputs = "float y";
};

constexpr const char* kImage = "float[2,4,A,B] x";
constexpr const char* kBlock = "float[A,B,C] x";
constexpr const char* kConv = "float[2,4,A,B] x, float[6,4,3,3] w, float[6] b";
constexpr const char* kDeconv = "float[2,4,A,B] x, float[4,6,4,3] w, float[6] b";
constexpr const char* kChannels = "float[2,4,A,B] x, float[4] s, float[4] b";
constexpr const char* kTwoResults = "float y, int64 i";

// In a body, `[1, 2]` is a constant of int64, and `{1, 2}` one of float.
const std::vector<Case>& cases() {
  static const std::vector<Case> kCases = {
      {"float[A,1,C] x, float[B,1] z", "y = Sub(x, z)", 3},
      {"float[A,B] x, float[B] z", "c = Greater(x, z) y = Where(c, x, z)", 2},
      {kBlock, "y = Transpose<perm=[2,0,1]>(x)", 3},
      {kImage, "r = Reshape(x, [2, 2, -1]) y = Neg(r)", 4},
      {kImage, "t = Transpose<perm=[0,2,3,1]>(x) y = Flatten<axis=3>(t)", 3},
      {kBlock, "u = Unsqueeze(x, [1]) y = Expand(u, [3, 1, 1])", 4},
      {kBlock, "y = Tile(x, [1, 3, 2])", 3},
      {kImage, "y = DepthToSpace<blocksize=2, mode=\"CRD\">(x)", 3},
      {kImage, "t = Tile(x, [1, 1, 2, 2]) y = SpaceToDepth<blocksize=2>(t)", 3},
      {kBlock, "y = Slice(x, [1, -4], [-1, 1000], [0, 1])", 5},
      {kBlock, "y = Slice(x, [1, -1], [9223372036854775807, -9223372036854775807], [0, 1], [3, -2])", 4},
      {kImage, "y, i = Split<axis=1>(x, [1, 3])", 3, 18, "float y, float i"},
      {"float[A,B] x, float[2,B] z", "y = Concat<axis=0>(z, x, z)", 3},
      {"float[A,B] x, float[C,B] z", "y = Concat<axis=0>(x, z)", 2},
      {kBlock, "y = Pad(x, [2, 0, -1, 3, 0, 1])", 3},
      {kBlock, "y = Pad<mode=\"reflect\">(x, [3, 1, 0, 2, 4, 0])", 3},
      {kBlock, "y = Pad<mode=\"edge\">(x, [3, 0, 0, 0, 7, 0])", 3},
      {kConv, "y = Conv<pads=[1,1,1,1]>(x, w, b)", 5},
      {kConv, "y = Conv<pads=[0,3,2,1], strides=[2,3], dilations=[2,1]>(x, w, b)", 5},
      {kConv, "y = Conv<auto_pad=\"SAME_LOWER\", strides=[2,1]>(x, w)", 5},
      {kConv, "y = Conv<auto_pad=\"SAME_UPPER\", strides=[3,2]>(x, w)", 5},
      {"float[1,4,A] x, float[8,1,5] w", "y = Conv<group=4, pads=[4,0]>(x, w)", 1},
      {"float[2,4,A,B] x, float[4,1,3,2] w, float[4] b", "y = Conv<group=4, pads=[1,0,1,1]>(x, w, b)", 4},
      {"float[2,4,A] x, float[4,1,4] w, float[4] b", "y = ConvTranspose<group=4, strides=[2]>(x, w, b)", 3},
      {"float[1,2,A,B,C] x, float[3,2,3,2,1] w", "y = Conv<auto_pad=\"VALID\">(x, w)", 5},
      {kDeconv, "y = ConvTranspose<strides=[2,3], pads=[1,0,2,1], output_padding=[1,2]>(x, w, b)", 5},
      {kDeconv, "y = ConvTranspose<strides=[5,1], dilations=[1,2]>(x, w, b)", 5},
      {kDeconv, "y = ConvTranspose<strides=[2,2], auto_pad=\"SAME_UPPER\">(x, w)", 5},
      {kImage, "y = MaxPool<kernel_shape=[3,2], strides=[2,2], pads=[1,0,1,0], ceil_mode=1>(x)", 4},
      {kImage, "y = AveragePool<kernel_shape=[3,4], strides=[1,3], pads=[1,2,1,1]>(x)", 4},
      {kImage,
       "y = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], count_include_pad=1, "
       "ceil_mode=1>(x)",
       4},
      {kImage, "y = LpPool<kernel_shape=[2,2]>(x)", 4},
      {"float[2,A,B,2] x", "y = LRN<size=3, alpha=0.5>(x)", 4},
      {kImage, "y = Resize<mode=\"nearest\">(x, , {1, 1, 3, 0.5})", 4},
      {kImage, "y = Resize<mode=\"linear\">(x, , {1, 1, 2, 0.25})", 4},
      {kImage, "y = Resize<mode=\"cubic\">(x, , {1, 1, 4, 0.5})", 4},
      {kImage, "y = Resize<mode=\"linear\", antialias=1>(x, , {1, 1, 0.5, 0.25})", 4},
      {kImage,
       "y = Resize<mode=\"linear\", coordinate_transformation_mode=\"align_corners\">(x, , {1, 1, 2, 1.5})",
       4},
      {kImage,
       "y = Resize<mode=\"linear\", coordinate_transformation_mode=\"pytorch_half_pixel\">(x, , , [2, 4, 19, "
       "11])",
       4},
      {kImage,
       "y = Resize<nearest_mode=\"floor\", coordinate_transformation_mode=\"asymmetric\">(x, , {1, 1, 2, "
       "1.25})",
       4},
      {"float[A,3,5,4] x, float[A,B,C,2] g", "y = GridSample(x, g)", 4},
      {"float[A,1,B,3] x, float[2,3,C] z", "y = MatMul(x, z)", 5},
      {"float[A,B] x", "t = Transpose(x) y = MatMul(x, t)", 3},
      {"float[B,A] x, float[C,B] z, float[C] b", "y = Gemm<transA=1, transB=1, alpha=0.5, beta=2.0>(x, z, b)",
       3},
      {"float[2,A,B] x, float[C,B,2] z", "y = Einsum<equation=\"bij,kjb->kbi\">(x, z)", 4},
      {kBlock, "y = ReduceSum<keepdims=0>(x, [0, 2])", 3},
      {kBlock, "y = ReduceMean(x, [1])", 3},
      {kBlock, "y = ReduceMean<axes=[0,1], keepdims=0>(x)", 3, 11},
      {kBlock, "y = ReduceMax(x)", 3},
      {kBlock, "y = ReduceMin(x, [-1])", 3},
      {kBlock, "s = Sign(x) y = ReduceProd(s, [0])", 3},
      {kBlock, "y = ReduceL1(x, [0])", 3},
      {kBlock, "y = ReduceL2(x, [0])", 3},
      {kBlock, "y = ReduceSumSquare(x, [0])", 3},
      {kBlock, "e = Exp(x) y = ReduceLogSum(e, [0])", 3},
      {kBlock, "y = ReduceLogSumExp<keepdims=0>(x, [1])", 3},
      {kImage, "y = GlobalAveragePool(x)", 4},
      {kImage, "y = GlobalMaxPool(x)", 4},
      {kBlock, "y = ArgMax<axis=1, keepdims=0>(x)", 3, 18, "int64 y"},
      {kBlock, "y = ArgMin<axis=0, select_last_index=1>(x)", 3, 18, "int64 y"},
      {kBlock, "y, i = TopK<axis=1>(x, [5])", 3, 18, kTwoResults},
      {kBlock, "y, i = TopK<largest=0>(x, [2])", 3, 11, kTwoResults},
      {kBlock, "a = Constant<value_int=1>() y = CumSum(x, a)", 2},
      {kBlock, "y = Softmax<axis=1>(x)", 3},
      {kBlock, "y = Softmax(x)", 3, 11},
      {kBlock, "y = LogSoftmax(x)", 3},
      {kBlock, "r = Relu(x) p = Pad(r, [0, 0, 0, 0, 0, 1], {1}) l = Log(p) y = Softmax(l)", 3},
      {kBlock, "y = Hardmax(x)", 2},
      {kChannels, "y = InstanceNormalization(x, s, b)", 4},
      {kChannels, "y = GroupNormalization<num_groups=2>(x, s, b)", 3, 21},
      {"float[2,4,A,B] x, float[2] s, float[2] b",
       "r = Reshape(x, [0, 2, -1]) y = InstanceNormalization(r, s, b)", 5},
      {"float[A,B,C] x, float[B,C] s, float[B,C] b", "y = LayerNormalization<axis=1>(x, s, b)", 3},
      {"float[A,B,C] x, float[C] s", "y = RMSNormalization(x, s)", 3, 23},
      {kChannels, "y = BatchNormalization(x, s, b, b, {1, 2, 3, 4})", 4},
      {kBlock, "y = LpNormalization<axis=1>(x)", 2},
      {"float[A,5,B] x, int64[C,2] i", "y = Gather<axis=1>(x, i)", 4},
      {"float[A,5,B] x, int64[A,C,B] i", "y = GatherElements<axis=1>(x, i)", 3},
      {"float[5,5,B] x, int64[A,C,2] i", "y = GatherND(x, i)", 3},
      {"float[A,5] x, int64[A,B] i, float[A,B] u", "y = ScatterElements<axis=1, reduction=\"add\">(x, i, u)",
       1},
      {"float[5,B] x, int64[A,1] i, float[A,B] u", "y = ScatterND<reduction=\"add\">(x, i, u)", 1},
      {"int64[A,B] i", "y = OneHot<axis=1>(i, [5], {0, 1})", 2},
      {kBlock, "k = Constant<value_int=-1>() y = Trilu(x, k)", 3},
      {kBlock, "s = Shape(x) c = ConstantOfShape<value=float[1] {2}>(s) y = Trilu<upper=0>(c)", 3},
      {"float[A,B] x", "y = EyeLike<k=2>(x)", 2},
      {"float[A] x",
       "n = Size(x) a = Constant<value_int=-9>() d = Constant<value_int=2>() y = Range(a, n, d)", 1, 18,
       "int64 y"},
      {kImage, "q = QuantizeLinear(x, {1, 2, 3, 4}) y = DequantizeLinear(q, {4, 3, 2, 1})", 4},
      {"float[B,A,3] x, float[1,6,3] w, float[1,6,2] r", "y = GRU<hidden_size=2>(x, w, r)", 1},
      {"float[2,2,A,8] q, float[2,2,B,8] k, float[A,B] m", "y = Attention(q, k, k, m)", 2, 23},
  };
  return kCases;
}

using Sizes = std::map<char, int64_t>;
// Prime, so that tiles are uneven; the least leaves some of seven tiles with nothing to own.
const Sizes kLeast = {{'A', 5}, {'B', 5}, {'C', 5}};
const Sizes kOdd = {{'A', 23}, {'B', 19}, {'C', 13}};
const Sizes kMost = {{'A', 32}, {'B', 30}, {'C', 16}};

std::string model_text(const Case& one, const Sizes* fixed) {
  std::string inputs = one.inputs;
  for (const auto& [name, size] : fixed != nullptr ? *fixed : Sizes()) {
    inputs = std::regex_replace(inputs, std::regex(std::string(1, name)), std::to_string(size));
  }
  std::string body = one.body;
  std::string constants;
  const std::regex literal(R"(, ([\[{])([-0-9., ]+)[\]}](?=[,)]))");
  for (std::smatch found; std::regex_search(body, found, literal);) {
    const std::string name = fmt::format("k{}", constants.size());
    const std::string numbers = found[2];
    constants +=
        fmt::format("{} = Constant<value={}[{}] {{{}}}>() ", name, found[1] == "[" ? "int64" : "float",
                    std::ranges::count(numbers, ',') + 1, numbers);
    body = fmt::format("{}, {}{}", found.prefix().str(), name, found.suffix().str());
  }
  return fmt::format("g ({}) => ({}) {{ {} {} }}", inputs,
                     std::regex_replace(one.outputs, std::regex(R"((float|int64) )"), "$1[] "), constants,
                     body);
}

Dims dims_at(const Value& input, const Sizes& sizes) {
  Dims dims;
  for (const Declaration::Dim& dim :
       input.declaration.value_or(Declaration()).dims.value_or(std::vector<Declaration::Dim>())) {
    dims.push_back(dim.size >= 0 ? dim.size : sizes.at(dim.name[0]));
  }
  return dims;
}

// Small whole numbers give exact sums and many ties. The ramp gives each tile its own mean.
Arrays inputs_at(const Model& model, const Sizes& sizes) {
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): tests repeat
  Arrays inputs;
  for (const Value* input : model.graph().inputs) {
    const Array array =
        Array::uninitialized(input->declaration.value_or(Declaration()).type, dims_at(*input, sizes));
    for (int64_t i = 0; i < array.size(); ++i) {
      const int64_t ramp = is_floating(array.type) ? 3 * i / array.size() - 3 : 0;
      array.set(i, static_cast<double>(static_cast<int64_t>(random() % 5) + ramp));
    }
    inputs[input->name] = array;
  }
  return inputs;
}

// False if the last node has no such mode.
bool tile(Model& model, size_t mode, int64_t tiles, bool in_loops) {
  Profile profile;
  for (const Value* input : model.graph().inputs) {
    profile.min[input->name] = dims_at(*input, kLeast);
    profile.max[input->name] = profile.opt[input->name] = dims_at(*input, kMost);
  }
  Domain domain = infer(model, profile);
  detach_shapes(model, domain);
  Survey survey(model.graph(), domain);
  const int last = static_cast<int>(model.graph().nodes.size()) - 1;
  Plan plan{std::vector(last + 1, Storage::kWhole)};
  for (int position = 0; position <= last; ++position) {
    survey.find_cuts(position);
    if (position < last && !survey.node(position).output()->fact.contents)
      plan.storage[position] = Storage::kVirtual;
  }
  if (mode >= survey.modes(last).size()) return false;
  const Transfer& transfer = survey.modes(last)[mode];
  std::vector roles = {transfer.factor.kind == Factor::Kind::kReduce ? Step::Role::kFold
                                                                     : Step::Role::kStitch};
  if (transfer.factor.kind == Factor::Kind::kNormalize) roles.insert(roles.begin(), Step::Role::kStatistics);
  RegionPlan& region = plan.regions.emplace_back();
  for (const Step::Role role : roles) {
    const std::vector<Sink> sinks = {{last, &transfer, role}};
    Traced traced = Tracer(survey, plan, false).trace(sinks).value();
    for (; !traced.obstacles.empty(); traced = Tracer(survey, plan, false).trace(sinks).value()) {
      for (const Obstacle& obstacle : traced.obstacles)
        std::fill_n(plan.storage.begin(), survey.position(obstacle.value) + 1, Storage::kWhole);
    }
    traced.pass.position = last;
    traced.pass.tiles = std::min(tiles, domain.ranges().upper(traced.pass.units));
    traced.pass.is_loop = in_loops && can_roll(traced.pass, survey, 8);
    region.passes.push_back(traced.pass);
  }
  emit_plan(model, model.graph(), survey, plan, ignore_progress);
  remove_unused(model.graph());
  return true;
}

void expect_close(const Arrays& expected, const Arrays& actual) {
  for (const auto& [name, want] : expected) {
    const Array& got = actual.at(name);
    ASSERT_EQ(got.dims, want.dims);
    for (int64_t i = 0; i < want.size(); ++i)
      ASSERT_NEAR(got.at(i), want.at(i), 2e-5 * (1 + std::abs(want.at(i)))) << name << " at " << i;
  }
}

class Cuts : public testing::TestWithParam<std::tuple<size_t, bool>> {};

TEST_P(Cuts, TilesEqualTheWhole) {
  const auto [index, in_loops] = GetParam();
  const Case& one = cases()[index];
  int loops = 0;
  for (const bool is_static : {false, true}) {
    const std::string text = model_text(one, is_static ? &kOdd : nullptr);
    const Model original = model_from_text(text, one.opset);
    Session whole(original, {});
    int mode = 0;
    for (Model model = model_from_text(text, one.opset); tile(model, mode, is_static ? 3 : 7, in_loops);
         model = model_from_text(text, one.opset)) {
      SCOPED_TRACE(fmt::format("mode {} of {}", mode++, text));
      loops += all_graphs(model.graph()).size() > 1 ? 1 : 0;
      Session tiled(model, {});
      for (const Sizes& sizes : is_static ? std::vector{kOdd} : std::vector{kLeast, kOdd, kMost}) {
        const Arrays inputs = inputs_at(original, sizes);
        expect_close(whole.run(inputs), tiled.run(inputs));
      }
    }
    EXPECT_GE(mode, is_static ? 1 : one.least_modes) << text;
  }
  EXPECT_EQ(loops > 0, in_loops);
}

INSTANTIATE_TEST_SUITE_P(EveryOperator, Cuts,
                         testing::Combine(testing::Range<size_t>(0, cases().size()), testing::Bool()));

}  // namespace
}  // namespace onnxfit
