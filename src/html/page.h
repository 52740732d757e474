// One self-contained page, with no script, that shows where the memory goes.
#pragma once

#include "pipeline/pipeline.h"

namespace onnxfit {

std::string to_html(const InspectResult& result);
std::string to_html(const FitResult& result);

}  // namespace onnxfit
