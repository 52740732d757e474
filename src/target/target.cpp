#include "target/target.h"

#include <fmt/format.h>

#include "support/units.h"

namespace onnxfit {
namespace {

DataType held_type(DataType type, const RuntimeModel& runtime) {
  return runtime.widens_float16 && type == DataType::kFloat16 ? DataType::kFloat : type;
}

}  // namespace

std::optional<int64_t> Limits::usable(std::optional<int64_t> budget) const {
  return target.max_memory > 0 ? std::min(budget.value_or(kUnbounded), target.max_memory) : budget;
}

int64_t Limits::byte_limit() const {
  return max_bytes.value_or(target.max_bytes > 0 ? target.max_bytes : kUnbounded);
}

int64_t Limits::buffer_limit(DataType type) const {
  const int bits = bit_width(held_type(type, target.runtime));
  if (bits == 0 || byte_limit() == kUnbounded) return kUnbounded;
  return bits >= 8 ? byte_limit() / (bits / 8) : saturating_mul(byte_limit(), 8 / bits);
}

int64_t Limits::held_bytes(DataType type, int64_t elements) const {
  return byte_size(held_type(type, target.runtime), elements);
}

std::string Limits::describe(DataType type, int64_t limit) const {
  return limit == buffer_limit(type) ? format_bytes(byte_limit()) : format_count(limit) + " elements";
}

std::string Limits::describe_excess(DataType type, int64_t elements, int64_t limit) const {
  if (limit != buffer_limit(type))
    return fmt::format("{} elements, over the limit of {}", format_count(elements), format_count(limit));
  const int64_t bytes = held_bytes(type, elements);
  const bool look_alike = format_bytes(bytes) == format_bytes(byte_limit());
  const auto size = [&](int64_t one) {
    return look_alike ? format_count(one) + " bytes" : format_bytes(one);
  };
  return fmt::format("{}{}, over the limit of {}", size(bytes),
                     held_type(type, target.runtime) != type ? " as float32" : "", size(byte_limit()));
}

}  // namespace onnxfit
