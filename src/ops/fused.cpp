// onnxfit's fused and streaming nodes, as they are read where the kernel library will run them.
#include <stdexcept>

#include "ops/operator.h"
#include "program/program.h"
#include "program/streamed.h"

namespace onnxfit {
namespace {

// The formula of each step that is one of sizes.
std::vector<std::optional<Expr>> formulas_of(const program::Program& program, const Shape& sizes) {
  std::vector<std::optional<Expr>> all;
  for (const program::Step& step : program.steps) {
    const auto operand = [&](size_t i) {
      return step.operands.at(i) >= 0 ? all[step.operands.at(i)] : std::nullopt;
    };
    const std::optional<Expr> a = operand(0);
    const std::optional<Expr> b = operand(1);
    std::optional<Expr>& formula = all.emplace_back();
    if (step.op == Op::kInteger) formula = step.number;
    if (step.op == Op::kSize) formula = sizes.at(step.number);
    if (!a || !b) continue;
    if (step.op == Op::kPlus) formula = *a + *b;
    if (step.op == Op::kTimes) formula = *a * *b;
    if (step.op == Op::kLeast) formula = minimum(*a, *b);
    if (step.op == Op::kMost) formula = maximum(*a, *b);
    if (step.op == Op::kFloorDiv && b->constant().value_or(1) > 0) formula = floor_div(*a, *b);
  }
  return all;
}

void infer_fused(Infer& infer) {
  program::Program program;
  try {
    program = program::parse(infer.node.get<std::string>("program"));
  } catch (const std::invalid_argument& error) {
    throw InputError("in {}, {}", infer.node.describe(), error.what());
  }
  if (program.results.size() != infer.node.outputs.size()) throw NotKnown();
  for (size_t i = 0; i < program.results.size(); ++i)
    infer.set_type(static_cast<DataType>(program.results[i].type), i);
  const std::optional<Shape> sizes = infer.fact(0).integers();
  if (!sizes || sizes->size() < program.usual_sizes.size()) throw NotKnown();
  const std::vector<std::optional<Expr>> formulas = formulas_of(program, *sizes);
  for (size_t i = 0; i < program.results.size(); ++i) {
    Shape shape;
    for (const program::Id size : program.results[i].shape) {
      if (!formulas[size]) throw NotKnown();
      shape.push_back(*formulas[size]);
    }
    infer.set(shape, i);
  }
}

}  // namespace

void register_fused(Registry& registry) {
  registry.add({fmt::format("{}(N->N) program", program::kName)}, {infer_fused}, kOnnxfitDomain);
  registry.add({fmt::format("{}(2) {}", program::kStreamedName, program::kRingBytes)}, {infer_same_shape},
               kOnnxfitDomain);
}

}  // namespace onnxfit
