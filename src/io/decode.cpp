#include "io/decode.h"
#include "io/shield.h"

#include <algorithm>
#include <queue>

#include "io/limits.h"
#include "support/error.h"

namespace onnxfit {
namespace {

using onnx::AttributeProto;

template <typename Repeated>
auto to_vector(const Repeated& repeated) {
  return std::vector<typename Repeated::value_type>(repeated.begin(), repeated.end());
}

Declaration decode_declaration(const onnx::ValueInfoProto& proto) {
  const onnx::TypeProto::Tensor& tensor = proto.type().tensor_type();
  Declaration declaration{static_cast<DataType>(tensor.elem_type()), std::nullopt, proto.SerializeAsString()};
  if (!tensor.has_shape()) return declaration;
  if (tensor.shape().dim_size() > kMaxRank) {
    throw InputError("'{}' has rank {}, over the limit of {}", proto.name(), tensor.shape().dim_size(),
                     kMaxRank);
  }
  declaration.dims.emplace();
  for (const auto& dim : tensor.shape().dim()) {
    declaration.dims->push_back({dim.has_dim_value() ? dim.dim_value() : -1, dim.dim_param()});
  }
  return declaration;
}

// Keeps the file's order wherever it is already valid.
void sort_nodes(Graph& graph) {
  const std::vector<Node*> nodes = std::move(graph.nodes);
  std::unordered_map<const Node*, size_t> positions;
  for (size_t i = 0; i < nodes.size(); ++i) positions[nodes[i]] = i;
  std::vector<std::vector<size_t>> producers(nodes.size()), readers(nodes.size());
  std::vector<size_t> waiting(nodes.size());
  std::priority_queue<size_t, std::vector<size_t>, std::greater<>> ready;
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const Value* value : values_read(*nodes[i])) {
      const auto producer = positions.find(value->producer);
      if (producer == positions.end()) continue;
      producers[i].push_back(producer->second);
      readers[producer->second].push_back(i);
    }
    waiting[i] = producers[i].size();
    if (waiting[i] == 0) ready.push(i);
  }
  graph.nodes.clear();
  while (!ready.empty()) {
    const size_t next = ready.top();
    ready.pop();
    graph.nodes.push_back(nodes[next]);
    for (const size_t reader : readers[next]) {
      if (--waiting[reader] == 0) ready.push(reader);
    }
  }
  if (graph.nodes.size() == nodes.size()) return;

  // Walking back through nodes that still wait must end on the cycle.
  size_t on_cycle = std::ranges::max_element(waiting) - waiting.begin();
  for (std::vector<bool> seen(nodes.size()); !seen[on_cycle];) {
    seen[on_cycle] = true;
    on_cycle = *std::ranges::find_if(producers[on_cycle], [&](size_t i) { return waiting[i] > 0; });
  }
  throw InputError("the graph has a cycle: {} depends on its own result", nodes[on_cycle]->describe());
}

class Decoder {
 public:
  Decoder(Model& model, const LocateData& locate) : model_(model), locate_(locate) {}

  // All of a graph's values are named before any subgraph's, so that only inner names can change.
  void decode_graph(onnx::GraphProto& proto, Graph& graph) {
    scopes_.emplace_back();
    graph.name = proto.name();
    for (const auto& input : proto.input()) graph.inputs.push_back(define(input.name()));
    for (auto& weight : *proto.mutable_initializer()) add_weight(graph, weight.name(), weight);
    for (auto& weight : *proto.mutable_sparse_initializer())
      add_weight(graph, weight.values().name(), weight);
    for (const auto& node : proto.node()) {
      for (const std::string& output : node.output()) {
        if (!output.empty()) define(output);
      }
    }
    for (auto& node : *proto.mutable_node()) decode_node(node, graph);
    for (const auto& output : proto.output()) {
      graph.outputs.push_back(find(output.name()));
      if (graph.outputs.back() == nullptr) {
        throw InputError("the output '{}' is undefined: no node computes it", output.name());
      }
    }
    for (const auto* declarations : {&proto.value_info(), &proto.output(), &proto.input()}) {
      for (const auto& declaration : *declarations) {
        const auto found = scopes_.back().find(declaration.name());
        if (found != scopes_.back().end()) found->second->declaration = decode_declaration(declaration);
      }
    }
    sort_nodes(graph);
    scopes_.pop_back();

    proto.clear_name();
    proto.clear_input();
    proto.clear_output();
    proto.clear_value_info();
    proto.clear_initializer();
    proto.clear_sparse_initializer();
    proto.clear_node();
    graph.other_fields = proto.SerializeAsString();
  }

 private:
  Value* define(const std::string& name) {
    if (name.empty()) throw InputError("an input or a weight has no name");
    const auto [entry, added] = scopes_.back().try_emplace(name);
    if (!added) throw InputError("the value '{}' is defined twice", name);
    return entry->second = model_.new_value(name);
  }

