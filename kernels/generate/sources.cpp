#include "generate/sources.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>

#include "generate/emitter.h"

namespace onnxfit::kernels::generate {
namespace {

using program::Attention;
using program::kNone;
using program::Region;

constexpr int kVectorBytes = 16;
constexpr int kMaxLanes = 8;
constexpr int kBlockThreads = 256;
constexpr int kMaxThreads = 1024;
// Enough loads in flight to keep the memory busy, and few enough values to stay in registers.
constexpr int kFlatChunks = 2;
constexpr int kRowChunks = 4;

constexpr std::string_view kPrelude = R"(#include "cuda/vectors.cuh"
{}using namespace onnxfit::kernels;
using namespace onnxfit::kernels::cuda;
{})";

bool is_wide(const Call& call, const Variant& variant, const Region& job) {
  return variant.steps[job.rows].is_wide || variant.steps[job.columns].is_wide ||
         std::ranges::any_of(call.code.steps, [&](const program::Step& step) {
           return step.op == Op::kCoordinate && variant.steps[&step - call.code.steps.data()].is_wide;
         });
}

// Both coordinates are clamped, so that every thread can take part in the folds.
std::vector<Emitter::Lane> place_lanes(Emitter& emitter, const Region& job, const RegionShape& shape, bool is_wide) {
  const char* index = is_wide ? "int64_t" : "int";
  const std::string rows = emitter.text(emitter.size(job.rows));
  const Number width = emitter.size(job.columns);
  const std::string columns = emitter.text(width);
  const int across = shape.row_threads > 0 ? shape.row_threads : shape.threads;
  if (shape.row_threads > 0) {
    emitter.line(fmt::format("const {0} own_row = {0}(blockIdx.x) * {1} + threadIdx.x / {2};", index, shape.threads / across, across));
    emitter.line(fmt::format("const {} first = threadIdx.x % {} * {};", index, across, shape.lanes));
  } else {
    emitter.line(fmt::format("const {0} own_row = 0, first = ({0}(blockIdx.x) * {1} + threadIdx.x) * {2};", index, shape.chunks * across, shape.lanes));
  }
  emitter.line(fmt::format("const {} row = own_row < {} ? own_row : {} - 1;", index, rows, rows));
  std::vector<Emitter::Lane> lanes;
  for (int chunk = 0; chunk < shape.chunks; ++chunk) {
    const int start = chunk * across * shape.lanes;
    const bool is_full = shape.row_threads > 0 && start + across * shape.lanes <= width.offset;
    emitter.line(fmt::format("const bool real{} = {};", chunk, is_full ? "true" : fmt::format("first + {} < {}", start, columns)));
    emitter.line(fmt::format("const {0} column{1} = real{1} ? first + {2} : {3} - {4};", index, chunk, start, columns, shape.lanes));
    for (int lane = 0; lane < shape.lanes; ++lane) {
      lanes.push_back({{Number{"row", 0, 1, is_wide}, Number{fmt::format("column{}", chunk), lane, shape.lanes, is_wide}}, fmt::format("real{}", chunk)});
    }
  }
  return lanes;
}

}  // namespace

RegionShape RegionShape::of(const Call& call, const Variant& variant) {
  const auto& job = std::get<Region>(call.code.job);
  RegionShape shape{.lanes = variant.is_aligned ? variant.steps[job.columns].multiple : 1, .chunks = kFlatChunks, .threads = kBlockThreads};
  for (const program::Result& result : call.code.results) {
    if (!job.results_by_row) shape.lanes = std::min({shape.lanes, kVectorBytes / program::bytes_of(result.type), kMaxLanes});
  }
  if (!job.has_rows(call.code.steps)) return shape;
  const auto vectors = static_cast<unsigned>(call.size(job.columns) / shape.lanes);
  shape.row_threads = std::min<int>(static_cast<int>(std::bit_ceil(ceil_div<unsigned>(vectors, vectors > 32 ? kRowChunks : kFlatChunks))), kMaxThreads);
  shape.chunks = ceil_div(static_cast<int>(vectors), shape.row_threads);
  shape.threads = std::max(kBlockThreads, shape.row_threads);
  return shape;
}

int64_t RegionShape::blocks(const Call& call) const {
  const auto& job = std::get<Region>(call.code.job);
  return row_threads > 0 ? ceil_div<int64_t>(call.size(job.rows), threads / row_threads)
                         : ceil_div(call.size(job.columns), int64_t{threads} * chunks * lanes);
}

