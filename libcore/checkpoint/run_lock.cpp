#include "checkpoint/run_lock.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cmath>
#include <condition_variable>
#include <fstream>
#include <mutex>
#include <random>
#include <set>
#include <sstream>

#include "base/atomic_file.hpp"
#include "base/slurm_launch.hpp"
#include "base/text.hpp"
#include "checkpoint/run_folder.hpp"
#include "runtime/node.hpp"

namespace weft {
namespace {

constexpr const char* kOwnerName = ".owner";
constexpr const char* kLockName = ".lock";
constexpr auto kBeat = std::chrono::seconds(1);
constexpr auto kLook = std::chrono::milliseconds(100);
constexpr int kLooksInLease = 100;
constexpr size_t kCountDigits = 12;

/// Processes with the same can look at each other by their ids.
std::string process_space() {
  std::string boot = "?";
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  std::error_code unknown;
  return boot + std::filesystem::read_symlink("/proc/self/ns/pid", unknown).string();
}

struct Owner {
  SlurmLaunch launch;
  std::string host = "an unknown host", space;
  int process = 0;
  int64_t started = 0;

  explicit Owner(const std::string& line) {
    std::istringstream words(line);
    int64_t unused = 0;
    words >> unused >> unused >> launch.job >> launch.restarts >> launch.first_job >> host >> space >> process >>
        started;
  }

