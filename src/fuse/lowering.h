// Turns nodes into the steps that compute one element of their result.
#pragma once

#include <map>
#include <unordered_set>

#include "fuse/indices.h"
#include "ops/progression.h"

namespace onnxfit {

using ValueSet = std::unordered_set<const Value*>;

// The rows that this value's producer folds are not those of the region.
struct MisplacedRows {
  const Value* value;
};

// How one node alone uses its operands.
struct Usage {
  struct Read {
    size_t input;
    bool is_folded, is_repeated;
  };
  std::vector<Read> reads;  // its other operands are parameters
  int64_t columns = 0;      // the length of the rows that it folds
  bool is_view = false;     // each element is one of an operand, at a place that no data decides
};

class Lowering {
 public:
  // The `inlined` values are computed, and all others are loaded. They must be few, as they are followed by
  // recursion.
  Lowering(const Model& model, Domain& domain, const ValueSet& inlined)
      : model_(model), domain_(domain), inlined_(inlined), guards_{writer.integer(1)} {}

  // Nothing if no program can compute the value.
  static std::optional<Usage> usage_of(const Model& model, Domain& domain, Value& value);

  Expr coordinate(int axis, Expr extent);
  // Lets nodes fold rows of this length.
  void set_columns(int64_t columns) { columns_ = columns; }

  // Throws NotExpressible or MisplacedRows.
  Scalar element(Value* value, const Shape& index);
  // If the step is a load, from where.
  std::optional<LinearForm> address_of(Scalar step) const;

  Writer writer;
  Indices indices{writer};

 private:
  class Site;

  Scalar stored(Value* value, const Shape& index);

  const Model& model_;
  Domain& domain_;
  const ValueSet& inlined_;
  std::vector<Scalar> guards_;  // the last says whether anything is to be loaded
  int64_t columns_ = 0;
  std::optional<Usage> usage_;
  std::map<std::pair<const Value*, Scalar>, std::vector<std::pair<Shape, Scalar>>> elements_;
  std::map<Scalar, Expr> addresses_;
  std::unordered_map<const Value*, std::optional<Progression>> progressions_;
};

}  // namespace onnxfit
