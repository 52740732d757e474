// Operators whose axes can be labelled as in an einsum. An axis that shares its label with one of the
// result's is needed only where the result is; any other is needed whole.
#include <algorithm>
#include <numeric>
#include <set>

#include "verify/sampling/step.h"

namespace onnxfit {
namespace {

using Labels = std::vector<int>;
using Merge = SampleStep::Merge;

constexpr int kWhole = -1;
constexpr int kInner = 100;  // and above: labels that are not the number of an axis of the result

struct Labelling {
  std::vector<Labels> inputs;  // an input past these is needed whole
  Labels result;
  Merge merge = Merge::kNone;  // over the labels that the result lacks
};

Labels count_from(size_t first, size_t count) {
  Labels labels(count);
  std::iota(labels.begin(), labels.end(), static_cast<int>(first));
  return labels;
}

size_t rank_of(const Request& request, size_t input) {
  return request.node.input(input) != nullptr ? request.input_dims(input).size() : 0;
}

Labelling broadcast(const Request& request) {
  const size_t rank = request.selection.size();
  Labelling labelling{.result = count_from(0, rank)};
  for (size_t i = 0; i < request.node.inputs.size(); ++i) {
    const size_t own = std::min(rank, rank_of(request, i));
    labelling.inputs.push_back(count_from(rank - own, own));
  }
  return labelling;
}

// The first input and the result have the same axes, and those from `first` to `last` are whole.
Labelling along(const Request& request, int64_t first, int64_t last) {
  Labels labels = count_from(0, request.selection.size());
  for (size_t axis = axis_of(first, labels.size()); axis <= axis_of(last, labels.size()); ++axis)
    labels[axis] = kWhole;
  return {{labels}, labels};
}

Labelling reduction(const Request& request, Dims axes, bool keep, Merge merge) {
  const size_t rank = rank_of(request, 0);
  const bool all = axes.empty() && request.node.get<int64_t>("noop_with_empty_axes") == 0;
  for (int64_t& axis : axes) axis = static_cast<int64_t>(axis_of(axis, rank));
  Labelling labelling{{count_from(0, rank)}, {}, merge};
  for (int& label : labelling.inputs[0]) {
    const bool reduced = all || std::ranges::find(axes, label) != axes.end();
    if (keep || !reduced) labelling.result.push_back(reduced ? kWhole : label);
  }
  return labelling;
}

Labelling matmul(const Request& request) {
  const size_t left = rank_of(request, 0);
  const size_t right = rank_of(request, 1);
  const size_t batch = std::max({left, right, size_t{2}}) - 2;
  Labelling labelling{{{}, {}}, count_from(0, batch), Merge::kSum};
  if (left > 1) {
    labelling.inputs[0] = count_from(batch + 2 - left, left - 1);
    labelling.result.push_back(static_cast<int>(batch));
  }
  labelling.inputs[0].push_back(kInner);
  if (right > 1) labelling.inputs[1] = count_from(batch + 2 - right, right - 2);
  labelling.inputs[1].push_back(kInner);
  if (right > 1) {
    labelling.inputs[1].push_back(static_cast<int>(batch) + 1);
    labelling.result.push_back(static_cast<int>(batch) + 1);
  }
  return labelling;
}

Labelling einsum(const Request& request) {
  auto equation = request.node.get<std::string>("equation");
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  if (arrow == std::string::npos) return {};
  const auto labels_of = [](const std::string& term, size_t rank) {
    Labels labels;
    for (size_t at = 0; at < term.size(); at += term[at] == '.' ? 3 : 1) {
      if (term[at] != '.') labels.push_back(kInner + term[at]);
      for (size_t left = rank + 3 - term.size(); term[at] == '.' && left > 0; --left)
        labels.push_back(static_cast<int>(left));
    }
    return labels;
  };
  Labelling labelling{{}, labels_of(equation.substr(arrow + 2), request.selection.size()), Merge::kSum};
  for (size_t start = 0; start < arrow + 1;) {
    const size_t end = std::min(equation.find(',', start), arrow);
    labelling.inputs.push_back(
        labels_of(equation.substr(start, end - start), rank_of(request, labelling.inputs.size())));
    start = end + 1;
  }
  return labelling;
}

Labelling indexing(const Request& request) {
  const size_t rank = request.selection.size();
  Labelling labelling{{count_from(0, rank_of(request, 0)), count_from(0, rank)}, count_from(0, rank)};
  Labels& data = labelling.inputs[0];
  if (request.node.is("GridSample")) {
    std::fill(data.begin() + 2, data.end(), kWhole);
    labelling.inputs[1].erase(labelling.inputs[1].begin() + 1);
    labelling.inputs[1].push_back(kWhole);
    return labelling;
  }
  const size_t axis = axis_of(request.node.get<int64_t>("axis"), data.size());
  data[axis] = kWhole;
  if (request.node.is("Gather")) {
    labelling.inputs[1] = count_from(axis, rank_of(request, 1));
    for (size_t later = axis + 1; later < data.size(); ++later)
      data[later] += static_cast<int>(rank_of(request, 1)) - 1;
  }
  return labelling;
}

Labelling label(const Request& request) {
  // clang-format off
  static const std::set<std::string_view> kElementwise = {
      "Abs", "Acos", "Acosh", "Add", "And", "Asin", "Asinh", "Atan", "Atanh", "BitShift", "BitwiseAnd",
      "BitwiseNot", "BitwiseOr", "BitwiseXor", "Cast", "Ceil", "Celu", "Clip", "Cos", "Cosh", "Div", "Dropout", "Elu",
      "Equal", "Erf", "Exp", "Floor", "Gelu", "Greater", "GreaterOrEqual", "HardSigmoid", "HardSwish", "IsInf",
      "IsNaN", "LeakyRelu", "Less", "LessOrEqual", "Log", "Max", "Mean", "Min", "Mish", "Mod", "Mul", "Neg", "Not",
      "Or", "PRelu", "Pow", "Reciprocal", "Relu", "Round", "Selu", "Shrink", "Sigmoid", "Sign", "Sin", "Sinh",
      "Softplus", "Softsign", "Sqrt", "Sub", "Sum", "Swish", "Tan", "Tanh", "ThresholdedRelu", "Where", "Xor"};
  static const std::map<std::string_view, Merge> kMerges = {
      {"ReduceSum", Merge::kSum}, {"ReduceSumSquare", Merge::kSum}, {"ReduceL1", Merge::kSum},
      {"ReduceL2", Merge::kHypot}, {"ReduceMean", Merge::kMean}, {"ReduceMax", Merge::kMax},
      {"ReduceMin", Merge::kMin}, {"GlobalAveragePool", Merge::kMean}, {"GlobalMaxPool", Merge::kMax}};
  // clang-format on
  const Node& node = request.node;
  const size_t rank = request.selection.size();
  if (!node.domain.empty()) return {};
  if (kElementwise.contains(node.op)) return broadcast(request);
  const Merge merge = kMerges.contains(node.op) ? kMerges.at(node.op) : Merge::kNone;
  const bool keep = node.get<int64_t>("keepdims", 1) != 0;
  const auto axis = node.get<int64_t>("axis", -1);
  if (node.op.starts_with("Reduce")) return reduction(request, request.integers(1, "axes"), keep, merge);
  if (node.is("ArgMax") || node.is("ArgMin"))
    return reduction(request, {node.get<int64_t>("axis")}, keep, merge);
  if (node.op.starts_with("Global")) {
    const Labels spatial = count_from(2, rank - 2);
    return reduction(request, {spatial.begin(), spatial.end()}, true, merge);
  }
  if (node.is("Softmax") || node.is("LogSoftmax") || node.is("Hardmax")) {
    return node.opset >= 13 ? along(request, axis, axis) : along(request, node.get<int64_t>("axis", 1), -1);
  }
  if (node.is("TopK") || node.is("LpNormalization")) return along(request, axis, axis);
  if (node.is("LayerNormalization") || node.is("RMSNormalization")) return along(request, axis, -1);
  if (node.is("CumSum")) return along(request, request.integers(1, "").at(0), request.integers(1, "").at(0));
  if (node.is("BatchNormalization")) return {{count_from(0, rank), {1}, {1}, {1}, {1}}, count_from(0, rank)};
  if (node.is("QuantizeLinear") || node.is("DequantizeLinear")) {
    if (rank_of(request, 1) > 1) return {};
    const Labels scale(rank_of(request, 1), static_cast<int>(axis_of(node.get<int64_t>("axis", 1), rank)));
    return {{count_from(0, rank), scale, scale}, count_from(0, rank)};
  }
  if (node.is("Transpose")) {
    const Labels axes = count_from(0, rank);
    const Dims order = node.get<Dims>("perm", Dims(axes.rbegin(), axes.rend()));
    return {{axes}, Labels(order.begin(), order.end())};
  }
  if (node.is("Gemm")) {
    return {{node.get<int64_t>("transA") != 0 ? Labels{kWhole, 0} : Labels{0, kWhole},
             node.get<int64_t>("transB") != 0 ? Labels{1, kWhole} : Labels{kWhole, 1},
             count_from(2 - rank_of(request, 2), rank_of(request, 2))},
            {0, 1}};
  }
  if (node.is("Attention") && rank == 4 && node.inputs.size() <= 4 && node.get<int64_t>("is_causal") == 0) {
    const Labels rows = {0, kWhole, 2, kWhole};
    const Labels keys = {0, kWhole, kWhole, kWhole};
    return {{rows, keys, keys, Labels(rows.end() - static_cast<int>(rank_of(request, 3)), rows.end())}, rows};
  }
  if (node.is("MatMul")) return matmul(request);
  if (node.is("Einsum")) return einsum(request);
  if (node.is("Gather") || node.is("GatherElements") || node.is("GridSample")) return indexing(request);
  return {};
}

}  // namespace

SampleStep labelled_step(const Request& request) {
  StepContext& context = request.context;
  const Value* result = request.result;
  if (request.node.is("ConstantOfShape")) {
    return {{}, [&context, result, dims = dims_of(request.selection)](std::vector<Array>&) {
              return context.run(result, {Array::of_integers(dims)});
            }};
  }
  const Labelling labelling = label(request);
  Picks computed = whole(context.dims(result));
  std::map<int, AxisPicks> chosen;
  for (size_t axis = 0; axis < labelling.result.size(); ++axis) {
    if (labelling.result[axis] != kWhole)
      chosen[labelling.result[axis]] = computed[axis] = request.selection[axis];
  }
  SampleStep step{.scratch = size_of(computed), .merge = labelling.merge};
  for (size_t i = 0; i < request.node.inputs.size(); ++i) {
    std::optional<Picks>& need = step.needs.emplace_back();
    if (request.node.input(i) == nullptr) continue;
    need = whole(request.input_dims(i));
    for (size_t axis = 0; i < labelling.inputs.size() && axis < labelling.inputs[i].size(); ++axis) {
      const int name = labelling.inputs[i][axis];
      if (name == kWhole || (*need)[axis].size() == 1) continue;
      if (!chosen.contains(name)) {
        step.reduced.push_back(request.reduced.empty() ? (*need)[axis]
                                                       : request.reduced[step.reduced.size()]);
        chosen[name] = step.reduced.back();
      }
      (*need)[axis] = chosen.at(name);
    }
  }
  if (request.node.is("Attention"))
    step.scratch = step.scratch / computed.back().size() * request.input_dims(1).rbegin()[1];
  step.compute = [&context, result, computed, wanted = request.selection](std::vector<Array>& inputs) {
    const Array array = context.run(result, inputs);
    if (array.dims != dims_of(computed))
      throw CannotSample(result->producer->describe() + " gave an unexpected shape");
    return take(array, computed, wanted);
  };
  return step;
}

}  // namespace onnxfit
