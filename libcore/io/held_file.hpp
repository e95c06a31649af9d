#pragma once

#include <memory>
#include <string>

#include "base/file.hpp"

namespace weft {

/// Enough of a file to know it again, or a copy of it.
struct FileSample {
  int64_t size = 0;
  uint64_t checksum = 0;  ///< of its start, middle and end

  static FileSample of(const File& file);
  static auto fields(auto& self) { return std::tie(self.size, self.checksum); }
};

/// A data file that a run reads parts of for as long as it lasts. The first read opens it. It is not mapped, since a
/// mapped file that is cut short ends the process with a bus error. Threads may read at once, and copies share it.
class HeldFile {
 public:
  /// `sample` is what the file was when it was scanned, perhaps on another host.
  HeldFile(Path path, FileSample sample);

  [[nodiscard]] const Path& path() const { return path_; }
  [[nodiscard]] const FileSample& sample() const { return sample_; }
  /// Refuses a file that has since been cut short.
  [[nodiscard]] std::string read(int64_t offset, int64_t bytes) const;
  /// For a file that is not what was scanned.
  [[noreturn]] void fail_as_changed() const;

 private:
  struct Opened;

  [[nodiscard]] std::shared_ptr<const File> open() const;
  void check_size(const File& file) const;

  Path path_;
  FileSample sample_;
  std::shared_ptr<Opened> opened_;
};

}  // namespace weft
