#include "ops/builder.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "ops/constant.h"

namespace onnxfit {
namespace {

// For a model that has only operators of other domains so far.
constexpr int kDefaultOpset = 14;

}  // namespace

Builder::Builder(Model& model, Domain& domain, Graph& graph)
    : model_(model), domain_(domain), graph_(graph), original_(std::exchange(graph.nodes, {})) {
  model.opsets.try_emplace("", kDefaultOpset);
}

Builder::Builder(Builder& outer, Graph& body) : Builder(outer.model_, outer.domain_, body) {
  outer_ = &outer;
}

void Builder::define(Value* old, Value* fresh) {
  if (old == fresh) return;
  if (!renamable_.contains(fresh)) fresh = shaped("Identity", {fresh}, {}, fresh->shape());
  renamable_.erase(fresh);
  old->producer = fresh->producer;
  std::ranges::replace(fresh->producer->outputs, fresh, old);
}

void Builder::define(const Values& old, const Values& fresh) {
  for (size_t i = 0; i < old.size(); ++i) {
    if (old[i] != nullptr) define(old[i], fresh.at(i));
  }
}

Value* Builder::define_early(Value* old, Value* fresh) {
  if (old == nullptr) return fresh;
  define(old, fresh);
  return old;
}

Node* Builder::add(Node node, size_t outputs) {
  for (const Value* input : node.inputs) renamable_.erase(input);
  while (node.outputs.size() < outputs) node.outputs.push_back(model_.new_value(prefix_ + "/" + node.op));
  renamable_.insert(node.outputs.begin(), node.outputs.end());
  node.name = node.outputs.front()->name;
  return graph_.nodes.emplace_back(model_.new_node(std::move(node)));
}

Values Builder::multiple(const std::string& name, Values inputs, Attributes attributes, size_t outputs,
                         const std::string& domain) {
  Node node;
  node.op = name;
  node.domain = domain;
  node.inputs = std::move(inputs);
  node.attributes = std::move(attributes);
  const Node* added = add(std::move(node), outputs);
  const bool before = std::exchange(domain_.may_assume, false);
  infer_node(*added, domain_);
  domain_.may_assume = before;
  return added->outputs;
}

Value* Builder::op(const std::string& name, Values inputs, Attributes attributes) {
  return multiple(name, std::move(inputs), std::move(attributes), 1).front();
}

Value* Builder::shaped(const std::string& name, Values inputs, Attributes attributes, Shape shape) {
  Node node;
  node.op = name;
  node.inputs = std::move(inputs);
  node.attributes = std::move(attributes);
  const Node* added = add(std::move(node), 1);
  added->output()->fact = {added->inputs.front()->type(), std::move(shape)};
  return added->output();
}

Values Builder::clone(const Node& node, Values inputs, const std::vector<Shape>& shapes) {
  if (shapes.empty())
    return multiple(node.op, std::move(inputs), node.attributes, node.outputs.size(), node.domain);
  Node copy;
  copy.op = node.op;
  copy.domain = node.domain;
  copy.attributes = node.attributes;
  copy.inputs = std::move(inputs);
  copy.tile_of = node.tile_of != nullptr ? node.tile_of : node.output();
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    Value* output = node.outputs[i] == nullptr ? nullptr : model_.new_value(node.outputs[i]->name + "/tile");
    if (output != nullptr) output->fact = {node.outputs[i]->type(), shapes.at(i)};
    copy.outputs.push_back(output);
  }
  return add(std::move(copy), 0)->outputs;
}

Value* Builder::constant(Tensor tensor) {
  Value* value = model_.new_value("onnxfit/constant");
  value->fact = fact_of(tensor);
  value->initializer = std::move(tensor);
  return graph_.initializers.emplace_back(value);
}

Value* Builder::copy_of(const Value* weight) {
  Value*& copy = copies_[weight];
  return copy != nullptr ? copy : copy = constant(weight->initializer.value());
}

Value* Builder::real(DataType type, double value) {
  // NaN has no place in an ordered map.
  if (std::isnan(value)) return constant(Tensor::of_reals(type, {}, std::vector{value}));
  Value*& known = reals_[{type, value}];
  if (known != nullptr) return known;
  return known = constant(is_floating(type)
                              ? Tensor::of_reals(type, {}, std::vector{value})
                              : Tensor::of_integers(type, {}, Integers{static_cast<int64_t>(value)}));
}

