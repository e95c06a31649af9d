#pragma once

#include <boost/core/noncopyable.hpp>
#include <memory>
#include <span>

#include "base/file.hpp"
#include "runtime/device.hpp"

namespace weft {

/// A copy between a device's memory and its store.
struct Transfer {
  DeviceAddress address;
  int64_t offset = 0;  ///< in the store
  int64_t bytes = 0;
  bool is_leaving = false;  ///< the device
};

/// Where a rank keeps the state that it has offloaded. It starts as zeros.
class Store : boost::noncopyable {
 public:
  virtual ~Store() = default;

  /// These two block, and are for between steps.
  virtual void write(int64_t offset, std::span<const std::byte> bytes) = 0;
  virtual void read(int64_t offset, std::span<std::byte> bytes) = 0;

  /// Starts a copy, in order with the others, and after the work on the copy stream. Returns its number.
  virtual int64_t begin(const Transfer& transfer) = 0;
  /// Waits for that copy, unless the copy stream's events stand for it.
  virtual void end(int64_t number) = 0;

  /// What computes in the store, and where an offset is for it. Null for a file.
  [[nodiscard]] virtual Device* host() const { return nullptr; }
  [[nodiscard]] virtual DeviceAddress at(int64_t /*offset*/) const { return {}; }
};

/// In the device's pinned host memory.
std::unique_ptr<Store> make_host_store(Device& device, std::unique_ptr<Device> host, int64_t bytes);

/// In a file of `folder` that has no name, so that it goes however the process ends. A thread does the copies, so the
/// device's memory must be the host's. Refuses a folder that cannot hold it.
std::unique_ptr<Store> make_file_store(const Path& folder, int64_t bytes);

/// Whether the folder's files take memory, and not disk.
bool is_in_memory(const Path& folder);

}  // namespace weft
