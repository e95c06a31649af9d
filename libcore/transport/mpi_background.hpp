#pragma once

#include <mpi.h>

#include <array>
#include <vector>

#include "runtime/transport.hpp"

namespace weft {

/// All-gathers, and fp32 reduce-scatters and all-reduces, that advance while kernels run. A rank offers all its parts
/// at once, and its peers take them whenever they poll, so a rank that is a little late holds up no other. MPI's own
/// non-blocking reductions would allocate copies of the whole tensor.
class MpiBackground {
 public:
  /// The members of `ranks` begin their collectives in one order. `sequence` counts them.
  void begin(MPI_Comm ranks, int64_t sequence, const CollectiveCall& call, int handle);
  void advance();
  [[nodiscard]] bool has_ended(int handle) const { return jobs_.at(handle).phase == Phase::kEnded; }

 private:
  enum class Phase : uint8_t { kSumming, kGathering, kEnded };

  struct Job {
    CollectiveCall call = {};
    MPI_Comm ranks = MPI_COMM_NULL;
    int place = 0, size = 1, tag = 0;
    int64_t elements = 0;  ///< of all the parts
    Phase phase = Phase::kEnded;
    std::vector<MPI_Request> requests = {};
    int64_t terms = 0, asked = 0, added = 0;  ///< a term is one peer's share of one piece of this rank's part

    [[nodiscard]] int64_t first_of(int member) const { return elements * member / size; }
    [[nodiscard]] int64_t count_for(int member) const { return first_of(member + 1) - first_of(member); }
  };

  static void offer_terms(Job& job);
  static void gather(Job& job);
  /// Adds the terms that have arrived, in a fixed order. Returns whether that was all of them.
  bool add_terms(Job& job);

  /// Pieces are summed while they are still in the cache.
  static constexpr int64_t kPieceElements = int64_t{1} << 16;
  static constexpr int64_t kPiecesAtOnce = 8;

  std::vector<Job> jobs_;  ///< by handle
  std::vector<int> open_;  ///< handles, from the oldest, which has the first claim on the window
  std::vector<float> window_ = std::vector<float>(kPiecesAtOnce * kPieceElements);
  std::array<MPI_Request, kPiecesAtOnce> arrivals_ = {};
};

}  // namespace weft
