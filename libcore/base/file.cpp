#include "base/file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <thread>

#include "base/encoding.hpp"
#include "base/error.hpp"
#include "base/text.hpp"

namespace weft {

namespace {

/// For a system call that may be repeated.
template <class Call>
auto retried(const Call& call) {
  for (size_t failures = 0;;) {
    const auto result = call();
    if (result < 0 && errno == EINTR) continue;
    if (result >= 0 || !is_io_error(errno) || failures == kRetryPauses.size()) return result;
    std::this_thread::sleep_for(kRetryPauses.at(failures++));
  }
}

/// 0 if there is none.
mode_t mode_of(const Path& path, int (*look)(const char*, struct stat*)) {
  struct stat status{};
  if (retried([&] { return look(path.c_str(), &status); }) == 0) return status.st_mode;
  if (is_io_error(errno)) fail_on(path, "look at it");
  return 0;
}

}  // namespace

std::string last_system_error() { return std::generic_category().message(errno); }

bool is_io_error(int code) {
  return std::ranges::count(std::array{EIO, ESTALE, ETIMEDOUT, ENOTCONN, ECONNRESET, ECONNABORTED, ESHUTDOWN, EHOSTDOWN,
                                       EHOSTUNREACH, EREMOTEIO, ENOMEM, ENFILE},
                            code) > 0;
}

void fail_on(const Path& path, std::string_view doing) {
  const bool is_of_host = is_io_error(errno);
  const std::string message = fmt::format("{}: cannot {}: {}", path.string(), doing, last_system_error());
  if (is_of_host) throw IoError(message);
  throw Error(message);
}

bool is_present(const Path& path) { return mode_of(path, lstat) != 0; }

bool is_folder(const Path& path) { return S_ISDIR(mode_of(path, stat)); }

File File::open_input(const Path& path, std::string_view role) {
  // O_NONBLOCK, so that a named pipe is refused below rather than waited on.
  const int descriptor = retried([&] { return ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK); });
  if (descriptor < 0 && is_io_error(errno)) fail_on(path, "open it");
  if (descriptor < 0) refuse("{}: cannot open {}: {}; check the path", path.string(), role, last_system_error());
  File file(descriptor, path);
  struct stat status{};
  if (retried([&] { return fstat(descriptor, &status); }) != 0) fail_on(path, "look at it");
  if (!S_ISREG(status.st_mode)) {
    refuse("{}: is {}; give {} as an ordinary file", path.string(),
           S_ISDIR(status.st_mode) ? "a folder" : "a pipe or a device", role);
  }
  return file;
}

File File::open(const Path& path, int flags) {
  const int descriptor = retried([&] { return ::open(path.c_str(), flags | O_CLOEXEC, 0666); });
  if (descriptor < 0) fail_on(path, "open it");
  return {descriptor, path};
}

File File::open_fresh(const Path& path, int flags) {
  open(std::filesystem::absolute(path).parent_path(), O_RDONLY | O_DIRECTORY);
  return open(path, flags);
}

std::optional<File> File::create_new(const Path& path) {
  const int descriptor = retried([&] { return ::open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666); });
  if (descriptor < 0 && errno != EEXIST) fail_on(path, "create it");
  return descriptor < 0 ? std::nullopt : std::optional(File(descriptor, path));
}

File File::open_nameless(const Path& folder) {
  std::string name = (folder / "weft-XXXXXX").string();
  File file(mkostemp(name.data(), O_CLOEXEC), folder);
  if (file.descriptor_ < 0 || unlink(name.c_str()) != 0)
    fail("{}: cannot make a file there: {}", folder.string(), last_system_error());
  return file;
}

File::File(File&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)), path_(std::move(other.path_)) {}

File& File::operator=(File&& other) noexcept {
  std::swap(descriptor_, other.descriptor_);
  std::swap(path_, other.path_);
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

int64_t File::size() const {
  struct stat status{};
  if (retried([&] { return fstat(descriptor_, &status); }) != 0) fail_on(path_, "get its size");
  return status.st_size;
}

void File::read_at(int64_t offset, int64_t bytes, void* out) const {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t got =
        retried([&] { return pread(descriptor_, static_cast<char*>(out) + done, bytes - done, offset + done); });
    if (got < 0) fail_on(path_, "read it");
    if (got == 0) refuse("{}: ends early, at byte {}; copy it again", path_.string(), offset + done);
    done += got;
  }
}

void File::write_at(int64_t offset, int64_t bytes, const void* from) const {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t written = pwrite(descriptor_, static_cast<const char*>(from) + done, bytes - done, offset + done);
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) fail_on(path_, "write it");
    done += written;
  }
}

void File::write(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) fail_on(path_, "write it");
    bytes.remove_prefix(written);
  }
}

void File::sync() const {
  // Some file systems cannot sync a folder, and say so with EINVAL.
  if (fsync(descriptor_) != 0 && errno != EINVAL) fail_on(path_, "sync it");
}

void File::resize(int64_t bytes) const {
  if (retried([&] { return ftruncate(descriptor_, bytes); }) != 0) fail_on(path_, "write it");
}

void File::forget() const { posix_fadvise(descriptor_, 0, 0, POSIX_FADV_DONTNEED); }

std::string read_text_file(const Path& path, std::string_view role, int64_t most_bytes) {
  const File file = File::open_input(path, role);
  const int64_t size = file.size();
  if (size > most_bytes) {
    refuse("{}: is {}, and {} may be {} at most; check that this is the right file", path.string(), format_bytes(size),
           role, format_bytes(most_bytes));
  }
  std::string raw(size, '\0');
  file.read_at(0, size, raw.data());
  return normalize_text(raw, path.string()).value_or(raw);
}

}  // namespace weft