std::string region_source(const Call& call, const Variant& variant) {
  const Code& code = call.code;
  const auto& job = std::get<Region>(code.job);
  const RegionShape shape = RegionShape::of(call, variant);
  Emitter emitter(call, variant, shape.row_threads);
  emitter.evaluate(job.values, place_lanes(emitter, job, shape, is_wide(call, variant, job)));
  const std::string rows = emitter.text(emitter.size(job.rows));
  const std::string columns = emitter.text(emitter.size(job.columns));
  for (size_t result = 0; result < job.values.size(); ++result) {
    const program::Type type = code.results[result].type;
    const int lanes = job.results_by_row ? 1 : shape.lanes;
    for (int chunk = 0; chunk < (job.results_by_row ? 1 : shape.chunks); ++chunk) {
      std::vector<std::string> values;
      values.reserve(lanes);
      for (int lane = 0; lane < lanes; ++lane) values.push_back(emitter.text(job.values[result], chunk * lanes + lane));
      const std::string place = job.results_by_row ? "row" : fmt::format("int64_t(row) * {} + column{}", columns, chunk);
      emitter.line(fmt::format("if (own_row < {} && {}) {{ const {} all[] = {{{}}}; Vector<{}, {}>::store(in.words[{}], {}, all); }}", rows,
                               job.results_by_row ? "first == 0" : fmt::format("real{}", chunk), program::is_real(type) ? "float" : "int64_t", fmt::join(values, ", "),
                               type_name(type), lanes, code.operands.size() + result, place));
    }
  }
  return fmt::format(kPrelude, "", emitter.functions()) +
         fmt::format("extern \"C\" __global__ void __launch_bounds__({}) region(const __grid_constant__ Arguments<{}> in) {{\n{}}}\n",
                     shape.threads, emitter.argument_count(), emitter.body);
}

Listing Listing::of(const Code& code) {
  const auto& job = std::get<Attention>(code.job);
  const auto is_shared = [&](Id id) { return (code.depends(id) & program::on(Attention::kHead)) == 0; };
  const unsigned depends = code.depends(job.keep) | (is_shared(job.bias) ? code.depends(job.bias) : 0);
  return {is_shared(job.keep) && (is_shared(job.bias) || job.keep != kNone), (depends & program::on(Attention::kBatch)) != 0,
          (depends & program::on(Attention::kQuery)) != 0 || job.causal};
}

std::string mask_source(const Call& call, const Variant& variant, const cuda::Route& route) {
  const Code& code = call.code;
  const auto& job = std::get<Attention>(code.job);
  const Listing listing = Listing::of(code);
  Emitter emitter(call, variant);
  const Number key = {"key", 0, 2};
  emitter.evaluate({job.bias, job.keep}, {{{Number{"batch"}, Number{"head"}, Number{"query"}, key}}, {{Number{"batch"}, Number{"head"}, Number{"query"}, key + 1}}});
  const auto bias = [&](size_t lane) { return job.bias != kNone ? emitter.text(job.bias, lane) : "0"; };
  const auto keep = [&](size_t lane) { return job.keep != kNone ? emitter.text(job.keep, lane) : "1"; };
  emitter.line(fmt::format("return {{{{{}, {}}}, {{{} != 0, {} != 0}}}};", bias(0), bias(1), keep(0), keep(1)));

  const program::Type type = code.results[0].type;
  const char* half = type == program::Type::kBfloat16 ? "BFloat" : "Half";
  std::string source = fmt::format(kPrelude, fmt::format("#include \"cuda/{}.cuh\"\n#include \"cuda/exact.cuh\"\n", route.is_hopper ? "hopper" : "ampere"), emitter.functions());
  source += fmt::format(R"(struct Mask {{
  static constexpr bool kIsComputed = true, kHasLists = {}, kVariesByQuery = {}, kBiasVariesByHead = {}, kIsCausal = {};
  TileLists lists;
  Arguments<{}> in;
  ONNXFIT_DEVICE static float fill() {{ return {}; }}
  ONNXFIT_DEVICE MaskPair operator()(int batch, int head, int query, int key) const {{
{}  }}
}};
#define ARGUMENTS(P) const __grid_constant__ P problem, const __grid_constant__ Mask mask
)", listing.exists, listing.by_query, (code.depends(job.bias) & program::on(Attention::kHead)) != 0, job.causal, emitter.argument_count(),
      real_text(job.keep != kNone ? code.real(job.fill) : 0), emitter.body);
  const auto kernel = [&](std::string_view threads, std::string_view head, std::string_view body) {
    source += fmt::format("extern \"C\" __global__ void __launch_bounds__({}) {} {{ {}; }}\n", threads, head, body);
  };
  if (route.is_hopper) {
    kernel(fmt::format("kHopperShapes[{}].threads(), 1", route.shape),
           "tensor(ARGUMENTS(TensorProblem), const __grid_constant__ TensorMap k, const __grid_constant__ TensorMap v)",
           fmt::format("run_hopper<{}, {}>(problem, mask, k, v)", half, route.shape));
  } else {
    kernel(fmt::format("kAmpereShapes[{}].threads()", route.shape), "tensor(ARGUMENTS(TensorProblem))", fmt::format("run_ampere<{}, {}>(problem, mask)", half, route.shape));
  }
  if (listing.exists)
    kernel("kListThreads", "listing(ARGUMENTS(Problem))", fmt::format("list_tiles<Mask, {}, {}>(problem, mask)", route.queries, route.keys));
  if (type == program::Type::kFloat32)
    kernel("kExactThreads", "exact(ARGUMENTS(Problem), const unsigned* only_if)", fmt::format("in_fp32::run<{}>(problem, mask, only_if)", route.is_wide));
  return source;
}

}  // namespace onnxfit::kernels::generate
