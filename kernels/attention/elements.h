// The element types on the host.
#pragma once

#include <onnxruntime_float16.h>

#include "attention/problem.h"

namespace onnxfit::kernels {

template <template <class> class Encoding>
struct Float16Bits : Encoding<Float16Bits<Encoding>> {
  Float16Bits() = default;
  explicit Float16Bits(float value) { this->val = this->ToUint16Impl(value); }
  explicit operator float() const { return this->ToFloatImpl(); }
};

using Float16 = Float16Bits<onnxruntime_float16::Float16Impl>;
using BFloat16 = Float16Bits<onnxruntime_float16::BFloat16Impl>;

// Calls `visitor` with a value of the C++ type that stores `element`.
template <class Visitor>
auto visit_element(Element element, const Visitor& visitor) {
  if (element == Element::kFloat16) return visitor(Float16{});
  if (element == Element::kBFloat16) return visitor(BFloat16{});
  return visitor(float{});
}

}  // namespace onnxfit::kernels
