#include "io/text_stream.hpp"

#include <fcntl.h>
#include <unistd.h>
#include <zlib.h>
#include <zstd.h>

#include <algorithm>

#include "base/encoding.hpp"
#include "base/error.hpp"
#include "base/numbers.hpp"

namespace weft {
namespace {

using namespace std::string_view_literals;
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

/// The length of the raw text without a last character that more bytes could still complete.
size_t whole_characters(std::string_view raw, std::string_view mark) {
  if (mark.empty()) return complete_utf8_prefix(raw);
  const size_t units = raw.size() - raw.size() % mark.size();
  const bool is_half = mark.size() == 2 && units > 0 &&
                       (static_cast<unsigned char>(raw[units - (mark[0] == '\xFF' ? 1 : 2)]) & 0xFCU) == 0xD8;
  return units - (is_half ? 2 : 0);
}

}  // namespace

bool is_compressed(std::string_view start) { return start.starts_with(kGzip) || is_zstd(start); }

std::string plain_extension(Path path) {
  const std::string last = lower_case(path.extension().string());
  return last == ".gz" || last == ".zst" || last == ".zstd" ? lower_case(path.replace_extension().extension().string())
                                                            : last;
}

TextStream::TextStream(const Path& path, std::string_view role)
    : name_(path == "-" ? "standard input" : path.string()),
      source_(path == "-" ? standard_input(bytes_read_) : file_source(path, role, bytes_read_)),
      raw_(4, '\0') {
  raw_.resize(source_(raw_.data(), raw_.size()));
  if (raw_ == "PAR1")
    refuse("{}: is Parquet; pipe its rows to weft-data tokenize as JSON Lines, as docs/data.md shows", name_);
  unpacks_ = is_compressed(raw_);
  if (!unpacks_) return;
  source_ = (is_zstd(raw_) ? zstd_source : gzip_source)(source_, raw_, name_);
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
  for (const std::string_view mark : {"\xFF\xFE\0\0"sv, "\0\0\xFE\xFF"sv, "\xFF\xFE"sv, "\xFE\xFF"sv}) {
    if (!has_begun_ && mark_.empty() && raw_.starts_with(mark)) mark_ = mark;
  }
  const size_t whole = has_ended_ ? raw_.size() : whole_characters(raw_, mark_);
  // A later block gets a space in front, so that its start is not taken for a mark, or its line break after the last's
  // return.
  std::string block;
  if (has_begun_) {
    std::string lead(std::max<size_t>(1, mark_.size()), '\0');
    (mark_.empty() || mark_[0] == '\xFF' ? lead.front() : lead.back()) = follows_return_ ? '\r' : ' ';
    block = mark_ + lead;
  }
  block.append(raw_, 0, whole);
  const std::string_view last =
      std::string_view(raw_).substr(0, whole).substr(whole - std::min(whole, std::max<size_t>(1, mark_.size())));
  const bool ends_in_return = !last.empty() &&
                              (mark_.empty() || mark_[0] == '\xFF' ? last.front() : last.back()) == '\r' &&
                              std::ranges::count(last, '\0') + 1 == std::ssize(last);
  raw_.erase(0, whole);
  const std::optional<std::string> changed = normalize_text(block, name_, line_);
  const std::string_view clean = std::string_view(changed ? *changed : block).substr(has_begun_ ? 1 : 0);
  line_ += std::ranges::count(clean, '\n');
  text += clean;
  follows_return_ = ends_in_return;
  has_begun_ = true;
  return true;
}

}  // namespace weft
