#pragma once

#include <memory>
#include <span>

#include "hf/preprocessor.hpp"
#include "objective/objective.hpp"

namespace weft {

/// What an image model takes.
struct ImageShape {
  int64_t height = 0, width = 0;
  int64_t patch =
      0;  ///< a ViT's tokens are its class token and then squares of this side; 0 for a model without tokens

  [[nodiscard]] int64_t tokens() const { return patch > 0 ? 1 + (height / patch) * (width / patch) : 1; }
};

/// What a model takes from a row, and predicts.
struct Task {
  const Objective* objective = all_objectives().front();
  int64_t token_types = 0;
  int64_t labels = 0;  ///< a classifier's; 1 for a regression
  int64_t padding_token = kNone;
  int32_t first_position = 0;  ///< OPT's and RoBERTa's tables of positions have rows before it
  /// RoBERTa gives a padding token within a row the position before the first, and does not count it.
  bool skips_padding_token = false;
  /// A decoder labels a row by its last token that is not the padding token, and an encoder by its first.
  bool pools_last = false;
  int32_t start_token = 0;  ///< an encoder-decoder's decoder reads it first
  ImageShape image = {};
  /// How images come to have that shape. A job settles it, from the model's folder.
  std::shared_ptr<const Preprocessor> preprocessor = {};

  [[nodiscard]] const Objective::Facts& facts() const { return objective->facts; }
  [[nodiscard]] bool reads_images() const { return image.height > 0; }
  [[nodiscard]] int64_t pooled_place(std::span<const int32_t> tokens) const;
  /// An encoder-decoder's row. Its decoder reads the targets one place late.
  [[nodiscard]] Row row_of_source(std::vector<int32_t> source, std::vector<int32_t> targets) const;
  /// Its first token is 0 and has the label, and all others are 1. Their types are the other way round.
  [[nodiscard]] Row row_of_image(EncodedImage encoded, int32_t label) const;
  /// The objective's inputs, with this model's positions and its place for a row's label.
  void write_inputs(const Row& row, const Objective::InputSink& put) const;
};

}  // namespace weft
