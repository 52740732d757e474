#include "lower/channels_last.h"

#include <algorithm>

#include "ops/axes.h"
#include "ops/operator.h"
#include "rewrite/layouts.h"

namespace onnxfit {
namespace {

// Fitted files hold this name, so it must not change.
constexpr std::string_view kTwinSuffix = "/channels_last";

// Whether the value is a rearrangement of one that has its channels last.
bool lies_channels_last(Value* value) {
  View view = view_of(value);
  if (view.order.size() < 2) return false;
  const std::optional<std::vector<Integers>> groups = group_atoms(view, value->shape());
  if (!groups) return false;
  Integers order;
  for (const int64_t axis : to_channels_last(value->rank()))
    order.insert(order.end(), groups->at(axis).begin(), groups->at(axis).end());
  return std::ranges::is_sorted(order);
}

}  // namespace

Value* from_channels_last(Builder& build, const Value& original, Value* twin) {
  Value* named = build.model().new_value(original.name + std::string(kTwinSuffix));
  named->fact = {original.type(), with_channels_last(original.shape())};
  build.define(named, twin);
  return build.transpose(named, to_channels_first(original.rank()));
}

void move_channels_last(const Context& context, Graph& graph, const std::vector<DataType>& types) {
  // Without such nodes, a tensor that seems to lie channels last is only a transposed one.
  if (std::ranges::none_of(graph.nodes, [](const Node* node) {
        return has_trait(node, Operator::kRearranges | Operator::kOnlyCuda);
      }))
    return;
  std::map<std::pair<const Value*, int>, Value*> twins;
  replace_nodes(context.model, context.domain, graph, [&](const Node& node, Builder& build) {
    const Operator& op = operator_of(node);
    if (op.channels_last == nullptr || !shapes_known(node) || node.output()->rank() < 3) return Values();
    const int rank = node.output()->rank();
    const bool leads = (op.traits & Operator::kRearranges) != 0;
    const auto is_last = [&](Value* input) {
      return input != nullptr && input->rank() == rank && lies_channels_last(input);
    };
    if (leads ? std::ranges::count(types, node.output()->type()) == 0 || context.journal.remaining() == 0
              : std::ranges::none_of(node.inputs, is_last))
      return Values();
    Value* twin = op.channels_last(node, build, [&](Value* input) {
      Value*& moved = twins[{input, rank}];
      if (moved != nullptr) return moved;
      const Shape padded = padded_to_rank(input->shape(), rank);
      return moved = build.transpose(build.reshape(input, padded), to_channels_last(rank));
    });
    if (twin == nullptr) return Values();
    if (leads)
      context.journal.admit({.kind = "layout", .description = "moved a convolution's channels last"});
    return Values{from_channels_last(build, *node.output(), twin)};
  });
}

void restore_channels_first(Model& model, Domain& domain) {
  std::unordered_set<std::string_view> names;
  for (const Node* node : model.graph().nodes) {
    if (node->output() != nullptr) names.insert(node->output()->name);
  }
  Builder build(model, domain, model.graph());
  for (Node* node : build.original()) {
    build.keep(node);
    Value* twin = node->output();
    if (twin == nullptr || !twin->name.ends_with(kTwinSuffix) || !twin->fact.shape || twin->rank() < 3)
      continue;
    const std::string name = twin->name.substr(0, twin->name.size() - kTwinSuffix.size());
    if (names.contains(name)) continue;
    Value* restored = build.transpose(twin, to_channels_first(twin->rank()));
    build.define(model.new_value(name), restored);
  }
}

}  // namespace onnxfit
