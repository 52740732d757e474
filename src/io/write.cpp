#include "io/write.h"

#include <algorithm>
#include <cstring>

#include "io/encode.h"
#include "io/limits.h"
#include "io/read.h"
#include "support/arithmetic.h"
#include "support/system.h"
#include "support/units.h"

namespace onnxfit {
namespace {

namespace fs = std::filesystem;

// Large weights start where any system can map them, and the others where vector loads are aligned.
int64_t aligned_offset(int64_t end, int64_t size) {
  const int64_t alignment = size >= (1 << 20) ? 1 << 16 : 64;
  return ceil_div(end, alignment) * alignment;
}

// Finds the weights that can stay in the files that they came from.
class Reuse {
 public:
  Reuse(const fs::path& output, const WriteOptions& options, std::vector<std::string>& warnings)
      : folder_(folder_of(output)), options_(options), warnings_(warnings) {}

  std::optional<ExternalPlace> place(const Bytes& bytes) {
    const auto* range = dynamic_cast<const ByteRange*>(&bytes);
    const auto* file = range != nullptr ? dynamic_cast<const FileBytes*>(&range->whole()) : nullptr;
    if (!options_.reuse_data || file == nullptr) return std::nullopt;
    const auto [entry, added] = locations_.try_emplace(file);
    if (added) entry->second = location_of(file->path());
    if (entry->second.empty()) return std::nullopt;
    return ExternalPlace{entry->second, range->offset()};
  }

 private:
  std::string location_of(const fs::path& file) {
    const fs::path relative = fs::canonical(file).lexically_relative(fs::canonical(folder_));
    std::string obstacle;
    if (!options_.inputs.empty() && fs::equivalent(file, options_.inputs.front())) {
      obstacle = "they are inside the model's own file";
    } else if (relative.empty() || *relative.begin() == "..") {
      obstacle = fmt::format("runtimes refuse data outside the model's folder; write the model into '{}'",
                             fs::canonical(file).parent_path().string());
    } else if (fs::hard_link_count(file) > 1) {
      obstacle = "ONNX refuses a data file that has several hard links";
    } else {
      return relative.generic_string();
    }
    if (warnings_.empty()) {
      warnings_.push_back(
          fmt::format("the weights in '{}' were copied, not reused: {}", file.string(), obstacle));
    }
    return {};
  }

  fs::path folder_;
  const WriteOptions& options_;
  std::vector<std::string>& warnings_;
  std::unordered_map<const FileBytes*, std::string> locations_;
};

class DataLayout {
 public:
  int64_t offset_of(const std::shared_ptr<const Bytes>& bytes) {
    const auto [entry, added] = offsets_.try_emplace(bytes.get(), aligned_offset(size_, bytes->size()));
    if (added) {
      weights_.push_back(bytes);
      size_ = checked_add(entry->second, bytes->size());
    }
    return entry->second;
  }

  int64_t size() const { return size_; }

  void write(OutputFile& file, const std::function<void(int64_t)>& advance) const {
    for (const auto& weight : weights_) {
      file.pad_to(offsets_.at(weight.get()));
      file.append(*weight, advance);
    }
  }

