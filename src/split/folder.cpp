#include "split/folder.h"

#include <cerrno>
#include <cstring>
#include <set>

#include "io/file.h"
#include "support/system.h"

namespace onnxfit {

namespace fs = std::filesystem;

bool is_folder(const fs::path& path) {
  std::error_code error;
  return fs::is_directory(path, error);
}

StageFiles read_stages(const fs::path& folder, const std::function<Model(const fs::path&)>& read) {
  StageFiles files{read_manifest(folder)};
  for (const StageSummary& stage : files.manifest.stages) files.stages.push_back(read(folder / stage.file));
  return files;
}

OutputFolder::OutputFolder(const fs::path& path, std::vector<fs::path> inputs) : inputs_(std::move(inputs)) {
  if (path.empty()) throw InputError("the folder's path is empty");
  path_ = fs::weakly_canonical(fs::absolute(path));
  if (!path_.has_filename()) path_ = path_.parent_path();
  require_replaceable();
  const fs::path hidden = hidden_beside(path_);
  if (std::error_code error; !fs::create_directory(hidden, error))
    throw InputError("cannot write '{}': {}", path.string(), error.message());
  hidden_ = hidden;
}

OutputFolder::~OutputFolder() {
  std::error_code ignored;
  fs::remove_all(hidden_, ignored);
}

void OutputFolder::require_replaceable() const {
  if (!fs::exists(path_)) return;
  if (!is_folder(path_)) throw InputError("cannot write '{}': it is a file; name a folder", path_.string());
  std::set<fs::path> written = {kManifestName};
  if (fs::exists(path_ / kManifestName)) {
    for (const std::string& file : read_manifest(path_).files) written.insert(file);
  }
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(path_)) {
    if (entry.is_directory() && !entry.is_symlink()) continue;
    require_distinct(entry.path(), inputs_);
    if (const fs::path file = entry.path().lexically_relative(path_); !written.contains(file)) {
      throw InputError("cannot replace '{}': it holds '{}', which `split` did not write; name a new folder",
                       path_.string(), file.string());
    }
  }
}

fs::path OutputFolder::staged(const fs::path& file) const {
  fs::create_directories((hidden_ / file).parent_path());
  return hidden_ / file;
}

void OutputFolder::write(const fs::path& file, std::string_view text) const {
  OutputFile output(staged(file));
  output.append(text);
  output.commit();
}

void OutputFolder::commit() {
  // So that a crash of the system cannot leave empty files in the place of whole ones.
  if (fs::exists(path_) && !fs::is_empty(path_)) {
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(hidden_)) os::sync(entry.path());
  }
  os::in_turn(path_.parent_path(), [&](bool /*locked*/) {
    require_replaceable();
    // The earlier folder takes the hidden name, and goes with this object.
    if (!os::replace_folder(hidden_, path_))
      throw InputError("cannot write '{}': {}; name a new folder", path_.string(), std::strerror(errno));
  });
}

}  // namespace onnxfit
