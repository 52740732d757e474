#include "generate/emitter.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "program/functions.h"

namespace onnxfit::kernels::generate {
namespace {

constexpr int kVectorBytes = 16;
// Constants beyond this are not carried as offsets.
constexpr int64_t kMaxOffset = 1 << 18;

int64_t power_in(int64_t value) { return std::gcd(value % Number::kAnyMultiple, Number::kAnyMultiple); }
int64_t multiple_of(const Number& number) { return std::gcd(number.multiple, power_in(number.offset)); }
int64_t rounded_down(int64_t value, int64_t step) { return floor_div(value, step) * step; }
const char* integer_type(bool is_wide) { return is_wide ? "int64_t" : "int"; }

}  // namespace

std::string type_name(program::Type type) {
  switch (type) {
    case program::Type::kFloat32: return "float";
    case program::Type::kFloat16: return "Half";
    case program::Type::kBfloat16: return "BFloat";
    case program::Type::kInt32: return "int";
    case program::Type::kInt64: return "int64_t";
    case program::Type::kBool: return "bool";
  }
  return {};
}

std::string real_text(float value) { return fmt::format("__uint_as_float({:#x}U)", std::bit_cast<uint32_t>(value)); }

Number Number::of(int64_t value) { return {"", value, kAnyMultiple, value != static_cast<int>(value)}; }

Emitter::Emitter(const Call& call, const Variant& variant, int row_threads)
    : call_(call), code_(call.code), variant_(variant), row_threads_(row_threads), sizes_(varying_sizes(code_)), values_(code_.steps.size()) {}

int Emitter::argument_count() const { return static_cast<int>(code_.operands.size() + code_.results.size() + sizes_.size()); }

std::string Emitter::functions() const {
  std::string all;
  for (const Op op : used_) {
    const program::OpInfo& info = program::info_of(op);
    all += fmt::format("template <class T> ONNXFIT_DEVICE auto step_{}(T a, T b = T()) {{ return {}; }}\n", info.name, info.expression);
  }
  return all;
}

std::string Emitter::let(const std::string& expression) {
  const auto [entry, is_new] = variables_.try_emplace(expression, fmt::format("v{}", variables_.size()));
  if (is_new) line(fmt::format("const auto {} = {};", entry->second, expression));
  return entry->second;
}

std::string Emitter::text(const Number& number) {
  if (number.is_constant()) return fmt::format("{}({:#x}ULL)", integer_type(number.is_wide), static_cast<uint64_t>(number.offset));
  return number.offset == 0 ? number.base : let(fmt::format("{} + {}", number.base, number.offset));
}

std::string Emitter::as(bool is_wide, const Number& number) {
  return is_wide == number.is_wide ? text(number) : fmt::format("{}({})", integer_type(is_wide), text(number));
}

Number Emitter::integer(Id id, const std::string& expression, int64_t multiple) {
  const bool is_wide = variant_.steps[id].is_wide;
  return {let(fmt::format("{}({})", integer_type(is_wide), expression)), 0, std::min(multiple, Number::kAnyMultiple), is_wide};
}

// With another offset, which then goes into the variable.
Number Emitter::base_plus(const Number& number, int64_t offset) {
  const Number moved = {number.base, offset, number.multiple, number.is_wide};
  return number.is_constant() ? Number::of(offset) : Number{text(moved), 0, multiple_of(moved), number.is_wide};
}

Number Emitter::size(Id id) {
  if (code_.depends(id) == 0) return Number::of(call_.size(id));
  const auto position = std::ranges::find(sizes_, id) - sizes_.begin();
  if (position == std::ssize(sizes_)) return {};  // it serves only other sizes
  return integer(id, fmt::format("in.words[{}]", code_.operands.size() + code_.results.size() + position), variant_.steps[id].multiple);
}

void Emitter::evaluate(const std::vector<Id>& roots, const std::vector<Lane>& lanes) {
  const std::vector<bool> needed = program::needed_by(code_, roots);
  for (Id id = 0; id < std::ssize(needed); ++id) {
    if (!needed[id]) continue;
    if (code_.traits[id].is_size() || program::reduces(code_.steps[id].op)) {
      values_[id].assign(lanes.size(), code_.traits[id].is_size() ? size(id) : fold(id, lanes));
      continue;
    }
    for (size_t lane = 0; lane < lanes.size(); ++lane) values_[id].push_back(apply(id, lane, lanes[lane]));
  }
}

Number Emitter::apply(Id id, size_t lane, const Lane& where) {
  const program::Step& step = code_.steps[id];
  if (step.op == Op::kReal) return {let(real_text(code_.real(id)))};
  if (step.op == Op::kCoordinate) return where.coordinates.at(step.number);
  if (step.op == Op::kLoad) return load(id, lane);
  const auto operand = [&](size_t i) -> const Number& { return values_[step.operands.at(step.operands.at(i) != program::kNone ? i : 0)][lane]; };
  const Number& a = operand(0);
  const Number& b = operand(1);
  if (step.op == Op::kSelect) {
    if (a.is_constant()) return a.offset != 0 ? b : operand(2);
    if (code_.traits[id].is_real) return {let(fmt::format("{} ? {} : {}", text(a), b.base, operand(2).base))};
    return integer(id, fmt::format("{} ? {} : {}", text(a), text(b), text(operand(2))));
  }
  const auto is_moderate = [&](Id one) { return one == program::kNone || variant_.steps[one].is_moderate; };
  if (is_moderate(id) && std::ranges::all_of(step.operands, is_moderate)) {
    if (step.op == Op::kPlus) return plus(id, a, b);
    if (step.op == Op::kTimes) return b.is_constant() ? times(id, a, b) : times(id, b, a);
    if (step.op == Op::kQuotient || step.op == Op::kRemainder) return divide(id, a, b);
    if (step.op == Op::kBelow) return below(id, a, b);
    if (step.op == Op::kSame && a.is_constant() && b.is_constant()) return Number::of(a.offset == b.offset ? 1 : 0);
    if (step.op == Op::kAnd && a.is_constant() && b.is_constant()) return Number::of(a.offset & b.offset);
  }
  return generic(id, a, b);
}

Number Emitter::generic(Id id, const Number& a, const Number& b) {
  const Op op = code_.steps[id].op;
  const program::OpInfo& info = program::info_of(op);
  used_.insert(op);
  const bool is_wide = a.is_wide || b.is_wide || variant_.steps[id].is_wide;
  const auto operand = [&](const Number& number) { return info.takes == program::Class::kReal ? number.base : as(is_wide, number); };
  const std::string first = operand(a);
  const std::string call = fmt::format("step_{}({}{})", info.name, first, info.operands > 1 ? ", " + operand(b) : "");
  return code_.traits[id].is_real ? Number{let(call)} : integer(id, call);
}

Number Emitter::plus(Id id, const Number& a, const Number& b) {
  const int64_t offset = a.offset + b.offset;
  if (a.is_constant() && b.is_constant()) return Number::of(offset);
  // The lanes' part of the offset stays apart.
  const int64_t large = std::abs(offset) > kMaxOffset ? rounded_down(offset, Number::kAnyMultiple) : 0;
  const bool is_wide = a.is_wide || b.is_wide || variant_.steps[id].is_wide || Number::of(large).is_wide;
  std::string sum;
  for (const Number& part : {base_plus(a, 0), base_plus(b, 0), Number::of(large)}) {
    if (!part.is_constant() || part.offset != 0) sum += (sum.empty() ? "" : " + ") + as(is_wide, part);
  }
  return integer(id, sum, std::gcd(a.multiple, b.multiple)) + (offset - large);
}

Number Emitter::times(Id id, const Number& a, const Number& b) {
  if (a.is_constant()) return b.is_constant() ? Number::of(a.offset * b.offset) : times(id, b, a);
  const bool is_wide = a.is_wide || b.is_wide || variant_.steps[id].is_wide;
  const bool keeps_offset = b.is_constant() && std::abs(b.offset) <= kMaxOffset && std::abs(a.offset * b.offset) <= kMaxOffset;
  const Number first = base_plus(a, keeps_offset ? 0 : a.offset);
  const std::string left = as(is_wide, first);
  return integer(id, fmt::format("{} * {}", left, as(is_wide, b)), first.multiple * multiple_of(b)) + (keeps_offset ? a.offset * b.offset : 0);
}

Number Emitter::divide(Id id, const Number& a, const Number& b) {
  const bool is_quotient = code_.steps[id].op == Op::kQuotient;
  if (a.is_constant() && b.is_constant()) return Number::of(is_quotient ? quotient(a.offset, b.offset) : rest_of(a.offset, b.offset));
  if (b.is_constant() && b.offset > 0 && a.multiple % b.offset == 0) {
    const int64_t whole = floor_div(a.offset, b.offset);
    if (!is_quotient) return Number::of(a.offset - whole * b.offset);
    return integer(id, fmt::format("{} >> {}", a.base, std::countr_zero(static_cast<uint64_t>(b.offset))), a.multiple / b.offset) + whole;
  }
  // Lanes within one stretch of this length have one quotient. A divisor below 1 has no such stretches.
  const bool is_safe = variant_.steps[id].is_safe;
  const int64_t shared = is_safe || (b.is_constant() && b.offset > 0) ? std::gcd(a.multiple, multiple_of(b)) : 1;
  const Number dividend = base_plus(a, rounded_down(a.offset, shared));
  const char* type = dividend.is_wide || b.is_wide ? "uint64_t" : "unsigned";
  const std::string left = text(dividend);
  Number result = is_safe ? integer(id, fmt::format("{0}({1}) {2} {0}({3})", type, left, is_quotient ? '/' : '%', text(b))) : generic(id, dividend, b);
  if (is_quotient) return result;
  result.multiple = shared;
  return result + (a.offset - rounded_down(a.offset, shared));
}

Number Emitter::below(Id id, const Number& a, const Number& b) {
  if (a.is_constant() && b.is_constant()) return Number::of(a.offset < b.offset ? 1 : 0);
  const int64_t shared = std::gcd(a.multiple, b.multiple);
  const Number gap = Number::of(rounded_down(a.offset - b.offset, shared));
  const bool is_wide = a.is_wide || b.is_wide || std::abs(gap.offset) > kMaxOffset;
  const std::string left = as(is_wide && !a.is_constant(), base_plus(a, 0));
  return integer(id, fmt::format("{} + {} < {}", left, text(gap), text(base_plus(b, 0))));
}

Number Emitter::load(Id id, size_t lane) {
  const program::Step& step = code_.steps[id];
  const program::Operand& operand = code_.operands[step.number];
  const std::vector<Number>& places = values_[step.operands[0]];
  const std::vector<Number>& guards = values_[step.operands[1]];
  const Number& at = places[lane];
  const bool is_real = code_.traits[id].is_real;
  const std::string guard = text(guards[lane]);
  if (guards[lane].is_constant() && guards[lane].offset == 0) return is_real ? Number{let("0.0F")} : Number::of(0);

  // The shortest aligned vector that holds what the lanes want of the longest one.
  const Number count = size(operand.elements);
  const int64_t longest = variant_.is_aligned ? std::gcd(std::gcd(at.multiple, multiple_of(count)), kVectorBytes / program::bytes_of(operand.type)) : 1;
  int64_t width = 1;
  for (size_t other = 0; other < places.size(); ++other) {
    if (places[other].base != at.base || guards[other].base != guards[lane].base || guards[other].offset != guards[lane].offset) continue;
    const auto shares = [&](int64_t length) { return rounded_down(places[other].offset, length) == rounded_down(at.offset, length); };
    while (shares(longest) && !shares(width)) width *= 2;
  }
  const Number start = base_plus(at, rounded_down(at.offset, width));
  const bool is_wide = start.is_wide || count.is_wide;
  const std::string place = as(is_wide, start);
  const std::string check = variant_.steps[id].is_safe ? "" : fmt::format(" && is_inside({}, {})", place, as(is_wide, count));
  const std::string vector = let(fmt::format("Vector<{}, {}>::load(in.words[{}], {}, {}{})", type_name(operand.type), width, step.number, place, guard, check));
  const std::string element = fmt::format("{}[{}]", vector, at.offset - rounded_down(at.offset, width));
  return is_real ? Number{let(element)} : integer(id, element);
}

Number Emitter::fold(Id id, const std::vector<Lane>& lanes) {
  const program::Step& step = code_.steps[id];
  const bool is_real = code_.traits[id].is_real;
  const bool is_wide = variant_.steps[id].is_wide;
  const char* name = step.op == Op::kRowSum ? "RowSum" : "RowMax";
  std::vector<std::string> parts;
  for (size_t lane = 0; lane < lanes.size(); ++lane) {
    const Number& value = values_[step.operands[0]][lane];
    const std::string part = is_real ? value.base : as(is_wide, value);
    // A lane that fills up the row repeats its last columns, which changes no maximum.
    parts.push_back(step.op == Op::kRowSum ? let(fmt::format("{} ? {} : 0.0F", lanes[lane].is_real, part)) : part);
  }
  for (size_t next = 0; next + 1 < parts.size(); next += 2)
    parts.push_back(let(fmt::format("{}()({}, {})", name, parts[next], parts[next + 1])));
  return {let(fmt::format("across<{}, {}>({})", row_threads_, name, parts.back())), 0, 1, is_wide};
}

}  // namespace onnxfit::kernels::generate
