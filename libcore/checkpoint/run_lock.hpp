#pragma once

#include <boost/core/noncopyable.hpp>
#include <thread>

#include "base/file.hpp"
#include "transport/world.hpp"

namespace weft {

/// Keeps other jobs out of a run's folder for as long as it lives. For one rank.
///
/// flock may be missing, may hold on one host only, and on NFS outlives a dead host. So the holder also owns a file,
/// `.owner`, that names it and in which it counts the seconds. One whose count stands still for ten is taken for dead.
/// If that was wrong, it ends itself as soon as it sees that the file is another's.
class RunLock : boost::noncopyable {
 public:
  /// Makes the folder, and removes what killed saves have left. A batch script reads the `hang_timeout` from the file.
  RunLock(const Path& run, double hang_timeout);
  ~RunLock();

  /// Fails if another job has taken the folder. It comes before whatever could harm that one's files.
  void check() const;

 private:
  void claim();
  [[nodiscard]] bool is_lost() const;
  void count_seconds(const std::stop_token& stop) const;

  Path run_;
  std::string identity_;  ///< all of the file but the count
  std::optional<File> flocked_;
  std::jthread counter_;
};

/// Fails unless every rank finds a file that the root puts in the folder. All ranks call it together.
void check_shared(const World& world, const Path& folder, bool has_been_shared);

}  // namespace weft
