// Operators that only move elements.
#include <algorithm>
#include <set>

#include "support/arithmetic.h"
#include "verify/sampling/step.h"

namespace onnxfit {
namespace {

SampleStep moved_copy(Picks need) {
  return {{std::move(need)}, [](std::vector<Array>& inputs) { return inputs[0]; }};
}

// For each combination of `selection`, in row-major order, the sum of its indices times `strides`.
std::vector<int64_t> flat_indices(std::span<const AxisPicks> selection, std::span<const int64_t> strides) {
  std::vector<int64_t> flat = {0};
  for (size_t axis = 0; axis < selection.size(); ++axis) {
    std::vector<int64_t> longer;
    longer.reserve(flat.size() * selection[axis].size());
    for (const int64_t start : flat) {
      for (int64_t at = 0; at < selection[axis].size(); ++at)
        longer.push_back(start + selection[axis][at] * strides[axis]);
    }
    flat = std::move(longer);
  }
  return flat;
}

// The selection `wanted` of a tensor of the shape `to`, which is one of the shape `from` reshaped.
SampleStep reshape(const Dims& from, const Dims& to, const Picks& wanted) {
  struct Group {
    size_t first, end;  // of the axes of `from`
    AxisPicks flat;
  };
  std::vector<Group> groups;
  Picks need;
  for (size_t i = 0, o = 0; i < from.size() || o < to.size();) {
    const size_t first_in = i;
    const size_t first_out = o;
    int64_t in = i < from.size() ? from[i++] : 1;
    int64_t out = o < to.size() ? to[o++] : 1;
    while (in != out) in < out ? in *= from.at(i++) : out *= to.at(o++);
    const Dims in_dims(from.data() + first_in, from.data() + i);
    const Picks part(wanted.data() + first_out, wanted.data() + o);
    const bool all = size_of(part) == out;
    const AxisPicks flat =
        all ? AxisPicks::run(0, out)
        : part.size() == 1
            ? part[0]
            : AxisPicks(flat_indices(part, strides_of({to.data() + first_out, to.data() + o})));
    const Dims strides = strides_of(in_dims);
    for (size_t axis = 0; axis < in_dims.size(); ++axis) {
      const auto index = [&](int64_t at) { return at / strides[axis] % in_dims[axis]; };
      need.push_back(all ? AxisPicks::run(0, in_dims[axis]) : flat.map(index).as_set());
    }
    groups.push_back({first_in, i, flat});
  }
  return {{need}, [=](std::vector<Array>& inputs) {
            if (size_of(need) == size_of(wanted))
              return Array{inputs[0].type, dims_of(wanted), inputs[0].storage};
            const Dims strides = strides_of(inputs[0].dims);
            std::vector<AxisPicks> offsets;
            for (const Group& group : groups) {
              offsets.push_back(group.flat.map([&](int64_t flat) {
                int64_t offset = 0;
                for (size_t axis = group.end; axis-- > group.first; flat /= from[axis]) {
                  offset += need[axis].position_of(flat % from[axis]) * strides[axis];
                }
                return offset;
              }));
            }
            return gather(inputs[0], offsets, dims_of(wanted));
          }};
}

SampleStep slice(const Request& request) {
  const Dims dims = request.input_dims(0);
  const Dims starts = request.integers(1, "starts");
  const Dims axes = request.integers(3, "axes");
  const Dims steps = request.integers(4, "", Dims(starts.size(), 1));
  Picks need = request.selection;
  for (size_t i = 0; i < starts.size(); ++i) {
    const size_t axis = axes.empty() ? i : axis_of(axes[i], dims.size());
    const int64_t start =
        std::clamp<int64_t>(starts[i] < 0 ? starts[i] + dims[axis] : starts[i], 0, dims[axis] - 1);
    need[axis] = need[axis].map([&](int64_t index) { return start + index * steps[i]; });
  }
  return moved_copy(need);
}

SampleStep split(const Request& request) {
  Picks need = request.selection;
  const size_t axis = axis_of(request.node.get<int64_t>("axis"), need.size());
  int64_t start = 0;
  for (size_t i = 0; request.node.outputs[i] != request.result; ++i) {
    start += request.context.dims(request.node.outputs[i])[axis];
  }
  need[axis] = need[axis].map([&](int64_t index) { return start + index; });
  return moved_copy(need);
}

// Expand and Tile.
SampleStep repeat(const Request& request) {
  const Dims dims = request.input_dims(0);
  const size_t added = request.selection.size() - dims.size();
  Picks need;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    need.push_back(request.selection[added + axis].map([&](int64_t index) { return index % dims[axis]; }));
  }
  return {{need}, [wanted = dims_of(request.selection), added](std::vector<Array>& inputs) {
            const int64_t count = element_count({wanted.data(), added});
            const AxisPicks copies{Dims(count, 0)};
            return gather(inputs[0], {copies, AxisPicks::run(0, inputs[0].size())}, wanted);
          }};
}

SampleStep concat(const Request& request) {
  const size_t axis = axis_of(request.node.get<int64_t>("axis"), request.selection.size());
  const AxisPicks& wanted = request.selection[axis];
  const auto position = [&](int64_t index) {
    return std::clamp<int64_t>(wanted.position_of(index), 0, wanted.size());
  };
  SampleStep step;
  for (int64_t i = 0, start = 0; i < std::ssize(request.node.inputs); ++i) {
    const int64_t end = start + request.input_dims(i).at(axis);
    Picks need = request.selection;
    need[axis] = wanted.part(position(start), position(end) - position(start)).map([&](int64_t index) {
      return index - start;
    });
    step.needs.push_back(need[axis].size() > 0 ? std::optional(need) : std::nullopt);
    start = end;
  }
  step.compute = [axis](std::vector<Array>& inputs) {
    std::erase_if(inputs, [](const Array& input) { return !input.storage; });
    return concatenate(inputs, axis);
  };
  return step;
}

// Sets the elements whose indices in the whole tensor satisfy `chosen`.
Array overwrite(const Array& source, const Picks& selection, double value,
                const std::function<bool(const Dims&)>& chosen) {
  Array result = concatenate({source}, 0);
  Dims index(selection.size());
  for (int64_t flat = 0, count = result.size(); flat < count; ++flat) {
    int64_t rest = flat;
    for (size_t axis = index.size(); axis-- > 0; rest /= result.dims[axis]) {
      index[axis] = selection[axis][rest % result.dims[axis]];
    }
    if (chosen(index)) result.set(flat, value);
  }
  return result;
}

SampleStep pad(const Request& request) {
  const Node& node = request.node;
  const Dims dims = request.input_dims(0);
  const Dims pads = request.integers(1, "pads");
  const Dims axes = request.integers(3, "");
  const auto mode = node.get<std::string>("mode", "constant");
  Dims before(dims.size());
  for (size_t i = 0; i < pads.size() / 2; ++i)
    before[axes.empty() ? i : axis_of(axes[i], dims.size())] = pads[i];
  Picks need;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    const int64_t extent = dims[axis];
    need.push_back(request.selection[axis].map([&](int64_t index) {
      index -= before[axis];
      if (mode == "wrap") return index - floor_div(index, extent) * extent;
      if (mode == "reflect") index = extent - 1 - std::abs(extent - 1 - std::abs(index));
      return std::clamp<int64_t>(index, 0, extent - 1);
    }));
  }
  if (mode != "constant") return moved_copy(need);
  const double value =
      node.input(2) ? request.context.small_value(node.input(2)).at(0) : node.get<float>("value");
  return {{need}, [=, wanted = request.selection](std::vector<Array>& inputs) {
            return overwrite(inputs[0], wanted, value, [&](const Dims& index) {
              for (size_t axis = 0; axis < dims.size(); ++axis) {
                if (index[axis] < before[axis] || index[axis] >= before[axis] + dims[axis]) return true;
              }
              return false;
            });
          }};
}

