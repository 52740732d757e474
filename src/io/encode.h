// From the in-memory model to a serialised one.
#pragma once

#include <functional>
#include <optional>

#include "io/wire.h"
#include "ir/graph.h"

namespace onnxfit {

struct ExternalPlace {
  std::string location;
  int64_t offset = 0;
};

// Where a tensor's bytes are to be found, or nothing to put them in the model itself.
using PlaceWeight = std::function<std::optional<ExternalPlace>(const std::shared_ptr<const Bytes>&)>;

Rope encode_model(const Model& model, const PlaceWeight& place);

}  // namespace onnxfit
