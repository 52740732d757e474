// What the passes hand on to each other.
#pragma once

#include "driver/fit.h"
#include "raise/spellings.h"
#include "rewrite/context.h"
#include "rewrite/namesakes.h"

namespace onnxfit {

class Compilation {
 public:
  Compilation(Model& model, const FitSettings& settings);

  Context context();
  std::vector<Graph*> graphs();
  // After nodes have been added whose facts the builder could only give roughly. Assumptions are kept.
  void infer_again();
  // Less what the last passes will add.
  Limits limits_before_guard() const;
  bool keeps_limits();

  Model& model;
  const FitSettings& settings;
  Domain domain;
  Journal journal;
  Spellings spellings;
  Namesakes namesakes;
  std::unordered_set<const Graph*> channels_first;  // whose norms are to be cut, which needs that layout
  bool fits;                                        // so that no value is worth a rewrite for its size
  bool is_converted = false;                        // to 16 bits
};

}  // namespace onnxfit
