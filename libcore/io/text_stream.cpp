#include "io/text_stream.hpp"

#include <fcntl.h>
#include <unistd.h>
#include <zlib.h>
#include <zstd.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/numbers.hpp"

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
      raw_(4, '\0'),
      decoder_(name_) {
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
  decoder_.append(raw_, has_ended_, text);
  raw_.clear();
  return true;
}

}  // namespace weft
