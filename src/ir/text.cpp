#include "ir/text.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

namespace onnxfit {
namespace {

// Constants of up to this many elements stand where they are read.
constexpr int64_t kMaxInlineElements = 8;

std::string print(const Element& element) {
  if (element.real) return fmt::format("{:g}", *element.real);
  const std::string whole = element.numerator.str();
  return element.divisor == 1 ? whole : fmt::format("({})/{}", whole, element.divisor);
}

std::string contents_of(const Fact& fact) {
  std::vector<std::string> elements;
  for (const Element& element : fact.contents.value()) elements.push_back(print(element));
  return fact.shape && fact.shape->empty() ? elements.at(0) : fmt::format("[{}]", fmt::join(elements, ", "));
}

bool is_short(const Fact& fact) { return fact.contents && std::ssize(*fact.contents) <= kMaxInlineElements; }
bool is_inline(const Value* value) { return value->initializer && is_short(value->fact); }

std::string reference(const Value* value) {
  return value == nullptr ? "_" : is_inline(value) ? contents_of(value->fact) : value->name;
}

std::string definition(const Value* value) {
  if (value == nullptr) return "_";
  return fmt::format("{}: {}{}", value->name, to_string(value->type()),
                     value->fact.shape ? to_string(value->shape()) : "[*]");
}

std::string list(const std::vector<Value*>& values, std::string (*one)(const Value*)) {
  std::vector<std::string> texts;
  for (const Value* value : values) texts.push_back(one(value));
  return fmt::format("{}", fmt::join(texts, ", "));
}

class Printer {
 public:
  void graph(const std::string& title, const Graph& graph) {
    line(fmt::format("{} ({}) {{", title, list(graph.inputs, definition)));
    ++depth_;
    for (const Value* weight : graph.initializers) {
      if (!is_inline(weight)) line(definition(weight) + " = weight");
    }
    for (const Node* one : graph.nodes) node(*one);
    line("return " + list(graph.outputs, reference));
    --depth_;
    line("}");
  }

  std::string text;

 private:
  void line(const std::string& words) { text += std::string(2 * depth_, ' ') + words + "\n"; }

  static std::string attribute(const Attribute& value) {
    return std::visit(
        []<typename T>(const T& one) -> std::string {
          if constexpr (std::is_same_v<T, Tensor>) {
            return fmt::format("{}{}", to_string(one.type), one.dims);
          } else if constexpr (std::is_same_v<T, AttributeReference>) {
            return "@" + one.name;
          } else if constexpr (std::is_same_v<T, OpaqueAttribute> || std::is_same_v<T, Graph*>) {
            return "...";
          } else {
            return fmt::format("{}", one);
          }
        },
        value);
  }

  void node(const Node& node) {
    std::vector<std::string> attributes;
    for (const auto& [name, value] : node.attributes) {
      if (!std::holds_alternative<Graph*>(value)) attributes.push_back(name + "=" + attribute(value));
    }
    const bool is_known = node.output() != nullptr && is_short(node.output()->fact);
    line(fmt::format(
        "{} = {}{}{}({}){}", list(node.outputs, definition), node.domain.empty() ? "" : node.domain + ".",
        node.op, attributes.empty() ? "" : fmt::format("<{}>", fmt::join(attributes, ", ")),
        list(node.inputs, reference), is_known ? "  # " + contents_of(node.output()->fact) : ""));
    ++depth_;
    for (const auto& [name, value] : node.attributes) {
      if (Graph* const* body = std::get_if<Graph*>(&value)) graph(name, **body);
    }
    --depth_;
  }

  size_t depth_ = 0;
};

}  // namespace

std::string print(const Model& model) {
  Printer printer;
  printer.graph("graph", model.graph());
  for (const Function& function : model.functions)
    printer.graph(fmt::format("function {}.{}", function.domain, function.name), *function.body);
  return printer.text;
}

}  // namespace onnxfit
