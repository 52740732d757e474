// A folder of stages on the disk.
#pragma once

#include <filesystem>
#include <functional>

#include "split/manifest.h"

namespace onnxfit {

bool is_folder(const std::filesystem::path& path);

struct StageFiles {
  Manifest manifest;
  std::vector<Model> stages;

  Joined joined() const { return {stages, manifest.interface}; }
};
StageFiles read_stages(const std::filesystem::path& folder,
                       const std::function<Model(const std::filesystem::path&)>& read);

// Is filled under a hidden name, and appears whole or not at all.
class OutputFolder {
 public:
  // Throws InputError unless the path is free, an empty folder, or holds only what `split` wrote and no
  // input.
  OutputFolder(const std::filesystem::path& path, std::vector<std::filesystem::path> inputs);
  OutputFolder(const OutputFolder&) = delete;
  OutputFolder& operator=(const OutputFolder&) = delete;
  ~OutputFolder();

  // Where to write this file of it. Makes the folders above it.
  std::filesystem::path staged(const std::filesystem::path& file) const;
  void write(const std::filesystem::path& file, std::string_view text) const;
  void commit();

 private:
  void require_replaceable() const;

  std::filesystem::path path_, hidden_;
  std::vector<std::filesystem::path> inputs_;
};

}  // namespace onnxfit
