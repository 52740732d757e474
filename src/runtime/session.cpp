#include "runtime/session.h"

#include <onnxruntime_cxx_api.h>

#include <chrono>
#include <future>

#include "io/write.h"
#include "runtime/host_memory.h"
#include "runtime/libraries.h"
#include "support/arithmetic.h"
#include "support/system.h"

namespace onnxfit {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr uint32_t kApiVersion = 23;  // the first that reports an arena's peak

struct Environment : OrtAllocator {
  explicit Environment(std::string loaded_version)
      : OrtAllocator{},
        release(std::move(loaded_version)),
        env(Ort::ThreadingOptions().SetGlobalSpinControl(0), ORT_LOGGING_LEVEL_FATAL, "onnxfit"),
        host(Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault)) {
    version = kApiVersion;
    // ONNX Runtime turns what its allocators throw into the run's status.
    Alloc = Reserve = [](OrtAllocator*, size_t size) {
      try {
        return allocate_metered(static_cast<int64_t>(size));
      } catch (const OutOfMemory&) {
        os::rethrow_to_library();
      }
    };
    Free = [](OrtAllocator*, void* block) { free_metered(block); };
    Info = [](const OrtAllocator* self) -> const OrtMemoryInfo* {
      return static_cast<const Environment*>(self)->host;
    };
    env.DisableTelemetryEvents();
    Ort::ThrowOnError(Ort::GetApi().RegisterAllocator(env, this));
  }

  std::string release;
  Ort::Env env;
  Ort::MemoryInfo host;
};

Environment* load(const fs::path& path) {
  constexpr std::string_view kAdvice =
      "run `pip install -U onnxruntime`, or name its library with --onnxruntime";
  // Some releases look their telemetry host up before the events can be turned off.
  if (!os::variable("ORT_DISABLE_TELEMETRY")) os::set_variable("ORT_DISABLE_TELEMETRY", "1");
  void* entry = nullptr;
  try {
    entry = os::symbol_in(path, "OrtGetApiBase");
  } catch (const std::runtime_error& error) {
    throw InputError("cannot load ONNX Runtime ({}); {}", error.what(), kAdvice);
  }
  const OrtApiBase* base = reinterpret_cast<decltype(&OrtGetApiBase)>(entry)();
  const OrtApi* api = base->GetApi(kApiVersion);
  if (api == nullptr) {
    throw InputError("'{}' is ONNX Runtime {}, older than 1.{}; {}", path.string(), base->GetVersionString(),
                     kApiVersion, kAdvice);
  }
  Ort::InitApi(api);
  return new Environment(base->GetVersionString());
}

// Never destroyed: at exit, CUDA may be gone before it.
Environment& environment(const fs::path& library) {
  static Environment* const kLoaded = load(onnxruntime_library(library));
  return *kLoaded;
}

template <typename Body>
auto translating_errors(const Body& body) {
  const int64_t refusals = MemoryCap::refusals();
  try {
    return body();
  } catch (const Ort::Exception& error) {
    const std::string message = error.what();
    const auto says = [&](std::string_view words) { return message.find(words) != std::string::npos; };
    if (MemoryCap::refusals() != refusals || says("Failed to allocate memory") ||
        says("Available memory of") || says("out of memory") || says("bad_alloc")) {
      throw OutOfMemory(message);
    }
    throw RunFailed(message);
  }
}

void add_cuda(Ort::SessionOptions& options, const Session::Options& wanted) {
  std::unordered_map<std::string, std::string> settings = {{"use_tf32", wanted.checking ? "0" : "1"}};
  if (wanted.device_limit) settings["gpu_mem_limit"] = std::to_string(*wanted.device_limit);
  if (wanted.checking) {
    settings["cudnn_conv_algo_search"] = "HEURISTIC";
    settings["gpu_mem_limit"] = std::to_string(MemoryCap::bytes_left());
  }
  Ort::CUDAProviderOptions cuda;
  cuda.Update(settings);
  options.AppendExecutionProvider_CUDA_V2(*cuda);
}

Ort::Session open(const fs::path& model, const Session::Options& wanted) {
  const Environment& shared = environment(wanted.runtime.library);
  return translating_errors([&] {
    Ort::SessionOptions options;
    options.SetLogSeverityLevel(ORT_LOGGING_LEVEL_FATAL);
    // Checking opens hundreds of sessions, which share one pool of threads.
    if (wanted.checking)
      options.DisableMemPattern().DisablePerSessionThreads().AddConfigEntry("session.use_env_allocators",
                                                                            "1");
    if (wanted.runtime.provider == Provider::kCuda) add_cuda(options, wanted);
    if (!wanted.optimizes) options.SetGraphOptimizationLevel(ORT_DISABLE_ALL);
    if (!wanted.host_arena) options.DisableCpuMemArena();
    if (!wanted.trace.empty()) options.EnableProfiling(fs::path(wanted.trace).c_str());
    if (const auto kernels = wanted.kernels ? kernels_library() : std::nullopt) {
      options.RegisterCustomOpsLibrary(kernels->c_str());
    }
    return Ort::Session(shared.env, model.c_str(), options);
  });
}

Ort::Value view_of(const Array& array, const Ort::MemoryInfo& host) {
  return Ort::Value::CreateTensor(host, array.data(), array.bytes(), array.dims.data(), array.dims.size(),
                                  static_cast<ONNXTensorElementDataType>(array.type));
}

