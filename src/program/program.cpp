#include "program/program.h"

#include <fmt/format.h>

#include <algorithm>
#include <span>
#include <stdexcept>

namespace onnxfit::program {
namespace {

constexpr size_t kMaxOperands = 256;

void require(bool condition, std::string_view fault) {
  if (!condition) throw std::invalid_argument(fmt::format("the node's program {}", fault));
}

enum class Role : uint8_t { kSize, kConstant, kReal, kInteger, kAny };

// Calls `visit(id, role)` with each step that the rest of the program names.
template <class P, class Visit>
void for_each_root(P& program, const Visit& visit) {
  for (auto& operand : program.operands) visit(operand.elements, Role::kSize);
  for (auto& result : program.results) {
    for (auto& size : result.shape) visit(size, Role::kSize);
  }
  const auto sizes = [&](auto&... ids) { (visit(ids, Role::kSize), ...); };
  if (auto* region = std::get_if<Region>(&program.job)) {
    sizes(region->rows, region->columns);
    for (auto& value : region->values) visit(value, Role::kAny);
  } else if (auto* product = std::get_if<Product>(&program.job)) {
    sizes(product->rows, product->depth, product->columns);
  } else {
    auto& job = std::get<Attention>(program.job);
    for (auto& view : job.views) sizes(view.offset, view.batch, view.head, view.row);
    sizes(job.batch, job.heads, job.kv_heads, job.queries, job.keys, job.qk_size, job.v_size);
    visit(job.scale, Role::kConstant);
    visit(job.blind, Role::kConstant);
    if (job.bias != kNone) visit(job.bias, Role::kReal);
    if (job.keep != kNone) visit(job.keep, Role::kInteger), visit(job.fill, Role::kConstant);
  }
}

void check_job(const Program& program, const Region& region, const std::vector<Trait>& traits) {
  require(region.values.size() == program.results.size(), "has not one value for each result");
  for (size_t i = 0; i < region.values.size(); ++i)
    require(traits[region.values[i]].is_real == is_real(program.results[i].type), "mistakes a result's type");
  const Step& columns = program.steps[region.columns];
  const bool is_fixed = columns.op == Op::kInteger && columns.number > 0 && columns.number <= kLongestRow;
  for (const Step& step : program.steps) {
    require(step.op != Op::kCoordinate || step.number <= Region::kColumn, "has too many coordinates");
  }
  require(is_fixed || !region.has_rows(program.steps), "has rows of no fixed length");
}

void check_job(const Program& program, const Attention& attention, const std::vector<Trait>& /*traits*/) {
  require(program.results.size() == 1 && is_real(program.results[0].type), "has not one floating result");
  for (const Attention::View& view : attention.views) {
    require(view.operand >= 0 && view.operand < std::ssize(program.operands) &&
                program.operands[view.operand].type == program.results[0].type,
            "takes Q, K or V from no operand of the result's type");
  }
  require(std::ranges::none_of(program.steps, reduces, &Step::op), "reduces within a mask");
}

void check_job(const Program& program, const Product& product, const std::vector<Trait>& /*traits*/) {
  require(program.results.size() == 1 && is_real(program.results[0].type), "has not one floating result");
  require(std::ranges::count(program.operands, program.results[0].type, &Operand::type) == 3 &&
              program.operands.size() == 3,
          "has not three operands of the result's type");
  require(product.activation <= Product::Activation::kTanhGelu, "has an unknown activation");
}

}  // namespace

bool Region::has_rows(const std::vector<Step>& steps) const {
  return results_by_row || steps[rows] != Step{.number = 1} || std::ranges::any_of(steps, reduces, &Step::op);
}

bool is_type(int64_t number) {
  using enum Type;
  return std::ranges::any_of(std::array{kFloat32, kInt32, kInt64, kBool, kFloat16, kBfloat16},
                             [&](Type type) { return static_cast<int64_t>(type) == number; });
}

bool is_real(Type type) { return type == Type::kFloat32 || bytes_of(type) == 2; }

int bytes_of(Type type) {
  using enum Type;
  return type == kBool ? 1 : type == kInt64 ? 8 : type == kFloat32 || type == kInt32 ? 4 : 2;
}

Trait trait_of(const Step& step, const std::vector<Trait>& before, const std::vector<Operand>& operands) {
  const OpInfo& info = info_of(step.op);
  Trait trait{.is_real = info.gives == Class::kReal};
  for (const Id id : std::span(step.operands).first(info.operands)) {
    require(id >= 0 && id < std::ssize(before), "uses a step before it is computed");
    require(info.takes == Class::kOwn || before[id].is_real == (info.takes == Class::kReal),
            "mixes integers and reals");
    trait.depends |= before[id].depends;
  }
  const auto [a, b, c] = step.operands;
  if (step.op == Op::kSize) {
    trait.depends = kOnSizes;
  } else if (step.op == Op::kCoordinate) {
    require(step.number >= 0 && step.number <= Attention::kKey, "has too many coordinates");
    trait.depends = on(step.number);
  } else if (step.op == Op::kLoad) {
    require(step.number >= 0 && step.number < std::ssize(operands), "loads from no operand");
    trait = {is_real(operands[step.number].type), trait.depends | kOnData};
  } else if (step.op == Op::kSelect) {
    require(!before[a].is_real && before[b].is_real == before[c].is_real, "mixes integers and reals");
    trait.is_real = before[b].is_real;
  } else if (reduces(step.op)) {
    trait = {before[a].is_real, (trait.depends & ~on(Region::kColumn)) | kOnData};
  } else if (info.takes == Class::kReal && !trait.is_real) {
    trait.depends |= kOnData;
  }
  return trait;
}

std::vector<Trait> traits_of(const Program& program) {
  require(program.steps.size() <= kMaxSteps, "has too many steps");
  require(!program.results.empty() && program.operands.size() + program.results.size() <= kMaxOperands,
          "has no result, or too many");
  std::vector<Trait> traits;
  for (const Step& step : program.steps) {
    require(step.op != Op::kSize || (step.number >= 0 && step.number < std::ssize(program.usual_sizes)),
            "reads a size that it has not");
    traits.push_back(trait_of(step, traits, program.operands));
  }
  for_each_root(program, [&](Id id, Role role) {
    require(id >= 0 && id < std::ssize(traits), "names a step that it has not");
    require(role == Role::kSize       ? traits[id].is_size()
            : role == Role::kConstant ? program.steps[id].op == Op::kReal
                                      : role == Role::kAny || traits[id].is_real == (role == Role::kReal),
            "names a step of the wrong kind");
  });
  std::visit([&](const auto& job) { check_job(program, job, traits); }, program.job);
  return traits;
}

std::vector<bool> needed_by(const Program& program, const std::vector<Id>& roots) {
  std::vector<bool> needed(program.steps.size());
  for (const Id root : roots) {
    if (root != kNone) needed[root] = true;
  }
  for (size_t id = needed.size(); id-- > 0;) {
    const Step& step = program.steps[id];
    if (!needed[id]) continue;
    for (const Id operand : std::span(step.operands).first(info_of(step.op).operands)) needed[operand] = true;
  }
  return needed;
}

void drop_unused_steps(Program& program) {
  std::vector<Id> roots;
  for_each_root(program, [&](Id id, Role) { roots.push_back(id); });
  const std::vector<bool> needed = needed_by(program, roots);
  std::vector<Id> moved(needed.size());
  std::vector<Step> kept;
  for (size_t id = 0; id < needed.size(); ++id) {
    if (!needed[id]) continue;
    moved[id] = static_cast<Id>(kept.size());
    Step& step = kept.emplace_back(program.steps[id]);
    for (Id& operand : std::span(step.operands).first(info_of(step.op).operands)) operand = moved[operand];
  }
  program.steps = std::move(kept);
  for_each_root(program, [&](Id& id, Role) { id = moved[id]; });
}

}  // namespace onnxfit::program
