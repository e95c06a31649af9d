#include "transport/world.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>
#include <fstream>
#include <numeric>
#include <set>
#include <thread>

#include "base/tensor_type.hpp"
#include "runtime/node.hpp"
#include "transport/communicator.hpp"

namespace weft {
namespace {

bool has_launcher() {
  return std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr || std::getenv("PMIX_RANK") != nullptr ||
         std::getenv("PMI_RANK") != nullptr;
}

int64_t all_reduce(int64_t value, MPI_Op operation) {
  check_mpi(MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT64_T, operation, MPI_COMM_WORLD), "reducing a count");
  return value;
}

/// MPICH names its shared memory after Slurm's job and step, which a requeued job has again, and fails to start on what
/// a killed launch left. Once a node's ranks have mapped it, it needs no name.
void unlink_mpich_memory() {
  std::ifstream mappings("/proc/self/maps");
  std::error_code ignored;
  for (std::string line; std::getline(mappings, line);) {
    if (const size_t at = line.find("/dev/shm/mpich_"); at != std::string::npos)
      std::filesystem::remove(line.substr(at), ignored);
  }
}

bool is_of_host(const std::exception& error) { return dynamic_cast<const HostError*>(&error) != nullptr; }

}  // namespace

void check_mpi(int status, const char* doing) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> words{};
  int length = 0;
  if (MPI_Error_string(status, words.data(), &length) != MPI_SUCCESS) length = 0;
  fail("MPI failed while {}: {}", doing, std::string_view(words.data(), length));
}

World::World(Progress* progress) : progress_(progress) {
  const auto wait = awaiting();
  // Streams that share one of a GPU's 8 default queues wait for each other. MPI may start the driver, which reads this.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
  // Open MPI would test for locks with a file of its own beside each that it opens.
  setenv("OMPI_MCA_sharedfp", "^lockedfile", 0);
  if (!has_launcher()) {
    // A lone rank needs neither Open MPI's helper daemon nor its search for network hardware.
    setenv("OMPI_MCA_ess_singleton_isolated", "1", 0);
    setenv("OMPI_MCA_pml", "ob1", 0);
    setenv("OMPI_MCA_btl", "self", 0);
    // All such ranks would share one scratch folder, and the first to end would remove it from under the others.
    const char* temporary = std::getenv("TMPDIR");
    const std::string own = fmt::format("{}/weft.{}.{}", temporary != nullptr ? temporary : "/tmp", getuid(), getpid());
    setenv("OMPI_MCA_orte_top_session_dir", own.c_str(), 0);
  }
  int provided = 0;
  if (MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided) != MPI_SUCCESS) fail("MPI did not start");
  check_mpi(MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN), "starting");
  check_mpi(MPI_Comm_rank(MPI_COMM_WORLD, &rank_), "starting");
  check_mpi(MPI_Comm_size(MPI_COMM_WORLD, &size_), "starting");
  MPI_Comm node = MPI_COMM_NULL;
  check_mpi(MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &node),
            "finding this node's ranks");
  node_ = std::make_unique<Communicator>(node);
  check_mpi(MPI_Comm_rank(node, &rank_on_node_), "finding this node's ranks");
  std::string own = host_name();
  own.resize(HOST_NAME_MAX);
  hosts_ = gather(own);
  for (std::string& name : hosts_) std::erase(name, '\0');
  if (rank_on_node_ == 0) unlink_mpich_memory();
}

World::~World() {
  if (progress_ != nullptr) progress_->begin("ending");
  const auto wait = awaiting();
  node_.reset();
  if (MPI_Finalize() != MPI_SUCCESS) std::fputs("MPI did not end cleanly\n", stderr);
}

/// A table may follow the message's first line.
std::string World::with_place(std::string message, int rank) const {
  return message.insert(std::min(message.find(":\n"), message.size()),
                        fmt::format(" (on {}host {})", size_ > 1 ? fmt::format("rank {}, ", rank) : "", host(rank)));
}

void World::together(const std::function<void()>& local_work) const { share_failure(local_work, false); }

void World::alike(const std::function<void()>& work) const { share_failure(work, true); }

void World::share_failure(const std::function<void()>& work, bool is_alike) const {
  constexpr char kFine = '.';
  constexpr char kRefused = 'r';
  constexpr char kOfHost = 'h';
  constexpr char kFailed = 'f';
  std::string message;
  char outcome = kFine;
  try {
    work();
  } catch (const std::exception& error) {
    message = error.what();
    outcome = is_of_host(error) ? kOfHost : (exit_status(error) == kExitBadInput ? kRefused : kFailed);
  }
  const auto first = static_cast<int>(least(outcome != kFine ? rank_ : size_));
  if (first == size_) return;
  std::string outcomes;
  for (const std::string& own : gather({outcome})) outcomes += own;
  if (is_alike && outcomes.find(kFine) != std::string::npos) std::ranges::replace(outcomes, kRefused, kOfHost);
  std::set<std::string> blamed;
  for (int rank = 0; rank < size_; ++rank) {
    if (outcomes[rank] == kOfHost) blamed.insert(host(rank));
  }
  // A fault of every one of several hosts is more likely the file server's.
  if (blamed.size() > 1 && blamed == std::set(hosts_.begin(), hosts_.end())) blamed.clear();
  message = broadcast(message, first);
  throw SharedFailure(first > 0 || outcomes[first] == kOfHost ? with_place(message, first) : message,
                      outcomes[first] == kRefused ? kExitBadInput : kExitFailure, {blamed.begin(), blamed.end()});
}

