// What an operator's inference rule works with.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ir/graph.h"
#include "ops/domain.h"

namespace onnxfit {

using Values = std::vector<Value*>;
using Integers = std::vector<int64_t>;
using Contents = std::vector<Element>;

// Thrown by a rule that needs something which is not known. The types that it has set still hold.
struct NotKnown {};

// Each result starts with the first operand's type and no shape.
class Infer {
 public:
  Infer(const Node& node, Domain& domain) : node(node), domain(domain) {}

  bool has(size_t input) const { return node.input(input) != nullptr; }
  const Fact& fact(size_t input) const;
  const Shape& shape(size_t input, int least_rank = 0) const;
  int rank(size_t input) const { return static_cast<int>(shape(input).size()); }
  int64_t length(size_t input) const;  // of a vector whose length must be a constant
  Integers constants(size_t input) const;
  // An operand's integers, with a run-time symbol for each that is not known.
  Shape sizes(size_t input) const;
  // Asks for formulas of an operand's integers. A later round of inference may then have them.
  void want(size_t input) const;

  void set_type(DataType type, size_t output = 0) const;
  void set(Shape shape, size_t output = 0) const;
  void set_all(const Shape& shape) const;
  void set_contents(std::optional<Contents> contents, size_t output = 0) const;

  Expr tie(Expr a, Expr b) const { return domain.tie(a, b, node); }
  // For sizes that a kernel needs equal in the usual case: ties them if the file gives them one name.
  void tie_namesakes(Expr a, Expr b) const {
    if (domain.declared_equal(a, b)) tie(a, b);
  }
  Expr broadcast(Expr a, Expr b) const;
  Shape broadcast(const Shape& a, const Shape& b) const;
  // A dimension of a result that depends on the data.
  Expr runtime_size(int axis, std::optional<Expr> most, size_t output = 0) const;

  const Node& node;
  Domain& domain;
};

// Sets the facts of the node's results by its operator's rule. Throws InputError if the node is malformed.
void infer_node(const Node& node, Domain& domain);

// The rule of an operator whose first result is shaped like its first operand.
void infer_same_shape(Infer& infer);

// Counts a negative axis from the end. Throws InputError if it is out of range.
int axis_of(const Node& node, int64_t axis, int rank);
int axis_attribute(const Node& node, int64_t otherwise, int rank);
// A list that older opsets hold in an attribute and newer ones in an operand. Empty if absent; throws
// NotKnown.
Integers attribute_or_input(const Node& node, std::string_view attribute, size_t input);
std::vector<int> axes_of(const Node& node, const Integers& axes, int rank);
int64_t positive(const Node& node, std::string_view what, int64_t value);

Shape dims_between(const Shape& shape, int begin, int end);
Shape joined(Shape front, const Shape& back);
std::optional<Integers> constant_dims(const Shape& shape);
Contents contents_of(const Shape& integers);

// Where axis `axis` of a result is in an operand that is broadcast to it, aligned at the right: kNoAxis if
// the operand is constant along it, and nothing if that is only decided at run time.
std::optional<int> broadcast_axis(const Shape& operand, const Shape& result, int axis, Domain& domain);

}  // namespace onnxfit