  Value* find(const std::string& name) const {
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      if (const auto found = scope->find(name); found != scope->end()) return found->second;
    }
    return nullptr;
  }

  template <typename Proto>
  void add_weight(Graph& graph, const std::string& name, Proto& proto) {
    const auto input = scopes_.back().find(name);
    Value* value =
        input != scopes_.back().end() && !input->second->initializer ? input->second : define(name);
    value->initializer = read_tensor(proto, value->name, locate_);  // this empties `name`
    graph.initializers.push_back(value);
  }

  void decode_node(onnx::NodeProto& proto, Graph& graph) {
    Node node{.op = proto.op_type(), .domain = proto.domain(), .name = proto.name()};
    for (const std::string& name : proto.output()) node.outputs.push_back(find(name));
    for (const std::string& name : proto.input()) {
      node.inputs.push_back(find(name));
      if (node.inputs.back() == nullptr && !name.empty()) {
        throw InputError("{} reads '{}', which is undefined: no input, weight or node has that name",
                         node.describe(), name);
      }
    }
    for (AttributeProto& attribute : *proto.mutable_attribute()) {
      if (!node.attributes.try_emplace(attribute.name(), decode_attribute(attribute, node)).second) {
        throw InputError("{} has the attribute '{}' twice", node.describe(), attribute.name());
      }
    }
    if (node.is("Constant") && node.output() != nullptr) {
      node.output()->initializer = constant_of(node);
      graph.initializers.push_back(node.output());
      return;
    }
    proto.clear_op_type();
    proto.clear_domain();
    proto.clear_name();
    proto.clear_input();
    proto.clear_output();
    proto.clear_attribute();
    node.other_fields = proto.SerializeAsString();
    onnx::NodeProto().Swap(&proto);
    graph.nodes.push_back(model_.new_node(std::move(node)));
  }

  Attribute decode_attribute(AttributeProto& proto, const Node& node) {
    const std::string& owner = node.output() != nullptr ? node.output()->name : node.name;
    switch (proto.type()) {
      case AttributeProto::INT:
        return proto.i();
      case AttributeProto::FLOAT:
        return proto.f();
      case AttributeProto::STRING:
        return proto.s();
      case AttributeProto::INTS:
        return to_vector(proto.ints());
      case AttributeProto::FLOATS:
        return to_vector(proto.floats());
      case AttributeProto::STRINGS:
        return to_vector(proto.strings());
      case AttributeProto::TENSOR:
        return read_tensor(*proto.mutable_t(), owner, locate_);
      case AttributeProto::GRAPH: {
        Graph* graph = model_.new_graph("");
        decode_graph(*proto.mutable_g(), *graph);
        return graph;
      }
      case AttributeProto::SPARSE_TENSOR:
        if (node.is("Constant")) return read_tensor(*proto.mutable_sparse_tensor(), owner, locate_);
        break;
      default:
        break;
    }
    // What these refer to would be lost, because nothing looks inside an opaque attribute.
    if (proto.has_t() || proto.has_g() || !proto.graphs().empty() ||
        std::ranges::any_of(proto.tensors(), &onnx::TensorProto::has_data_location)) {
      throw InputError("the attribute '{}' of {} holds graphs or external tensors in an unsupported form",
                       proto.name(), node.describe());
    }
    return OpaqueAttribute{proto.SerializeAsString()};
  }

  static Tensor of_strings(std::vector<int64_t> dims, const std::vector<std::string>& strings) {
    onnx::TensorProto data;
    for (const std::string& text : strings) data.add_string_data(text);
    return {DataType::kString, std::move(dims), nullptr, data.SerializeAsString()};
  }

  static Tensor constant_of(const Node& node) {
    using enum DataType;
    for (const char* name : {"value", "sparse_value"}) {
      if (const auto* tensor = node.find<Tensor>(name)) return *tensor;
    }
    if (const auto* one = node.find<int64_t>("value_int")) return Tensor::of_integers(kInt64, {}, {{*one}});
    if (const auto* one = node.find<float>("value_float")) return Tensor::of_reals(kFloat, {}, {{*one}});
    if (const auto* one = node.find<std::string>("value_string")) return of_strings({}, {*one});
    if (const auto* list = node.find<std::vector<int64_t>>("value_ints")) {
      return Tensor::of_integers(kInt64, {std::ssize(*list)}, *list);
    }
    if (const auto* list = node.find<std::vector<float>>("value_floats")) {
      return Tensor::of_reals(kFloat, {std::ssize(*list)}, std::vector<double>(list->begin(), list->end()));
    }
    if (const auto* list = node.find<std::vector<std::string>>("value_strings")) {
      return of_strings({std::ssize(*list)}, *list);
    }
    throw InputError("{} has no value", node.describe());
  }

  Model& model_;
  const LocateData& locate_;
  std::vector<std::unordered_map<std::string, Value*>> scopes_;
};

}  // namespace

Model decode_model(onnx::ModelProto& proto, const LocateData& locate) {
  if (!proto.training_info().empty()) throw InputError("the model is for training; export it for inference");
  Model model;
  model.ir_version = proto.ir_version();
  for (const auto& import : proto.opset_import()) {
    model.opsets.try_emplace(import.domain(), static_cast<int>(import.version()));
  }
  for (const auto& entry : proto.metadata_props()) model.metadata[entry.key()] = entry.value();
  Decoder(model, locate).decode_graph(*proto.mutable_graph(), model.graph());
  proto.clear_ir_version();
  proto.clear_opset_import();
  proto.clear_metadata_props();
  proto.clear_graph();
  model.other_fields = proto.SerializeAsString();
  remove_shield(model);
  return model;
}

}  // namespace onnxfit
