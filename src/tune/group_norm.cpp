#include "tune/group_norm.h"

#include <algorithm>
#include <limits>

#include "analysis/memory.h"
#include "ops/axes.h"
#include "ops/operator.h"
#include "tune/channels_last.h"

namespace onnxfit {
namespace {

// The kernel gives each thread two channels, each block whole groups, and each batch entry a layer of its
// grid.
constexpr int64_t kMaxGroupSize = 256;
constexpr int64_t kMaxBatch = 65535;

struct GroupNorm {
  const Node* norm;
  Value* data;
  Value* result;
  int64_t groups;
  std::vector<std::pair<bool, Value*>> steps = {};  // by channel: whether it multiplies or adds, and what
  bool activates = false;
};

// Either the operator, or an instance norm of a view whose channels are the groups.
std::optional<GroupNorm> match_norm(const Node& node, const Uses& uses) {
  if (!shapes_known(node)) return std::nullopt;
  if (node.is("GroupNormalization"))
    return GroupNorm{&node, node.inputs[0], node.output(), node.get<int64_t>("num_groups")};
  if (!node.is("InstanceNormalization")) return std::nullopt;
  const Value* view = node.inputs[0];
  const Node* after = uses.only(node.output());
  if (!has_trait(view->producer, Operator::kReshapes) || !has_trait(after, Operator::kReshapes) ||
      !shapes_known(*view->producer) || !shapes_known(*after))
    return std::nullopt;
  Value* data = view->producer->inputs[0];
  if (data->rank() < 3 || data->shape() != after->output()->shape() || data->shape()[0] != view->shape()[0])
    return std::nullopt;
  return GroupNorm{&node, data, after->output(), view->shape()[1].constant().value_or(0)};
}

bool suits_kernel(const GroupNorm& match, const Domain& domain) {
  if (match.data->rank() < 3 || match.groups < 1) return false;
  const int64_t channels = match.data->shape()[1].constant().value_or(0);
  return channels > 0 && channels % (2 * match.groups) == 0 && channels / match.groups <= kMaxGroupSize &&
         domain.ranges().upper(match.data->shape()[0]) <= kMaxBatch &&
         elements_of(match.data->fact, over_profile(domain)) <= std::numeric_limits<int32_t>::max() &&
         std::ranges::all_of(match.data->shape(),
                             [&](Expr size) { return domain.depends_only_on_inputs(size); });
}

bool varies_by_channel(const Value& operand, const Value& data) {
  const int axis = operand.rank() - (data.rank() - 1);
  return (axis == 0 || axis == 1) && operand.shape()[axis] == data.shape()[1] &&
         product(operand.shape()) == data.shape()[1];
}

void absorb_readers(GroupNorm& match, const Uses& uses) {
  for (const Node* next = nullptr; (next = uses.only(match.result)) != nullptr;
       match.result = next->output()) {
    if ((!next->is("Mul") && !next->is("Add")) || !shapes_known(*next)) break;
    Value* other = next->inputs[next->inputs[0] == match.result ? 1 : 0];
    if (other == match.result || !varies_by_channel(*other, *match.data)) break;
    match.steps.emplace_back(next->is("Mul"), other);
  }
  const std::vector<Node*>& readers = uses.of(match.result);
  match.activates = readers.size() == 2 && !uses.is_output(match.result) && readers[0]->is("Sigmoid") &&
                    readers[1]->is("Mul") && uses.only(readers[0]->output()) == readers[1];
  if (match.activates) match.result = readers[1]->output();
}

Value* emit(const GroupNorm& match, Builder& build) {
  const Shape shape = with_channels_last(match.data->shape());
  const int rank = match.data->rank();
  // A runtime folds these when it loads the model.
  const auto by_channel = [&](Value* value) {
    const Expr count = product(value->shape());
    value = build.reshape(build.cast(value, DataType::kFloat), {count, 1});
    return build.reshape(build.expand(value, {count, floor_div(shape.back(), count)}), {shape.back()});
  };
  Value* scale = by_channel(match.norm->inputs[1]);
  Value* bias = by_channel(match.norm->inputs[2]);
  for (const auto& [multiplies, operand] : match.steps) {
    Value* amount = by_channel(operand);
    if (multiplies) scale = build.op("Mul", {scale, amount});
    bias = build.op(multiplies ? "Mul" : "Add", {bias, amount});
  }
  Value* data =
      build.reshape(build.transpose(match.data, to_channels_last(rank)),
                    {shape[0], product(dims_between(shape, 1, rank - 2)), shape[rank - 2], shape.back()});
  build.model().opsets.try_emplace(kMicrosoftDomain, 1);
  const Attributes attributes = {{"groups", match.groups},
                                 {"epsilon", match.norm->get<float>("epsilon", 1e-5F)},
                                 {"activation", int64_t{match.activates}}};
  Value* result = build.multiple("GroupNorm", {data, scale, bias}, attributes, 1, kMicrosoftDomain)[0];
  return from_channels_last(build, *match.result, build.reshape(result, shape));
}

}  // namespace

std::vector<RewriteRecord> fuse_group_norms(Model& model, Domain& domain, Graph& graph,
                                            const std::vector<DataType>& types) {
  const Uses uses(graph);
  std::unordered_map<const Node*, GroupNorm> by_last_node;
  for (const Node* node : graph.nodes) {
    std::optional<GroupNorm> match = match_norm(*node, uses);
    if (!match || std::ranges::count(types, match->data->type()) == 0 || !suits_kernel(*match, domain))
      continue;
    absorb_readers(*match, uses);
    by_last_node.emplace(match->result->producer, *match);
  }
  std::vector<RewriteRecord> records;
  replace_nodes(model, domain, graph, [&](const Node& node, Builder& build) {
    const auto found = by_last_node.find(&node);
    if (found == by_last_node.end()) return Values();
    records.push_back({.kind = "fusion",
                       .description = "fused a normalisation into com.microsoft.GroupNorm",
                       .numerics = Numerics::kReassociated});
    return Values{emit(found->second, build)};
  });
  return records;
}

}  // namespace onnxfit
