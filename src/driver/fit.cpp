#include "driver/fit.h"

namespace onnxfit {

std::vector<RewriteRecord> fit_model(Model& model, const FitSettings& settings) {
  return settings.lower_precision ? settings.lower_precision(model) : std::vector<RewriteRecord>();
}

}  // namespace onnxfit
