// Evaluates a program's steps on a rectangle of two of its coordinates. A step that depends on only one of
// them is computed once for each of its values.
#pragma once

#include <array>
#include <vector>

#include "program/call.h"

namespace onnxfit::kernels::cpu {

class Interpreter {
 public:
  template <class T>
  struct Grid {
    T* data;
    int64_t outer_stride, inner_stride;  // 0 along an axis that it does not depend on

    T& operator()(int64_t outer, int64_t inner) const { return data[outer * outer_stride + inner * inner_stride]; }
  };

  Interpreter(const Call& call, const std::vector<Id>& roots, int outer_axis, int inner_axis);

  // The rectangle begins at these coordinates. A row that is folded must lie in it whole.
  void run(const std::array<int64_t, 4>& corner, int64_t outer_count, int64_t inner_count);
  Grid<float> reals(Id id) { return grid(id, reals_[id]); }
  Grid<int64_t> integers(Id id) { return grid(id, integers_[id]); }

 private:
  template <class T>
  Grid<T> grid(Id id, std::vector<T>& values);
  template <class T>
  Grid<T> of(Id id);
  template <class Takes, class Gives, class Function>
  void map(Id id, const Function& function);
  template <class T>
  void select(Id id);
  template <class T, class Function>
  void fold(Id id, const Function& function);
  template <class Stored, class T>
  void load(Id id);
  void compute(Id id, const std::array<int64_t, 4>& corner);
  std::array<int64_t, 2> counts_of(Id id) const;

  const Call& call_;
  std::vector<bool> needed_;
  std::array<int, 2> axes_;
  std::array<int64_t, 2> counts_ = {};
  std::vector<std::vector<float>> reals_;
  std::vector<std::vector<int64_t>> integers_;
};

}  // namespace onnxfit::kernels::cpu
