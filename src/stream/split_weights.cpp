#include "stream/split_weights.h"

#include <algorithm>
#include <cstring>
#include <deque>

#include "analysis/inference.h"
#include "ops/constant.h"
#include "ops/operator.h"
#include "stream/constants.h"

namespace onnxfit {
namespace {

constexpr int64_t kMaxPieces = 4096;

// The same stretch of each row of other bytes.
class Columns final : public Bytes {
 public:
  Columns(std::shared_ptr<const Bytes> whole, int64_t row, int64_t start, int64_t length)
      : whole_(std::move(whole)), row_(row), start_(start), length_(length) {}

  int64_t size() const override { return whole_->size() / row_ * length_; }

  void read(int64_t offset, std::span<char> into) const override {
    // Short rows are read many at a time.
    constexpr int64_t kBlockBytes = 1 << 20;
    std::string block;
    while (!into.empty()) {
      const int64_t skipped = offset % length_;
      const int64_t count =
          std::min<int64_t>(std::ssize(into), std::max<int64_t>(kBlockBytes / row_, 1) * length_ - skipped);
      const int64_t first = place_of(offset);
      block.resize(place_of(offset + count - 1) + 1 - first);
      whole_->read(first, block);
      for (int64_t done = 0; done < count;) {
        const int64_t run = std::min(count - done, length_ - (offset + done) % length_);
        std::memcpy(&into[done], &block[place_of(offset + done) - first], run);
        done += run;
      }
      offset += count;
      into = into.subspan(count);
    }
  }

 private:
  int64_t place_of(int64_t offset) const { return offset / length_ * row_ + start_ + offset % length_; }

  std::shared_ptr<const Bytes> whole_;
  int64_t row_, start_, length_;
};

Tensor piece_of(const Tensor& whole, int axis, int64_t start, int64_t length) {
  int64_t inner = bit_width(whole.type) / 8;
  for (size_t i = axis + 1; i < whole.dims.size(); ++i) inner *= whole.dims[i];
  Tensor piece{
      whole.type, whole.dims,
      std::make_shared<Columns>(whole.bytes, whole.dims[axis] * inner, start * inner, length * inner)};
  piece.dims[axis] = length;
  return piece;
}

struct Splitting {
  Factor factor;
  int64_t extent, length;  // of the whole, and of a piece
  const Value* weight;     // the largest
};

class Splitter {
 public:
  Splitter(const Context& context, const WeightLimit& limit, bool exact_only)
      : context_(context), limit_(limit), exact_only_(exact_only), constants_(context.model) {}

  Values replace(const Node& node, Builder& build) {
    const std::optional<Splitting> splitting = splitting_of(node);
    if (!splitting) return {};
    const auto& [factor, extent, length, weight] = *splitting;
    const bool folds = factor.kind == Factor::Kind::kReduce;
    const int64_t elements = weight->initializer.value().elements();
    if (!context_.journal.admit({.kind = "weights",
                                 .description = "split a weight, with its reader",
                                 .numerics = folds ? Numerics::kReassociated : Numerics::kSameArithmetic,
                                 .tensor = weight->name,
                                 .elements_before = elements,
                                 .elements_after = elements / extent * length,
                                 .tiles = ceil_div(extent, length),
                                 .results = {node.output()->name}}))
      return {};
    Values state;
    std::vector<Values> pieces(node.outputs.size());
    for (int64_t start = 0; start < extent; start += length) {
      const int64_t own = std::min(length, extent - start);
      if (folds) {
        state = operator_of(node).fold.step(tile_of(node, factor, start, own, build), state);
        continue;
      }
      const Values results = mapped(node, factor, start, own, build);
      for (size_t i = 0; i < pieces.size(); ++i) pieces[i].push_back(results[i]);
    }
    if (folds) return operator_of(node).fold.finish(node, build, state);
    Values results;
    for (size_t i = 0; i < pieces.size(); ++i)
      results.push_back(build.concat(pieces[i], factor.output(i), extent));
    return results;
  }

