#include "analysis/inference.h"

#include <algorithm>
#include <ranges>

#include "analysis/counts.h"
#include "analysis/input_symbols.h"
#include "analysis/sequences.h"
#include "ops/constant.h"
#include "ops/operator.h"

namespace onnxfit {
namespace {

// Each round finds the ties that the one before made visible. Real models need two.
constexpr int kMaxRounds = 4;
// And likewise the counts.
constexpr int kMaxRoundsForCounts = 8;

class Inference {
 public:
  Inference(const Graph& main, Domain& domain, const std::unordered_set<const Value*>& counts)
      : main_(main), domain_(domain), counts_(counts) {
    for (const Value* input : main.inputs) name_dimensions(*input);
  }

  void run(Graph& graph) {
    const std::unordered_set<const Value*> inputs(graph.inputs.begin(), graph.inputs.end());
    for (Value* value : graph.initializers) {
      if (!inputs.contains(value) && value->initializer) value->fact = fact_of(*value->initializer);
    }
    for (const Node* node : graph.nodes) {
      const size_t earlier_sizes = domain_.data_sizes().size();
      infer_node(*node, domain_);
      try {
        if (!node->subgraphs().empty()) run_control_flow(*node);
      } catch (const NotKnown&) {
        for (Graph* subgraph : node->subgraphs()) run_blind(*subgraph);
      } catch (const std::out_of_range&) {
        throw InputError("the subgraphs of {} do not match its inputs and outputs; export the model again",
                         node->describe());
      }
      for (Value* output : node->outputs) {
        if (output == nullptr) continue;
        use_declaration(*output);
        check_sizes(*output);
        if (&graph == &main_ && counts_.contains(output)) give_count_symbols(*output, domain_);
      }
      if (&graph == &main_) domain_.keep_for_the_run(earlier_sizes, *node);
    }
  }

 private:
  void name_dimensions(const Value& input) {
    if (!input.declaration || !input.declaration->dims || !input.fact.shape) return;
    for (size_t axis = 0; axis < std::min(input.declaration->dims->size(), input.shape().size()); ++axis) {
      const std::string& name = (*input.declaration->dims)[axis].name;
      if (name.empty()) continue;
      const auto [known, added] = named_.try_emplace(name, input.shape()[axis]);
      if (known->second &&
          domain_.ranges().upper(*known->second) != domain_.ranges().upper(input.shape()[axis])) {
        known->second.reset();
      }
    }
  }

  // The file's word is taken only where ours says nothing.
  void use_declaration(Value& value) {
    if (!value.declaration) return;
    Fact& fact = value.fact;
    if (fact.type == DataType::kUndefined) fact.type = value.declaration->type;
    if (!value.declaration->dims) return;
    const std::vector<Declaration::Dim>& dims = *value.declaration->dims;
    if (fact.shape && fact.shape->size() != dims.size()) return;
    Shape shape;
    for (int axis = 0; axis < std::ssize(dims); ++axis) {
      const auto named = named_.find(dims[axis].name);
      const std::optional<Expr> claimed = dims[axis].size >= 0    ? std::optional<Expr>(dims[axis].size)
                                          : named != named_.end() ? named->second
                                                                  : std::nullopt;
      const bool ours = fact.shape && (!claimed || domain_.depends_only_on_inputs(value.shape()[axis]) ||
                                       domain_.ranges().upper(value.shape()[axis]) != kUnbounded);
      fact.declared = fact.declared || !ours;
      if (!ours && claimed) {
        // A rewritten model checks the claim.
        const Expr real = runtime_size(value, axis, claimed);
        domain_.assume_not_negative(real - *claimed);
        domain_.assume_not_negative(*claimed - real);
      }
      shape.push_back(ours      ? value.shape()[axis]
                      : claimed ? *claimed
                                : runtime_size(value, axis, std::nullopt));
    }
    fact.shape = std::move(shape);
  }

  void check_sizes(const Value& value) const {
    if (!value.fact.shape || domain_.conditional_depth > 0) return;
    for (const Expr size : value.shape()) {
      const int64_t least = std::min(domain_.at_min()(size), domain_.at_max()(size));
      if (least >= 0 || domain_.at_max()(size) == kUnbounded || !domain_.depends_only_on_inputs(size))
        continue;
      throw InputError(
          "{} would give a dimension of {} ({}) within the profile, and the least is 0; give larger shapes",
          value.producer->describe(), least, size.str());
    }
  }

