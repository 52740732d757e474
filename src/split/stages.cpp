#include "split/stages.h"

#include <algorithm>
#include <ranges>

#include "ir/copy.h"

namespace onnxfit {
namespace {

using ValueSet = std::unordered_set<const Value*>;

// Dynamic sizes get no names: a runtime takes sizes of one name to be equal, even outside the profile.
Declaration declaration_of(const Fact& fact) {
  Declaration declaration{fact.type};
  std::vector<Declaration::Dim>& dims = declaration.dims.emplace();
  for (const Expr size : fact.shape.value()) dims.push_back({size.constant().value_or(-1)});
  return declaration;
}

// With the nodes, weights and inputs that these steps need to give `wanted`.
Graph part_of(const Graph& whole, const Schedule& schedule, std::span<const Schedule::Step> steps,
              const ValueSet& wanted) {
  std::unordered_set<const Node*> own;
  for (const Schedule::Step& step : steps) own.insert(step.node);
  Graph part{.name = whole.name};
  ValueSet read;
  for (Node* node : whole.nodes | std::views::reverse) {
    const auto is_read = [&](const Value* value) { return read.contains(value); };
    if (!own.contains(node) &&
        !(schedule.copied.contains(node) && std::ranges::any_of(node->outputs, is_read)))
      continue;
    own.insert(part.nodes.emplace_back(node));
    for (const Value* value : values_read(*node)) read.insert(value);
  }
  std::ranges::reverse(part.nodes);
  const auto is_read = [&](const Value* value) { return read.contains(value); };
  std::ranges::copy_if(whole.initializers, std::back_inserter(part.initializers), is_read);
  std::ranges::copy_if(whole.inputs, std::back_inserter(part.inputs), is_read);
  for (const Node* node : whole.nodes) {
    for (Value* value : node->outputs) {
      if (!own.contains(node) && is_read(value)) part.inputs.push_back(value);
      if (own.contains(node) && wanted.contains(value)) part.outputs.push_back(value);
    }
  }
  return part;
}

// Puts an input or a weight into the part, whether or not a node reads it.
void include(Graph& part, Value* value, const Graph& whole) {
  const auto add = [&](std::vector<Value*>& values) {
    if (std::ranges::count(values, value) == 0) values.push_back(value);
  };
  if (std::ranges::count(whole.inputs, value) > 0) add(part.inputs);
  if (value->initializer) add(part.initializers);
}

// A copied node is in several stages. Its first results keep their names, and so their meaning to `verify`.
void rename_repeats(const Twins& twins, const ValueSet& shared, size_t stage,
                    std::unordered_set<std::string>& names) {
  for (const auto& [original, twin] : twins) {
    if (!shared.contains(twin) && !names.insert(twin->name).second)
      twin->name += fmt::format("/in_stage_{}", stage);
  }
}

}  // namespace

Interface interface_of(const Graph& graph) {
  Interface interface;
  for (const Value* input : graph.inputs) interface.inputs.push_back(input->name);
  for (const Value* output : graph.outputs) interface.outputs.push_back(output->name);
  return interface;
}

std::vector<Model> cut_stages(const Model& model, const Schedule& schedule,
                              const std::vector<size_t>& starts) {
  const Graph& whole = model.graph();
  const ValueSet outputs(whole.outputs.begin(), whole.outputs.end());
  ValueSet wanted = outputs;
  std::vector<Graph> parts(starts.size());
  for (size_t i = starts.size(), end = schedule.steps.size(); i-- > 0; end = starts[i]) {
    parts[i] =
        part_of(whole, schedule, std::span(schedule.steps).subspan(starts[i], end - starts[i]), wanted);
    wanted.insert(parts[i].inputs.begin(), parts[i].inputs.end());
  }
  const Uses uses(whole);
  for (Value* input : whole.inputs) {
    if (uses.of(input).empty()) include(parts.front(), input, whole);
  }
  for (Value* output : whole.outputs) {
    if (output->producer != nullptr || std::ranges::count(parts.back().outputs, output) > 0) continue;
    include(parts.back(), parts.back().outputs.emplace_back(output), whole);
  }

  std::vector<Model> stages;
  for (const Graph& part : parts) {
    Model& stage = stages.emplace_back(copy_of(model, part));
    stage.avoids_memory_pattern = false;
    for (size_t i = 0; i < part.inputs.size(); ++i) {
      if (part.inputs[i]->producer != nullptr)
        stage.graph().inputs[i]->declaration = declaration_of(part.inputs[i]->fact);
    }
    for (size_t i = 0; i < part.outputs.size(); ++i) {
      const Value& output = *part.outputs[i];
      // Inference needs the file's own word again.
      const bool is_claimed = output.fact.declared && output.declaration && output.declaration->dims;
      // Only the rank, since ONNX's own inference differs from runtimes on some sizes.
      if (!outputs.contains(&output) && !is_claimed)
        stage.graph().outputs[i]->declaration = {output.type(), std::vector<Declaration::Dim>(output.rank())};
    }
  }
  return stages;
}

Joined::Joined(const std::vector<Model>& stages, const Interface& interface)
    : whole_(copy_of(stages.at(0), Graph())) {
  Graph& graph = whole_.graph();
  whole_.avoids_memory_pattern = false;
  for (const Model& stage : stages) whole_.opsets.insert(stage.opsets.begin(), stage.opsets.end());
  const std::unordered_set<std::string> inputs(interface.inputs.begin(), interface.inputs.end());
  std::unordered_map<std::string, Value*> available;
  std::unordered_set<std::string> names;
  for (const Model& stage : stages) {
    if (stage.opset() != whole_.opset()) {
      throw InputError("stage {} has opset {}, and the first has {}; split the model again", parts_.size(),
                       stage.opset(), whole_.opset());
    }
    Twins twins;
    ValueSet shared;
    for (const Value* input : stage.graph().inputs) {
      if (const auto found = available.find(input->name); found != available.end()) {
        shared.insert(twins[input] = found->second);
      } else if (!inputs.contains(input->name)) {
        throw InputError(
            "stage {} reads '{}', which is no input and no earlier stage's output; split the model again",
            parts_.size(), input->name);
      }
    }
    const Graph& part = *copy_into(whole_, stage.graph(), twins);
    for (Value* input : part.inputs) available.emplace(input->name, input);
    for (Value* output : part.outputs) available.emplace(output->name, output);
    rename_repeats(twins, shared, parts_.size(), names);
    graph.nodes.insert(graph.nodes.end(), part.nodes.begin(), part.nodes.end());
    std::ranges::copy_if(part.initializers, std::back_inserter(graph.initializers),
                         [&](const Value* weight) { return !shared.contains(weight); });
    parts_.push_back({part, stage.has_external_data, stage.avoids_memory_pattern});
  }
  const auto find = [&](const std::string& name) {
    if (const auto found = available.find(name); found != available.end()) return found->second;
    throw InputError("the manifest names '{}', which no stage has; split the model again", name);
  };
  std::ranges::transform(interface.inputs, std::back_inserter(graph.inputs), find);
  std::ranges::transform(interface.outputs, std::back_inserter(graph.outputs), find);
}

Model Joined::stage(size_t index) const {
  const Part& part = parts_.at(index);
  Model stage = copy_of(whole_, part.graph);
  stage.has_external_data = part.has_external_data;
  stage.avoids_memory_pattern = part.avoids_memory_pattern;
  return stage;
}

}  // namespace onnxfit
