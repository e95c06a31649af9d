#pragma once

#include <cstdint>
#include <string>
#include <tuple>
#include <vector>

namespace weft {

/// In the targets of a row that awaits masking: a token that must not become one.
inline constexpr int32_t kNeverMasked = -1;

/// A PNG or a JPEG, in a file or at hand.
struct EncodedImage {
  std::string name;  ///< for messages; empty if there is no image
  std::string file = {}, bytes = {};
};

/// At most seq_len tokens, without padding.
struct Row {
  std::vector<int32_t> tokens;
  std::vector<int32_t> targets;           ///< what to predict at each token, or kNoTarget
  std::vector<int32_t> token_types = {};  ///< empty for all zeros
  bool awaits_masking = false;            ///< a masked model's row without labels, which has no targets yet
  std::vector<int32_t> segments = {};     ///< from 1, for each of the rows that it packs; empty if it is one
  std::string id = {};                    ///< its record's `id`, as JSON; empty without one
  /// Of a multiple-choice row, which has a segment for each choice: their characters, and the right one.
  std::vector<int32_t> choice_lengths = {};
  int32_t answer = 0;
  std::vector<int32_t> source = {};  ///< what an encoder-decoder's encoder reads
  EncodedImage image = {};
  std::vector<int32_t> pixels = {};  ///< with the bits of fp32, once the image has been decoded

  static auto fields(auto& self) {
    return std::tie(self.tokens, self.targets, self.token_types, self.awaits_masking, self.segments, self.id,
                    self.choice_lengths, self.answer, self.source);
  }
};

}  // namespace weft
