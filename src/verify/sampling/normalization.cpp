// Normalisation over whole channels, whose statistics are gathered once, in double precision.
#include <cmath>

#include "verify/sampling/step.h"

namespace onnxfit {

std::optional<SampleStep> normalization_step(const Request& request) {
  const Node& node = request.node;
  if (!node.is("InstanceNormalization") && !node.is("GroupNormalization")) return std::nullopt;
  SampleStep step{.needs = {request.selection, whole(request.input_dims(1)), whole(request.input_dims(2))}};
  step.compute = [&node, &context = request.context, wanted = request.selection](std::vector<Array>& inputs) {
    const Dims dims = context.dims(node.input(0));
    const auto groups = node.get<int64_t>("num_groups", dims[1]);
    const auto& moments = context.moments(node.input(0), element_count(dims) / dims[0] / groups);
    const double epsilon = node.get<float>("epsilon", 1e-5F);
    Array result = Array::uninitialized(inputs[0].type, inputs[0].dims);
    const int64_t rows = wanted[0].size() * wanted[1].size();
    const int64_t length = result.size() / rows;
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t channel = wanted[1][row % wanted[1].size()];
      const auto [mean, variance] =
          moments[wanted[0][row / wanted[1].size()] * groups + channel * groups / dims[1]];
      const int64_t parameter = channel * inputs[1].size() / dims[1];  // one for each channel or each group
      const double gain = inputs[1].at(parameter) / std::sqrt(variance + epsilon);
      const double bias = inputs[2].at(parameter);
      for (int64_t i = row * length; i < (row + 1) * length; ++i)
        result.set(i, (inputs[0].at(i) - mean) * gain + bias);
    }
    return result;
  };
  return step;
}

}  // namespace onnxfit
