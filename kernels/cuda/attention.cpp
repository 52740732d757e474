#include "cuda/attention.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "cuda/launch.h"
#include "cuda/tensor_map.h"

namespace onnxfit::kernels::cuda {
namespace {

constexpr int kAmpere = 80;
constexpr int kHopper = 90;
// The copy engine's coordinates are 32 bits wide. Offsets, which multiply them, are 64.
constexpr int64_t kMaxExtent = int64_t{1} << 30;
constexpr uintptr_t kAlignment = 16;
// Up to here most of a Hopper tile would be padding.
constexpr int64_t kFewQueries = 64;

// A block that shares keys with others gets at least this many, and each multiprocessor about so many blocks.
constexpr int64_t kLeastSplitKeys = 256;
constexpr int64_t kBlocksPerProcessor = 4;
constexpr int64_t kMaxSplits = 64;
constexpr int64_t kScratchAlignment = 256;

void check_supported(const Problem& problem) {
  const std::array extents = {problem.batch, problem.heads, problem.queries, problem.keys};
  if (const int64_t extent = std::ranges::max(extents); extent > kMaxExtent) {
    throw std::runtime_error(fmt::format(
        "an attention axis has {} entries, but the CUDA kernels take {}; fit the model without --kernels",
        extent, kMaxExtent));
  }
  for (const void* data :
       {problem.q.data, problem.k.data, problem.v.data, static_cast<const void*>(problem.y.data)}) {
    if (reinterpret_cast<uintptr_t>(data) % kAlignment != 0) {
      throw std::runtime_error(fmt::format(
          "an attention operand is at {}, but must be aligned to {} bytes; bind a whole allocation", data,
          kAlignment));
    }
  }
}

int processors() { return device_attribute(cudaDevAttrMultiProcessorCount); }

int64_t blocks_of(const Problem& problem, int64_t queries) { return problem.batch * problem.heads * ceil_div(problem.queries, queries); }

// How the scratch memory is divided.
struct Scratch {
  Scratch(const Problem& problem, const Options& options, const MaskKernels* mask) {
    const auto aligned = [](int64_t bytes) { return ceil_div(bytes, kScratchAlignment) * kScratchAlignment; };
    if (problem.element == Element::kFloat32) partials_start = aligned(narrowed_bytes(problem));
    if (options.may_split && problem.queries <= kFewQueries && options.path != Path::kHopper && problem.output_elements() > 0) {
      const int64_t wanted = kBlocksPerProcessor * processors() / blocks_of(problem, kFewQueries);
      splits = static_cast<int>(std::clamp<int64_t>(std::min(wanted, problem.keys / kLeastSplitKeys), 1, kMaxSplits));
    }
    const int64_t floats = splits > 1 ? blocks_of(problem, 1) * splits * (kPartialHeader + problem.v_size) : 0;
    bytes = lists_start = partials_start + aligned(floats * int64_t{sizeof(float)});
    if (mask == nullptr || mask->listing == nullptr) return;
    const Route route = route_of(problem, options.path, compute_capability());
    const int64_t length = 1 + ceil_div<int64_t>(problem.keys, route.keys);
    const int64_t blocks = mask->lists_by_query ? ceil_div<int64_t>(problem.queries, route.queries) : 1;
    strides = {nullptr, mask->lists_by_batch ? blocks * length : 0, mask->lists_by_query ? length : 0};
    lists = blocks * (mask->lists_by_batch ? problem.batch : 1);
    bytes += lists * length * int64_t{sizeof(int)};
  }

  int splits = 1;
  int64_t partials_start = 0, lists_start = 0, bytes = 0;
  int64_t lists = 0;
  TileLists strides;
};

class Attender {
 public:
  Attender(const Problem& problem, const Options& options, void* scratch, cudaStream_t stream, const MaskKernels* mask)
      : route_(route_of(problem, options.path, usable_capability())),
        layout_(problem, options, mask),
        scratch_(static_cast<char*>(scratch)),
        stream_(stream),
        mask_(mask),
        arguments_(sizeof(TileLists) / sizeof(uint64_t)) {
    TileLists lists = layout_.strides;
    lists.entries = reinterpret_cast<int*>(scratch_ + layout_.lists_start);
    std::memcpy(arguments_.data(), &lists, sizeof(lists));
    if (mask != nullptr) arguments_.insert(arguments_.end(), mask->arguments.begin(), mask->arguments.end());
  }

