// Which of the files that a folder or a glob takes in are data.
#pragma once

#include <string>
#include <vector>

#include "base/file.hpp"

namespace weft {

struct NotData {
  std::vector<Path> held_out = {};  ///< paths, folders and globs
  Path run_folder = {};
};

/// The files of each path. It leaves out those that are held out, what runs have written, models' folders, files
/// such as README.md, and the splits of a data set that are not for this role; a notice names them. A list of paths may
/// be a shell's glob, and is treated as one. A path that is given alone is always taken. `role` is the key or argument
/// that named them.
std::vector<std::vector<Path>> select_files(const std::vector<Path>& paths, const std::string& role,
                                            const NotData& not_data, std::vector<std::string>& notices);

}  // namespace weft
