// What ONNX Runtime calls when it loads the library.
#include "ort/runtime.h"

namespace onnxfit::kernels {
namespace {

constexpr std::array kProviders = {
    Provider::kCpu,
#ifdef ONNXFIT_CUDA
    Provider::kCuda,
#endif
};

// Sessions point into this for as long as the library is loaded.
struct Registry {
  std::vector<const OrtCustomOp*> operators;
  Ort::CustomOpDomain domain{"ai.onnxfit"};

  Registry() {
    for (const Provider provider : kProviders) {
      for (const auto family : {attention_operators, fused_operators, streaming_operators}) {
        for (const OrtCustomOp* op : family(provider)) domain.Add(operators.emplace_back(op));
      }
    }
  }
};

}  // namespace
}  // namespace onnxfit::kernels

extern "C" [[gnu::visibility("default")]] OrtStatus* RegisterCustomOps(OrtSessionOptions* options,
                                                                       const OrtApiBase* base) {
  using namespace onnxfit::kernels;
  const OrtApi* api = base->GetApi(kApiVersion);
  if (api == nullptr) {
    const std::string message =
        std::string("onnxfit's kernels need ONNX Runtime 1.23 or later, but this is ") +
        base->GetVersionString() +
        "; upgrade it, or run the model without the library, and it uses its fallback";
    return base->GetApi(1)->CreateStatus(ORT_FAIL, message.c_str());
  }
  Ort::InitApi(api);
  return status_of([&] {
    // Never destroyed: at exit the runtime that would release the domain may be gone already.
    static const Registry* const kRegistry = new Registry;
    Ort::ThrowOnError(api->AddCustomOpDomain(options, kRegistry->domain));
  });
}
