#include "analysis/check.h"

#include "analysis/inference.h"
#include "ir/copy.h"

namespace onnxfit {
namespace {

void compare(const Value& value, const Domain& domain, const Value& fresh, const Domain& fresh_domain) {
  if (value.type() != fresh.type() && value.type() != DataType::kUndefined &&
      fresh.type() != DataType::kUndefined) {
    throw InternalError("'{}' is taken for {}, but is {}", value.name, to_string(value.type()),
                        to_string(fresh.type()));
  }
  if (!value.fact.shape || !fresh.fact.shape) return;
  bool agrees = value.rank() == fresh.rank();
  for (int axis = 0; agrees && axis < value.rank(); ++axis) {
    const Expr ours = value.shape()[axis];
    const Expr theirs = fresh.shape()[axis];
    if (!domain.depends_only_on_inputs(ours) || !fresh_domain.depends_only_on_inputs(theirs)) continue;
    for (const auto point : {&Domain::at_min, &Domain::at_opt, &Domain::at_max}) {
      const int64_t a = (domain.*point)()(ours);
      const int64_t b = (fresh_domain.*point)()(theirs);
      agrees = agrees && (a == b || a == kUnbounded || b == kUnbounded);
    }
  }
  if (!agrees) {
    throw InternalError("'{}' is taken for {}, but is {}", value.name, to_string(value.shape()),
                        to_string(fresh.shape()));
  }
}

}  // namespace

void check_facts(const Model& model, const Domain& domain, const Profile& profile) {
  Model copy = copy_of(model);
  std::optional<Domain> fresh;
  try {
    fresh = infer(copy, profile);
  } catch (const InputError& error) {
    throw InternalError("{}", error.what());
  }
  const std::vector<const Graph*> graphs = all_graphs(model.graph());
  const std::vector<Graph*> twins = all_graphs(copy.graph());
  for (size_t i = 0; i < graphs.size(); ++i) {
    for (size_t step = 0; step < graphs[i]->nodes.size(); ++step) {
      for (size_t output = 0; const Value* value : graphs[i]->nodes[step]->outputs) {
        const Value* twin = twins[i]->nodes[step]->outputs[output++];
        if (value != nullptr) compare(*value, domain, *twin, *fresh);
      }
    }
  }
}

}  // namespace onnxfit
