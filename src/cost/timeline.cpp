#include "cost/timeline.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "analysis/inference.h"
#include "cost/costs.h"
#include "cost/order.h"
#include "cost/pattern.h"
#include "cost/streaming.h"

namespace onnxfit {
namespace {

using Kind = Buffer::Kind;
using Indices = std::vector<size_t>;

constexpr size_t kNever = SIZE_MAX;
// An arena sees the trips of a Loop one by one, until there are this many buffers and pieces.
constexpr int64_t kMaxRepeatedBuffers = 8192;
constexpr int64_t kMaxPieces = 256;
constexpr int64_t kMostStrandedBytes = 1 << 20;

// What all graphs of a model share.
struct Run {
  const Target& target;
  const Measure& measure;
  const Guess& guess;
  Timeline timeline = {};
  std::unordered_set<const Value*> constants = {};  // as the runtime loads the model
  std::unordered_set<const Value*> shaped = {};     // whose sizes it knows by then
  std::unordered_set<const Value*> held = {};       // the constants that it keeps
  std::unordered_set<const Value*> filters = {}, matrices = {};
  std::unordered_set<const Value*> outermost = {};  // the weights of the main graph
};

class Frame {
 public:
  Frame(Run& run, const Graph& graph, int depth, Kind kind)
      : run_(run),
        runtime_(run.target.runtime),
        buffers_(run.timeline.buffers),
        graph_(graph),
        costs_(graph, run.target),
        outputs_(graph.outputs.begin(), graph.outputs.end()),
        depth_(depth),
        kind_(kind) {}

  void walk(bool writes_outside) {
    writes_outside_ = writes_outside;
    const size_t first = buffers_.size();
    for (const Node* node : graph_.nodes) {
      for (const Value* value : values_read(*node)) ++readers_[value];
    }
    for (const Value* output : graph_.outputs) ++readers_[output];
    take_inputs();
    for (const Node* node : runtime_.depth_first ? depth_first_order(graph_, run_.guess) : graph_.nodes) {
      if (!fold(*node)) run_node(*node);
      if (depth_ == 0) run_.timeline.steps.push_back({node, buffers_.size()});
    }
    for (const Value* output : graph_.outputs) hold_if_constant(output);
    for (Buffer& buffer : std::span(buffers_).subspan(first))
      buffer.freed = std::min(buffer.freed, buffers_.size());
  }

 private:
  void take_inputs() {
    for (const Value* weight : graph_.initializers) {
      run_.constants.insert(weight);
      own_constants_.insert(weight);
      run_.shaped.insert(weight);
    }
    for (const Value* input : graph_.inputs) {
      run_.constants.erase(input);
      own_constants_.erase(input);
      if (input->initializer) {
        hold(input);
        continue;
      }
      if (depth_ == 0 && input->fact.shape && constant_dims(input->shape())) run_.shaped.insert(input);
      take(depth_ == 0 ? Kind::kInput : Kind::kLoose, costs_.bytes(input, run_.measure), input);
    }
  }

  size_t take(Kind kind, int64_t bytes, const Value* value) {
    buffers_.push_back({kind, bytes, kNever, value});
    return buffers_.size() - 1;
  }

  void free(size_t buffer) { buffers_[buffer].freed = buffers_.size(); }

  void hold(const Value* weight) {
    if (!run_.held.insert(weight).second) return;
    const int64_t bytes = costs_.bytes(weight->fact, run_.measure);
    Timeline::Weights& weights = run_.timeline.weights;
    weights.held = saturating_add(weights.held, bytes);
    weights.sizes.push_back(bytes);
    weights.largest = std::max(weights.largest, bytes);
  }

  void hold_if_constant(const Value* value) {
    if (run_.constants.contains(value)) hold(value);
  }

