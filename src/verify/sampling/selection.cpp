#include "verify/sampling/selection.h"

#include <algorithm>
#include <cstring>

namespace onnxfit {

AxisPicks::AxisPicks(std::vector<int64_t> list) : size_(std::ssize(list)) {
  if (std::ranges::adjacent_find(list, [](int64_t a, int64_t b) { return b != a + 1; }) != list.end()) {
    list_ = std::move(list);
  } else if (!list.empty()) {
    first_ = list.front();
  }
}

AxisPicks AxisPicks::run(int64_t first, int64_t count) {
  AxisPicks indices;
  indices.first_ = count > 0 ? first : 0;
  indices.size_ = count;
  return indices;
}

AxisPicks AxisPicks::set_of(std::vector<int64_t> list) {
  if (list.empty()) return {};
  const auto [low, high] = std::ranges::minmax(list);
  if (high - low > 16 * std::ssize(list)) {
    std::ranges::sort(list);
    list.erase(std::unique(list.begin(), list.end()), list.end());
    return AxisPicks(std::move(list));
  }
  std::vector<bool> present(high - low + 1);
  for (const int64_t index : list) present[index - low] = true;
  std::vector<int64_t> sorted;
  for (int64_t index = low; index <= high; ++index) {
    if (present[index - low]) sorted.push_back(index);
  }
  return AxisPicks(std::move(sorted));
}

AxisPicks AxisPicks::part(int64_t from, int64_t count) const {
  return list_.empty() ? run(first_ + from, count)
                       : AxisPicks({list_.begin() + from, list_.begin() + from + count});
}

AxisPicks AxisPicks::as_set() const { return list_.empty() ? *this : set_of(list_); }

int64_t AxisPicks::position_of(int64_t index) const {
  return list_.empty() ? index - first_ : std::ranges::lower_bound(list_, index) - list_.begin();
}

AxisPicks AxisPicks::united_with(const AxisPicks& other) const {
  if (size_ < other.size_) return other.united_with(*this);
  if (other.size_ == 0 || *this == other) return *this;
  if (list_.empty() && other[0] >= first_ && other[other.size_ - 1] < first_ + size_) return *this;
  std::vector<int64_t> both;
  for (const AxisPicks* indices : {this, &other}) {
    for (int64_t at = 0; at < indices->size_; ++at) both.push_back((*indices)[at]);
  }
  return set_of(std::move(both));
}

Picks whole(const Dims& dims) {
  Picks selection;
  for (const int64_t extent : dims) selection.push_back(AxisPicks::run(0, extent));
  return selection;
}

Dims dims_of(const Picks& selection) {
  Dims dims;
  for (const AxisPicks& indices : selection) dims.push_back(indices.size());
  return dims;
}

Dims strides_of(const Dims& dims) {
  Dims strides(dims.size(), 1);
  for (size_t axis = dims.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * dims[axis];
  return strides;
}

Array gather(const Array& source, const std::vector<AxisPicks>& offsets, Dims dims) {
  if (offsets.empty()) return gather(source, {AxisPicks::run(0, 1)}, std::move(dims));
  Array result = Array::uninitialized(source.type, std::move(dims));
  if (result.size() == 0) return result;
  const int64_t width = bit_width(source.type) / 8;
  const AxisPicks& last = offsets.back();
  const bool contiguous = last == AxisPicks::run(last[0], last.size());
  char* out = result.data();
  for (int64_t row = 0, rows = result.size() / last.size(); row < rows; ++row) {
    const char* start = source.data();
    int64_t rest = row;
    for (size_t table = offsets.size() - 1; table-- > 0; rest /= offsets[table].size()) {
      start += offsets[table][rest % offsets[table].size()] * width;
    }
    const int64_t step = contiguous ? last.size() : 1;
    for (int64_t at = 0; at < last.size(); at += step, out += step * width) {
      std::memcpy(out, start + last[at] * width, step * width);
    }
  }
  return result;
}

Array take(const Array& source, const Picks& held, const Picks& wanted) {
  if (held == wanted) return source;
  const Dims strides = strides_of(dims_of(held));
  std::vector<AxisPicks> offsets;
  for (size_t axis = 0; axis < held.size(); ++axis) {
    offsets.push_back(
        wanted[axis].map([&](int64_t index) { return held[axis].position_of(index) * strides[axis]; }));
  }
  return gather(source, offsets, dims_of(wanted));
}

Array concatenate(const std::vector<Array>& parts, size_t axis) {
  Dims dims = parts.front().dims;
  dims[axis] = 0;
  for (const Array& part : parts) dims[axis] += part.dims[axis];
  Array result = Array::uninitialized(parts.front().type, dims);
  const int64_t rows = element_count(std::span(dims).first(axis));
  char* out = result.data();
  for (int64_t row = 0; row < rows; ++row) {
    for (const Array& part : parts) {
      const int64_t bytes = part.bytes() / rows;
      out = std::copy_n(part.data() + row * bytes, bytes, out);
    }
  }
  return result;
}

}  // namespace onnxfit