void World::on_root(const std::function<void()>& work) const {
  together([&] {
    if (is_root()) work();
  });
}

void World::on_root_quietly(const std::function<void()>& work) const {
  std::exception_ptr failure;
  try {
    if (is_root()) work();
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  const auto wait = awaiting();
  MPI_Request request = MPI_REQUEST_NULL;
  check_mpi(MPI_Ibarrier(MPI_COMM_WORLD, &request), "waiting for the first rank");
  for (int done = 0; done == 0; std::this_thread::sleep_for(std::chrono::milliseconds(2)))
    check_mpi(MPI_Test(&request, &done, MPI_STATUS_IGNORE), "waiting for the first rank");
  together([&] {
    if (failure) std::rethrow_exception(failure);
  });
}

int64_t World::sum(int64_t value) const {
  const auto wait = awaiting();
  return size_ == 1 ? value : all_reduce(value, MPI_SUM);
}

int64_t World::least(int64_t value) const {
  const auto wait = awaiting();
  return size_ == 1 ? value : all_reduce(value, MPI_MIN);
}

void World::sum(std::span<uint64_t> values) const {
  if (size_ == 1) return;
  const auto wait = awaiting();
  check_mpi(MPI_Allreduce(MPI_IN_PLACE, values.data(), count_of(values), MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD),
            "summing checksums");
}

std::string World::broadcast(std::string text, int from) const {
  if (size_ == 1) return text;
  const auto wait = awaiting();
  int length = count_of(text);
  check_mpi(MPI_Bcast(&length, 1, MPI_INT, from, MPI_COMM_WORLD), "sharing a message");
  text.resize(length);
  check_mpi(MPI_Bcast(text.data(), length, MPI_CHAR, from, MPI_COMM_WORLD), "sharing a message");
  return text;
}

std::vector<std::string> World::gather(const std::string& mine) const {
  const auto wait = awaiting();
  const int length = count_of(mine);
  std::string flat(mine.size() * size_, '\0');
  check_mpi(MPI_Allgather(mine.data(), length, MPI_CHAR, flat.data(), length, MPI_CHAR, MPI_COMM_WORLD),
            "gathering names");
  std::vector<std::string> all;
  all.reserve(size_);
  for (int rank = 0; rank < size_; ++rank) all.push_back(flat.substr(rank * mine.size(), mine.size()));
  return all;
}

std::vector<std::string> World::gather_on_root(const std::string& mine) const {
  const auto wait = awaiting();
  const char* doing = "collecting the ranks' records";
  if (mine.size() > INT_MAX) fail("a rank's record is over 2 GiB");
  if (!is_root()) {
    check_mpi(MPI_Ssend(mine.data(), count_of(mine), MPI_CHAR, 0, 0, MPI_COMM_WORLD), doing);
    return {};
  }
  std::vector<std::string> all{mine};
  for (int rank = 1; rank < size_; ++rank) {
    MPI_Status status;
    int length = 0;
    check_mpi(MPI_Probe(rank, 0, MPI_COMM_WORLD, &status), doing);
    check_mpi(MPI_Get_count(&status, MPI_CHAR, &length), doing);
    check_mpi(
        MPI_Recv(all.emplace_back(length, '\0').data(), length, MPI_CHAR, rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE),
        doing);
  }
  return all;
}

std::vector<std::vector<int64_t>> World::gather_on_node(const std::vector<int64_t>& mine) const {
  const auto wait = awaiting();
  const char* doing = "asking this node's ranks";
  int ranks = 0;
  check_mpi(MPI_Comm_size(node_->get(), &ranks), doing);
  const int count = count_of(mine);
  std::vector<int> counts(ranks);
  check_mpi(MPI_Allgather(&count, 1, MPI_INT, counts.data(), 1, MPI_INT, node_->get()), doing);
  std::vector<int> starts(ranks + 1);
  std::partial_sum(counts.begin(), counts.end(), starts.begin() + 1);
  std::vector<int64_t> flat(starts.back());
  check_mpi(MPI_Allgatherv(mine.data(), count, MPI_INT64_T, flat.data(), counts.data(), starts.data(), MPI_INT64_T,
                           node_->get()),
            doing);
  std::vector<std::vector<int64_t>> all;
  all.reserve(ranks);
  for (int i = 0; i < ranks; ++i) all.emplace_back(flat.begin() + starts[i], flat.begin() + starts[i + 1]);
  return all;
}

void World::abort(int status) const {
  const auto wait = awaiting();
  std::fflush(nullptr);
  if (size_ > 1) MPI_Abort(MPI_COMM_WORLD, status);
  std::_Exit(status);
}

int World::run(const std::string& program, const std::function<void()>& body, const FailureSink& record) const {
  const auto report = [&](const std::string& message, int status, const std::vector<std::string>& blamed) {
    std::fputs((program + ": " + message + "\n").c_str(), stderr);
    if (record && status == kExitFailure) record(program + ": " + message, blamed);
  };
  try {
    body();
    return 0;
  } catch (const SharedFailure& failure) {
    if (is_root()) report(failure.what(), failure.status(), failure.hosts());
    // mpirun ends the job when the first rank fails, so none may leave before the message is out.
    const auto wait = awaiting();
    check_mpi(MPI_Barrier(MPI_COMM_WORLD), "ending");
    return failure.status();
  } catch (const std::exception& error) {
    report(size_ > 1 || is_of_host(error) ? with_place(error.what(), rank_) : error.what(), exit_status(error),
           is_of_host(error) ? std::vector{host(rank_)} : std::vector<std::string>());
    abort(exit_status(error));
  }
}

}  // namespace weft