  Expr runtime_size(Value& value, int axis, std::optional<Expr> most) {
    return domain_.add_runtime_symbol(fmt::format("{}.shape[{}]", value.name, axis),
                                      {Source::Kind::kDimension, &value, axis}, 0, most);
  }

  void run_conditional(Graph& graph) {
    ++domain_.conditional_depth;
    run(graph);
    --domain_.conditional_depth;
  }

  void run_blind(Graph& graph) {
    for (Value* input : graph.inputs) {
      input->fact = {};
      use_declaration(*input);
    }
    run_conditional(graph);
  }

  void run_control_flow(const Node& node) {
    if (why_opaque(node)) throw NotKnown();
    if (node.is("If")) return run_if(node);
    if (node.is("Loop")) return run_loop(node);
    if (node.is("Scan")) return run_scan(node);
    throw NotKnown();
  }

  static Graph& subgraph(const Node& node, const char* name) {
    Graph* graph = node.get<Graph*>(name);
    if (graph == nullptr) throw NotKnown();
    return *graph;
  }

  // Gives `value` a fact that covers each of `cases`. Sizes that only a subgraph can compute become symbols.
  void join(Value* value, const std::vector<Fact>& cases) {
    if (value == nullptr) return;
    Fact& fact = value->fact = {cases.front().type};
    for (const Fact& one : cases) {
      if (!one.shape || !cases.front().shape || one.shape->size() != cases.front().shape->size()) return;
      fact.declared = fact.declared || one.declared;
    }
    Shape shape = cases.front().shape.value_or(Shape());
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      Expr most = shape[axis];
      bool same = domain_.holds_for_the_run(most);
      for (const Fact& one : cases) {
        const Expr size = one.shape.value_or(Shape()).at(axis);
        same = same && size == shape[axis];
        most = maximum(most, size);
      }
      if (!same) shape[axis] = runtime_size(*value, axis, most);
    }
    fact.shape = std::move(shape);
    const auto integers = cases.front().integers();
    if (integers && std::ranges::all_of(cases, [&](const Fact& one) { return one.integers() == integers; }) &&
        std::ranges::all_of(*integers, [&](Expr one) { return domain_.holds_for_the_run(one); })) {
      fact.contents = cases.front().contents;
    }
  }

  void run_if(const Node& node) {
    const std::vector<Graph*> taken = reachable_subgraphs(node);
    for (const char* name : {"then_branch", "else_branch"}) {
      Graph& branch = subgraph(node, name);
      const int depth = domain_.conditional_depth;
      try {
        taken == std::vector{&branch} ? run(branch) : run_conditional(branch);
      } catch (const InputError&) {
        // A branch that never runs need not suit the shapes.
        if (std::ranges::count(taken, &branch) > 0) throw;
        domain_.conditional_depth = depth;
      }
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      std::vector<Fact> cases;
      cases.reserve(taken.size());
      for (const Graph* branch : taken) cases.push_back(branch->outputs.at(i)->fact);
      join(node.outputs[i], cases);
    }
  }

  // Runs a body until the shapes of the values that it carries hold for every iteration.
  void settle(Graph& body, const Values& initial, size_t first_input, size_t first_output) {
    for (size_t i = 0; i < initial.size(); ++i) {
      if (initial[i] == nullptr) throw NotKnown();
      body.inputs.at(first_input + i)->fact = {initial[i]->type(), initial[i]->fact.shape};
    }
    std::unordered_set<Expr> widened;
    const auto widen = [&](Value& input, int axis) {
      widened.insert(input.fact.shape.value()[axis] = runtime_size(input, axis, std::nullopt));
      growing_[&input].insert(axis);
    };
    for (Value* input : std::span(body.inputs).subspan(first_input, initial.size())) {
      for (const int axis : std::set(growing_[input])) {
        if (axis == kRank) input->fact.shape.reset();
        if (input->fact.shape && axis < input->rank()) widen(*input, axis);
      }
    }
    for (bool changed = true; changed;) {
      run_conditional(body);
      changed = false;
      for (size_t i = 0; i < initial.size(); ++i) {
        Value& input = *body.inputs[first_input + i];
        const std::optional<Shape> next = body.outputs.at(first_output + i)->fact.shape;
        if (!input.fact.shape) continue;
        if (!next || next->size() != input.shape().size()) {
          input.fact.shape.reset();
          growing_[&input].insert(kRank);
          changed = true;
          continue;
        }
        for (int axis = 0; axis < std::ssize(*next); ++axis) {
          const Expr size = input.shape()[axis];
          if (widened.contains(size) || domain_.assume_equal(size, (*next)[axis])) continue;
          widen(input, axis);
          changed = true;
        }
      }
    }
  }

