// Operators with subgraphs. analysis/inference.cpp follows those, so they need no rule of their own.
#include "ops/operator.h"

namespace onnxfit {

void register_control_flow(Registry& registry) {
  registry.add({"If(1->N) else_branch then_branch", "Loop(N->N) body",
                "Scan(N->N) body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes "
                "scan_output_directions"},
               {});
}

}  // namespace onnxfit
