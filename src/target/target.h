// What a runtime accepts and does well, as data.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "target/runtime_model.h"

namespace onnxfit {

// A fused attention operator, and the cases in which it really avoids the scores.
struct FusedAttention {
  static constexpr int kOpsetOfStandard = 23;
  enum class Form { kMultiHeadAttention, kStandard, kOnnxfit };  // com.microsoft, opset 23, ours
  Form form = Form::kMultiHeadAttention;
  std::vector<DataType> types;
  int64_t head_size_multiple = 1;
  int64_t max_head_size = 0;
  int64_t max_batch = 0;
  int64_t max_heads = 1024;  // what ONNX Runtime's CUDA kernels take
  int64_t min_length = 1;    // of the longer sequence, at the largest shape
  bool unequal_head_sizes = false;
  bool causal = false;
  bool masks = false;
  int64_t masked_length_multiple = 1;  // with a mask, it avoids the scores only for such numbers of queries
  bool widens = false;                 // it has a kernel only for float32, so the other types are cast
  bool faster = false;                 // than the plain operators, so it is used even where they fit
};

// What a parser demands of one operator. A bound of 0 is no bound.
struct OperatorRule {
  int max_opset = 0;  // later opsets changed its meaning
  int max_inputs = 0;
  int max_outputs = 0;
  int min_rank = 0;  // of the first input, like the next two
  int max_rank = 0;
  std::vector<DataType> refused_types;
  std::vector<int> constant_inputs;
  std::map<std::string, std::array<int64_t, 2>> input_ranges;        // by index: of a constant's elements
  std::map<std::string, std::vector<std::string>> attribute_values;  // the only ones allowed, as text
  std::map<std::string, std::string> refused_attribute_characters;
};

// What one version of TensorRT loads, and how its trtexec is called.
struct TensorRt {
  bool local_functions = false;
  std::vector<DataType> types;
  std::map<std::string, OperatorRule> operators;
  std::string float16_flag;  // keeps a float16 file in float16
  std::string plugin_flag;   // empty if a plugin cannot replace a local function
};

// The standard operators for which a provider has no kernel. They run on the host, between copies.
struct DeviceGaps {
  std::vector<std::string> absent;
  std::map<std::string, int> max_opset;
  std::map<std::string, std::vector<std::string>>
      types;  // by type: the operators that lack it, but have float32
};

struct Target {
  // What the kernel library does besides attention with a stored mask.
  enum class Generated { kMasks, kRegions, kProducts };
  // What is spelled as ONNX Runtime's CUDA provider runs it fastest.
  enum class Fused { kRmsNorm, kRotary, kGelu, kBias, kPad, kRepeats };

  std::string name;
  int64_t max_elements = 0;                           // of any computed tensor
  std::map<std::string, int64_t> max_elements_by_op;  // replaces max_elements for these operators' results
  bool limits_inputs = false;                         // the model's inputs must keep max_elements too
  int64_t max_bytes = 0;                              // of any tensor, weight or workspace; 0 for any
  int64_t max_memory = 0;                             // the default budget, and the largest; 0 for none
  std::map<std::string, int> max_operands;            // the inputs or outputs that one kernel can bind
  int max_rank = 0;
  int64_t max_stretch_bytes = 0;          // of the weights between two operators of other domains; 0 for any
  std::vector<FusedAttention> attention;  // in order of preference
  std::vector<FusedAttention> attention_on_request;  // used only with --attention-operator
  std::vector<DataType> channels_last;     // the types for which ONNX Runtime's CUDA operators are used
  std::vector<int64_t> gated_gelu_widths;  // those that its BiasSplitGelu takes
  std::vector<Generated> generated;
  std::vector<Fused> fused;
  DeviceGaps device_gaps;
  int64_t loops_from_nodes = 0;  // tiles become a Loop where that saves this many nodes; 0 for never
  int max_loop_opset = 0;        // the newest at which every release has a Loop on the device; 0 for any
  bool sequences = false;        // under a budget, Loops collect their results in them
  bool spares_memory = false;    // without a budget, a little time is spent to save much of it
  RuntimeModel runtime;
  std::optional<TensorRt> tensorrt;  // empty if any valid model loads

  int64_t element_limit(const std::string& op) const {
    const auto found = max_elements_by_op.find(op);
    return found == max_elements_by_op.end() ? max_elements : found->second;
  }
  bool generates(Generated kind) const { return std::ranges::count(generated, kind) > 0; }
  bool fuses(Fused form) const { return std::ranges::count(fused, form) > 0; }
  bool has_loops(int opset) const {
    return loops_from_nodes > 0 && !runtime.orders_by_data &&
           (max_loop_opset == 0 || opset <= max_loop_opset);
  }
  // Control flow that reads a sequence can keep the runtime from making one.
  bool may_avoid_pattern(int opset) const { return runtime.memory_pattern && has_loops(opset); }
};

// The target and what the user asked for on top of it.
struct Limits {
  Target target;
  std::optional<int64_t> max_elements;  // replaces the target's
  std::optional<int64_t> max_bytes;     // likewise
  std::optional<int64_t> memory;        // all that the runtime takes, with weights, inputs and outputs
  bool least_memory = false;            // the budget is the least that any plan keeps

  bool has_budget() const { return memory || least_memory; }

  // The most of a budget that the target can use.
  std::optional<int64_t> usable(std::optional<int64_t> budget) const;

  // A limit on bytes is one on the elements of each type, and the rest of the compiler sees only that.
  // Each of these is kUnbounded if there is none.
  int64_t byte_limit() const;
  int64_t buffer_limit(DataType type) const;  // in elements; the only one for weights and workspaces

  // For a result of this operator, or with "" of one that has no limit of its own.
  int64_t element_limit(const std::string& op, DataType type) const {
    return std::min(max_elements.value_or(target.element_limit(op)), buffer_limit(type));
  }
  int64_t element_limit(const Value& value) const {
    return element_limit(value.producer != nullptr ? value.producer->op : "", value.type());
  }

  // As the runtime holds them.
  int64_t held_bytes(DataType type, int64_t elements) const;
  // "128 MiB" or "1,000 elements", by which limit it is.
  std::string describe(DataType type, int64_t limit) const;
  // "300 MiB, over the limit of 128 MiB", or the same in elements.
  std::string describe_excess(DataType type, int64_t elements, int64_t limit) const;
};

}  // namespace onnxfit
