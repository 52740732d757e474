#include "generate/variant.h"

#include <algorithm>
#include <numeric>

namespace onnxfit::kernels::generate {

Variant Variant::of(const Call& call) {
  // These leave room for the offsets of lanes.
  constexpr int64_t kNarrow = (int64_t{1} << 31) - (1 << 20);
  constexpr int64_t kModerate = int64_t{1} << 60;
  constexpr uintptr_t kAlignment = 16;
  const Code& code = call.code;
  Variant variant{std::vector<Knowledge>(code.steps.size())};
  for (Id id = 0; id < std::ssize(code.steps); ++id) {
    const program::Step& step = code.steps[id];
    Knowledge& known = variant.steps[id];
    if (!code.traits[id].is_real) {
      known.is_wide = !call.range(id).is_within(kNarrow);
      known.is_moderate = call.range(id).is_within(kModerate);
    }
    if (code.traits[id].is_size()) {
      known.multiple = static_cast<int8_t>(std::gcd(call.size(id) % 8, 8));
    } else if (step.op == Op::kLoad) {
      const Range& at = call.range(step.operands[0]);
      known.is_safe = at.low >= 0 && at.high < call.size(code.operands[step.number].elements);
    } else if (step.op == Op::kQuotient || step.op == Op::kRemainder) {
      known.is_safe = call.range(step.operands[0]).low >= 0 && call.range(step.operands[1]).low > 0;
    }
  }
  const auto is_aligned = [](const void* data) { return reinterpret_cast<uintptr_t>(data) % kAlignment == 0; };
  variant.is_aligned = std::ranges::all_of(call.operands, is_aligned) && std::ranges::all_of(call.results, is_aligned);
  return variant;
}

std::vector<Id> varying_sizes(const Code& code) {
  std::vector<bool> is_used(code.steps.size());
  for (size_t id = 0; id < code.steps.size(); ++id) {
    const program::Step& step = code.steps[id];
    if (code.traits[id].is_size()) continue;
    for (const Id operand : std::span(step.operands).first(program::info_of(step.op).operands)) is_used[operand] = true;
    if (step.op == Op::kLoad) is_used[code.operands[step.number].elements] = true;
  }
  if (const auto* region = std::get_if<program::Region>(&code.job)) {
    for (const Id id : region->values) is_used[id] = true;
    is_used[region->rows] = is_used[region->columns] = true;
  } else if (const auto* attention = std::get_if<program::Attention>(&code.job); attention != nullptr && attention->keep != program::kNone) {
    is_used[attention->keep] = true;
  }
  std::vector<Id> ids;
  for (Id id = 0; id < std::ssize(is_used); ++id) {
    if (is_used[id] && code.traits[id].is_size() && code.depends(id) != 0) ids.push_back(id);
  }
  return ids;
}

std::vector<uint64_t> arguments_of(const Call& call) {
  std::vector<uint64_t> words;
  for (const void* data : call.operands) words.push_back(reinterpret_cast<uintptr_t>(data));
  for (const void* data : call.results) words.push_back(reinterpret_cast<uintptr_t>(data));
  for (const Id id : varying_sizes(call.code)) words.push_back(call.size(id));
  return words;
}

}  // namespace onnxfit::kernels::generate
