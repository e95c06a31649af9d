#include "io/striping.hpp"

#include <fcntl.h>

#include <array>
#include <memory>

#include "base/error.hpp"
#include "transport/communicator.hpp"

namespace weft {

IoHints hints_for(int64_t bytes, const std::vector<std::string>& asked) {
  constexpr int64_t kMostStripes = 64;
  IoHints hints;
  const auto set = [&](const std::string& key, const std::string& value) {
    hints[key] = value;
    // Open MPI before 4.1.6 knows only the second spelling.
    for (const auto& [standard, older] :
         {std::array{"striping_factor", "stripe_width"}, std::array{"striping_unit", "stripe_size"}}) {
      if (key == standard || key == older) hints[standard] = hints[older] = value;
    }
  };
  if (const int64_t stripes = std::min(kMostStripes, bytes >> 30); stripes > 1) {
    set("striping_factor", std::to_string(stripes));
    set("striping_unit", std::to_string(4 << 20));
  }
  for (const std::string& hint : asked) set(hint.substr(0, hint.find('=')), hint.substr(hint.find('=') + 1));
  return hints;
}

File create_striped(const Path& path, const IoHints& hints) {
  std::filesystem::remove(path);
  if (hints.empty()) return File::open(path, O_WRONLY | O_CREAT | O_TRUNC);
  MPI_Info info = MPI_INFO_NULL;
  check_mpi(MPI_Info_create(&info), "passing hints");
  const std::unique_ptr<MPI_Info, int (*)(MPI_Info*)> freed(&info, MPI_Info_free);
  for (const auto& [key, value] : hints) check_mpi(MPI_Info_set(info, key.c_str(), value.c_str()), "passing hints");
  // Open MPI overflows a buffer on long paths, and ROMIO reads a colon as a file system's name. Those get an alias.
  constexpr size_t kLongestSafePath = 180;
  const File folder = File::open(std::filesystem::absolute(path).parent_path(), O_RDONLY | O_DIRECTORY);
  const bool is_safe = path.native().size() <= kLongestSafePath && path.native().find(':') == std::string::npos;
  const Path name = is_safe ? path : fmt::format("/proc/self/fd/{}", folder.descriptor()) / path.filename();
  MPI_File file = MPI_FILE_NULL;
  check_mpi(MPI_File_open(MPI_COMM_SELF, name.c_str(), MPI_MODE_CREATE | MPI_MODE_WRONLY, info, &file),
            "creating the file");
  check_mpi(MPI_File_close(&file), "creating the file");
  return File::open(path, O_WRONLY);
}

}  // namespace weft
