#include <nlohmann/json.hpp>

#include "report/report.h"
#include "support/arithmetic.h"

namespace onnxfit {
namespace {

using Json = nlohmann::ordered_json;

// Names in a model need not be valid UTF-8.
std::string dump(const Json& json) { return json.dump(2, ' ', false, Json::error_handler_t::replace); }

Json tensors_json(const std::vector<TensorSize>& tensors) {
  Json list = Json::array();
  for (const TensorSize& tensor : tensors) {
    list.push_back({{"name", tensor.name},
                    {"op", tensor.op},
                    {"node", tensor.node},
                    {"type", to_string(tensor.type)},
                    {"shape", tensor.shape},
                    {"formula", tensor.formula},
                    {"elements", tensor.elements},
                    {"bytes", tensor.bytes},
                    {"limit", tensor.limit}});
  }
  return list;
}

template <typename Entry>
Json reasons_json(const std::vector<Entry>& entries) {
  Json list = Json::array();
  for (const Entry& entry : entries)
    list.push_back(
        {{"op", entry.op}, {"reason", entry.reason}, {"node", entry.node}, {"count", entry.count}});
  return list;
}

Json sizes_json(const std::vector<SizeBound>& sizes) {
  Json list = Json::array();
  for (const SizeBound& size : sizes)
    list.push_back({{"name", size.name},
                    {"most", size.most == kUnbounded ? Json() : Json(size.most)},
                    {"given", size.is_given}});
  return list;
}

Json inspection_json(const Inspection& inspection) {
  return {{"fits", inspection.fits},
          {"peak_bytes", inspection.peak_bytes},
          {"runtime_bytes", inspection.runtime_bytes},
          {"weight_bytes", inspection.weight_bytes},
          {"interface_bytes", inspection.interface_bytes},
          {"largest_elements", inspection.tensors.empty() ? 0 : inspection.tensors.front().elements},
          {"oversize", tensors_json(inspection.oversize)},
          {"unknown", inspection.unknown},
          {"declared", inspection.declared},
          {"data_sizes", sizes_json(inspection.data_sizes)},
          {"opaque", reasons_json(inspection.opaque)},
          {"refused", reasons_json(inspection.refusals)}};
}

Json rewrites_json(const std::vector<RewriteRecord>& rewrites) {
  Json list = Json::array();
  for (const RewriteRecord& rewrite : rewrites) {
    list.push_back({{"kind", rewrite.kind},
                    {"description", rewrite.description},
                    {"numerics", to_string(rewrite.numerics)},
                    {"tensor", rewrite.tensor},
                    {"elements_before", rewrite.elements_before},
                    {"elements_after", rewrite.elements_after},
                    {"tiles", rewrite.tiles},
                    {"extra_work", rewrite.extra_work}});
  }
  return list;
}

// What a log may have supplied.
void add_settings(Json& json, const Profile& profile, const Limits& limits,
                  const std::optional<Diagnosis>& diagnosis) {
  json["profile"] = {{"min", profile.min}, {"opt", profile.opt}, {"max", profile.max}};
  json["target"] = limits.target.name;
  json["memory"] = limits.memory ? Json(*limits.memory) : Json();
  json["max_bytes"] = limits.byte_limit() != kUnbounded ? Json(limits.byte_limit()) : Json();
  if (!diagnosis) return;
  json["diagnosis"] = {
      {"cause", diagnosis->cause}, {"tensor", diagnosis->tensor}, {"explanation", diagnosis->explanation}};
}

}  // namespace

std::string to_json(const InspectResult& result) {
  const Inspection& inspection = result.inspection;
  Json json = inspection_json(inspection);
  json["unprofiled_inputs"] = inspection.unprofiled_inputs;
  json["open_dimensions"] = result.profile.open_dimensions;
  json["peak_node"] = inspection.peak_node;
  json["alive_at_peak"] = tensors_json(inspection.alive_at_peak);
  json["largest_fitting_shapes"] =
      inspection.largest_fitting_shapes ? Json(*inspection.largest_fitting_shapes) : Json();
  json["warnings"] = result.warnings;
  add_settings(json, result.profile, result.limits, result.diagnosis);
  json["tensors"] = tensors_json(inspection.tensors);
  return dump(json);
}

std::string to_json(const FitResult& result) {
  Json json = inspection_json(result.after);
  for (const auto& file : result.files) json["files"].push_back(file.string());
  json["before"] = inspection_json(result.before);
  json["estimated_seconds"] = result.estimated_seconds;
  json["rewrites"] = rewrites_json(result.rewrites);
  json["warnings"] = result.warnings;
  add_settings(json, result.profile, result.limits, result.diagnosis);
  if (!result.trtexec.empty()) json["trtexec"] = result.trtexec;
  return dump(json);
}

std::string to_json(const StagesResult& result) {
  Json json = inspection_json(result.whole);
  const std::filesystem::path folder = result.folder;
  for (size_t i = 0; i < result.manifest.stages.size(); ++i) {
    const StageSummary& stage = result.manifest.stages[i];
    json["stages"].push_back({{"file", (folder / stage.file).string()},
                              {"weight_bytes", stage.weight_bytes},
                              {"peak_bytes", stage.peak_bytes},
                              {"runtime_bytes", stage.runtime_bytes},
                              {"received_bytes", stage.received_bytes},
                              {"estimated_seconds", stage.seconds}});
    if (!result.trtexec.empty()) json["stages"].back()["trtexec"] = result.trtexec[i];
  }
  if (!result.model.empty()) {
    json["files"].push_back((folder / kManifestName).string());
    for (const std::string& file : result.manifest.files) json["files"].push_back((folder / file).string());
    json["rewrites"] = rewrites_json(result.rewrites);
  }
  if (!result.ensemble.empty()) json["ensemble"] = result.ensemble;
  json["warnings"] = result.warnings;
  add_settings(json, result.manifest.profile, result.limits, std::nullopt);
  return dump(json);
}

std::string failure_json(std::string_view message, bool does_not_fit) {
  Json json = {{"error", message}};
  if (does_not_fit) json["fits"] = false;
  return dump(json);
}

}  // namespace onnxfit
