#include "data/records.hpp"

#include <algorithm>
#include <set>

#include "base/error.hpp"
#include "base/json.hpp"
#include "base/numbers.hpp"
#include "base/text.hpp"
#include "tokenizer/normalizers.hpp"

namespace weft {
namespace {

class CsvReader {
 public:
  CsvReader(std::string_view text, const std::string& file) : text_(text), file_(file) {
    skip_blank_lines();
    if (text_.size() > 5 && text_.starts_with("sep=") && text_[5] == '\n') {  // Excel's hint
      separator_ = text_[4];
      advance(6);
      return;
    }
    const std::string_view header = text_.substr(0, text_.find('\n'));
    for (const char other : {';', '\t'}) {
      if (std::ranges::count(header, other) > std::ranges::count(header, separator_)) separator_ = other;
    }
  }

  /// Files with tabs seldom quote, so there a quote may just be text. It spans lines only if that alone gives every row
  /// the same number of cells.
  void choose_quoting() {
    if (separator_ != '\t' || text_.find('"') == std::string_view::npos) return;
    quotes_span_cells_ = false;
    if (CsvReader(*this).has_even_rows()) return;
    quotes_span_cells_ = true;
    quotes_span_cells_ = CsvReader(*this).has_even_rows();
  }

  [[nodiscard]] bool has_row() const { return !text_.empty(); }
  [[nodiscard]] int64_t line() const { return line_; }

  std::vector<std::string> row() {
    std::vector<std::string> cells;
    row_start_ = text_.data();
    for (bool has_more = true; has_more;) {
      if (std::ssize(cells) == kMostColumns)
        refuse("{}:{}: has over {} cells; keep the columns that the job needs", file_, line_,
               with_commas(kMostColumns));
      cells.push_back(cell());
      has_more = text_.starts_with(separator_);
      advance(std::min<size_t>(1, text_.size()));
    }
    skip_blank_lines();
    return cells;
  }

 private:
  bool has_even_rows() {
    try {
      const size_t cells = row().size();
      while (has_row()) {
        if (row().size() != cells) return false;
      }
      return true;
    } catch (const InputError&) {
      return false;
    }
  }

  void advance(size_t bytes) {
    line_ += std::ranges::count(text_.substr(0, bytes), '\n');
    text_.remove_prefix(bytes);
  }

  void skip_blank_lines() {
    const size_t solid = text_.find_first_not_of(" \t\n");
    advance(solid == std::string_view::npos ? text_.size() : text_.substr(0, solid).rfind('\n') + 1);
  }

  void check_length(size_t cell_bytes) const {
    if (text_.data() + cell_bytes - row_start_ > kLongestRow)
      refuse("{}:{}: the row is over {}; split it, or close its quotes", file_, line_, format_bytes(kLongestRow));
  }

  std::string cell() {
    const std::string ends{separator_, '\n'};
    const size_t bare = std::min(text_.find_first_of(ends), text_.size());
    check_length(bare);
    if (text_.starts_with('"')) {
      const std::string_view reach = quotes_span_cells_ ? text_ : text_.substr(0, bare);
      std::string content;
      for (size_t at = 1; at < reach.size(); content += reach[at++]) {
        check_length(at);
        if (reach[at] != '"') continue;
        ++at;
        if (at == reach.size() || ends.find(reach[at]) != std::string::npos) {
          advance(at);
          return content;
        }
        if (reach[at] != '"') break;
      }
      if (quotes_span_cells_)
        refuse("{}:{}: a cell's quotes do not close; write a quote within a quoted cell twice", file_, line_);
    }
    std::string content(text_.substr(0, bare));
    advance(bare);
    return content;
  }

  std::string_view text_;
  const char* row_start_ = nullptr;
  const std::string& file_;
  char separator_ = ',';
  bool quotes_span_cells_ = true;
  int64_t line_ = 1;
};

/// The bytes of a line of JSON that are within no string.
int64_t bytes_outside_text(std::string_view line) {
  int64_t bytes = 0;
  bool is_text = false;
  for (size_t at = 0; at < line.size(); ++at) {
    bytes += is_text ? 0 : 1;
    if (line[at] == '"') is_text = !is_text;
    if (line[at] == '\\') ++at;
  }
  return bytes;
}

}  // namespace

std::string Record::keys() const {
  std::vector<std::string> all;
  for (const auto& item : object.items()) all.push_back(item.key());
  return all.empty() ? "{}" : excerpt(join(all, ", "));
}

std::string Record::place() const { return line > 0 ? fmt::format("{}:{}", *file, line) : *file; }

const std::string& Record::text(const std::string& key, std::string_view remedy) const {
  if (has(key) && object[key].is_string()) return object[key].get_ref<const std::string&>();
  if (object.contains(key)) refuse("{}: {} = {} must be text", place(), excerpt(key), excerpt(object[key].dump()));
  refuse("{}: the row has no {}, but only {}; {}", place(), excerpt(key), keys(), remedy);
}

Record parse_record(std::string_view line, const std::string& file, int64_t number) {
  if (std::ssize(line) > kLongestJsonLine)
    refuse("{}:{}: the line is over {}; write one row on each line", file, number, format_bytes(kLongestJsonLine));
  if (std::ssize(line) > kLongestRow && bytes_outside_text(line) > kLongestRow / 16)
    refuse("{}:{}: the row is over {}; split it, or save its ids as .npy", file, number, format_bytes(kLongestRow));
  const std::string_view start = line.substr(std::min(line.size(), line.find_first_not_of(" \t")));
  if (!start.starts_with('{') || start.find_first_not_of("{ \t") == std::string_view::npos)
    refuse(R"({}:{}: is not a whole JSON object; write each row on one line, as {{"text": "..."}})", file, number);
  return {&file, number, parse_json<nlohmann::json>(line, file, number), line};
}

void for_each_json_record(std::string_view text, const std::string& file, int64_t first_line,
                          const RecordVisitor& visit) {
  for (int64_t number = first_line; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(text.size(), line.size() + 1));
    if (line.find_first_not_of(" \t") != std::string_view::npos && !visit(parse_record(line, file, number))) return;
  }
}

void for_each_csv_record(std::string_view text, const std::string& file, const RecordVisitor& visit) {
  CsvReader reader(text, file);
  reader.choose_quoting();
  std::vector<std::string> columns = reader.has_row() ? reader.row() : std::vector<std::string>();
  for (std::string& column : columns) column = std::string(trimmed(column));
  const std::set<std::string> named(columns.begin(), columns.end());
  while (reader.has_row()) {
    Record record{&file, reader.line(), nlohmann::json::object()};
    std::vector<std::string> cells = reader.row();
    if (std::ranges::all_of(cells, &std::string::empty)) continue;
    if (cells.size() != columns.size()) {
      refuse("{}: has {}, but the first line names {}; quote a cell that holds a comma", record.place(),
             counted(std::ssize(cells), "cell"), counted(std::ssize(columns), "column"));
    }
    for (size_t i = 0; i < cells.size(); ++i) {
      if (const std::string small = lower_case(columns[i]); !named.contains(small)) record.object[small] = cells[i];
      record.object[columns[i]] = std::move(cells[i]);
    }
    if (!visit(record)) return;
  }
}

}  // namespace weft