  bool fold(const Node& node) {
    const auto is_constant = [&](const Value* value) {
      return value == nullptr || run_.constants.contains(value);
    };
    if (!runtime_.folds_constants || node.input(0) == nullptr || !shapes_known(node)) return false;
    const bool is_known_shape = has_trait(&node, Operator::kMeasures) && node.output()->rank() > 0 &&
                                run_.shaped.contains(node.inputs[0]);
    if (!is_known_shape && (!std::ranges::all_of(node.inputs, is_constant) || !node.subgraphs().empty() ||
                            has_trait(&node, Operator::kDequantizes)))
      return false;
    for (const Value* output : node.outputs) {
      if (output == nullptr) continue;
      run_.constants.insert(output);
      own_constants_.insert(output);
      run_.shaped.insert(output);
      int64_t& folded = run_.timeline.weights.folded;
      folded = saturating_add(folded, costs_.bytes(output->fact, run_.measure));
    }
    release_operands(node);
    return true;
  }

  // A runtime's own inference stops at sizes that are computed while the model runs.
  void note_shapes(const Node& node) {
    const auto is_plain = [&](const Value* value) {
      return value == nullptr || run_.constants.contains(value) ||
             (run_.shaped.contains(value) && !value->fact.contents);
    };
    const bool is_told = has_trait(&node, Operator::kReshapes) && node.input(1) != nullptr &&
                         run_.constants.contains(node.inputs[1]) && node.output()->fact.shape &&
                         node.inputs[1]->fact.integers() == node.output()->shape();
    if (!is_told && !std::ranges::all_of(node.inputs, is_plain)) return;
    for (const Value* output : node.outputs) {
      if (output != nullptr && output->fact.shape && constant_dims(output->shape()))
        run_.shaped.insert(output);
    }
  }

  // A runtime's optimiser does not look outside a graph.
  bool is_own_constant(const Value* value) const { return own_constants_.contains(value); }

  void note_matrices(const Node& node) {
    if (operator_of(node).work == nullptr) return;
    Timeline::Weights& weights = run_.timeline.weights;
    Timeline::Matrices& matrices = depth_ == 0 ? weights.of_main_graph : weights.of_subgraphs;
    for (const Value* input : node.inputs | std::views::drop(1)) {
      if (!run_.constants.contains(input) || !run_.matrices.insert(input).second) continue;
      int64_t& bytes = run_.outermost.contains(input) ? matrices.outermost : matrices.inner;
      const int64_t held = costs_.bytes(input->fact, run_.measure);
      bytes = saturating_add(bytes, held);
      // A subgraph widens it on each run, so its 16 bits stay too.
      if (runtime_.widens_float16 && input->type() == DataType::kFloat16)
        matrices.inner = saturating_add(matrices.inner, held / 2);
    }
  }

  void note_weights(const Node& node) {
    for (const Value* input : node.inputs) hold_if_constant(input);
    if (!has_trait(&node, Operator::kPrepared)) return note_matrices(node);
    const Value* filter = node.input(1);
    if (!costs_.repacks(node) || !is_own_constant(filter) || !run_.filters.insert(filter).second) return;
    int64_t& filters = run_.timeline.weights.filters;
    filters = saturating_add(filters, costs_.bytes(filter->fact, run_.measure));
  }

  void run_node(const Node& node) {
    ++run_.timeline.nodes;
    run_.timeline.depths += depth_;
    note_weights(node);
    if (runtime_.folds_constants) note_shapes(node);
    if (!node.subgraphs().empty()) return run_subgraphs(node);
    if (costs_.is_view(node) || costs_.is_fused(node.output())) {
      define(node.output(),
             buffers_of(std::span(node.inputs).first(costs_.is_view(node) ? 1 : node.inputs.size())));
      return release_operands(node);
    }
    std::vector<Workspace> workspaces = costs_.workspaces(node);
    const bool fuses = run_.guess.fuses(run_.timeline.nodes);
    if (!workspaces.empty() && workspaces.front().kind == Workspace::Kind::kBlocked) {
      if (!fuses && is_own_constant(node.input(1))) return run_blocked(node, workspaces);
      workspaces.clear();  // its neighbours are blocked too, or it is not
    }
    const Indices spent = fuses && has_trait(&node, Operator::kElementwise) ? spent_operand(node) : Indices();
    spent.empty() ? take_results(node) : define(node.output(), spent);
    Indices scratch;
    for (const Workspace& workspace : workspaces) {
      // A GPU's library asks for all its copies in one piece.
      if (scratch.empty() || workspace.kind != Workspace::Kind::kLayout)
        scratch.push_back(
            take(workspace.kind == Workspace::Kind::kTransposed ? Kind::kApart : Kind::kLoose, 0, nullptr));
      buffers_.back().bytes += costs_.bytes(workspace.fact, run_.measure);
    }
    if (runtime_.arena == RuntimeModel::Arena::kReserved && has_trait(&node, Operator::kPrepared) &&
        !scratch.empty())
      buffers_.back().bytes = run_.guess.workspace_bytes(buffers_.back().bytes);
    for (const size_t buffer : scratch) free(buffer);
    release_results(node);
    release_operands(node);
  }

