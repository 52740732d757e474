// For every operator and every factor that it offers: stitched or folded tiles equal the whole, in ONNX
// Runtime.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "analysis/inference.h"
#include "compiler/cut_cases.h"
#include "compiler/forced_cut.h"
#include "ops/operator.h"
#include "runtime/libraries.h"
#include "runtime/session.h"
#include "support/models.h"

namespace onnxfit {
namespace {

// Prime, so that tiles are uneven; the least leaves some of seven tiles with nothing to own.
const Sizes kLeast = {{'A', 5}, {'B', 5}, {'C', 5}};
const Sizes kOdd = {{'A', 23}, {'B', 19}, {'C', 13}};
const Sizes kMost = {{'A', 32}, {'B', 30}, {'C', 16}};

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
      array.set(i, static_cast<double>(
                       static_cast<int64_t>(random() % (array.type == DataType::kBool ? 2 : 5)) + ramp));
    }
    inputs[input->name] = array;
  }
  return inputs;
}

Profile profile_of(const Model& model) {
  Profile profile;
  for (const Value* input : model.graph().inputs) {
    profile.min[input->name] = dims_at(*input, kLeast);
    profile.max[input->name] = profile.opt[input->name] = dims_at(*input, kMost);
  }
  return profile;
}

// Standard operators stand in for those that ONNX Runtime has only for CUDA, or no longer.
Session on_cpu(Model& model) {
  const auto stand_in = [](const Node& node, Builder& build) -> Values {
    if (node.is("Scatter")) return {build.op("ScatterElements", node.inputs, node.attributes)};
    if (node.op == "BiasAdd") return {build.op("Sum", node.inputs)};
    return has_trait(&node, Operator::kOnlyCuda) ? operator_of(node).decompose(node, build) : Values();
  };
  Domain domain = infer(model, profile_of(model));
  bool needs_kernels = false;
  for (Graph* graph : all_graphs(model.graph())) {
    replace_nodes(model, domain, *graph, stand_in);
    needs_kernels |= std::ranges::count(graph->nodes, kOnnxfitDomain, &Node::domain) > 0;
  }
  return {model, {.kernels = needs_kernels}};
}

void expect_close(const Arrays& expected, const Arrays& actual) {
  for (const auto& [name, want] : expected) {
    const Array& got = actual.at(name);
    ASSERT_EQ(got.dims, want.dims);
    for (int64_t i = 0; i < want.size(); ++i)
      ASSERT_NEAR(got.at(i), want.at(i), 2e-5 * (1 + std::abs(want.at(i)))) << name << " at " << i;
  }
}

enum class Form : uint8_t { kUnrolled, kStacked, kInSequences };

class Cuts : public testing::TestWithParam<std::tuple<size_t, Form>> {};

TEST_P(Cuts, TilesEqualTheWhole) {
  const auto [index, form] = GetParam();
  const bool in_loops = form != Form::kUnrolled;
  const Case& one = cut_cases()[index];
  int loops = 0;
  for (const bool is_static : {false, true}) {
    const std::string text = model_text(one, is_static ? &kOdd : nullptr);
    Model original = model_from_text(text);
    if (original.graph().nodes.back()->domain == kOnnxfitDomain && !kernels_library())
      GTEST_SKIP() << "built without the kernels";
    const Profile profile = profile_of(original);
    Session whole = on_cpu(original);
    int mode = 0;
    for (Model model = model_from_text(text);
         force_cut(model, profile, {mode, is_static ? 3 : 7, in_loops, form == Form::kInSequences});
         model = model_from_text(text)) {
      SCOPED_TRACE(fmt::format("mode {} of {}", mode++, text));
      loops += static_cast<int>(std::ranges::count(model.graph().nodes, "Loop", &Node::op));
      Session tiled = on_cpu(model);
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
                         testing::Combine(testing::Range<size_t>(0, cut_cases().size()),
                                          testing::Values(Form::kUnrolled, Form::kStacked,
                                                          Form::kInSequences)));

}  // namespace
}  // namespace onnxfit
