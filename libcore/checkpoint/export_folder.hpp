#pragma once

#include <boost/core/noncopyable.hpp>
#include <map>
#include <optional>
#include <set>

#include "base/outputs.hpp"

namespace weft {

/// Small files, by name.
using FileTexts = std::map<std::string, std::string>;

/// Each file of weights has this entry in its metadata, which lists the export's other files with their checksums. So
/// a later export knows which files are weft's own and unchanged.
inline constexpr const char* kExportListKey = "weft_export";
std::string export_list(const FileTexts& files);

/// Where an export is built aside, and from where it is then put in place whole.
class ExportFolder : boost::noncopyable {
 public:
  /// For an export of these files. Refuses to replace what the guard protects, and weights that weft did not write.
  ExportFolder(const Path& folder, const std::vector<std::string>& names, OutputGuard& guard);
  ~ExportFolder();

  [[nodiscard]] const Path& aside() const { return aside_; }
  /// Replaces all of the earlier export, and keeps the folder's other files. A loader finds nothing without `last`.
  void put_in_place(const std::string& last);

 private:
  bool swap_folders();
  void move_files_in(const std::string& last);

  Path folder_, aside_;
  std::optional<File> lock_;
  std::set<std::string> replaced_;  ///< names in the folder
};

}  // namespace weft