  void on_tensor_cores(TensorProblem problem) const {
    if (layout_.lists > 0)
      launch(mask_->listing, layout_.lists, kListThreads, 0, stream_, static_cast<const Problem*>(&problem), arguments_.data());
    const bool is_bfloat16 = problem.element == Element::kBFloat16;
    const Kernel kernel = mask_ != nullptr ? mask_->tensor : (route_.is_hopper ? hopper_kernel : ampere_kernel)(is_bfloat16, route_.shape);
    const int64_t blocks = std::min(kMaxBlocks, blocks_of(problem, route_.queries));
    if (route_.is_hopper) {
      const HopperShape& shape = kHopperShapes[route_.shape];
      const CUtensorMap k = tensor_map(problem, problem.k, problem.qk_size, kPanelColumns, shape.keys);
      const CUtensorMap v = tensor_map(problem, problem.v, problem.v_size, kPanelColumns, shape.keys);
      // Blocks of equal length stay resident, so that the next one's copies overlap this one's end.
      const bool are_equal = !problem.causal && layout_.strides.block_stride == 0;
      launch(kernel, std::min<int64_t>(blocks, are_equal ? processors() : blocks), shape.threads(), shape.shared_bytes(), stream_, &problem, arguments_.data(), &k, &v);
      return;
    }
    const AmpereShape& shape = kAmpereShapes[route_.shape];
    problem.splits = layout_.splits;
    problem.partials = reinterpret_cast<float*>(scratch_ + layout_.partials_start);
    launch(kernel, dim3(blocks, problem.splits), shape.threads(), shape.shared_bytes(), stream_, &problem, arguments_.data());
    if (problem.splits > 1) launch(joining_kernel(), blocks_of(problem, 1), static_cast<int>(problem.v_size / 2), 0, stream_, &problem);
  }

  // If `only_if` is given, the kernel does nothing unless that device word is set.
  void exactly(const Problem& problem, const unsigned* only_if) const {
    // A launch that will probably do nothing should be small.
    const int64_t limit = only_if != nullptr ? kBlocksPerProcessor * processors() : kMaxBlocks;
    launch(mask_ != nullptr ? mask_->exact : exact_kernel(route_.is_wide), std::min(limit, blocks_of(problem, kExactTile)), kExactThreads, 0,
           stream_, &problem, arguments_.data(), &only_if);
  }

 private:
  Route route_;
  Scratch layout_;
  char* scratch_;
  cudaStream_t stream_;
  const MaskKernels* mask_;
  std::vector<uint64_t> arguments_;  // the mask, as kernels take it
};

}  // namespace

bool environment_allows_tf32() {
  const char* const value = std::getenv("NVIDIA_TF32_OVERRIDE");
  return value == nullptr || std::string_view(value) != "0";
}

int compute_capability() {
  int devices = 0;
  if (cudaGetDeviceCount(&devices) != cudaSuccess || devices == 0) return 0;
  return 10 * device_attribute(cudaDevAttrComputeCapabilityMajor) +
         device_attribute(cudaDevAttrComputeCapabilityMinor);
}

int usable_capability() {
  const int capability = compute_capability();
  if (capability >= kAmpere) return capability;
  throw std::runtime_error(fmt::format(
      "onnxfit's kernels need compute capability 8.0 or later, but this card has {}.{}; run the model "
      "without the kernel library, and it uses its fallback",
      capability / 10, capability % 10));
}

Route route_of(const Problem& problem, Path path, int capability) {
  const auto first_within = [&](const auto& shapes, bool is_hopper) {
    const auto* shape = std::ranges::find_if(shapes, [&](const auto& one) { return std::max(problem.qk_size, problem.v_size) <= one.columns * one.halves; });
    return Route{is_hopper, static_cast<int>(shape - shapes), shape->queries(), shape->keys, problem.v_size > 2 * int64_t{kExactTile}};
  };
  const bool is_hopper = path == Path::kFastest ? capability == kHopper && problem.queries > kFewQueries : path == Path::kHopper;
  return is_hopper ? first_within(kHopperShapes, true) : first_within(kAmpereShapes, false);
}

int64_t scratch_bytes(const Problem& problem, const Options& options, const MaskKernels* mask) {
  return Scratch(problem, options, mask).bytes;
}

void attend(const Problem& problem, const Options& options, void* scratch, void* stream_handle, const MaskKernels* mask) {
  if (problem.output_elements() == 0) return;
  auto* const stream = static_cast<cudaStream_t>(stream_handle);
  const Attender attender(problem, options, scratch, stream, mask);
  check_supported(problem);
  if (problem.keys == 0) {
    check(cudaMemsetAsync(problem.y.data, 0, problem.output_elements() * bytes_of(problem.element), stream), "clear the output");
  } else if (problem.element != Element::kFloat32) {
    attender.on_tensor_cores({problem});
  } else if (options.allow_tf32) {
    const Narrowed narrowed = narrow(problem, scratch, stream);
    attender.on_tensor_cores(narrowed.problem);
    attender.exactly(problem, narrowed.lossy);
  } else {
    attender.exactly(problem, nullptr);
  }
  check(cudaGetLastError(), "launch the attention kernel");
}

}  // namespace onnxfit::kernels::cuda
