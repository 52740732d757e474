#include "io/encode.h"

#include <onnx/onnx_pb.h>

#include <algorithm>
#include <set>

#include "io/limits.h"
#include "io/nodes.h"
#include "io/shield.h"

namespace onnxfit {
namespace {

using onnx::AttributeProto;

constexpr int64_t kIrWithFunctions = 8;

class UniqueNames {
 public:
  std::string claim(const std::string& wanted) {
    std::string name = wanted;
    while (!taken_.insert(name).second) name = fmt::format("{}_{}", wanted, ++suffixes_[wanted]);
    return name;
  }

 private:
  std::unordered_set<std::string> taken_;
  std::unordered_map<std::string, int64_t> suffixes_;
};

void restore(google::protobuf::MessageLite& proto, const std::string& fields) {
  if (!proto.ParseFromString(fields)) throw InternalError("the kept fields of a message do not parse");
}

void encode_dims(const std::vector<Declaration::Dim>& dims, onnx::TensorShapeProto& shape) {
  if (shape.dim_size() != std::ssize(dims)) shape.clear_dim();
  for (int i = 0; i < std::ssize(dims); ++i) {
    auto& dim = i < shape.dim_size() ? *shape.mutable_dim(i) : *shape.add_dim();
    if (dims[i].size >= 0) {
      dim.set_dim_value(dims[i].size);
    } else if (!dims[i].name.empty()) {
      dim.set_dim_param(dims[i].name);
    } else if (dim.dim_value() >= 0) {  // a -1 stays as the file had it
      dim.clear_value();
    }
  }
}

// Only the type and rank: a size that was inferred for one profile need not hold outside it.
Declaration declaration_from_fact(const Value& value) {
  if (value.initializer) {
    return {value.initializer->type, std::vector<Declaration::Dim>(value.initializer->dims.size())};
  }
  Declaration declaration{value.fact.type};
  if (value.fact.shape) declaration.dims.emplace(value.fact.shape->size());
  return declaration;
}

// Runtimes believe what a file declares, so a claim that inference does not bear out must not be repeated.
bool is_stale(const Declaration& declaration, const Fact& fact) {
  if (fact.type != DataType::kUndefined && fact.type != declaration.type) return true;
  if (!fact.shape || !declaration.dims || fact.declared) return false;
  return !std::ranges::equal(*declaration.dims, *fact.shape, [](const Declaration::Dim& dim, Expr size) {
    return dim.size < 0 || size.constant() == dim.size;
  });
}

// Encodes one space of names: the main graph or a function, with its subgraphs.
class Encoder {
 public:
  Encoder(const Graph& root, const PlaceWeight& place, std::vector<std::shared_ptr<const Bytes>>& weights)
      : root_(root), place_(place), weights_(weights) {
    for (const Value* value : root.inputs) name_of(value);
    for (const Value* value : root.outputs) name_of(value);
  }

  void encode_graph(const Graph& graph, onnx::GraphProto& proto) {
    restore(proto, graph.other_fields);
    proto.set_name(graph.name.empty() ? "graph" : graph.name);
    for (const Value* input : graph.inputs) declare(*input, name_of(input), *proto.add_input());
    for (const Value* weight : graph.initializers) {
      encode_tensor(weight->initializer.value(), *proto.add_initializer());
      proto.mutable_initializer()->rbegin()->set_name(name_of(weight));
    }
    for (const Node* node : graph.nodes) encode_node(*node, *proto.add_node());
    const std::vector<std::string> outputs = output_names(graph, &graph != &root_, *proto.mutable_node());
    for (size_t i = 0; i < outputs.size(); ++i) declare(*graph.outputs[i], outputs[i], *proto.add_output());
    declare_intermediates(graph, proto);
  }

