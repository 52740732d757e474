#include "precision/narrow_bytes.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "support/error.h"

// Highway compiles the next part once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "precision/narrow_bytes.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace onnxfit::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// Works on the bits, because Highway's own conversions truncate on some processors. `count` is a multiple of
// 16. Returns the bits of the largest finite magnitude before clamping.
int32_t narrow_block(const int32_t* from, uint16_t* to, size_t count, bool bfloat, int32_t ceiling) {
  const hn::CappedTag<int32_t, 16> d;
  const hn::Rebind<float, decltype(d)> reals;
  const hn::Rebind<uint16_t, decltype(d)> narrow;
  const auto infinity = hn::Set(d, 0x7f800000);
  const auto one = hn::Set(d, 1);
  auto largest = hn::Zero(d);
  for (size_t i = 0; i < count; i += hn::Lanes(d)) {
    const auto bits = hn::LoadU(d, from + i);
    const auto given = hn::And(bits, hn::Set(d, 0x7fffffff));
    const auto finite = hn::Lt(given, infinity);
    largest = hn::Max(largest, hn::IfThenElseZero(finite, given));
    const auto size = hn::Min(given, hn::Set(d, ceiling));
    auto result = hn::Zero(d);
    if (bfloat) {
      result = hn::ShiftRight<16>(
          hn::Add(hn::Add(size, hn::Set(d, 0x7fff)), hn::And(hn::ShiftRight<16>(size), one)));
    } else {
      const auto rebiased = hn::Add(size, hn::Set(d, 0xfff - (112 << 23)));
      const auto normal = hn::ShiftRight<13>(hn::Add(rebiased, hn::And(hn::ShiftRight<13>(size), one)));
      // Adding one half leaves a subnormal's rounded bits at the bottom of the sum.
      const auto half = hn::Set(reals, 0.5F);
      const auto subnormal =
          hn::Sub(hn::BitCast(d, hn::Add(hn::BitCast(reals, size), half)), hn::BitCast(d, half));
      result = hn::IfThenElse(hn::Lt(size, hn::Set(d, 113 << 23)), subnormal, normal);
    }
    const auto special = hn::IfThenElse(hn::Eq(given, infinity), hn::Set(d, bfloat ? 0x7f80 : 0x7c00),
                                        hn::Set(d, bfloat ? 0x7fc0 : 0x7e00));
    const auto sign = hn::And(hn::ShiftRight<16>(bits), hn::Set(d, 0x8000));
    hn::StoreU(hn::DemoteTo(narrow, hn::Or(hn::IfThenElse(finite, result, special), sign)), narrow, to + i);
  }
  return hn::GetLane(hn::MaxOfLanes(d, largest));
}

}  // namespace onnxfit::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onnxfit {

HWY_EXPORT(narrow_block);

namespace {

constexpr int64_t kBlockElements = int64_t{1} << 16;

struct Block {
  std::vector<int32_t> from = std::vector<int32_t>(kBlockElements);
  std::vector<uint16_t> to = std::vector<uint16_t>(kBlockElements);
  float largest = 0;
};

// The result holds until this thread's next call.
const Block& convert(const Bytes& source, int64_t first, int64_t count, DataType type, float ceiling) {
  thread_local Block block;
  source.read(first * 4, {reinterpret_cast<char*>(block.from.data()), static_cast<size_t>(count) * 4});
  const int64_t padded = (count + 15) / 16 * 16;
  std::fill(block.from.begin() + count, block.from.begin() + padded, 0);
  block.largest = std::bit_cast<float>(HWY_DYNAMIC_DISPATCH(narrow_block)(block.from.data(), block.to.data(),
                                                                          padded, type == DataType::kBfloat16,
                                                                          std::bit_cast<int32_t>(ceiling)));
  return block;
}

class NarrowBytes final : public Bytes {
 public:
  NarrowBytes(std::shared_ptr<const Bytes> source, DataType type, std::string name)
      : source_(std::move(source)), type_(type), name_(std::move(name)) {}

  int64_t size() const override { return source_->size() / 2; }

  void read(int64_t offset, std::span<char> into) const override {
    const auto limit = static_cast<float>(largest_finite(type_));
    while (!into.empty()) {
      const int64_t skipped = offset % 2;
      const int64_t length = std::min(std::ssize(into), 2 * kBlockElements - skipped);
      const Block& block = convert(*source_, offset / 2, (skipped + length + 1) / 2, type_, limit);
      if (block.largest > limit) {
        throw InputError("the weight '{0}' holds {1}, but {2} ends at {3}; drop --convert-io", name_,
                         block.largest, to_string(type_), limit);
      }
      std::memcpy(into.data(), reinterpret_cast<const char*>(block.to.data()) + skipped, length);
      into = into.subspan(length);
      offset += length;
    }
  }

 private:
  std::shared_ptr<const Bytes> source_;
  DataType type_;
  std::string name_;
};

}  // namespace

Tensor narrowed(const Tensor& tensor, DataType type, std::string name) {
  return {type, tensor.dims, std::make_shared<NarrowBytes>(tensor.bytes, type, std::move(name)),
          tensor.other_fields};
}

}  // namespace onnxfit
#endif
