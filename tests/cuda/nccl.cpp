// NCCL, between the processes of one machine. Each ordered pair of ranks has a small mailbox in shared memory. Messages
// have no tags, both ends must give one size, and a send holds up its stream until its receive has run.
//
// As in NCCL 2.28, a communicator runs one kernel at a time; with NCCL_LAUNCH_ORDER_IMPLICIT no kernel starts before
// all earlier ones have, whatever their communicators; and an abort waits for its communicator's kernels.

#include <fcntl.h>
#include <fmt/format.h>
#include <nccl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <fstream>
#include <iostream>
#include <list>
#include <memory>
#include <mutex>
#include <random>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "base/half.hpp"
#include "tests/cuda/emulation.hpp"

using weft::emulation::has;
using weft::emulation::misuse;
using weft::emulation::trace;

namespace {

struct Mailbox {
  std::atomic<bool> is_full;
  size_t message_bytes;
  std::array<char, 4096> piece;
};

struct Links {
  std::atomic<int>* members;
  Mailbox* mailboxes;
  int rank, size;
  int operations = 0;
  std::atomic<bool> is_broken = false;
  std::atomic<bool> is_aborted = false;
};

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

void write_log(std::string_view level, const std::string& text) {
  if (variable("NCCL_DEBUG") != level && variable("NCCL_DEBUG") != "INFO") return;
  std::ofstream file(variable("NCCL_DEBUG_FILE"), std::ios::app);
  (file ? file : std::cout) << fmt::format("\nnode:{} [0] NCCL {} {}\n", getpid(), level, text) << std::flush;
}

void await(const std::function<bool()>& condition) {
  while (!condition()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

/// The kernels that are queued and have not ended, in the order of their launches.
class Kernels {
 public:
  void launch(const std::shared_ptr<Links>& links, cudaStream_t stream, std::function<bool()> work) {
    const std::lock_guard lock(mutex_);
    const auto own = open_.insert(open_.end(), Launched{links});
    weft::emulation::enqueue(stream, [this, own, work = std::move(work)] {
      if (!start(own) || !work()) return false;
      const std::lock_guard ending(mutex_);
      open_.erase(own);
      return true;
    });
  }

  /// Whether one of these links' kernels is queued behind one that nothing has told to stop.
  bool holds_up(const Links& links) {
    const std::lock_guard lock(mutex_);
    const auto stuck = std::ranges::find_if(open_, [](const Launched& own) { return !own.links->is_aborted; });
    return std::any_of(stuck, open_.end(), [&](const Launched& own) { return own.links.get() == &links; });
  }

 private:
  struct Launched {
    std::shared_ptr<Links> links;
    bool has_started = false;
  };

  bool start(std::list<Launched>::iterator own) {
    const std::lock_guard lock(mutex_);
    if (own->has_started) return true;
    for (auto earlier = open_.begin(); earlier != own; ++earlier) {
      if (earlier->links == own->links) return false;
      if (earlier->has_started) continue;
      if (variable("NCCL_LAUNCH_ORDER_IMPLICIT") == "1" && !has("old-nccl")) return false;
      misuse("kernels of two communicators start out of order");
    }
    return own->has_started = true;
  }

  std::mutex mutex_;
  std::list<Launched> open_;
};

Kernels& kernels() {
  static Kernels only;
  return only;
}

struct Transfer {
  std::shared_ptr<Links> links;
  bool is_send;
  int peer;
  char* data;
  size_t bytes;
  size_t moved = 0;

  [[nodiscard]] Mailbox& mailbox() const {
    return links->mailboxes[is_send ? links->rank * links->size + peer : peer * links->size + links->rank];
  }

  /// Returns whether it has ended.
  bool advance() {
    if (links->is_aborted || links->is_broken) return links->is_aborted;
    Mailbox& box = mailbox();
    const size_t count = std::min(box.piece.size(), bytes - moved);
    if (count > 0 && box.is_full != is_send) {
      if (!is_send && box.message_bytes != bytes) misuse("a send and its receive differ in size");
      box.message_bytes = bytes;
      std::memcpy(is_send ? box.piece.data() : data + moved, is_send ? data + moved : box.piece.data(), count);
      moved += count;
      box.is_full = is_send;
    }
    return moved == bytes && !(is_send && box.is_full);
  }
};

/// Transfers advance together, but for those of one mailbox, which keep their order.
bool advance_all(std::vector<Transfer>& open) {
  std::set<std::pair<const Mailbox*, bool>> busy;
  for (auto transfer = open.begin(); transfer != open.end();) {
    const bool is_first = busy.emplace(&transfer->mailbox(), transfer->is_send).second;
    transfer = is_first && transfer->advance() ? open.erase(transfer) : transfer + 1;
  }
  return open.empty();
}

struct OpenGroup {
  int depth = 0;
  cudaStream_t stream = nullptr;
  std::vector<Transfer> transfers;
  std::vector<std::shared_ptr<Links>> aborted;
};

OpenGroup& open_group() {
  static thread_local OpenGroup only;
  return only;
}

size_t bytes_of(size_t count, ncclDataType_t type) { return count * std::array{1, 4, 2, 4, 8, 2}.at(type); }

ncclResult_t post(Transfer transfer, cudaStream_t stream) {
  if (transfer.peer < 0 || transfer.peer >= transfer.links->size) return ncclInvalidUsage;
  trace(fmt::format("a {} on communicator {} and stream {}", transfer.is_send ? "send" : "receive",
                    fmt::ptr(transfer.links.get()), fmt::ptr(stream)));
  ncclGroupStart();
  open_group().stream = stream;
  open_group().transfers.push_back(std::move(transfer));
  return ncclGroupEnd();
}

/// Gives `finish` every rank's input, end to end.
void gather(const std::shared_ptr<Links>& links, const void* from, size_t bytes, cudaStream_t stream,
            const std::function<void(const std::vector<char>&)>& finish) {
  const auto all = std::make_shared<std::vector<char>>(bytes * links->size);
  std::vector<Transfer> transfers;
  for (int peer = 0; peer < links->size; ++peer) {
    transfers.push_back({links, true, peer, const_cast<char*>(static_cast<const char*>(from)), bytes});
    transfers.push_back({links, false, peer, all->data() + peer * bytes, bytes});
  }
  const bool breaks = ++links->operations == 3 && (has("link-fails") || has("link-stalls"));
  const auto break_link = [=] {
    if (links->is_broken) return;
    write_log("WARN", fmt::format("NET/IB : the port of member {} is down", links->rank));
    links->is_broken = true;
  };
  kernels().launch(links, stream, [=]() mutable {
    if (breaks) break_link();
    if (!advance_all(transfers)) return false;
    finish(*all);
    return true;
  });
  if (!breaks || !has("full-queue")) return;
  break_link();
  await([held = links] { return held->is_aborted.load(); });
}

/// Adds the ranks' elements in order, and rounds every partial sum, as a ring does.
template <class T>
void sum_ranks(const std::vector<char>& all, int ranks, size_t count, void* to) {
  const auto* terms = reinterpret_cast<const T*>(all.data());
  for (size_t i = 0; i < count; ++i) {
    T sum = terms[i];
    for (int rank = 1; rank < ranks; ++rank) {
      if constexpr (std::is_same_v<T, weft::BFloat16>) {
        weft::narrow(widen(sum) + widen(terms[rank * count + i]), sum);
      } else {
        sum += terms[rank * count + i];
      }
    }
    static_cast<T*>(to)[i] = sum;
  }
}

/// Keeps `kept` elements of the sum, from `first` on.
ncclResult_t reduce(const std::shared_ptr<Links>& links, const void* from, size_t count, ncclDataType_t type,
                    size_t first, size_t kept, void* to, cudaStream_t stream) {
  if (type != ncclFloat32 && type != ncclFloat64 && type != ncclBfloat16) return ncclInvalidUsage;
  const auto sum =
      type == ncclBfloat16 ? sum_ranks<weft::BFloat16> : (type == ncclFloat32 ? sum_ranks<float> : sum_ranks<double>);
  gather(links, from, bytes_of(count, type), stream, [=](const std::vector<char>& all) {
    std::vector<char> sums(bytes_of(count, type));
    sum(all, links->size, count, sums.data());
    std::memcpy(to, &sums[bytes_of(first, type)], bytes_of(kept, type));
  });
  return ncclSuccess;
}

}  // namespace

struct ncclComm {
  std::shared_ptr<Links> links;
};

const char* ncclGetErrorString(ncclResult_t status) {
  return status == ncclRemoteError ? "remote process exited or there was a network error" : "invalid usage";
}

const char* ncclGetLastError(ncclComm_t /*comm*/) { return ""; }

ncclResult_t ncclGetVersion(int* version) {
  *version = has("old-nccl") ? 22501 : 22809;
  return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  std::snprintf(id->internal, sizeof id->internal, "/weft-emulation-%d-%u", getpid(), std::random_device()());
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank, ncclConfig_t* config) {
  if (has("one-gpu") && size > 1 && variable("NCCL_HOSTID").empty()) return ncclInvalidUsage;
  if (has("greedy-nccl")) weft::emulation::leave_free(1 << 16);
  write_log("INFO", has("sockets") ? "Using network Socket" : "Using network IB");
  trace(fmt::format("a communicator of {} ranks and at most {} blocks", size, config->maxCTAs));
  const size_t bytes = sizeof(Mailbox) * (size * size + 1);
  const int file = shm_open(id.internal, O_CREAT | O_RDWR, 0600);
  if (file < 0 || ftruncate(file, static_cast<off_t>(bytes)) != 0) return ncclSystemError;
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (close(file) != 0 || start == MAP_FAILED) return ncclSystemError;
  const std::shared_ptr<Links> links(
      new Links{static_cast<std::atomic<int>*>(start), static_cast<Mailbox*>(start) + 1, rank, size});
  if (++*links->members == size) shm_unlink(id.internal);
  while (*links->members < size) std::this_thread::yield();
  *comm = new ncclComm{links};
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  ncclGroupStart();
  comm->links->is_aborted = true;
  open_group().aborted.push_back(comm->links);
  ncclCommDestroy(comm);
  return ncclGroupEnd();
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* status) {
  *status = comm->links->is_broken && comm->links->rank == 1 && has("link-fails") ? ncclRemoteError : ncclSuccess;
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  ++open_group().depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  OpenGroup& group = open_group();
  if (--group.depth > 0) return ncclSuccess;
  if (const auto aborted = std::exchange(group.aborted, {}); !aborted.empty()) {
    trace("an abort starts");
    for (const auto& links : aborted) await([&] { return !has("abort-hangs") && !kernels().holds_up(*links); });
    trace(fmt::format("an abort of {} communicators ends", aborted.size()));
  }
  if (group.transfers.empty()) return ncclSuccess;
  const std::shared_ptr<Links> links = group.transfers.front().links;
  kernels().launch(links, group.stream,
                   [open = std::exchange(group.transfers, {})]() mutable { return advance_all(open); });
  return ncclSuccess;
}

ncclResult_t ncclSend(const void* from, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return post({comm->links, true, peer, const_cast<char*>(static_cast<const char*>(from)), bytes_of(count, type)},
              stream);
}

ncclResult_t ncclRecv(void* to, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
  return post({comm->links, false, peer, static_cast<char*>(to), bytes_of(count, type)}, stream);
}

ncclResult_t ncclAllGather(const void* from, void* to, size_t count, ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream) {
  gather(comm->links, from, bytes_of(count, type), stream,
         [=](const std::vector<char>& all) { std::ranges::copy(all, static_cast<char*>(to)); });
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t /*operation*/,
                           ncclComm_t comm, cudaStream_t stream) {
  return reduce(comm->links, from, count, type, 0, count, to, stream);
}

ncclResult_t ncclReduceScatter(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t /*operation*/,
                               ncclComm_t comm, cudaStream_t stream) {
  return reduce(comm->links, from, count * comm->links->size, type, count * comm->links->rank, count, to, stream);
}
