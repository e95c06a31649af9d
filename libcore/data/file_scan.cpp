#include "data/file_scan.hpp"

#include "base/random.hpp"
#include "data/examples.hpp"

namespace weft {
namespace {

uint64_t sampled_checksum(std::string_view text) {
  constexpr size_t kSamples = 64;
  constexpr size_t kSampleBytes = 1 << 16;
  const size_t stride = std::max(kSampleBytes, text.size() / kSamples);
  uint64_t sum = text.size();
  for (size_t at = 0; at < text.size(); at += stride) sum = fold(sum, hash_name(text.substr(at, kSampleBytes)));
  return sum;
}

std::optional<RowFields> fields_of(const Record& first, const Columns& columns) {
  if (first.has("input_ids") || is_dialogue(first, columns) || is_pair(first)) return std::nullopt;
  RowFields fields{first.place(), {}};
  for (const auto& item : first.object.items()) fields.keys.push_back(item.key());
  return fields;
}

}  // namespace

std::optional<ArrayScan> scan_array(const Path& path, const std::string& key, const RowLimits& limits,
                                    const std::function<void(const TokenFile&)>& check_header) {
  constexpr int64_t kChecked = 1 << 14;
  constexpr size_t kSummed = 1 << 12;
  if (!is_present(path.string() + ".idx")) File::open_input(path, key);
  const std::optional<TokenFile> own = TokenFile::open(path);
  if (own) check_header(*own);
  const std::optional<TokenLayout> layout = own ? own->layout : foreign_layout(path);
  if (!layout) return std::nullopt;
  const TokenArray array(*layout);
  ArrayScan scan{own.value_or(TokenFile{*layout}), own.has_value(), array.sample()};
  Ids ids = array.read(0, kChecked, limits.vocabulary);
  ids.resize(rows_of_stream(array, false, limits)->rows() > 0 ? std::min(ids.size(), kSummed) : 0);
  scan.checksum = fold(scan.header.checksum, layout->count);
  if (const std::optional<ExampleLayout>& examples = scan.header.examples) {
    if (examples->targets_offset > array.sample().size - layout->count)
      refuse("{}: is cut short; write it again with weft-data tokenize", path.string());
    scan.checksum = fold(scan.checksum, examples->checksum);
  }
  for (const int32_t id : ids) scan.checksum = fold(scan.checksum, id);
  return scan;
}

TextStart scan_start(const Path& path, const std::string& key, const RowLimits& limits) {
  const FileStart start = start_of_rows(path, key, limits.columns.text);
  TextStart scan{start.format, start.format == RowFormat::kText};
  start.visit_first([&](const Record& first) {
    scan = {start.format, is_document(first, limits), first.has("input_ids") || is_pair_of_ids(first),
            fields_of(first, limits.columns)};
  });
  return scan;
}

TextScan scan_text(const MappedText& file, RowFormat format, const RowLimits& limits) {
  TextScan scan{file.stored(), sampled_checksum(file.text())};
  if (format != RowFormat::kCsv) return scan;
  for_each_csv_record(file.text(), file.name(), [&](const Record& first) {
    scan.first_fields = fields_of(first, limits.columns);
    return false;
  });
  return scan;
}

}  // namespace weft
