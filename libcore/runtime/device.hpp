#pragma once

#include <boost/core/noncopyable.hpp>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "graph/op.hpp"
#include "target/target.hpp"

namespace weft {

/// A place in a device's memory. Only that device's kernels and transport may look behind it.
struct DeviceAddress {
  void* raw = nullptr;

  DeviceAddress operator+(int64_t bytes) const { return {static_cast<std::byte*>(raw) + bytes}; }
  bool operator==(const DeviceAddress&) const = default;
};

/// A rank's shard of a tensor. It is contiguous, unless the op takes columns there.
struct Tensor {
  DeviceAddress address;  ///< null for an absent addend
  TensorType type;
  Shape origin;  ///< the global coordinates of its first element
  Pitch pitch = {};

  template <class T>
  [[nodiscard]] T* data() const {
    return static_cast<T*>(address.raw);
  }
  [[nodiscard]] int64_t size(int dim) const { return type.shape[dim < 0 ? type.rank() + dim : dim]; }
  /// How far apart its rows of `width` elements start.
  [[nodiscard]] int64_t stride(int64_t width) const { return pitch.is_strided() ? pitch.stride : width; }
};

/// The numbers that change from step to step. They are known on the host before the step starts.
struct StepScalars {
  uint64_t seed = 0;
  int64_t step = 1;
  float loss_scale = 1;  ///< one over the whole step's number of targets
  double lr = 0;
  int64_t steps_skipped = 0;  ///< which made no update
  float token_scale = 1;      ///< one over the whole step's number of tokens

  /// With this step's.
  [[nodiscard]] int64_t updates() const { return step - steps_skipped; }

  bool operator==(const StepScalars&) const = default;
};

/// An instruction's operands. Between launches only their addresses and the last three members change, and an
/// addend may lose its address. On a CPU, the dimensions that count tokens may also shrink.
struct KernelCall {
  std::shared_ptr<const Op> op;
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
  std::vector<Tensor> addends;  ///< one for each output
  Tensor workspace;
  StepScalars scalars;
  bool is_beside_collectives = false;  ///< when it is prepared: whether it ever may be
  int round = 0;                       ///< of an expert layer

  template <class ConcreteOp>
  [[nodiscard]] const ConcreteOp& op_as() const {
    return static_cast<const ConcreteOp&>(*op);
  }
};

/// Queues one op on the compute stream.
using Kernel = std::function<void(const KernelCall&)>;

/// Queues the kernels that were captured, on the same operands, for another step.
using Replay = std::function<void(const StepScalars&)>;

/// Work on one stream runs in order; streams are ordered only by events.
enum class Stream : uint8_t {
  kCompute,
  kCommunication,  ///< what the pipeline's messages wait for
  kChunks,         ///< collectives on chunks
  kCopy,           ///< to and from the store
  kOverlap,        ///< the passes' collectives that run beside their kernels
};

/// Handles that free what they hold. None may outlive its device.
using Memory = std::unique_ptr<void, std::function<void(void*)>>;
using Event = std::unique_ptr<void, std::function<void(void*)>>;

/// What computes. Every call that names a stream may return before its work is done.
class Device : boost::noncopyable {
 public:
  virtual ~Device() = default;

  [[nodiscard]] virtual std::string description() const = 0;

  /// Zeroed device memory.
  virtual Memory allocate(int64_t bytes) = 0;
  /// Zeroed host memory that copies are fast from.
  virtual Memory allocate_host(int64_t bytes) = 0;

  /// Does all of a kernel's set-up, before the first step. Later addresses differ from the call's by
  /// multiples of 256 bytes. It may run the kernel, to time it.
  virtual Kernel prepare(const KernelCall& call) = 0;
  /// Comes before any launch of attention on packed rows that hold this many documents in all, and not within a step.
  /// Returns whether that has changed a kernel, so that what was captured is out of date.
  virtual bool make_room_for_documents(int64_t /*documents*/) { return false; }
  /// Records the kernels that `launch` queues, each of which has run before, and runs none. Null if it cannot.
  virtual Replay capture(const std::function<void()>& /*launch*/) { return {}; }

  /// Host memory must stay untouched until the stream is synchronised.
  virtual void upload(Stream stream, DeviceAddress to, std::span<const std::byte> from) = 0;
  virtual void download(Stream stream, std::span<std::byte> to, DeviceAddress from) = 0;
  virtual void copy(Stream stream, DeviceAddress to, DeviceAddress from, int64_t bytes) = 0;
  virtual void fill_zero(Stream stream, DeviceAddress at, int64_t bytes) = 0;

  /// Timed events cost more.
  virtual Event create_event(bool is_timed) = 0;
  virtual void record(const Event& event, Stream stream) = 0;
  /// Holds the stream's later work until the work before the event's last record is done.
  virtual void wait(Stream stream, const Event& event) = 0;
  virtual void synchronize(Stream stream) = 0;
  [[nodiscard]] virtual bool is_idle(Stream stream) = 0;
  /// For two timed events whose work is done.
  [[nodiscard]] virtual double seconds_between(const Event& first, const Event& second) = 0;

  /// Stores `value` in a word of allocate_host's memory after the compute stream's work so far. Any thread may read it
  /// there, with no call to the device.
  virtual void signal(int32_t* word, int32_t value) { *word = value; }

  /// Names the work in between for a profiler.
  virtual void begin_range(const char* /*name*/) {}
  virtual void end_range() {}

  /// What the user should know about the kernels that it has prepared.
  [[nodiscard]] virtual std::vector<std::string> notices() const { return {}; }
};

class NamedRange : boost::noncopyable {
 public:
  NamedRange(Device& device, const char* name) : device_(device) { device.begin_range(name); }
  ~NamedRange() { device_.end_range(); }

 private:
  Device& device_;
};

}  // namespace weft
