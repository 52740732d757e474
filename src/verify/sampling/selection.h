// Part of a tensor: every combination of some indices on each axis.
#pragma once

#include "runtime/array.h"

namespace onnxfit {

// A list of indices. A run of consecutive ones takes no memory.
class AxisPicks {
 public:
  AxisPicks() = default;
  explicit AxisPicks(std::vector<int64_t> list);
  static AxisPicks run(int64_t first, int64_t count);
  static AxisPicks set_of(std::vector<int64_t> list);  // sorted, without repeats

  int64_t size() const { return size_; }
  int64_t operator[](int64_t at) const { return list_.empty() ? first_ + at : list_[at]; }
  bool operator==(const AxisPicks&) const = default;

  AxisPicks part(int64_t from, int64_t count) const;
  AxisPicks as_set() const;
  // These two are for sets.
  int64_t position_of(int64_t index) const;
  AxisPicks united_with(const AxisPicks& other) const;

  template <typename Function>
  AxisPicks map(const Function& function) const {
    std::vector<int64_t> list(size_);
    for (int64_t at = 0; at < size_; ++at) list[at] = function((*this)[at]);
    return AxisPicks(std::move(list));
  }

 private:
  int64_t first_ = 0;
  int64_t size_ = 0;
  std::vector<int64_t> list_;
};

using Picks = std::vector<AxisPicks>;

Picks whole(const Dims& dims);
Dims dims_of(const Picks& selection);
Dims strides_of(const Dims& dims);
inline int64_t size_of(const Picks& selection) { return element_count(dims_of(selection)); }

// The elements at every sum of one offset from each table, in row-major order, with the shape `dims`.
Array gather(const Array& source, const std::vector<AxisPicks>& offsets, Dims dims);

// `source` holds the elements of the sets `held`, which include `wanted`.
Array take(const Array& source, const Picks& held, const Picks& wanted);

Array concatenate(const std::vector<Array>& parts, size_t axis);

}  // namespace onnxfit
