#include "log/equation.h"

#include <algorithm>
#include <bit>

namespace onnxfit {
namespace {

constexpr int64_t kLargestSize = int64_t{1} << 31;
constexpr size_t kMaxRoots = 256;
constexpr int64_t kMaxEvaluations = 1 << 21;

int roundness(int64_t value) { return std::countr_zero(static_cast<uint64_t>(value)); }

int64_t roundest(int64_t first, int64_t last) {
  while ((last & (last - 1)) >= first) last &= last - 1;
  return last;
}

class EquationSolver {
 public:
  EquationSolver(const Equation& equation, const std::vector<Expr>& unknowns, Point point)
      : equation_(equation), unknowns_(unknowns), point_(std::move(point)), values_(unknowns.size()) {}

  Roots run() {
    for (size_t i = 0; i < unknowns_.size(); ++i) set(i, 1);
    for (const Expr size : equation_.shape) {
      size_t& last = last_unknowns_.emplace_back(0);
      for (size_t i = 0; i < unknowns_.size(); ++i)
        last = std::ranges::count(symbols_in(size), unknowns_[i]) > 0 ? i : last;
    }
    search(0);
    return roots_;
  }

 private:
  void set(size_t unknown, int64_t value) { point_.set(unknowns_[unknown], values_[unknown] = value); }

  // Positive if the shape is too large in any way, and negative if it is only too small.
  int compare() {
    roots_.is_complete = roots_.is_complete && ++evaluations_ < kMaxEvaluations;
    int64_t elements = 1;
    bool is_short = false;
    for (size_t axis = 0; axis < equation_.shape.size(); ++axis) {
      const int64_t size = std::max<int64_t>(point_(equation_.shape[axis]), 0);
      if (!equation_.dims.empty() && size > equation_.dims[axis]) return 1;
      is_short = is_short || (!equation_.dims.empty() && size < equation_.dims[axis]);
      elements = saturating_mul(elements, size);
    }
    if (elements > equation_.elements.high) return 1;
    return is_short || elements < equation_.elements.low ? -1 : 0;
  }

  // Whether the axes that the later unknowns do not change have their dimensions.
  bool may_match(size_t unknown) const {
    for (size_t axis = 0; axis < equation_.dims.size(); ++axis) {
      if (last_unknowns_[axis] <= unknown && point_(equation_.shape[axis]) != equation_.dims[axis])
        return false;
    }
    return true;
  }

  // The least value at which the comparison is at least `sign`.
  int64_t first_with(size_t unknown, int sign) {
    int64_t low = 1;
    for (int64_t high = kLargestSize; low < high;) {
      set(unknown, low + (high - low) / 2);
      if (compare() >= sign) {
        high = values_[unknown];
      } else {
        low = values_[unknown] + 1;
      }
    }
    return low;
  }

  // The later unknowns are 1 before and after.
  void search(size_t unknown) {
    if (unknown + 1 < unknowns_.size()) {
      for (int64_t value = 1; roots_.is_complete; ++value) {
        set(unknown, value);
        if (compare() > 0) break;
        if (may_match(unknown)) search(unknown + 1);
      }
    } else {
      bisect(unknown);
    }
    set(unknown, 1);
  }

  void bisect(size_t unknown) {
    const int64_t first = first_with(unknown, 0);
    set(unknown, first);
    if (compare() != 0) return;
    const int64_t end = first_with(unknown, 1);
    // A size that no longer changes the shape is not settled by it.
    roots_.is_complete = roots_.is_complete && end < kLargestSize;
    set(unknown, first < end && end < kLargestSize ? roundest(first, end - 1) : first);
    add_root();
  }

  void add_root() {
    const size_t count = values_.size();
    if (count > 1 && !latest_.empty()) ++latest_[count - 2];
    const bool is_neighbour = count > 1 && latest_ == values_;
    latest_ = values_;
    if (!is_neighbour) {
      roots_.found.push_back(values_);
    } else if (roundness(values_[count - 2]) > roundness(roots_.found.back()[count - 2])) {
      roots_.found.back() = values_;
    }
    roots_.is_complete = roots_.is_complete && roots_.found.size() < kMaxRoots;
  }

  const Equation& equation_;
  const std::vector<Expr>& unknowns_;
  Point point_;
  std::vector<int64_t> values_, latest_;
  std::vector<size_t> last_unknowns_;  // for each axis
  Roots roots_;
  int64_t evaluations_ = 0;
};

}  // namespace

Roots solve(const Equation& equation, const std::vector<Expr>& unknowns, Point known) {
  return unknowns.empty() ? Roots() : EquationSolver(equation, unknowns, std::move(known)).run();
}

}  // namespace onnxfit
