#include "compile/passes/passes.hpp"

namespace weft {

/// Each handle costs an event, so finished chunk ops hand theirs on.
Program assign_handles(Program program) {
  for (PipelineRank& pp_rank : program.pp_ranks) {
    std::vector<int> free;
    std::vector<int> handle_of(pp_rank.chunk_ops.size());
    for (Move& move : pp_rank.moves) {
      if (move.kind == MoveKind::kFinish) free.push_back(move.slot = handle_of[move.subject]);
      if (move.kind != MoveKind::kStart) continue;
      if (free.empty()) free.push_back(pp_rank.handles++);
      move.slot = handle_of[move.subject] = free.back();
      free.pop_back();
    }
  }
  return program;
}

}  // namespace weft
