// The MPI pieces that the world, the transport and the checkpoint writer share.
#pragma once

#include <mpi.h>

#include <span>
#include <utility>

namespace weft {

/// Throws with MPI's own words unless `status` is success.
void check_mpi(int status, const char* doing);

/// Lets them advance, and does not wait.
inline bool all_ended(std::span<MPI_Request> requests, const char* doing) {
  int done = 0;
  check_mpi(MPI_Testall(static_cast<int>(requests.size()), requests.data(), &done, MPI_STATUSES_IGNORE), doing);
  return done != 0;
}

/// Owns a communicator, or none.
class Communicator {
 public:
  explicit Communicator(MPI_Comm owned) : handle_(owned) {}
  Communicator(Communicator&& other) noexcept : handle_(std::exchange(other.handle_, MPI_COMM_NULL)) {}
  Communicator& operator=(Communicator&&) = delete;
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator() {
    if (handle_ != MPI_COMM_NULL) MPI_Comm_free(&handle_);
  }

  [[nodiscard]] MPI_Comm get() const { return handle_; }

 private:
  MPI_Comm handle_;
};

}  // namespace weft
