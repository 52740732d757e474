// How part of one node's result follows from parts of its inputs.
//
// This is a second opinion, so it shares nothing with the tiler's rules in src/ops. It rewrites no node:
// the arithmetic is the original's own, run by ONNX Runtime on compacted inputs.
#pragma once

#include <functional>
#include <optional>
#include <stdexcept>

#include "ir/graph.h"
#include "verify/sampling/selection.h"

namespace onnxfit {

class CannotSample : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct Moments {
  double mean, variance;
};

// What a step may ask of the evaluator.
class StepContext {
 public:
  virtual ~StepContext() = default;
  virtual Dims dims(const Value* value) = 0;
  virtual Array small_value(const Value* value) = 0;
  // Of each run of `length` consecutive elements.
  virtual const std::vector<Moments>& moments(const Value* value, int64_t length) = 0;
  // `inputs` has an entry for each of the node's.
  virtual Array run(const Value* result, const std::vector<Array>& inputs) = 0;
};

struct Request {
  const Node& node;
  const Value* result;
  const Picks& selection;  // sets, none of them empty
  const Picks& reduced;    // part of an earlier SampleStep::reduced; empty for all of it
  StepContext& context;

  Dims input_dims(size_t index) const { return context.dims(node.input(index)); }
  // An input's contents, or else an attribute's. Huge numbers are clamped.
  Dims integers(size_t index, std::string_view attribute, const Dims& otherwise = {}) const;
};

struct SampleStep {
  enum class Merge { kNone, kSum, kMean, kMax, kMin, kHypot };

  // For each input, the indices to read, in any order and with repeats. Empty if it is not read.
  std::vector<std::optional<Picks>> needs;
  std::function<Array(std::vector<Array>& inputs)> compute;
  int64_t scratch = 0;  // the elements that it computes, if more than those asked for
  // The axes that it reduces over, if the results of their parts can be merged.
  Picks reduced = {};
  Merge merge = Merge::kNone;
};

inline size_t axis_of(int64_t axis, size_t rank) { return axis < 0 ? axis + rank : axis; }

// Each is empty for operators of another family.
std::optional<SampleStep> movement_step(const Request& request);
std::optional<SampleStep> window_step(const Request& request);
std::optional<SampleStep> normalization_step(const Request& request);
// Takes any operator; of an unknown one it needs every input whole.
SampleStep labelled_step(const Request& request);

}  // namespace onnxfit