Value* Builder::filled(DataType type, int64_t count, double value) {
  return constant(Tensor::of_reals(type, {count}, std::vector<double>(count, value)));
}

Value* Builder::cast(Value* value, DataType type) {
  return value->type() == type ? value : op("Cast", {value}, {{"to", static_cast<int64_t>(type)}});
}

Value* Builder::reshape(Value* value, const Shape& shape) {
  if (value->fact.shape == shape) return value;
  const auto never_zero = [](Expr size) { return always_at_most(1, size); };
  if (opset() >= 14 && !std::ranges::all_of(shape, never_zero))
    return shaped("Reshape", {value, integers(shape)}, {{"allowzero", int64_t{1}}}, shape);
  // In older opsets a 0 copies a dimension of the operand. One size that may be 0 can be left open.
  const auto may_be_zero = [&](Expr size) { return domain_.ranges().lower(size) < 1 && !never_zero(size); };
  Shape target = shape;
  if (std::ranges::count_if(shape, may_be_zero) <= 1) {
    std::ranges::replace_if(target, may_be_zero, Expr(-1));
    return shaped("Reshape", {value, integers(target)}, {}, shape);
  }
  // With more, an empty tensor is padded to sizes of 1 and then cropped.
  for (Expr& size : target) size = may_be_zero(size) ? maximum(size, 1) : size;
  const Expr count = product(shape);
  value = shaped("Reshape", {value, integer(-1)}, {}, {count});
  value = shaped("Concat",
                 {value, expand(cast(real(DataType::kFloat, 0), value->type()), {product(target) - count})},
                 {{"axis", int64_t{0}}}, {product(target)});
  value = shaped("Reshape", {value, integers(target)}, {}, target);
  return shaped("Slice", {value, integers(Shape(shape.size(), 0)), integers(shape)}, {}, shape);
}

Value* Builder::reshape_weight(Value* value, const Shape& shape) {
  const std::optional<Integers> dims = constant_dims(shape);
  if (value->shape() == shape || !dims || !is_constant_weight(*value, model_)) return reshape(value, shape);
  Tensor tensor = value->initializer.value();
  tensor.dims = *dims;
  return constant(std::move(tensor));
}

Values Builder::once(const Values& operands, const std::string& purpose,
                     const std::function<Values()>& make) {
  const auto [entry, added] = made_.try_emplace({operands, purpose});
  if (added) entry->second = make();
  for (const Value* value : entry->second) renamable_.erase(value);
  return entry->second;
}

Value* Builder::transpose(Value* value, const Integers& permutation) {
  return std::ranges::is_sorted(permutation) ? value : op("Transpose", {value}, {{"perm", permutation}});
}

Value* Builder::unsqueeze(Value* value, const Integers& axes) {
  if (axes.empty()) return value;
  return opset() < 13 ? op("Unsqueeze", {value}, {{"axes", axes}}) : op("Unsqueeze", {value, integers(axes)});
}

Value* Builder::squeeze(Value* value, const Integers& axes) {
  if (axes.empty()) return value;
  return opset() < 13 ? op("Squeeze", {value}, {{"axes", axes}}) : op("Squeeze", {value, integers(axes)});
}

Value* Builder::expand(Value* value, const Shape& shape) {
  return value->shape() == shape ? value : shaped("Expand", {value, integers(shape)}, {}, shape);
}

Value* Builder::slice(Value* value, int axis, Expr start, Expr length, Value* zero) {
  Shape shape = value->shape();
  if (start == 0 && length == shape.at(axis) && zero == nullptr) return value;
  shape[axis] = length;
  if (orders_by_data && zero != nullptr)
    return shaped("Gather", {value, range(start, length, zero)}, {{"axis", int64_t{axis}}}, std::move(shape));
  Value* starts = zero == nullptr ? integer(start) : arithmetic("Add", integer(start), zero);
  return shaped("Slice", {value, starts, integer(start + length), integer(axis)}, {}, std::move(shape));
}

