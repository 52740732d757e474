#include "verify/parts.h"

#include <algorithm>
#include <ranges>

namespace onnxfit {
namespace {

Array part_of(const Array& whole, int axis, const OutputSlice::Axis& part) {
  const int64_t size = whole.dims[axis];
  const auto position = [&](int64_t index) {
    return std::clamp<int64_t>(index < 0 ? index + size : index, 0, size);
  };
  const int64_t start = position(part.start);
  const int64_t end = part.is_index ? std::min(start + 1, size) : std::max(start, position(part.end));
  Dims dims = whole.dims;
  dims[axis] = end - start;
  Array result = Array::uninitialized(whole.type, dims);
  const int64_t step = byte_size(whole.type, element_count(std::span(dims).subspan(axis + 1)));
  const int64_t rows = element_count(std::span(dims).first(axis));
  for (int64_t row = 0; row < rows; ++row)
    std::copy_n(whole.data() + (row * size + start) * step, dims[axis] * step,
                result.data() + row * dims[axis] * step);
  if (part.is_index && end > start) result.dims.erase(result.dims.begin() + axis);
  return result;
}

}  // namespace

Arrays parts_of(Arrays whole, const OutputChanges& changes, const Arrays& others) {
  for (const OutputSlice& slice : changes.slices) {
    const auto found = whole.find(slice.name);
    if (found == whole.end() || !others.contains(slice.name)) continue;
    Array& array = found->second;
    const int rank = static_cast<int>(array.dims.size());
    const auto extent = [](const Array& one) { return std::pair(one.size(), one.dims.size()); };
    if (extent(array) <= extent(others.at(slice.name)) || rank < slice.indices) continue;
    for (const OutputSlice::Axis& part : slice.axes | std::views::reverse)
      array = part_of(array, part.axis < 0 ? part.axis + rank : part.axis, part);
  }
  return whole;
}

}  // namespace onnxfit
