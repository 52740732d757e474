// The checks between passes find what they are meant to.
#include "analysis/check.h"

#include <gmock/gmock.h>

#include "analysis/inference.h"
#include "io/onnx_checker.h"
#include "ir/check.h"
#include "support/models.h"

namespace onnxfit {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr const char* kChain = "g (float[2, 3] x) => (float[2, 3] y) { a = Neg(x) y = Relu(a) }";

TEST(Checks, FindBrokenStructure) {
  const auto broken = [](const std::function<void(Model&, Graph&)>& change) {
    return [change] {
      Model model = model_from_text(kChain);
      change(model, model.graph());
      check_structure(model.graph());
    };
  };
  EXPECT_NO_THROW(broken([](Model&, Graph&) {})());
  EXPECT_THAT(broken([](Model&, Graph& graph) { std::swap(graph.nodes[0], graph.nodes[1]); }),
              ThrowsMessage<InternalError>(HasSubstr("reads 'a'")));
  EXPECT_THAT(broken([](Model&, Graph& graph) { graph.nodes.push_back(graph.nodes[0]); }),
              ThrowsMessage<InternalError>(HasSubstr("defined twice")));
  EXPECT_THAT(broken([](Model&, Graph& graph) { graph.nodes.pop_back(); }),
              ThrowsMessage<InternalError>(HasSubstr("output 'y'")));
  EXPECT_THAT(broken([](Model& model, Graph&) { value_named(model, "a").producer = nullptr; }),
              ThrowsMessage<InternalError>(HasSubstr("its producer")));
}

TEST(Checks, FindWrongFacts) {
  for (const Fact& wrong : {Fact{DataType::kFloat, Shape{2, 4}}, Fact{DataType::kFloat, Shape{6}},
                            Fact{DataType::kDouble, Shape{2, 3}}}) {
    Model model = model_from_text(kChain);
    const Domain domain = infer(model, {});
    check_facts(model, domain, {});
    value_named(model, "a").fact = wrong;
    EXPECT_THAT([&] { check_facts(model, domain, {}); },
                ThrowsMessage<InternalError>(HasSubstr("'a' is taken for")));
  }
}

TEST(Checks, OnnxFindsWrongTypesBehindWhatOnlyRuntimesKnow) {
  const auto fault = [](const std::string& type) {
    return onnx_checker_fault(*bytes_in_memory(serialized_from_text(
        "g (float[3] x, " + type +
        "[3] z) => (float[3] n, float[3] y) { n = SimplifiedLayerNormalization(x, x) y = Add(x, z) }")));
  };
  EXPECT_EQ(fault("float"), std::nullopt);
  EXPECT_THAT(fault("double"), testing::Optional(HasSubstr("inconsistent type")));
}

}  // namespace
}  // namespace onnxfit
