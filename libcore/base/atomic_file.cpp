#include "base/atomic_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "base/error.hpp"

namespace weft {

Path partial_name(const Path& path) { return path.parent_path() / ("." + path.filename().string() + ".partial"); }

void publish(const Path& path) {
  File::open(partial_name(path), O_RDONLY).sync();
  std::filesystem::rename(partial_name(path), path);
  File::open(std::filesystem::absolute(path).parent_path(), O_RDONLY | O_DIRECTORY).sync();
}

void write_atomically(const Path& path, const std::function<void(const File&)>& write) {
  try {
    write(File::open(partial_name(path), O_WRONLY | O_CREAT | O_TRUNC));
    publish(path);
  } catch (...) {
    std::error_code ignored;
    std::filesystem::remove(partial_name(path), ignored);
    throw;
  }
}

void write_atomically(const Path& path, std::string_view content) {
  write_atomically(path, [&](const File& file) { file.write(content); });
}

void make_output_folder(const Path& folder, std::string_view role) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (is_io_error(error.value()))
    throw IoError(fmt::format("{}: cannot make it: {}", folder.string(), error.message()));
  if (error || access(folder.c_str(), W_OK | X_OK) != 0) {
    refuse("{}: cannot use it as {}: {}; name a folder that you can write to", folder.string(), role,
           error ? error.message() : last_system_error());
  }
}

void check_can_write(const Path& file, std::string_view role) {
  std::error_code ignored;
  if (!file.has_filename() || (is_present(file) && !std::filesystem::is_regular_file(file, ignored)))
    refuse("{}: cannot use it as {}: it is not a plain file; name one", file.string(), role);
  if (access(std::filesystem::absolute(file).parent_path().c_str(), W_OK | X_OK) != 0)
    refuse("{}: cannot use it as {}: {}; name a file in a folder that you can write to", file.string(), role,
           last_system_error());
}

}  // namespace weft
