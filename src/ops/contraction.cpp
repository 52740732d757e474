// Sums of products. Each operator only says which index runs along each axis; the rest is shared.
#include <algorithm>
#include <cctype>

#include "ops/folds.h"
#include "ops/quantization.h"

namespace onnxfit {
namespace {

// Letters stand for themselves. Broadcast axes are numbered down from -1, from the last.
using Labels = std::vector<int>;

struct Indices {
  std::vector<Labels> inputs;  // empty for an operand that takes no part
  Labels output;
  bool sums_broadcast = false;  // whether a summed axis of size 1 may meet a longer one
};

Labels broadcast_labels(int count) {
  Labels labels;
  for (int label = -count; label < 0; ++label) labels.push_back(label);
  return labels;
}

Indices matmul_indices(const Infer& infer, size_t second) {
  const auto left = static_cast<int>(infer.shape(0, 1).size());
  const auto right = static_cast<int>(infer.shape(second, 1).size());
  Indices indices{std::vector<Labels>(second + 1), broadcast_labels(std::max(left, right) - 2)};
  Labels& a = indices.inputs.front() = broadcast_labels(left - 2);
  Labels& b = indices.inputs.back() = broadcast_labels(right - 2);
  if (left > 1) a.push_back(indices.output.emplace_back('m'));
  a.push_back('k');
  b.push_back('k');
  if (right > 1) b.push_back(indices.output.emplace_back('n'));
  return indices;
}

Indices matmul_indices(const Infer& infer) { return matmul_indices(infer, 1); }
Indices quantized_matmul_indices(const Infer& infer) { return matmul_indices(infer, 3); }

Indices gemm_indices(const Infer& infer) {
  Indices indices{{{'m', 'k'}, {'k', 'n'}}, {'m', 'n'}};
  if (infer.node.get<int64_t>("transA") != 0) std::ranges::reverse(indices.inputs[0]);
  if (infer.node.get<int64_t>("transB") != 0) std::ranges::reverse(indices.inputs[1]);
  if (infer.has(2))
    indices.inputs.emplace_back(indices.output.end() - std::min(infer.rank(2), 2), indices.output.end());
  return indices;
}

Indices quantized_gemm_indices(const Infer& infer) {
  Indices indices{{{'m', 'k'}, {}, {}, {'k', 'n'}}, {'m', 'n'}};
  if (infer.node.get<int64_t>("transA") != 0) std::ranges::reverse(indices.inputs[0]);
  if (infer.node.get<int64_t>("transB") != 0) std::ranges::reverse(indices.inputs[3]);
  return indices;
}

Indices fused_matmul_indices(const Infer& infer) {
  if (infer.node.get<int64_t>("transBatchA") != 0 || infer.node.get<int64_t>("transBatchB") != 0)
    throw NotKnown();
  Indices indices = matmul_indices(infer);
  for (const size_t side : {0, 1}) {
    Labels& labels = indices.inputs[side];
    if (labels.size() > 1 && infer.node.get<int64_t>(side == 0 ? "transA" : "transB") != 0) {
      std::swap(labels.back(), labels[labels.size() - 2]);
    }
  }
  return indices;
}

// `dots` gives the number of axes that an ellipsis stands for, from the number of letters beside it.
Labels parse_term(std::string_view term, const std::function<int(int)>& dots) {
  Labels labels;
  std::ranges::copy_if(term, std::back_inserter(labels), [](char letter) { return letter != '.'; });
  if (const size_t at = term.find('.'); at != std::string_view::npos) {
    const Labels hidden = broadcast_labels(dots(static_cast<int>(labels.size())));
    labels.insert(labels.begin() + static_cast<int64_t>(at), hidden.begin(), hidden.end());
  }
  return labels;
}

Indices einsum_indices(const Infer& infer) {
  auto equation = infer.node.get<std::string>("equation");
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  Indices indices{{}, {}, true};
  std::map<int, int> counts;
  int widest = 0;
  const std::string terms = equation.substr(0, arrow) + ",";
  for (size_t begin = 0; begin < terms.size(); begin = terms.find(',', begin) + 1) {
    const int rank = infer.rank(indices.inputs.size());
    const auto dots = [&](int letters) {
      widest = std::max(widest, rank - letters);
      return rank - letters;
    };
    indices.inputs.push_back(parse_term(terms.substr(begin, terms.find(',', begin) - begin), dots));
    for (const int label : indices.inputs.back()) ++counts[label];
  }
  if (arrow != std::string::npos) {
    indices.output = parse_term(equation.substr(arrow + 2), [&](int) { return widest; });
    return indices;
  }
  for (const auto& [label, count] : counts) {
    if (label < 0 || count == 1) indices.output.push_back(label);
  }
  return indices;
}

std::map<int, Expr> label_sizes(const Infer& infer, const Indices& indices) {
  std::map<int, Expr> sizes;
  for (size_t i = 0; i < indices.inputs.size(); ++i) {
    const Labels& labels = indices.inputs[i];
    for (size_t axis = 0; axis < labels.size(); ++axis) {
      const Expr size = infer.shape(i).at(axis);
      Expr& known = sizes.try_emplace(labels[axis], size).first->second;
      const bool broadcasts = indices.sums_broadcast || labels[axis] < 0 || i == 2;
      known = broadcasts ? infer.broadcast(known, size) : infer.tie(known, size);
    }
  }
  return sizes;
}

using IndicesOf = Indices (*)(const Infer&);

template <IndicesOf kIndices>
void infer_contraction(Infer& infer) {
  const Indices indices = kIndices(infer);
  const std::map<int, Expr> sizes = label_sizes(infer, indices);
  Shape shape;
  for (const int label : indices.output) shape.push_back(sizes.at(label));
  infer.set(shape);
}

template <IndicesOf kIndices>
Signature contraction_factors(const Node& node, Domain& domain) {
  const Infer infer(node, domain);
  const Indices indices = kIndices(infer);
  Signature factors;
  for (const auto& [label, size] : label_sizes(infer, indices)) {
    const auto in_output = std::ranges::find(indices.output, label);
    Factor factor = in_output == indices.output.end()
                        ? reduce_factor({})
                        : map_factor({}, {static_cast<int>(in_output - indices.output.begin())});
    for (size_t i = 0; i < indices.inputs.size(); ++i) {
      const Labels& labels = indices.inputs[i];
      const auto axis = static_cast<int>(std::ranges::find(labels, label) - labels.begin());
      if (axis == std::ssize(labels)) {
        factor.inputs.push_back(kNoAxis);
      } else if (std::ranges::count(labels, label) == 1) {
        const bool tied = !indices.sums_broadcast && label >= 0 && i != 2;
        const auto own = tied ? 0 : broadcast_axis({infer.shape(i)[axis]}, {size}, 0, domain);
        if (own) factor.inputs.push_back(*own == kNoAxis ? kNoAxis : axis);
      }
    }
    if (factor.inputs.size() == indices.inputs.size()) factors.push_back(std::move(factor));
  }
  return factors;
}

template <IndicesOf kIndices>
Expr contraction_work(const Node& node, Domain& domain) {
  const Infer infer(node, domain);
  const Indices indices = kIndices(infer);
  Expr work = 1;
  for (const auto& [label, size] : label_sizes(infer, indices)) {
    if (std::ranges::count(indices.output, label) == 0) work = work * size;
  }
  return work;
}

Magnitude of_contraction(const Estimate& estimate) {
  const Node& node = estimate.node;
  if (node.is("Einsum") && node.inputs.size() != 2) return {};
  Estimate scaled = estimate;
  scaled.operands[0] = estimate[0] * Magnitude::exactly(node.get<float>("alpha", 1));
  scaled.operands[0].strongest = estimate[0].strongest * std::abs(node.get<float>("alpha", 1));
  if (node.input(2) != nullptr)
    scaled.operands[2] = estimate[2] * Magnitude::exactly(node.get<float>("beta", 1));
  return of_products(scaled);
}

template <IndicesOf kIndices, size_t kBias = SIZE_MAX>
Operator contraction(unsigned traits) {
  return {.infer = infer_contraction<kIndices>,
          .signature = contraction_factors<kIndices>,
          .fold = {fold_linear<kBias>, finish_narrowed, neutral_linear<kBias>},
          .traits = traits,
          .work = contraction_work<kIndices>,
          .magnitude = of_contraction};
}

// A kernel transposes the operands for a matrix product, and then its result.
std::vector<Workspace> einsum_workspace(const Node& node) {
  std::vector<Workspace> all(2, {Workspace::Kind::kTransposed, node.output()->fact});
  for (const Value* input : node.inputs) all.push_back({Workspace::Kind::kTransposed, input->fact});
  return all;
}

// As one MatMul, where each index is in two or three of the tensors, once in each, and has one size.
Values decompose_einsum(const Node& node, Builder& build) {
  if (node.inputs.size() != 2 || !shapes_known(node) || !is_floating(node.output()->type())) return {};
  const Indices indices = einsum_indices(Infer(node, build.domain()));
  std::map<int, Expr> sizes;
  for (size_t i = 0; i < 2; ++i) {
    for (size_t axis = 0; axis < indices.inputs[i].size(); ++axis) {
      const Expr size = node.inputs[i]->shape()[axis];
      if (sizes.try_emplace(indices.inputs[i][axis], size).first->second != size) return {};
    }
  }
  Labels shared, left, right, summed;
  for (const auto& [label, size] : sizes) {
    const auto in = [label = label](const Labels& labels) { return std::ranges::count(labels, label); };
    const int64_t a = in(indices.inputs[0]);
    const int64_t b = in(indices.inputs[1]);
    const int64_t kept = in(indices.output);
    if (std::max({a, b, kept}) > 1 || a + b + kept < 2) return {};
    (kept == 0 ? summed : b == 0 ? left : a == 0 ? right : shared).push_back(label);
  }
  const auto chain = [](std::initializer_list<Labels> groups) {
    Labels all;
    for (const Labels& group : groups) all.insert(all.end(), group.begin(), group.end());
    return all;
  };
  const auto shape_of = [&](const Labels& labels) {
    Shape shape;
    for (const int label : labels) shape.push_back(sizes.at(label));
    return shape;
  };
  const auto ordered = [&](Value* value, const Labels& from, const Labels& to) {
    Integers permutation;
    for (const int label : to) permutation.push_back(std::ranges::find(from, label) - from.begin());
    return build.transpose(value, permutation);
  };
  const auto matrices = [&](size_t i, const Labels& rows, const Labels& columns) {
    return build.reshape(ordered(node.inputs[i], indices.inputs[i], chain({shared, rows, columns})),
                         joined(shape_of(shared), {product(shape_of(rows)), product(shape_of(columns))}));
  };
  Value* result = build.op("MatMul", {matrices(0, left, summed), matrices(1, summed, right)});
  const Labels all = chain({shared, left, right});
  return {ordered(build.reshape(result, shape_of(all)), all, indices.output)};
}

// For a kernel that rounds or clamps its sum, which therefore cannot be split.
template <IndicesOf kIndices>
Signature unsummed_factors(const Node& node, Domain& domain) {
  Signature factors = contraction_factors<kIndices>(node, domain);
  std::erase_if(factors, [](const Factor& factor) { return factor.kind == Factor::Kind::kReduce; });
  return factors;
}

// Scales, zero points and biases are not cut. Each must be single, or one of `kPerColumn` and a row.
template <IndicesOf kIndices, size_t... kPerColumn>
Signature quantized_factors(const Node& node, Domain& domain) {
  const Indices indices = kIndices(Infer(node, domain));
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const bool is_factor = i < indices.inputs.size() && !indices.inputs[i].empty();
    if (is_factor || node.inputs[i] == nullptr) continue;
    const Shape& shape = node.inputs[i]->shape();
    const bool may_be_row = ((i == kPerColumn) || ...) && !shape.empty();
    if (product(shape) != (may_be_row ? shape.back() : 1)) return {};
  }
  Signature factors = unsummed_factors<kIndices>(node, domain);
  std::erase_if(factors, [](const Factor& factor) { return factor.input(0) == kNoAxis; });
  return factors;
}

// The sums are rounded from 32 bits.
std::vector<Workspace> sums_workspace(const Node& node) {
  if (bit_width(node.output()->type()) >= 32) return {};
  return {{Workspace::Kind::kTemporary, {DataType::kInt32, node.output()->shape()}}};
}

// The result has the type of operand `kTyped`, or else `kOtherwise`.
template <IndicesOf kIndices, size_t kTyped, DataType kOtherwise, size_t... kPerColumn>
Operator quantized_product() {
  return {.infer =
              [](Infer& infer) {
                infer.set_type(infer.has(kTyped) ? infer.fact(kTyped).type : kOtherwise);
                infer_contraction<kIndices>(infer);
              },
          .signature = quantized_factors<kIndices, kPerColumn...>,
          .work = contraction_work<kIndices>,
          .workspace = sums_workspace};
}

std::vector<Workspace> dynamic_product_workspace(const Node& node) {
  return {{Workspace::Kind::kTemporary, {DataType::kUint8, node.inputs[0]->shape()}}};
}

Values open_dynamic_product(const Node& node, Builder& build) {
  if (node.input(2) == nullptr) return {};
  const Values a = quantize_by_range(build, node.inputs[0]);
  Values inputs = {a[0], node.inputs[1], a[1], node.inputs[2], a[2], node.input(3), node.input(4)};
  return build.multiple("MatMulIntegerToFloat", inputs, {}, 1, kMicrosoftDomain);
}

Indices distance_indices(const Infer& /*infer*/) { return {{{'m', 'k'}, {'n', 'k'}}, {'m', 'n'}}; }

}  // namespace

