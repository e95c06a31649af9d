#include "transport/mpi_collectives.hpp"

#include <algorithm>

#include "base/half.hpp"
#include "transport/communicator.hpp"

namespace weft {

struct MpiCollectives::Peers {
  explicit Peers(MPI_Comm communicator) : ranks(communicator) {
    check_mpi(MPI_Comm_rank(ranks, &place), "looking at a group");
    check_mpi(MPI_Comm_size(ranks, &size), "looking at a group");
  }

  [[nodiscard]] int after(int steps) const { return (place + steps) % size; }
  [[nodiscard]] int before(int steps) const { return (place + size - steps) % size; }

  /// Pipeline messages have tag 0. No bytes make no message.
  void exchange(DeviceAddress sent, int64_t sent_bytes, int to, DeviceAddress received, int64_t received_bytes,
                int from) const {
    for (int64_t first = 0; first < std::max(sent_bytes, received_bytes); first += kSentAtOnce) {
      const auto piece = [&](int64_t bytes) {
        return static_cast<int>(std::clamp(bytes - first, int64_t{0}, kSentAtOnce));
      };
      check_mpi(MPI_Sendrecv((sent + first).raw, piece(sent_bytes), MPI_BYTE, first < sent_bytes ? to : MPI_PROC_NULL,
                             1, (received + first).raw, piece(received_bytes), MPI_BYTE,
                             first < received_bytes ? from : MPI_PROC_NULL, 1, ranks, MPI_STATUS_IGNORE),
                "exchanging parts of a tensor");
    }
  }

  /// An all-gather, or with `deals` an all-to-all, of parts of `bytes`.
  void collect(const CollectiveCall& call, int64_t bytes, bool deals) const {
    if (bytes * size <= kSentAtOnce) {
      const auto count = static_cast<int>(bytes);
      return check_mpi((deals ? MPI_Alltoall : MPI_Allgather)(call.input.raw, count, MPI_BYTE, call.output.raw, count,
                                                              MPI_BYTE, ranks),
                       "gathering parts of a tensor");
    }
    for (int step = 0; step < size; ++step) {
      exchange(call.input + (deals ? after(step) * bytes : 0), bytes, after(step), call.output + before(step) * bytes,
               bytes, before(step));
    }
  }

  void deal_unevenly(const CollectiveCall& call) const {
    for (int step = 0; step < size; ++step) {
      const UnevenPart& to = call.parts[after(step)];
      const UnevenPart& from = call.parts[before(step)];
      exchange(call.input + to.sent_from, to.sent, after(step), call.output + from.received_at, from.received,
               before(step));
    }
  }

  MPI_Comm ranks;
  int place = 0;
  int size = 1;
};

template <class PartFor>
void MpiCollectives::reduce_parts(const Peers& peers, const CollectiveCall& call, const PartFor& part_for,
                                  DeviceAddress out) {
  const DType dtype = call.type.dtype;
  const int64_t element = size_of(dtype);
  const int64_t own_first = part_for(peers.place).first;
  const int64_t own_count = part_for(peers.place).second;
  to_floats(dtype, (call.input + own_first * element).raw, own_count, sums_.data());
  for (int step = 1; step < peers.size; ++step) {
    const auto [first, count] = part_for(peers.after(step));
    peers.exchange(call.input + first * element, count * element, peers.after(step), {arrived_.data()},
                   own_count * element, peers.before(step));
    if (dtype != DType::kF32) to_floats(dtype, arrived_.data(), own_count, widened_.data());
    const float* terms = dtype == DType::kF32 ? arrived_.data() : widened_.data();
#pragma omp simd
    for (int64_t i = 0; i < own_count; ++i) sums_[i] += terms[i];
  }
  from_floats(dtype, sums_.data(), own_count, out.raw);
}

void MpiCollectives::reduce_scatter(const Peers& peers, const CollectiveCall& call) {
  const int64_t part = call.type.elements() / peers.size;
  for (int64_t first = 0; first < part; first += kReducedAtOnce) {
    const auto part_for = [&](int rank) {
      return std::pair(rank * part + first, std::min(kReducedAtOnce, part - first));
    };
    reduce_parts(peers, call, part_for, call.output + first * size_of(call.type.dtype));
  }
}

void MpiCollectives::all_reduce(const Peers& peers, const CollectiveCall& call) {
  const DType dtype = call.type.dtype;
  const int64_t element = size_of(dtype);
  for (int64_t first = 0; first < call.type.elements(); first += kReducedAtOnce) {
    const int64_t count = std::min(kReducedAtOnce, call.type.elements() - first);
    if (dtype != DType::kBF16) {
      check_mpi(MPI_Allreduce(call.input == call.output ? MPI_IN_PLACE : (call.input + first * element).raw,
                              (call.output + first * element).raw, static_cast<int>(count),
                              dtype == DType::kF64 ? MPI_DOUBLE : MPI_FLOAT, MPI_SUM, peers.ranks),
                "summing a tensor");
      continue;
    }
    // MPI has no bf16, so each rank sums one part and then shares it.
    const auto part_for = [&](int rank) {
      return std::pair(first + count * rank / peers.size, count * (rank + 1) / peers.size - count * rank / peers.size);
    };
    const auto [own_first, own_count] = part_for(peers.place);
    const DeviceAddress own = call.output + own_first * element;
    reduce_parts(peers, call, part_for, own);
    for (int step = 1; step < peers.size; ++step) {
      const auto [other_first, other_count] = part_for(peers.before(step));
      peers.exchange(own, own_count * element, peers.after(step), call.output + other_first * element,
                     other_count * element, peers.before(step));
    }
  }
}

void MpiCollectives::run(MPI_Comm ranks, const CollectiveCall& call) {
  const Peers peers(ranks);
  const int64_t bytes = call.type.bytes();
  switch (call.kind) {
    case CollectiveKind::kAllReduce: return all_reduce(peers, call);
    case CollectiveKind::kReduceScatter: return reduce_scatter(peers, call);
    case CollectiveKind::kAllGather: return peers.collect(call, bytes, false);
    case CollectiveKind::kAllToAll:
      return call.parts.empty() ? peers.collect(call, bytes / peers.size, true) : peers.deal_unevenly(call);
    case CollectiveKind::kPermute:
      return peers.exchange(call.input, bytes, call.destination, call.output, bytes, call.source);
  }
}

}  // namespace weft
