#include "support/system.h"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <memory>

#include "support/arithmetic.h"

#ifdef _WIN32
#include <io.h>
#include <windows.h>
// It needs windows.h.
#include <psapi.h>
#else
#include <dlfcn.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#endif

namespace onnxfit::os {
namespace {

namespace fs = std::filesystem;

template <typename Action>
struct AtEnd {
  Action action;
  ~AtEnd() { action(); }
};
template <typename Action>
AtEnd(Action) -> AtEnd<Action>;

}  // namespace

#ifndef _WIN32

namespace {

// The number after `key` in a file of the kernel's, or the file's first number if the key is empty.
int64_t number_in(const char* path, std::string_view key, int64_t otherwise) {
  std::ifstream file(path);
  for (std::string word; word != key && file >> word;) {
  }
  int64_t number = 0;
  return file >> number ? number : otherwise;
}

}  // namespace

int open_to_read(const fs::path& path) { return open(path.c_str(), O_RDONLY | O_CLOEXEC); }
int create_new(const fs::path& path) {
  return open(path.c_str(), O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, 0666);
}
int create_unnamed(const fs::path& folder) {
  return open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0666);
}
fs::path path_of_unnamed(int file) { return fmt::format("/proc/self/fd/{}", file); }

bool name_unnamed(int file, const fs::path& name) {
  return linkat(AT_FDCWD, path_of_unnamed(file).c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

int64_t read_some(int file, int64_t offset, std::span<char> into) {
  return TEMP_FAILURE_RETRY(pread(file, into.data(), into.size(), offset));
}

int64_t write_some(int file, std::string_view text) {
  return TEMP_FAILURE_RETRY(write(file, text.data(), text.size()));
}

bool sync(int file) { return fsync(file) == 0 || errno == EINVAL; }  // from a file system that cannot sync
bool close(int file) { return ::close(file) == 0; }

void sync(const fs::path& file_or_folder) {
  const int file = open_to_read(file_or_folder);
  sync(file);
  close(file);
}

bool replace_folder(const fs::path& from, const fs::path& to) {
  const unsigned flags = fs::exists(to) && !fs::is_empty(to) ? RENAME_EXCHANGE : 0;
  return renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), flags) == 0;
}

void in_turn(const fs::path& folder, const std::function<void(bool)>& body) {
  const int lock = open_to_read(folder);
  const bool locked = TEMP_FAILURE_RETRY(flock(lock, LOCK_EX)) == 0;
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &before);
  const AtEnd release{[&] {
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    flock(lock, LOCK_UN);  // a child that another thread has forked would keep it past the close
    close(lock);
  }};
  body(locked);
}

void* map_pages(int64_t bytes) {
  void* block = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (block == MAP_FAILED) return nullptr;
  madvise(block, bytes, MADV_HUGEPAGE);
  return block;
}

void unmap_pages(void* block, int64_t bytes) { munmap(block, bytes); }

int64_t free_bytes() {
  const int64_t machine = saturating_mul(number_in("/proc/meminfo", "MemAvailable:", kUnbounded), 1024);
  const int64_t container = number_in("/sys/fs/cgroup/memory.max", "", kUnbounded) -
                            number_in("/sys/fs/cgroup/memory.stat", "anon", 0);
  return std::min(machine, container);
}

int64_t resident_bytes() { return number_in("/proc/self/status", "VmRSS:", 0) * 1024; }
int64_t peak_resident_bytes() { return number_in("/proc/self/status", "VmHWM:", 0) * 1024; }

void* symbol_in(const fs::path& library, const char* name) {
  void* loaded = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* symbol = loaded != nullptr ? dlsym(loaded, name) : nullptr;
  if (symbol == nullptr) throw std::runtime_error(dlerror());
  return symbol;
}

void rethrow_to_library() { throw; }

fs::path own_file() {
  static const char kMarker = 0;
  Dl_info info{};
  const bool in_library = dladdr(&kMarker, &info) != 0 && std::string_view(info.dli_fname).ends_with(".so");
  return fs::weakly_canonical(in_library ? info.dli_fname : "/proc/self/exe");
}

std::optional<std::string> variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::optional<std::string>(value) : std::nullopt;
}

void set_variable(const char* name, const char* value) { setenv(name, value, /*replace=*/1); }

