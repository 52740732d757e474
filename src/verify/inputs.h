// What a model is fed: seeded values that it accepts, or the user's arrays.
#pragma once

#include "ir/graph.h"
#include "profile/profile.h"
#include "runtime/array.h"
#include "sym/ranges.h"

namespace onnxfit {

// The dimensions at `point`, unless they depend on data.
std::optional<Dims> dims_at(const Value& value, const Point& point);
// The contents at `point`, if the value is shape arithmetic.
std::optional<Dims> integers_at(const Value& value, const Point& point);

// Indices stay inside their tables, other integers and bools are padding masks or lengths, and reals are
// normal around a ramp, which gives each tile its own mean. Needs the model's facts.
Arrays generate_inputs(const Model& model, const Point& point);

// Gives the user's arrays the names of `values`; numpy's arr_0, arr_1 go by position. `what` is for errors.
Arrays match_names(const Arrays& given, const std::vector<const Value*>& values, std::string_view what);

// In the types that the model takes. Throws InputError if one is missing or would lose its meaning.
Arrays as_inputs_of(const Model& model, const Arrays& given);

// As a profile states them. Needs the model's facts.
InputShapes shapes_of(const Model& model, const Arrays& inputs);

}  // namespace onnxfit
