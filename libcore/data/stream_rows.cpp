// Rows that are cut from one long run of tokens.
#include <algorithm>
#include <numeric>

#include "base/error.hpp"
#include "data/source.hpp"

namespace weft {
namespace {

/// The index after each document's last token, ascending.
struct DocumentEnds {
  int64_t count = 0;
  std::function<int64_t(int64_t document)> of = {};
};

class StreamRows final : public RowSource {
 public:
  /// Gives up to `count` tokens from `first` on.
  using Read = std::function<Ids(int64_t first, int64_t count)>;

  StreamRows(const std::string& name, int64_t tokens, Read read, DocumentEnds ends, const RowLimits& limits)
      : name_(name),
        tokens_(tokens),
        read_(std::move(read)),
        ends_(std::move(ends)),
        seq_len_(limits.seq_len),
        objective_(*limits.task.objective),
        lookahead_(objective_.facts.lookahead) {
    if (limits.task.facts().labels_rows)
      refuse(
          R"({}: is plain text, but a classifier needs labels; give CSV, or JSON Lines of {{"text": "...", "label": "..."}})",
          name);
  }

  [[nodiscard]] int64_t rows() const override { return ceil_div(std::max<int64_t>(0, tokens_ - lookahead_), seq_len_); }
  [[nodiscard]] bool has_targets() const override { return rows() > 0; }
  [[nodiscard]] int64_t tokens() const override { return std::max<int64_t>(0, tokens_ - lookahead_); }
  [[nodiscard]] const std::string& name() const override { return name_; }
  [[nodiscard]] bool awaits_masking() const override { return objective_.facts.hides_tokens; }
  [[nodiscard]] bool is_stream() const override { return tokens_ > 0; }
  [[nodiscard]] bool is_packed() const override { return ends_.count > 1; }

  [[nodiscard]] Row row(int64_t index) const override {
    Row row{read_(index * seq_len_, std::min(seq_len_ + lookahead_, tokens_ - index * seq_len_)), {}};
    objective_.set_targets(row, {});
    objective_.align_targets(row);
    for (Ids* values : {&row.tokens, &row.targets}) values->resize(values->size() - lookahead_);
    if (is_packed()) divide(row, index * seq_len_);
    return row;
  }

 private:
  /// Makes each document a segment. Its last token predicts nothing.
  void divide(Row& row, int64_t first) const {
    int64_t document = 0;
    for (int64_t beyond = ends_.count; document < beyond;) {
      const int64_t middle = std::midpoint(document, beyond);
      if (ends_.of(middle) <= first) {
        document = middle + 1;
      } else {
        beyond = middle;
      }
    }
    const int64_t length = std::ssize(row.tokens);
    for (int32_t segment = 1; std::ssize(row.segments) < length; ++segment, ++document) {
      const int64_t end = document < ends_.count ? ends_.of(document) : INT64_MAX;
      if (end <= first + std::ssize(row.segments))
        refuse("{}: the ends of its documents are out of order; write it again with weft-data tokenize", name_);
      row.segments.resize(std::min(end - first, length), segment);
      if (end - first <= length) row.targets[end - first - 1] = kNoTarget;
    }
  }

  std::string name_;
  int64_t tokens_;
  Read read_;
  DocumentEnds ends_;
  int64_t seq_len_;
  const Objective& objective_;
  int64_t lookahead_;
};

}  // namespace

std::unique_ptr<RowSource> rows_of_bytes(const Path& path, const StoredText& stored, const RowLimits& limits) {
  const auto kept = std::make_shared<const HeldText>(path, stored);
  const auto read = [kept](int64_t first, int64_t count) {
    const std::string own = kept->read(first, count);
    const auto* bytes = reinterpret_cast<const unsigned char*>(own.data());
    return Ids(bytes, bytes + count);
  };
  return std::make_unique<StreamRows>(kept->name(), stored.bytes, read, DocumentEnds(), limits);
}

std::unique_ptr<RowSource> rows_of_stream(const SharedBytes& ids, const SharedBytes& document_ends,
                                          const std::string& name, const RowLimits& limits) {
  DocumentEnds ends{document_ends.count<int64_t>(),
                    [document_ends](int64_t document) { return document_ends.at<int64_t>(document); }};
  const auto read = [ids](int64_t first, int64_t count) {
    Ids own(count);
    for (int32_t& id : own) id = ids.at<int32_t>(first++);
    return own;
  };
  return std::make_unique<StreamRows>(name, ids.count<int32_t>(), read, std::move(ends), limits);
}

std::unique_ptr<RowSource> rows_of_stream(const TokenArray& array, bool keeps_documents_apart,
                                          const RowLimits& limits) {
  const TokenLayout& layout = array.layout();
  StreamRows::Read read = [array, vocabulary = limits.vocabulary](int64_t first, int64_t count) {
    return array.read(first, count, vocabulary);
  };
  DocumentEnds ends{keeps_documents_apart && layout.ends_offset != 0 ? layout.documents.value() : 0,
                    [array](int64_t document) { return array.end_of_document(document); }};
  return std::make_unique<StreamRows>(layout.file.string(), layout.count, std::move(read), std::move(ends), limits);
}

}  // namespace weft
