#include "transport/requests.hpp"

#include <algorithm>
#include <array>

#include "base/tensor_type.hpp"
#include "transport/communicator.hpp"

namespace weft {
namespace {

constexpr const char* kPassingState = "passing state between ranks";
constexpr int kRequestTag = 1;
constexpr int kAnswerTag = 2;

}  // namespace

void Requests::serve_one() {
  int has_come = 0;
  MPI_Status status;
  check_mpi(MPI_Iprobe(MPI_ANY_SOURCE, kRequestTag, MPI_COMM_WORLD, &has_come, &status), kPassingState);
  if (has_come == 0) return;
  int count = 0;
  check_mpi(MPI_Get_count(&status, MPI_INT32_T, &count), kPassingState);
  arrived_.resize(count);
  check_mpi(
      MPI_Recv(arrived_.data(), count, MPI_INT32_T, status.MPI_SOURCE, kRequestTag, MPI_COMM_WORLD, MPI_STATUS_IGNORE),
      kPassingState);
  const std::span<const float> answer = serve_(arrived_);
  // The asker has posted its receive already, so this cannot wait for one that waits for it.
  check_mpi(MPI_Send(answer.data(), count_of(answer), MPI_FLOAT, status.MPI_SOURCE, kAnswerTag, MPI_COMM_WORLD),
            kPassingState);
}

void Requests::ask(int rank, std::span<const int32_t> request, std::span<float> answer) {
  if (rank == world_.rank()) {
    std::ranges::copy(serve_(request), answer.begin());
    return;
  }
  const auto wait = world_.awaiting();
  std::array<MPI_Request, 2> pending{};
  check_mpi(MPI_Irecv(answer.data(), count_of(answer), MPI_FLOAT, rank, kAnswerTag, MPI_COMM_WORLD, &pending.front()),
            kPassingState);
  check_mpi(
      MPI_Isend(request.data(), count_of(request), MPI_INT32_T, rank, kRequestTag, MPI_COMM_WORLD, &pending.back()),
      kPassingState);
  do serve_one();
  while (!all_ended(pending, kPassingState));
}

void Requests::finish() {
  if (world_.size() == 1) return;
  const auto wait = world_.awaiting();
  MPI_Request barrier = MPI_REQUEST_NULL;
  check_mpi(MPI_Ibarrier(MPI_COMM_WORLD, &barrier), kPassingState);
  do serve_one();
  while (!all_ended({&barrier, 1}, kPassingState));
}

}  // namespace weft