  Indices buffers_of(std::span<Value* const> values) const {
    Indices all;
    for (const Value* value : values) {
      if (const auto found = held_in_.find(value); found != held_in_.end())
        all.insert(all.end(), found->second.begin(), found->second.end());
    }
    return all;
  }

  // The buffer of an operand that nothing else needs, if it is just the size of the node's one result.
  Indices spent_operand(const Node& node) {
    const Value* result = node.output();
    if (node.outputs.size() != 1 || result == nullptr || outputs_.contains(result)) return {};
    for (Value* const& input : node.inputs) {
      Indices own = buffers_of({&input, 1});
      if (own.size() == 1 && holders_[own[0]] == 1 &&
          readers_[input] == std::ranges::count(node.inputs, input) &&
          buffers_[own[0]].bytes == costs_.bytes(result, run_.measure))
        return own;
    }
    return {};
  }

  // As three nodes: into the blocked layout, the operator, and back.
  void run_blocked(const Node& node, const std::vector<Workspace>& workspaces) {
    const int64_t copied = costs_.bytes(workspaces.at(0).fact, run_.measure);
    const size_t operand = take(kind_, copied, nullptr);
    if (copied > 0) release_operands(node);
    const size_t result = take(kind_, costs_.bytes(workspaces.at(1).fact, run_.measure), nullptr);
    if (copied == 0) release_operands(node);
    free(operand);
    take_results(node);
    free(result);
    release_results(node);
  }

  void run_subgraphs(const Node& node) {
    const auto is_sequence = [](const Value* value) { return value->fact.pieces != nullptr; };
    const Kind kind = std::ranges::any_of(values_read(node), is_sequence) ? Kind::kLoose : Kind::kPlanned;
    const std::vector<Graph*> subgraphs = reachable_subgraphs(node);
    run_.timeline.subgraphs += std::ssize(subgraphs);
    Indices stacked;
    if (subgraphs.size() == 1 && !subgraphs.front()->inputs.empty()) {
      stacked = run_trips(node, *subgraphs.front(), kind);
      take_results(node);
      if (runtime_.arena == RuntimeModel::Arena::kTouched && run_.guess.is_doubtful()) strand_results(node);
    } else {
      take_results(node);
      for (const Graph* branch : subgraphs) {
        const size_t first = buffers_.size();
        Frame(run_, *branch, depth_ + 1, kind).walk(true);
        if (const Rerun rerun = rerun_of(first); rerun.block > 0) run_again(rerun);
      }
    }
    for (const size_t buffer : stacked) free(buffer);
    release_results(node);
    release_operands(node);
  }

  // An arena may have no gap left for a Loop's small results but among its pieces. Once those are joined,
  // such a result divides the space that they leave. It lands there for sure if it is as large as they are.
  void strand_results(const Node& node) {
    int64_t piece = 0;
    for (const size_t buffer : buffers_of(node.outputs)) {
      if (buffers_[buffer].kind == Kind::kApart) piece = std::max(piece, buffers_[buffer].bytes);
    }
    for (const size_t buffer : buffers_of(node.outputs))
      buffers_[buffer].bytes = std::max(buffers_[buffer].bytes, std::min(piece, kMostStrandedBytes));
  }

  // A subgraph has a memory pattern of its own, which its later runs take as one block.
  struct Rerun {
    size_t first;
    std::vector<Buffer> buffers;
    int64_t block;
  };

