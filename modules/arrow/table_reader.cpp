// The module that reads Parquet and Arrow files, as JSON Lines.
#include <arrow/api.h>
#include <arrow/io/file.h>
#include <arrow/ipc/reader.h>
#include <arrow/util/base64.h>
#include <arrow/util/io_util.h>
#include <parquet/arrow/reader.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>
#include <system_error>

#include "io/table.hpp"

namespace weft {
namespace {

constexpr int64_t kRowsAtOnce = 128;
constexpr int64_t kBufferBytes = 1 << 20;

void check(const arrow::Status& status) {
  if (status.ok()) return;
  if (const int error = arrow::internal::ErrnoFromStatus(status); error != 0)
    throw std::system_error(error, std::generic_category());
  throw std::runtime_error(status.message());
}

template <class Value>
Value checked(arrow::Result<Value> result) {
  check(result.status());
  return std::move(result).ValueUnsafe();
}

/// Writes one element of an array.
class JsonWriter {
 public:
  explicit JsonWriter(std::string& out) : out_(out) {}

  /// A table has every field in every row, and null where the row had none. So those are left out.
  void write_object(const arrow::FieldVector& fields, const arrow::ArrayVector& columns, int64_t at) {
    out_ += '{';
    for (size_t i = 0; i < fields.size(); ++i) {
      if (columns[i]->IsNull(at)) continue;
      separate();
      write_text(fields[i]->name());
      out_ += ':';
      write(*columns[i], at);
    }
    out_ += '}';
  }

 private:
  void write(const arrow::Array& array, int64_t at) {
    if (array.IsNull(at)) {
      out_ += "null";
      return;
    }
    using Type = arrow::Type;
    switch (array.type_id()) {
      case Type::BOOL: out_ += as<arrow::BooleanArray>(array).Value(at) ? "true" : "false"; return;
      case Type::INT8: return write_number(as<arrow::Int8Array>(array).Value(at));
      case Type::INT16: return write_number(as<arrow::Int16Array>(array).Value(at));
      case Type::INT32: return write_number(as<arrow::Int32Array>(array).Value(at));
      case Type::INT64: return write_number(as<arrow::Int64Array>(array).Value(at));
      case Type::UINT8: return write_number(as<arrow::UInt8Array>(array).Value(at));
      case Type::UINT16: return write_number(as<arrow::UInt16Array>(array).Value(at));
      case Type::UINT32: return write_number(as<arrow::UInt32Array>(array).Value(at));
      case Type::UINT64: return write_number(as<arrow::UInt64Array>(array).Value(at));
      case Type::FLOAT: return write_number(as<arrow::FloatArray>(array).Value(at));
      case Type::DOUBLE: return write_number(as<arrow::DoubleArray>(array).Value(at));
      case Type::STRING: return write_text(as<arrow::StringArray>(array).GetView(at));
      case Type::LARGE_STRING: return write_text(as<arrow::LargeStringArray>(array).GetView(at));
      case Type::STRING_VIEW: return write_text(as<arrow::StringViewArray>(array).GetView(at));
      case Type::BINARY: return write_bytes(as<arrow::BinaryArray>(array).GetView(at));
      case Type::LARGE_BINARY: return write_bytes(as<arrow::LargeBinaryArray>(array).GetView(at));
      case Type::BINARY_VIEW: return write_bytes(as<arrow::BinaryViewArray>(array).GetView(at));
      case Type::FIXED_SIZE_BINARY: return write_bytes(as<arrow::FixedSizeBinaryArray>(array).GetView(at));
      case Type::LIST: return write_list(as<arrow::ListArray>(array), at);
      case Type::LARGE_LIST: return write_list(as<arrow::LargeListArray>(array), at);
      case Type::LIST_VIEW: return write_list(as<arrow::ListViewArray>(array), at);
      case Type::LARGE_LIST_VIEW: return write_list(as<arrow::LargeListViewArray>(array), at);
      case Type::FIXED_SIZE_LIST: return write_list(as<arrow::FixedSizeListArray>(array), at);
      case Type::MAP: return write_map(as<arrow::MapArray>(array), at);
      case Type::STRUCT: return write_object(array.type()->fields(), as<arrow::StructArray>(array).fields(), at);
      case Type::DICTIONARY:
        return write(*as<arrow::DictionaryArray>(array).dictionary(),
                     as<arrow::DictionaryArray>(array).GetValueIndex(at));
      case Type::EXTENSION: return write_extension(as<arrow::ExtensionArray>(array), at);
      default: return write_text(checked(array.GetScalar(at))->ToString());
    }
  }

  template <class Concrete>
  static const Concrete& as(const arrow::Array& array) {
    return static_cast<const Concrete&>(array);
  }

  void separate() {
    if (out_.back() != '{' && out_.back() != '[') out_ += ',';
  }

  /// A float stays one, since a template prints 2.0 and 2 differently.
  template <class Number>
  void write_number(Number value) {
    std::array<char, 32> room{};
    const std::string_view text(room.data(), std::to_chars(room.data(), room.data() + room.size(), value).ptr);
    out_ += std::isfinite(static_cast<double>(value)) ? text : "null";
    if (std::is_floating_point_v<Number> && text.find_first_not_of("-0123456789") == std::string_view::npos)
      out_ += ".0";
  }

