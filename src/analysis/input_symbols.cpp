#include "analysis/input_symbols.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>

#include "ops/constant.h"

namespace onnxfit {
namespace {

struct Entry {
  const Integers& min;
  const Integers& opt;
  const Integers& max;
};

std::string symbol_name(const Value& input, const Declaration::Dim& dim, size_t axis) {
  const auto is_word = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; };
  const bool usable = !dim.name.empty() && std::ranges::all_of(dim.name, is_word) &&
                      std::isdigit(static_cast<unsigned char>(dim.name[0])) == 0;
  return usable ? dim.name : fmt::format("{}.shape[{}]", input.name, axis);
}

Expr add_symbol(Domain& domain, const std::string& name, Source source, const Entry& entry) {
  const int64_t least = entry.min.at(source.index);
  const int64_t usual = entry.opt.at(source.index);
  const int64_t most = entry.max.at(source.index);
  if (least < 0 || least > usual || usual > most) {
    throw InputError("axis {} of the input '{}' has min {}, opt {} and max {}; give 0 <= min <= opt <= max",
                     source.index, source.value->name, least, usual, most);
  }
  return domain.add_input_symbol(name, source, {least, most}, usual);
}

// As in trtexec, the numbers for a small static vector of integers are its values unless they are its shape.
bool carries_shape(const Declaration& declaration, const Entry& entry) {
  if (!declaration.dims || declaration.dims->size() > 1) return false;
  if (declaration.type != DataType::kInt64 && declaration.type != DataType::kInt32) return false;
  const bool scalar = declaration.dims->empty();
  const int64_t count = scalar ? 1 : declaration.dims->front().size;
  const bool is_its_shape = !scalar && entry.min == Integers{count} && entry.max == entry.min;
  return count == std::ssize(entry.max) && count <= kMaxKnownElements && !is_its_shape;
}

void bind_input(Value& input, const std::optional<Entry>& entry, Domain& domain) {
  const Declaration declaration = input.declaration.value_or(Declaration());
  input.fact = {declaration.type};
  if (!declaration.dims && !entry) return;
  const auto dims = declaration.dims.value_or(std::vector<Declaration::Dim>(entry ? entry->max.size() : 0));
  Shape& shape = input.fact.shape.emplace();
  if (entry && carries_shape(declaration, *entry)) {
    if (!dims.empty()) shape.emplace_back(dims.front().size);
    Contents& contents = input.fact.contents.emplace();
    for (int i = 0; i < std::ssize(entry->max); ++i) {
      contents.push_back({add_symbol(domain, fmt::format("{}[{}]", input.name, i),
                                     {Source::Kind::kElement, &input, i}, *entry)});
    }
    return;
  }
  if (entry && entry->max.size() != dims.size()) {
    throw InputError(
        "the input '{}' has {} dimensions, but the profile gives it {} ({}); give one number for each",
        input.name, dims.size(), entry->max.size(), fmt::join(entry->max, "x"));
  }
  for (int axis = 0; axis < std::ssize(dims); ++axis) {
    const Source source{Source::Kind::kDimension, &input, axis};
    // Some exporters write a dynamic dimension as 0.
    const int64_t fixed = dims[axis].size == 0 && entry && entry->max[axis] != 0 ? -1 : dims[axis].size;
    if (fixed >= 0 && entry && (entry->min.at(axis) != fixed || entry->max[axis] != fixed)) {
      throw InputError(
          "axis {} of the input '{}' is fixed at {} in the model, but the profile gives it {}; use {}, "
          "or export the model with that axis dynamic",
          axis, input.name, fixed, entry->max[axis] != fixed ? entry->max[axis] : entry->min[axis], fixed);
    }
    const std::string name = symbol_name(input, dims[axis], axis);
    shape.push_back(fixed >= 0 ? Expr(fixed)
                    : entry    ? add_symbol(domain, name, source, *entry)
                               : domain.add_input_symbol(name, source, {1, kUnbounded}, kUnbounded));
  }
}

}  // namespace

bool matches(std::string_view pattern, std::string_view name) {
  const size_t star = pattern.find('*');
  if (pattern == name || star == std::string_view::npos) return pattern == name;
  return name.size() + 1 >= pattern.size() && name.starts_with(pattern.substr(0, star)) &&
         name.ends_with(pattern.substr(star + 1));
}

const std::string* profile_entry(const InputShapes& shapes, const std::string& input) {
  auto found = shapes.find(input);
  if (found == shapes.end())
    found = std::ranges::find_if(shapes, [&](const auto& entry) { return matches(entry.first, input); });
  return found == shapes.end() ? nullptr : &found->first;
}

void bind_inputs(Graph& graph, const Profile& profile, Domain& domain) {
  std::vector<std::string> names;
  for (const Value* input : graph.inputs) {
    if (!input->initializer) names.push_back(input->name);
  }
  for (const auto& entry : profile.max) {
    if (std::ranges::none_of(graph.inputs,
                             [&](const Value* input) { return matches(entry.first, input->name); })) {
      throw InputError("the profile names the input '{}', but the model's inputs are '{}'; use those names",
                       entry.first, fmt::join(names, "', '"));
    }
  }
  for (Value* input : graph.inputs) {
    const std::string* key = profile_entry(profile.max, input->name);
    if (input->initializer && (key == nullptr || *key != input->name)) {
      // Callers may override it, so its contents are not known, and only its declaration fixes its shape.
      const Integers& dims = input->initializer->dims;
      const auto* declared =
          input->declaration && input->declaration->dims ? &*input->declaration->dims : nullptr;
      input->fact = {input->initializer->type, Shape(dims.begin(), dims.end())};
      for (int axis = 0; axis < std::ssize(dims); ++axis) {
        const Declaration::Dim dim =
            declared != nullptr && declared->size() == dims.size() ? (*declared)[axis] : Declaration::Dim();
        if (dim.size < 0)
          (*input->fact.shape)[axis] =
              add_symbol(domain, symbol_name(*input, dim, axis), {Source::Kind::kDimension, input, axis},
                         {dims, dims, dims});
      }
    } else if (key == nullptr) {
      bind_input(*input, std::nullopt, domain);
    } else {
      bind_input(*input, Entry{profile.min.at(*key), profile.opt.at(*key), profile.max.at(*key)}, domain);
    }
  }
}

}  // namespace onnxfit