 private:
  std::vector<std::shared_ptr<const Bytes>> weights_;
  std::unordered_map<const Bytes*, int64_t> offsets_;
  int64_t size_ = 0;
};

void write_rope(const Rope& rope, OutputFile& file, const std::function<void(int64_t)>& advance) {
  for (const auto& [text, weight] : rope.pieces) {
    file.append(text);
    if (weight) file.append(*weight, advance);
  }
}

bool is_taken(const fs::path& path) {
  std::error_code error;
  return fs::exists(fs::symlink_status(path, error));
}

// ONNX refuses a data file for as long as it has two hard links, so a link is only for what is slow to copy.
void duplicate(const fs::path& from, const fs::path& to) {
  constexpr int64_t kQuickToCopy = int64_t{1} << 30;
  const FileBytes source(from);
  remove_quietly(to);
  if (std::error_code error; source.size() > kQuickToCopy) {
    fs::create_hard_link(from, to, error);
    if (!error) return;
  }
  OutputFile copy(to);
  copy.append(source, [](int64_t) {});
  copy.sync();
  copy.commit();
}

std::string side_prefix(const fs::path& model) { return model.filename().string() + ".onnxfit-"; }

}  // namespace

StagedModel::StagedModel(const Model& model, const fs::path& path, const WriteOptions& options)
    : model_(path), inputs_(options.inputs) {
  require_distinct(path, options.inputs);
  const fs::path data_path = path.string() + ".data";
  Reuse reuse(path, options, warnings_);
  DataLayout layout;
  // Without a data file, the weights go inside.
  const auto encode = [&](const fs::path& data_file) {
    return encode_model(model,
                        [&](const std::shared_ptr<const Bytes>& bytes) -> std::optional<ExternalPlace> {
                          if (auto place = reuse.place(*bytes); place || data_file.empty()) return place;
                          return ExternalPlace{data_file.filename().string(), layout.offset_of(bytes)};
                        });
  };
  Rope rope = encode(options.external_data ? data_path : fs::path());
  if (rope.size > kMaxMessageBytes && !options.external_data) rope = encode(data_path);
  if (layout.size() > 0) {
    side_path_ = path.parent_path() / (side_prefix(path) + unique_word() + ".data");
    interim_ = encode(side_path_);
  }
  if (rope.size > kMaxMessageBytes) {
    throw InputError("the graph alone takes {}, over protobuf's 2 GiB", format_bytes(rope.size));
  }

  int64_t done = 0;
  const auto advance = [&](int64_t bytes) {
    options.progress("writing", done += bytes, rope.size + layout.size());
  };
  if (layout.size() > 0) {
    require_distinct(data_path, options.inputs);
    data_ = std::make_unique<OutputFile>(data_path);
    layout.write(*data_, advance);
  }
  write_rope(rope, model_, advance);
}

std::vector<fs::path> StagedModel::files() const {
  if (!data_) return {model_.path()};
  return {model_.path(), left_at_side_ ? side_path_ : data_->path()};
}

std::shared_ptr<const Bytes> StagedModel::bytes() {
  return std::make_shared<FileBytes>(model_.staged_path());
}

Model StagedModel::read_back() {
  const auto locate = [&](const std::string& location) {
    const bool is_new = data_ && location == data_->path().filename();
    return std::make_shared<FileBytes>(is_new ? data_->staged_path()
                                              : model_.path().parent_path() / location);
  };
  return read_model(bytes(), model_.path().string(), locate, OwnNodes::kStreaming);
}

void StagedModel::commit() {
  const auto replaces = [&] { return is_taken(model_.path()) || (data_ && is_taken(data_->path())); };
  // The long wait comes first, while it can be interrupted and holds up no one.
  if (replaces()) (data_ ? *data_ : model_).sync();
  os::in_turn(folder_of(model_.path()), [&](bool locked) {
    if (!data_) {
      model_.commit();
    } else if (replaces()) {
      commit_by_side_name();
    } else {
      commit_to_free_names();
    }
    // Without the lock, another run may be using one.
    if (locked) remove_side_files();
  });
}

void StagedModel::commit_to_free_names() {
  data_->commit();
  try {
    model_.commit();
  } catch (const InputError&) {
    remove_quietly(data_->path());
    throw;
  }
}

// Two files cannot be renamed at once. So the new model first takes over with its data under another name,
// which frees the usual one.
void StagedModel::commit_by_side_name() {
  const fs::path folder = folder_of(model_.path());  // a sync puts the renames so far before any that follow
  OutputFile interim(model_.path());
  write_rope(interim_, interim, [](int64_t) {});
  data_->sync();
  data_->commit_as(side_path_);
  try {
    os::sync(folder);
    interim.commit();
  } catch (const InputError&) {
    remove_quietly(side_path_);
    throw;
  }
  try {
    os::sync(folder);
    duplicate(side_path_, data_->path());
    os::sync(folder);
    model_.commit();
    os::sync(folder);
    remove_quietly(side_path_);
  } catch (const InputError& error) {
    remove_quietly(data_->path());
    left_at_side_ = true;
    warnings_.push_back(
        fmt::format("the model is whole, but its weights are in '{}', not in '{}' ({}); keep that file with "
                    "it, or fit again",
                    side_path_.string(), data_->path().string(), error.what()));
  }
}

// Those that killed or failed runs have left.
void StagedModel::remove_side_files() const {
  const std::string prefix = side_prefix(model_.path());
  std::error_code error;
  for (fs::directory_iterator entry(folder_of(model_.path()), error), end; entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename().string();
    if (!name.starts_with(prefix) || !name.ends_with(".data") || name == side_path_.filename()) continue;
    const std::string word = name.substr(prefix.size(), name.size() - prefix.size() - std::strlen(".data"));
    if (word.size() != unique_word().size() || word.find_first_not_of("0123456789abcdef") != word.npos)
      continue;
    const auto is_it = [&](const fs::path& input) { return fs::equivalent(input, entry->path(), error); };
    if (std::ranges::none_of(inputs_, is_it)) remove_quietly(entry->path());
  }
}

void write_model(const Model& model, const fs::path& path, const WriteOptions& options) {
  StagedModel(model, path, options).commit();
}

std::string serialize_model(const Model& model) {
  return encode_model(model, [](const auto&) { return std::nullopt; }).flattened();
}

}  // namespace onnxfit
