#include "compiler/forced_cut.h"

#include <algorithm>

#include "analysis/inference.h"
#include "rewrite/shapes.h"
#include "tile/emit.h"
#include "tile/rolled.h"
#include "tile/trace.h"

namespace onnxfit {
namespace {

bool is_long(const Node& node, const Factor& factor, Domain& domain) {
  const auto is_long_in = [&](const Value* value, int axis) {
    return value != nullptr && axis != kNoAxis && domain.ranges().upper(value->shape()[axis]) > 1;
  };
  if (factor.kind != Factor::Kind::kReduce) return is_long_in(node.output(), factor.output());
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (is_long_in(node.inputs[i], factor.input(i))) return true;
  }
  return false;
}

int factors_without_mode(Survey& survey, int position) {
  const Node& node = survey.node(position);
  const auto has_no_mode = [&](const Factor& factor) {
    return is_long(node, factor, survey.domain()) &&
           std::ranges::none_of(survey.modes(position), [&](const Transfer& mode) {
             return mode.factor.inputs == factor.inputs && mode.factor.outputs == factor.outputs;
           });
  };
  return static_cast<int>(std::ranges::count_if(signature_of(node, survey.domain()), has_no_mode));
}

// No operator slices float8, int4 and their like.
bool has_packed_type(const Node& node) {
  const auto is_packed = [](const Value* value) {
    return value != nullptr && value->type() > DataType::kBfloat16;
  };
  return std::ranges::any_of(node.inputs, is_packed) || std::ranges::any_of(node.outputs, is_packed);
}

// Whatever stands in the way of the tiles, or needs statistics of its own, is stored whole.
std::optional<Pass> traced_pass(Survey& survey, Plan& plan, const Sink& sink) {
  const std::vector sinks = {sink};
  for (;;) {
    const std::optional<Traced> found = Tracer(survey, plan, false).trace(sinks);
    if (!found) return std::nullopt;
    const Traced& traced = *found;
    std::vector<int> stored = traced.normalizers;
    std::erase(stored, sink.position);
    for (const Obstacle& obstacle : traced.obstacles) stored.push_back(survey.position(obstacle.value));
    if (stored.empty()) return traced.pass;
    std::fill_n(plan.storage.begin(), std::ranges::max(stored) + 1, Storage::kWhole);
  }
}

// The nodes that nothing needs but the one at `last`.
void make_recomputed(const Survey& survey, Plan& plan, int last) {
  const auto is_tiled = [&](const Node* reader) {
    return survey.position(reader) == last || plan.storage[survey.position(reader)] == Storage::kRecomputed;
  };
  const auto is_private = [&](const Value* value) {
    return value == nullptr || (!value->fact.contents && !survey.is_interface(value) &&
                                std::ranges::all_of(survey.uses().of(value), is_tiled));
  };
  for (int position = last - 1; position >= 0; --position) {
    if (std::ranges::all_of(survey.node(position).outputs, is_private))
      plan.storage[position] = Storage::kRecomputed;
  }
}

}  // namespace

std::optional<CutNode> force_cut(Model& model, const Profile& profile, const ForcedCut& wanted) {
  Domain domain = infer(model, profile);
  detach_shapes(model, domain);
  Survey survey(model.graph(), domain);
  const int count = static_cast<int>(model.graph().nodes.size());
  int last = count - 1;
  while (last >= 0 && survey.modes(last).empty()) --last;
  if (last < 0 || wanted.mode >= std::ssize(survey.modes(last))) return std::nullopt;

  CutNode cut{survey.node(last).domain, survey.node(last).op, 0, factors_without_mode(survey, last)};
  Plan plan{std::vector(count, Storage::kWhole)};
  make_recomputed(survey, plan, last);
  const Transfer& transfer = survey.modes(last)[wanted.mode];
  std::vector roles = {transfer.factor.kind == Factor::Kind::kReduce ? Step::Role::kFold
                                                                     : Step::Role::kStitch};
  if (transfer.factor.kind == Factor::Kind::kNormalize) roles.insert(roles.begin(), Step::Role::kStatistics);
  for (const Step::Role role : roles) {
    const std::optional<Pass> traced = traced_pass(survey, plan, {last, &transfer, role});
    if (!traced && has_packed_type(survey.node(last))) return std::nullopt;
    Pass pass = traced.value();
    pass.position = last;
    pass.tiles = cut.tiles = std::min<int64_t>(wanted.tiles, domain.ranges().upper(pass.units));
    pass.uses_sequences = wanted.in_sequences && model.opset() >= kOpsetOfSequences;
    pass.avoids_pattern = pass.uses_sequences;
    pass.is_loop = wanted.in_loops && can_roll(pass, pass.uses_sequences, survey, 8);
    plan.passes.push_back(pass);
  }
  emit_plan(model, model.graph(), survey, plan, ignore_progress);
  remove_unused(model.graph());
  return cut;
}

}  // namespace onnxfit
