#include "base/module.hpp"

#include <dlfcn.h>

namespace weft {

Path module_path(const std::string& file_name) {
  std::error_code ignored;
  const Path programs = std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path();
  Path path = programs.parent_path() / "lib" / file_name;
  // A user's program has this code from libweft.so.
  if (Dl_info own{}; !is_present(path) && dladdr(reinterpret_cast<void*>(&module_path), &own) != 0 &&
                     std::string_view(own.dli_fname).find("libweft.so") != std::string_view::npos)
    path = Path(own.dli_fname).replace_filename(file_name);
  return path;
}

}  // namespace weft