  void encode_function(const Function& function, const Model& model, onnx::FunctionProto& proto) {
    proto.set_domain(function.domain);
    proto.set_name(function.name);
    for (const std::string& attribute : function.attributes) proto.add_attribute(attribute);
    for (const Value* input : root_.inputs) proto.add_input(name_of(input));
    for (const Value* weight : root_.initializers) {
      onnx::NodeProto& constant = *proto.add_node();
      constant.set_op_type("Constant");
      constant.add_output(name_of(weight));
      encode_attribute("value", weight->initializer.value(), *constant.add_attribute());
    }
    for (const Node* node : root_.nodes) encode_node(*node, *proto.add_node());
    for (const std::string& output : output_names(root_, true, *proto.mutable_node()))
      proto.add_output(output);
    domains_.insert("");
    for (const std::string& domain : domains_) {
      onnx::OperatorSetIdProto& import = *proto.add_opset_import();
      import.set_domain(domain);
      import.set_version(model.opset(domain));
    }
  }

 private:
  const std::string& name_of(const Value* value) {
    const auto [entry, added] = names_.try_emplace(value);
    if (added && value != nullptr)
      entry->second = value_names_.claim(value->name.empty() ? "v" : value->name);
    return entry->second;
  }

  // Runtimes want each output of a subgraph or function to be computed inside it, and to be listed once.
  std::vector<std::string> output_names(const Graph& graph, bool nested, NodeProtos& nodes) {
    std::unordered_set<const Value*> computed;
    for (const Node* node : graph.nodes) computed.insert(node->outputs.begin(), node->outputs.end());
    std::vector<std::string> names;
    for (const Value* output : graph.outputs) {
      names.push_back(name_of(output));
      if (!nested || computed.erase(output) > 0) continue;
      onnx::NodeProto& copy = *nodes.Add();
      copy.set_op_type("Identity");
      copy.add_input(names.back());
      names.back() = value_names_.claim(names.back());
      copy.add_output(names.back());
    }
    return names;
  }

  static void declare(const Value& value, const std::string& name, onnx::ValueInfoProto& proto) {
    const Declaration declaration = value.declaration ? *value.declaration : declaration_from_fact(value);
    restore(proto, declaration.serialized);
    proto.set_name(name);
    if (value.fact.pieces && !proto.has_type()) {
      onnx::TypeProto& element = *proto.mutable_type()->mutable_sequence_type()->mutable_elem_type();
      element.mutable_tensor_type()->set_elem_type(static_cast<int32_t>(value.fact.pieces->type));
    }
    if (declaration.type == DataType::kUndefined) return;
    onnx::TypeProto::Tensor& tensor = *proto.mutable_type()->mutable_tensor_type();
    tensor.set_elem_type(static_cast<int32_t>(declaration.type));
    if (declaration.dims) {
      encode_dims(*declaration.dims, *tensor.mutable_shape());
    } else {
      tensor.clear_shape();
    }
  }

  void declare_intermediates(const Graph& graph, onnx::GraphProto& proto) {
    const std::unordered_set<const Value*> outputs(graph.outputs.begin(), graph.outputs.end());
    for (const Node* node : graph.nodes) {
      for (const Value* value : node->outputs) {
        if (value == nullptr || outputs.contains(value)) continue;
        // Other tools cannot infer the results of a custom operator.
        const bool declares = value->declaration ? !is_stale(*value->declaration, value->fact)
                                                 : !node->domain.empty() && value->fact.shape;
        if (declares) declare(*value, name_of(value), *proto.add_value_info());
      }
    }
  }

  void encode_node(const Node& node, onnx::NodeProto& proto) {
    restore(proto, node.other_fields);
    proto.set_op_type(node.op);
    if (!node.domain.empty()) proto.set_domain(node.domain);
    if (!node.name.empty()) proto.set_name(node_names_.claim(node.name));
    domains_.insert(node.domain);
    for (const Value* input : node.inputs) proto.add_input(name_of(input));
    for (const Value* output : node.outputs) proto.add_output(name_of(output));
    for (const auto& [name, attribute] : node.attributes)
      encode_attribute(name, attribute, *proto.add_attribute());
  }

  void encode_attribute(const std::string& name, const Attribute& attribute, AttributeProto& proto) {
    proto.set_type(std::visit([&](const auto& value) { return encode(value, proto); }, attribute));
    proto.set_name(name);
  }

