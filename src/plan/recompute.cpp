#include "plan/recompute.h"

#include <algorithm>
#include <ranges>
#include <set>

namespace onnxfit {
namespace {

constexpr size_t kMaxNodes = 64;
constexpr int kMaxLookAhead = 512;

class LateReaderFinder {
 public:
  LateReaderFinder(Ledger& ledger, double least_bytes)
      : ledger_(ledger), survey_(ledger.survey()), least_bytes_(least_bytes) {}

  std::vector<Recomputation> run() {
    std::vector<Recomputation> all;
    for (int position = 0; position < ledger_.count(); ++position) {
      const Value* value = survey_.node(position).output();
      const std::vector<Node*>& readers = survey_.uses().of(value);
      if (readers.size() < 2 || !is_large(value)) continue;
      for (size_t i = 1; i < readers.size(); ++i) {
        if (!readers[i]->subgraphs().empty()) continue;
        const int reader = survey_.position(readers[i]);
        std::vector<int> nodes = nodes_to_repeat(position, survey_.position(readers[i - 1]), reader);
        if (!nodes.empty()) all.push_back({value, reader, std::move(nodes)});
      }
    }
    std::ranges::stable_sort(all, {}, &Recomputation::first_reader);
    return all;
  }

 private:
  bool is_large(const Value* value) {
    return value != nullptr && !survey_.is_interface(value) &&
           (ledger_.is_oversize(value) || ledger_.size(value).bytes >= least_bytes_);
  }

  // From small values where that frees all large ones for a while. Else from those that are there anyway, if
  // that takes no product.
  std::vector<int> nodes_to_repeat(int position, int reader, int next) {
    if (is_idle(reader, next)) return large_ancestors(position, ledger_.count() + 1);
    const auto is_costly = [&](int one) { return ledger_.entry(one).is_costly; };
    if (std::ranges::none_of(std::views::iota(reader, next) | std::views::drop(1), is_costly)) return {};
    std::vector<int> nodes = large_ancestors(position, next);
    return std::ranges::any_of(nodes, is_costly) ? std::vector<int>() : nodes;
  }

  // Back to values that are small, or still alive at a place. Empty if they are too many, or cannot all be
  // cut.
  std::vector<int> large_ancestors(int position, int place) {
    std::set<int> all = {position};
    for (std::vector<int> pending = {position}; !pending.empty();) {
      const int next = pending.back();
      pending.pop_back();
      if (all.size() > kMaxNodes || !survey_.can_tile(next)) return {};
      for (const Value* value : ledger_.entry(next).reads) {
        if (is_large(value) && ledger_.last_read(value) < place && all.insert(survey_.position(value)).second)
          pending.push_back(survey_.position(value));
      }
    }
    return {all.begin(), all.end()};
  }

  // Whether what one reader gives is worked on without any large value, before the next reader runs.
  bool is_idle(int reader, int next) {
    std::unordered_set<const Node*> later = {&survey_.node(reader)};
    const auto large = [&](const Value* value) { return is_large(value); };
    for (int position = reader + 1; position < std::min(next, reader + kMaxLookAhead); ++position) {
      const Ledger::Entry& entry = ledger_.entry(position);
      if (std::ranges::none_of(entry.reads,
                               [&](const Value* value) { return later.contains(value->producer); }))
        continue;
      const Node* node = *later.insert(&survey_.node(position)).first;
      if (entry.is_costly && std::ranges::none_of(entry.reads, large) &&
          std::ranges::none_of(node->outputs, large))
        return true;
    }
    return false;
  }

  Ledger& ledger_;
  Survey& survey_;
  double least_bytes_;
};

}  // namespace

std::vector<Recomputation> find_recomputations(Ledger& ledger, double least_bytes) {
  return LateReaderFinder(ledger, least_bytes).run();
}

std::unordered_set<const Node*> add_twins(Model& model, Graph& graph, const std::vector<Recomputation>& all) {
  const std::vector<Node*> nodes = std::exchange(graph.nodes, {});
  std::vector<Node> originals;
  originals.reserve(nodes.size());
  for (const Node* node : nodes) originals.push_back(*node);
  std::unordered_set<const Node*> twins;
  std::unordered_map<const Value*, Value*> latest;
  auto next = all.begin();
  for (int position = 0; position < std::ssize(nodes); ++position) {
    std::unordered_map<const Value*, Value*> copies;
    for (; next != all.end() && next->first_reader == position; ++next) {
      for (const int ancestor : next->nodes) {
        Node twin = originals[ancestor];
        if (copies.contains(twin.output())) continue;
        redirect_reads(twin, copies);
        for (Value*& output : twin.outputs) {
          if (output == nullptr) continue;
          Value* copy = copies[output] = model.new_value(output->name + "/again");
          copy->fact = std::exchange(output, copy)->fact;
        }
        twin.name = twin.output()->name;
        twins.insert(graph.nodes.emplace_back(model.new_node(std::move(twin))));
      }
      latest[next->value] = copies.at(next->value);
    }
    if (nodes[position]->subgraphs().empty()) redirect_reads(*nodes[position], latest);
    graph.nodes.push_back(nodes[position]);
  }
  return twins;
}

}  // namespace onnxfit
