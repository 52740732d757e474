#include "lower/group_norm.h"

#include <algorithm>

#include "analysis/sizes.h"
#include "lower/channels_last.h"
#include "ops/axes.h"
#include "ops/forms/forms.h"
#include "raise/pattern.h"

namespace onnxfit {
namespace {

// The kernel gives each thread two channels, each block whole groups, and each batch entry a layer of its
// grid.
constexpr int64_t kMaxGroupSize = 256;
constexpr int64_t kMaxBatch = 65535;

bool suits_kernel(const Norm& norm, const Domain& domain) {
  if (norm.x->rank() < 3 || norm.groups < 1) return false;
  const int64_t channels = norm.x->shape()[1].constant().value_or(0);
  return channels > 0 && channels % (2 * norm.groups) == 0 && channels / norm.groups <= kMaxGroupSize &&
         domain.ranges().upper(norm.x->shape()[0]) <= kMaxBatch &&
         elements_of(norm.x->fact, over_profile(domain)) <= std::numeric_limits<int32_t>::max() &&
         std::ranges::all_of(norm.x->shape(), [&](Expr size) { return domain.depends_only_on_inputs(size); });
}

// The result of x * sigmoid(x), if nothing else reads x.
Value* activation_of(Value* x, const Uses& uses) {
  using namespace pattern;
  const std::vector<Node*>& readers = uses.of(x);
  const bool is_private =
      readers.size() == 2 && !uses.is_output(x) && uses.only(readers[0]->output()) == readers[1];
  return is_private && op("Mul", {slot(x), op("Sigmoid", {slot(x)})}).matches(readers[1]->output())
             ? readers[1]->output()
             : nullptr;
}

Value* emit_group_norm(const Norm& norm, const Value& result, bool activates, Builder& build) {
  const Shape shape = with_channels_last(norm.x->shape());
  const int rank = norm.x->rank();
  // A runtime folds these when it loads the model.
  const auto parameter = [&](Value* value, double otherwise) {
    return value != nullptr ? build.cast(value, DataType::kFloat)
                            : build.filled(DataType::kFloat, shape.back().constant().value(), otherwise);
  };
  Value* data =
      build.reshape(build.transpose(norm.x, to_channels_last(rank)),
                    {shape[0], product(dims_between(shape, 1, rank - 2)), shape[rank - 2], shape.back()});
  build.model().opsets.try_emplace(kMicrosoftDomain, 1);
  const Attributes attributes = {
      {"groups", norm.groups}, {"epsilon", norm.epsilon}, {"activation", int64_t{activates}}};
  Value* y = build.multiple("GroupNorm", {data, parameter(norm.scale, 1), parameter(norm.bias, 0)},
                            attributes, 1, kMicrosoftDomain)[0];
  return from_channels_last(build, result, build.reshape(y, shape));
}

}  // namespace

bool needs_channels_first(const Context& context, const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [&](const Node* node) {
    const std::optional<Norm> norm = Norm::of(node);
    return norm && norm->groups > 0 && context.is_too_large(*norm->x);
  });
}

void fuse_group_norms(const Context& context, Graph& graph, const std::vector<DataType>& types) {
  const Uses uses(graph);
  std::unordered_map<const Node*, Norm> by_last_node;
  for (const Node* node : graph.nodes) {
    const std::optional<Norm> norm = Norm::of(node);
    if (!norm || std::ranges::count(types, norm->x->type()) == 0 || !suits_kernel(*norm, context.domain) ||
        !context.journal.admit(
            {"fusion", "fused a normalisation into com.microsoft.GroupNorm", Numerics::kReassociated}))
      continue;
    const Value* activated = activation_of(node->output(), uses);
    by_last_node.emplace(activated != nullptr ? activated->producer : node, *norm);
  }
  replace_nodes(context.model, context.domain, graph, [&](const Node& node, Builder& build) {
    const auto found = by_last_node.find(&node);
    return found == by_last_node.end()
               ? Values()
               : Values{emit_group_norm(found->second, *node.output(), !Norm::of(&node), build)};
  });
}

}  // namespace onnxfit
