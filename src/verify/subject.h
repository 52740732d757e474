// One of the models under test.
#pragma once

#include <set>

#include "profile/named.h"
#include "runtime/session.h"
#include "sym/ranges.h"

namespace onnxfit {

// The model as ONNX Runtime will run it: with onnxfit's kernels if they were built, or else their fallbacks.
// Of a folder, the stages joined.
Model read_as_run(const std::filesystem::path& path);

// Gives each stage of a folder in turn, with its inputs, to `run`. Returns the outputs of the whole.
using RunStage = std::function<Arrays(const std::filesystem::path& file, const Arrays& inputs)>;
Arrays run_stages(const std::filesystem::path& folder, Arrays inputs, const RunStage& run);

class Subject {
 public:
  enum class Fp16 { kAsProvided, kConfined };  // see verify/confine.h

  Subject(std::filesystem::path path, Runtime runtime, Progress progress, const OutputChanges& changes = {},
          Fp16 fp16 = Fp16::kAsProvided);

  Model& model() { return model_; }
  // Their names, before the changes.
  const std::vector<Value>& outputs_in_file() const { return outputs_in_file_; }
  // The operators that the provider lacks, which run in the form of standard ones.
  const std::set<std::string>& spelled_out() const { return spelled_out_; }

  // Infers the facts at these shapes. The next four members speak of the latest ones.
  void set_shapes(const InputShapes& shapes);
  const Point& point() const { return point_; }           // sizes that depend on data have no value in it
  const Point& bounds() const { return bounds_; }         // and here their largest
  int64_t needed_bytes() const { return needed_bytes_; }  // an estimate, with the weights
  int64_t largest_elements() const { return largest_elements_; }

  // Runs the file as it is, if the provider can. These throw RunFailed and OutOfMemory.
  Arrays run(const Arrays& inputs);
  Arrays run_unoptimized(const Arrays& inputs);
  // Runs only what these computed tensors need, and returns them.
  Arrays run_for(const std::vector<std::string>& names, const Arrays& inputs);

 private:
  Arrays run_in_memory(std::vector<Value*> outputs, const Arrays& inputs);

  std::filesystem::path path_;
  Model model_;
  Session::Options options_;
  Progress progress_;
  Fp16 fp16_;
  bool has_changed_outputs_;
  std::vector<Value> outputs_in_file_;
  std::set<std::string> spelled_out_;
  Point point_, bounds_;
  int64_t needed_bytes_ = 0;
  int64_t largest_elements_ = 0;
};

}  // namespace onnxfit
