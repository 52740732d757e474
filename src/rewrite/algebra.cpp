#include "rewrite/algebra.h"

#include <algorithm>
#include <set>

#include "analysis/inference.h"
#include "analysis/magnitudes.h"
#include "analysis/sizes.h"
#include "ops/axes.h"
#include "ops/folds.h"

namespace onnxfit {
namespace {

constexpr int kMaxDepth = 12;
constexpr size_t kMaxFactors = 6;
// Centres that are subtracted after the sum cost digits in proportion to their size. So they must be no
// larger than activations are, and not lie this many times further from 0 than from each other.
constexpr double kLargestCentre = 16;
constexpr double kMostOffset = 8;
// A quotient of two numbers within this factor of 1 is far from the ends of float32.
constexpr double kTame = 1e15;

using Arithmetic = Operator::Arithmetic;

// For each axis of a value, the axis of the summed tensor that it runs along, or kNoAxis if it has size 1.
using Labels = std::vector<int>;
using LabelSet = std::set<int>;

struct Leaf {
  Value* value;
  Labels labels;
  bool divides = false;
  std::optional<Shape> view = std::nullopt;  // that the labels are of, if not the value's own shape
  LabelSet set() const {
    LabelSet all(labels.begin(), labels.end());
    all.erase(kNoAxis);
    return all;
  }
};

struct Product {
  bool negative = false;
  std::vector<Leaf> leaves;
};
using Sum = std::vector<Product>;

class Contraction {
 public:
  Contraction(const Node& node, Domain& domain, const std::function<Magnitude(const Value*)>& magnitude)
      : node_(node),
        magnitude_(magnitude),
        domain_(domain),
        shape_(node.inputs[0]->shape()),
        most_(elements_of(shape_, over_profile(domain)) / 2) {
    for (const Factor& factor : signature_of(node, domain)) {
      if (factor.kind == Factor::Kind::kMap && shape_[factor.input(0)] != 1) kept_.insert(factor.input(0));
    }
    Labels labels;
    for (const Expr size : shape_) labels.push_back(size == 1 ? kNoAxis : static_cast<int>(labels.size()));
    sum_ = lift({node.inputs[0], labels}, 0).value_or(Sum());
    for (Product& product : sum_) move_divisor(product);
  }

  // The most elements in any tensor of the new form, if there is one that is worth having.
  std::optional<int64_t> plan() {
    // Runtimes disagree on the mean of nothing.
    if (is_mean() && !domain_.assume_at_most(1, size_outside(kept_))) return std::nullopt;
    for (const Product& product : sum_) contract(product.leaves, nullptr);
    return !sum_.empty() && largest_ <= most_ ? std::optional(largest_) : std::nullopt;
  }

  Value* emit(Builder& build) {
    Value* total = nullptr;
    for (Product product : sum_) {
      LabelSet present = kept_;
      for (const Leaf& leaf : product.leaves) present.merge(leaf.set());
      // Only one matrix product adds up in 32 bits by itself, and gives no larger a value than the result.
      const bool is_one_product = sum_.size() == 1 && !is_mean() && product.leaves.size() == 2 &&
                                  size_outside(present) == 1 && !sums_alone(product.leaves, 0) &&
                                  !sums_alone(product.leaves, 1);
      for (Leaf& leaf : product.leaves) {
        if (leaf.view) leaf.value = build.reshape(leaf.value, *leaf.view);
        if (leaf.divides) leaf.value = build.op("Reciprocal", {leaf.value});
        if (!is_one_product) leaf.value = widened(build, leaf.value);
      }
      Value* term = arrange(build, contract(product.leaves, &build), singles(kept_));
      if (const Expr repeats = size_outside(present); repeats != 1)
        term = build.op("Mul", {term, build.scalar(repeats, term->type())});
      if (total == nullptr) {
        total = product.negative ? build.op("Neg", {term}) : term;
      } else {
        total = build.op(product.negative ? "Sub" : "Add", {total, term});
      }
    }
    if (is_mean()) total = build.op("Div", {total, build.scalar(size_outside(kept_), total->type())});
    Shape shape;
    for (const int label : kept_) shape.push_back(shape_[label]);
    return build.reshape(build.expand(build.cast(total, node_.output()->type()), shape),
                         node_.output()->shape());
  }

 private:
  bool is_mean() const { return arithmetic_of(&node_) == Arithmetic::kMean; }

  bool sums_alone(const std::vector<Leaf>& leaves, size_t index) const {
    return !std::ranges::includes(needed(leaves, index, index), leaves[index].set());
  }

  static std::vector<LabelSet> singles(const LabelSet& labels) {
    std::vector<LabelSet> groups;
    for (const int label : labels) groups.push_back({label});
    return groups;
  }

