// Reads a model, leaving its weights where they are.
//
// In the result, local functions are inlined, Constant nodes and sparse weights are initializers, nodes are
// in topological order, value names are unique and the opset is at least 11. Standard operators have the
// inputs and attributes that their schema requires. Everything here throws InputError on a bad file.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace onnxfit {

// Which of onnxfit's own nodes stay. The others give way to their fallbacks.
enum class OwnNodes {
  kNone,
  kStreaming,  // as memory is counted: only the node says that a weight is streamed
  kAll,        // as a runtime with the kernel library sees the model
};

// `files`, if given, receives the path of the model and of each of its data files.
Model read_model(const std::filesystem::path& path, std::vector<std::filesystem::path>* files = nullptr,
                 OwnNodes kept = OwnNodes::kNone);

// A serialised model that has no external data.
Model parse_model(const std::shared_ptr<const Bytes>& serialized);
inline Model parse_model(std::string serialized) {
  return parse_model(bytes_in_memory(std::move(serialized)));
}

// The model at a later opset. It shares the weights, has no facts, and keeps the nodes that stream.
Model upgraded(const Model& model, int opset);

// The general form. `locate` opens the file that an external tensor's `location` names.
Model read_model(const std::shared_ptr<const Bytes>& file, const std::string& name,
                 const std::function<std::shared_ptr<const Bytes>(const std::string& location)>& locate,
                 OwnNodes kept = OwnNodes::kNone);

}  // namespace onnxfit
