// Writes a model, streaming its weights from wherever they are.
//
// Value and node names are made unique, with the model's inputs and outputs keeping theirs. An input or
// output without a declaration gets the type and rank of its fact. A declaration of an intermediate value
// that its fact contradicts is left out. Subgraphs may return captured values and constants directly.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "io/file.h"
#include "io/wire.h"
#include "ir/graph.h"
#include "support/progress.h"

namespace onnxfit {

struct WriteOptions {
  bool external_data = false;  // puts the weights in PATH.data, even if they would fit in the model's file
  bool reuse_data = false;     // refers to the data files that the weights are in, where runtimes accept that
  std::vector<std::filesystem::path> inputs;  // files that must not be replaced
  Progress progress = ignore_progress;
};

// A model that is written out but not yet in its place. Nothing is left of it unless it is committed.
class StagedModel {
 public:
  StagedModel(const Model& model, const std::filesystem::path& path, const WriteOptions& options);

  // The model's file, then its new data file if it has one. The commit can change these and the warnings.
  std::vector<std::filesystem::path> files() const;
  const std::vector<std::string>& warnings() const { return warnings_; }

  Model read_back();                     // its weights can be read until the commit
  std::shared_ptr<const Bytes> bytes();  // of the model's own file, likewise
  // At every instant the path holds the whole earlier model or the whole new one; the earlier if this throws.
  void commit();

 private:
  void commit_to_free_names();
  void commit_by_side_name();
  void remove_side_files() const;

  OutputFile model_;
  std::unique_ptr<OutputFile> data_;
  std::filesystem::path side_path_;  // where the data waits while an earlier model's is in its place
  Rope interim_;                     // the model with its data there
  bool left_at_side_ = false;
  std::vector<std::filesystem::path> inputs_;
  std::vector<std::string> warnings_;
};

void write_model(const Model& model, const std::filesystem::path& path, const WriteOptions& options = {});

// With all weights inside, so for small models.
std::string serialize_model(const Model& model);

}  // namespace onnxfit