  Expr size_of(const LabelSet& labels) const {
    Expr size = 1;
    for (const int label : labels) size = size * shape_[label];
    return size;
  }

  Expr size_outside(const LabelSet& labels) const {
    Expr size = 1;
    for (int label = 0; label < std::ssize(shape_); ++label)
      size = labels.contains(label) ? size : size * shape_[label];
    return size;
  }

  // The operand of a node that only moves or repeats elements, or combines them one by one.
  std::optional<Leaf> operand(const Leaf& result, size_t input) const {
    const Node& node = *result.value->producer;
    Leaf leaf{node.inputs[input], Labels(node.inputs[input]->rank(), kNoAxis)};
    const Shape& shape = leaf.value->shape();
    if (has_trait(&node, Operator::kReshapes)) {
      size_t from = 0;
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        if (shape[axis] == 1) continue;
        while (from < result.labels.size() && result.value->shape()[from] == 1) ++from;
        if (from == result.labels.size() || result.value->shape()[from] != shape[axis]) return std::nullopt;
        leaf.labels[axis] = result.labels[from++];
      }
      return leaf;
    }
    const Signature factors = signature_of(node, domain_);
    if (factors.size() != result.labels.size()) return std::nullopt;
    for (const Factor& factor : factors) {
      if (factor.input(input) != kNoAxis) leaf.labels[factor.input(input)] = result.labels[factor.output()];
    }
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (leaf.labels[axis] == kNoAxis && !domain_.assume_equal(shape[axis], 1)) return std::nullopt;
    }
    return leaf;
  }

  std::optional<Sum> lift(const Leaf& leaf, int depth) const {
    if (elements_of(leaf.value->fact, over_profile(domain_)) <= most_ && !is_repeated(leaf.value))
      return Sum{{false, {leaf}}};
    const Node* node = leaf.value->producer;
    if (node == nullptr || depth > kMaxDepth || !shapes_known(*node)) return std::nullopt;
    const auto side = [&](size_t input) {
      const std::optional<Leaf> one = operand(leaf, input);
      return one ? lift(*one, depth + 1) : std::nullopt;
    };
    if (moves(node)) return side(0);
    const Arithmetic kind = arithmetic_of(node);
    const bool adds = kind == Arithmetic::kAdd || kind == Arithmetic::kSubtract;
    if (!adds && kind != Arithmetic::kMultiply && kind != Arithmetic::kNegate) return std::nullopt;
    std::optional<Sum> left = kind == Arithmetic::kNegate ? Sum() : side(0);
    std::optional<Sum> right = left ? side(node->inputs.size() - 1) : std::nullopt;
    if (!left || !right || (adds && !are_centres(*left, *right) && !are_centres(*right, *left)))
      return std::nullopt;
    if (kind != Arithmetic::kMultiply) {
      for (Product& product : *right) product.negative = product.negative == (kind == Arithmetic::kAdd);
      left->insert(left->end(), right->begin(), right->end());
      return left;
    }
    // Multiplied out, a squared distance would cancel to noise where it is smallest.
    if (left->size() > 1 && right->size() > 1) return std::nullopt;
    if (left->size() == 1) std::swap(left, right);
    // An infinite factor would give infinities of both signs.
    const auto is_finite = [&](const Leaf& factor) { return magnitude_(factor.value).is_finite(); };
    if (left->size() > 1 && !std::ranges::all_of(right->front().leaves, is_finite)) return std::nullopt;
    for (Product& product : *left) {
      product.negative = product.negative != right->front().negative;
      product.leaves.insert(product.leaves.end(), right->front().leaves.begin(), right->front().leaves.end());
      if (product.leaves.size() > kMaxFactors) return std::nullopt;
    }
    return left;
  }

  // (x / n) * a is x * (a / n). Where a is the smaller, the product then needs no x / n to be stored.
  void move_divisor(Product& product) const {
    if (product.leaves.size() != 2 || node_.output()->type() != DataType::kFloat) return;
    const auto size = [&](const Leaf& leaf) { return domain_.ranges().upper(size_of(leaf.set())); };
    const bool is_first = size(product.leaves[0]) > size(product.leaves[1]);
    Leaf& large = product.leaves[is_first ? 0 : 1];
    const Leaf& small = product.leaves[is_first ? 1 : 0];
    const Value* quotient = large.value;
    if (has_trait(quotient->producer, Operator::kReshapes)) quotient = quotient->producer->inputs[0];
    const Node* node = quotient->producer;
    if (arithmetic_of(node) != Arithmetic::kDivide || !shapes_known(*node) ||
        node->inputs[0]->shape() != quotient->shape())
      return;
    Leaf divisor{node->inputs[1], large.labels, true, large.value->shape()};
    if (has_trait(divisor.value->producer, Operator::kRepeats))
      divisor.value = divisor.value->producer->inputs[0];
    if (!divisor.value->fact.shape || !drop_repeated_axes(divisor, quotient->shape())) return;
    const Magnitude factor = magnitude_(small.value);
    if (!std::ranges::includes(small.set(), divisor.set()) || magnitude_(divisor.value).low < 1 / kTame ||
        std::max(-factor.low, factor.high) > kTame)
      return;
    large = {node->inputs[0], large.labels, false, large.value->shape()};
    product.leaves.push_back(divisor);
  }

