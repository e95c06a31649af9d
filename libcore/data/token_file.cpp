#include "data/token_file.hpp"

#include <fcntl.h>

#include "base/atomic_file.hpp"
#include "base/error.hpp"
#include "base/random.hpp"
#include "io/hdf5.hpp"

namespace weft {
namespace {

constexpr uint64_t kVersionOfDocuments = 1, kVersionOfRows = 2;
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

ExampleLayout read_examples(const Hdf5File& file, int64_t tokens, int64_t rows) {
  if (file.shape("/targets") != Shape{tokens} || tokens == 0) fail("its targets are not one for each token");
  ExampleLayout layout{file.offset_of("/targets"), file.attribute("/targets", "checksum"),
                       file.attribute("/targets", "template"),
                       static_cast<int64_t>(file.attribute("/targets", "count"))};
  for (const nlohmann::json& pair : nlohmann::json::parse(file.text("/lengths", kMostTokenizerBytes), nullptr, false)) {
    const auto is_count = [](const nlohmann::json& own) {
      return own.is_number_unsigned() && own > 0 && own <= int64_t{1} << 40;
    };
    if (!pair.is_array() || pair.size() != 2 || !is_count(pair[0]) || !is_count(pair[1]))
      fail("its lengths are not pairs of counts");
    layout.lengths.push_back(pair[0]);
    rows -= layout.counts.emplace_back(pair[1]);
  }
  if (rows != 0 || layout.lengths.empty() || !std::ranges::is_sorted(layout.lengths))
    fail("its lengths are not those of its rows");
  return layout;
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
    const uint64_t version = file.attribute("/", kVersionAttribute);
    if (version != kVersionOfDocuments && version != kVersionOfRows)
      refuse("{}: has format version {}, and this weft reads versions 1 and 2; use a newer weft", path.string(),
             version);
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
        read_part(file),
        version == kVersionOfRows ? std::optional(read_examples(file, tokens[0], documents[0])) : std::nullopt};
  });
}

std::string TokenFile::tokenizer() const {
  return guarded(layout.file, [](const Hdf5File& file) { return file.text("/tokenizer", kMostTokenizerBytes); });
}

CompanionFiles TokenFile::tokenizer_files() const {
  CompanionFiles files{{kTokenizerName, tokenizer()}};
  if (!examples || examples->template_checksum == 0) return files;
  guarded(layout.file, [&](const Hdf5File& file) {
    const auto named = nlohmann::json::parse(file.text("/chat_files", kMostTokenizerBytes), nullptr, false);
    if (!named.is_object()) fail("its chat template is no object");
    for (const auto& item : named.items()) {
      if (is_companion_name(item.key()) && item.value().is_string()) files.emplace(item.key(), item.value());
    }
  });
  return files;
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
      ends_{File::open_nameless(std::filesystem::absolute(path_).parent_path())},
      flags_{File::open_nameless(std::filesystem::absolute(path_).parent_path())} {}

void TokenFileWriter::append(std::span<const int32_t> ids, std::span<const uint8_t> targets) {
  if (!targets.empty()) ++lengths_[std::ssize(targets)];
  for (size_t at = 0; at < targets.size(); ++at) {
    flags_.add(targets[at], 1);
    targets_ += at > 0 ? targets[at] : 0;
    rows_checksum_ += fold(targets[at] + (at == 0 ? 2 : 0), tokens_ + at);
  }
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

void TokenFileWriter::finish(const std::optional<CorpusPart>& part, const ChatFormat* chat) {
  end_document();
  write_atomically(path_, [&](const File& out) {
    Hdf5File file = Hdf5File::create(out.path());
    file.add_attribute("/", kVersionAttribute, has_rows() ? kVersionOfRows : kVersionOfDocuments);
    if (part) add_part(file, *part);
    file.add_text("/tokenizer", tokenizer_.json());
    file.add_attribute("/tokenizer", "fingerprint", tokenizer_.fingerprint());
    file.add_text("/tokenizer_name", tokenizer_.place());
    file.add_unsigned("/document_ends", sizeof(uint64_t), documents_);
    file.add_unsigned("/tokens", static_cast<int64_t>(width_), tokens_);
    file.add_attribute("/tokens", "checksum", checksum_);
    file.add_attribute("/tokens", "end_of_text", tokenizer_.end_of_text());
    if (has_rows()) {
      file.add_text("/lengths", nlohmann::json(lengths_).dump());
      if (chat != nullptr) file.add_text("/chat_files", nlohmann::json(chat->files_alone()).dump());
      file.add_unsigned("/targets", 1, tokens_);
      file.add_attribute("/targets", "checksum", rows_checksum_);
      file.add_attribute("/targets", "count", targets_);
      file.add_attribute("/targets", "template", chat != nullptr ? chat->checksum() : 0);
    }
    const std::array offsets{tokens_ > 0 ? file.offset_of("/tokens") : 0,
                             tokens_ > 0 ? file.offset_of("/document_ends") : 0,
                             has_rows() ? file.offset_of("/targets") : 0};
    file.close();
    ids_.move_to(out, offsets[0]);
    ends_.move_to(out, offsets[1]);
    flags_.move_to(out, offsets[2]);
  });
}

}  // namespace weft
