#include "target/conformance.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "support/units.h"

namespace onnxfit {
namespace {

using Reason = std::optional<std::string>;

template <typename T>
bool has(const std::vector<T>& list, const T& item) {
  return std::ranges::find(list, item) != list.end();
}

int used_count(const std::vector<Value*>& values) {
  const auto last =
      std::find_if(values.rbegin(), values.rend(), [](const Value* value) { return value != nullptr; });
  return static_cast<int>(values.rend() - last);
}

std::vector<std::string> as_texts(const Attribute& attribute) {
  std::vector<std::string> texts;
  std::visit(
      [&]<typename T>(const T& value) {
        if constexpr (std::is_arithmetic_v<T> || std::is_same_v<T, std::string>) {
          texts.push_back(fmt::format("{}", value));
        } else if constexpr (std::ranges::range<T>) {
          for (const auto& item : value) texts.push_back(fmt::format("{}", item));
        }
      },
      attribute);
  return texts;
}

// The parser reads these as it goes, so a value that merely folds to a constant will not do.
bool is_weight(const Value* value) {
  while (value->producer != nullptr && value->producer->is("Identity")) value = value->producer->input(0);
  return value->initializer.has_value();
}

Reason refused_attribute(const Node& node, const OperatorRule& rule) {
  for (const auto& [name, attribute] : node.attributes) {
    const auto allowed = rule.attribute_values.find(name);
    const auto characters = rule.refused_attribute_characters.find(name);
    for (const std::string& text : as_texts(attribute)) {
      if (allowed != rule.attribute_values.end() && !has(allowed->second, text)) {
        return allowed->second.empty()
                   ? fmt::format("takes no attribute '{}'", name)
                   : fmt::format("takes {} = {}, not {}", name, fmt::join(allowed->second, " or "), text);
      }
      if (characters == rule.refused_attribute_characters.end()) continue;
      if (const size_t at = text.find_first_of(characters->second); at != std::string::npos) {
        return fmt::format("takes no '{}' in its {}", text[at], name);
      }
    }
  }
  return std::nullopt;
}

Reason refused_input(const Node& node, const OperatorRule& rule) {
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Value* input = node.inputs[i];
    if (input == nullptr) continue;
    if (has(rule.constant_inputs, static_cast<int>(i)) && !is_weight(input)) {
      return fmt::format("needs a constant as its input {}", i);
    }
    const auto range = rule.input_ranges.find(std::to_string(i));
    if (range == rule.input_ranges.end()) continue;
    const auto [least, greatest] = range->second;
    for (const int64_t value : input->fact.constant_integers().value_or(std::vector<int64_t>{})) {
      if (value < least || value > greatest)
        return fmt::format("takes {} to {} as its input {}, not {}", least, greatest, i, value);
    }
  }
  const Value* first = node.input(0);
  if (first == nullptr) return std::nullopt;
  if (has(rule.refused_types, first->type())) return fmt::format("takes no {}", to_string(first->type()));
  if (!first->fact.shape) return std::nullopt;
  if (first->rank() < rule.min_rank)
    return fmt::format("needs rank {} or more, not {}", rule.min_rank, first->rank());
  if (rule.max_rank > 0 && first->rank() > rule.max_rank) {
    return fmt::format("takes rank {} at most, not {}", rule.max_rank, first->rank());
  }
  return std::nullopt;
}

Reason refused_tensor(const Node& node, const Target& target) {
  for (const auto* values : {&node.inputs, &node.outputs}) {
    for (const Value* value : *values) {
      if (value == nullptr) continue;
      if (value->fact.shape && value->rank() > target.max_rank) {
        return fmt::format("has a tensor of rank {}, over {}", value->rank(), target.max_rank);
      }
      if (value->type() != DataType::kUndefined && !has(target.tensorrt->types, value->type())) {
        return fmt::format("has a tensor of {}, which is not supported", to_string(value->type()));
      }
    }
  }
  return std::nullopt;
}

// The first stretch of standard operators whose weights pass the target's limit.
std::optional<Refusal> overweight_stretch(const Model& model, const Target& target) {
  std::unordered_set<const Value*> weights;
  int64_t bytes = 0;
  for (const Node* node : model.graph().nodes) {
    if (!node->domain.empty()) {
      weights.clear();
      bytes = 0;
      continue;
    }
    for (const Value* value : values_read(*node)) {
      if (value->initializer && weights.insert(value).second)
        bytes += byte_size(value->initializer->type, value->initializer->elements());
    }
    if (target.max_stretch_bytes == 0 || bytes <= target.max_stretch_bytes) continue;
    return Refusal{
        node->op,
        fmt::format(
            "goes to TensorRT in one piece with {} of weights, over the {} that ONNX Runtime can hand over",
            format_bytes(bytes), format_bytes(target.max_stretch_bytes)),
        node->describe(), 1, "try --fp16, or --target ort-cuda or tensorrt"};
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> refusal_of(const Node& node, const TensorRt& parser) {
  // The parser matches an operator by its name alone, whatever its domain.
  const auto found = parser.operators.find(node.op);
  if (found == parser.operators.end()) return "is not built in, so it needs a plugin";
  if (!node.domain.empty()) return fmt::format("of {} would be taken for the standard operator", node.domain);
  const OperatorRule& rule = found->second;
  if (rule.max_opset > 0 && node.opset > rule.max_opset) {
    return fmt::format("is read as in opset {}, not {}", rule.max_opset, node.opset);
  }
  if (rule.max_inputs > 0 && used_count(node.inputs) > rule.max_inputs) {
    return fmt::format("takes {} inputs at most, not {}", rule.max_inputs, used_count(node.inputs));
  }
  if (rule.max_outputs > 0 && used_count(node.outputs) > rule.max_outputs) {
    return fmt::format("gives {} of its outputs at most, not {}", rule.max_outputs, used_count(node.outputs));
  }
  const Reason reason = refused_attribute(node, rule);
  return reason ? reason : refused_input(node, rule);
}

bool has_too_many_operands(const Node& node, const Target& target) {
  const auto most = target.max_operands.find(node.op);
  // Shape arithmetic stays on the host.
  return most != target.max_operands.end() && node.domain.empty() && node.output() != nullptr &&
         node.output()->type() != DataType::kInt64 &&
         std::cmp_greater(std::max(node.inputs.size(), node.outputs.size()), most->second);
}

std::vector<Refusal> refusals(const Model& model, const Target& target) {
  std::vector<Refusal> found;
  if (const auto stretch = overweight_stretch(model, target)) found.push_back(*stretch);
  if (target.tensorrt && model.avoids_memory_pattern)
    found.push_back(
        {"SequenceEmpty", "is not built in", "the If around the graph", 1, "fit it for this target"});
  std::map<std::pair<std::string, std::string>, size_t> positions;
  const auto is_function = [&](const Node& node) {
    return std::ranges::any_of(
        model.functions, [&](const Function& f) { return f.domain == node.domain && f.name == node.op; });
  };
  const auto refuse = [&](const Node& node, const std::string& reason, const char* advice) {
    const auto [position, is_new] = positions.try_emplace({node.op, reason}, found.size());
    if (is_new) found.push_back({node.op, reason, node.describe(), 0, advice});
    ++found[position->second].count;
  };
  for (const Graph* graph : all_graphs(model.graph())) {
    for (const Node* node : graph->nodes) {
      if (has_too_many_operands(*node, target)) {
        refuse(*node, fmt::format("has over {} inputs or outputs", target.max_operands.at(node->op)),
               "give it constant sizes, or raise max_operands in a target file");
      }
      if (!target.tensorrt) continue;
      Reason reason = refused_tensor(*node, target);
      if (!reason && !(is_function(*node) && target.tensorrt->local_functions))
        reason = refusal_of(*node, *target.tensorrt);
      if (reason) refuse(*node, *reason, "try a later version, or name a plugin's operator in a target file");
    }
  }
  return found;
}

std::string to_string(const Refusal& refusal) {
  return fmt::format("{} {} ({}{})", refusal.op, refusal.reason, refusal.node,
                     refusal.count > 1 ? fmt::format(" and {} more", refusal.count - 1) : "");
}

}  // namespace onnxfit