 private:
  // The least number of pieces for the weights behind an operand, and the largest of them.
  std::pair<int64_t, const Value*> demand_of(const Value* operand) const {
    std::pair<int64_t, const Value*> most = {1, nullptr};
    for (const Value* weight : constants_.origins(operand)) {
      const int64_t limit = std::max<int64_t>(limit_(*weight, weight == operand), 1);
      if (const int64_t pieces = ceil_div(weight->initializer.value().elements(), limit); pieces > most.first)
        most = {pieces, weight};
    }
    return most;
  }

  // An operator may keep a factor from the planner, whose slices of its weights would be no constants. Pieces
  // are.
  Signature factors_of(const Node& node) const {
    std::deque<Value> computed;
    Node loose = node;
    for (Value*& input : loose.inputs) {
      if (input != nullptr && input->initializer && demand_of(input).first > 1)
        input = &computed.emplace_back(Value{.name = input->name, .fact = input->fact});
    }
    return signature_of(loose, context_.domain);
  }

  // As one with packed weights does, along their first axes.
  static bool slices_its_weights(const Node& node, const Factor& factor) {
    return factor.fixed_length && operator_of(node).retile != nullptr &&
           std::ranges::count(factor.inputs, kNoAxis) == std::ssize(factor.inputs);
  }

  // Makes a Slice of a weight a weight.
  Value* as_piece(Value* value, Builder& build) {
    const Node* slice = value != nullptr ? value->producer : nullptr;
    const auto rule = slice != nullptr ? operator_of(*slice).stretches : nullptr;
    if (rule == nullptr || !slice->inputs[0]->initializer) return value;
    const std::vector<Stretch> stretches = rule(*slice, 0, context_.domain);
    Shape shape = slice->inputs[0]->shape();
    if (stretches.empty()) return value;
    const auto [start, length] = std::pair(stretches[0].start.constant(), stretches[0].length.constant());
    shape[0] = stretches[0].length;
    return start && length && shape == value->shape() &&
                   std::ranges::all_of(stretches, [](const Stretch& one) { return one.step == 1; })
               ? piece(slice->inputs[0], 0, *start, *length, build)
               : value;
  }

  std::optional<Splitting> splitting_of(const Node& node) const {
    const auto is_large = [&](const Value* operand) { return demand_of(operand).first > 1; };
    if (constants_.computes(node) || std::ranges::none_of(node.inputs, is_large) || !shapes_known(node) ||
        std::ranges::count(node.outputs, nullptr) > 0)
      return std::nullopt;
    Signature factors = factors_of(node);
    std::ranges::stable_sort(factors, {}, &Factor::kind);
    for (const Factor& factor : factors) {
      const bool folds =
          factor.kind == Factor::Kind::kReduce && !exact_only_ && operator_of(node).fold.step != nullptr;
      const std::optional<int64_t> extent = extent_of(node, factor);
      if (!extent || !(folds || factor.kind == Factor::Kind::kMap)) continue;
      Splitting splitting{factor, *extent, *extent, nullptr};
      for (size_t i = 0; i < node.inputs.size() && splitting.length > 0; ++i) {
        const auto [pieces, weight] = demand_of(node.inputs[i]);
        if (pieces == 1) continue;
        const int axis = slices_its_weights(node, factor) ? 0 : factor.input(i);
        const int64_t length = can_divide(node.inputs[i], axis) ? *extent / pieces : 0;
        if (length < splitting.length)
          std::tie(splitting.length, splitting.weight) = std::pair(length, weight);
      }
      if (splitting.length == 0 || ceil_div(*extent, splitting.length) > kMaxPieces) continue;
      splitting.length = ceil_div(*extent, ceil_div(*extent, splitting.length));
      return splitting;
    }
    return std::nullopt;
  }

