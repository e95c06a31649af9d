// Preloaded into a rank, it makes that rank a client of a network file system, which can be told to fail.
//
// As Linux's NFS client does, it reads a page of a checkpoint before changing part of it, keeps it until a sync or a
// close, and then writes back the whole page. Its reads come from those pages while it has them.
//
// WEFT_MOCK names a folder. The file there with this host's name, or else "all", holds a fault while it lasts:
//   bad-reads FIRST COUNT   those of its reads of checkpoints give EIO
//   wrong-read INDEX        that one of its large reads of checkpoints has a flipped bit
//   bad-writes              writes to checkpoints give EIO
//   lost-writes             they are dropped without a word
//   full                    writes to any file of a folder named *run give ENOSPC
//   no-flock                flock gives ENOSYS
//   local-flock             flock succeeds, and holds against nobody
//   slow-log MILLISECONDS   each line of the metrics takes that long
//   slow-save MILLISECONDS  each write to a checkpoint makes a file "slowed" in the folder, and takes that long
// If that folder has a folder "log", each rank lists its reads and writes of checkpoints there.
#undef _FORTIFY_SOURCE
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <map>
#include <mutex>
#include <sstream>
#include <string>

namespace {

constexpr int64_t kPage = 4096;

struct Fault {
  std::string kind;
  int64_t first = 0, count = 0;
};

int raw_open(const std::string& path, int flags) {
  return static_cast<int>(syscall(SYS_openat, AT_FDCWD, path.c_str(), flags, 0644));
}

std::string folder() {
  const char* named = std::getenv("WEFT_MOCK");
  return named != nullptr ? named : "/dev/null";
}

Fault current_fault() {
  std::array<char, 256> text{};
  gethostname(text.data(), text.size() - 1);
  int file = raw_open(folder() + "/" + text.data(), O_RDONLY);
  if (file < 0) file = raw_open(folder() + "/all", O_RDONLY);
  if (file < 0) return {};
  text = {};
  syscall(SYS_read, file, text.data(), text.size() - 1);
  syscall(SYS_close, file);
  Fault fault;
  std::istringstream(text.data()) >> fault.kind >> fault.first >> fault.count;
  return fault;
}

void log(const char* what, int64_t offset, int64_t bytes) {
  const int file = raw_open(folder() + "/log/" + std::to_string(getpid()), O_WRONLY | O_CREAT | O_APPEND);
  if (file < 0) return;
  const std::string line = std::string(what) + " " + std::to_string(offset) + " " + std::to_string(bytes) + "\n";
  syscall(SYS_write, file, line.data(), line.size());
  syscall(SYS_close, file);
}

std::string link_of(int descriptor) { return "/proc/self/fd/" + std::to_string(descriptor); }

/// Empty for anything but a plain file.
std::string path_of(int descriptor, struct stat& status) {
  std::array<char, 4096> path{};
  if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode) ||
      readlink(link_of(descriptor).c_str(), path.data(), path.size() - 1) < 0)
    return {};
  return path.data();
}

bool is_checkpoint(const std::string& path) {
  return path.find("/checkpoints/") != std::string::npos && path.find(".h5") != std::string::npos;
}

ssize_t failing(int error) {
  errno = error;
  return -1;
}

class Client {
 public:
  static Client& get() {
    static auto* const kOnly = new Client;  // NOLINT(*-non-const-global-variables): calls come until the very exit
    return *kOnly;
  }

  ssize_t write(int descriptor, const struct stat& status, const char* from, int64_t bytes, int64_t offset) {
    const std::lock_guard lock(mutex_);
    const int server = raw_open(link_of(descriptor), O_RDONLY);
    for (int64_t done = 0; done < bytes;) {
      const int64_t within = (offset + done) % kPage;
      const int64_t count = std::min(bytes - done, kPage - within);
      auto [entry, is_new] = files_[status.st_ino].try_emplace(offset + done - within);
      std::string& page = entry->second.bytes;
      if (is_new && count < kPage) {
        page.resize(kPage);
        page.resize(std::max<int64_t>(0, syscall(SYS_pread64, server, page.data(), kPage, entry->first)));
      }
      page.resize(std::max<size_t>(page.size(), within + count));
      std::copy_n(from + done, count, &page[within]);
      entry->second.is_dirty = true;
      done += count;
    }
    syscall(SYS_close, server);
    return bytes;
  }

