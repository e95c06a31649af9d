#pragma once

#include <memory>
#include <string>

#include "base/file.hpp"

namespace weft {

/// A data file that a run reads parts of for as long as it lasts. It is not mapped, since a mapped file that is cut
/// short ends the process with a bus error. Threads may read at once.
class HeldFile {
 public:
  explicit HeldFile(File file);

  /// As it was at the start.
  [[nodiscard]] int64_t size() const { return size_; }
  /// Refuses a file that has since been cut short.
  [[nodiscard]] std::string read(int64_t offset, int64_t bytes) const;

 private:
  Path path_;
  int64_t size_;
  uint64_t inode_;
  /// Null once half of the process's descriptors are in use. Each read then opens the file again.
  std::shared_ptr<const File> file_;
};

}  // namespace weft
