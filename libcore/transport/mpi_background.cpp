#include "transport/mpi_background.hpp"

#include <algorithm>
#include <cstring>

#include "base/error.hpp"
#include "transport/communicator.hpp"
#include "transport/mpi_collectives.hpp"

namespace weft {
namespace {

constexpr const char* kDoing = "passing a chunk between ranks";
constexpr int kTags = 1 << 14;  // twice this is the least that MPI promises

}  // namespace

void MpiBackground::begin(MPI_Comm ranks, int64_t sequence, const CollectiveCall& call, int handle) {
  const bool gathers = call.kind == CollectiveKind::kAllGather;
  const bool sums = call.kind == CollectiveKind::kReduceScatter || call.kind == CollectiveKind::kAllReduce;
  if (!gathers && !(sums && call.type.dtype == DType::kF32))
    fail("{} of {} cannot run in the background", to_string(call.kind), to_string(call.type));
  if (handle >= count_of(jobs_)) jobs_.resize(handle + 1);
  Job& job = jobs_[handle];
  job.call = call;
  job.ranks = ranks;
  job.tag = static_cast<int>(sequence % kTags) * 2;
  check_mpi(MPI_Comm_rank(ranks, &job.place), kDoing);
  check_mpi(MPI_Comm_size(ranks, &job.size), kDoing);
  job.elements = call.type.elements() * (gathers ? job.size : 1);
  if (gathers) {
    const DeviceAddress own = call.output + job.place * call.type.bytes();
    if (own != call.input) std::memcpy(own.raw, call.input.raw, call.type.bytes());
    gather(job);
  } else {
    offer_terms(job);
  }
  open_.push_back(handle);
}

void MpiBackground::offer_terms(Job& job) {
  job.phase = Phase::kSumming;
  job.requests.clear();
  job.terms = ceil_div(job.count_for(job.place), kPieceElements) * (job.size - 1);
  job.asked = job.added = 0;
  for (int step = 1; step < job.size; ++step) {
    const int peer = (job.place + step) % job.size;
    const float* part = static_cast<const float*>(job.call.input.raw) + job.first_of(peer);
    for (int64_t first = 0; first < job.count_for(peer); first += kPieceElements) {
      const auto count = static_cast<int>(std::min(kPieceElements, job.count_for(peer) - first));
      check_mpi(MPI_Isend(part + first, count, MPI_FLOAT, peer, job.tag, job.ranks, &job.requests.emplace_back()),
                kDoing);
    }
  }
}

void MpiBackground::gather(Job& job) {
  job.phase = Phase::kGathering;
  job.requests.clear();
  const int64_t element = size_of(job.call.type.dtype);
  const auto post = [&](auto start, int owner, int peer) {
    const DeviceAddress part = job.call.output + job.first_of(owner) * element;
    const int64_t bytes = job.count_for(owner) * element;
    for (int64_t first = 0; first < bytes; first += kSentAtOnce) {
      check_mpi(start((part + first).raw, static_cast<int>(std::min(kSentAtOnce, bytes - first)), MPI_BYTE, peer,
                      job.tag + 1, job.ranks, &job.requests.emplace_back()),
                kDoing);
    }
  };
  for (int step = 1; step < job.size; ++step) post(MPI_Isend, job.place, (job.place + step) % job.size);
  for (int step = 1; step < job.size; ++step) {
    const int peer = (job.place + job.size - step) % job.size;
    post(MPI_Irecv, peer, peer);
  }
}

bool MpiBackground::add_terms(Job& job) {
  const int peers = job.size - 1;
  const auto first_in = [&](int64_t term) { return term / peers * kPieceElements; };
  const auto count_in = [&](int64_t term) {
    return std::min(kPieceElements, job.count_for(job.place) - first_in(term));
  };
  const auto room_for = [&](int64_t term) { return &window_[term % kPiecesAtOnce * kPieceElements]; };
  const int64_t own_first = job.first_of(job.place);
  for (; job.added < job.terms; ++job.added) {
    // Asking may copy at once, so what is here already is added first, while it is in the cache.
    while (job.asked == job.added || !all_ended({&arrivals_.at(job.added % kPiecesAtOnce), 1}, kDoing)) {
      if (job.asked == std::min(job.terms, job.added + kPiecesAtOnce)) return false;
      const int peer = (job.place + peers - static_cast<int>(job.asked % peers)) % job.size;
      check_mpi(MPI_Irecv(room_for(job.asked), static_cast<int>(count_in(job.asked)), MPI_FLOAT, peer, job.tag,
                          job.ranks, &arrivals_.at(job.asked % kPiecesAtOnce)),
                kDoing);
      ++job.asked;
    }
    const int64_t first = first_in(job.added);
    const int64_t count = count_in(job.added);
    float* sums = static_cast<float*>(job.call.output.raw) + first +
                  (job.call.kind == CollectiveKind::kAllReduce ? own_first : 0);
    const float* before =
        job.added % peers > 0 ? sums : static_cast<const float*>(job.call.input.raw) + own_first + first;
    const float* term = room_for(job.added);
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) sums[i] = before[i] + term[i];
  }
  return true;
}

void MpiBackground::advance() {
  bool window_is_free = true;
  for (const int handle : open_) {
    Job& job = jobs_[handle];
    if (job.phase == Phase::kSumming) {
      window_is_free = window_is_free && add_terms(job);
      if (!window_is_free || !all_ended(job.requests, kDoing)) continue;
      job.phase = Phase::kEnded;
      if (job.call.kind == CollectiveKind::kAllReduce) gather(job);
    }
    if (job.phase == Phase::kGathering && all_ended(job.requests, kDoing)) job.phase = Phase::kEnded;
  }
  std::erase_if(open_, [&](int handle) { return has_ended(handle); });
}

}  // namespace weft
