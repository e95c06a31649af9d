// The boundary between weft and its CUDA module, which is loaded at run time so that one build serves every node.
#pragma once

#include <boost/core/noncopyable.hpp>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "runtime/transport.hpp"

namespace weft {

/// How a transport finds its peers, so that the module needs no MPI of its own.
struct Bootstrap {
  int rank = 0;
  bool spans_nodes = false;
  /// Gives every rank what each rank passed, which must be of one length. All ranks call it together.
  std::function<std::vector<std::string>(const std::string&)> exchange;
  std::string program = "weft";  ///< these two are for its messages
  std::string host = {};
};

struct GpuFacts {
  std::string name;
  std::string identity;  ///< equal on two ranks only if they have the same card
  int64_t total_bytes = 0;
  std::string bus_id;  ///< as Linux names its PCI device
  double capability = 0;
  int multiprocessors = 0;
};

/// The card that this process has taken.
class Gpu : boost::noncopyable {
 public:
  virtual ~Gpu() = default;

  [[nodiscard]] virtual const GpuFacts& facts() const = 0;
  /// Just now.
  [[nodiscard]] virtual int64_t free_bytes() const = 0;
  [[nodiscard]] virtual std::unique_ptr<Device> make_device(const Target& target) const = 0;
  /// NCCL, for one of this GPU's devices; null in a build without it.
  [[nodiscard]] virtual std::unique_ptr<Transport> make_transport(Device& device, Bootstrap bootstrap) const = 0;
};

/// Takes one of the visible cards by the rank's place on its node. Throws the reason if there is none to take.
std::unique_ptr<Gpu> open_gpu(int local_rank);

/// The module's one export, which does that. It refuses a program of another `version`.
using GpuEntry = Gpu*(const char* version, int local_rank);
inline constexpr const char* kGpuEntryName = "weft_open_gpu";

}  // namespace weft
