// All that the compiler knows of an operator. Each family's file fills these in.
#pragma once

#include <initializer_list>
#include <map>
#include <string_view>
#include <vector>

#include "ir/workspace.h"
#include "ops/builder.h"
#include "ops/coverage.h"
#include "ops/evaluation.h"
#include "ops/infer.h"
#include "ops/magnitude.h"
#include "ops/signature.h"

namespace onnxfit {

// One tile of a node, as it is being emitted.
struct Tile {
  const Node& node;
  const Factor& factor;
  Builder& build;
  Values inputs;  // tiles of the operands that the factor runs through; the others whole
  Expr offset;    // along the factor: of the results when it is a map, and of the operands in a fold
  Expr length;
  std::vector<Shape> shapes = {};  // of the results' tiles; empty in a fold
  Values statistics = {};          // for a normalised factor: what `finish` returned
  // A vector [0] that comes after the tile before. What is made from `offset` alone must wait for it.
  Value* token = nullptr;
  Values state = {};  // for a factor that carries one: the other results of the tile before

  // The node itself, on `inputs`.
  Values clone() const { return build.clone(node, inputs, shapes); }
};

// What fills one value of a fold's state while nothing has been folded.
struct Neutral {
  DataType type;
  double value;
};

// Combines tiles along a reduced or normalised factor. They come in order, and cover it exactly once.
struct Fold {
  // Returns the new state. The state is empty before the first tile, which is never empty.
  Values (*step)(const Tile& tile, const Values& state) = nullptr;
  // Returns the node's results, or its statistics.
  Values (*finish)(const Node& node, Builder& build, const Values& state) = nullptr;
  // A state from which the first tile can be folded like any other, as a Loop needs. Empty if there is none.
  std::vector<Neutral> (*neutral)(const Node& node) = nullptr;
  bool accepts_empty = false;  // else it gets a stand-in for an empty tile, and the new state is discarded
  bool exact = false;          // the order of the tiles does not change the rounding
};

// A range of one axis of a node's first operand, outside which the node reads nothing.
struct Selection {
  int axis;
  Expr start, length;
  std::function<Value*(Builder&, Value* range)> finish;  // gives the node's result
};

// What a node takes of one axis of its first operand.
struct Stretch {
  Expr start, length;
  int64_t step = 1;
};

// Gives an operand, broadcast to the rank of the node's result, with axis 1 moved to the end.
using MoveChannels = std::function<Value*(Value*)>;

struct Operator {
  enum Trait : unsigned {
    kNone = 0,
    kElementwise = 1U << 0U,
    kReshapes = 1U << 1U,      // the first result is the first operand's elements in the same order
    kContracts = 1U << 2U,     // a sum of products of its two operands, which its signature fully describes
    kRearranges = 1U << 3U,    // runtimes work on copies of its first operand and result, in another layout
    kOnlyCuda = 1U << 4U,      // ONNX Runtime has no kernel for it on a CPU
    kPrepared = 1U << 5U,      // runtimes choose a kernel and repack the weights for each such node
    kMoves = 1U << 6U,         // its results are elements of its operands
    kRepeats = 1U << 7U,       // it broadcasts its first operand
    kPermutes = 1U << 8U,      // it reorders the axes of its first operand, as its signature says
    kMeasures = 1U << 9U,      // it reads only its operand's shape
    kConverts = 1U << 10U,     // it changes only the type of its first operand
    kQuantizes = 1U << 11U,    // runtimes fuse it with the node that makes its operand
    kDequantizes = 1U << 12U,  // and this with the nodes that read its result
    kClamps = 1U << 13U,       // and this with a quantisation after it
    kTakesFp16 =
        1U << 14U,  // it takes float16 wherever it takes float32, though ONNX has no schema to say so
    kWantsFloat32 = 1U << 15U,      // some runtimes accumulate it in its own type
    kPicks = 1U << 16U,             // it takes the largest element of each window
    kOpensForTensorrt = 1U << 17U,  // other runtimes take its tiles as they are
    kFindsItsScale = 1U << 18U,     // it quantises its first operand by that one's range
    kScatters = 1U << 19U,          // its third operand goes into its first, where the second says
  };

  // What algebra may assume of it.
  enum class Arithmetic { kOther, kIdentity, kNegate, kAdd, kSubtract, kMultiply, kDivide, kSum, kMean };

