// The part of Builder that turns formulas into shape arithmetic. Each is computed once, as a vector of one.
#include <algorithm>

#include "ops/builder.h"

namespace onnxfit {

size_t Builder::ShapeHash::operator()(const Shape& shape) const {
  size_t hash = shape.size();
  for (const Expr dim : shape) hash = hash * 31 + dim.hash();
  return hash;
}

bool Builder::is_known_outside(const Shape& values) const {
  const auto is_own = [&](Expr symbol) {
    return std::ranges::count(graph_.inputs, domain_.source(symbol).value) > 0;
  };
  return outer_ != nullptr && std::ranges::all_of(values, [&](Expr value) {
           return std::ranges::none_of(symbols_in(value), is_own);
         });
}

Value* Builder::integers(const Shape& values) {
  if (const auto found = vectors_.find(values); found != vectors_.end()) return found->second;
  const std::string prefix = std::exchange(prefix_, "onnxfit/size");
  Value* result = nullptr;
  if (const auto known = constant_dims(values)) {
    result = constant(Tensor::of_integers(DataType::kInt64, {std::ssize(values)}, *known));
  } else if (is_known_outside(values)) {
    result = outer_->integers(values);
  } else if (values.size() == 1) {
    result = compute(values.front());
  } else {
    Values parts;
    for (const Expr value : values) parts.push_back(integer(value));
    result = concat(parts, 0, std::ssize(values));
  }
  prefix_ = prefix;
  result->fact.contents = contents_of(values);
  renamable_.erase(result);
  return vectors_[values] = result;
}

void Builder::cap(Expr size, Expr most) {
  if (size == most || size.constant() || !capped_.insert(size).second) return;
  const std::string prefix = std::exchange(prefix_, "onnxfit/size");
  Value* limit = integer(most);
  Value* result = extremum(false, integer(size), limit);
  prefix_ = prefix;
  result->fact.contents = contents_of({size});
  renamable_.erase(result);
  vectors_[{size}] = result;
}

Value* Builder::scalar(Expr value, DataType type) {
  if (const auto known = value.constant(); known && !is_floating(type)) {
    return constant(Tensor::of_integers(type, {}, Integers{*known}));
  }
  return cast(squeeze(integer(value), {0}), type);
}

Value* Builder::arithmetic(const std::string& name, Value* a, Value* b) {
  return shaped(name, {a, b}, {}, {1});
}

Value* Builder::compute(Expr value) {
  if (const Atom* atom = value.atom()) return compute(*atom);
  std::vector<Term> terms(value.terms().begin(), value.terms().end());
  Term last = terms.back();
  if (terms.size() > 1) {
    terms.pop_back();
    Value* front = integer(Expr::of(std::move(terms)));
    const Expr back = Expr::of({last});
    return last.coefficient < 0 ? arithmetic("Sub", front, integer(-back))
                                : arithmetic("Add", front, integer(back));
  }
  Expr factor = std::exchange(last.coefficient, 1);
  if (factor == 1) {
    factor = Expr::of(last.atoms.back());
    last.atoms.pop_back();
  }
  Value* front = integer(Expr::of({last}));
  return arithmetic("Mul", front, integer(factor));
}

Value* Builder::compute(const Atom& atom) {
  if (atom.kind == Atom::Kind::kSymbol) {
    const Source& source = domain_.source(Expr::of(&atom));
    Value* vector = nullptr;
    if (source.kind == Source::Kind::kElement) {
      vector = cast(source.value, DataType::kInt64);
      if (vector->rank() != 1) vector = reshape(vector, {product(vector->shape())});
    } else {
      Value*& shape = shapes_[source.value];
      // A runtime would answer from the file's declaration or its own inference, unless it cannot follow the
      // shape.
      if (shape == nullptr)
        shape = op("Shape", {source.value->producer != nullptr && !orders_by_data
                                 ? after(source.value, zero_after({source.value}))
                                 : source.value});
      vector = shape;
    }
    return shaped("Gather", {vector, integer(source.index)}, {}, {1});
  }
  Value* left = integer(atom.left);
  Value* right = integer(atom.right);
  if (atom.kind != Atom::Kind::kFloorDiv) {
    const bool largest = atom.kind == Atom::Kind::kMax;
    return opset() >= 12 ? arithmetic(largest ? "Max" : "Min", left, right) : extremum(largest, left, right);
  }
  // Div rounds toward zero.
  if (!domain_.assume_at_most(0, atom.left)) left = arithmetic("Sub", left, arithmetic("Mod", left, right));
  return arithmetic("Div", left, right);
}

}  // namespace onnxfit
