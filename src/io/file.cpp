#include "io/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <random>
#include <utility>

#include "support/error.h"

namespace onnxfit {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kChunkBytes = int64_t{256} << 10;  // stays in a core's cache between read and write

class OpenFile {
 public:
  OpenFile(const fs::path& path, int flags) : descriptor_(open(path.c_str(), flags | O_CLOEXEC)) {}
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile() {
    if (descriptor_ >= 0) close(descriptor_);
  }
  int descriptor() const { return descriptor_; }

 private:
  int descriptor_;
};

[[noreturn]] void fail_to_read(const fs::path& path, std::string_view why) {
  throw InputError("cannot read '{}': {}", path.string(), why);
}

// Not by process id: containers that share a folder have the same ones.
fs::path temporary_beside(const fs::path& path) {
  return path.parent_path() / fmt::format(".onnxfit-{}.tmp", unique_word());
}

}  // namespace

FileBytes::FileBytes(fs::path path) : path_(std::move(path)) {
  std::error_code error;
  const fs::file_status status = fs::status(path_, error);
  if (error) fail_to_read(path_, error.message());
  if (fs::is_directory(status)) fail_to_read(path_, "it is a folder; name a file in it");
  if (!fs::is_regular_file(status)) fail_to_read(path_, "it is a pipe or a device; save it as a file first");
  if (access(path_.c_str(), R_OK) != 0) fail_to_read(path_, std::strerror(errno));
  size_ = static_cast<int64_t>(fs::file_size(path_));
  modified_ = fs::last_write_time(path_);
}

void FileBytes::read(int64_t offset, std::span<char> into) const {
  const OpenFile file(path_, O_RDONLY);
  if (file.descriptor() < 0) fail_to_read(path_, std::strerror(errno));
  while (!into.empty()) {
    const ssize_t count = pread(file.descriptor(), into.data(), into.size(), offset);
    if (count < 0 && errno == EINTR) continue;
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

OutputFile::OutputFile(fs::path path) : path_(std::move(path)) {
  std::error_code error;
  if (!path_.has_filename() || (fs::exists(path_, error) && !fs::is_regular_file(path_, error))) {
    throw InputError("cannot write '{}': it is a folder or a device; name a file", path_.string());
  }
  descriptor_ = open(fs::absolute(path_).parent_path().c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0666);
  if (descriptor_ >= 0 && fs::exists(staged_path(), error)) return;
  // Network file systems have no unnamed files, and without /proc one cannot be given a name.
  if (descriptor_ >= 0) close(descriptor_);
  temporary_ = temporary_beside(path_);
  descriptor_ = open(temporary_.c_str(), O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, 0666);
  if (descriptor_ < 0) fail();
}

OutputFile::~OutputFile() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void OutputFile::fail() const {
  throw InputError("cannot write '{}': {}", path_.string(), std::strerror(errno));
}

void OutputFile::write_through(std::string_view text) {
  while (!text.empty()) {
    const ssize_t count = write(descriptor_, text.data(), text.size());
    if (count < 0 && errno != EINTR) fail();
    text.remove_prefix(std::max<ssize_t>(count, 0));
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
  return temporary_.empty() ? fs::path(fmt::format("/proc/self/fd/{}", descriptor_)) : temporary_;
}

void OutputFile::sync() {
  flush();
  // EINVAL is from a file system that cannot sync.
  if (descriptor_ >= 0 && fsync(descriptor_) != 0 && errno != EINVAL) fail();
}

void OutputFile::prepare() {
  if (descriptor_ < 0) return;
  if (std::error_code error; fs::exists(path_, error)) sync();
  const fs::path staged = staged_path();
  if (temporary_.empty()) {
    const fs::path name = temporary_beside(path_);
    if (linkat(AT_FDCWD, staged.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) != 0) fail();
    temporary_ = name;
  }
  if (close(std::exchange(descriptor_, -1)) != 0) fail();
}

void OutputFile::commit_as(const fs::path& path) {
  prepare();
  if (rename(temporary_.c_str(), path.c_str()) != 0) fail();
  temporary_.clear();
}

FolderLock::FolderLock(const fs::path& file)
    : descriptor_(open(fs::absolute(file).parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {
  do {
    held_ = flock(descriptor_, LOCK_EX) == 0;
  } while (!held_ && errno == EINTR);
}

FolderLock::~FolderLock() {
  // A child that another thread has forked would keep the lock past the close.
  if (held_) flock(descriptor_, LOCK_UN);
  if (descriptor_ >= 0) close(descriptor_);
}

void FolderLock::sync() const { fsync(descriptor_); }

void require_distinct(const fs::path& output, std::span<const fs::path> inputs) {
  for (const fs::path& input : inputs) {
    if (std::error_code error; fs::equivalent(output, input, error)) {
      throw InputError("writing '{}' would replace the input '{}'; choose another name", output.string(),
                       input.string());
    }
  }
}

}  // namespace onnxfit
