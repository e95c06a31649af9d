// One record as one whole row, whose targets line up with its tokens.
#pragma once

#include <array>
#include <set>

#include "data/records.hpp"
#include "data/source.hpp"
#include "tokenizer/chat_encoder.hpp"

namespace weft {

/// From Hugging Face's input_ids, labels or label, token_type_ids and the masks, without the tokens that attention_mask
/// hides. It has segments if its position_ids start again.
Row row_of_ids(const Record& record, const RowLimits& limits);

/// Whether the record is a document, to be joined to the others, and not a row of its own.
bool is_document(const Record& record, const RowLimits& limits);

/// Whether it is a chat, or a prompt and its completion.
bool is_dialogue(const Record& record, const Columns& columns);

/// Whether it has a chosen and a rejected answer.
bool is_pair(const Record& record);
/// Whether those are ids.
bool is_pair_of_ids(const Record& record);
bool is_multiple_choice(const Record& record);

/// Rows from text, and pairs.
class ExampleEncoder : boost::noncopyable {
 public:
  explicit ExampleEncoder(const RowLimits& limits);

  /// It cuts a classifier's texts to fit, and then sets `was_cut`.
  Row row(const Record& record, bool& was_cut);
  [[nodiscard]] bool has_met_chat() const { return chats_.has_value(); }
  /// The last row's, if that was a chat.
  [[nodiscard]] const std::optional<EncodedChat>& last_chat() const { return last_chat_; }
  /// A notice of the first chat with a part that the template leaves out or spoils; or empty.
  [[nodiscard]] const std::string& unwritten() const { return unwritten_; }

 private:
  /// Without the special tokens that go round it.
  Ids encode(const std::string& text, const Record& record);
  [[nodiscard]] Framed framed(const Ids& first, const Ids* second = nullptr) const;
  Row completion_row(const std::string& prompt, const std::string& completion, const Record& record);
  Row dialogue_row(const Record& record);
  void check_is_written(const Chat& chat, const ChatFormat& format, const Record& record);
  Row chat_row(const Record& record);
  Row text_row(const Record& record, bool& was_cut);
  Row source_row(const Record& record);
  Row single_row(const Record& record, bool& was_cut);
  std::array<Row, 2> pair_of_texts(const Record& record);
  std::array<Row, 2> pair_of_chats(const Record& record);
  Row pair_row(const Record& record);
  Row choice_row(const Record& record);

  const RowLimits& limits_;
  const ModelTokenizer* tokenizer_;
  std::optional<Encoder> encoder_;
  std::optional<ChatEncoder> chats_;
  std::optional<EncodedChat> last_chat_;
  std::string unwritten_;
  std::set<std::string_view> known_words_;  ///< that it has looked for in the template
};

}  // namespace weft