  // Sets the results of a Loop or Scan: what it carries, then what it stacks along `axes`.
  void collect(const Node& node, const Values& carried, std::span<Value* const> stacked, Expr count,
               const Integers& axes) {
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (i < carried.size()) {
        join(node.outputs[i], {carried[i]->fact});
        continue;
      }
      const size_t index = i - carried.size();
      if (index >= stacked.size()) throw NotKnown();
      Fact fact = {stacked[index]->type(), stacked[index]->fact.shape};
      if (fact.shape) {
        const int axis =
            axis_of(node, axes.empty() ? 0 : axes.at(index), static_cast<int>(fact.shape->size()) + 1);
        fact.shape->insert(fact.shape->begin() + axis, count);
      }
      join(node.outputs[i], {fact});
    }
  }

  void run_loop(const Node& node) {
    Graph& body = subgraph(node, "body");
    if (node.inputs.size() < 2 || body.inputs.size() != node.inputs.size()) throw NotKnown();
    const std::optional<Shape> trips =
        node.input(0) != nullptr ? node.inputs[0]->fact.integers() : std::nullopt;
    const std::optional<Expr> most = trips ? std::optional(domain_.larger(trips->at(0), 0)) : std::nullopt;
    const Expr iteration =
        domain_.add_runtime_symbol(body.inputs[0]->name, {Source::Kind::kElement, body.inputs[0], 0}, 0,
                                   most ? std::optional(maximum(*most - 1, 0)) : std::nullopt);
    // A runtime passes these as vectors of one where the body declares them so.
    const auto shape_of = [](const Value* input) {
      const bool is_vector =
          input->declaration && input->declaration->dims && !input->declaration->dims->empty();
      return is_vector ? Shape{1} : Shape();
    };
    body.inputs[0]->fact = {DataType::kInt64, shape_of(body.inputs[0]), contents_of({iteration})};
    body.inputs[1]->fact = {DataType::kBool, shape_of(body.inputs[1]), contents_of({1})};
    settle(body, {node.inputs.begin() + 2, node.inputs.end()}, 2, 1);
    const bool runs_out = most && body.outputs.at(0)->fact.constant_scalar() == 1.0 &&
                          (node.input(1) == nullptr || node.inputs[1]->fact.constant_scalar() == 1.0);
    const Values carried(body.inputs.begin() + 2, body.inputs.end());
    const Expr count = runs_out ? *most : most ? minimum(iteration + 1, *most) : iteration + 1;
    collect(node, carried, std::span(body.outputs).subspan(1 + carried.size()), count, {});
    if (runs_out) follow_sequences(node, body, iteration, count, domain_);
    if (!most || domain_.ranges().lower(*most) > 0 || domain_.ranges().upper(*most) == kUnbounded) return;
    // After no trip, ONNX Runtime gives a stacked result 0 for each size that is not constant.
    for (Value* stack : node.outputs | std::views::drop(carried.size())) {
      if (stack == nullptr || !stack->fact.shape) continue;
      for (Expr& size : *stack->fact.shape | std::views::drop(1)) {
        if (!size.constant()) size = size * minimum(*most, 1);
      }
    }
  }

  void run_scan(const Node& node) {
    Graph& body = subgraph(node, "body");
    const auto scanned = node.get<int64_t>("num_scan_inputs");
    const int64_t states = std::ssize(node.inputs) - scanned;
    if (scanned < 1 || states < 0 || body.inputs.size() != node.inputs.size() ||
        std::ssize(body.outputs) < states)
      throw NotKnown();
    const auto axes = node.get<Integers>("scan_input_axes", Integers(scanned));
    const Infer infer(node, domain_);
    Expr count;
    for (int64_t i = 0; i < scanned; ++i) {
      Shape shape = infer.shape(states + i);
      const auto axis = shape.begin() + axis_of(node, axes.at(i), infer.rank(states + i));
      count = *axis;
      shape.erase(axis);
      body.inputs[states + i]->fact = {infer.fact(states + i).type, shape};
    }
    settle(body, {node.inputs.begin(), node.inputs.begin() + states}, 0, 0);
    collect(node, {body.inputs.begin(), body.inputs.begin() + states},
            std::span(body.outputs).subspan(states), count, node.get<Integers>("scan_output_axes"));
  }

