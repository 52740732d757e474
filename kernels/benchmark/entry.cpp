// Lets the benchmark call the CUDA kernels on PyTorch's tensors.
#include <cstdio>
#include <exception>
#include <vector>

#include "attention/node.h"
#include "cuda/attention.h"

// The operands are Q, K, V and a bias, which may be null; `shapes` holds four sizes for each. Q, K, V and Y
// are laid out as [batch, length, heads, size]. Returns the bytes of scratch memory, and runs unless `y` is
// null. Returns -1 on failure.
extern "C" [[gnu::visibility("default")]] int64_t onnxfit_attend(const void* const* operands,
                                                                 const int64_t* shapes, void* y,
                                                                 void* scratch, int element, int path,
                                                                 bool allow_tf32, bool causal, float scale) {
  using namespace onnxfit::kernels;
  try {
    constexpr Layout kLayout = {.heads = 2, .length = 1};
    const Masking masking = operands[3] != nullptr ? Masking::kAdditive : Masking::kNone;
    std::vector<Input> inputs(input_count(masking));
    for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = {operands[i], {shapes + 4 * i, 4}};
    Problem problem = describe({scale, causal, kLayout, kLayout, kLayout, kLayout},
                               static_cast<Element>(element), masking, inputs);
    problem.y.data = y;
    if (y != nullptr) cuda::attend(problem, {static_cast<cuda::Path>(path), allow_tf32}, scratch, nullptr);
    return cuda::scratch_bytes(problem);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return -1;
  }
}
