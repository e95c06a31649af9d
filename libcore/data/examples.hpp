// One record as one whole row, whose targets line up with its tokens.
#pragma once

#include "data/records.hpp"
#include "data/source.hpp"

namespace weft {

/// From Hugging Face's input_ids, labels or label, token_type_ids and the masks, without the tokens that attention_mask
/// hides. It has segments if its position_ids start again.
Row row_of_ids(const Record& record, const RowLimits& limits);

/// Whether the record is a document, to be joined to the others, and not a row of its own.
bool is_document(const Record& record, const RowLimits& limits);

/// Whether it is a chat, or a prompt and its completion.
bool is_dialogue(const Record& record, const Columns& columns);

/// Rows from text.
class ExampleEncoder {
 public:
  explicit ExampleEncoder(const RowLimits& limits);

  /// It cuts a classifier's texts to fit, and then sets `was_cut`.
  Row row(const Record& record, bool& was_cut);
  [[nodiscard]] bool has_met_chat() const { return has_met_chat_; }

 private:
  /// Without the special tokens that go round it.
  Ids encode(const std::string& text, const Record& record);
  [[nodiscard]] Framed framed(const Ids& first, const Ids* second = nullptr) const;
  Row completion_row(const Record& record);
  Row chat_row(const Record& record);
  Row text_row(const Record& record, bool& was_cut);

  const RowLimits& limits_;
  const ModelTokenizer* tokenizer_;
  std::optional<Encoder> encoder_;
  bool has_met_chat_ = false;
};

}  // namespace weft
