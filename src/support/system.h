// All that differs between Linux and Windows. A function that fails without throwing says why in errno.
#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>

namespace onnxfit::os {

#ifdef _WIN32
inline constexpr char kPathSeparator = ';';
inline constexpr const char* kProgramSuffix = ".exe";
inline constexpr const char* kOnnxRuntime = "onnxruntime.dll";
inline constexpr const char* kCudaDriver = "nvcuda.dll";
#else
inline constexpr char kPathSeparator = ':';
inline constexpr const char* kProgramSuffix = "";
inline constexpr const char* kOnnxRuntime = "libonnxruntime.so.1";
inline constexpr const char* kCudaDriver = "libcuda.so.1";
#endif

// Files, by their descriptors. Those that give a number give -1 if they fail.
int open_to_read(const std::filesystem::path& path);
int create_new(const std::filesystem::path& path);
// A file that goes with the process, unless it is given a name. Not every file system has them.
int create_unnamed(const std::filesystem::path& folder);
std::filesystem::path path_of_unnamed(int file);
bool name_unnamed(int file, const std::filesystem::path& name);
int64_t read_some(int file, int64_t offset, std::span<char> into);
int64_t write_some(int file, std::string_view text);
bool sync(int file);
bool close(int file);

void sync(const std::filesystem::path& file_or_folder);
// Renames `from`. If `to` holds anything, it takes the name `from`: at the same instant, on Linux.
bool replace_folder(const std::filesystem::path& from, const std::filesystem::path& to);

// Runs `body` while no other process does so for this folder, and with interruptions held back. Not every
// file system has locks, so `body` is told whether it has one. A process that dies lets go.
void in_turn(const std::filesystem::path& folder, const std::function<void(bool locked)>& body);

// Memory that returns to the system when it is unmapped. Null if there is none.
void* map_pages(int64_t bytes);
void unmap_pages(void* block, int64_t bytes);
int64_t free_bytes();  // within the container's limit, if there is one
int64_t resident_bytes();
int64_t peak_resident_bytes();

// Throws std::runtime_error with the loader's words. The library stays loaded.
void* symbol_in(const std::filesystem::path& library, const char* name);
// Throws on the exception being handled, which is for want of memory, so that a loaded library can catch it.
[[noreturn]] void rethrow_to_library();
std::filesystem::path own_file();  // the program or library that holds this code

std::optional<std::string> variable(const char* name);  // of the environment
void set_variable(const char* name, const char* value);

void prepare_program();       // the first thing in main
bool shows_terminal_codes();  // on standard error

std::string output_of(const std::filesystem::path& program);  // which takes no arguments
// Runs `write` in a copy of this process, and `read` on what that writes. Returns the signal that ended the
// copy, if one did. Throws InputError on Windows.
struct Signal {
  bool killed;
  std::string description;
};
std::optional<Signal> in_child(const std::function<void(FILE*)>& write,
                               const std::function<void(FILE*)>& read);

}  // namespace onnxfit::os
