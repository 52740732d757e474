#include "io/write.h"

#include <unistd.h>

#include <csignal>

#include "io/encode.h"
#include "io/limits.h"
#include "io/read.h"
#include "support/arithmetic.h"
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
      : folder_(fs::canonical(fs::absolute(output).parent_path())), options_(options), warnings_(warnings) {}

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
    const fs::path relative = fs::canonical(file).lexically_relative(folder_);
    std::string obstacle;
    if (!options_.inputs.empty() && fs::equivalent(file, options_.inputs.front())) {
      obstacle = "they are inside the model's own file";
    } else if (*relative.begin() == "..") {
      obstacle = fmt::format("runtimes refuse data outside the model's folder; write the model into '{}'",
                             fs::canonical(file).parent_path().string());
    } else if (fs::hard_link_count(file) > 1) {
      obstacle = "ONNX refuses a data file that has several hard links";
    } else {
      return relative.string();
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

class SignalsHeld {
 public:
  SignalsHeld() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before_);
  }
  SignalsHeld(const SignalsHeld&) = delete;
  SignalsHeld& operator=(const SignalsHeld&) = delete;
  ~SignalsHeld() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

}  // namespace

StagedModel::StagedModel(const Model& model, const fs::path& path, const WriteOptions& options)
    : model_(path) {
  require_distinct(path, options.inputs);
  const fs::path data_path = path.string() + ".data";
  Reuse reuse(path, options, warnings_);
  DataLayout layout;
  const auto encode = [&](bool external) {
    return encode_model(model,
                        [&](const std::shared_ptr<const Bytes>& bytes) -> std::optional<ExternalPlace> {
                          if (auto place = reuse.place(*bytes); place || !external) return place;
                          return ExternalPlace{data_path.filename().string(), layout.offset_of(bytes)};
                        });
  };
  Rope rope = encode(options.external_data);
  if (rope.size > kMaxMessageBytes && !options.external_data) rope = encode(true);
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
  for (const auto& [text, weight] : rope.pieces) {
    model_.append(text);
    if (weight) model_.append(*weight, advance);
  }
}

std::vector<fs::path> StagedModel::files() const {
  return data_ ? std::vector{model_.path(), data_->path()} : std::vector{model_.path()};
}

Model StagedModel::read_back() {
  const auto locate = [&](const std::string& location) {
    const bool is_new = data_ && location == data_->path().filename();
    return std::make_shared<FileBytes>(is_new ? data_->staged_path()
                                              : model_.path().parent_path() / location);
  };
  return read_model(std::make_shared<FileBytes>(model_.staged_path()), model_.path().string(), locate);
}

void StagedModel::commit() {
  const SignalsHeld held;
  // Two files cannot be renamed at once. An earlier model goes first, so that it never meets the new data.
  model_.commit([&] {
    if (data_) data_->commit([&] { unlink(model_.path().c_str()); });
  });
}

void write_model(const Model& model, const fs::path& path, const WriteOptions& options) {
  StagedModel(model, path, options).commit();
}

std::string serialize_model(const Model& model) {
  return encode_model(model, [](const auto&) { return std::nullopt; }).flattened();
}

}  // namespace onnxfit