  Rerun rerun_of(size_t first) {
    const std::span<Buffer> own = std::span(buffers_).subspan(first);
    Rerun rerun{first,
                {own.begin(), own.end()},
                runtime_.memory_pattern ? pattern_bytes(buffers_, events_of(buffers_, first)) : 0};
    for (size_t i = 0; i < own.size(); ++i) {
      if (own[i].kind != Kind::kPlanned) continue;
      if (rerun.block > 0) rerun.buffers[i].bytes = 0;
      own[i].kind = rerun.buffers[i].kind = Kind::kLoose;
    }
    return rerun;
  }

  // Returns the index of its first buffer.
  size_t run_again(const Rerun& rerun) {
    const size_t block = take(Kind::kLoose, rerun.block, nullptr);
    const size_t start = buffers_.size();
    for (const Buffer& buffer : rerun.buffers) buffers_.emplace_back(buffer).freed += start - rerun.first;
    free(block);
    return start;
  }

  // Each trip leaves a piece of each sequence and stacked result. Returns those of the latter.
  Indices run_trips(const Node& node, const Graph& body, Kind kind) {
    const auto carried =
        std::max<int64_t>(std::ssize(body.inputs) - node.get<int64_t>("num_scan_inputs", 2), 0);
    const bool sees_trips = runtime_.arena >= RuntimeModel::Arena::kTouched && depth_ == 0;
    const int64_t trips = sees_trips ? std::clamp<int64_t>(trips_of(node, run_.measure), 1, kMaxPieces) : 1;
    std::map<size_t, Indices> pieces;  // by result
    const auto leave_pieces = [&] {
      for (size_t i = 0; i < node.outputs.size(); ++i) {
        const Value* output = node.outputs[i];
        if (output != nullptr && (output->fact.pieces || std::cmp_greater_equal(i, carried)))
          pieces[i].push_back(take(output->fact.pieces ? Kind::kApart : Kind::kLoose,
                                   ceil_div(costs_.bytes(output, run_.measure), trips), output));
      }
    };
    leave_pieces();
    const size_t first = buffers_.size();
    Frame frame(run_, body, depth_ + 1, kind);
    frame.walk(false);
    const size_t count = buffers_.size() - first;
    std::vector<bool> gives(count);
    for (const size_t buffer : frame.buffers_of(
             std::span(body.outputs).first(std::min(body.outputs.size(), body.inputs.size() - 1))))
      gives[buffer - first] = true;
    const int64_t stride =
        std::max<int64_t>(ceil_div(trips * static_cast<int64_t>(count), kMaxRepeatedBuffers), 1);
    Rerun rerun = rerun_of(first);
    // What a trip gives is what the next one takes.
    for (Buffer& buffer : rerun.buffers) {
      if (std::ranges::count(body.inputs, buffer.value) > 0) buffer.bytes = 0;
    }
    if (trips == 1 && rerun.block > 0) run_again(rerun);
    size_t previous = first;
    for (int64_t left = trips - 2; left >= 0; --left) {
      leave_pieces();
      if (left % stride != 0) continue;
      const size_t start = run_again(rerun);
      for (size_t i = 0; i < count; ++i) {
        if (gives[i]) buffers_[previous + i].freed = start + count;
      }
      previous = start;
    }
    Indices stacked;
    for (const auto& [i, buffers] : pieces) {
      if (node.outputs[i]->fact.pieces) {
        define(node.outputs[i], buffers);
      } else {
        stacked.insert(stacked.end(), buffers.begin(), buffers.end());
      }
    }
    return stacked;
  }

  void take_results(const Node& node) {
    for (const Value* output : node.outputs) {
      if (output == nullptr ||
          (output->fact.pieces && (!node.subgraphs().empty() || output->fact.pieces->count == 0)))
        continue;
      const bool is_output = outputs_.contains(output);
      if (is_output && writes_outside_) continue;
      if (Indices* spare = is_output ? nullptr : spares_like(output); spare != nullptr && !spare->empty()) {
        buffers_[spare->back()].freed = kNever;
        define(output, {spare->back()});
        spare->pop_back();
        continue;
      }
      const Kind kind = !is_output ? kind_ : depth_ == 0 ? Kind::kOutput : Kind::kLoose;
      define(output, {take(kind, costs_.bytes(output, run_.measure), output)});
    }
  }

