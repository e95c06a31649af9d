#include "supervise/failure.hpp"

#include <fcntl.h>

#include "base/outputs.hpp"
#include "base/slurm_launch.hpp"
#include "base/text.hpp"

namespace weft {
namespace {

constexpr const char* kFailureName = "failure.txt";

/// A full disk leaves an empty one.
bool is_own_failure(const Path& file) {
  return std::filesystem::is_regular_file(std::filesystem::symlink_status(file)) &&
         (std::filesystem::is_empty(file) || marked_by({"weft launch: "})(file));
}

}  // namespace

void record_failure(const Path& run, const std::string& message, const std::vector<std::string>& hosts) noexcept {
  try {
    const Path file = run / kFailureName;
    if (run.empty() || !is_folder(run) || (is_present(file) && !is_own_failure(file))) return;
    const SlurmLaunch launch = SlurmLaunch::of_this_process();
    File::open(file, O_WRONLY | O_CREAT | O_TRUNC)
        .write(fmt::format("weft launch: {}.{}\nhosts at fault: {}\n{}\n", launch.job, launch.restarts,
                           join(hosts, " "), message));
  } catch (const std::exception&) {
    return;  // the message is printed too
  }
}

void clear_failure(const Path& run) {
  if (is_own_failure(run / kFailureName)) std::filesystem::remove(run / kFailureName);
}

}  // namespace weft
