// The operators' rules against ONNX's own schemas: they know all that those have, and nothing beyond.
#include <gmock/gmock.h>
#include <onnx/defs/schema.h>

#include "analysis/inference.h"
#include "ops/operator.h"
#include "support/models.h"

namespace onnxfit {
namespace {

constexpr int kLeastOpset = 11;  // older models are upgraded when they are read
constexpr int kManyOperands = 40;

int newest_of_onnx(const std::string& domain) {
  const auto& ranges = onnx::OpSchemaRegistry::DomainToVersionRange::Instance().Map();
  return ranges.contains(domain) ? ranges.at(domain).second : 0;
}

// Every version of the operator that a model can hold.
std::vector<const onnx::OpSchema*> schemas_of(const OperatorName& name) {
  std::vector<const onnx::OpSchema*> all;
  for (int opset = name.domain.empty() ? kLeastOpset : 1; opset <= newest_of_onnx(name.domain); ++opset) {
    const onnx::OpSchema* schema = onnx::OpSchemaRegistry::Schema(name.op, opset, name.domain);
    if (schema != nullptr && std::ranges::count(all, schema) == 0) all.push_back(schema);
  }
  return all;
}

class OpaqueNodes : public testing::Test {
 protected:
  Node node(const OperatorName& name, size_t inputs, size_t outputs) {
    return {.op = name.op,
            .domain = name.domain,
            .opset = newest_opset(name.domain),
            .inputs = Values(std::min<size_t>(inputs, kManyOperands), &value_),
            .outputs = Values(std::min<size_t>(outputs, kManyOperands), &value_)};
  }

  static bool is_opaque(const Node& node) {
    const Operator& op = operator_of(node);
    const bool has_no_rule = op.infer == nullptr && op.signature == nullptr && op.raise == nullptr &&
                             op.decompose == nullptr && op.magnitude == nullptr && op.traits == 0;
    return has_no_rule && why_opaque(node);
  }

 private:
  Value value_;
};

// When this fails, read what the new opset changes before raising the number.
TEST_F(OpaqueNodes, TheNewestOpsetsAreThoseOfOnnx) {
  for (const char* domain : {"", "ai.onnx.ml", "ai.onnx.preview.training"})
    EXPECT_EQ(newest_opset(domain), newest_of_onnx(domain));
}

TEST_F(OpaqueNodes, RulesCoverExactlyWhatTheSchemasHave) {
  int checked = 0;
  for (const OperatorName& name : registered_operators()) {
    const std::vector<const onnx::OpSchema*> schemas = schemas_of(name);
    if (schemas.empty()) continue;
    SCOPED_TRACE(name.op);
    ++checked;
    std::set<std::string> attributes;
    int inputs = 0;
    int outputs = 0;
    for (const onnx::OpSchema* schema : schemas) {
      for (const auto& attribute : schema->attributes()) attributes.insert(attribute.first);
      inputs = std::max(inputs, schema->max_input());
      outputs = std::max(outputs, schema->max_output());
    }
    const Coverage& coverage = coverage_of(name);
    std::set<std::string> known;
    for (const auto& attribute : coverage.attributes) known.insert(attribute.first);
    EXPECT_EQ(known, attributes);
    EXPECT_EQ(std::min<size_t>(coverage.inputs, kManyOperands), std::min(inputs, kManyOperands));
    EXPECT_EQ(std::min<size_t>(coverage.outputs, kManyOperands), std::min(outputs, kManyOperands));
  }
  EXPECT_GT(checked, 180);
}

TEST_F(OpaqueNodes, AnythingBeyondARuleMakesTheNodeOpaque) {
  for (const OperatorName& name : registered_operators()) {
    SCOPED_TRACE(name.op);
    const Coverage& coverage = coverage_of(name);
    Node whole = node(name, coverage.inputs, coverage.outputs);
    for (const auto& [attribute, values] : coverage.attributes)
      whole.attributes[attribute] = values.empty() ? "" : values.front();
    EXPECT_FALSE(why_opaque(whole));

    const auto with = [&](const std::function<void(Node&)>& change) {
      Node changed = whole;
      change(changed);
      return changed;
    };
    EXPECT_TRUE(is_opaque(with([](Node& one) { ++one.opset; })));
    EXPECT_TRUE(is_opaque(with([](Node& one) { one.attributes["left_window_size"] = int64_t{3}; })));
    EXPECT_TRUE(is_opaque(with([](Node& one) { one.domain = "elsewhere"; })));
    EXPECT_TRUE(coverage.inputs == SIZE_MAX || is_opaque(node(name, coverage.inputs + 1, 1)));
    EXPECT_TRUE(coverage.outputs == SIZE_MAX || is_opaque(node(name, coverage.inputs, coverage.outputs + 1)));
    for (const auto& attribute : coverage.attributes) {
      EXPECT_TRUE(attribute.second.empty() || is_opaque(with([&](Node& one) {
                    one.attributes[attribute.first] = std::string("novel");
                  })));
    }
  }
}

}  // namespace
}  // namespace onnxfit
