// One node that is being upgraded: what is known of its operands, and the means to change it.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "io/nodes.h"
#include "ir/data_type.h"

namespace onnxfit {

// The model as it was before the upgrade.
class OldModel {
 public:
  explicit OldModel(const onnx::ModelProto& model);

  // Of a value that is known to be floating. Undefined if that cannot be told.
  DataType floating_type(const std::string& value);
  std::optional<int> rank(const std::string& value);
  // The elements of a small float32 constant.
  std::optional<std::vector<float>> floats(const std::string& value) const;
  bool is_read(const std::string& value) const { return read_.contains(value); }
  std::string new_name(std::string wanted);

 private:
  void note(const onnx::GraphProto& graph);
  void note_types(const onnx::GraphProto& graph);
  void infer();

  std::optional<onnx::ModelProto> uninferred_;  // few models need it, so inference waits for a question
  std::set<std::string> names_, read_;
  std::map<std::string, std::vector<float>> floats_;
  std::map<std::string, DataType> types_;
  std::map<std::string, int> ranks_;
};

struct UpgradeSite {
  using Names = std::vector<std::string>;

  OldModel& old;
  onnx::GraphProto& graph;  // its nodes are those before this one
  onnx::NodeProto& node;
  int to_opset;
  NodeProtos followers = {};

  const onnx::AttributeProto* find(std::string_view attribute) const;
  // Removes the attribute.
  std::optional<onnx::AttributeProto> take(std::string_view attribute);
  void set(onnx::AttributeProto attribute);
  void set_input(int index, const std::string& value);

  // These add a constant, and return its name.
  std::string integers(const std::vector<int64_t>& values);
  std::string integer(int64_t value);
  std::string floats(const std::vector<float>& values);
  std::string real(DataType type, double value);
  std::string like_operand(double value);  // a scalar of the first operand's type

  // The new node must be in the form of `to_opset`.
  onnx::NodeProto& add_before(const std::string& op, const Names& inputs);
  // The new node takes this one's first result as its first operand, and takes over its name.
  onnx::NodeProto& add_after(const std::string& op, const Names& more_inputs);
  std::string unsqueezed(const std::string& value, int first_axis, int count);

  int rank(int input);  // refuses the node if it is unknown
  [[noreturn]] void refuse(const std::string& reason) const;
};

}  // namespace onnxfit
