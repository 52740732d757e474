#include "program/call.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <stdexcept>

#include "attention/node.h"
#include "program/functions.h"

namespace onnxfit::kernels {
namespace {

using program::Attention;
using program::Product;
using program::Region;

__extension__ using Wide = __int128;

constexpr int64_t kMaxSize = int64_t{1} << 56;

void require(bool condition, std::string_view fault) {
  if (!condition)
    throw std::invalid_argument(fmt::format("at these shapes {}; fit the model with a profile that holds them", fault));
}

// What overflows may be anything.
Range spanning(std::initializer_list<Wide> ends) {
  const auto [low, high] = std::minmax(ends);
  return low < INT64_MIN || high > INT64_MAX ? Range() : Range{static_cast<int64_t>(low), static_cast<int64_t>(high)};
}

Range range_of_type(program::Type type) {
  return type == program::Type::kBool ? Range{0, 1} : type == program::Type::kInt32 ? Range{INT32_MIN, INT32_MAX} : Range();
}

Range range_of_arithmetic(Op op, Range a, Range b) {
  const bool are_truths = std::min(a.low, b.low) >= 0 && std::max(a.high, b.high) <= 1;
  switch (op) {
    case Op::kPlus:
      return spanning({Wide{a.low} + b.low, Wide{a.high} + b.high});
    case Op::kTimes:
      return spanning({Wide{a.low} * b.low, Wide{a.low} * b.high, Wide{a.high} * b.low, Wide{a.high} * b.high});
    case Op::kQuotient:  // Generated code may divide a negative index exactly.
      return {a.low < 0 ? a.low : quotient(a.low, b.high), quotient(a.high, b.low)};
    case Op::kRemainder:
      return {0, std::max<int64_t>(b.high, 1) - 1};
    case Op::kFloorDiv:
      return b.low > 0 ? spanning({floor_div(a.low, b.low), floor_div(a.low, b.high), floor_div(a.high, b.low), floor_div(a.high, b.high)}) : Range();
    case Op::kLeast:
      return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case Op::kMost:
      return {std::max(a.low, b.low), std::max(a.high, b.high)};
    case Op::kAnd:
    case Op::kOr:
    case Op::kXor:
      return are_truths ? Range{0, 1} : Range();
    case Op::kToInt32:
      return a.is_within(INT32_MAX) ? a : range_of_type(program::Type::kInt32);
    case Op::kTruncate:
      return {};
    default:
      return {0, 1};
  }
}

int64_t on_integers(Op op, int64_t a, int64_t b) {
  switch (op) {
#define ONNXFIT_CASE(op, name, operands, takes, gives, expression) ONNXFIT_CASE_##takes##gives(op, expression)
#define ONNXFIT_CASE_IntegerInteger(op, expression) \
  case Op::op:                                      \
    return expression;
#define ONNXFIT_CASE_IntegerReal(op, expression)
#define ONNXFIT_CASE_RealInteger(op, expression)
#define ONNXFIT_CASE_RealReal(op, expression)
    ONNXFIT_ARITHMETIC(ONNXFIT_CASE)
    default:
      return 0;
  }
}

}  // namespace

float Code::real(Id id) const { return std::bit_cast<float>(static_cast<uint32_t>(steps[id].number)); }

// Coordinates range over sizes, which may come later among the steps.
Call::Call(const Code& code, std::span<const int64_t> sizes) : code(code), ranges_(code.steps.size()) {
  require(sizes.size() >= code.usual_sizes.size(), "a fused node has too few sizes");
  for (size_t id = 0; id < ranges_.size(); ++id) {
    const program::Step& step = code.steps[id];
    if (code.traits[id].is_size())
      ranges_[id] = step.op == Op::kSize ? Range{sizes[step.number], sizes[step.number]} : range_of(step, 1);
  }
  check_sizes();
}

void Call::find_ranges(int64_t key_tile) {
  for (size_t id = 0; id < ranges_.size(); ++id) {
    if (!code.traits[id].is_real && !code.traits[id].is_size()) ranges_[id] = range_of(code.steps[id], key_tile);
  }
}

Range Call::range_of(const program::Step& step, int64_t key_tile) const {
  const auto operand = [&](size_t i) { return step.operands.at(i) != program::kNone ? ranges_[step.operands.at(i)] : Range{1, 1}; };
  const Range a = operand(0);
  const Range b = operand(1);
  if (step.op == Op::kInteger) return {step.number, step.number};
  if (step.op == Op::kLoad) return range_of_type(code.operands[step.number].type);
  if (step.op == Op::kRowMax) return a;
  if (step.op == Op::kSelect) {
    if (a.low == a.high) return a.low != 0 ? b : operand(2);
    return {std::min(b.low, operand(2).low), std::max(b.high, operand(2).high)};
  }
  if (step.op == Op::kCoordinate) {
    int64_t extent = 1;
    if (const auto* region = std::get_if<Region>(&code.job)) extent = size(step.number == Region::kRow ? region->rows : region->columns);
    if (const auto* job = std::get_if<Attention>(&code.job)) {
      extent = size(std::array{job->batch, job->heads, job->queries, job->keys}.at(step.number));
      if (step.number == Attention::kKey) extent = ceil_div(extent, key_tile) * key_tile;
    }
    return {0, std::max<int64_t>(extent, 1) - 1};
  }
  if (program::info_of(step.op).takes == program::Class::kInteger && a.low == a.high && b.low == b.high)
    return spanning({on_integers(step.op, a.low, b.low)});
  return range_of_arithmetic(step.op, a, b);
}

void Call::check_sizes() const {
  const auto count = [&](const std::vector<Id>& ids) {
    Wide all = 1;
    for (const Id id : ids) {
      all *= size(id);
      require(size(id) >= 0 && size(id) < kMaxSize && all < kMaxSize, "a fused node has an impossible size");
    }
    return all;
  };
  const auto first = count(code.results[0].shape);
  bool agrees = true;
  if (const auto* region = std::get_if<Region>(&code.job)) {
    for (const program::Result& result : code.results)
      agrees = agrees && count(result.shape) == (region->results_by_row ? count({region->rows}) : count({region->rows, region->columns}));
  } else if (const auto* job = std::get_if<Attention>(&code.job)) {
    count({job->kv_heads, job->keys, job->qk_size});
    agrees = first == count({job->batch, job->queries, job->heads, job->v_size});
  } else {
    const auto& [rows, depth, columns, activation] = std::get<Product>(code.job);
    agrees = first == count({rows, columns}) && count({rows, depth}) == size(code.operands[0].elements) &&
             count({depth, columns}) == size(code.operands[1].elements) && size(columns) == size(code.operands[2].elements);
  }
  require(agrees, "the sizes of a fused node disagree");
}

std::vector<int64_t> Call::shape_of(size_t result) const {
  std::vector<int64_t> shape;
  for (const Id id : code.results[result].shape) shape.push_back(size(id));
  return shape;
}

int64_t Call::elements_of(size_t result) const {
  int64_t all = 1;
  for (const Id id : code.results[result].shape) all *= size(id);
  return all;
}

void Call::add_operand(const void* data, int type, int64_t elements) {
  const program::Operand& wanted = code.operands.at(operands.size());
  if (type != static_cast<int>(wanted.type) || elements != size(wanted.elements)) {
    require(false, fmt::format("input {} of a fused node has {} elements of type {}, and not {} of type {}",
                               operands.size() + 1, elements, type, size(wanted.elements), static_cast<int>(wanted.type)));
  }
  operands.push_back(data);
}

Problem Call::attention() const {
  const auto& job = std::get<Attention>(code.job);
  const program::Type type = code.results[0].type;
  Problem problem{.element = type == program::Type::kFloat32 ? Element::kFloat32 : type == program::Type::kFloat16 ? Element::kFloat16 : Element::kBFloat16,
                  .causal = job.causal,
                  .scale = code.real(job.scale),
                  .blind = code.real(job.blind),
                  .batch = size(job.batch),
                  .heads = size(job.heads),
                  .kv_heads = size(job.kv_heads),
                  .queries = size(job.queries),
                  .keys = size(job.keys),
                  .qk_size = size(job.qk_size),
                  .v_size = size(job.v_size)};
  check_heads(problem);
  if (results.empty()) return problem;
  const auto view = [&](size_t which, int64_t heads, int64_t rows, int64_t width) {
    const Attention::View& ids = job.views.at(which);
    const int64_t offset = size(ids.offset);
    const Strides strides = {size(ids.batch), size(ids.head), size(ids.row), 1};
    const auto is_usable = [](int64_t number) { return number >= 0 && number < kMaxSize && number % kSizeMultiple == 0; };
    require(std::ranges::all_of(std::array{offset, strides.batch, strides.head, strides.row}, is_usable) &&
                (rows == 0 || offset + Wide{strides.batch} * (problem.batch - 1) + Wide{strides.head} * (heads - 1) + Wide{strides.row} * (rows - 1) + width <=
                    size(code.operands[ids.operand].elements)),
            "Q, K or V lies outside its tensor");
    return Operand<const void>{static_cast<const char*>(operands[ids.operand]) + offset * bytes_of(problem.element), strides};
  };
  problem.q = view(0, problem.heads, problem.queries, problem.qk_size);
  problem.k = view(1, problem.kv_heads, problem.keys, problem.qk_size);
  problem.v = view(2, problem.kv_heads, problem.keys, problem.v_size);
  const int64_t row = problem.heads * problem.v_size;
  problem.y = {results[0], {problem.queries * row, problem.v_size, row, 1}};
  return problem;
}

}  // namespace onnxfit::kernels