  // The leaf's value is broadcast to `full`, and then seen in the leaf's view.
  static bool drop_repeated_axes(Leaf& leaf, const Shape& full) {
    const Shape own = padded_to_rank(leaf.value->shape(), static_cast<int>(full.size()));
    const Shape view = leaf.view.value();
    for (int axis = 0; axis < std::ssize(full); ++axis) {
      if (own[axis] == full[axis]) continue;
      int same = 0;
      while (same < std::ssize(view) &&
             (view[same] != full[axis] ||
              product(dims_between(view, 0, same)) != product(dims_between(full, 0, axis))))
        ++same;
      if (own[axis] != 1 || same == std::ssize(view)) return false;
      leaf.view.value()[same] = 1;
      leaf.labels[same] = kNoAxis;
    }
    return true;
  }

  // Whether `centres` are constants that can be summed apart from the `points`.
  bool are_centres(const Sum& centres, const Sum& points) const {
    if (centres.size() != 1 || centres[0].leaves.size() != 1 || points.size() != 1) return false;
    Leaf leaf = centres[0].leaves[0];
    for (int depth = 0; !leaf.value->initializer; ++depth) {
      const Node* node = leaf.value->producer;
      const auto before =
          depth < kMaxDepth && moves(node) && shapes_known(*node) ? operand(leaf, 0) : std::nullopt;
      if (!before) return false;
      leaf = *before;
    }
    const Magnitude size = magnitude_(leaf.value);
    if (!size.is_finite() || size.reach > kLargestCentre) return false;

    // Each centre is compared with the first, along the axes that the points lack.
    LabelSet shared;
    for (const Leaf& factor : points[0].leaves) shared.merge(factor.set());
    const Integers& dims = leaf.value->initializer->dims;
    const std::vector<double> elements = leaf.value->initializer->reals().value();
    double squares = 0;
    for (int64_t flat = 0; flat < std::ssize(elements); ++flat) {
      int64_t first = flat;
      for (int64_t axis = std::ssize(dims) - 1, stride = 1; axis >= 0; stride *= dims[axis--]) {
        if (!shared.contains(leaf.labels[axis])) first -= flat / stride % dims[axis] * stride;
      }
      squares += std::pow(elements[flat] - elements[first], 2);
    }
    return size.typical <= kMostOffset * std::sqrt(squares / static_cast<double>(elements.size()));
  }

  static bool moves(const Node* node) {
    return has_trait(node, Operator::kRepeats | Operator::kPermutes | Operator::kReshapes) ||
           arithmetic_of(node) == Arithmetic::kIdentity;
  }

  // Whether the value is an Expand of a smaller one, with its axes at most moved.
  static bool is_repeated(const Value* value) {
    for (int depth = 0; depth < kMaxDepth / 2 && value->producer != nullptr && shapes_known(*value->producer);
         ++depth) {
      if (has_trait(value->producer, Operator::kRepeats)) return true;
      const auto long_axes = [](const Value* one) {
        return one->rank() - std::ranges::count(one->shape(), 1);
      };
      if (!moves(value->producer) || long_axes(value) != long_axes(value->producer->inputs[0])) break;
      value = value->producer->inputs[0];
    }
    return false;
  }

  // The leaf with one axis for each group, which is the product of the group's labels that it has.
  Value* arrange(Builder& build, const Leaf& leaf, const std::vector<LabelSet>& groups) const {
    Integers order;
    Shape shape;
    for (const LabelSet& group : groups) {
      Expr& size = shape.emplace_back(1);
      for (const int label : group) {
        const auto axis = std::ranges::find(leaf.labels, label);
        if (axis == leaf.labels.end()) continue;
        order.push_back(axis - leaf.labels.begin());
        size = size * shape_[label];
      }
    }
    if (std::ranges::is_sorted(order)) return build.reshape(leaf.value, shape);
    for (int axis = 0; axis < std::ssize(leaf.labels); ++axis) {
      if (leaf.labels[axis] == kNoAxis) order.push_back(axis);
    }
    return build.reshape(build.transpose(leaf.value, order), shape);
  }

