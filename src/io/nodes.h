// Walks the nodes of ONNX's messages.
#pragma once

#include <onnx/onnx_pb.h>

#include <functional>

namespace onnxfit {

using NodeProtos = google::protobuf::RepeatedPtrField<onnx::NodeProto>;

// Those of subgraphs too. Nesting was limited when the file was read.
inline void for_each_node(NodeProtos& nodes, const std::function<void(onnx::NodeProto&)>& visit) {
  for (onnx::NodeProto& node : nodes) {
    visit(node);
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) for_each_node(*attribute.mutable_g()->mutable_node(), visit);
    }
  }
}

}  // namespace onnxfit
