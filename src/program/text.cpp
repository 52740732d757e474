// A program as JSON.
#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <span>
#include <stdexcept>

#include "program/program.h"

namespace onnxfit::program {
namespace {

using Json = nlohmann::json;

constexpr int kFormat = 1;
constexpr size_t kMaxBytes = 1 << 20;
constexpr int kMaxNesting = 8;

}  // namespace

// The library finds these by their arguments' namespace.
// NOLINTBEGIN(misc-use-internal-linkage)
void to_json(Json& json, Type type) { json = static_cast<int>(type); }

void from_json(const Json& json, Type& type) {
  if (!is_type(json.get<int64_t>())) throw std::invalid_argument("the node's program has an unknown type");
  type = static_cast<Type>(json.get<int>());
}

void to_json(Json& json, const Step& step) {
  const OpInfo& info = info_of(step.op);
  json = Json::array({info.name});
  if (info.has_number) json.push_back(step.number);
  for (const Id operand : std::span(step.operands).first(info.operands)) json.push_back(operand);
}

void from_json(const Json& json, Step& step) {
  const auto* info = std::ranges::find(kOps, json.at(0).get<std::string>(), &OpInfo::name);
  if (info == kOps.end()) throw std::invalid_argument("the node's program has an unknown step");
  step.op = static_cast<Op>(info - kOps.begin());
  size_t next = 1;
  if (info->has_number) json.at(next++).get_to(step.number);
  for (Id& operand : std::span(step.operands).first(info->operands)) json.at(next++).get_to(operand);
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Operand, type, elements)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Result, type, shape)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Region, rows, columns, values, results_by_row)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Attention::View, operand, offset, batch, head, row)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Attention, views, batch, heads, kv_heads, queries, keys, qk_size, v_size,
                                   scale, bias, keep, fill, blind, causal)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Product, rows, depth, columns, activation)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Program, steps, usual_sizes, operands, results)
// NOLINTEND(misc-use-internal-linkage)

std::string to_text(const Program& program) {
  constexpr std::array kJobs = {"region", "attention", "product"};
  Json json = program;
  json["format"] = kFormat;
  std::visit([&](const auto& job) { json[kJobs.at(program.job.index())] = job; }, program.job);
  return json.dump();
}

Program parse(std::string_view text) {
  if (text.size() > kMaxBytes) throw std::invalid_argument("the node's program is over 1 MiB");
  const auto shallow = [](int depth, Json::parse_event_t, Json&) {
    if (depth > kMaxNesting) throw std::invalid_argument("the node's program nests too deep");
    return true;
  };
  try {
    const Json json = Json::parse(text, shallow);
    if (json.at("format") != kFormat) {
      throw std::invalid_argument(
          fmt::format("the node's program has format {}, but this onnxfit knows {}; upgrade it",
                      json.at("format").dump(), kFormat));
    }
    auto program = json.get<Program>();
    if (json.contains("attention")) {
      program.job = json.at("attention").get<Attention>();
    } else if (json.contains("product")) {
      program.job = json.at("product").get<Product>();
    } else {
      program.job = json.at("region").get<Region>();
    }
    traits_of(program);
    return program;
  } catch (const Json::exception& error) {
    throw std::invalid_argument(fmt::format("the node's program cannot be read: {}", error.what()));
  }
}

}  // namespace onnxfit::program
