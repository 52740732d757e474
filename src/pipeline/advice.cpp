#include "pipeline/advice.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "analysis/input_symbols.h"
#include "support/arithmetic.h"
#include "support/quote.h"
#include "support/units.h"

namespace onnxfit {
namespace {

// Outputs are in the way if they take these shares of what the weights leave.
constexpr int64_t kShareToSlice = 4;
constexpr int64_t kShareToDrop = 2;
constexpr size_t kMaxFlags = 8;

// Such as logits: a vector of fixed width for each position.
bool has_positions(const TensorSize& output) {
  return is_floating(output.type) && output.shape.size() == 3 && output.shape[1] > 1 &&
         output.formula.ends_with(fmt::format(", {}]", output.shape[2]));
}

// The outputs of one family, such as the attention maps of all layers, differ first in a number.
std::string family_of(const TensorSize& output, const std::vector<TensorSize>& outputs) {
  const std::string stem = output.name.substr(0, output.name.find_first_of("0123456789"));
  const auto members =
      std::ranges::count_if(outputs, [&](const TensorSize& one) { return one.name.starts_with(stem); });
  return stem != output.name && members > 1 && members < std::ssize(outputs) ? stem + "*" : output.name;
}

std::string flags(std::string_view flag, const std::vector<std::string>& names, std::string_view value) {
  std::vector<std::string> words;
  for (const std::string& name : std::span(names).first(std::min(names.size(), kMaxFlags)))
    words.push_back(fmt::format("{} {}", flag, shell_word(fmt::format("{}={}", name, value))));
  return fmt::format("{}{}", fmt::join(words, " "), names.size() > kMaxFlags ? " and so on" : "");
}

std::string ways_to_bound(const std::vector<std::string>& names) {
  return fmt::format(
      "give the most that data can make it, with {}, or have that measured with --inputs FILE.npz",
      flags("--bound", names, "N"));
}

}  // namespace

std::string advice_on_outputs(const Inspection& inspection, const Limits& limits) {
  const std::vector<TensorSize>& outputs = inspection.outputs;
  if (outputs.empty()) return "";
  const TensorSize& largest = outputs.front();
  const bool is_sliced = has_positions(largest);
  const std::string family = is_sliced ? largest.name : family_of(largest, outputs);
  int64_t bytes = 0;
  for (const TensorSize& output : outputs)
    bytes = saturating_add(bytes, matches(family, output.name) ? output.bytes : 0);
  const int64_t headroom = limits.memory.value_or(kUnbounded) -
                           (limits.target.runtime.streams_weights ? 0 : inspection.weight_bytes);
  if (largest.elements <= largest.limit &&
      (headroom <= 0 || bytes < headroom / (is_sliced ? kShareToSlice : kShareToDrop)))
    return "";
  const std::string fact = fmt::format("No rewrite shrinks an output. '{}' is [{}], and {}takes {}.",
                                       largest.name, fmt::join(largest.shape, ", "),
                                       family != largest.name ? "with its like " : "", format_bytes(bytes));
  if (is_sliced)
    return fmt::format("{} If only its last position is needed, add --slice-output {}", fact,
                       shell_word(largest.name + "[:,-1:]"));
  if (outputs.size() > 1)
    return fmt::format("{} If that is not needed, add --drop-output {}", fact, shell_word(family));
  return fact + " If only a part is needed, name that with --slice-output.";
}

std::string advice_on_bounds(const Inspection& inspection) {
  std::vector<std::string> names;
  for (const SizeBound& size : inspection.data_sizes) {
    if (size.most == kUnbounded) names.push_back(size.name);
  }
  return names.empty() ? "" : ways_to_bound(names);
}

std::string advice_on_loose_bounds(const Inspection& inspection, const std::vector<std::string>& names) {
  for (const SizeBound& size : inspection.data_sizes) {
    if (std::ranges::count(names, size.name) > 0)
      return fmt::format("'{}' depends on data, and counts as {}. If it is less, {}", size.name,
                         format_count(size.most), ways_to_bound(names));
  }
  return "";
}

std::string advice_on_dimensions(const Profile& profile) {
  return flags("--dim", profile.open_dimensions, "MIN:MAX");
}

}  // namespace onnxfit