  ssize_t read(int descriptor, const struct stat& status, char* out, int64_t bytes, int64_t offset) {
    const std::lock_guard lock(mutex_);
    const Fault fault = current_fault();
    if (const int64_t index = reads_++;
        fault.kind == "bad-reads" && index >= fault.first && index < fault.first + fault.count)
      return failing(EIO);
    const int64_t got = syscall(SYS_pread64, descriptor, out, bytes, offset);
    for (const auto& [start, page] : files_[status.st_ino]) {
      const int64_t first = std::max(start, offset);
      const int64_t end = std::min(start + std::ssize(page.bytes), offset + got);
      if (first < end) std::copy_n(&page.bytes[first - start], end - first, out + (first - offset));
    }
    if (fault.kind == "wrong-read" && got > 1 << 16 && large_reads_++ == fault.first) out[got / 2] ^= 1;
    return got;
  }

  /// A close also forgets the pages, as the next open would find that the file has changed.
  int write_back(int descriptor, const struct stat& status, bool forgets) {
    const std::lock_guard lock(mutex_);
    const int server = raw_open(link_of(descriptor), O_WRONLY);
    const bool loses = current_fault().kind == "lost-writes";
    int result = 0;
    for (auto& [start, page] : files_[status.st_ino]) {
      if (page.is_dirty && !loses && syscall(SYS_pwrite64, server, page.bytes.data(), page.bytes.size(), start) < 0)
        result = -1;
      page.is_dirty = false;
    }
    if (forgets) files_.erase(status.st_ino);
    if (server >= 0) syscall(SYS_close, server);
    return result;
  }

 private:
  struct Page {
    std::string bytes;
    bool is_dirty = false;
  };

  std::mutex mutex_;
  std::map<ino_t, std::map<int64_t, Page>> files_;
  int64_t reads_ = 0, large_reads_ = 0;
};

/// 0 if the write may go on.
int write_error(const std::string& path) {
  if (path.find("run/") == std::string::npos) return 0;
  const Fault fault = current_fault();
  if (fault.kind == "slow-log" && path.ends_with("metrics.jsonl")) usleep(fault.first * 1000);
  if (fault.kind == "slow-save" && is_checkpoint(path)) {
    syscall(SYS_close, raw_open(folder() + "/slowed", O_WRONLY | O_CREAT));
    usleep(fault.first * 1000);
  }
  if (fault.kind == "full") return ENOSPC;
  return fault.kind == "bad-writes" && is_checkpoint(path) ? EIO : 0;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's own names are reserved
extern "C" {

ssize_t pwrite(int descriptor, const void* from, size_t bytes, off_t offset) {
  struct stat status{};
  const std::string path = path_of(descriptor, status);
  if (const int error = write_error(path); error != 0) return failing(error);
  if (!is_checkpoint(path)) return syscall(SYS_pwrite64, descriptor, from, bytes, offset);
  log("write", offset, static_cast<int64_t>(bytes));
  return Client::get().write(descriptor, status, static_cast<const char*>(from), static_cast<int64_t>(bytes), offset);
}

ssize_t pread(int descriptor, void* out, size_t bytes, off_t offset) {
  struct stat status{};
  if (!is_checkpoint(path_of(descriptor, status))) return syscall(SYS_pread64, descriptor, out, bytes, offset);
  log("read", offset, static_cast<int64_t>(bytes));
  return Client::get().read(descriptor, status, static_cast<char*>(out), static_cast<int64_t>(bytes), offset);
}

ssize_t pwrite64(int descriptor, const void* from, size_t bytes, off_t offset) {
  return pwrite(descriptor, from, bytes, offset);
}

ssize_t pread64(int descriptor, void* out, size_t bytes, off_t offset) { return pread(descriptor, out, bytes, offset); }

ssize_t write(int descriptor, const void* from, size_t bytes) {
  struct stat status{};
  const int error = write_error(path_of(descriptor, status));
  return error != 0 ? failing(error) : syscall(SYS_write, descriptor, from, bytes);
}

/// The server is this machine's own cache, so nothing waits for a disk.
int fsync(int descriptor) {
  struct stat status{};
  return is_checkpoint(path_of(descriptor, status)) ? Client::get().write_back(descriptor, status, false) : 0;
}

int close(int descriptor) {
  struct stat status{};
  if (is_checkpoint(path_of(descriptor, status))) Client::get().write_back(descriptor, status, true);
  return static_cast<int>(syscall(SYS_close, descriptor));
}

int flock(int descriptor, int operation) noexcept {
  const std::string kind = current_fault().kind;
  if (kind == "no-flock") return static_cast<int>(failing(ENOSYS));
  return kind == "local-flock" ? 0 : static_cast<int>(syscall(SYS_flock, descriptor, operation));
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
