#pragma once

#include <atomic>
#include <boost/core/noncopyable.hpp>
#include <future>

#include "checkpoint/checkpoint.hpp"
#include "io/striping.hpp"
#include "memory/file_shares.hpp"
#include "transport/world.hpp"

namespace weft {

/// One checkpoint on its way to its name. All ranks make one together, and advance it together.
///
/// Each rank writes its share of the values, and syncs it. The first then writes the header. Only then does each read
/// back another rank's share, so that the check sees what the server has. Weights that are not finite fail it.
class Save : boost::noncopyable {
 public:
  /// With a `snapshot`, it returns once its share is in there, and a thread does the rest. That thread calls neither
  /// HDF5 nor MPI, which need not be thread-safe.
  Save(const World& world, const RankState& state, RunRecord record, Path path, const IoHints& hints,
       std::span<float> snapshot = {});
  /// Gives up a save that is not finished.
  ~Save();

  /// Whether this rank's thread is at work, so that `advance` would wait.
  [[nodiscard]] bool is_busy() const { return work_.wait_for(std::chrono::seconds(0)) == std::future_status::timeout; }
  /// Ends the writing and begins the check, or ends that and names the file. Returns whether it has its name.
  bool advance();
  /// That this rank has spent on writing and checking.
  [[nodiscard]] double seconds() const { return seconds_; }

 private:
  void begin(const IoHints& hints);
  void start(void (Save::*work)());
  [[nodiscard]] std::span<float> room_for(int rank, int64_t stripe);
  void write_stripe(int64_t stripe);
  void write_rest();
  void read_back();
  void write_header() const;
  void check_and_name() const;
  void explaining(const std::function<void()>& work);
  void give_up();

  const World& world_;
  const RankState& state_;
  RunRecord record_;
  Path path_;
  Datasets datasets_;
  std::span<float> snapshot_;
  std::vector<float> stripe_;
  int64_t header_bytes_ = 0;
  FileShares shares_;
  std::optional<File> file_;               ///< while it is written
  std::vector<uint64_t> written_, found_;  ///< checksums, by dataset
  bool is_checking_ = false, is_named_ = false, has_broken_weights_ = false;
  double seconds_ = 0;
  std::atomic<bool> is_given_up_ = false;
  std::future<void> work_;
};

}  // namespace weft
