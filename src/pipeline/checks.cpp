#include "pipeline/checks.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "cost/streaming.h"
#include "io/onnx_checker.h"
#include "pipeline/advice.h"
#include "support/units.h"

namespace onnxfit {
namespace {

DoesNotFit unknown_size(const Inspection& inspection, const Inspection& original) {
  std::string cause;
  if (!inspection.opaque.empty())
    cause = fmt::format(" ({} {})", inspection.opaque.front().node, inspection.opaque.front().reason);
  std::string advice = advice_on_bounds(original);
  if (advice.empty() || !cause.empty())
    advice = "declare its shape in the model's value_info" + (advice.empty() ? "" : ", or " + advice);
  return DoesNotFit(fmt::format("the size of '{}' is unknown{}, so no limit can be promised for it; {}",
                                inspection.unknown.front(), cause, advice));
}

}  // namespace

void warn_of_declared_sizes(const Inspection& inspection, std::vector<std::string>& warnings) {
  if (inspection.declared.empty()) return;
  warnings.push_back(fmt::format(
      "the size of '{}'{} is taken from the file, unchecked, because onnxfit cannot infer it",
      inspection.declared.front(),
      inspection.declared.size() > 1 ? fmt::format(" and {} more", inspection.declared.size() - 1) : ""));
}

void check_options(const FitOptions& options, const Target& target) {
  if (options.exact_only && options.precision) {
    throw InputError("--exact-only forbids the change of precision that --fp16 or --bf16 asks for; drop one");
  }
  if (options.attention_operator && target.attention_on_request.empty()) {
    throw InputError("the target '{}' has no use for --attention-operator; try --target tensorrt",
                     target.name);
  }
  if (sends_weights(target.runtime) && !options.kernels) {
    throw InputError(
        "the target '{}' streams weights through onnxfit's kernel library; add --kernels, or try `onnxfit "
        "split`",
        target.name);
  }
  if (options.kernels && target.tensorrt && !target.tensorrt->local_functions) {
    throw InputError("--kernels needs TensorRT 10 or later, not the target '{}'; drop the flag", target.name);
  }
}

FitSettings settings_for(const ModelFile& source, const Profile& profile, const Limits& limits,
                         const FitOptions& options) {
  FitSettings settings{
      profile,           limits,          options.kernels, options.exact_only, options.precision,
      options.debugging, options.progress};
  for (const RewriteRecord& change : source.changes) {
    if (!change.tensor.empty()) settings.sliced.push_back(change.tensor);
  }
  if (options.attention_operator) {
    std::vector<FusedAttention>& forms = settings.limits.target.attention;
    const std::vector<FusedAttention>& requested = limits.target.attention_on_request;
    forms.insert(forms.begin(), requested.begin(), requested.end());
  }
  return settings;
}

void require_loadable(const Inspection& after, const Target& target) {
  if (after.refusals.empty()) return;
  const Refusal& refusal = after.refusals.front();
  throw DoesNotFit(fmt::format("in {}, {}; {}", target.name, to_string(refusal), refusal.advice));
}

void require_fit(const Inspection& after, const Inspection& before, const Limits& limits) {
  if (after.fits) return;
  if (!after.oversize.empty()) {
    const TensorSize& tensor = after.oversize.front();
    throw DoesNotFit(fmt::format("after rewriting, {} '{}' still has {}", tensor.op, tensor.name,
                                 limits.describe_excess(tensor.type, tensor.elements, tensor.limit)));
  }
  if (!after.unknown.empty()) throw unknown_size(after, before);
  throw DoesNotFit(fmt::format("after rewriting, the runtime would still take {}, over the budget of {}",
                               format_bytes(after.runtime_bytes), format_bytes(limits.memory.value_or(0))));
}

void require_valid(const Bytes& written, const Bytes& original, std::vector<std::string>& warnings) {
  const std::optional<std::string> fault = onnx_checker_fault(written);
  if (!fault) return;
  if (!onnx_checker_fault(original))
    throw InternalError("ONNX's checker refuses the rewritten model: {}", *fault);
  warnings.push_back("ONNX's checker refuses this model, as it does the original: " + *fault);
}

void require_sizes(const Model& model, const Inspection& before, const Profile& profile,
                   const Limits& limits) {
  const std::vector<std::string>& inputs = before.unprofiled_inputs;
  if (!inputs.empty()) {
    constexpr size_t kShown = 8;
    const std::string by_name = advice_on_dimensions(profile);
    throw InputError(
        "these inputs are dynamic but have no shape: '{}'{}; give their largest with "
        "--maxShapes={}:AxBx...{}",
        fmt::join(std::span(inputs).first(std::min(inputs.size(), kShown)), "', '"),
        inputs.size() > kShown ? " and more" : "", inputs.front(),
        by_name.empty() ? "" : ", or add " + by_name);
  }
  for (const TensorSize& tensor : before.oversize) {
    if (!tensor.is_input) continue;
    throw DoesNotFit(fmt::format(
        "the input '{}' {} has up to {}, and no rewrite shrinks an input; lower the profile's max, or raise "
        "the limit",
        tensor.name, tensor.formula, limits.describe_excess(tensor.type, tensor.elements, tensor.limit)));
  }
  // No rewrite gives an output a size, so there is no use in planning.
  for (const Value* value : model.graph().outputs) {
    if (std::ranges::count(before.unknown, value->name) > 0) throw unknown_size(before, before);
  }
}

}  // namespace onnxfit