Arrays adopt(const std::vector<std::string>& names, std::vector<Ort::Value> values) {
  Arrays arrays;
  for (size_t i = 0; i < names.size(); ++i) {
    if (values[i] == nullptr || !values[i].HasValue() || !values[i].IsTensor()) continue;
    const auto info = values[i].GetTensorTypeAndShapeInfo();
    const auto type = static_cast<DataType>(info.GetElementType());
    if (!Array::holds(type)) continue;
    const auto owner = std::make_shared<Ort::Value>(std::move(values[i]));
    arrays[names[i]] = {type, info.GetShape(), {owner, owner->GetTensorMutableRawData()}};
  }
  return arrays;
}

}  // namespace

std::string start_runtime(const Runtime& runtime) {
  const Environment& shared = environment(runtime.library);
  try {
    Ort::SessionOptions options;
    if (runtime.provider == Provider::kCuda) add_cuda(options, {});
  } catch (const Ort::Exception& error) {
    throw InputError("ONNX Runtime {} cannot use CUDA ({}); install onnxruntime-gpu, or use --provider cpu",
                     shared.release, error.what());
  }
  return shared.release;
}

int64_t device_bytes(const Runtime& runtime) {
  if (runtime.provider != Provider::kCuda) return kUnbounded;
  try {
    const auto initialize = reinterpret_cast<int (*)(unsigned)>(os::symbol_in(os::kCudaDriver, "cuInit"));
    const auto total =
        reinterpret_cast<int (*)(size_t*, int)>(os::symbol_in(os::kCudaDriver, "cuDeviceTotalMem_v2"));
    size_t bytes = 0;
    return initialize(0) == 0 && total(&bytes, 0) == 0 ? static_cast<int64_t>(bytes) : kUnbounded;
  } catch (const std::runtime_error&) {
    return kUnbounded;
  }
}

bool uses_kernels(const Model& model) { return model.opset("ai.onnxfit") != 0; }

class ScratchFolder {
 public:
  ScratchFolder() : path_(fs::temp_directory_path() / ("onnxfit-" + unique_word())) {
    if (std::error_code error; !fs::create_directory(path_, error)) {
      throw InputError("cannot make '{}': {}; set TMPDIR to a writable folder", path_.string(),
                       error.message());
    }
    fs::permissions(path_, fs::perms::owner_all);
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() { remove(); }
  void remove() const {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }
  fs::path operator/(const char* name) const { return path_ / name; }

 private:
  fs::path path_;
};

struct Session::State {
  Runtime runtime;
  std::unique_ptr<ScratchFolder> folder;  // Windows keeps a file for as long as the session maps it
  Ort::Session session;

  Ort::IoBinding bind(const Arrays& inputs, const Ort::MemoryInfo& outputs_in) {
    Ort::IoBinding binding(session);
    for (const auto& [name, array] : inputs) {
      binding.BindInput(name.c_str(), view_of(array, environment(runtime.library).host));
    }
    for (const std::string& name : session.GetOutputNames()) binding.BindOutput(name.c_str(), outputs_in);
    return binding;
  }
};

Session::Session(const fs::path& model, const Options& options)
    : state_(new State{options.runtime, nullptr, open(model, options)}) {}

Session::Session(const Model& model, const Options& options) {
  auto folder = std::make_unique<ScratchFolder>();
  const fs::path file = *folder / "model.onnx";
  write_model(model, file, {.external_data = true});
  state_ = std::make_unique<State>(State{options.runtime, std::move(folder), open(file, options)});
  state_->folder->remove();
}

Session::Session(Session&&) noexcept = default;
Session::~Session() = default;

Arrays Session::run(const Arrays& inputs, const Progress& progress) {
  return translating_errors([&] {
    const Ort::IoBinding binding = state_->bind(inputs, environment(state_->runtime.library).host);
    Ort::RunOptions options;
    auto running = std::async(std::launch::async, [&] { state_->session.Run(options, binding); });
    try {
      while (running.wait_for(100ms) != std::future_status::ready) progress("running", 0, 0);
    } catch (...) {
      options.SetTerminate();
      throw;
    }
    running.get();
    return adopt(binding.GetOutputNames(), binding.GetOutputValues());
  });
}

Session::Timing Session::time(const Arrays& inputs, int runs) {
  return translating_errors([&] {
    const bool cuda = state_->runtime.provider == Provider::kCuda;
    const Ort::MemoryInfo device(cuda ? "Cuda" : "Cpu", OrtArenaAllocator, 0, OrtMemTypeDefault);
    Timing timing;
    for (int run = 0; run <= runs; ++run) {
      Ort::IoBinding binding = state_->bind(inputs, device);
      binding.SynchronizeInputs();
      const auto start = std::chrono::steady_clock::now();
      state_->session.Run(Ort::RunOptions(), binding);
      binding.SynchronizeOutputs();
      const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
      (run > 0 ? timing.seconds.emplace_back() : timing.first_seconds) = taken.count();
      if (run == runs && !cuda) timing.outputs = adopt(binding.GetOutputNames(), binding.GetOutputValues());
    }
    if (cuda) {
      const Ort::KeyValuePairs statistics = Ort::Allocator(state_->session, device).GetStats();
      if (const char* peak = statistics.GetValue("TotalAllocated"))
        timing.device_peak_bytes = std::stoll(peak);
      if (const char* used = statistics.GetValue("MaxInUse")) timing.device_used_bytes = std::stoll(used);
      // On this thread, since each other one would get streams of its own.
      const Ort::IoBinding binding = state_->bind(inputs, environment(state_->runtime.library).host);
      state_->session.Run(Ort::RunOptions(), binding);
      timing.outputs = adopt(binding.GetOutputNames(), binding.GetOutputValues());
    }
    return timing;
  });
}

}  // namespace onnxfit
