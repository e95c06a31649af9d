// Cheap ways to tell whether a file is one that was seen before, or elsewhere.
#pragma once

#include <string_view>

#include "base/file.hpp"

namespace weft {

/// What stat(2) says of a file.
struct FileStamp {
  int64_t size = -1;      ///< -1 if there is no such file
  uint64_t revision = 0;  ///< changes with any write, and is the same on every host that mounts the file
  uint64_t device = 0;    ///< as this host numbers it

  static auto fields(auto& self) { return std::tie(self.size, self.revision, self.device); }
};

FileStamp stamp_of(const Path& path);

/// Tells a host's own disk or memory from all others, on which files may by chance have the same revisions. 0 for a
/// file system that hosts may share.
uint64_t local_device_identity(const Path& file, uint64_t device);

/// CRC-32, going on from that of the bytes `before`.
uint64_t checksum_of(std::string_view bytes, uint64_t before = 0);

/// Of the file's first `size` bytes: all, or else `blocks` that are evenly spread, from the first to the last.
uint64_t sampled_checksum(const File& file, int64_t size, int64_t blocks, int64_t block_bytes);

}  // namespace weft
