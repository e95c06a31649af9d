#include "kernels/cuda/nccl_watchdog.hpp"

#include <future>
#include <utility>

#include "kernels/cuda/status.hpp"

namespace weft::cuda {
namespace {

constexpr std::chrono::milliseconds kPollEvery{100};
/// For the launching thread to leave NCCL, and for other ranks to print their warnings before the launcher kills them.
constexpr std::chrono::seconds kBeforeAbort{1};
constexpr std::chrono::seconds kLongestAbort{10};

void print_line(const std::string& line) { std::fputs((line + "\n").c_str(), stderr); }

void destroy(ncclComm_t communicator) { check_release(ncclCommDestroy(communicator) == ncclSuccess, "an NCCL group"); }

[[noreturn]] void await_exit() {
  for (;;) std::this_thread::sleep_for(kLongestAbort);
}

/// An abort waits for its communicator's kernels, which may be queued behind another's that is stuck. In a group, all
/// are told to stop before any is waited for.
void abort_together(int card, const std::vector<ncclComm_t>& communicators) {
  bool succeeded = cudaSetDevice(card) == cudaSuccess;
  succeeded = ncclGroupStart() == ncclSuccess && succeeded;
  for (ncclComm_t communicator : communicators) succeeded = ncclCommAbort(communicator) == ncclSuccess && succeeded;
  check_release(ncclGroupEnd() == ncclSuccess && succeeded, "NCCL's groups");
}

}  // namespace

NcclWatchdog::NcclWatchdog(const Bootstrap& bootstrap)
    : program_(bootstrap.program),
      place_(fmt::format("rank {}, host {}", bootstrap.rank, bootstrap.host)),
      log_(bootstrap.spans_nodes) {
  cuda::check(cudaGetDevice(&card_), "starting NCCL");
  thread_ = std::thread(&NcclWatchdog::watch, this);
}

NcclWatchdog::~NcclWatchdog() {
  {
    const std::lock_guard lock(mutex_);
    is_closing_ = true;
  }
  wake_.notify_all();
  thread_.join();
  print_warnings();
  // An error between steps leaves no kernel running, but a clean end would wait for ranks that may never come.
  if (std::uncaught_exceptions() > 0) abort_all();
}

void NcclWatchdog::adopt(ncclComm_t communicator) {
  Communicator owned(communicator, destroy);
  const std::lock_guard lock(mutex_);
  communicators_.push_back(std::move(owned));
}

void NcclWatchdog::check(ncclResult_t status, std::string_view doing) {
  hold_if_ending();
  if (status == ncclSuccess) return;
  const std::string_view detail = ncclGetLastError(nullptr);
  end_process(fmt::format("NCCL failed while {}: {}{}{}; run the job again to resume, and if this recurs, check that "
                          "host's GPUs and network with NCCL_DEBUG=INFO",
                          doing, ncclGetErrorString(status), detail.empty() ? "" : ": ", detail),
              kExitFailure);
}

void NcclWatchdog::end_process(std::string_view message, int status) {
  if (is_ending_.exchange(true)) await_exit();
  // The polling thread could be stuck in NCCL with the lock, and the output could be a full pipe.
  std::thread([status] {
    std::this_thread::sleep_for(2 * kLongestAbort);
    std::_Exit(status);
  }).detach();
  print_line(fmt::format("{}: {} (on {})", program_, message, place_));
  print_warnings();
  std::this_thread::sleep_for(kBeforeAbort);
  abort_all();
  std::_Exit(status);
}

void NcclWatchdog::hold_if_ending() const {
  if (is_ending_) await_exit();
}

void NcclWatchdog::watch() {
  for (;;) {
    std::unique_lock lock(mutex_);
    if (wake_.wait_for(lock, kPollEvery, [&] { return is_closing_; })) return;
    ncclResult_t failure = ncclSuccess;
    for (const Communicator& communicator : communicators_) {
      ncclResult_t status = ncclSuccess;
      if (const ncclResult_t asked = ncclCommGetAsyncError(communicator.get(), &status); asked != ncclSuccess)
        status = asked;
      if (failure == ncclSuccess && status != ncclInProgress) failure = status;
    }
    lock.unlock();
    check(failure, "passing tensors between ranks");
    print_warnings();
  }
}

/// As they come, since a rank gets no notice before it is killed for another's failure.
void NcclWatchdog::print_warnings() {
  const std::lock_guard lock(mutex_);
  for (const std::string& warning : log_.new_warnings())
    print_line(fmt::format("note: NCCL warns on {}: {}", place_, warning));
}

void NcclWatchdog::abort_all() {
  std::vector<ncclComm_t> released;
  {
    const std::lock_guard lock(mutex_);
    for (Communicator& communicator : std::exchange(communicators_, {})) released.push_back(communicator.release());
  }
  std::packaged_task<void()> task([card = card_, released] { abort_together(card, released); });
  const std::future<void> done = task.get_future();
  std::thread(std::move(task)).detach();
  if (done.wait_for(kLongestAbort) == std::future_status::timeout)
    print_line(fmt::format("note: NCCL does not abort on {}, so the rank ends without that", place_));
}

}  // namespace weft::cuda
