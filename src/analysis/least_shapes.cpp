#include "analysis/least_shapes.h"

#include <algorithm>
#include <bit>

#include "analysis/inference.h"
#include "analysis/input_symbols.h"
#include "ops/infer.h"

namespace onnxfit {
namespace {

// Every size up to here is tried, and then the multiples of half a power of two.
constexpr int64_t kDenseSizes = 16;

int64_t next_size(int64_t size) {
  return size +
         (size < kDenseSizes ? 1 : static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(size))) / 2);
}

template <typename Visit>
void for_each_result(Model& model, Visit visit) {
  for (const Graph* graph : reachable_graphs(model.graph())) {
    for (const Node* node : graph->nodes) {
      for (const Value* output : node->outputs) {
        if (output != nullptr) visit(*output);
      }
    }
  }
}

// Nothing if the profile contradicts the graph.
std::optional<int64_t> count_unknown(Model& model, const Profile& profile) {
  try {
    const Domain domain = infer(model, profile);
    int64_t count = 0;
    const auto is_unbounded = [&](Expr size) { return domain.ranges().upper(size) == kUnbounded; };
    for_each_result(model, [&](const Value& value) {
      count += !value.fact.shape || std::ranges::any_of(value.shape(), is_unbounded) ? 1 : 0;
    });
    return count;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

// Lowers one symbol at a time, on formulas that hold for every shape.
Profile lowered(Model& model, Profile profile, int64_t floor) {
  const Domain domain = infer(model, {});
  std::unordered_set<Expr> sizes;
  for_each_result(model, [&](const Value& value) {
    for (const Expr size : value.fact.shape.value_or(Shape())) {
      if (!size.constant() && domain.depends_only_on_inputs(size)) sizes.insert(size);
    }
  });

  Point point;
  std::unordered_set<Expr> given;
  std::vector<const Value*> open;
  for (const Value* input : model.graph().inputs) {
    const std::string* key = profile_entry(profile.min, input->name);
    if (key == nullptr || !input->fact.shape || input->shape().size() != profile.min.at(*key).size())
      continue;
    const bool is_open = profile.open_below.contains(*key) && !input->initializer;
    if (is_open) open.push_back(input);
    for (int axis = 0; axis < input->rank(); ++axis) {
      const Expr size = input->shape()[axis];
      if (size.is_symbol()) point.set(size, profile.min.at(*key)[axis]);
      if (!is_open || profile.closed_below.contains({*key, axis}))
        std::ranges::copy(symbols_in(size), std::inserter(given, given.end()));
    }
  }
  std::erase_if(sizes, [&](Expr size) { return point(size) < 1; });
  const auto runs = [&] {
    return std::ranges::all_of(sizes, [&](Expr size) { return point(size) >= 1; }) &&
           std::ranges::all_of(domain.ties(),
                               [&](const Tie& tie) { return point(tie.left) == point(tie.right); });
  };
  for (const Expr symbol : domain.input_symbols()) {
    const int64_t most = point(symbol);
    for (int64_t size = floor; most != kUnbounded && !given.contains(symbol); size = next_size(size)) {
      point.set(symbol, std::min(size, most));
      if (size >= most || runs()) break;
    }
  }

  // Inputs that share a wildcard may end at different sizes.
  const Profile before = profile;
  for (const Value* input : open) {
    const std::string& key = *profile_entry(before.min, input->name);
    profile.opt[input->name] = before.opt.at(key);
    profile.max[input->name] = before.max.at(key);
    Integers& least = profile.min[input->name] = before.min.at(key);
    for (int axis = 0; axis < input->rank(); ++axis) {
      if (!input->shape()[axis].constant()) least[axis] = std::min(least[axis], point(input->shape()[axis]));
    }
  }
  return profile;
}

}  // namespace

Profile with_least_shapes(Model& model, Profile profile) {
  const std::optional<int64_t> unknown =
      profile.open_below.empty() ? std::nullopt : count_unknown(model, profile);
  if (!unknown) return profile;
  // A size of 1 can make a rank unknown, as for a Squeeze without axes.
  for (const int64_t floor : {1, 2}) {
    Profile wider = lowered(model, profile, floor);
    if (count_unknown(model, wider).value_or(kUnbounded) <= *unknown) return wider;
  }
  return profile;
}

}  // namespace onnxfit
