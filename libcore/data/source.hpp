#pragma once

#include <boost/core/noncopyable.hpp>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "data/index.hpp"
#include "data/token_array.hpp"
#include "io/mapped_text.hpp"
#include "model/model.hpp"
#include "tokenizer/chat.hpp"

namespace weft {

/// What packing must know of a row.
struct RowShape {
  int64_t tokens;
  bool awaits_masking;
};

/// The tokenizer of a job's text, which is read only when some text needs it.
class TextCoding {
 public:
  TextCoding() = default;
  TextCoding(CompanionFiles files, std::string place, ChatSettings chat);

  /// Null if the model has none, and text is read as bytes. From then on, the files name its class.
  const ModelTokenizer* tokenizer();
  /// Null also if no text has needed it.
  [[nodiscard]] const ModelTokenizer* tokenizer_if_read() const { return tokenizer_ ? &*tokenizer_ : nullptr; }
  /// Refuses bytes. From then on, the files say its template. Once the tokenizer is read, threads may call it at once.
  const ChatFormat& chat();
  [[nodiscard]] bool names_template() const {
    return !chat_settings_.place.empty() || chat_settings_.style != ChatStyle::kAuto;
  }

  /// Takes a token file's tokenizer, if the model has none.
  void adopt(const CompanionFiles& files, const std::string& place);
  [[nodiscard]] const CompanionFiles& files() const { return files_; }
  [[nodiscard]] const std::string& place() const { return place_; }
  /// Of all that decides a text's ids, wherever it lies. Reading the tokenizer does not change it.
  [[nodiscard]] uint64_t identity() const { return identity_; }

 private:
  CompanionFiles files_;
  std::string place_;
  ChatSettings chat_settings_;
  std::shared_ptr<std::mutex> chat_mutex_ = std::make_shared<std::mutex>();
  uint64_t identity_ = 0;
  std::optional<ModelTokenizer> tokenizer_;
  std::optional<ChatFormat> chat_;
};

/// The keys of rows that hold text.
struct Columns {
  std::string text = "text", pair = "text_pair", label = "label", image = "image";

  static auto fields(auto& self) { return std::tie(self.text, self.pair, self.label, self.image); }
};

/// What rows must be, and how text becomes them.
struct RowLimits {
  int64_t seq_len = 0;
  int64_t vocabulary = 0;
  Task task = {};
  std::shared_ptr<TextCoding> coding = std::make_shared<TextCoding>();
  Columns columns = {};
  std::vector<std::string> label_names = {};
  int threads = 1;
  bool may_lack_labels = false;  ///< for a classifier that only predicts
  std::shared_ptr<DataIndex> index = std::make_shared<DataIndex>();
  bool takes_choices = false;  ///< multiple-choice rows, which are only for evaluation
  int64_t target_len = 0;      ///< of an encoder-decoder; 0 if seq_len bounds its targets too

  /// seq_len bounds each sequence of a pair.
  [[nodiscard]] int64_t row_tokens() const { return task.facts().compares_pairs ? 2 * seq_len : seq_len; }
};

/// One file's rows. Threads may read them at once.
class RowSource : boost::noncopyable {
 public:
  virtual ~RowSource() = default;

