// Files that are read a range at a time, and files that appear whole or not at all.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string_view>

#include "ir/tensor.h"

namespace onnxfit {

// Holds no descriptor, because a model may have more data files than a process may open.
class FileBytes final : public Bytes {
 public:
  explicit FileBytes(std::filesystem::path path);  // throws InputError unless it is a readable file

  const std::filesystem::path& path() const { return path_; }
  int64_t size() const override { return size_; }
  void read(int64_t offset, std::span<char> into) const override;

 private:
  std::filesystem::path path_;
  int64_t size_ = 0;
  std::filesystem::file_time_type modified_;
};

class ByteRange final : public Bytes {
 public:
  ByteRange(std::shared_ptr<const Bytes> whole, int64_t offset, int64_t size)
      : whole_(std::move(whole)), offset_(offset), size_(size) {}

  const Bytes& whole() const { return *whole_; }
  int64_t offset() const { return offset_; }
  int64_t size() const override { return size_; }
  void read(int64_t offset, std::span<char> into) const override { whole_->read(offset_ + offset, into); }

 private:
  std::shared_ptr<const Bytes> whole_;
  int64_t offset_, size_;
};

std::string read_all(const Bytes& bytes);

std::string unique_word();  // for the name of a file that no other run uses
std::filesystem::path hidden_beside(const std::filesystem::path& path);  // such a name in the same folder
std::filesystem::path folder_of(const std::filesystem::path& path);      // absolute
void remove_quietly(const std::filesystem::path& file);

// Has no name until it is committed, where the system allows, so a killed process leaves nothing behind.
class OutputFile {
 public:
  explicit OutputFile(std::filesystem::path path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  const std::filesystem::path& path() const { return path_; }
  int64_t size() const { return size_; }
  void append(std::string_view text);
  // Calls `advance` with the length of each chunk that it has written.
  void append(const Bytes& bytes, const std::function<void(int64_t)>& advance);
  void pad_to(int64_t offset);

  // Where the file can be read before it is committed.
  std::filesystem::path staged_path();
  // Waits until the disk has it, so that a crash of the system cannot empty a file that it replaces.
  void sync();
  // Does all that can fail short of the rename; nothing may be appended after it. The file now has a hidden
  // name, which a kill would leave behind.
  void prepare();
  void commit() { commit_as(path_); }
  void commit_as(const std::filesystem::path& path);  // in the same folder

 private:
  void flush();
  void write_through(std::string_view text);
  [[noreturn]] void fail() const;

  std::filesystem::path path_;
  std::filesystem::path temporary_;  // empty while the file has no name
  int descriptor_ = -1;
  int64_t size_ = 0;
  std::string pending_;
};

// Throws InputError if writing `output` would replace one of `inputs`, under any name.
void require_distinct(const std::filesystem::path& output, std::span<const std::filesystem::path> inputs);

}  // namespace onnxfit
