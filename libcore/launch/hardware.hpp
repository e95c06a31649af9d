#pragma once

#include <memory>

#include "plan/planner.hpp"
#include "runtime/gpu.hpp"
#include "runtime/node.hpp"
#include "runtime/store.hpp"
#include "transport/world.hpp"

namespace weft {

/// What this rank computes on: its share of the node's cores, and a GPU if the job takes them.
/// All ranks make one together, and call each method together.
class Hardware {
 public:
  /// Fails if only some ranks have a GPU or, with train.device = cuda, none.
  /// `program` starts the message of a failure that ends the process.
  Hardware(const World& world, const Job& job, std::string program = "weft-train");

  [[nodiscard]] const Resources& resources() const { return resources_; }
  [[nodiscard]] const std::vector<std::string>& notices() const { return notices_; }
  /// With the cores of all the node's ranks as its own.
  [[nodiscard]] const NodeLimits& node() const { return node_; }
  [[nodiscard]] bool is_one_node() const { return is_one_node_; }
  /// Null on CPUs.
  [[nodiscard]] const GpuFacts* gpu() const { return gpu_ ? &gpu_->facts() : nullptr; }
  /// Why it has this kind of device.
  [[nodiscard]] const std::string& reason() const { return reason_; }

  /// Refuses a job that, whatever its memory.limit, needs more than a GPU or a node has.
  void check_memory(const PlannedJob& planned) const;

  [[nodiscard]] std::unique_ptr<Device> make_device(const Target& target) const;
  /// Null if this rank offloads nothing.
  [[nodiscard]] std::unique_ptr<Store> make_store(Device& device, const PlannedJob& planned) const;
  /// Null for a lone rank.
  [[nodiscard]] std::unique_ptr<Transport> make_transport(Device& device) const;
  /// The same, with all the job's groups open. NCCL's take GPU memory, so this then checks that the arena still fits.
  [[nodiscard]] std::unique_ptr<Transport> connect(Device& device, const PlannedJob& planned) const;

 private:
  void choose_device(const Job& job);
  void move_near_gpu();
  void find_shared_gpus();
  int choose_threads(const Job& job);
  /// `free_at_first` is given once the libraries have taken theirs. What others hold is the host's fault.
  void check_gpu_memory(const PlannedJob& planned, std::optional<int64_t> free_at_first) const;
  /// The sum over the ranks whose arenas lie in the same memory as this one's.
  [[nodiscard]] int64_t over_sharers(int64_t value) const;

  const World& world_;
  std::string program_;
  NodeLimits limits_;
  NodeLimits node_;
  bool is_one_node_ = true;
  std::unique_ptr<Gpu> gpu_;
  int64_t free_at_first_ = 0;
  bool passes_through_host_ = false;  ///< since NCCL refuses ranks of one host that share a GPU
  std::string reason_;
  std::vector<std::string> notices_;
  Resources resources_;
};

}  // namespace weft