  void write_text(std::string_view text) { out_ += nlohmann::json(text).dump(); }

  /// Some writers do not mark their text as that. Other bytes, but for an image's, become their number.
  void write_bytes(std::string_view bytes) {
    if (bytes.starts_with(weft::kPngMagic) || bytes.starts_with(weft::kJpegMagic)) {
      out_ += R"({"base64":")" + arrow::util::base64_encode(bytes) + R"("})";
      return;
    }
    try {
      write_text(bytes);
    } catch (const nlohmann::json::type_error&) {
      out_ += nlohmann::json{{"bytes", bytes.size()}}.dump();
    }
  }

  template <class List>
  void write_list(const List& list, int64_t at) {
    out_ += '[';
    for (int64_t i = 0; i < list.value_length(at); ++i) {
      separate();
      write(*list.values(), list.value_offset(at) + i);
    }
    out_ += ']';
  }

  void write_map(const arrow::MapArray& map, int64_t at) {
    out_ += '{';
    for (int64_t i = map.value_offset(at); i < map.value_offset(at + 1); ++i) {
      separate();
      write_text(checked(map.keys()->GetScalar(i))->ToString());
      out_ += ':';
      write(*map.items(), i);
    }
    out_ += '}';
  }

  /// `datasets` keeps values of no fixed shape as Arrow's JSON.
  void write_extension(const arrow::ExtensionArray& array, int64_t at) {
    std::string text = array.extension_type()->extension_name() == "arrow.json"
                           ? checked(array.storage()->GetScalar(at))->ToString()
                           : "";
    if (!nlohmann::json::accept(text)) return write(*array.storage(), at);
    std::ranges::replace_if(text, [](char letter) { return letter == '\n' || letter == '\r'; }, ' ');
    out_ += text;
  }

  std::string& out_;
};

class ArrowTable final : public TableReader {
 public:
  ArrowTable(const char* path, std::string_view start) : file_(checked(arrow::io::ReadableFile::Open(path, pool_))) {
    arrow::ipc::IpcReadOptions options;
    options.memory_pool = pool_;
    options.use_threads = false;
    if (start.starts_with(kParquetMagic)) {
      open_parquet();
    } else if (start.starts_with(kArrowFileMagic)) {
      indexed_ = checked(arrow::ipc::RecordBatchFileReader::Open(file_, options));
    } else {
      batches_ = checked(arrow::ipc::RecordBatchStreamReader::Open(file_, options));
    }
  }

  bool append_rows(std::string& lines) override {
    while (!batch_ || at_ == batch_->num_rows()) {
      if (!next_batch()) return false;
    }
    JsonWriter writer(lines);
    const arrow::ArrayVector& columns = batch_->columns();
    for (const int64_t end = std::min(at_ + kRowsAtOnce, batch_->num_rows()); at_ < end; ++at_, ++rows_done_) {
      writer.write_object(batch_->schema()->fields(), columns, at_);
      lines += '\n';
    }
    return true;
  }

  [[nodiscard]] int64_t bytes_read() const override {
    if (!parquet_ && !indexed_) return checked(file_->Tell());
    const double share =
        parquet_ ? static_cast<double>(rows_done_) /
                       std::max(1.0, static_cast<double>(parquet_->parquet_reader()->metadata()->num_rows()))
                 : static_cast<double>(next_) / std::max(1, indexed_->num_record_batches());
    return std::llround(share * static_cast<double>(checked(file_->GetSize())));
  }

 private:
  /// A row group may be larger than memory, so it is read a page at a time.
  void open_parquet() {
    parquet::ReaderProperties reading(pool_);
    reading.enable_buffered_stream();
    reading.set_buffer_size(kBufferBytes);
    reading.set_page_checksum_verification(true);
    parquet::ArrowReaderProperties batching(false);
    batching.set_batch_size(kRowsAtOnce);
    batching.set_pre_buffer(false);
    parquet::arrow::FileReaderBuilder builder;
    check(builder.Open(file_, reading));
    parquet_ = checked(builder.memory_pool(pool_)->properties(batching)->Build());
    batches_ = checked(parquet_->GetRecordBatchReader());
  }

  bool next_batch() {
    at_ = 0;
    if (indexed_) {
      batch_ = next_ < indexed_->num_record_batches() ? checked(indexed_->ReadRecordBatch(next_++)) : nullptr;
    } else {
      batch_ = checked(batches_->Next());
    }
    if (batch_) check(batch_->ValidateFull());
    return batch_ != nullptr;
  }

  arrow::MemoryPool* pool_ = arrow::system_memory_pool();
  std::shared_ptr<arrow::io::ReadableFile> file_;
  std::unique_ptr<parquet::arrow::FileReader> parquet_;
  std::shared_ptr<arrow::ipc::RecordBatchFileReader> indexed_;
  std::shared_ptr<arrow::RecordBatchReader> batches_;
  std::shared_ptr<arrow::RecordBatch> batch_;
  int64_t at_ = 0, rows_done_ = 0;
  int next_ = 0;
};

}  // namespace
}  // namespace weft

extern "C" [[gnu::visibility("default")]] weft::TableReader* weft_open_table_1(const char* path,
                                                                               std::string_view start) {
  return new weft::ArrowTable(path, start);
}