void register_contractions(Registry& registry) {
  registry.add({"MatMul(2)"}, contraction<matmul_indices>(Operator::kContracts));
  Operator einsum = contraction<einsum_indices>(Operator::kContracts);
  einsum.workspace = einsum_workspace;
  einsum.decompose = decompose_einsum;
  registry.add({"Einsum(N) equation"}, einsum);
  registry.add({"Gemm(3) alpha beta transA transB"}, contraction<gemm_indices, 2>(Operator::kNone));
  registry.add({"MatMulInteger(4)"}, quantized_product<matmul_indices, SIZE_MAX, DataType::kInt32, 3>());
  registry.add({"QLinearMatMul(8)"},
               quantized_product<quantized_matmul_indices, 7, DataType::kUint8, 4, 5>());
  registry.add({"Det"},
               {[](Infer& infer) { infer.set(dims_between(infer.shape(0, 2), 0, infer.rank(0) - 2)); },
                leading_factors<2>});
  registry.add({"FusedMatMul(2) alpha transA transB transBatchA transBatchB",
                "TransposeMatMul(2) alpha transA transB"},
               contraction<fused_matmul_indices>(Operator::kTakesFp16), kMicrosoftDomain);
  registry.add(
      {"FusedGemm(3) activation activation_alpha activation_beta activation_gamma alpha beta transA transB"},
      {.infer = infer_contraction<gemm_indices>,
       .signature = unsummed_factors<gemm_indices>,
       .work = contraction_work<gemm_indices>},
      kMicrosoftDomain);
  registry.add({"CDist(2) metric"},
               {.infer = infer_contraction<distance_indices>,
                .signature = unsummed_factors<distance_indices>,
                .work = contraction_work<distance_indices>},
               kMicrosoftDomain);
  registry.add({"MatMulIntegerToFloat(7)"}, quantized_product<matmul_indices, 2, DataType::kFloat, 3, 5, 6>(),
               kMicrosoftDomain);
  registry.add({"QGemm(9) alpha transA transB"},
               quantized_product<quantized_gemm_indices, 8, DataType::kFloat, 4, 5, 6>(), kMicrosoftDomain);
  registry.add({"DynamicQuantizeMatMul(5)"},
               {.infer = infer_contraction<matmul_indices>,
                .traits = Operator::kFindsItsScale,
                .work = contraction_work<matmul_indices>,
                .workspace = dynamic_product_workspace,
                .open = open_dynamic_product},
               kMicrosoftDomain);
}

}  // namespace onnxfit
