#include "fuse/tiled_attention.h"

#include <algorithm>

#include "ops/forms/forms.h"
#include "tile/narrow.h"
#include "tile/unrolled.h"

namespace onnxfit {
namespace {

constexpr int kQueries = 2;
// Smaller tiles save little, and more of them slow the loading of a model.
constexpr int64_t kGoodScores = 1 << 27;
constexpr int64_t kManyTiles = 24;

// A mask's rows for some queries.
class MaskRows {
 public:
  MaskRows(Value* mask, Expr queries, Survey& survey) : mask_(mask), queries_(queries) {
    plan_.storage.assign(survey.graph().nodes.size(), Storage::kRecomputed);
    if (mask != nullptr && mask->producer != nullptr && mask->shape()[kQueries] == queries)
      pass_ = trace_axis(survey, plan_, *mask, kQueries);
    // Halos that vary would have to be assumed.
    const auto varies = [&](const Part& part) {
      return !(part.cut.extent - pass_.value().units * part.step).constant();
    };
    if (pass_ && std::ranges::any_of(pass_->parts, varies)) pass_.reset();
  }

  Value* emit(Builder& build, Span range, Value* token) {
    if (mask_ == nullptr || mask_->shape()[kQueries] == 1 || range.length == queries_) return mask_;
    if (pass_) return emit_range({*pass_, build.original(), plan_, nothing_}, build, range, token);
    // Only the run may decide whether it has one row.
    const Expr rows = mask_->shape()[kQueries];
    const Expr length = rows == queries_ ? range.length : minimum(range.length, rows);
    return build.slice(mask_, kQueries,
                       rows == queries_ ? range.offset : minimum(range.offset, rows - length), length, token);
  }

 private:
  Value* mask_;
  Expr queries_;
  Plan plan_;
  std::optional<Pass> pass_;
  Emitted nothing_;
};

// `keys` are transposed already.
Value* attend(Builder& build, const Attention& attention, Value* keys, Mask mask, Span range, Value* token) {
  const DataType type = attention.query->type();
  Shape shape = attention.scores();
  shape[kQueries] = range.length;
  Value* query = build.slice(attention.query, kQueries, range.offset, range.length, token);
  if (attention.scale != 1)
    query = build.shaped("Mul", {query, build.real(type, attention.scale)}, {}, query->shape());
  // As in the kernel, a low bias must not swallow the scores.
  const DataType wide = mask.bias != nullptr || mask.keep != nullptr ? DataType::kFloat : type;
  Value* scores = build.cast(build.shaped("MatMul", {query, keys}, {}, shape), wide);
  if (mask.bias != nullptr) mask.bias = build.cast(mask.bias, wide);
  Value* weights = build.cast(spell_out(build, mask, scores, range.offset, token), type);
  shape[3] = attention.value->shape()[3];
  return build.shaped("MatMul", {weights, attention.value}, {}, shape);
}

}  // namespace

void spell_in_tiles(Model& model, Domain& domain, Graph& graph, int64_t max_scores) {
  const std::optional<KernelAttention> kernel = KernelAttention::of(graph.nodes.back());
  if (!kernel) return;
  const Attention& attention = kernel->attention;
  const Shape scores = attention.scores();
  const Expr queries = scores[kQueries];
  const int64_t row = std::max<int64_t>(domain.ranges().upper(scores[0] * scores[1] * scores[3]), 1);
  const auto tiles_within = [&](int64_t elements) {
    return ceil_div(domain.ranges().upper(queries), std::max<int64_t>(elements / row, 1));
  };
  const int64_t tiles =
      std::max({tiles_within(max_scores), std::min(tiles_within(kGoodScores), kManyTiles), int64_t{1}});
  // All tiles have one length and slide inward at the end, so that none is empty.
  const Expr length = ceil_div(queries, Expr(tiles));

  const Graph whole = graph;
  Survey survey(whole, domain);
  MaskRows bias(attention.mask.bias, queries, survey);
  MaskRows keep(attention.mask.keep, queries, survey);
  Builder build(model, domain, graph);
  build.set_prefix("attention");
  for (Node* node : build.original()) build.keep(node);
  Value* keys = build.transpose(attention.key, {0, 1, 3, 2});
  Values pieces;
  for (int64_t tile = 0; tile < tiles; ++tile) {
    // The first waits too, or a runtime would compute its mask as a constant, for each layer.
    Value* token = tiles > 1 ? build.zero_after({tile == 0 ? attention.query : pieces.back()}) : nullptr;
    const Span range = {tile + 1 == tiles ? queries - length : minimum(length * tile, queries - length),
                        length};
    Mask mask = attention.mask;
    mask.bias = bias.emit(build, range, token);
    mask.keep = keep.emit(build, range, token);
    pieces.push_back(attend(build, attention, keys, mask, range, token));
  }
  if (const Expr covered = length * (tiles - 1); covered != queries - length) {
    Value* last = pieces.back();
    pieces.pop_back();
    pieces = {build.slice(build.concat(pieces, kQueries, covered), kQueries, 0, queries - length), last};
  }
  Value* result = build.concat(pieces, kQueries, queries);
  graph.outputs = {
      build.transpose(constant_dims(result->shape()) ? result : build.restate(result), {0, 2, 1, 3})};
}

}  // namespace onnxfit