  // The buffers that are free, and that the runtime would keep for a value of this shape.
  Indices* spares_like(const Value* value) {
    if (!runtime_.reuses_like_shapes || value == nullptr || !run_.shaped.contains(value)) return nullptr;
    Integers key = constant_dims(value->shape()).value();
    key.push_back(bit_width(value->type()));
    return &spares_[key];
  }

  void define(const Value* value, const Indices& buffers) {
    for (const size_t buffer : held_in_[value] = buffers) ++holders_[buffer];
  }

  void release(const Value* value) {
    const auto found = held_in_.find(value);
    if (found == held_in_.end()) return;
    for (const size_t buffer : found->second) {
      if (--holders_[buffer] > 0) continue;
      free(buffer);
      if (Indices* spare = spares_like(buffers_[buffer].value)) spare->push_back(buffer);
    }
    held_in_.erase(found);
  }

  // ONNX Runtime frees a value after its last reader, and so never one that has none.
  void release_results(const Node& node) {
    if (runtime_.depth_first) return;
    for (const Value* output : node.outputs) {
      if (!readers_.contains(output)) release(output);
    }
  }

  void release_operands(const Node& node) {
    for (const Value* value : values_read(node)) {
      if (--readers_[value] == 0) release(value);
    }
  }

  Run& run_;
  const RuntimeModel& runtime_;
  std::vector<Buffer>& buffers_;
  const Graph& graph_;
  Costs costs_;
  std::unordered_set<const Value*> outputs_, own_constants_;
  int depth_;
  Kind kind_;                    // of its values
  bool writes_outside_ = false;  // as a branch does, straight into the results of its node
  std::unordered_map<const Value*, int64_t> readers_;  // that are yet to run
  std::unordered_map<const Value*, Indices> held_in_;
  std::unordered_map<size_t, int64_t> holders_;
  std::map<Integers, Indices> spares_;
};

}  // namespace

int64_t trips_of(const Node& loop, const Measure& measure) {
  const bool is_counted = loop.is("Loop") && loop.input(0) != nullptr;
  const Shape count = is_counted ? loop.inputs[0]->fact.integers().value_or(Shape()) : Shape();
  return count.empty() || measure(count.front()) == kUnbounded ? 1 : measure(count.front());
}

int64_t weight_bytes(const Graph& graph) {
  int64_t total = 0;
  for (const Graph* one : all_graphs(graph)) {
    Values weights = one->initializers;
    weights.insert(weights.end(), one->inputs.begin(), one->inputs.end());
    std::unordered_set<const Value*> counted;
    for (const Value* value : weights) {
      if (const std::optional<Tensor>& tensor = value->initializer; tensor && counted.insert(value).second)
        total = saturating_add(total, byte_size(tensor->type, tensor->elements()));
    }
  }
  return total;
}

Timeline timeline_of(const Graph& graph, const Target& target, const Measure& measure, const Guess& guess) {
  Run run{target, measure, guess};
  run.outermost.insert(graph.initializers.begin(), graph.initializers.end());
  const Streamed streamed = streamed_weights(graph, target.runtime);
  run.held = streamed.weights;
  Frame(run, graph, 0, Kind::kPlanned).walk(false);
  Timeline::Weights& weights = run.timeline.weights;
  weights.stored = weight_bytes(graph);
  leave_out_streamed(weights, streamed, target.runtime);
  if (!target.runtime.folds_constants) weights.held = std::max(weights.held, weights.stored);
  return std::move(run.timeline);
}

std::vector<int64_t> live_bytes(const Timeline& timeline) {
  std::vector<__int128_t> freed(timeline.buffers.size() + 1);
  std::vector<int64_t> all;
  __int128_t live = 0;
  for (const Buffer& buffer : timeline.buffers) {
    live += buffer.bytes - freed[all.size()];
    freed[buffer.freed] += buffer.bytes;
    all.push_back(static_cast<int64_t>(std::min<__int128_t>(live, kUnbounded)));
  }
  return all;
}

}  // namespace onnxfit
