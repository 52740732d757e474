// All that the compiler knows of an operator. Each family's file fills these in.
#pragma once

#include <initializer_list>
#include <map>
#include <string_view>
#include <vector>

#include "ops/builder.h"
#include "ops/infer.h"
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

// Gives an operand, broadcast to the rank of the node's result, with axis 1 moved to the end.
using MoveChannels = std::function<Value*(Value*)>;

struct Operator {
  enum Trait : unsigned {
    kNone = 0,
    kElementwise = 1U << 0U,
    kReshapes = 1U << 1U,    // the first result is the first operand's elements in the same order
    kContracts = 1U << 2U,   // a sum of products of its two operands, which its signature fully describes
    kRearranges = 1U << 3U,  // runtimes work on copies of its first operand and result, in another layout
    kOnlyCuda = 1U << 4U,    // ONNX Runtime has no kernel for it on a CPU
    kPrepared = 1U << 5U,    // runtimes choose a kernel and repack the weights for each such node
  };

  void (*infer)(Infer&) = nullptr;
  // Called only when every operand's and result's shape is known. By default nothing can be cut.
  Signature (*signature)(const Node&, Domain&) = nullptr;
  // Emits a tile along a map or normalised factor. By default the node is cloned.
  Values (*retile)(Tile&) = nullptr;
  Fold fold = {};
  unsigned traits = kNone;
  // Multiply-adds for each element of the first result, where they outweigh reading and writing.
  Expr (*work)(const Node&, Domain&) = nullptr;
  // The elements of the largest tensor that a runtime builds inside the operator, where that can be huge.
  Shape (*hidden)(const Node&) = nullptr;
  // The results in terms of simpler standard operators, or nothing if this node has no such form.
  // It is called whenever the first operand's rank is known, and may not rely on the profile unless the
  // operator hides a tensor.
  Values (*decompose)(const Node&, Builder&) = nullptr;
  std::vector<Selection> (*selections)(const Node&, Domain&) = nullptr;
  // Its one result with axis 1 moved to the end, or null if this node has no such form.
  Value* (*channels_last)(const Node&, Builder&, const MoveChannels&) = nullptr;
};

class Registry {
 public:
  void add(std::initializer_list<const char*> names, const Operator& op, const char* domain = "");
  const Operator* find(const Node& node) const;
  using Domains = std::map<std::string, std::map<std::string, Operator, std::less<>>, std::less<>>;
  const Domains& domains() const { return domains_; }

 private:
  Domains domains_;
};

inline constexpr const char* kMicrosoftDomain = "com.microsoft";
inline constexpr const char* kOnnxfitDomain = "ai.onnxfit";

struct OperatorName {
  std::string domain, op;
};

std::vector<OperatorName> registered_operators();
const Operator& operator_named(const OperatorName& name);

// An unknown operator has an empty description: nothing is inferred and nothing is cut.
const Operator& operator_of(const Node& node);
bool has_trait(const Node* node, Operator::Trait trait);
bool shapes_known(const Node& node);
Signature signature_of(const Node& node, Domain& domain);

// [batch, heads, queries, keys] of a node in onnxfit's domain.
Shape own_attention_scores(const Node& node);

void register_attention(Registry& registry);
void register_classical(Registry& registry);
void register_contractions(Registry& registry);
void register_convolutions(Registry& registry);
void register_elementwise(Registry& registry);
void register_generators(Registry& registry);
void register_indexing(Registry& registry);
void register_layouts(Registry& registry);
void register_normalizations(Registry& registry);
void register_quantization(Registry& registry);
void register_reductions(Registry& registry);
void register_resampling(Registry& registry);
void register_sequential(Registry& registry);
void register_slicing(Registry& registry);

}  // namespace onnxfit