  /// Nothing if it is on another host.
  [[nodiscard]] std::optional<bool> has_ended() const {
    if (host != host_name() || space != process_space()) return std::nullopt;
    const std::optional<ProcessFacts> facts = process_facts(process);
    return !facts || facts->started != started;
  }
};

/// Nothing if it is absent. Opening it anew makes NFS ask the server.
std::optional<std::string> read_small_file(const Path& path) {
  constexpr int64_t kMostBytes = 1 << 10;
  try {
    const File file = File::open_fresh(path, O_RDONLY);
    std::string text(std::min(file.size(), kMostBytes), '\0');
    file.read_at(0, std::ssize(text), text.data());
    return text;
  } catch (const Error&) {
    if (is_present(path)) throw;
    return std::nullopt;
  }
}

std::string owner_line(int64_t count, const std::string& identity) {
  return fmt::format("{:0{}}{}", count, kCountDigits, identity);
}

}  // namespace

RunLock::RunLock(const Path& run, double hang_timeout) : run_(run) {
  const SlurmLaunch launch = SlurmLaunch::of_this_process();
  identity_ = fmt::format(" {} {} {} {} {} {} {} {}\n", std::llround(std::min(hang_timeout, 1e9)), launch.job,
                          launch.restarts, launch.first_job, host_name(), process_space(), getpid(),
                          process_facts(getpid()).value_or(ProcessFacts()).started);
  make_output_folder(run, "output.dir");
  make_output_folder(checkpoints_folder(run), "the folder of checkpoints");
  claim();
  remove_unfinished_saves(run);
  counter_ = std::jthread([this](const std::stop_token& stop) { count_seconds(stop); });
}

void RunLock::claim() {
  const Path file = run_ / kOwnerName;
  std::optional<std::string> first_seen;
  for (int looks = 0;; ++looks, std::this_thread::sleep_for(kLook)) {
    if (!flocked_) flocked_ = File::open(run_ / kLockName, O_RDWR | O_CREAT);
    const bool has_flock = flock(flocked_->descriptor(), LOCK_EX | LOCK_NB) == 0;
    const bool is_flocked_by_another = !has_flock && errno == EWOULDBLOCK;
    const std::optional<std::string> line = read_small_file(file);
    const Owner owner(line.value_or(""));
    const bool is_superseded = SlurmLaunch::of_this_process().succeeds(owner.launch);
    if (first_seen.value_or("").empty()) first_seen = line;
    if (line && line != first_seen && !is_superseded) {
      refuse("{}: another job is running in this folder, on {}; wait for it, or use another output.dir{}",
             run_.string(), owner.host,
             std::getenv("SLURM_STEP_ID") != nullptr
                 ? "; if srun has started each task as a job of its own, add --mpi=pmix"
                 : "");
    }
    const std::optional<bool> has_ended = owner.has_ended();
    // A live process that lacks the flock holds another folder, of which this is a copy.
    const bool is_gone = has_ended == true || (looks >= kLooksInLease && (has_flock || !has_ended));
    if (is_superseded && is_flocked_by_another) {
      std::filesystem::remove(run_ / kLockName);
      flocked_.reset();
    } else if (!is_flocked_by_another && (!line || is_superseded || is_gone)) {
      if (line) std::filesystem::remove(file);
      const std::optional<File> own = File::create_new(file);
      if (!own) continue;
      try {
        own->write(owner_line(0, identity_));
        own->sync();
      } catch (const Error&) {
        std::filesystem::remove(file);
        throw;
      }
      // Two jobs may have found it free at once, and an owner that still runs needs a moment to see that it has lost
      // it.
      if (line && has_ended != true) std::this_thread::sleep_for(2 * kBeat);
      return check();
    } else if (looks >= kLooksInLease) {
      fail(
          "{}: is locked by a job on {} that shows no sign of life; if that is only stopped, end it, and if its host "
          "is down, remove {} and {} there",
          run_.string(), owner.host, kLockName, kOwnerName);
    }
  }
}

bool RunLock::is_lost() const {
  const std::optional<std::string> line = read_small_file(run_ / kOwnerName);
  return !line || line->size() < kCountDigits || line->substr(kCountDigits) != identity_;
}

void RunLock::check() const {
  if (is_lost())
    fail("{}: another job has taken this folder over, or its {} was removed; run only one job there", run_.string(),
         kOwnerName);
}

void RunLock::count_seconds(const std::stop_token& stop) const {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any wake;
  for (int64_t count = 1; !wake.wait_for(lock, stop, kBeat, [&] { return stop.stop_requested(); }); ++count) {
    try {
      check();
    } catch (const IoError&) {
      continue;
    } catch (const Error& error) {
      fmt::print(stderr, "weft-train: {}\n", error.what());
      std::_Exit(kExitFailure);
    }
    try {
      const std::string digits = owner_line(count, "");
      File::open(run_ / kOwnerName, O_WRONLY).write_at(0, std::ssize(digits), digits.data());
    } catch (const Error&) {
      continue;  // the run's own writes say what is wrong
    }
  }
}

RunLock::~RunLock() {
  counter_.request_stop();
  counter_.join();
  try {
    if (!is_lost()) std::filesystem::remove(run_ / kOwnerName);
  } catch (const std::exception&) {
    return;  // the next launch finds that its owner has ended
  }
}

void check_shared(const World& world, const Path& folder, bool has_been_shared) {
  if (world.size() == 1) return;
  const Path probe = partial_name(folder / "step-probe");
  const std::string token = world.broadcast(fmt::format("{:08x}", std::random_device()()));
  world.on_root([&] { File::open(probe, O_WRONLY | O_CREAT | O_TRUNC).write(token); });
  bool is_seen = false;
  world.together([&] {
    // A client may go on believing for a moment that a name is absent.
    for (size_t tries = 0;; std::this_thread::sleep_for(kRetryPauses.at(tries++))) {
      is_seen = read_small_file(probe) == token;
      if (is_seen || tries == kRetryPauses.size()) break;
    }
  });
  const std::vector<std::string> seen = world.gather(is_seen ? "y" : "n");
  world.on_root([&] { std::filesystem::remove(probe); });
  std::set<std::string> sharing;
  std::set<std::string> apart;
  for (int rank = 0; rank < world.size(); ++rank) (seen[rank] == "y" ? sharing : apart).insert(world.host(rank));
  if (apart.empty()) return;
  // If no two hosts have ever shared it, other hosts will not either.
  const bool is_local = sharing.size() == 1 && !has_been_shared;
  throw SharedFailure(
      fmt::format(
          "{}: is not shared: what rank 0 writes there on {}, rank {} does not see on {}; put output.dir on a file "
          "system that every node mounts",
          folder.string(), world.host(0), std::ranges::find(seen, "n") - seen.begin(), excerpt(join(apart, ", "))),
      is_local ? kExitBadInput : kExitFailure, {apart.begin(), apart.end()});
}

}  // namespace weft
