// The bridge under python/onnxfit. It takes words and bytes, and gives back each report as text and as JSON.
#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <chrono>

#include "api/job.h"
#include "io/read.h"
#include "report/report.h"
#include "runtime/libraries.h"
#include "runtime/npz.h"
#include "verify/report.h"

namespace onnxfit {
namespace {

namespace nb = nanobind;
using Path = std::filesystem::path;
using Words = std::vector<std::string>;
using Flags = std::map<std::string, bool>;
using NumpyArrays = std::map<std::string, std::tuple<std::string, Dims, nb::bytes>>;

// Names in a model need not be valid UTF-8.
nb::object lenient(const std::string& text) {
  return nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
}

template <typename Error>
void add_exception(nb::module_& module, const char* name, nb::handle bases) {
  PyObject* type = PyErr_NewException(fmt::format("onnxfit.{}", name).c_str(), bases.ptr(), nullptr);
  module.attr(name) = nb::borrow(type);
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* payload) {
        try {
          std::rethrow_exception(thrown);
        } catch (const Error& error) {
          PyErr_SetObject(static_cast<PyObject*>(payload), lenient(error.what()).ptr());
        }
      },
      type);
}

// Not a std::exception, so that nothing takes it for a failure of its own.
struct Interrupted {
  nb::python_error error;
};

Progress stop_on_signal() {
  return [last = std::chrono::steady_clock::now()](std::string_view, int64_t, int64_t) mutable {
    const auto now = std::chrono::steady_clock::now();
    if (now - last < std::chrono::milliseconds(50)) return;
    last = now;
    const nb::gil_scoped_acquire lock;
    if (PyErr_CheckSignals() != 0) throw Interrupted();
  };
}

void to_standard_error(const std::string& text) {
  const nb::gil_scoped_acquire lock;
  nb::module_::import_("sys").attr("stderr").attr("write")(lenient(text));
}

template <typename Work>
nb::tuple report_of(const Work& work) {
  try {
    const auto [text, json] = [&] {
      const nb::gil_scoped_release unlocked;
      const auto result = work();
      return std::pair(to_text(result), to_json(result));
    }();
    return nb::make_tuple(lenient(text), json);
  } catch (Interrupted& interrupted) {
    throw std::move(interrupted.error);
  }
}

// A path, or a serialised model.
std::function<ModelFile()> loader_of(nb::handle model) {
  if (!nb::isinstance<nb::bytes>(model)) return [path = nb::cast<Path>(model)] { return load_model(path); };
  const auto bytes = nb::borrow<nb::bytes>(model);
  return
      [text = std::string_view(bytes.c_str(), bytes.size())] { return model_in_memory(std::string(text)); };
}

Arrays arrays_of(const NumpyArrays& given) {
  Arrays arrays;
  for (const auto& [name, fields] : given) {
    const auto& [descriptor, dims, bytes] = fields;
    const DataType type = numpy_type(descriptor);
    if (type == DataType::kUndefined)
      throw InputError("array '{}' has the dtype '{}', which is not a number or bool", name, descriptor);
    const Array& array = arrays[name] = Array::uninitialized(type, dims);
    std::copy_n(bytes.c_str(), std::min<size_t>(bytes.size(), array.bytes()), array.data());
  }
  return arrays;
}

// Those that `fit` and `split` share.
FitOptions options_of(const Flags& flags, const Words& keep_nodes, const Words& keep_ops) {
  FitOptions options{
      .kernels = flags.at("kernels"), .exact_only = flags.at("exact_only"), .progress = stop_on_signal()};
  if (flags.at("fp16") || flags.at("bf16")) {
    options.precision = {flags.at("fp16") ? DataType::kFloat16 : DataType::kBfloat16, flags.at("convert_io"),
                         keep_nodes, keep_ops};
  }
  return options;
}