  using Kind = AttributeProto::AttributeType;
  static Kind encode(int64_t value, AttributeProto& proto) {
    proto.set_i(value);
    return AttributeProto::INT;
  }
  static Kind encode(float value, AttributeProto& proto) {
    proto.set_f(value);
    return AttributeProto::FLOAT;
  }
  static Kind encode(const std::string& value, AttributeProto& proto) {
    proto.set_s(value);
    return AttributeProto::STRING;
  }
  static Kind encode(const std::vector<int64_t>& values, AttributeProto& proto) {
    proto.mutable_ints()->Add(values.begin(), values.end());
    return AttributeProto::INTS;
  }
  static Kind encode(const std::vector<float>& values, AttributeProto& proto) {
    proto.mutable_floats()->Add(values.begin(), values.end());
    return AttributeProto::FLOATS;
  }
  static Kind encode(const std::vector<std::string>& values, AttributeProto& proto) {
    proto.mutable_strings()->Add(values.begin(), values.end());
    return AttributeProto::STRINGS;
  }
  static Kind encode(const OpaqueAttribute& opaque, AttributeProto& proto) {
    restore(proto, opaque.serialized);
    return proto.type();
  }
  static Kind encode(const AttributeReference& reference, AttributeProto& proto) {
    proto.set_ref_attr_name(reference.name);
    return static_cast<Kind>(reference.type);
  }
  Kind encode(const Tensor& tensor, AttributeProto& proto) {
    encode_tensor(tensor, *proto.mutable_t());
    return AttributeProto::TENSOR;
  }
  Kind encode(const Graph* graph, AttributeProto& proto) {
    encode_graph(*graph, *proto.mutable_g());
    return AttributeProto::GRAPH;
  }

  void encode_tensor(const Tensor& tensor, onnx::TensorProto& proto) {
    restore(proto, tensor.other_fields);
    proto.set_data_type(static_cast<int32_t>(tensor.type));
    proto.mutable_dims()->Add(tensor.dims.begin(), tensor.dims.end());
    if (!tensor.bytes) return;
    const auto place = tensor.bytes->size() >= kMinWeightBytes ? place_(tensor.bytes) : std::nullopt;
    if (!place) {
      proto.set_raw_data(std::to_string(weights_.size()));
      weights_.push_back(tensor.bytes);
      return;
    }
    proto.set_data_location(onnx::TensorProto::EXTERNAL);
    for (const auto& [key, value] :
         {std::pair("location", place->location), std::pair("offset", std::to_string(place->offset)),
          std::pair("length", std::to_string(tensor.bytes->size()))}) {
      onnx::StringStringEntryProto& entry = *proto.add_external_data();
      entry.set_key(key);
      entry.set_value(value);
    }
  }

  const Graph& root_;
  const PlaceWeight& place_;
  std::vector<std::shared_ptr<const Bytes>>& weights_;
  std::unordered_map<const Value*, std::string> names_;
  UniqueNames value_names_, node_names_;
  std::set<std::string> domains_;
};

}  // namespace

Rope encode_model(const Model& model, const PlaceWeight& place) {
  onnx::ModelProto proto;
  restore(proto, model.other_fields);
  proto.set_ir_version(std::max(model.ir_version, model.functions.empty() ? 0 : kIrWithFunctions));
  for (const auto& [domain, version] : model.opsets) {
    onnx::OperatorSetIdProto& import = *proto.add_opset_import();
    import.set_domain(domain);
    import.set_version(version);
  }
  for (const auto& [key, value] : model.metadata) {
    onnx::StringStringEntryProto& entry = *proto.add_metadata_props();
    entry.set_key(key);
    entry.set_value(value);
  }
  std::vector<std::shared_ptr<const Bytes>> weights;
  const std::optional<Model> shield =
      model.avoids_memory_pattern && can_shield(model) ? std::optional(shielded(model)) : std::nullopt;
  const Graph& graph = shield ? shield->graph() : model.graph();
  Encoder(graph, place, weights).encode_graph(graph, *proto.mutable_graph());
  for (const Function& function : model.functions) {
    Encoder(*function.body, place, weights).encode_function(function, model, *proto.add_functions());
  }
  return splice_weights(proto.SerializeAsString(), weights);
}

}  // namespace onnxfit
