#include "cuda/programs.h"

#include <optional>

#include "cuda/compiler.h"
#include "cuda/launch.h"
#include "cuda/product.h"
#include "generate/sources.h"

namespace onnxfit::kernels::cuda {
namespace {

using generate::Variant;
using program::Attention;
using program::Product;
using program::Region;

bool is_masked(const Code& code) {
  const auto* job = std::get_if<Attention>(&code.job);
  return job != nullptr && (job->bias != program::kNone || job->keep != program::kNone);
}

// Gives the call its ranges too.
Route route_for(Call& call, Path path, int capability) {
  const Route route = is_masked(call.code) ? route_of(call.attention(), path, capability) : Route{.keys = 1};
  call.find_ranges(route.keys);
  return route;
}

}  // namespace

std::string source_of(Call& call, Path path, int capability) {
  const Route route = route_for(call, path, capability);
  if (is_masked(call.code)) return generate::mask_source(call, Variant::of(call), route);
  return std::holds_alternative<Region>(call.code.job) ? generate::region_source(call, Variant::of(call)) : "";
}

Runner::Runner(const Code& code) {
  if (std::holds_alternative<Product>(code.job)) prepare_products();
  if (!std::holds_alternative<Region>(code.job) && !is_masked(code)) return;
  Call usual(code, code.usual_sizes);
  kernels_for(usual, Path::kFastest);
}

const MaskKernels& Runner::kernels_for(Call& call, Path path) {
  const int capability = usable_capability();
  const Route route = route_for(call, path, capability);
  const std::tuple key = {Variant::of(call), route.is_hopper, route.shape * 2 + (route.is_wide ? 1 : 0), capability};
  const std::scoped_lock lock(mutex_);
  if (const auto found = kernels_.find(key); found != kernels_.end()) return found->second;
  const std::string source = source_of(call, path, capability);
  MaskKernels kernels{.tensor = kernel_of(source, capability, is_masked(call.code) ? "tensor" : "region")};
  if (is_masked(call.code)) {
    const auto listing = generate::Listing::of(call.code);
    if (call.code.results[0].type == program::Type::kFloat32) kernels.exact = kernel_of(source, capability, "exact");
    if (listing.exists) kernels.listing = kernel_of(source, capability, "listing");
    kernels.lists_by_batch = listing.by_batch;
    kernels.lists_by_query = listing.by_query;
  }
  return kernels_[key] = kernels;
}

void Runner::run(Call& call, const Launcher& launcher) {
  if (std::holds_alternative<Product>(call.code.job))
    return multiply(call, launcher.options.allow_tf32, launcher.scratch(kProductScratchBytes), launcher.stream);
  if (std::holds_alternative<Region>(call.code.job)) {
    const Kernel kernel = kernels_for(call, launcher.options.path).tensor;
    const auto shape = generate::RegionShape::of(call, Variant::of(call));
    if (shape.blocks(call) > INT32_MAX) throw std::runtime_error("a fused node has too many rows for CUDA; fit the model without --kernels");
    return launch(kernel, shape.blocks(call), shape.threads, 0, static_cast<cudaStream_t>(launcher.stream), generate::arguments_of(call).data());
  }
  const Problem problem = call.attention();
  std::optional<MaskKernels> mask;
  if (is_masked(call.code)) mask.emplace(kernels_for(call, launcher.options.path)).arguments = generate::arguments_of(call);
  const MaskKernels* kernels = mask ? &*mask : nullptr;
  attend(problem, launcher.options, launcher.scratch(scratch_bytes(problem, launcher.options, kernels)), launcher.stream, kernels);
}

}  // namespace onnxfit::kernels::cuda
