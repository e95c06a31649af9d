#include "data/token_file.hpp"

#include <fcntl.h>

#include "base/atomic_file.hpp"
#include "base/error.hpp"
#include "base/random.hpp"
#include "io/hdf5.hpp"

namespace weft {
namespace {

constexpr uint64_t kVersion = 1;
constexpr const char* kVersionAttribute = "weft_tokens_version";
constexpr int64_t kSpoolBytes = 1 << 20;

template <class Work>
auto guarded(const Path& path, const Work& work) {
  try {
    return work(Hdf5File::open(path));
  } catch (const InputError&) {
    throw;
  } catch (const IoError& error) {
    throw IoError(path.string() + ": " + error.what());
  } catch (const Error& error) {
    refuse("{}: is damaged, or not a token file ({}); write it again with weft-data tokenize", path.string(),
           error.what());
  }
}

std::optional<CorpusPart> read_part(const Hdf5File& file) {
  if (!file.has_attribute("/", "parts")) return std::nullopt;
  const CorpusPart part{static_cast<int64_t>(file.attribute("/", "part")),
                        static_cast<int64_t>(file.attribute("/", "parts")), file.attribute("/", "corpus"),
                        file.attribute("/", "held_out_share"), file.attribute("/", "is_held_out") != 0};
  if (part.index < 0 || part.index >= part.count) fail("it says that it is part {} of {}", part.index, part.count);
  return part;
}

void add_part(const Hdf5File& file, const CorpusPart& part) {
  file.add_attribute("/", "part", part.index);
  file.add_attribute("/", "parts", part.count);
  file.add_attribute("/", "corpus", part.corpus);
  file.add_attribute("/", "held_out_share", part.held_out_share);
  file.add_attribute("/", "is_held_out", part.is_held_out ? 1 : 0);
}

}  // namespace

std::optional<TokenFile> TokenFile::open(const Path& path) {
  if (!is_present(path)) return std::nullopt;
  const File raw = File::open_input(path, "the data");
  std::string start(std::min<int64_t>(4, raw.size()), '\0');
  raw.read_at(0, std::ssize(start), start.data());
  if (start != "\x89HDF") return std::nullopt;
  return guarded(path, [&](const Hdf5File& file) {
    if (const uint64_t version = file.attribute("/", kVersionAttribute); version != kVersion)
      refuse("{}: has format version {}, and this weft reads version {}; use a newer weft", path.string(), version,
             kVersion);
    const Shape tokens = file.shape("/tokens");
    const Shape documents = file.shape("/document_ends");
    if (tokens.size() != 1 || documents.size() != 1) fail("its tokens are not a list");
    return TokenFile{
        {path, "weft", tokens[0] > 0 ? file.offset_of("/tokens") : 0, tokens[0], file.unsigned_width("/tokens"), false,
         documents[0], documents[0] > 0 ? file.offset_of("/document_ends") : 0},
        file.attribute("/tokenizer", "fingerprint"),
        file.attribute("/tokens", "checksum"),
        file.text("/tokenizer_name", 1 << 16),
        static_cast<int32_t>(file.attribute("/tokens", "end_of_text")),
        read_part(file)};
  });
}

std::string TokenFile::tokenizer() const {
  return guarded(layout.file, [](const Hdf5File& file) { return file.text("/tokenizer", kMostTokenizerBytes); });
}

void TokenFileWriter::Spool::add(uint64_t number, size_t width) {
  buffer.append(reinterpret_cast<const char*>(&number), width);
  if (std::ssize(buffer) < kSpoolBytes) return;
  file.write(buffer);
  buffer.clear();
}

/// What has been moved is given back to the disk where it can be, so that a file needs little more room than its size.
void TokenFileWriter::Spool::move_to(const File& out, int64_t offset) {
  file.write(buffer);
  const int64_t size = file.size();
  for (int64_t at = 0; at < size; at += kSpoolBytes) {
    buffer.resize(std::min(kSpoolBytes, size - at));
    file.read_at(at, std::ssize(buffer), buffer.data());
    out.write_at(offset + at, std::ssize(buffer), buffer.data());
    fallocate(file.descriptor(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, at, kSpoolBytes);
  }
}

TokenFileWriter::TokenFileWriter(Path path, const ModelTokenizer& tokenizer)
    : path_(std::move(path)),
      tokenizer_(tokenizer),
      width_(tokenizer.size() > UINT16_MAX + 1 ? 4 : 2),
      ids_{File::open_nameless(std::filesystem::absolute(path_).parent_path())},
      ends_{File::open_nameless(std::filesystem::absolute(path_).parent_path())} {}

void TokenFileWriter::append(std::span<const int32_t> ids) {
  for (const int32_t id : ids) {
    ids_.add(id, width_);
    checksum_ += fold(id, tokens_++);
  }
}

void TokenFileWriter::end_document() {
  if (std::exchange(last_end_, tokens_) == tokens_) return;
  ends_.add(tokens_, sizeof(uint64_t));
  ++documents_;
}

void TokenFileWriter::finish(const std::optional<CorpusPart>& part) {
  end_document();
  write_atomically(path_, [&](const File& out) {
    Hdf5File file = Hdf5File::create(out.path());
    file.add_attribute("/", kVersionAttribute, kVersion);
    if (part) add_part(file, *part);
    file.add_text("/tokenizer", tokenizer_.json());
    file.add_attribute("/tokenizer", "fingerprint", tokenizer_.fingerprint());
    file.add_text("/tokenizer_name", tokenizer_.place());
    file.add_unsigned("/document_ends", sizeof(uint64_t), documents_);
    file.add_unsigned("/tokens", static_cast<int64_t>(width_), tokens_);
    file.add_attribute("/tokens", "checksum", checksum_);
    file.add_attribute("/tokens", "end_of_text", tokenizer_.end_of_text());
    const std::array offsets{tokens_ > 0 ? file.offset_of("/tokens") : 0,
                             tokens_ > 0 ? file.offset_of("/document_ends") : 0};
    file.close();
    ids_.move_to(out, offsets[0]);
    ends_.move_to(out, offsets[1]);
  });
}

}  // namespace weft
