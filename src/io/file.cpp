#include "io/file.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <random>
#include <utility>

#include "support/error.h"
#include "support/system.h"

namespace onnxfit {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kChunkBytes = int64_t{256} << 10;  // stays in a core's cache between read and write

[[noreturn]] void fail_to_read(const fs::path& path, std::string_view why) {
  throw InputError("cannot read '{}': {}", path.string(), why);
}

class OpenFile {
 public:
  explicit OpenFile(const fs::path& path) : descriptor_(os::open_to_read(path)) {
    if (descriptor_ < 0) fail_to_read(path, std::strerror(errno));
  }
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile() { os::close(descriptor_); }
  int descriptor() const { return descriptor_; }

 private:
  int descriptor_;
};

}  // namespace

FileBytes::FileBytes(fs::path path) : path_(std::move(path)) {
  std::error_code error;
  const fs::file_status status = fs::status(path_, error);
  if (error) fail_to_read(path_, error.message());
  if (fs::is_directory(status)) fail_to_read(path_, "it is a folder; name a file in it");
  if (!fs::is_regular_file(status)) fail_to_read(path_, "it is a pipe or a device; save it as a file first");
  const OpenFile readable(path_);
  size_ = static_cast<int64_t>(fs::file_size(path_));
  modified_ = fs::last_write_time(path_);
}

void FileBytes::read(int64_t offset, std::span<char> into) const {
  const OpenFile file(path_);
  while (!into.empty()) {
    const int64_t count = os::read_some(file.descriptor(), offset, into);
    if (count < 0) fail_to_read(path_, std::strerror(errno));
    if (count == 0) break;
    into = into.subspan(count);
    offset += count;
  }
  std::error_code error;
  if (!into.empty() || fs::last_write_time(path_, error) != modified_) {
    fail_to_read(path_, "it changed while it was being read; try again once it is complete");
  }
}

std::string read_all(const Bytes& bytes) {
  std::string text(bytes.size(), '\0');
  bytes.read(0, text);
  return text;
}

std::string unique_word() {
  std::random_device random;
  return fmt::format("{:08x}{:04x}", random(), random() & 0xffff);
}

// Not by process id: containers that share a folder have the same ones.
fs::path hidden_beside(const fs::path& path) {
  return path.parent_path() / fmt::format(".onnxfit-{}.tmp", unique_word());
}

fs::path folder_of(const fs::path& path) { return fs::absolute(path).parent_path(); }

void remove_quietly(const fs::path& file) {
  std::error_code ignored;
  fs::remove(file, ignored);
}

OutputFile::OutputFile(fs::path path) : path_(std::move(path)) {
  std::error_code error;
  if (!path_.has_filename() || (fs::exists(path_, error) && !fs::is_regular_file(path_, error))) {
    throw InputError("cannot write '{}': it is a folder or a device; name a file", path_.string());
  }
  descriptor_ = os::create_unnamed(folder_of(path_));
  if (descriptor_ >= 0 && fs::exists(staged_path(), error)) return;
  // Windows and network file systems have no unnamed files, and without /proc one cannot be given a name.
  if (descriptor_ >= 0) os::close(descriptor_);
  temporary_ = hidden_beside(path_);
  descriptor_ = os::create_new(temporary_);
  if (descriptor_ < 0) fail();
}

OutputFile::~OutputFile() {
  if (descriptor_ >= 0) os::close(descriptor_);
  if (!temporary_.empty()) remove_quietly(temporary_);
}

void OutputFile::fail() const {
  throw InputError("cannot write '{}': {}", path_.string(), std::strerror(errno));
}

void OutputFile::write_through(std::string_view text) {
  while (!text.empty()) {
    const int64_t count = os::write_some(descriptor_, text);
    if (count < 0) fail();
    text.remove_prefix(count);
  }
}

void OutputFile::flush() {
  write_through(pending_);
  pending_.clear();
}

void OutputFile::append(std::string_view text) {
  size_ += std::ssize(text);
  if (std::ssize(pending_) + std::ssize(text) < kChunkBytes) {
    pending_ += text;
    return;
  }
  flush();
  write_through(text);
}

void OutputFile::append(const Bytes& bytes, const std::function<void(int64_t)>& advance) {
  std::string chunk;
  for (int64_t done = 0; done < bytes.size(); done += kChunkBytes) {
    chunk.resize(std::min(kChunkBytes, bytes.size() - done));
    bytes.read(done, chunk);
    append(chunk);
    advance(std::ssize(chunk));
  }
}

void OutputFile::pad_to(int64_t offset) { append(std::string(offset - size_, '\0')); }

fs::path OutputFile::staged_path() {
  flush();
  return temporary_.empty() ? os::path_of_unnamed(descriptor_) : temporary_;
}

void OutputFile::sync() {
  flush();
  if (descriptor_ >= 0 && !os::sync(descriptor_)) fail();
}

void OutputFile::prepare() {
  if (descriptor_ < 0) return;
  if (std::error_code error; fs::exists(path_, error)) sync();
  flush();
  if (temporary_.empty()) {
    const fs::path name = hidden_beside(path_);
    if (!os::name_unnamed(descriptor_, name)) fail();
    temporary_ = name;
  }
  if (!os::close(std::exchange(descriptor_, -1))) fail();
}

void OutputFile::commit_as(const fs::path& path) {
  prepare();
  std::error_code error;
  fs::rename(temporary_, path, error);
  if (error) throw InputError("cannot write '{}': {}", path_.string(), error.message());
  temporary_.clear();
}

void require_distinct(const fs::path& output, std::span<const fs::path> inputs) {
  for (const fs::path& input : inputs) {
    if (std::error_code error; fs::equivalent(output, input, error)) {
      throw InputError("writing '{}' would replace the input '{}'; choose another name", output.string(),
                       input.string());
    }
  }
}

}  // namespace onnxfit
