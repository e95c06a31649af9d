// The files of data.train or data.eval, listed once for a launch.
#pragma once

#include "data/selection.hpp"
#include "io/file_identity.hpp"

namespace weft {

struct StampedFile {
  Path path;
  FileStamp stamp;

  static auto fields(auto& self) { return std::tie(self.path, self.stamp); }
};

struct DataFile {
  Path path;
  size_t source = 0;                     ///< which of the key's paths names it
  std::vector<StampedFile> stored = {};  ///< itself, or both files of a Megatron pair
  /// Its name in the DataIndex: of the first rank's path and stamps, on every rank.
  uint64_t identity = 0;

  static auto fields(auto& self) { return std::tie(self.path, self.source, self.stored, self.identity); }
};

struct DataFiles {
  std::string key;
  std::vector<Path> paths = {};
  std::vector<DataFile> files = {};
  std::vector<std::string> notices = {};
  std::string refusal = {};  ///< why they could not be listed, which waits until they are needed

  /// Throws the refusal, if there is one.
  [[nodiscard]] const std::vector<DataFile>& checked() const;
  [[nodiscard]] uint64_t identity() const;

  static auto fields(auto& self) { return std::tie(self.key, self.paths, self.files, self.notices, self.refusal); }
};

/// Those that select_files gives. It opens none of them.
DataFiles list_data(const std::vector<Path>& paths, const std::string& key, const NotData& not_data = {});

}  // namespace weft