  static constexpr int kRank = -1;

  const Graph& main_;
  Domain& domain_;
  const std::unordered_set<const Value*>& counts_;
  // The axes that a body's input was found to change in, or kRank. Finding them anew on each run of the
  // bodies around it would double the work with each level.
  std::unordered_map<const Value*, std::set<int>> growing_;
  std::unordered_map<std::string, std::optional<Expr>> named_;  // empty where a name has two sizes
};

using Substitutions = std::vector<std::pair<Expr, Expr>>;

Expr substituted(Expr expr, const Substitutions& substitutions) {
  for (const auto& one : substitutions) {
    expr = substitute(expr, [&](Expr symbol) { return symbol == one.first ? one.second : symbol; });
  }
  return expr;
}

// Solves each tie for an input symbol where that is trivial. Of two symbols, the earlier input's stays.
bool solve_ties(const Domain& domain, Substitutions& substitutions) {
  const size_t before = substitutions.size();
  std::unordered_set<Expr> seen;
  const std::vector<Expr>& symbols = domain.input_symbols();
  for (const Tie& tie : domain.ties()) {
    if (!seen.insert(tie.left - tie.right).second) continue;
    const Expr gap = substituted(tie.left - tie.right, substitutions);
    if (gap == 0) continue;
    const Expr reduced = floor_div(gap, gap.content());
    const std::vector<Expr> own = symbols_in(reduced);
    for (auto symbol = symbols.rbegin(); symbol != symbols.rend(); ++symbol) {
      if (std::ranges::count(own, *symbol) == 0) continue;
      const auto solves = [&](Expr value) {
        const std::vector<Expr> rest = symbols_in(value);
        const bool as_bounded = domain.ranges().upper(value) <= domain.ranges().upper(*symbol);
        return std::ranges::count(rest, *symbol) == 0 && always_at_most(0, value) && as_bounded;
      };
      const Expr value = solves(*symbol - reduced) ? *symbol - reduced : *symbol + reduced;
      if (!solves(value)) continue;
      substitutions.emplace_back(*symbol, value);
      break;
    }
  }
  return substitutions.size() > before;
}

}  // namespace

std::vector<Graph*> reachable_subgraphs(const Node& node) {
  const auto condition =
      node.is("If") && node.input(0) != nullptr ? node.inputs[0]->fact.constant_scalar() : std::nullopt;
  Graph* taken = condition ? node.get<Graph*>(*condition != 0 ? "then_branch" : "else_branch") : nullptr;
  return taken != nullptr ? std::vector{taken} : node.subgraphs();
}

std::vector<Graph*> reachable_graphs(Graph& graph) {
  std::vector<Graph*> graphs = {&graph};
  for (size_t i = 0; i < graphs.size(); ++i) {
    for (const Node* node : graphs[i]->nodes)
      std::ranges::copy(reachable_subgraphs(*node), std::back_inserter(graphs));
  }
  return graphs;
}

Domain infer(Model& model, const Profile& profile) {
  Substitutions substitutions;
  std::set<std::pair<const Value*, int>> by_name, by_need;
  std::unordered_set<const Value*> counts;
  for (int round = 1;; ++round) {
    Domain domain;
    for (const auto& [name, bound] : profile.bounds)
      domain.bounds[name] = {bound.min.value_or(-kUnbounded), bound.max};
    bind_inputs(model.graph(), profile, domain);
    for (const auto& [symbol, value] : substitutions) domain.eliminate(symbol, value);
    for (Value* input : model.graph().inputs) {
      if (input->fact.shape) {
        for (Expr& size : *input->fact.shape) size = substituted(size, substitutions);
      }
      if (input->fact.contents) {
        for (Element& element : *input->fact.contents)
          element.numerator = substituted(element.numerator, substitutions);
      }
    }
    Inference(model.graph(), domain, counts).run(model.graph());
    for (const Tie& tie : domain.ties()) {
      for (const Expr symbol : symbols_in(tie.left - tie.right))
        (tie.by_name ? by_name : by_need).emplace(domain.source(symbol).value, domain.source(symbol).index);
    }
    const bool has_new_counts = round < kMaxRoundsForCounts && find_counts(domain, counts);
    if ((round < kMaxRounds && solve_ties(domain, substitutions)) || has_new_counts) continue;
    std::ranges::set_difference(by_name, by_need,
                                std::inserter(domain.loose_dimensions, domain.loose_dimensions.end()));
    return domain;
  }
}

}  // namespace onnxfit
