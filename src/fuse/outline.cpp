#include "fuse/outline.h"

#include <algorithm>

#include "fuse/tiled_attention.h"

namespace onnxfit {
namespace {

// While it lives, sizes are computed from one vector, and not from the model's inputs.
class SizesFrom {
 public:
  SizesFrom(Domain& domain, const Shape& symbols, Value* vector) : domain_(domain) {
    for (int index = 0; const Expr symbol : symbols) {
      before_.emplace_back(symbol, domain.source(symbol));
      domain.move_source(symbol, {Source::Kind::kElement, vector, index++});
    }
  }
  SizesFrom(const SizesFrom&) = delete;
  SizesFrom& operator=(const SizesFrom&) = delete;
  ~SizesFrom() {
    for (const auto& [symbol, source] : before_) domain_.move_source(symbol, source);
  }

 private:
  Domain& domain_;
  std::vector<std::pair<Expr, Source>> before_;
};

// A runtime cannot leave an input out before those that follow.
Shape at_least_one(const Shape& sizes) { return sizes.empty() ? Shape{0} : sizes; }

Value* rebuilt(Builder& build, const Value& value) {
  if (value.initializer) return build.copy_of(&value);
  Value* vector = build.cast(build.integers(value.fact.integers().value()), value.type());
  Value* result = value.rank() == 0 ? build.squeeze(vector, {0}) : build.reshape(vector, value.shape());
  result->fact.contents = value.fact.contents;
  return result;
}

}  // namespace

bool Outliner::is_rebuilt(const Value* value, const Group& group) const {
  return std::ranges::count(group.writer.operands(), value) == 0 && fusible_.is_size(value) &&
         (value->initializer || (!is_floating(value->type()) && value->fact.integers()));
}

bool Outliner::prepare(Group& group) {
  Members members;
  std::unordered_set<const Node*> seen;
  const std::function<void(const Value*)> add = [&](const Value* value) {
    if (!group.inlined.contains(value) || !seen.insert(value->producer).second) return;
    std::ranges::for_each(value->producer->inputs, add);
    members.push_back(value->producer);
  };
  std::ranges::for_each(group.results, add);

  Writer& writer = group.writer;
  std::string key;
  for (const Node* node : members) {
    key += node->op;
    for (const Value* output : node->outputs) {
      for (const Expr size : output != nullptr ? output->shape() : Shape()) writer.note_sizes(size);
    }
    for (Value* input : node->inputs) {
      if (input == nullptr || group.inlined.contains(input)) continue;
      const Shape contents = is_rebuilt(input, group) ? input->fact.integers().value_or(Shape()) : Shape();
      for (const Expr size : joined(input->shape(), contents)) writer.note_sizes(size);
      key += to_string(joined(input->shape(), contents));
      if (is_rebuilt(input, group)) continue;
      // The program knows the contents of an operand that it does not load.
      const bool is_loaded = std::ranges::count(writer.operands(), input) > 0;
      key += fmt::format("{} {}", writer.operand(input), is_loaded ? "" : input->name);
    }
  }
  program::Program program = writer.program();
  for (const Expr size : writer.sizes()) program.usual_sizes.push_back(fusible_.domain.at_opt()(size));
  program::drop_unused_steps(program);
  const std::string text = program::to_text(program);
  key += to_string(writer.sizes()) + text;

  if (!functions_.contains(key)) {
    if (functions_.size() == program::kNames) return false;
    const std::string name = fmt::format("{}{}", program::kName, functions_.size());
    fusible_.model.functions.push_back({kOnnxfitDomain, name, {"program"}, body_of(group, members)});
    functions_.emplace(key, name);
  }
  calls_[&group] = {functions_.at(key), text};
  return true;
}

Graph* Outliner::body_of(const Group& group, const Members& members) {
  Model& model = fusible_.model;
  Graph& body = *model.new_graph("fallback");
  const auto input = [&](const char* name, Fact fact) {
    body.inputs.emplace_back(model.new_value(name))->fact = std::move(fact);
    return body.inputs.back();
  };
  const Shape sizes = at_least_one(group.writer.sizes());
  const SizesFrom scope(fusible_.domain, group.writer.sizes(),
                        input("fused/sizes", {DataType::kInt64, Shape{std::ssize(sizes)}, contents_of(sizes)}));
  std::unordered_map<const Value*, Value*> own = {{nullptr, nullptr}};
  for (const Value* operand : group.writer.operands()) own[operand] = input("fused/operand", operand->fact);

  Builder build(model, fusible_.domain, body);
  build.set_prefix("fused");
  for (const Node* node : members) {
    Values inputs;
    for (const Value* operand : node->inputs)
      inputs.push_back(own.contains(operand) ? own.at(operand) : own[operand] = rebuilt(build, *operand));
    std::vector<Shape> shapes;
    for (const Value* output : node->outputs) shapes.push_back(output != nullptr ? output->shape() : Shape());
    const Values outputs = build.clone(*node, inputs, shapes);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (group.inlined.contains(node->outputs[i])) own[node->outputs[i]] = outputs[i];
    }
  }
  for (const Value* result : group.results) body.outputs.push_back(own.at(result));
  spell_in_tiles(model, fusible_.domain, body, max_scores_);
  remove_unused(body);
  return &body;
}

void Outliner::emit(Graph& graph, const std::vector<const Group*>& groups) {
  Model& model = fusible_.model;
  std::unordered_multimap<const Node*, const Group*> by_last;
  ValueSet taken;
  for (const Group* group : groups) {
    by_last.emplace(group->last, group);
    taken.insert(group->results.begin(), group->results.end());
  }
  Builder build(model, fusible_.domain, graph);
  for (Node* node : build.original()) {
    const Values outputs = node->outputs;
    // It stays for its other results, if anything needs them.
    for (Value*& output : node->outputs) {
      if (!taken.contains(output)) continue;
      Value* spare = model.new_value(output->name + "/unused");
      spare->fact = output->fact;
      spare->producer = node;
      output = spare;
    }
    build.keep(node);
    for (const Value* output : outputs) {
      const auto [first, end] = by_last.equal_range(node);
      const auto found = std::find_if(first, end, [&](const auto& entry) { return entry.second->results.front() == output; });
      if (found == end) continue;
      const Group& group = *found->second;
      const Call& call = calls_.at(&group);
      Node fused{.op = call.function, .domain = kOnnxfitDomain, .name = output->name,
                 .inputs = {build.integers(at_least_one(group.writer.sizes()))}, .outputs = group.results,
                 .attributes = {{"program", call.program}}};
      fused.inputs.insert(fused.inputs.end(), group.writer.operands().begin(), group.writer.operands().end());
      model.opsets.try_emplace(kOnnxfitDomain, 1);
      build.keep(model.new_node(std::move(fused)));
    }
  }
}

}  // namespace onnxfit
