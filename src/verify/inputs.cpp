#include "verify/inputs.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <random>
#include <set>

#include "verify/shapes.h"

namespace onnxfit {
namespace {

constexpr int64_t kUsualCount = 100;  // a timestep or length that fits every integer type

std::optional<Dims> evaluate(const std::optional<std::vector<Expr>>& formulas, const Point& point) {
  if (!formulas) return std::nullopt;
  Dims values;
  for (const Expr formula : *formulas) {
    values.push_back(point(formula));
    if (values.back() == kUnbounded && !formula.constant()) return std::nullopt;
  }
  return values;
}

// For each value that ends up as indices, the length of the shortest table that they select from.
std::unordered_map<const Value*, int64_t> table_lengths(const Model& model, const Point& point) {
  static const std::set<std::string_view> kKeepValues = {
      "Cast",  "Concat",  "Expand", "Flatten", "Identity", "Reshape",   "Slice",
      "Split", "Squeeze", "Tile",   "Gather",  "Where",    "Transpose", "Unsqueeze"};
  std::unordered_map<const Value*, int64_t> lengths;
  const auto bound = [&](const Value* value, int64_t length) {
    int64_t& known = lengths.try_emplace(value, length).first->second;
    known = std::min(known, length);
  };
  const std::vector<const Graph*> graphs = all_graphs(model.graph());
  for (auto graph = graphs.rbegin(); graph != graphs.rend(); ++graph) {
    for (auto it = (*graph)->nodes.rbegin(); it != (*graph)->nodes.rend(); ++it) {
      const Node& node = **it;
      if (node.is("Gather") || node.is("GatherElements")) {
        const Dims table = dims_at(*node.input(0), point).value_or(Dims{});
        int64_t axis = node.get<int64_t>("axis");
        if (axis < 0) axis += std::ssize(table);
        bound(node.input(1), axis >= 0 && axis < std::ssize(table) ? table[axis] : 1);
      }
      if (!kKeepValues.contains(node.op) || !lengths.contains(node.output())) continue;
      const int64_t length = lengths.at(node.output());
      bound(node.input(node.is("Where") ? 2 : 0), length);
      for (const Value* input : node.inputs) {
        if (node.is("Concat")) bound(input, length);
      }
    }
  }
  return lengths;
}

// No sequence is shorter than the shortest dynamic axis after the batch.
int64_t safe_length(const Model& model, const Point& point) {
  int64_t length = kUsualCount;
  for (const Value* input : fed_inputs(model)) {
    if (!input->declaration || !input->declaration->dims) continue;
    for (int axis = 1; axis < input->rank(); ++axis) {
      if (input->declaration->dims->at(axis).size <= 0)
        length = std::min(length, point(input->shape()[axis]));
    }
  }
  return std::max<int64_t>(length, 1);
}

void fill(const Array& array, const std::function<double(int64_t)>& element) {
  for (int64_t i = 0, count = array.size(); i < count; ++i) array.set(i, element(i));
}

}  // namespace

std::optional<Dims> dims_at(const Value& value, const Point& point) {
  return evaluate(value.fact.shape, point);
}

std::optional<Dims> integers_at(const Value& value, const Point& point) {
  return is_floating(value.type()) ? std::nullopt : evaluate(value.fact.integers(), point);
}

Arrays generate_inputs(const Model& model, const Point& point) {
  const auto tables = table_lengths(model, point);
  const int64_t length = safe_length(model, point);
  std::mt19937_64 random(1);
  std::normal_distribution<float> normal;
  const auto below = [&](int64_t end) { return static_cast<double>(random() % std::max<int64_t>(end, 1)); };
  Arrays inputs;
  for (const Value* input : fed_inputs(model)) {
    const Array array = Array::uninitialized(input->type(), dims_at(*input, point).value());
    const auto count = static_cast<double>(array.size());
    if (const auto carried = integers_at(*input, point)) {
      fill(array, [&](int64_t i) { return static_cast<double>((*carried)[i]); });
    } else if (is_floating(array.type)) {
      fill(array, [&](int64_t i) { return normal(random) + static_cast<double>(i) / count - 0.5; });
    } else if (tables.contains(input)) {
      // Vocabularies keep their special tokens in the rows after the padding, and those give the largest
      // activations.
      const int64_t rows = std::max<int64_t>(tables.at(input), 1);
      fill(array,
           [&](int64_t i) { return i % 4 == 0 ? static_cast<double>((i / 4 % 4 + 1) % rows) : below(rows); });
    } else if (array.type == DataType::kUint8) {
      fill(array, [&](int64_t) { return below(256); });
    } else if (array.dims.size() >= 2 || array.type == DataType::kBool) {
      const int64_t row = array.dims.empty() ? 1 : array.dims.back();
      fill(array, [&](int64_t i) { return i % row < row - row / (8 + i / row % 8) ? 1 : 0; });
    } else {
      fill(array, [&](int64_t) { return static_cast<double>(length); });
    }
    inputs[input->name] = array;
  }
  return inputs;
}

Arrays match_names(const Arrays& given, const std::vector<const Value*>& values, std::string_view what) {
  std::vector<std::string> names;
  for (const Value* value : values) names.push_back(value->name);
  Arrays matched;
  for (const auto& [key, array] : given) {
    auto name = std::ranges::find(names, key);
    for (size_t i = 0; name == names.end() && i < names.size(); ++i) {
      if (key == fmt::format("arr_{}", i)) name = names.begin() + static_cast<int64_t>(i);
    }
    if (name == names.end()) {
      throw InputError("there is an array '{}', but the model's {} are '{}'", key, what,
                       fmt::join(names, "', '"));
    }
    matched[*name] = array;
  }
  return matched;
}

Arrays as_inputs_of(const Model& model, const Arrays& given) {
  Arrays inputs;
  for (const Value* input : model.graph().inputs) {
    const auto found = given.find(input->name);
    if (found == given.end()) {
      if (input->initializer) continue;
      throw InputError("no array was given for the input '{}'", input->name);
    }
    const Array& array = found->second;
    const Array converted = array.as(input->declaration ? input->declaration->type : array.type);
    for (int64_t i = 0, count = array.size(); !is_floating(converted.type) && i < count; ++i) {
      if (converted.at(i) == array.at(i)) continue;
      throw InputError("the input '{}' is {}, but its array of {} holds {}", input->name,
                       to_string(converted.type), to_string(array.type), array.at(i));
    }
    inputs[input->name] = converted;
  }
  return inputs;
}

InputShapes shapes_of(const Model& model, const Arrays& inputs) {
  InputShapes shapes;
  for (const Value* input : fed_inputs(model)) {
    const Array& array = inputs.at(input->name);
    shapes[input->name] = array.dims;
    if (!input->fact.integers() || array.size() > kMaxKnownElements) continue;
    Dims& values = shapes[input->name] = {};
    for (int64_t i = 0; i < array.size(); ++i) values.push_back(std::llround(array.at(i)));
  }
  return shapes;
}

}  // namespace onnxfit
