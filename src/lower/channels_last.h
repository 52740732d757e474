// Runs convolutions with the channels as the last axis, which is how tensor cores read them, and keeps the
// nodes between them that way. Each gets Transposes around it, which then mostly cancel.
#pragma once

#include <vector>

#include "ops/operator.h"
#include "rewrite/context.h"

namespace onnxfit {

void move_channels_last(const Context& context, Graph& graph, const std::vector<DataType>& types);

// `original` again, from its twin with the channels last. The twin is named after it.
Value* from_channels_last(Builder& build, const Value& original, Value* twin);

// Adds the tensors that such twins stand for, so that the model can be compared with its original.
void restore_channels_first(Model& model, Domain& domain);

}  // namespace onnxfit