SampleStep trilu(const Request& request) {
  const int64_t diagonal = request.integers(1, "", {0}).at(0);
  const bool upper = request.node.get<int64_t>("upper", 1) != 0;
  return {{request.selection}, [=, wanted = request.selection](std::vector<Array>& inputs) {
            return overwrite(inputs[0], wanted, 0, [&](const Dims& index) {
              const int64_t offset = index.back() - index[index.size() - 2];
              return upper ? offset < diagonal : offset > diagonal;
            });
          }};
}

}  // namespace

std::optional<SampleStep> movement_step(const Request& request) {
  static const std::set<std::string_view> kReshapes = {"Reshape", "Flatten", "Squeeze", "Unsqueeze",
                                                       "Identity"};
  static const std::map<std::string_view, SampleStep (*)(const Request&)> kRules = {
      {"Slice", slice},   {"Split", split}, {"Expand", repeat}, {"Tile", repeat},
      {"Concat", concat}, {"Pad", pad},     {"Trilu", trilu}};
  if (kReshapes.contains(request.node.op)) {
    return reshape(request.input_dims(0), request.context.dims(request.result), request.selection);
  }
  const auto rule = kRules.find(request.node.op);
  return rule == kRules.end() ? std::nullopt : std::optional(rule->second(request));
}

}  // namespace onnxfit
