#include "launch/hardware.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <set>

#include "base/random.hpp"
#include "base/text.hpp"
#include "kernels/cpu/cpu_device.hpp"
#include "report/memory_reports.hpp"
#include "runtime/staged_transport.hpp"
#include "transport/mpi_transport.hpp"

namespace weft {
namespace {

std::string no_room(const PlannedJob& planned, int64_t needed, int64_t present, const char* place, const char* remedy) {
  std::string table = aligned(memory_table(planned));
  table.pop_back();
  return fmt::format("the job needs {} on a {} that has {} for it; {}:\n{}", format_bytes(needed), place,
                     format_bytes(present), remedy, table);
}

}  // namespace

Hardware::Hardware(const World& world, const Job& job, std::string program)
    : world_(world), program_(std::move(program)) {
  choose_device(job);
  if (gpu_) {
    world.together([&] { free_at_first_ = gpu_->free_bytes(); });
    move_near_gpu();
    find_shared_gpus();
  }
  limits_ = read_node_limits();
  const int64_t sharers = over_sharers(1);
  // By the total, and not by what is free just now, so that a resume repeats the plan.
  const int64_t memory = gpu_ ? gpu_->facts().total_bytes : limits_.memory;
  resources_ = {world.size(),
                choose_threads(job),
                gpu_ ? DeviceKind::kCuda : DeviceKind::kCpu,
                world.least(default_limit(memory / sharers)),
                world.least(default_limit(limits_.memory / count_of(world.gather_on_node({})))),
                static_cast<double>(world.least(std::llround(10 * (gpu_ ? gpu_->facts().capability : kHopper)))) / 10};
}

void Hardware::choose_device(const Job& job) {
  reason_ = "as train.device asks";
  if (job.train.device == DeviceChoice::kCpu) return;
  std::string cause;
  bool is_of_build = false;
  try {
    gpu_ = open_gpu(world_.rank_on_node());
  } catch (const std::exception& error) {
    cause = error.what();
    is_of_build = exit_status(error) == kExitBadInput;
  }
  const bool is_auto = job.train.device == DeviceChoice::kAuto;
  const int64_t lacking = world_.sum(gpu_ ? 0 : 1);
  if (is_auto) reason_ = lacking == 0 ? "since every rank has a GPU" : "since " + cause;
  // One bad card must not move a whole job to the CPUs.
  if (is_auto && lacking == world_.size()) return;
  world_.together([&] {
    if (gpu_) return;
    const std::string message = fmt::format(
        "train.device = {} needs a GPU on every rank{}, but {}; launch on nodes whose GPUs work, with a weft "
        "that was built with CUDA, or use \"cpu\"",
        to_string(job.train.device), is_auto ? " or on none" : "", cause);
    if (is_of_build) throw InputError(message);
    throw HostError(message);
  });
}

void Hardware::move_near_gpu() {
  bool is_near = true;
  world_.together([&] { is_near = move_near_device(gpu_->facts().bus_id); });
  if (const int64_t far = world_.sum(is_near ? 0 : 1); far > 0) {
    notices_.push_back(
        fmt::format("the CPU binding keeps {} from the cores beside the GPU, which slows launches and copies; launch "
                    "with `srun --cpu-bind=none` or `mpirun --bind-to none`, and without OMP_PLACES or OMP_PROC_BIND",
                    counted(far, "rank")));
  }
}

void Hardware::find_shared_gpus() {
  if (world_.sum(over_sharers(1) - 1) == 0) return;
  const char* host_id = std::getenv("NCCL_HOSTID");
  const std::vector own{static_cast<int64_t>(hash_name(gpu_->facts().identity)),
                        static_cast<int64_t>(hash_name(host_id != nullptr ? host_id : ""))};
  passes_through_host_ = world_.sum(std::ranges::count(world_.gather_on_node(own), own) - 1) > 0;
  notices_.push_back(fmt::format("ranks share a GPU, {}, which is slow; launch one rank for each GPU",
                                 passes_through_host_ ? "so their tensors pass through host memory"
                                                      : "and take turns on it, each with its own NCCL_HOSTID"));
}

int Hardware::choose_threads(const Job& job) {
  const std::vector<Cores> masks = world_.gather_on_node(limits_.own);
  is_one_node_ = count_of(masks) == world_.size();
  std::set<int64_t> cores;
  for (const Cores& mask : masks) cores.insert(mask.begin(), mask.end());
  node_ = {{cores.begin(), cores.end()}, limits_.allowed, limits_.cpu_quota, limits_.memory};
  // All ranks take the same number, since it decides the order of sums, and replicas must stay equal to the bit.
  const auto share = static_cast<int>(world_.least(fair_threads(limits_, masks)));
  if (gpu_) return share;
  if (const int idle = idle_cores(limits_, masks); idle > 0) {
    notices_.push_back(
        fmt::format("the ranks' CPU binding leaves {} of this node's {} idle; launch with `mpirun --bind-to "
                    "none`, or `--map-by slot:PE=N` for N cores a rank",
                    idle, counted(std::ssize(limits_.allowed), "core")));
  }
  if (job.train.threads) {
    if (*job.train.threads > share) {
      notices_.push_back(fmt::format("train.threads = {} is more than a rank's share of {}, which slows it",
                                     *job.train.threads, counted(share, "core")));
    }
    return share;
  }
  const int asked = threads_asked_of_openmp().value_or(share);
  if (asked >= share) return share;
  notices_.push_back(
      fmt::format("OMP_NUM_THREADS = {} holds each rank below its share of {}; unset it, or set train.threads", asked,
                  counted(share, "core")));
  return asked;
}

int64_t Hardware::over_sharers(int64_t value) const {
  const auto memory = static_cast<int64_t>(gpu_ ? hash_name(gpu_->facts().identity) : 0);
  int64_t sum = 0;
  for (const auto& rank : world_.gather_on_node({memory, value})) sum += rank.at(0) == memory ? rank.at(1) : 0;
  return sum;
}

void Hardware::check_gpu_memory(const PlannedJob& planned, std::optional<int64_t> free_at_first) const {
  const int64_t held = over_sharers(planned.held_bytes(planned.training.mesh.coordinate(world_.rank(), kPipelineAxis)));
  world_.together([&] {
    const int64_t free = gpu_->free_bytes();
    if (held <= free) return;
    // Of an idle card, a context takes less than this.
    constexpr int64_t kMostOfContext = int64_t{1} << 30;
    const int64_t others = gpu_->facts().total_bytes - kMostOfContext - free_at_first.value_or(free);
    if (held <= free + others)
      throw HostError(
          no_room(planned, held, free, "GPU", "end what else holds memory there, or lower memory.limit to that"));
    throw InputError(no_room(planned, held, free, "GPU",
                             free_at_first
                                 ? "NCCL and CUDA's libraries have taken theirs, so lower memory.limit to below that"
                                 : "lower memory.limit to that"));
  });
}

void Hardware::check_memory(const PlannedJob& planned) const {
  const int pp_rank = planned.training.mesh.coordinate(world_.rank(), kPipelineAxis);
  if (gpu_) check_gpu_memory(planned, std::nullopt);
  const int64_t own = gpu_ ? planned.training.pp_ranks[pp_rank].pool(Pool::kStore).bytes() + planned.snapshot_bytes()
                           : planned.held_bytes(pp_rank);
  int64_t on_node = 0;
  for (const auto& rank : world_.gather_on_node({own})) on_node += rank.at(0);
  world_.together([&] {
    if (on_node <= limits_.memory) return;
    throw InputError(no_room(
        planned, on_node, limits_.memory, "node",
        gpu_ ? "offload less, or spread the model over more nodes" : "lower memory.limit to a rank's share of that"));
  });
}

std::unique_ptr<Store> Hardware::make_store(Device& device, const PlannedJob& planned) const {
  const int64_t bytes = planned.training.pp_rank_of(world_.rank()).pool(Pool::kStore).bytes();
  std::unique_ptr<Store> store;
  world_.together([&] {
    if (bytes == 0) return;
    store = planned.plan.offloads_to_files
                ? make_file_store(planned.job.memory.offload_dir, bytes)
                : make_host_store(device, make_cpu_device(planned.plan.target.threads), bytes);
  });
  return store;
}

std::unique_ptr<Device> Hardware::make_device(const Target& target) const {
  std::unique_ptr<Device> device;
  world_.together([&] { device = gpu_ ? gpu_->make_device(target) : make_cpu_device(target.threads); });
  return device;
}

std::unique_ptr<Transport> Hardware::make_transport(Device& device) const {
  if (world_.size() == 1) return nullptr;
  if (!gpu_) return make_mpi_transport();
  if (!passes_through_host_) {
    const auto exchange = [&world = world_](const std::string& own) { return world.gather(own); };
    if (auto direct = gpu_->make_transport(device, {world_.rank(), !is_one_node_, exchange, program_, host_name()}))
      return direct;
  }
  return make_staged_transport(device, make_mpi_transport());
}

std::unique_ptr<Transport> Hardware::connect(Device& device, const PlannedJob& planned) const {
  std::unique_ptr<Transport> transport = make_transport(device);
  if (transport) {
    const auto wait = world_.awaiting();
    if (overlaps_groups(planned.training)) world_.together([&] { transport->check_overlap(); });
    transport->open_groups(planned.training, world_.rank());
    for (const std::optional<Program>* other : {&planned.evaluation, &planned.scoring}) {
      if (*other) transport->open_groups(**other, world_.rank());
    }
  }
  if (gpu_) check_gpu_memory(planned, free_at_first_);
  return transport;
}

}  // namespace weft
