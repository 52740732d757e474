#include "io/read.h"

#include <gmock/gmock.h>

#include "io/write.h"
#include "support/error.h"
#include "support/models.h"

namespace onnxfit {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Optional;
using testing::ThrowsMessage;

std::vector<std::string> ops_of(const Model& model) {
  std::vector<std::string> ops;
  for (const Node* node : model.graph().nodes) ops.push_back(node->op);
  return ops;
}

void expect_refusal(const std::string& text, const std::string& cause) {
  EXPECT_THAT([&] { model_from_text(text); }, ThrowsMessage<InputError>(HasSubstr(cause)));
}

TEST(Read, SortsNodesAndTurnsConstantsIntoInitializers) {
  Model model = model_from_text(R"(g (float[N] x) => (float[N] y) {
    y = Reshape(r, s)
    r = Relu(x)
    s = Constant<value_ints = [-1]>()
  })");
  EXPECT_THAT(ops_of(model), ElementsAre("Relu", "Reshape"));
  EXPECT_THAT(value_named(model, "s").initializer.value().integers(), Optional(ElementsAre(-1)));
}

TEST(Read, SortsByWhatSubgraphsCaptureAndKeepsOuterNames) {
  Model model = model_from_text(R"(g (float[2] x, bool c) => (float[2] t) {
    y = If(c) <then_branch = a () => (float[2] t) { t = Neg(r) }, else_branch = b () => (float[2] t) { t = Abs(r) }>
    r = Relu(x)
    t = Exp(y)
  })");
  EXPECT_THAT(ops_of(model), ElementsAre("Relu", "If", "Exp"));
  EXPECT_EQ(value_named(model, "t").producer->op, "Exp");
}

TEST(Read, InlinesFunctionsWithTheirDefaultAttributes) {
  const Model model = model_from_text(R"(<ir_version: 10, opset_import: ["": 17, "local": 1]>
    g (float[2] x) => (float[2] y) { a = local.F(x)  y = local.F<slope = 0.25>(a) }
    <domain: "local", opset_import: ["": 16]>
    F <slope: float = 0.5> (p) => (q) { q = LeakyRelu<alpha: float = @slope>(p) })");
  ASSERT_THAT(ops_of(model), ElementsAre("LeakyRelu", "LeakyRelu"));
  EXPECT_EQ(model.graph().nodes[0]->get<float>("alpha"), 0.5F);
  EXPECT_EQ(model.graph().nodes[1]->get<float>("alpha"), 0.25F);
  EXPECT_EQ(model.opset("local"), 0);
}

TEST(Read, UpgradesOldOpsets) {
  const Model model = model_from_text(R"(<ir_version: 3, opset_import: ["": 9]>
    g (float[4] x, float[2] w) => (float[2] y) <float[2] w = {1, 2}> {
      s = Slice<starts = [1], ends = [3]>(x)
      y = Add(s, w)
    })");
  EXPECT_EQ(model.opset(), 11);
  EXPECT_EQ(model.graph().inputs.size(), 1);
  EXPECT_THAT(model.graph().nodes[0]->input(2)->initializer.value().integers(), Optional(ElementsAre(3)));
}

TEST(Read, NamesWhatIsWrongWithAGraph) {
  expect_refusal("g (float x) => (float y) { y = Neg(a)  a = Add(x, b)  b = Abs(a) }", "cycle: Add 'a'");
  expect_refusal("g (float x) => (float y) { y = Add(x, z) }", "reads 'z', which is undefined");
  expect_refusal("g (float x) => (float y) { z = Neg(x) }", "output 'y' is undefined");
  expect_refusal("g (float x) => (float y) { y = Neg(x)  y = Abs(x) }", "'y' is defined twice");
  expect_refusal("g (float x) => (float y) { y = Add(x) }", "Add 'y' cannot have 1 inputs");
  expect_refusal("g (float x) => (float y) { y = Cast(x) }", "attribute 'to'");
  expect_refusal(R"(<ir_version: 10, opset_import: ["": 17, "local": 1]>
    g (float x) => (float y) { y = local.F(x) }
    <domain: "local", opset_import: ["local": 1]> F (p) => (q) { q = local.F(p) })",
                 "call themselves");
}

TEST(Read, RefusesEveryTruncationOfAModel) {
  const std::string whole = serialized_from_text(R"(<ir_version: 8, opset_import: ["": 17]>
    g (float[2] x) => (float[2] y) <float[2] w = {1, 2}> { y = Add(x, w) })");
  for (size_t size = 0; size < whole.size(); ++size) {
    EXPECT_THROW(parse_model(whole.substr(0, size)), InputError) << size;
  }
}

}  // namespace
}  // namespace onnxfit
