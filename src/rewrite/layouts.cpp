#include "rewrite/layouts.h"

#include <algorithm>

#include "ops/axes.h"
#include "ops/operator.h"

namespace onnxfit {
namespace {

constexpr size_t kMaxChain = 16;
constexpr size_t kMaxAtoms = 6;

// Neighbours that stay neighbours are one atom.
void merge_atoms(View& view) {
  for (size_t i = view.order.size(); i-- > 1;) {
    const int64_t second = view.order[i];
    if (second != view.order[i - 1] + 1) continue;
    view.atoms[second - 1] = view.atoms[second - 1] * view.atoms[second];
    view.atoms.erase(view.atoms.begin() + second);
    view.order.erase(view.order.begin() + static_cast<int64_t>(i));
    for (int64_t& atom : view.order) atom -= atom > second ? 1 : 0;
  }
}

View plain_view(Value* value) {
  View view{value, value->shape(), {}};
  std::erase(view.atoms, 1);
  view.order = axes_between(0, static_cast<int>(view.atoms.size()));
  return view;
}

// The nodes that lead to `value`, first one first.
std::vector<const Node*> chain_to(const Value* value) {
  std::vector<const Node*> chain;
  for (; is_layout(value->producer) && chain.size() < kMaxChain; value = value->producer->inputs[0])
    chain.push_back(value->producer);
  std::ranges::reverse(chain);
  return chain;
}

}  // namespace

bool is_layout(const Node* node) {
  return node != nullptr && has_trait(node, Operator::kPermutes | Operator::kReshapes) && shapes_known(*node);
}

std::optional<std::vector<Integers>> group_atoms(View& view, const Shape& shape) {
  std::vector<size_t> ends;
  size_t next = 0;
  for (Expr rest : shape) {
    for (; rest != 1; ++next) {
      if (next == view.order.size()) return std::nullopt;
      const int64_t atom = view.order[next];
      if (const auto left = exact_div(rest, view.atoms[atom])) {
        rest = *left;
        continue;
      }
      const auto inner = exact_div(view.atoms[atom], rest);
      if (!inner) return std::nullopt;
      view.atoms[atom] = std::exchange(rest, 1);
      view.atoms.insert(view.atoms.begin() + atom + 1, *inner);
      for (int64_t& other : view.order) other += other > atom ? 1 : 0;
      view.order.insert(view.order.begin() + static_cast<int64_t>(next) + 1, atom + 1);
    }
    ends.push_back(next);
  }
  if (next != view.order.size()) return std::nullopt;
  std::vector<Integers> groups;
  for (size_t i = 0; i < ends.size(); ++i) {
    groups.emplace_back(view.order.begin() + static_cast<int64_t>(i == 0 ? 0 : ends[i - 1]),
                        view.order.begin() + static_cast<int64_t>(ends[i]));
  }
  return groups;
}

View view_of(Value* value) {
  const std::vector<const Node*> chain = chain_to(value);
  View view = plain_view(chain.empty() ? value : chain.front()->inputs[0]);
  for (const Node* node : chain) {
    if (!has_trait(node, Operator::kPermutes)) continue;
    Value* input = node->inputs[0];
    merge_atoms(view);
    std::optional<std::vector<Integers>> groups = group_atoms(view, input->shape());
    if (!groups) groups = group_atoms(view = plain_view(input), input->shape());
    if (!groups) return plain_view(value);
    view.order.clear();
    Domain none;
    for (const Factor& factor : signature_of(*node, none)) {
      const int axis = factor.input(0);
      view.order.insert(view.order.end(), groups->at(axis).begin(), groups->at(axis).end());
    }
  }
  merge_atoms(view);
  return view;
}

void simplify_layouts(Model& model, Domain& domain, Graph& graph) {
  const Uses uses(graph);
  replace_nodes(model, domain, graph, [&](const Node& node, Builder& build) {
    Value* result = node.output();
    if (!is_layout(&node) || is_layout(uses.only(result))) return Values();
    const View view = view_of(result);
    int transposes = 0;
    int own = 0;  // those that nothing else needs
    bool is_shared = false;
    for (const Value* value = result; value != view.base; value = value->producer->inputs[0]) {
      is_shared = is_shared || (value != result && uses.only(value) == nullptr);
      if (!has_trait(value->producer, Operator::kPermutes)) continue;
      ++transposes;
      own += is_shared ? 0 : 1;
    }
    const int needed = view.order.size() > 1 ? 1 : 0;
    const auto is_known = [&](Expr size) { return domain.depends_only_on_inputs(size); };
    if (transposes <= needed || own < needed || view.order.size() > kMaxAtoms ||
        !std::ranges::all_of(result->shape(), is_known) || !std::ranges::all_of(view.atoms, is_known))
      return Values();
    Value* moved = needed > 0 ? build.transpose(build.reshape(view.base, view.atoms), view.order) : view.base;
    if (moved->shape() != result->shape()) return Values{build.reshape(moved, result->shape())};
    // Still a Reshape, which later chains see through and runtimes do in place.
    return Values{build.shaped("Reshape", {moved, build.integers(result->shape())}, {}, result->shape())};
  });
}

}  // namespace onnxfit
