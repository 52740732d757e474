// What a model needs, beside what its limits allow.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "ops/domain.h"
#include "profile/profile.h"
#include "target/conformance.h"
#include "target/target.h"

namespace onnxfit {

struct TensorSize {
  std::string name;
  std::string op;    // of its producer; or "input", or "weight"
  std::string node;  // the producer's name
  DataType type = DataType::kUndefined;
  std::string formula;         // "[batch, 8, height*width, height*width]"
  std::vector<int64_t> shape;  // each dimension's upper bound over the profile
  int64_t elements = 0;
  int64_t bytes = 0;
  int64_t limit = 0;  // on its elements, by either limit
  bool is_input = false, is_weight = false;
};

// Nodes that no rule covers, for one reason.
struct Opaque {
  std::string op, reason;
  std::string node;  // the first of them
  int64_t count = 0;
};

// A size that depends on data.
struct SizeBound {
  std::string name;
  int64_t most = 0;  // kUnbounded if nothing bounds it
  bool is_given = false;
};

struct Inspection {
  bool fits = false;                // nothing oversize, unknown or refused, and the runtime within the budget
  std::vector<TensorSize> tensors;  // every computed tensor of known size, largest first
  std::vector<TensorSize> oversize;            // those over their limit, weights too, largest first
  std::vector<std::string> unknown;            // computed tensors that nothing bounds
  std::vector<std::string> declared;           // those whose size is only the file's word
  std::vector<std::string> unprofiled_inputs;  // dynamic inputs that the profile leaves out
  std::vector<SizeBound> data_sizes;           // the bounded ones, and those that need a bound
  std::vector<TensorSize> outputs;             // of known size, largest first
  std::vector<Opaque> opaque;
  std::vector<Refusal> refusals;  // by the target's runtime
  int64_t weight_bytes = 0;
  int64_t interface_bytes = 0;  // of the inputs and outputs
  int64_t peak_bytes = 0;       // of the weights and the tensors that are alive
  int64_t runtime_bytes = 0;    // what the target's runtime takes, beyond an idle session
  std::string peak_node;
  std::vector<TensorSize> alive_at_peak;  // largest first
  std::vector<int64_t> live_bytes;        // for each node of the main graph, weights left out

  // How the needs change with one input dimension, while the others stay at their max.
  struct Growth {
    struct Sample {
      int64_t size, runtime_bytes, largest_elements;
    };
    std::string dimension;
    std::vector<Sample> samples;             // in rising order, from min to max
    std::optional<int64_t> largest_fitting;  // empty if even its min does not fit
  };
  std::vector<Growth> growth;
  // The largest shapes between min and max that fit unchanged, if the model does not fit and some do.
  std::optional<InputShapes> largest_fitting_shapes;
};

// These three go by the facts that the model has. The first two look only at tensors of known size.
std::vector<TensorSize> limited_tensors(Model& model, const Domain& domain, const Limits& limits);
// Leaves out the inputs, which no rewrite changes.
bool keeps_element_limits(Model& model, const Domain& domain, const Limits& limits);
bool has_unknown_sizes(Model& model, const Domain& domain);

// Each adds to the one before.
enum class Detail : uint8_t { kProfile, kLargestFitting, kGrowth };

// Infers the model's facts again; changes nothing else.
Inspection inspect_model(Model& model, const Profile& profile, const Limits& limits, Detail detail);

}  // namespace onnxfit