  [[nodiscard]] virtual int64_t rows() const = 0;
  [[nodiscard]] virtual Row row(int64_t index) const = 0;
  /// A source of examples knows it without reading the row.
  [[nodiscard]] virtual RowShape shape(int64_t index) const {
    const Row own = row(index);
    return {std::ssize(own.tokens), own.awaits_masking};
  }
  [[nodiscard]] virtual bool has_targets() const = 0;
  /// In all its rows.
  [[nodiscard]] virtual int64_t tokens() const = 0;
  /// The tokens that its longest example has before it is cut; 0 for a stream.
  [[nodiscard]] virtual int64_t longest() const { return 0; }
  /// Of an encoder-decoder's rows, after they are cut.
  [[nodiscard]] virtual int64_t longest_target() const { return 0; }
  /// Of its file, or its first.
  [[nodiscard]] virtual const std::string& name() const = 0;
  /// Whether any row does.
  [[nodiscard]] virtual bool awaits_masking() const = 0;
  /// Whether its rows are cut from one run of tokens, and so are full.
  [[nodiscard]] virtual bool is_stream() const { return false; }
  /// Whether a row may hold several, which are to be kept apart.
  [[nodiscard]] virtual bool is_packed() const { return false; }
  /// Whether its rows are multiple choice.
  [[nodiscard]] virtual bool has_choices() const { return false; }
  /// For a classifier, the rows of each class.
  [[nodiscard]] virtual std::vector<int64_t> class_counts() const { return {}; }
};

// In these three, row r holds tokens r * seq_len onward, and each predicts the next, or is masked.

/// Each byte is a token.
std::unique_ptr<RowSource> rows_of_bytes(const Path& path, const StoredText& stored, const RowLimits& limits);
/// With `document_ends`, each the index after a document's last token, a row keeps its documents apart. They are arrays
/// of int32 and int64.
std::unique_ptr<RowSource> rows_of_stream(const SharedBytes& ids, const SharedBytes& document_ends,
                                          const std::string& name, const RowLimits& limits);
/// It checks a row's ids when that is read.
std::unique_ptr<RowSource> rows_of_stream(const TokenArray& array, bool keeps_documents_apart, const RowLimits& limits);

struct ExampleOptions {
  bool is_csv = false;
  bool keeps_packed_rows = false;  ///< without it, each part of a line that packs several is a row
};

/// What parsing a file of examples finds.
struct ExampleScan {
  int64_t seq_len = 0;
  uint64_t coding = 0;      ///< its identity, if any row was text
  SharedBytes places = {};  ///< of the rows, in the file or among the kept ones
  SharedBytes kept = {};    ///< the rows that were text
  std::vector<int64_t> class_counts = {};
  int64_t tokens = 0, longest = 0, too_long = 0, emptied = 0;
  bool has_targets = false, awaits_masking = false, is_packed = false, has_chats = false, has_choices = false;
  std::string unwritten = {};  ///< as ExampleEncoder has it
  int64_t longest_target = 0, cut_targets = 0;

  /// Rows that were not cut are the same at any length that they fit.
  [[nodiscard]] bool holds_for(const RowLimits& limits) const {
    return (limits.seq_len == seq_len || (too_long == 0 && longest <= limits.seq_len)) &&
           (limits.target_len == 0
                ? cut_targets == 0
                : (cut_targets == 0 ? longest_target <= limits.target_len : longest_target == limits.target_len)) &&
           (kept.view.empty() || coding == limits.coding->identity());
  }
  static auto fields(auto& self) {
    return std::tie(self.seq_len, self.coding, self.places, self.kept, self.class_counts, self.tokens, self.longest,
                    self.too_long, self.emptied, self.has_targets, self.awaits_masking, self.is_packed, self.has_chats,
                    self.has_choices, self.unwritten, self.longest_target, self.cut_targets);
  }
};

/// Each line of JSON Lines, or of a CSV file, is a row: of ids, a prompt and its completion, chat messages, or text
/// with a label. All are checked now.
ExampleScan scan_examples(const MappedText& file, const ExampleOptions& options, const RowLimits& limits);
std::unique_ptr<RowSource> rows_of_examples(const Path& path, const StoredText& stored, ExampleScan scan,
                                            const RowLimits& limits, std::vector<std::string>& notices);

/// Cuts a row to seq_len, or each sequence of a pair or of a multiple choice, and puts each target at the token that
/// predicts it.
void cut_and_align(Row& row, const RowLimits& limits);

/// Which of the rows go together, as packed() has them.
std::vector<std::vector<int64_t>> pack_shapes(int64_t rows, const std::function<RowShape(int64_t)>& shape_of,
                                              int64_t seq_len, bool may_reorder);
/// As a further segment, or as many as it has.
void append_packed(Row part, Row& whole);
/// Each segment as a row.
std::vector<Row> sequences_of(const Row& row);

/// Packs the sources' rows, end to end and in order, into rows of at most seq_len. With `may_reorder`, a row goes into
/// the fullest of several recent ones that has room for it.
std::unique_ptr<RowSource> packed(std::vector<std::unique_ptr<RowSource>> sources, int64_t seq_len, bool may_reorder);

}  // namespace weft