  // If the factor is one plain axis, of the same fixed length everywhere.
  static std::optional<int64_t> extent_of(const Node& node, const Factor& factor) {
    Shape lengths;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] != nullptr && factor.input(i) != kNoAxis)
        lengths.push_back(node.inputs[i]->shape()[factor.input(i)]);
    }
    for (size_t i = 0; i < node.outputs.size() && factor.kind == Factor::Kind::kMap; ++i) {
      if (factor.output(i) == kNoAxis) return std::nullopt;
      lengths.push_back(node.outputs[i]->shape()[factor.output(i)]);
    }
    if (factor.window != Window() || factor.carries || lengths.empty() ||
        std::ranges::count(lengths, lengths.front()) != std::ssize(lengths))
      return std::nullopt;
    return lengths.front().constant();
  }

  std::optional<Factor> factor_along(const Value* constant, int axis) const {
    for (const Factor& factor : signature_of(*constant->producer, context_.domain)) {
      if (factor.kind == Factor::Kind::kMap && factor.output() == axis &&
          extent_of(*constant->producer, factor))
        return factor;
    }
    return std::nullopt;
  }

  // Whether pieces of the value along this axis follow from pieces of its large weights.
  bool can_divide(const Value* value, int axis) const {
    if (axis == kNoAxis || !constants_.is_near(value)) return false;
    if (value->initializer) return value->initializer->bytes && bit_width(value->type()) % 8 == 0;
    const std::optional<Factor> factor = factor_along(value, axis);
    for (size_t i = 0; factor && i < value->producer->inputs.size(); ++i) {
      const Value* operand = value->producer->inputs[i];
      if (operand == nullptr) continue;
      const bool is_cut = factor->input(i) != kNoAxis;
      if (is_cut ? !can_divide(operand, factor->input(i)) : demand_of(operand).first > 1) return false;
    }
    return factor.has_value();
  }

  Value* piece(Value* value, int axis, int64_t start, int64_t length, Builder& build) {
    if (!can_divide(value, axis)) return build.slice(value, axis, start, length);
    const auto make = [&]() -> Values {
      if (!value->initializer)
        return mapped(*value->producer, factor_along(value, axis).value(), start, length, build);
      Value* weight = context_.model.new_value(fmt::format("{}/piece_{}_{}", value->name, axis, start));
      weight->fact = fact_of(weight->initializer.emplace(piece_of(*value->initializer, axis, start, length)));
      return {context_.model.graph().initializers.emplace_back(weight)};
    };
    return build.once({value}, fmt::format("piece {} {} {}", axis, start, length), make).front();
  }

  Tile tile_of(const Node& node, const Factor& factor, int64_t start, int64_t length, Builder& build) {
    Tile tile{node, factor, build, node.inputs, start, length};
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] != nullptr && factor.input(i) != kNoAxis)
        tile.inputs[i] = piece(node.inputs[i], factor.input(i), start, length, build);
    }
    return tile;
  }

  Values mapped(const Node& node, const Factor& factor, int64_t start, int64_t length, Builder& build) {
    Tile tile = tile_of(node, factor, start, length, build);
    for (size_t i = 0; i < node.outputs.size(); ++i)
      tile.shapes.emplace_back(node.outputs[i]->shape())[factor.output(i)] = length;
    const auto retile = operator_of(node).retile;
    const Values results = retile != nullptr ? retile(tile) : tile.clone();
    // To the planner these are whole nodes.
    for (const Value* result : results) {
      if (result == nullptr || result->producer == nullptr) continue;
      result->producer->tile_of = nullptr;
      if (!slices_its_weights(node, factor)) continue;
      for (Value*& input : result->producer->inputs) input = as_piece(input, build);
    }
    return results;
  }

  const Context& context_;
  const WeightLimit& limit_;
  bool exact_only_;
  Constants constants_;
};

}  // namespace

void split_weights(const Context& context, const WeightLimit& limit, bool exact_only) {
  Splitter splitter(context, limit, exact_only);
  for (Graph* graph : reachable_graphs(context.model.graph())) {
    replace_nodes(context.model, context.domain, *graph,
                  [&](const Node& node, Builder& build) { return splitter.replace(node, build); });
  }
  remove_unused(context.model.graph());
}

}  // namespace onnxfit
