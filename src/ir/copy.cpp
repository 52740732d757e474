#include "ir/copy.h"

namespace onnxfit {
namespace {

class Copier {
 public:
  Copier(Model& into, Twins& twins) : model_(into), twins_(twins) {}

  void copy(const Graph& from, Graph& to) {
    to = {from.name, twins(from.inputs), twins(from.outputs), twins(from.initializers),
          {},        from.other_fields};
    for (const Node* original : from.nodes) {
      Node node = *original;
      node.tile_of = nullptr;
      node.inputs = twins(node.inputs);
      node.outputs = twins(node.outputs);
      for (auto& [name, attribute] : node.attributes) {
        if (Graph** body = std::get_if<Graph*>(&attribute)) *body = copy(**body);
      }
      to.nodes.push_back(model_.new_node(std::move(node)));
    }
  }

  Graph* copy(const Graph& from) {
    Graph* to = model_.new_graph(from.name);
    copy(from, *to);
    return to;
  }

 private:
  std::vector<Value*> twins(std::vector<Value*> values) {
    for (Value*& value : values) {
      if (value == nullptr) continue;
      Value*& twin = twins_[value];
      if (twin == nullptr) {
        *(twin = model_.new_value(value->name)) = *value;
        twin->producer = nullptr;
      }
      value = twin;
    }
    return values;
  }

  Model& model_;
  Twins& twins_;
};

}  // namespace

Graph* copy_into(Model& model, const Graph& graph, Twins& twins) { return Copier(model, twins).copy(graph); }

Model copy_of(const Model& model) { return copy_of(model, model.graph()); }

Model copy_of(const Model& model, const Graph& part) {
  Model copy;
  copy.ir_version = model.ir_version;
  copy.opsets = model.opsets;
  copy.metadata = model.metadata;
  copy.other_fields = model.other_fields;
  copy.has_external_data = model.has_external_data;
  copy.avoids_memory_pattern = model.avoids_memory_pattern;
  copy.functions = model.functions;
  Twins twins;
  Copier copier(copy, twins);
  copier.copy(part, copy.graph());
  for (Function& function : copy.functions) function.body = copier.copy(*function.body);
  return copy;
}

}  // namespace onnxfit
