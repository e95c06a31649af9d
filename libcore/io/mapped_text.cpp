#include "io/mapped_text.hpp"

#include <sys/mman.h>

#include "base/encoding.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "io/table.hpp"
#include "io/text_stream.hpp"

namespace weft {
namespace {

/// It is measured first, so that a small file cannot take all memory before it is refused.
std::string unpacked(const Path& path, std::string_view role) {
  const char* remedy = "run weft-data tokenize on it, or unpack it as JSON Lines or text yourself";
  const int64_t bytes = TextStream(path, role).skip(kMostUnpackedBytes);
  if (bytes > kMostUnpackedBytes)
    refuse("{}: unpacks to over {}; {}", path.string(), format_bytes(kMostUnpackedBytes), remedy);
  try {
    std::string text;
    text.reserve(bytes);
    for (TextStream stream(path, role); stream.append_to(text);) continue;
    return text;
  } catch (const std::bad_alloc&) {
    refuse("{}: unpacks to {}, for which there is no memory; {}", path.string(), format_bytes(bytes), remedy);
  }
}

}  // namespace

MappedText::MappedText(const Path& path, std::string_view role) : name_(path.string()) {
  const File file = File::open_input(path, role);
  sample_ = FileSample::of(file);
  const auto size = static_cast<size_t>(sample_.size);
  if (size == 0) return;
  void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.descriptor(), 0);
  if (start == MAP_FAILED) fail("{}: cannot map it: {}", name_, last_system_error());
  mapping_ = {start, [size](void* mapped) { munmap(mapped, size); }};
  mapped_ = {static_cast<const char*>(start), size};
  const bool is_packed = is_compressed(mapped_) || is_table(mapped_);
  if (!is_packed) normalized_ = normalize_text(mapped_, name_);
  if (is_packed || is_json_array(path, text())) normalized_ = unpacked(path, role);
  if (normalized_) mapping_.reset();
}

std::string HeldText::read(int64_t offset, int64_t bytes) const {
  if (stored_.is_clean) return file_.read(offset, bytes);
  const std::lock_guard lock(mutex_);
  if (!normalized_) {
    MappedText text(file_.path(), "the data");
    if (text.stored().bytes != stored_.bytes || text.stored().sample.checksum != stored_.sample.checksum)
      file_.fail_as_changed();
    normalized_ = std::move(text);
  }
  return std::string(normalized_->text().substr(offset, bytes));
}

}  // namespace weft
