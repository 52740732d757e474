#include "fuse/regions.h"

#include <algorithm>
#include <deque>
#include <ranges>

namespace onnxfit {
namespace {

constexpr size_t kMaxValues = 96;
constexpr size_t kMaxResults = 4;
// From here on, even one node is faster as a generated kernel than as the provider's.
constexpr int64_t kLargeElements = 1 << 18;
// Below this, no time is won that pays for compiling a kernel.
constexpr int64_t kLeastElements = 1 << 9;
constexpr int kMaxRounds = 8;

struct Sketch {
  Node* last;
  int position;
  Values results;
  ValueSet inlined = {};
  int64_t columns = 0;
  bool has_row_results = false;  // one element for each row that it folds
  bool is_large = false;
  int work = 0;  // its nodes, but for reshapes
};

// What lowering has shown of the first choices.
struct Lessons {
  ValueSet stored, left_alone;
};

// Neighbours in memory stay neighbours, so that a warp's loads can be joined.
bool keeps_rows(const Node& node, Domain& domain) {
  if (!has_trait(&node, Operator::kPermutes)) return true;
  int last = kNoAxis;
  int highest = kNoAxis;
  for (const Factor& factor : signature_of(node, domain)) {
    if (node.output()->shape()[factor.output()] != 1) highest = std::max(highest, last = factor.input(0));
  }
  return last == highest;
}

// Walks from the last node to the first, so that each value's readers have their regions already.
class Grouping {
 public:
  Grouping(const Graph& graph, const std::vector<Group>& anchors, Fusible& fusible, const Lessons& lessons)
      : graph_(graph), fusible_(fusible), lessons_(lessons) {
    for (const Group& anchor : anchors) anchors_.emplace(anchor.last, &anchor);
    note_statistics();
    position_ = static_cast<int>(graph.nodes.size());
    for (const Value* output : graph.outputs) store(output);
    for (const Value* pinned : graph.pinned) store(pinned);
    while (position_-- > 0) visit(*graph.nodes[position_]);
  }

  std::deque<Sketch> sketches;

 private:
  struct Need {
    Sketch* region;
    bool is_repeated;
    int position;  // before which it must be stored, if the region does not compute it
  };

  void note_statistics() {
    for (const Node* node : graph_.nodes) {
      Value* value = node->output();
      const Usage* usage = value != nullptr ? usage_of(value) : nullptr;
      if (usage == nullptr) continue;
      const auto gives_one = [&](const Usage::Read& read) {
        const Value* operand = node->inputs[read.input];
        return read.is_folded ? count(operand) != count(value) : statistics_.contains(operand) && count(operand) == count(value);
      };
      if (std::ranges::any_of(usage->reads, gives_one)) statistics_.insert(value);
    }
  }

  static Expr count(const Value* value) { return product(value->shape()); }

  const Usage* usage_of(Value* value) {
    const Node& node = *value->producer;
    if (lessons_.left_alone.contains(value) || fusible_.is_constant(value) || fusible_.is_quantized(node)) return nullptr;
    const Usage* usage = fusible_.usage(value);
    return usage != nullptr && (fusible_.elements(value) < kLargeElements || keeps_rows(node, fusible_.domain)) ? usage : nullptr;
  }

  void store(const Value* value) { stored_before_.insert_or_assign(value, position_); }

  void visit(Node& node) {
    if (const auto anchor = anchors_.find(&node); anchor != anchors_.end()) {
      for (const Value* inner : anchor->second->inlined) {
        for (const Value* input : inner->producer->inputs) {
          if (!anchor->second->inlined.contains(input)) store(input);
        }
      }
      return;
    }
    for (Value* value : node.outputs) {
      if (value == nullptr || (!needs_.contains(value) && !stored_before_.contains(value))) continue;
      const Usage* usage = usage_of(value);
      if (usage == nullptr || !place(value, *usage)) {
        for (const Value* input : values_read(node)) store(input);
      }
    }
  }

  // Returns false if the node stays as it is.
  bool place(Value* value, const Usage& usage) {
    const std::vector<Need> needs = std::move(needs_[value]);
    const bool is_stored = stored_before_.contains(value) || lessons_.stored.contains(value);
    const auto takes = [&](const Need& need) { return accepts(need, value, usage); };
    // The runtime's own copies nothing.
    if (has_trait(value->producer, Operator::kReshapes)) {
      for (const Need& need : needs | std::views::filter(takes)) add(*need.region, value, usage, need.is_repeated);
      return !is_stored && std::ranges::all_of(needs, [&](const Need& need) { return need.region->inlined.contains(value); });
    }
    if (!is_stored && (needs.size() == 1 || usage.is_view) && std::ranges::all_of(needs, takes)) {
      for (const Need& need : needs) add(*need.region, value, usage, need.is_repeated);
      return true;
    }
    Sketch* region = host_among(needs, value, usage);
    if (region == nullptr) {
      region = &sketches.emplace_back(Sketch{.last = value->producer, .position = position_});
      region->has_row_results = statistics_.contains(value);
    }
    region->results.push_back(value);
    add(*region, value, usage, false);
    return true;
  }

  bool accepts(const Need& need, const Value* value, const Usage& usage) const {
    const Sketch& region = *need.region;
    return region.inlined.size() < kMaxValues &&
           (!need.is_repeated || usage.is_view || statistics_.contains(value)) &&
           (usage.columns == 0 || region.columns == 0 || region.columns == usage.columns);
  }

