#include "split/manifest.h"

#include <nlohmann/json.hpp>

#include "io/file.h"
#include "split/partition.h"

namespace onnxfit {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

constexpr int kFormat = 1;
constexpr int64_t kMaxManifestBytes = int64_t{64} << 20;

template <typename T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

std::optional<int64_t> optional_count(const Json& json) {
  return json.is_null() ? std::nullopt : std::optional(json.get<int64_t>());
}

Json ports_json(const std::vector<Port>& ports) {
  Json list = Json::array();
  for (const Port& port : ports) {
    list.push_back({{"name", port.name}, {"type", to_string(port.type)}, {"shape", or_null(port.dims)}});
    if (port.has_default) list.back()["has_default"] = true;
  }
  return list;
}

Json shapes_json(const Profile& profile) {
  return {{"min", profile.min}, {"opt", profile.opt}, {"max", profile.max}};
}

std::string inner_path(const Json& json) {
  const fs::path path = fs::path(json.get<std::string>()).lexically_normal();
  if (path.empty() || path.has_root_path() || *path.begin() == "..")
    throw InputError("it names the file '{}', which is outside its folder", path.string());
  return path.generic_string();
}

Manifest manifest_of(const Json& json) {
  if (const int format = json.at("format"); format != kFormat)
    throw InputError("it has format {}, and this onnxfit reads format {}; upgrade onnxfit", format, kFormat);
  Manifest manifest{.interface = {json.at("inputs"), json.at("outputs")},
                    .target = json.at("target"),
                    .provider = json.at("provider"),
                    .memory = optional_count(json.at("memory")),
                    .max_elements = optional_count(json.at("max_elements")),
                    .max_bytes = optional_count(json.value("max_bytes", Json()))};
  const Json& profile = json.at("profile");
  manifest.profile = {profile.at("min"), profile.at("opt"), profile.at("max")};
  for (const auto& [name, bound] : json.at("bounds").items())
    manifest.profile.bounds[name] = {optional_count(bound.at("min")), bound.at("max"), bound.at("max")};
  for (const Json& stage : json.at("stages"))
    manifest.stages.push_back({inner_path(stage.at("file")), stage.at("kernels")});
  for (const Json& file : json.at("files")) manifest.files.push_back(inner_path(file));
  if (manifest.stages.empty() || std::ssize(manifest.stages) > kMaxStages)
    throw InputError("it lists {} stages, and there must be 1 to {}", manifest.stages.size(), kMaxStages);
  return manifest;
}

}  // namespace

std::string manifest_text(const Manifest& manifest) {
  Json json = {{"format", kFormat},
               {"inputs", manifest.interface.inputs},
               {"outputs", manifest.interface.outputs},
               {"target", manifest.target},
               {"provider", manifest.provider},
               {"memory", or_null(manifest.memory)},
               {"max_elements", or_null(manifest.max_elements)},
               {"max_bytes", or_null(manifest.max_bytes)},
               {"profile", shapes_json(manifest.profile)},
               {"bounds", Json::object()},
               {"files", manifest.files}};
  for (const auto& [name, bound] : manifest.profile.bounds)
    json["bounds"][name] = {{"min", or_null(bound.min)}, {"max", bound.max}};
  for (const StageSummary& stage : manifest.stages) {
    json["stages"].push_back({{"file", stage.file},
                              {"kernels", stage.calls_kernels},
                              {"runtime_bytes", stage.runtime_bytes},
                              {"inputs", ports_json(stage.inputs)},
                              {"outputs", ports_json(stage.outputs)},
                              {"profile", shapes_json(stage.profile)}});
  }
  try {
    return json.dump(1) + "\n";
  } catch (const Json::type_error& error) {
    throw InputError("a name that the manifest must hold is not UTF-8 ({}); rename that tensor",
                     error.what());
  }
}

Manifest read_manifest(const fs::path& folder) {
  const fs::path path = folder / kManifestName;
  if (std::error_code error; !fs::exists(path, error)) {
    throw InputError(
        "cannot read '{}': it is a folder with no {}; name a model in it, or a folder that `split` wrote",
        folder.string(), kManifestName);
  }
  const FileBytes file(path);
  try {
    if (file.size() > kMaxManifestBytes) throw InputError("it is over 64 MiB, so `split` did not write it");
    return manifest_of(Json::parse(read_all(file)));
  } catch (const Json::exception& error) {
    throw InputError("'{}' is damaged, or `split` did not write it ({}); split the model again",
                     path.string(), error.what());
  } catch (const InputError& error) {
    throw InputError("'{}': {}", path.string(), error.what());
  }
}

}  // namespace onnxfit
