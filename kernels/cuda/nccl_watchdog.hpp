#pragma once

#include <nccl.h>

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>

#include "kernels/cuda/nccl_settings.hpp"
#include "runtime/gpu.hpp"

namespace weft::cuda {

using Communicator = std::unique_ptr<ncclComm, void (*)(ncclComm_t)>;

/// Owns a rank's communicators. From a thread of its own, since the one that launches is usually blocked in a launch,
/// it prints NCCL's warnings and polls for its errors.
///
/// A failure ends the process here, and is not thrown: while a kernel waits for a peer, freeing anything waits too.
class NcclWatchdog {
 public:
  explicit NcclWatchdog(const Bootstrap& bootstrap);
  NcclWatchdog(const NcclWatchdog&) = delete;
  NcclWatchdog(NcclWatchdog&&) = delete;
  NcclWatchdog& operator=(const NcclWatchdog&) = delete;
  NcclWatchdog& operator=(NcclWatchdog&&) = delete;
  ~NcclWatchdog();

  void adopt(ncclComm_t communicator);
  [[nodiscard]] const NcclLog& log() const { return log_; }

  /// Ends the process unless a call of NCCL's has succeeded.
  void check(ncclResult_t status, std::string_view doing);
  /// Prints the message, aborts all communicators, and exits whether or not that returns.
  [[noreturn]] void end_process(std::string_view message, int status);
  /// Never returns once the process is ending, when the communicators are freed and aborted kernels leave garbage.
  void hold_if_ending() const;

 private:
  void watch();
  void print_warnings();
  void abort_all();

  std::string program_;
  std::string place_;  ///< the rank and its host
  int card_ = 0;
  std::atomic<bool> is_ending_ = false;

  std::mutex mutex_;  // guards the next three
  NcclLog log_;
  std::vector<Communicator> communicators_;
  bool is_closing_ = false;
  std::condition_variable wake_;
  std::thread thread_;
};

}  // namespace weft::cuda
