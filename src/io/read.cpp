#include "io/read.h"

#include <algorithm>

#include "io/decode.h"
#include "io/encode.h"
#include "io/file.h"
#include "io/foreign_file.h"
#include "io/normalize.h"
#include "io/wire.h"
#include "program/streamed.h"

namespace onnxfit {
namespace {

namespace fs = std::filesystem;

constexpr int kMinOpset = 11;

onnx::ModelProto read_skeleton(const Bytes& file, const std::string& name) {
  if (const auto what = describe_foreign_file(file)) throw InputError("'{}' {}", name, *what);
  onnx::ModelProto proto;
  try {
    if (!proto.ParseFromString(strip_weights(file)))
      throw MalformedMessage("is not an ONNX model, or is damaged");
  } catch (const MalformedMessage& error) {
    throw InputError("'{}' {}", name, error.what());
  }
  if (!proto.has_graph())
    throw InputError("'{}' has no graph: it is not an ONNX model, or is truncated", name);
  return proto;
}

fs::path data_path(const fs::path& model, const std::string& location) {
  const fs::path relative = fs::path(location).lexically_normal();
  if (relative.empty() || location.find('\0') != std::string::npos) {
    throw InputError("it is external, but names no data file");
  }
  if (relative.has_root_path() || *relative.begin() == "..") {
    throw InputError("its data location '{}' is outside the model's folder; save the data beside the model",
                     location);
  }
  // A link to a model may have been made without one to its data.
  std::error_code error;
  for (const fs::path& file : {model, fs::canonical(model, error)}) {
    if (fs::exists(file.parent_path() / relative, error)) return file.parent_path() / relative;
  }
  throw InputError("its data file '{}' is missing; copy it there, under that name",
                   (model.parent_path() / relative).string());
}

std::shared_ptr<const Bytes> open_data(const fs::path& path) {
  auto file = std::make_shared<FileBytes>(path);
  // Raw weights can begin like any other kind of file, but hardly like this one.
  if (const auto what = describe_foreign_file(*file); what && what->find("LFS") != std::string_view::npos) {
    throw InputError("its data file '{}' {}", path.string(), *what);
  }
  return file;
}

void drop_fallbacks(onnx::ModelProto& proto, OwnNodes kept) {
  const auto is_dropped = [&](const auto& function) {
    return function.domain() == "ai.onnxfit" &&
           (kept == OwnNodes::kAll ||
            (kept == OwnNodes::kStreaming && function.name() == program::kStreamedName));
  };
  auto& functions = *proto.mutable_functions();
  functions.erase(std::remove_if(functions.begin(), functions.end(), is_dropped), functions.end());
}

}  // namespace

Model read_model(const std::shared_ptr<const Bytes>& file, const std::string& name, const LocateData& locate,
                 OwnNodes kept) {
  onnx::ModelProto proto = read_skeleton(*file, name);
  drop_fallbacks(proto, kept);
  std::map<std::string, std::shared_ptr<const Bytes>> opened = {{std::string(kOwnFile), file}};
  try {
    normalize(proto);
    Model model = decode_model(proto, [&](const std::string& location) {
      std::shared_ptr<const Bytes>& data = opened[location];
      if (!data) data = locate(location);
      return data;
    });
    // Only now, because an upgrade needs a graph that is sorted and has unique names.
    if (model.opset() > 0 && model.opset() < kMinOpset) model = upgraded(model, kMinOpset);
    model.has_external_data = opened.size() > 1;
    return model;
  } catch (const InputError& error) {
    throw InputError("'{}': {}", name, error.what());
  }
}

Model upgraded(const Model& model, int opset) {
  // The weights pass through the upgrade as external data, with their index for a location.
  std::vector<std::shared_ptr<const Bytes>> weights;
  onnx::ModelProto proto;
  proto.ParseFromString(encode_model(model, [&](const std::shared_ptr<const Bytes>& bytes) {
                          weights.push_back(bytes);
                          return ExternalPlace{std::to_string(weights.size() - 1)};
                        }).flattened());
  drop_fallbacks(proto, OwnNodes::kStreaming);
  normalize(proto, opset);
  return decode_model(proto, [&](const std::string& location) { return weights.at(std::stoul(location)); });
}

Model read_model(const fs::path& path, std::vector<fs::path>* files, OwnNodes kept) {
  if (path.empty()) throw InputError("the model's path is empty");
  const fs::path absolute = fs::absolute(path);  // weights are read later, perhaps from another directory
  if (files != nullptr) files->push_back(absolute);
  const auto locate = [&](const std::string& location) {
    const fs::path data = data_path(absolute, location);
    if (files != nullptr) files->push_back(data);
    return open_data(data);
  };
  return read_model(std::make_shared<FileBytes>(absolute), path.string(), locate, kept);
}

Model parse_model(const std::shared_ptr<const Bytes>& serialized) {
  return read_model(serialized, "model", [](const std::string& location) -> std::shared_ptr<const Bytes> {
    throw InputError("its data is in '{}'; give the model by its path", location);
  });
}

}  // namespace onnxfit
