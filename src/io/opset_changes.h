// What each opset changed in an operator's form or meaning, and how a node follows.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "io/upgrade_site.h"

namespace onnxfit {

struct OpsetChange {
  int opset;
  std::vector<std::string_view> ops;
  void (*follow)(UpgradeSite&);
};

// In the order of their opsets, up to 23. New types, and new attributes whose default is what the operator
// did before, are not listed.
std::span<const OpsetChange> opset_changes();

}  // namespace onnxfit
