#include "rewrite/namesakes.h"

#include <algorithm>
#include <set>

#include "analysis/sizes.h"
#include "ops/operator.h"

namespace onnxfit {
namespace {

using Group = std::vector<Namesakes::Member>;
using Members = std::set<size_t>;

// The axis of a result along which a node treats each position of an operand's axis alike.
std::optional<int> mapped_axis(const Node& node, size_t input, int axis, Domain& domain) {
  if (!shapes_known(node)) return std::nullopt;
  if (has_trait(&node, Operator::kReshapes)) {
    const Shape& from = node.inputs[0]->shape();
    const Shape& to = node.output()->shape();
    for (int own = 0; input == 0 && own < std::ssize(to); ++own) {
      if (to[own] == from[axis] && product(dims_between(to, 0, own)) == product(dims_between(from, 0, axis)))
        return own;
    }
    return std::nullopt;
  }
  for (const Factor& factor : signature_of(node, domain)) {
    if (factor.input(input) == axis && factor.kind == Factor::Kind::kMap && !factor.positional &&
        node.outputs.size() == 1)
      return factor.output();
  }
  return std::nullopt;
}

// Expanding early gives the same results if nothing sees the axis until it has met the common size. So
// wherever something does, one of the members that it came from must have that size already.
void anchor_what_is_seen(const Graph& graph, Group& group, Domain& domain) {
  std::unordered_map<const Value*, std::map<int, Members>> origins;
  for (size_t i = 0; i < group.size(); ++i) origins[graph.inputs[group[i].input]][group[i].axis] = {i};
  const auto see = [&](const Members& members) {
    if (members.size() < group.size() &&
        std::ranges::all_of(members, [&](size_t i) { return group[i].expands; }))
      group[*members.begin()].expands = false;
  };
  for (const Node* node : graph.nodes) {
    const Values read = values_read(*node);
    for (const Value* value : read) {
      const auto found = origins.find(value);
      if (found == origins.end()) continue;
      for (const auto& [axis, members] : std::map(found->second)) {
        if (!node->subgraphs().empty()) see(members);
        for (size_t input = 0; input < node->inputs.size(); ++input) {
          if (node->inputs[input] != value) continue;
          const std::optional<int> next = mapped_axis(*node, input, axis, domain);
          next ? origins[node->output()][*next].insert(members.begin(), members.end()) : see(members);
        }
      }
    }
  }
  for (const Value* output : graph.outputs) {
    for (const auto& [axis, members] : origins[output]) see(members);
  }
}

}  // namespace

Namesakes find_namesakes(const Graph& graph, Domain& domain, int64_t most_bytes) {
  Namesakes namesakes;
  std::set<size_t> copied;
  for (const Expr symbol : domain.input_symbols()) {
    Group group;
    int64_t headroom = most_bytes - namesakes.bytes;
    for (size_t i = 0; i < graph.inputs.size(); ++i) {
      const Value& input = *graph.inputs[i];
      for (int axis = 0; input.fact.shape && axis < input.rank(); ++axis) {
        if (input.shape()[axis] != symbol) continue;
        const int64_t bytes = copied.contains(i) ? 0 : bytes_of(input.fact, over_profile(domain));
        const bool expands = domain.may_be_broadcast(&input, axis) && bytes <= headroom;
        group.push_back({i, axis, expands});
        if (expands) headroom -= bytes;
      }
    }
    const auto expands = [&] { return std::ranges::any_of(group, &Namesakes::Member::expands); };
    if (expands()) anchor_what_is_seen(graph, group, domain);
    if (group.size() < 2 || !expands()) continue;
    for (const Namesakes::Member& member : group) {
      if (member.expands && copied.insert(member.input).second)
        namesakes.bytes += bytes_of(graph.inputs[member.input]->fact, over_profile(domain));
    }
    namesakes.groups.push_back(std::move(group));
  }
  return namesakes;
}

void rename_false_namesakes(Graph& graph, const Domain& domain) {
  std::map<std::string, Expr> first;
  std::set<std::string> ambiguous;
  for (Value* input : graph.inputs) {
    if (!input->declaration || !input->declaration->dims || !input->fact.shape) continue;
    for (size_t axis = 0; axis < input->declaration->dims->size(); ++axis) {
      std::string& name = (*input->declaration->dims)[axis].name;
      const Expr size = input->shape().at(axis);
      const Expr other = first.try_emplace(name, size).first->second;
      const auto differs = [&](const Point& point) { return point(size) != point(other); };
      if (name.empty() || !(differs(domain.at_min()) || differs(domain.at_opt()) || differs(domain.at_max())))
        continue;
      ambiguous.insert(name);
      name = fmt::format("{}_{}_{}", name, input->name, axis);
    }
  }
  for (const Graph* one : all_graphs(graph)) {
    for (const Node* node : one->nodes) {
      for (Value* value : node->outputs) {
        if (value == nullptr || !value->declaration || !value->declaration->dims) continue;
        for (Declaration::Dim& dim : *value->declaration->dims) {
          if (ambiguous.contains(dim.name)) dim.name.clear();
        }
      }
    }
  }
}

void expand_namesakes(Model& model, Domain& domain, const Namesakes& namesakes) {
  if (namesakes.groups.empty()) return;
  Graph& graph = model.graph();
  Builder build(model, domain, graph);
  build.set_prefix("onnxfit/broadcast");
  const auto size_of = [&](Value* value, int axis) {
    return build.op("Gather", {build.op("Shape", {value}), build.integer(axis)});
  };

  std::map<size_t, Values> targets;  // by input
  for (const Group& group : namesakes.groups) {
    // The runtime's own rule of broadcasting gives the common size, or fails.
    Value* row = build.real(DataType::kFloat, 0);
    for (const Namesakes::Member& member : group)
      row = build.op("Expand", {row, size_of(graph.inputs[member.input], member.axis)});
    Value* common = build.op("Shape", {row});
    for (const Namesakes::Member& member : group) {
      if (!member.expands) continue;
      targets.try_emplace(member.input, graph.inputs[member.input]->rank(), build.integer(1))
          .first->second[member.axis] = common;
    }
  }
  std::unordered_map<const Value*, Value*> expanded;
  for (const auto& [index, target] : targets) {
    Value* input = graph.inputs[index];
    expanded[input] =
        build.shaped("Expand", {input, build.concat(target, 0, std::ssize(target))}, {}, input->shape());
  }
  for (Node* node : build.original()) {
    redirect_reads(*node, expanded);
    build.keep(node);
  }
}

}  // namespace onnxfit