void define(nb::module_& module) {
  add_exception<InputError>(module, "InputError", PyExc_ValueError);
  add_exception<std::filesystem::filesystem_error>(module, "_FileError", module.attr("InputError"));
  add_exception<DoesNotFit>(module, "DoesNotFit", PyExc_RuntimeError);

  using Word = std::optional<std::string>;
  using Lists = std::tuple<Words, Words, Words, Words>;
  nb::class_<Job>(module, "Job")
      .def("__init__", [](Job* job, const Lists& shapes, const Lists& named,
                          const std::tuple<Word, Word, Word, Word, Word, Word>& words, bool stream_weights) {
        const auto& [min, opt, max, run] = shapes;
        const auto& [dimensions, bounds, sliced, dropped] = named;
        const auto& [log, target, max_elements, max_bytes, memory, html] = words;
        new (job) Job{{min, opt, max, run}, log,    target, max_elements, max_bytes,     memory, html,
                      dimensions,           bounds, sliced, dropped,      stream_weights};
      });

  module.def("inspect", [](nb::handle model, const Job& job, const NumpyArrays& inputs) {
    const Arrays sample = arrays_of(inputs);
    if (const Path folder = nb::isinstance<nb::bytes>(model) ? Path() : nb::cast<Path>(model);
        is_folder(folder))
      return report_of([&] { return inspect_stages_job(folder, job, sample); });
    return report_of([&, load = loader_of(model)] { return inspect_job(load(), job, sample); });
  });
  module.def("fit", [](nb::handle model, const Path& output, const Job& job, const Flags& flags,
                       const Words& keep_nodes, const Words& keep_ops, const NumpyArrays& inputs,
                       const Words& dump_after, int64_t stop_after) {
    FitOptions options = options_of(flags, keep_nodes, keep_ops);
    options.attention_operator = flags.at("attention_operator");
    options.reuse_data = flags.at("reuse_data");
    options.external_data = flags.at("external_data");
    options.debugging = {dump_after, to_standard_error,
                         stop_after < 0 ? std::nullopt : std::optional(stop_after)};
    const Arrays sample = arrays_of(inputs);
    return report_of([&, load = loader_of(model)] { return fit_job(load(), output, job, options, sample); });
  });
  module.def(
      "split",
      [](nb::handle model, const Path& folder, const Job& job, const Flags& flags, const Words& keep_nodes,
         const Words& keep_ops, const NumpyArrays& inputs, std::optional<int64_t> devices) {
        const FitOptions options = options_of(flags, keep_nodes, keep_ops);
        const Arrays sample = arrays_of(inputs);
        return report_of([&, load = loader_of(model)] {
          return split_job(load(), folder, job, options, {devices, flags.at("triton")}, sample);
        });
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  module.def("manifest", [](const Path& folder) {
    const Manifest manifest = read_manifest(folder);
    std::vector<std::pair<std::string, bool>> stages;
    for (const StageSummary& stage : manifest.stages) stages.emplace_back(stage.file, stage.calls_kernels);
    return std::tuple(manifest.interface.inputs, manifest.interface.outputs, stages, manifest.provider);
  });
  module.def("verify", [](const Path& original, const Path& fitted, const Job& job, const NumpyArrays& inputs,
                          const NumpyArrays& expected, const std::string& provider) {
    const VerifySettings settings{.original = original,
                                  .fitted = fitted,
                                  .runtime = {parse_provider(provider)},
                                  .inputs = arrays_of(inputs),
                                  .expected = arrays_of(expected),
                                  .progress = stop_on_signal()};
    return report_of([&] { return verify_job(settings, job); });
  });
  module.def(
      "set_libraries",
      [](const std::optional<Path>& onnxruntime, const std::optional<Path>& kernels) {
        set_packaged_libraries({onnxruntime.value_or(""), kernels.value_or("")});
      },
      nb::arg().none(), nb::arg().none());
}

}  // namespace
}  // namespace onnxfit

NB_MODULE(_native, module) { onnxfit::define(module); }  // NOLINT(performance-unnecessary-value-param)
