#pragma once

#include <cstdint>
#include <string>
#include <tuple>
#include <vector>

namespace weft {

/// In the targets of a row that awaits masking: a token that must not become one.
inline constexpr int32_t kNeverMasked = -1;

/// At most seq_len tokens, without padding.
struct Row {
  std::vector<int32_t> tokens;
  std::vector<int32_t> targets;           ///< what to predict at each token, or kNoTarget
  std::vector<int32_t> token_types = {};  ///< empty for all zeros
  bool awaits_masking = false;            ///< a masked model's row without labels, which has no targets yet
  std::vector<int32_t> segments = {};     ///< from 1, for each of the rows that it packs; empty if it is one
  std::string id = {};                    ///< its record's `id`, as JSON; empty without one

  static auto fields(auto& self) {
    return std::tie(self.tokens, self.targets, self.token_types, self.awaits_masking, self.segments, self.id);
  }
};

}  // namespace weft
