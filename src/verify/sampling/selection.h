// Part of a tensor: every combination of some indices on each axis.
#pragma once

#include "runtime/array.h"

namespace onnxfit {

// A list of indices. A run of consecutive ones takes no memory.
class Indices {
 public:
  Indices() = default;
  explicit Indices(std::vector<int64_t> list);
  static Indices run(int64_t first, int64_t count);
  static Indices set_of(std::vector<int64_t> list);  // sorted, without repeats

  int64_t size() const { return size_; }
  int64_t operator[](int64_t at) const { return list_.empty() ? first_ + at : list_[at]; }
  bool operator==(const Indices&) const = default;

  Indices part(int64_t from, int64_t count) const;
  Indices as_set() const;
  // These two are for sets.
  int64_t position_of(int64_t index) const;
  Indices united_with(const Indices& other) const;

  template <typename Function>
  Indices map(const Function& function) const {
    std::vector<int64_t> list(size_);
    for (int64_t at = 0; at < size_; ++at) list[at] = function((*this)[at]);
    return Indices(std::move(list));
  }

 private:
  int64_t first_ = 0;
  int64_t size_ = 0;
  std::vector<int64_t> list_;
};

using Selection = std::vector<Indices>;

Selection whole(const Dims& dims);
Dims dims_of(const Selection& selection);
Dims strides_of(const Dims& dims);
inline int64_t size_of(const Selection& selection) { return element_count(dims_of(selection)); }

// The elements at every sum of one offset from each table, in row-major order, with the shape `dims`.
Array gather(const Array& source, const std::vector<Indices>& offsets, Dims dims);

// `source` holds the elements of the sets `held`, which include `wanted`.
Array take(const Array& source, const Selection& held, const Selection& wanted);

Array concatenate(const std::vector<Array>& parts, size_t axis);

}  // namespace onnxfit
