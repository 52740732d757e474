#include "lower/standard.h"

#include <algorithm>

#include "cost/costs.h"
#include "lower/attention.h"
#include "ops/forms/forms.h"
#include "rewrite/decompose.h"
#include "target/conformance.h"

namespace onnxfit {
namespace {

bool is_refused(const Node& node, const Target& target) {
  return target.tensorrt && refusal_of(node, *target.tensorrt);
}

// As the MultiHeadAttention that it was.
bool avoids_scores(const Attention& attention, const Target& target) {
  const Mask& mask = attention.mask;
  const bool is_masked = mask.bias != nullptr || mask.keep != nullptr || mask.causal;
  const auto kind = is_masked ? Workspace::Kind::kScores : Workspace::Kind::kUnmaskedScores;
  return attention.origin == Attention::Origin::kMultiHeadAttention &&
         (std::ranges::count(target.runtime.workspaces, kind) == 0 ||
          std::ranges::count(target.runtime.scoreless_attention, attention.query->type()) > 0);
}

RewriteRecord spelled_out(const Node& node, std::string_view why) {
  return {"decomposition", fmt::format("{} spelled out {}", node.op, why)};
}

}  // namespace

void lower_forms(const Context& context, Spellings& spellings, const Target& target) {
  const auto hides_large = [&](const Node& node) {
    return holds_scores(target, node) && context.is_too_large(scores_of(node));
  };
  std::unordered_set<const Node*> opened;
  spellings.restore(context.model, [&](const Node& form, const Node& node) {
    const Operator& op = operator_of(node);
    const bool must_open =
        hides_large(node) || (op.signature == nullptr && context.is_too_large(*node.output()));
    const bool needs_form = op.decompose == nullptr && is_refused(node, target);
    if (!must_open && !needs_form) return false;
    return context.journal.admit(spelled_out(node, must_open ? "for tiles" : "for this parser")) &&
           opened.insert(&form).second;
  });

  for (Graph* graph : all_graphs(context.model.graph())) {
    replace_nodes(context.model, context.domain, *graph, [&](const Node& node, Builder& build) {
      const auto attention = Attention::of(&node);
      const bool may_stay = attention && attention->origin != Attention::Origin::kNone &&
                            !opened.contains(&node) &&
                            (avoids_scores(*attention, target) || !context.is_too_large(scores_of(node)));
      Value* fused = may_stay ? as_original_operator(node, build, target) : nullptr;
      return fused != nullptr ? Values{fused} : Values();
    });
  }
  // One form may be spelled with another.
  const auto is_any_form = [](const Node& node) { return node.domain == kFormDomain; };
  while (!decompose(context.model, context.domain, is_any_form).empty()) continue;
  remove_unused(context.model.graph());
}

void note_removed_refusals(const Context& context, const Target& target,
                           const std::function<void()>& simplify) {
  const auto refused = [&] {
    std::vector<const Node*> nodes;
    for (const Graph* graph : all_graphs(context.model.graph()))
      std::ranges::copy_if(graph->nodes, std::back_inserter(nodes),
                           [&](const Node* node) { return is_refused(*node, target); });
    return nodes;
  };
  const std::vector<const Node*> before = refused();
  simplify();
  const std::vector<const Node*> after = refused();
  const std::unordered_set<const Node*> left(after.begin(), after.end());
  for (const Node* node : before) {
    if (!left.contains(node)) context.journal.admit(spelled_out(*node, "for this parser"));
  }
}

bool spell_out_refused(const Context& context, const Target& target) {
  const auto is_wanted = [&](const Node& node) {
    return context.journal.remaining() > 0 && is_refused(node, target);
  };
  const auto note = [&](const Node& node) { context.journal.admit(spelled_out(node, "for this parser")); };
  return target.tensorrt && !decompose(context.model, context.domain, is_wanted, note).empty();
}

void spell_out_transposing(const Context& context, const Target& target) {
  if (target.runtime.arena != RuntimeModel::Arena::kReserved) return;
  const auto is_wanted = [&](const Node& node) {
    return context.journal.remaining() > 0 &&
           std::ranges::count(workspaces_in(target, node), Workspace::Kind::kTransposed, &Workspace::kind) >
               0;
  };
  const auto note = [&](const Node& node) {
    context.journal.admit(spelled_out(node, "so that its copies can reuse memory"));
  };
  decompose(context.model, context.domain, is_wanted, note);
}

}  // namespace onnxfit
