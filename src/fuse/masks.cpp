#include "fuse/masks.h"

#include <algorithm>

#include "analysis/inference.h"

namespace onnxfit {
namespace {

constexpr size_t kMaxNodes = 64;
constexpr int64_t kLeastSaving = 2;

class Search {
 public:
  Search(Fusible& fusible, int64_t least_elements) : fusible_(fusible), least_elements_(least_elements) {}

  // The depth is bounded by the number of nodes.
  void visit(Value* value) {
    if (value == nullptr || !seen_.insert(value).second) return;
    const bool is_wanted = fusible_.elements(value) >= least_elements_ && inlined.size() < kMaxNodes;
    const Usage* usage = is_wanted ? fusible_.usage(value) : nullptr;
    if (usage == nullptr || usage->columns > 0 || value->producer->outputs.size() > 1) {
      recipe.sources.push_back(value);
      return;
    }
    inlined.insert(value);
    for (Value* input : value->producer->inputs) visit(input);
    recipe.nodes.push_back(*value->producer);
  }

  Recipe recipe;
  ValueSet inlined;

 private:
  Fusible& fusible_;
  int64_t least_elements_;
  ValueSet seen_;
};

}  // namespace

std::optional<Recipe> recipe_of(const Attention& attention, Fusible& fusible) {
  const Shape scores = attention.scores();
  Search search(fusible, fusible.domain.ranges().upper(scores[2] * scores[3]));
  Recipe& recipe = search.recipe;
  recipe.bias = attention.mask.bias;
  recipe.keep = attention.mask.keep;
  Lowering lowering(fusible.model, fusible.domain, search.inlined);
  int64_t stored = 0;
  for (Value* mask : {recipe.bias, recipe.keep}) {
    if (mask == nullptr) continue;
    search.visit(mask);
    stored = saturating_add(stored, fusible.elements(mask));
    Shape index;
    for (int axis = 0; axis < mask->rank(); ++axis)
      index.push_back(lowering.coordinate(axis, mask->shape()[axis]));
    try {
      lowering.element(mask, index);
    } catch (const NotExpressible&) {
      return std::nullopt;
    }
  }
  int64_t read = 0;
  for (const Value* source : recipe.sources) read = saturating_add(read, fusible.elements(source));
  // The rest of the program must find space too.
  const bool is_short = lowering.writer.program().steps.size() < program::kMaxSteps / 2 &&
                        recipe.sources.size() < kMaxNodes / 2;
  return !recipe.nodes.empty() && is_short && read <= stored / kLeastSaving ? std::optional(recipe)
                                                                            : std::nullopt;
}

bool is_shared_by_heads(const Recipe& recipe) {
  return std::ranges::all_of(Values{recipe.bias, recipe.keep},
                             [](const Value* mask) { return mask == nullptr || mask->shape()[1] == 1; });
}

void Recipes::take(Model& model, Domain& domain) {
  Fusible fusible(model, domain);
  for (Graph* graph : reachable_graphs(model.graph())) {
    replace_nodes(model, domain, *graph, [&](const Node& node, Builder& build) {
      std::optional<KernelAttention> kernel = KernelAttention::of(&node);
      std::optional<Recipe> recipe = kernel ? recipe_of(kernel->attention, fusible) : std::nullopt;
      if (!kernel || !recipe) return Values();
      kernel->attention.mask.bias = kernel->attention.mask.keep = nullptr;
      kernel->recipe = std::ssize(recipes_);
      kernel->sources = recipe->sources;
      recipes_.push_back(std::move(*recipe));
      return Values{kernel->emit(build)};
    });
  }
}

ValueSet Recipes::restore(Model& model, Domain& domain) const {
  ValueSet restored;
  if (recipes_.empty()) return restored;
  for (Graph* graph : all_graphs(model.graph())) {
    replace_nodes(model, domain, *graph, [&](const Node& node, Builder& build) {
      std::optional<KernelAttention> kernel = KernelAttention::of(&node);
      if (!kernel || kernel->recipe < 0) return Values();
      const Recipe& recipe = recipes_.at(kernel->recipe);
      std::unordered_map<const Value*, Value*> own = {{nullptr, nullptr}};
      for (size_t i = 0; i < recipe.sources.size(); ++i) own[recipe.sources[i]] = kernel->sources.at(i);
      for (const Node& one : recipe.nodes) {
        Values inputs;
        for (const Value* input : one.inputs) inputs.push_back(own.at(input));
        restored.insert(own[one.output()] = build.clone(one, inputs, {one.output()->shape()})[0]);
      }
      kernel->attention.mask.bias = own.at(recipe.bias);
      kernel->attention.mask.keep = own.at(recipe.keep);
      return Values{KernelAttention{kernel->attention}.emit(build)};
    });
  }
  return restored;
}

}  // namespace onnxfit
