#include "ops/coverage.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "ops/operator.h"

namespace onnxfit {
namespace {

std::vector<std::string> split(std::string_view text, std::string_view separator) {
  std::vector<std::string> parts;
  for (const auto part : std::views::split(text, separator)) parts.emplace_back(part.begin(), part.end());
  return parts;
}

size_t parse_arity(const std::string& text) { return text.starts_with('N') ? SIZE_MAX : std::stoul(text); }

size_t used(const std::vector<Value*>& values) {
  size_t count = values.size();
  while (count > 0 && values[count - 1] == nullptr) --count;
  return count;
}

}  // namespace

int newest_opset(std::string_view domain) {
  if (domain.empty() || domain == kFormDomain) return 26;
  if (domain == "ai.onnx.ml") return 5;
  return domain == kMicrosoftDomain || domain == kOnnxfitDomain || domain == "ai.onnx.preview.training" ? 1
                                                                                                        : 0;
}

Coverage::Coverage(std::string_view text) {
  const std::vector<std::string> words = split(text, " ");
  const std::vector<std::string> head = split(words.at(0), "(");
  op = head.at(0);
  if (head.size() > 1) {
    const std::vector<std::string> counts = split(head[1], "->");
    inputs = parse_arity(counts.at(0));
    if (counts.size() > 1) outputs = parse_arity(counts[1]);
  }
  for (const std::string& word : words | std::views::drop(1)) {
    const std::vector<std::string> sides = split(word, "=");
    attributes[sides.at(0)] = sides.size() > 1 ? split(sides[1], "|") : std::vector<std::string>();
  }
}

std::optional<std::string> Coverage::gap(const Node& node) const {
  if (const int newest = newest_opset(node.domain); node.opset > newest)
    return fmt::format("is of opset {}, and the newest known is {}", node.opset, newest);
  if (used(node.inputs) > inputs)
    return fmt::format("has {} inputs, and {} are known", used(node.inputs), inputs);
  if (used(node.outputs) > outputs)
    return fmt::format("has {} outputs, and {} are known", used(node.outputs), outputs);
  for (const auto& [name, attribute] : node.attributes) {
    const auto known = attributes.find(name);
    if (known == attributes.end()) return fmt::format("has the unknown attribute '{}'", name);
    const auto* text = std::get_if<std::string>(&attribute);
    if (text != nullptr && !text->empty() && !known->second.empty() &&
        std::ranges::count(known->second, *text) == 0)
      return fmt::format("has the unknown {} '{}'", name, *text);
  }
  return std::nullopt;
}

}  // namespace onnxfit