Value* Builder::concat(const Values& pieces, int axis, Expr length) {
  if (pieces.size() == 1) return pieces.front();
  Shape shape = pieces.front()->shape();
  shape.at(axis) = length;
  return shaped("Concat", pieces, {{"axis", int64_t{axis}}}, std::move(shape));
}

Value* Builder::reduce(const std::string& name, Value* value, const Integers& axes, bool keep_dims) {
  if (axes.empty()) return value;
  const int64_t keep = keep_dims ? 1 : 0;
  if (opset() < (name == "ReduceSum" ? 13 : 18))
    return op(name, {value}, {{"axes", axes}, {"keepdims", keep}});
  return op(name, {value, integers(axes)}, {{"keepdims", keep}});
}

Value* Builder::range(Expr start, Expr length, Value* zero) {
  if (!orders_by_data)
    return after(shaped("Range", {scalar(start), scalar(start + length), scalar(1)}, {}, {length}), zero);
  Value* positions = once({integer(length)}, "positions", [&] {
    return Values{shaped("Range", {scalar(0), scalar(length), scalar(1)}, {}, {length})};
  })[0];
  if (start == 0 && zero == nullptr) return positions;
  Value* offset = zero == nullptr ? integer(start)
                  : start == 0    ? zero
                                  : arithmetic("Add", integer(start), zero);
  return shaped("Add", {positions, offset}, {}, {length});
}

// Size, because runtimes fold a Shape that they know. Times zero, because they do not fold that.
Value* Builder::zero_after(const Values& values) {
  // ONNX Runtime has no Size for 16-bit floats on a CPU. Before 2026 it had none on CUDA from this opset, and
  // would copy the operand to the host.
  constexpr int kOpsetWithoutSize = 19;
  const std::string prefix = std::exchange(prefix_, "onnxfit/order");
  Value* zero = integer(0);
  for (Value* value : values) {
    const bool has_kernel =
        opset() < kOpsetWithoutSize && !(is_floating(value->type()) && bit_width(value->type()) == 16);
    zero = shaped("Mul", {zero, op("Size", {has_kernel ? value : corner_of(value, value->rank())})}, {}, {1});
  }
  prefix_ = prefix;
  return zero;
}

Value* Builder::corner_of(Value* value, int rank) {
  if (rank > 0) value = op("Slice", {value, integers(Integers(rank, 0)), integers(Integers(rank, 1))});
  return value->type() == DataType::kString ? value : cast(value, DataType::kFloat);
}

Value* Builder::after(Value* value, Value* zero) {
  if (zero == nullptr) return value;
  if (value->rank() == 0) return op("Add", {value, squeeze(zero, {0})});
  if (orders_by_data) {
    if (!is_floating(value->type()) && value->type() != DataType::kInt64) return value;
    // ONNX Runtime, which may check the model, multiplies no bfloat16 on a CPU.
    Value* wide = value->type() == DataType::kBfloat16 ? cast(value, DataType::kFloat) : value;
    Value* one = cast(arithmetic("Add", integer(1), zero), wide->type());
    return cast(shaped("Mul", {wide, one}, {}, value->shape()), value->type());
  }
  // A Reshape to zeros keeps every size, and runtimes do not copy for it.
  Value* zeros = value->rank() == 1 ? zero : op("Add", {integers(Integers(value->rank())), zero});
  return shaped("Reshape", {value, zeros}, {}, value->shape());
}

Value* Builder::extremum(bool largest, Value* a, Value* b) {
  if (opset() >= 12 || is_floating(a->type())) return op(largest ? "Max" : "Min", {a, b});
  return op("Where", {op(largest ? "Greater" : "Less", {a, b}), a, b});
}

bool replace_nodes(Model& model, Domain& domain, Graph& graph, const Replacement& replacement) {
  bool changed = false;
  Builder build(model, domain, graph);
  for (Node* node : build.original()) {
    if (node->output() != nullptr) build.set_prefix(node->output()->name);
    const Values results = node->output() != nullptr ? replacement(*node, build) : Values();
    changed = changed || !results.empty();
    results.empty() ? build.keep(node) : build.define(node->outputs, results);
  }
  return changed;
}

}  // namespace onnxfit