  // The labels that the result or some leaf other than `a` and `b` still has.
  LabelSet needed(const std::vector<Leaf>& leaves, size_t a, size_t b) const {
    LabelSet labels = kept_;
    for (size_t i = 0; i < leaves.size(); ++i) {
      if (i != a && i != b) labels.merge(leaves[i].set());
    }
    return labels;
  }

  Leaf multiply(const Leaf& a, const Leaf& b, const LabelSet& keep, Builder* build) const {
    LabelSet shared;
    LabelSet summed;
    LabelSet left;
    LabelSet right = b.set();
    for (const int label : a.set())
      (right.erase(label) == 0 ? left : keep.contains(label) ? shared : summed).insert(label);
    Leaf result{nullptr, {}};
    Shape shape;
    for (const LabelSet* group : {&shared, &left, &right})
      result.labels.insert(result.labels.end(), group->begin(), group->end());
    for (const int label : result.labels) shape.push_back(shape_[label]);
    if (build == nullptr) return result;
    Value* first = arrange(*build, a, {shared, left, summed});
    result.value = build->reshape(
        build->op(summed.empty() ? "Mul" : "MatMul", {first, arrange(*build, b, {shared, summed, right})}),
        shape);
    return result;
  }

  // Multiplies the pair with the smallest result until one leaf is left. Without a builder it only measures.
  Leaf contract(std::vector<Leaf> leaves, Builder* build) {
    for (size_t i = 0; i < leaves.size(); ++i) {
      largest_ = std::max(largest_, domain_.ranges().upper(size_of(leaves[i].set())));
      const LabelSet keep = needed(leaves, i, i);
      Integers own;
      for (int axis = 0; axis < std::ssize(leaves[i].labels); ++axis) {
        int& label = leaves[i].labels[axis];
        if (label == kNoAxis || keep.contains(label)) continue;
        own.push_back(axis);
        label = kNoAxis;
      }
      if (build != nullptr) leaves[i].value = build->reduce("ReduceSum", leaves[i].value, own, true);
    }
    while (leaves.size() > 1) {
      std::tuple<int64_t, size_t, size_t> best = {kUnbounded, 0, 1};
      for (size_t a = 0; a < leaves.size(); ++a) {
        for (size_t b = a + 1; b < leaves.size(); ++b) {
          const LabelSet labels = multiply(leaves[a], leaves[b], needed(leaves, a, b), nullptr).set();
          best = std::min(best, {domain_.ranges().upper(size_of(labels)), a, b});
        }
      }
      const auto [size, a, b] = best;
      largest_ = std::max(largest_, size);
      leaves[a] = multiply(leaves[a], leaves[b], needed(leaves, a, b), build);
      leaves.erase(leaves.begin() + static_cast<int64_t>(b));
    }
    return leaves.front();
  }

  const Node& node_;
  const std::function<Magnitude(const Value*)>& magnitude_;
  Domain& domain_;
  Shape shape_;
  int64_t most_;
  LabelSet kept_;
  Sum sum_;
  int64_t largest_ = 0;
};

}  // namespace

void contract_sums(const Context& context) {
  Domain& domain = context.domain;
  std::optional<Magnitudes> magnitudes;
  const std::function<Magnitude(const Value*)> magnitude = [&](const Value* value) {
    if (!magnitudes) magnitudes.emplace(context.model, domain, Magnitudes::Options{Magnitudes::kQuickScan});
    return (*magnitudes)(value);
  };
  std::unordered_map<const Node*, Contraction> contractions;
  for (const Graph* graph : reachable_graphs(context.model.graph())) {
    for (const Node* node : graph->nodes) {
      const Arithmetic kind = arithmetic_of(node);
      if ((kind != Arithmetic::kSum && kind != Arithmetic::kMean) || !is_floating(node->inputs[0]->type()) ||
          !shapes_known(*node) || !context.is_large(*node->inputs[0]))
        continue;
      Contraction contraction(*node, domain, magnitude);
      const std::optional<int64_t> largest = contraction.plan();
      if (largest &&
          context.journal.admit({.kind = "algebra",
                                 .description = "turned a sum over a broadcast into matrix products",
                                 .numerics = Numerics::kReassociated,
                                 .tensor = node->inputs[0]->name,
                                 .elements_before = elements_of(node->inputs[0]->fact, over_profile(domain)),
                                 .elements_after = *largest,
                                 .results = {node->output()->name}}))
        contractions.emplace(node, std::move(contraction));
    }
  }
  for (Graph* graph : reachable_graphs(context.model.graph())) {
    replace_nodes(context.model, domain, *graph, [&](const Node& node, Builder& build) {
      const auto found = contractions.find(&node);
      return found != contractions.end() ? Values{found->second.emit(build)} : Values();
    });
  }
  remove_unused(context.model.graph());
}

}  // namespace onnxfit