// A limit on file sizes is then an error like a full disk.
void prepare_program() { std::signal(SIGXFSZ, SIG_IGN); }
bool shows_terminal_codes() { return isatty(STDERR_FILENO) != 0; }

std::string output_of(const fs::path& program) {
  std::string text;
  in_child(
      [&](FILE* output) {
        dup2(fileno(output), STDOUT_FILENO);
        execl(program.c_str(), program.c_str(), nullptr);
      },
      [&](FILE* output) {
        for (int c = 0; (c = std::fgetc(output)) != EOF;) text += static_cast<char>(c);
      });
  return text;
}

std::optional<Signal> in_child(const std::function<void(FILE*)>& write,
                               const std::function<void(FILE*)>& read) {
  std::array<int, 2> ends{};
  const pid_t child = pipe2(ends.data(), O_CLOEXEC) == 0 ? fork() : -1;
  if (child < 0) throw InputError("cannot start a process: {}", std::strerror(errno));
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    FILE* output = fdopen(ends[1], "w");
    write(output);
    std::fflush(output);
    _exit(0);
  }
  close(ends[1]);
  const std::unique_ptr<FILE, int (*)(FILE*)> output(fdopen(ends[0], "r"), std::fclose);
  read(output.get());
  int status = 0;
  waitpid(child, &status, 0);
  if (!WIFSIGNALED(status)) return std::nullopt;
  return Signal{WTERMSIG(status) == SIGKILL, strsignal(WTERMSIG(status))};
}

#else  // Windows

namespace {

constexpr size_t kMostAtOnce = 1 << 30;  // counts have 32 bits
constexpr int kBytes = O_BINARY | O_NOINHERIT;

PROCESS_MEMORY_COUNTERS memory_counters() {
  PROCESS_MEMORY_COUNTERS counters{};
  GetProcessMemoryInfo(GetCurrentProcess(), &counters, sizeof counters);
  return counters;
}

}  // namespace

int open_to_read(const fs::path& path) { return _wopen(path.c_str(), O_RDONLY | kBytes); }

int create_new(const fs::path& path) {
  const int file = _wopen(path.c_str(), O_CREAT | O_EXCL | O_RDWR | kBytes, 0666);
  // Windows may date a write long after it, and the file would seem to change while it is read back.
  constexpr FILETIME kKeep = {MAXDWORD, MAXDWORD};
  if (file >= 0) SetFileTime(reinterpret_cast<HANDLE>(_get_osfhandle(file)), nullptr, nullptr, &kKeep);
  return file;
}

int create_unnamed(const fs::path&) { return -1; }
fs::path path_of_unnamed(int) { return {}; }
bool name_unnamed(int, const fs::path&) { return false; }

int64_t read_some(int file, int64_t offset, std::span<char> into) {
  return _lseeki64(file, offset, SEEK_SET) < 0 ? -1
                                               : _read(file, into.data(), std::min(into.size(), kMostAtOnce));
}

int64_t write_some(int file, std::string_view text) {
  return _write(file, text.data(), std::min(text.size(), kMostAtOnce));
}

bool sync(int file) { return _commit(file) == 0; }
bool close(int file) { return _close(file) == 0; }

void sync(const fs::path& file_or_folder) {
  // No folder opens, but NTFS keeps renames in order by itself.
  const int file = _wopen(file_or_folder.c_str(), O_RDWR | kBytes);
  if (file < 0) return;
  sync(file);
  close(file);
}

bool replace_folder(const fs::path& from, const fs::path& to) {
  const fs::path aside = fs::path(from) += ".old";
  if (fs::exists(to) && _wrename(to.c_str(), aside.c_str()) != 0) return false;
  const int error = _wrename(from.c_str(), to.c_str()) == 0 ? 0 : errno;
  _wrename(aside.c_str(), (error == 0 ? from : to).c_str());
  errno = error;
  return error == 0;
}

// A folder cannot be locked, so all share one lock.
void in_turn(const fs::path&, const std::function<void(bool)>& body) {
  const HANDLE lock = CreateMutexW(nullptr, FALSE, L"Global\\onnxfit");
  const bool locked = WaitForSingleObject(lock, INFINITE) != WAIT_FAILED;
  const PHANDLER_ROUTINE ignore = [](DWORD) { return TRUE; };
  SetConsoleCtrlHandler(ignore, TRUE);
  const AtEnd release{[&] {
    SetConsoleCtrlHandler(ignore, FALSE);
    ReleaseMutex(lock);
    CloseHandle(lock);
  }};
  body(locked);
}