  // The region that reads a stored value first may write it too, if no other reader runs before that.
  Sketch* host_among(const std::vector<Need>& needs, const Value* value, const Usage& usage) const {
    if (needs.empty() || lessons_.stored.contains(value) || value->producer->outputs.size() > 1) return nullptr;
    const Need& first = *std::ranges::min_element(needs, {}, [](const Need& need) { return need.region->position; });
    const Sketch& host = *first.region;
    const auto outside = stored_before_.find(value);
    const bool is_first = (outside == stored_before_.end() || outside->second > host.position) &&
                          std::ranges::all_of(needs, [&](const Need& need) { return need.region == &host || need.position > host.position; });
    const bool suits = host.is_large && !host.has_row_results && !first.is_repeated && accepts(first, value, usage) &&
                       host.results.size() < kMaxResults && count(host.results.front()) == count(value);
    return is_first && suits ? first.region : nullptr;
  }

  void add(Sketch& region, const Value* value, const Usage& usage, bool is_repeated) {
    const Node& node = *value->producer;
    region.inlined.insert(value);
    region.columns = std::max(region.columns, usage.columns);
    region.work += has_trait(&node, Operator::kReshapes) ? 0 : 1;
    for (const Usage::Read& read : usage.reads) {
      const Value* operand = node.inputs[read.input];
      region.is_large = region.is_large || fusible_.elements(read.is_folded ? operand : region.results.front()) >= kLargeElements;
      std::vector<Need>& needs = needs_[operand];
      auto need = std::ranges::find(needs, &region, &Need::region);
      if (need == needs.end()) need = needs.insert(need, {&region, false, 0});
      // A row's statistic is computed once for the row, however many columns use it.
      need->is_repeated = need->is_repeated || read.is_repeated || (is_repeated && !(read.is_folded && statistics_.contains(value)));
      // A small region may yet be left to its nodes.
      need->position = region.is_large ? region.position : position_;
    }
  }

  const Graph& graph_;
  Fusible& fusible_;
  const Lessons& lessons_;
  std::unordered_map<const Node*, const Group*> anchors_;
  ValueSet statistics_;
  int position_ = 0;
  std::unordered_map<const Value*, int> stored_before_;  // the position of the first node that loads it
  std::unordered_map<const Value*, std::vector<Need>> needs_;
};

Group lowered(const Sketch& sketch, Fusible& fusible) {
  using program::Region;
  Lowering lowering(fusible.model, fusible.domain, sketch.inlined);
  lowering.set_columns(sketch.columns);
  Writer& writer = lowering.writer;
  const Expr count = product(sketch.results.front()->shape());
  const bool is_by_rows = sketch.has_row_results && sketch.columns > 0;
  const Expr columns = sketch.columns > 0 ? Expr(sketch.columns) : count;
  // If the rows do not divide the result, a fold is soon found to be misplaced.
  const std::optional<Expr> rows = is_by_rows ? count : exact_div(count, columns);
  if (!rows) lowering.set_columns(0);
  Region job{writer.integer(rows.value_or(1)), writer.integer(rows ? columns : count), {}, is_by_rows};
  const Expr row = lowering.coordinate(Region::kRow, rows.value_or(1));
  const Expr flat = is_by_rows ? row : row * columns + lowering.coordinate(Region::kColumn, rows ? columns : count);
  for (Value* result : sketch.results) {
    Scalar value = lowering.element(result, lowering.indices.unflatten(flat, result->shape()));
    // Storing rounds it anyway.
    const Op rounding = result->type() == DataType::kFloat16 ? Op::kToFloat16 : Op::kToBfloat16;
    if (bit_width(result->type()) == 16 && writer.step(value).op == rounding) value = writer.step(value).operands[0];
    job.values.push_back(value);
    writer.program().results.push_back(writer.result(*result));
  }
  if (writer.operands().empty()) throw NotExpressible();
  writer.program().job = job;
  return {sketch.last, sketch.results, sketch.inlined, writer};
}

bool is_worthwhile(const Sketch& sketch, const Fusible& fusible) {
  return sketch.is_large || (sketch.work > 1 && fusible.elements(sketch.results.front()) >= kLeastElements);
}

}  // namespace

// Whether a fold lies along a region's rows shows only in its indices, so the choices are revised until all
// regions lower.
std::vector<Group> find_regions(const Graph& graph, const std::vector<Group>& anchors, Fusible& fusible) {
  Lessons lessons;
  for (int round = 0; round < kMaxRounds; ++round) {
    std::vector<Group> groups;
    bool is_settled = true;
    const Grouping grouping(graph, anchors, fusible, lessons);
    for (const Sketch& sketch : grouping.sketches) {
      if (!is_worthwhile(sketch, fusible)) continue;
      try {
        groups.push_back(lowered(sketch, fusible));
        continue;
      } catch (const MisplacedRows& fault) {
        if (!lessons.stored.insert(fault.value).second) lessons.left_alone.insert(fault.value);
      } catch (const NotExpressible&) {
        lessons.left_alone.insert(sketch.inlined.begin(), sketch.inlined.end());
      } catch (const InputError&) {
        lessons.left_alone.insert(sketch.inlined.begin(), sketch.inlined.end());
      }
      is_settled = false;
    }
    if (is_settled) return groups;
  }
  return {};
}

}  // namespace onnxfit
