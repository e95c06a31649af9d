#pragma once

#include "base/file.hpp"

namespace weft {

/// Where a library that weft loads at run time should be: in the lib/ beside the program's bin/, or beside libweft.so.
Path module_path(const std::string& file_name);

}  // namespace weft