void* map_pages(int64_t bytes) {
  return VirtualAlloc(nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}
void unmap_pages(void* block, int64_t) { VirtualFree(block, 0, MEM_RELEASE); }

int64_t free_bytes() {
  MEMORYSTATUSEX status{.dwLength = sizeof status};
  return GlobalMemoryStatusEx(&status) ? static_cast<int64_t>(status.ullAvailPhys) : kUnbounded;
}

int64_t resident_bytes() { return static_cast<int64_t>(memory_counters().WorkingSetSize); }
int64_t peak_resident_bytes() { return static_cast<int64_t>(memory_counters().PeakWorkingSetSize); }

void* symbol_in(const fs::path& library, const char* name) {
  // Beside the library and the program, and in the system's folder, but never in the working one.
  const DWORD places =
      LOAD_LIBRARY_SEARCH_DEFAULT_DIRS | (library.is_absolute() ? LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR : 0);
  const HMODULE loaded = LoadLibraryExW(fs::path(library).make_preferred().c_str(), nullptr, places);
  const FARPROC symbol = loaded != nullptr ? GetProcAddress(loaded, name) : nullptr;
  const auto error = static_cast<int>(GetLastError());
  if (symbol == nullptr) throw std::system_error(error, std::system_category(), library.string());
  return reinterpret_cast<void*>(symbol);
}

// What Microsoft's compiler has built cannot catch what GCC throws, so Microsoft's library throws bad_alloc.
void rethrow_to_library() {
  reinterpret_cast<void (*)()>(symbol_in("msvcp140.dll", "?_Xbad_alloc@std@@YAXXZ"))();
  std::abort();
}

fs::path own_file() {
  static const wchar_t kMarker = 0;
  HMODULE module = nullptr;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, &kMarker, &module);
  std::wstring path(UNICODE_STRING_MAX_CHARS, L'\0');
  path.resize(GetModuleFileNameW(module, path.data(), path.size()));
  return path;
}

// A path converts between UTF-8 and UTF-16.
std::optional<std::string> variable(const char* name) {
  const wchar_t* value = _wgetenv(fs::path(name).c_str());
  return value != nullptr ? std::optional(fs::path(value).string()) : std::nullopt;
}

void set_variable(const char* name, const char* value) { _putenv_s(name, value); }

// The arguments are in UTF-8 already, by the program's manifest.
void prepare_program() {
  static const UINT kCodePage = GetConsoleOutputCP();
  SetConsoleOutputCP(CP_UTF8);
  std::atexit([] { SetConsoleOutputCP(kCodePage); });
}

bool shows_terminal_codes() {
  const HANDLE console = GetStdHandle(STD_ERROR_HANDLE);
  DWORD mode = 0;
  return GetConsoleMode(console, &mode) && SetConsoleMode(console, mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
}

std::string output_of(const fs::path& program) {
  HANDLE output = nullptr;
  SECURITY_ATTRIBUTES inherited{sizeof inherited, nullptr, TRUE};
  STARTUPINFOW start{
      .cb = sizeof start, .dwFlags = STARTF_USESTDHANDLES, .hStdError = GetStdHandle(STD_ERROR_HANDLE)};
  PROCESS_INFORMATION child{};
  CreatePipe(&output, &start.hStdOutput, &inherited, 0);
  CreateProcessW(program.c_str(), nullptr, nullptr, nullptr, TRUE, 0, nullptr, nullptr, &start, &child);
  for (const HANDLE handle : {start.hStdOutput, child.hProcess, child.hThread}) CloseHandle(handle);
  std::string text;
  char c = 0;
  for (DWORD count = 0; ReadFile(output, &c, 1, &count, nullptr) && count > 0;) text += c;
  CloseHandle(output);
  return text;
}

std::optional<Signal> in_child(const std::function<void(FILE*)>&, const std::function<void(FILE*)>&) {
  throw InputError("this command forks, which Windows cannot; run it in WSL");
}

#endif

}  // namespace onnxfit::os
