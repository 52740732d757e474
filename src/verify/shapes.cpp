#include "verify/shapes.h"

#include <algorithm>
#include <ranges>

#include "analysis/inference.h"

namespace onnxfit {
namespace {

constexpr int64_t kSearchRadius = 256;  // finds multiples of any usual total stride
constexpr int kMaxRepairs = 1000;

// The value nearest to `start` at which `gap` is zero, if it is close by or `gap` is monotonic.
std::optional<int64_t> nearest_root(const std::function<int64_t(int64_t)>& gap, int64_t start,
                                    Interval range) {
  for (int64_t distance = 1; distance <= kSearchRadius; ++distance) {
    for (const int64_t value : {start - distance, start + distance}) {
      if (value >= range.low && value <= range.high && gap(value) == 0) return value;
    }
  }
  const int64_t direction = gap(range.low) <= gap(range.high) ? 1 : -1;
  while (range.low < range.high) {
    const int64_t middle = range.high - (range.high - range.low) / 2;
    range = gap(middle) * direction <= 0 ? Interval{middle, range.high} : Interval{range.low, middle - 1};
  }
  return gap(range.low) == 0 ? std::optional(range.low) : std::nullopt;
}

}  // namespace

std::vector<const Value*> fed_inputs(const Model& model) {
  std::vector<const Value*> inputs;
  for (const Value* input : model.graph().inputs) {
    if (!input->initializer) inputs.push_back(input);
  }
  return inputs;
}

Point infer_at(Model& model, const InputShapes& shapes) {
  return infer(model, {shapes, shapes, shapes}).at_max();
}

ShapePicker::ShapePicker(Model& model, const Profile& profile) : domain_(infer(model, profile)) {
  const auto bounded = [&](Expr size) { return domain_.ranges().upper(size) != kUnbounded; };
  for (const Value* input : fed_inputs(model)) {
    if (!input->fact.shape || !std::ranges::all_of(input->shape(), bounded)) {
      throw InputError(
          "input '{}' is dynamic and has no shape; give --shapes, or the profile that `fit` was given",
          input->name);
    }
    const auto carried = input->fact.integers();
    formulas_[input->name] = carried && std::ranges::all_of(*carried, bounded) ? *carried : input->shape();
  }
}

InputShapes ShapePicker::shapes_at(const Point& point) const {
  InputShapes shapes;
  for (const auto& [name, formula] : formulas_) {
    std::ranges::transform(formula, std::back_inserter(shapes[name]), std::cref(point));
  }
  return shapes;
}

// Later inputs give way to earlier ones, so that repairs do not chase each other.
bool ShapePicker::mend(const Tie& tie, Point& point) const {
  const Expr gap = tie.left - tie.right;
  const std::vector<Expr> involved = symbols_in(gap);
  for (const Expr symbol : domain_.input_symbols() | std::views::reverse) {
    if (std::ranges::find(involved, symbol) == involved.end()) continue;
    const int64_t start = point(symbol);
    const auto gap_at = [&](int64_t value) {
      point.set(symbol, value);
      return point(gap);
    };
    const auto root = nearest_root(gap_at, start, domain_.ranges().bounds(symbol));
    point.set(symbol, root.value_or(start));
    if (root) return true;
  }
  return false;
}

std::optional<InputShapes> ShapePicker::between(double fraction) const {
  Point point;
  for (const Expr symbol : domain_.input_symbols()) {
    const Interval range = domain_.ranges().bounds(symbol);
    if (range.high == kUnbounded) continue;
    const int64_t size = range.low + std::llround(fraction * static_cast<double>(range.high - range.low));
    point.set(symbol, std::min(size | 1, range.high));
  }
  const auto broken = [&](const Tie& tie) {
    return domain_.depends_only_on_inputs(tie.left - tie.right) && point(tie.left) != point(tie.right);
  };
  for (int repair = 0; repair < kMaxRepairs; ++repair) {
    const auto tie = std::ranges::find_if(domain_.ties(), broken);
    if (tie == domain_.ties().end()) return shapes_at(point);
    if (!mend(*tie, point)) break;
  }
  return std::nullopt;
}

}  // namespace onnxfit