  void (*infer)(Infer&) = nullptr;
  // Called only when every operand's and result's shape is known. By default nothing can be cut.
  Signature (*signature)(const Node&, Domain&) = nullptr;
  // Emits a tile along a map or normalised factor. By default the node is cloned.
  Values (*retile)(Tile&) = nullptr;
  Fold fold = {};
  unsigned traits = kNone;
  // Multiply-adds for each element of the first result, where they outweigh reading and writing.
  Expr (*work)(const Node&, Domain&) = nullptr;
  // What a runtime may build inside it. Called only when every shape is known.
  std::vector<Workspace> (*workspace)(const Node&) = nullptr;
  // The results in terms of simpler standard operators, or nothing if this node has no such form.
  // It is called whenever the first operand's rank is known, and only a form may rely on more.
  Values (*decompose)(const Node&, Builder&) = nullptr;
  // Its results in terms of one canonical form (ops/forms/forms.h), or nothing if this node has none.
  // Called only when every shape is known.
  Values (*raise)(const Node&, Builder&) = nullptr;

  // The results in terms of operators that can be cut in more ways, or nothing if this node has no such form.
  // Called only for a large node whose sizes are all known.
  Values (*open)(const Node&, Builder&) = nullptr;
  // For a factor that carries a state: the state before the first tile. `retile` gives the next one after its
  // first result, and the last one is the node's other results.
  Values (*first_state)(const Node&, Builder&) = nullptr;

  // What one result takes of each axis of the first operand; nothing if that depends on data.
  std::vector<Stretch> (*stretches)(const Node&, size_t output, Domain&) = nullptr;

  std::vector<Selection> (*selections)(const Node&, Domain&) = nullptr;
  // Its one result with axis 1 moved to the end, or null if this node has no such form.
  Value* (*channels_last)(const Node&, Builder&, const MoveChannels&) = nullptr;

  // Without this rule, nothing is known of the results and the node never loses precision.
  Magnitude (*magnitude)(const Estimate&) = nullptr;
  Sensitivity (*sensitivity)(const Node&, size_t input) = nullptr;

  Arithmetic arithmetic = Arithmetic::kOther;

  // One element of a result, for a generated kernel. Called only when every shape is known.
  Scalar (*element)(Evaluation&) = nullptr;
};

struct OperatorName {
  std::string domain, op;
};

class Registry {
 public:
  struct Entry {
    Coverage coverage;
    Operator op;
  };

  // Each text is a Coverage's.
  void add(std::initializer_list<std::string> texts, const Operator& op, const char* domain = "");
  const Entry* find(std::string_view domain, std::string_view op) const;
  std::vector<OperatorName> names() const;

 private:
  std::map<std::string, std::map<std::string, Entry, std::less<>>, std::less<>> domains_;
};

inline constexpr const char* kMicrosoftDomain = "com.microsoft";
inline constexpr const char* kOnnxfitDomain = "ai.onnxfit";

// An opaque node has an empty description: nothing is inferred, and it is never cut, fused or converted.
const Operator& operator_of(const Node& node);
// Why the node is opaque, continuing its name.
std::optional<std::string> why_opaque(const Node& node);

std::vector<OperatorName> registered_operators();
const Operator& operator_named(const OperatorName& name);
const Coverage& coverage_of(const OperatorName& name);

// Whether it has any of these traits.
bool has_trait(const Node* node, unsigned traits);
Operator::Arithmetic arithmetic_of(const Node* node);
bool shapes_known(const Node& node);
std::vector<Workspace> workspace_of(const Node& node);
// The scores inside fused attention, as a value of no graph.
Value scores_of(const Node& node);
Signature signature_of(const Node& node, Domain& domain);

// The workspace rule of a kernel that holds this many copies of its result.
template <size_t kCopies>
std::vector<Workspace> copies_of_result(const Node& node) {
  return {kCopies, {Workspace::Kind::kTemporary, node.output()->fact}};
}

// [batch, heads, queries, keys] of a node in onnxfit's domain.
Shape own_attention_scores(const Node& node);

void register_activations(Registry& registry);
void register_attention(Registry& registry);
void register_classical(Registry& registry);
void register_contractions(Registry& registry);
void register_control_flow(Registry& registry);
void register_convolutions(Registry& registry);
void register_elementwise(Registry& registry);
void register_experts(Registry& registry);
void register_forms(Registry& registry);
void register_fused(Registry& registry);
void register_generators(Registry& registry);
void register_grouped_attention(Registry& registry);
void register_indexing(Registry& registry);
void register_layouts(Registry& registry);
void register_multi_head_attention(Registry& registry);
void register_normalizations(Registry& registry);
void register_packed_weights(Registry& registry);
void register_quantization(Registry& registry);
void register_quantized_kernels(Registry& registry);
void register_recurrent(Registry& registry);
void register_reductions(Registry& registry);
void register_resampling(Registry& registry);
void register_rotary(Registry& registry);
void register_sequences(Registry& registry);
void register_sequential(Registry& registry);
void register_slicing(Registry& registry);
void register_softmax(Registry& registry);

}  // namespace onnxfit
