#include "cuda/product.h"

#include <cublasLt.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "cuda/launch.h"
#include "cuda/libraries.h"

namespace onnxfit::kernels::cuda {
namespace {

using program::Product;

void require(cublasStatus_t status, const char* action) {
  if (status != CUBLAS_STATUS_SUCCESS)
    throw std::runtime_error(
        fmt::format("cuBLASLt could not {}: status {}; run the model without onnxfit's kernel library",
                    action, static_cast<int>(status)));
}

// The descriptors live on the stack, so none is to be destroyed.
struct Blas {
  SharedLibrary library{"cublasLt", "nvidia-cublas"};
// NOLINTNEXTLINE(bugprone-macro-parentheses): the arguments are names
#define ONNXFIT_FUNCTION(member, function) decltype(&function) member = ONNXFIT_CALL(library, function)
  ONNXFIT_FUNCTION(create, cublasLtCreate);
  ONNXFIT_FUNCTION(describe, cublasLtMatmulDescInit_internal);
  ONNXFIT_FUNCTION(set, cublasLtMatmulDescSetAttribute);
  ONNXFIT_FUNCTION(lay_out, cublasLtMatrixLayoutInit_internal);
  ONNXFIT_FUNCTION(prefer, cublasLtMatmulPreferenceInit_internal);
  ONNXFIT_FUNCTION(set_preference, cublasLtMatmulPreferenceSetAttribute);
  ONNXFIT_FUNCTION(choose, cublasLtMatmulAlgoGetHeuristic);
  ONNXFIT_FUNCTION(run, cublasLtMatmul);

  cublasLtHandle_t handle() {
    int device = 0;
    check(cudaGetDevice(&device), "find the current device");
    const std::scoped_lock lock(mutex);
    cublasLtHandle_t& known = handles[device];
    if (known == nullptr) require(create(&known), "start");
    return known;
  }

  std::mutex mutex;
  std::map<int, cublasLtHandle_t> handles;
};

Blas& blas() {
  static Blas instance;
  return instance;
}

uint32_t alignment_of(const void* data) {
  const uintptr_t address = reinterpret_cast<uintptr_t>(data) | 256;
  return address & -address;
}

}  // namespace

void prepare_products() { blas(); }

// cuBLAS stores by columns, so it computes the transpose: w' x'.
void multiply(const Call& call, bool allow_tf32, void* scratch, void* stream) {
  Blas& lt = blas();
  const auto& job = std::get<Product>(call.code.job);
  const program::Type element = call.code.results[0].type;
  const cudaDataType type = element == program::Type::kFloat32   ? CUDA_R_32F
                            : element == program::Type::kFloat16 ? CUDA_R_16F
                                                                 : CUDA_R_16BF;
  const int64_t depth = call.size(job.depth);
  const int64_t columns = call.size(job.columns);
  const auto set = [&](auto* setter, auto* object, auto attribute, const auto& value) {
    require(setter(object, attribute, static_cast<const void*>(&value), sizeof(value)), "describe a product");
  };

  cublasLtMatmulDescOpaque_t product;
  require(lt.describe(&product, sizeof(product),
                      type == CUDA_R_32F && allow_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F,
                      CUDA_R_32F),
          "describe a product");
  constexpr std::array kEpilogues = {CUBLASLT_EPILOGUE_BIAS, CUBLASLT_EPILOGUE_RELU_BIAS,
                                     CUBLASLT_EPILOGUE_GELU_BIAS};
  set(lt.set, &product, CUBLASLT_MATMUL_DESC_EPILOGUE, kEpilogues.at(static_cast<size_t>(job.activation)));
  set(lt.set, &product, CUBLASLT_MATMUL_DESC_BIAS_POINTER, call.operands[2]);
  const auto matrix = [&](int64_t height, int64_t width) {
    cublasLtMatrixLayoutOpaque_t layout;
    require(lt.lay_out(&layout, sizeof(layout), type, height, width, height), "describe a matrix");
    return layout;
  };
  auto w = matrix(columns, depth);
  auto x = matrix(depth, call.size(job.rows));
  auto y = matrix(columns, call.size(job.rows));

  cublasLtMatmulPreferenceOpaque_t wishes;
  require(lt.prefer(&wishes, sizeof(wishes)), "describe a product");
  set(lt.set_preference, &wishes, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{kProductScratchBytes});
  // Partial sums stay in fp32.
  set(lt.set_preference, &wishes, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
      uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  set(lt.set_preference, &wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(call.operands[1]));
  set(lt.set_preference, &wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(call.operands[0]));
  const uint32_t of_result = std::min(alignment_of(call.results[0]), alignment_of(call.operands[2]));
  for (const auto attribute :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES})
    set(lt.set_preference, &wishes, attribute, of_result);
  cublasLtMatmulHeuristicResult_t choice = {};
  int found = 0;
  require(lt.choose(lt.handle(), &product, &w, &x, &y, &y, &wishes, 1, &choice, &found), "choose a kernel");
  require(found > 0 ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED, "find a kernel");
  const float one = 1;
  const float zero = 0;
  require(lt.run(lt.handle(), &product, &one, call.operands[1], &w, call.operands[0], &x, &zero,
                 call.results[0], &y, call.results[0], &y, &choice.algo, scratch, kProductScratchBytes,
                 static_cast<cudaStream_t>(stream)),
          "multiply");
}

}  // namespace onnxfit::kernels::cuda
