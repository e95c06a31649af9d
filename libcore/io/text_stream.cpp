#include "io/text_stream.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>
#include <zlib.h>
#include <zstd.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/module.hpp"
#include "base/numbers.hpp"
#include "base/text.hpp"
#include "io/table.hpp"

namespace weft {
namespace {

using Source = TextStream::Source;

constexpr size_t kBlockBytes = 1 << 18;
constexpr std::string_view kGzip = "\x1F\x8B";

bool is_zstd(std::string_view start) {
  return start.starts_with("\x28\xB5\x2F\xFD") || (start.size() >= 4 && start.substr(1, 3) == "\x2A\x4D\x18");
}

Source file_source(const Path& path, std::string_view role, const std::shared_ptr<int64_t>& count) {
  const auto file = std::make_shared<File>(File::open_input(path, role));
  return [=, end = file->size()](char* room, size_t size) {
    const int64_t filled = std::min(static_cast<int64_t>(size), end - *count);
    file->read_at(*count, filled, room);
    *count += filled;
    return static_cast<size_t>(filled);
  };
}

Source standard_input(const std::shared_ptr<int64_t>& count) {
  return [=](char* room, size_t size) {
    size_t filled = 0;
    while (filled < size) {
      const ssize_t more = read(STDIN_FILENO, room + filled, size - filled);
      if (more == 0) break;
      if (more < 0 && errno != EINTR) refuse("standard input: cannot read it: {}; check the file", last_system_error());
      filled += std::max<ssize_t>(more, 0);
    }
    *count += static_cast<int64_t>(filled);
    return filled;
  };
}

/// What one call of a decompressor did.
struct Unpacked {
  size_t taken, given;
  bool is_between_frames;
};

/// `unpack(input, room, size)` throws on damage.
template <class Unpack>
Source unpacking(const Source& source, std::string start, const std::string& name, const Unpack& unpack) {
  return [=, input = std::move(start), at = size_t{0}, is_whole = true](char* room, size_t size) mutable {
    size_t filled = 0;
    while (filled < size) {
      if (at == input.size()) {
        input.resize(kBlockBytes);
        input.resize(source(input.data(), input.size()));
        at = 0;
      }
      if (input.empty() && is_whole) break;
      const Unpacked done = unpack(std::string_view(input).substr(at), room + filled, size - filled);
      if (input.empty() && done.given == 0 && !done.is_between_frames)
        refuse("{}: is cut short; download or copy it again", name);
      at += done.taken;
      filled += done.given;
      is_whole = done.is_between_frames;
    }
    return filled;
  };
}

// These call zlib and zstd themselves. libarchive does not check gzip's CRC, so it passes damaged text; and it refuses
// the long windows of `zstd --long`.
Source gzip_source(const Source& source, std::string start, const std::string& name) {
  const std::shared_ptr<z_stream> stream(new z_stream(), [](z_stream* own) {
    inflateEnd(own);
    delete own;
  });
  if (inflateInit2(stream.get(), MAX_WBITS + 16) != Z_OK) throw std::bad_alloc();
  return unpacking(source, std::move(start), name, [=](std::string_view input, char* room, size_t size) {
    stream->next_in = reinterpret_cast<Bytef*>(const_cast<char*>(input.data()));  // zlib only reads it
    stream->avail_in = static_cast<uInt>(input.size());
    stream->next_out = reinterpret_cast<Bytef*>(room);
    stream->avail_out = static_cast<uInt>(size);
    const int status = inflate(stream.get(), Z_NO_FLUSH);
    if ((status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR) ||
        (status == Z_STREAM_END && inflateReset(stream.get()) != Z_OK))
      refuse("{}: is damaged gzip ({}); download or copy it again", name,
             stream->msg != nullptr ? stream->msg : "no reason given");
    return Unpacked{input.size() - stream->avail_in, size - stream->avail_out, status == Z_STREAM_END};
  });
}

Source zstd_source(const Source& source, std::string start, const std::string& name) {
  const std::shared_ptr<ZSTD_DCtx> stream(ZSTD_createDCtx(), ZSTD_freeDCtx);
  if (!stream || ZSTD_isError(ZSTD_DCtx_setParameter(stream.get(), ZSTD_d_windowLogMax, 31)) != 0)
    throw std::bad_alloc();
  return unpacking(source, std::move(start), name, [=](std::string_view input, char* room, size_t size) {
    ZSTD_inBuffer in{input.data(), input.size(), 0};
    ZSTD_outBuffer out{room, size, 0};
    const size_t status = ZSTD_decompressStream(stream.get(), &out, &in);
    if (ZSTD_isError(status) != 0)
      refuse("{}: is damaged zstd ({}); download or copy it again", name, ZSTD_getErrorName(status));
    return Unpacked{in.pos, out.pos, status == 0};
  });
}

/// The module is never unloaded, since Arrow has exit handlers.
TableEntry& table_entry(const Path& path) {
  const Path module = module_path("libweft-arrow.so");
  if (!is_present(module))
    refuse(
        "{}: is Parquet or Arrow, and this weft was built without Apache Arrow; build it with -DWEFT_ARROW=ON, or give "
        "JSON Lines",
        path.string());
  void* loaded = dlopen(module.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = loaded != nullptr ? dlsym(loaded, kTableEntryName) : nullptr;
  if (entry == nullptr) fail("{}: the module that reads it does not load ({})", path.string(), dlerror());
  return *reinterpret_cast<TableEntry*>(entry);
}

Source table_source(const Path& path, const std::string& start, const std::shared_ptr<int64_t>& count) {
  if (path == "-") refuse("standard input: is Parquet or Arrow, which cannot be read from a pipe; name the file");
  return [=, open = &table_entry(path), table = std::shared_ptr<TableReader>(), lines = std::string(), at = size_t{0}](
             char* room, size_t size) mutable {
    try {
      if (!table) table.reset(open(path.c_str(), start));
      if (lines.size() - at < size) lines.erase(0, std::exchange(at, 0));
      while (lines.size() - at < size && table->append_rows(lines)) *count = table->bytes_read();
    } catch (const std::system_error& error) {
      throw IoError(fmt::format("{}: cannot read it: {}", path.string(), error.what()));
    } catch (const std::exception& error) {
      refuse("{}: is damaged or cut short ({}); download or copy it again", path.string(), excerpt(error.what()));
    }
    const size_t filled = lines.copy(room, size, at);
    at += filled;
    return filled;
  };
}

bool may_hold_json_array(const Path& path) {
  const std::string ending = plain_extension(path);
  return path == "-" || ending == ".json" || ending == ".jsonl" || ending == ".ndjson";
}

}  // namespace

bool is_json_array(const Path& path, std::string_view start) {
  return may_hold_json_array(path) &&
         start.substr(std::min(start.size(), start.find_first_not_of(" \t\n"))).starts_with('[');
}

bool is_compressed(std::string_view start) { return start.starts_with(kGzip) || is_zstd(start); }

std::string plain_extension(Path path) {
  const std::string last = lower_case(path.extension().string());
  return last == ".gz" || last == ".zst" || last == ".zstd" ? lower_case(path.replace_extension().extension().string())
                                                            : last;
}

TextStream::TextStream(const Path& path, std::string_view role)
    : name_(path == "-" ? "standard input" : path.string()),
      source_(path == "-" ? standard_input(bytes_read_) : file_source(path, role, bytes_read_)),
      raw_(8, '\0'),
      decoder_(name_),
      may_be_array_(may_hold_json_array(path)) {
  raw_.resize(source_(raw_.data(), raw_.size()));
  is_table_ = weft::is_table(raw_);
  unpacks_ = is_table_ || is_compressed(raw_);
  if (!unpacks_) return;
  source_ = is_table_ ? table_source(path, raw_, bytes_read_)
                      : (is_zstd(raw_) ? zstd_source : gzip_source)(source_, raw_, name_);
  raw_.clear();
}

int64_t TextStream::skip(int64_t most) {
  int64_t bytes = std::ssize(raw_);
  raw_.resize(kBlockBytes);
  for (size_t more = kBlockBytes; more == kBlockBytes && bytes <= most; bytes += static_cast<int64_t>(more))
    more = source_(raw_.data(), kBlockBytes);
  has_ended_ = true;
  return bytes;
}

bool TextStream::append_to(std::string& text) {
  if (has_ended_) return false;
  const size_t kept = raw_.size();
  raw_.resize(kept + kBlockBytes);
  raw_.resize(kept + source_(&raw_[kept], kBlockBytes));
  has_ended_ = raw_.size() < kept + kBlockBytes;
  const size_t before = text.size();
  decoder_.append(raw_, has_ended_, text);
  raw_.clear();
  if (std::exchange(may_be_array_, false) && is_json_array("-", std::string_view(text).substr(before)))
    array_.emplace(name_);
  if (!array_) return true;
  const std::string block = text.substr(before);
  text.resize(before);
  array_->append(block, has_ended_, text);
  return true;
}

}  // namespace weft
