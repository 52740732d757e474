// Lets the benchmark call the CUDA kernels on PyTorch's tensors.
#include <cstdio>
#include <exception>
#include <vector>

#include "attention/node.h"
#include "cuda/programs.h"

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

// Runs a region `times` times at its usual sizes, on its operands and then its results. Without `tensors`, it
// only writes how many elements each has. Returns false on failure.
extern "C" [[gnu::visibility("default")]] bool onnxfit_run_region(const char* text, void* const* tensors,
                                                                  int64_t* elements, int times) {
  using namespace onnxfit::kernels;
  try {
    const Code code(onnxfit::program::parse(text));
    Call call(code, code.usual_sizes);
    for (const auto& operand : code.operands) *elements++ = call.size(operand.elements);
    for (size_t result = 0; result < code.results.size(); ++result) *elements++ = call.elements_of(result);
    if (tensors == nullptr) return true;
    call.operands.assign(tensors, tensors + code.operands.size());
    call.results.assign(tensors + code.operands.size(), tensors + code.operands.size() + code.results.size());
    cuda::Runner runner(code);
    for (int time = 0; time < times; ++time) runner.run(call, {});
    return true;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return false;
  }
}
