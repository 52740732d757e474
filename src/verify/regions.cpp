#include "verify/regions.h"

#include <algorithm>

#include "verify/inputs.h"

namespace onnxfit {
namespace {

bool same_tensor(const Tensor& a, const Tensor& b) {
  if (a.dims != b.dims) return false;
  // Converted weights are judged by the whole model's results.
  if (a.type != b.type) return is_floating(a.type) && is_floating(b.type);
  if (!a.bytes || !b.bytes) return a.other_fields == b.other_fields;
  constexpr int64_t kBlock = 1 << 20;
  for (int64_t at = 0; at < a.bytes->size(); at += kBlock) {
    std::string left(std::min(kBlock, a.bytes->size() - at), '\0');
    std::string right = left;
    a.bytes->read(at, left);
    b.bytes->read(at, right);
    if (left != right) return false;
  }
  return true;
}

// Tells whether a part of the original and a part of the fitted model are written alike.
class Likeness {
 public:
  Likeness(const Point& original, const Point& fitted, const std::unordered_set<std::string>& shared)
      : original_(original), fitted_(fitted), shared_(shared) {}

  bool operator()(const Value* a, const Value* b) const {
    if (a == nullptr || b == nullptr) return a == b;
    if (const auto integers = integers_at(*a, original_); integers && integers_at(*b, fitted_)) {
      return integers == integers_at(*b, fitted_) && a->rank() == b->rank();
    }
    a = before_casts(a);
    b = before_casts(b);
    if (a->initializer && b->initializer) return same_tensor(*a->initializer, *b->initializer);
    return a->name == b->name && !a->initializer && !b->initializer;
  }

  bool operator()(const Node* a, const Node* b) const {
    const auto same_attribute = [&](const auto& x, const auto& y) {
      return x.first == y.first && x.second.index() == y.second.index() &&
             std::visit([&]<typename T>(const T& left) { return same(left, std::get<T>(y.second)); },
                        x.second);
    };
    const auto same_name = [](const Value* x, const Value* y) {
      return x && y ? x->name == y->name : x == y;
    };
    return a->op == b->op && a->domain == b->domain && std::ranges::equal(a->inputs, b->inputs, *this) &&
           std::ranges::equal(a->outputs, b->outputs, same_name) &&
           std::ranges::equal(a->attributes, b->attributes, same_attribute);
  }

 private:
  const Value* before_casts(const Value* value) const {
    while (!shared_.contains(value->name) && value->producer != nullptr && value->producer->is("Cast") &&
           is_floating(value->type()) && is_floating(value->producer->input(0)->type())) {
      value = value->producer->input(0);
    }
    return value;
  }

  template <typename T>
  bool same(const T& a, const T& b) const {
    if constexpr (std::is_same_v<T, Tensor>) {
      return same_tensor(a, b);
    } else if constexpr (std::is_same_v<T, Graph*>) {
      return std::ranges::equal(a->inputs, b->inputs, *this) &&
             std::ranges::equal(a->nodes, b->nodes, *this) &&
             std::ranges::equal(a->outputs, b->outputs, *this);
    } else if constexpr (std::is_same_v<T, OpaqueAttribute>) {
      return a.serialized == b.serialized;
    } else if constexpr (std::is_same_v<T, AttributeReference>) {
      return a.name == b.name;
    } else {
      return a == b;
    }
  }

  const Point& original_;
  const Point& fitted_;
  const std::unordered_set<std::string>& shared_;
};

Region region_of(const Value* result, const Point& point, const std::unordered_set<std::string>& shared) {
  Region region{result, {}, {result->producer}};
  std::unordered_set<const void*> seen;
  for (size_t next = 0; next < region.nodes.size(); ++next) {
    for (const Value* value : values_read(*region.nodes[next])) {
      if (value->producer == nullptr || integers_at(*value, point) || !seen.insert(value).second) continue;
      if (shared.contains(value->name)) {
        region.inputs.push_back(value);
      } else if (seen.insert(value->producer).second) {
        region.nodes.push_back(value->producer);
      }
    }
  }
  return region;
}

}  // namespace

std::unordered_map<std::string, Value*> computed_by_name(const Model& model) {
  std::unordered_map<std::string, Value*> values;
  for (const Node* node : model.graph().nodes) {
    for (Value* output : node->outputs) {
      if (output != nullptr) values[output->name] = output;
    }
  }
  return values;
}

std::vector<Region> changed_regions(const Model& original, const Point& original_point, const Model& fitted,
                                    const Point& fitted_point) {
  const auto twins = computed_by_name(fitted);
  std::unordered_set<std::string> shared;
  for (const auto& [name, value] : computed_by_name(original)) {
    if (twins.contains(name) && Array::holds(value->type())) shared.insert(name);
  }
  const Likeness alike(original_point, fitted_point, shared);
  std::vector<Region> regions;
  for (const Node* node : original.graph().nodes) {
    for (const Value* output : node->outputs) {
      if (output == nullptr || !shared.contains(output->name)) continue;
      const Value* twin = twins.at(output->name);
      const auto integers = integers_at(*output, original_point);
      if (integers ? integers == integers_at(*twin, fitted_point) : alike(node, twin->producer)) continue;
      regions.push_back(region_of(output, original_point, shared));
    }
  }
  return regions;
}

}  // namespace onnxfit
