#include "analysis/dimensions.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "analysis/input_symbols.h"

namespace onnxfit {
namespace {

using Dims = std::vector<Declaration::Dim>;

// Some exporters write a dynamic dimension as 0.
bool is_dynamic(const Declaration::Dim& dim) { return dim.size <= 0; }

const Dims* declared_dims(const Value& input) {
  return input.declaration && input.declaration->dims ? &*input.declaration->dims : nullptr;
}

std::string place_of(const Value& input, int axis) { return fmt::format("{}.shape[{}]", input.name, axis); }

void add_once(std::vector<std::string>& names, const std::string& name) {
  if (std::ranges::count(names, name) == 0) names.push_back(name);
}

void check_names(const Graph& graph, NamedRanges dimensions) {
  std::vector<std::string> names;
  for (const Value* input : graph.inputs) {
    const Dims* dims = input->initializer ? nullptr : declared_dims(*input);
    for (int axis = 0; dims != nullptr && axis < std::ssize(*dims); ++axis) {
      if (!is_dynamic((*dims)[axis])) continue;
      add_once(names, dimension_name(*input, axis));
      dimensions.erase(dimension_name(*input, axis));
      dimensions.erase(place_of(*input, axis));
    }
  }
  if (dimensions.empty()) return;
  const std::string& name = dimensions.begin()->first;
  if (names.empty())
    throw InputError("--dim names '{}', but the model's inputs have no dynamic dimension; drop the flag",
                     name);
  throw InputError(
      "--dim names '{}', but the dynamic dimensions of the model's inputs are '{}'; use those names", name,
      fmt::join(names, "', '"));
}

void add_entry(Profile& profile, const std::string& input, const std::vector<NamedRange>& axes) {
  for (int axis = 0; const NamedRange& range : axes) {
    profile.min[input].push_back(range.min.value_or(range.opt));
    profile.opt[input].push_back(range.opt);
    profile.max[input].push_back(range.max);
    if (range.min) profile.closed_below.emplace(input, axis);
    if (!range.min) profile.open_below.insert(input);
    ++axis;
  }
}

}  // namespace

std::string dimension_name(const Value& input, int axis) {
  const Dims* dims = declared_dims(input);
  const std::string name = dims != nullptr ? dims->at(axis).name : "";
  // The question mark is what some converters call every dynamic dimension.
  return name.empty() || name == "?" ? place_of(input, axis) : name;
}

Profile with_dimensions(const Graph& graph, Profile profile, const NamedRanges& dimensions,
                        const InputShapes& sample) {
  check_names(graph, dimensions);
  const InputShapes listed = profile.max;
  bool is_all_named = listed.empty();
  profile.open_dimensions.clear();
  for (const Value* input : graph.inputs) {
    if (input->initializer || profile_entry(listed, input->name) != nullptr) continue;
    const auto array = sample.find(input->name);
    const bool is_sampled = array != sample.end();
    const Dims* declared = declared_dims(*input);
    const Dims dims = declared != nullptr ? *declared : Dims(is_sampled ? array->second.size() : 0);
    if (is_sampled && array->second.size() != dims.size()) {
      throw InputError(
          "the input '{}' has {} dimensions, but its array has {} ({}); give an array of that rank",
          input->name, dims.size(), array->second.size(), fmt::join(array->second, "x"));
    }
    std::vector<NamedRange> axes;
    for (int axis = 0; axis < std::ssize(dims); ++axis) {
      const int64_t size = is_sampled ? array->second[axis] : dims[axis].size;
      auto named = dimensions.find(place_of(*input, axis));
      if (named == dimensions.end()) named = dimensions.find(dimension_name(*input, axis));
      if (!is_dynamic(dims[axis])) {
        axes.push_back({size, size, size});
      } else if (named != dimensions.end()) {
        axes.push_back(named->second);
      } else if (is_sampled) {
        axes.push_back({std::nullopt, size, size});
        is_all_named = false;
      } else if (size < 0) {
        add_once(profile.open_dimensions, dimension_name(*input, axis));
      }
    }
    if (axes.size() == dims.size() && std::ranges::any_of(dims, is_dynamic))
      add_entry(profile, input->name, axes);
  }
  profile.dimensions = is_all_named ? dimensions : NamedRanges();
  return profile;
}

}  // namespace onnxfit
