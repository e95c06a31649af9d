#include "io/file_identity.hpp"

#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <fstream>
#include <random>

#include "base/random.hpp"

namespace weft {

FileStamp stamp_of(const Path& path) {
  constexpr int64_t kCoarsestSeconds = 2;
  struct stat status{};
  // is_folder tries again after a failure of the file system, and throws if that lasts.
  if (stat(path.c_str(), &status) != 0 && (is_folder(path) || stat(path.c_str(), &status) != 0)) return {};
  // Hosts number one device differently, so that is left out. No program can set ctime back.
  uint64_t revision = fold(status.st_ino, status.st_size);
  for (const timespec& time : {status.st_mtim, status.st_ctim})
    revision = fold(fold(revision, time.tv_sec), time.tv_nsec);
  // Where times are whole seconds, a file that was just written could be written again unnoticed.
  if (status.st_ctim.tv_nsec == 0 && std::abs(std::time(nullptr) - status.st_ctim.tv_sec) <= kCoarsestSeconds)
    revision = fold(revision, std::random_device()());
  return {status.st_size, revision, status.st_dev};
}

uint64_t local_device_identity(const Path& file, uint64_t device) {
  constexpr std::array<int64_t, 6> kLocal{TMPFS_MAGIC,     RAMFS_MAGIC,       EXT4_SUPER_MAGIC,
                                          XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC};
  struct statfs status{};
  if (statfs(file.c_str(), &status) != 0 || std::ranges::count(kLocal, status.f_type) == 0) return 0;
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  return fold(hash_name(boot), device);
}

uint64_t checksum_of(std::string_view bytes, uint64_t before) {
  return bytes.empty() ? before : crc32_z(before, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

uint64_t sampled_checksum(const File& file, int64_t size, int64_t blocks, int64_t block_bytes) {
  const bool is_whole = size <= blocks * block_bytes;
  const int64_t stride = is_whole ? block_bytes : size / (blocks - 1);
  std::string block;
  uint64_t sum = 0;
  for (int64_t i = 0; i < blocks && i * block_bytes < size; ++i) {
    const int64_t at = is_whole || i + 1 < blocks ? i * stride : size - block_bytes;
    block.resize(std::min(block_bytes, size - at));
    file.read_at(at, std::ssize(block), block.data());
    sum = checksum_of(block, sum);
  }
  return sum;
}

}  // namespace weft
