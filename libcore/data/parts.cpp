#include "data/parts.hpp"

#include <map>
#include <set>

#include "base/error.hpp"
#include "base/random.hpp"
#include "base/tensor_type.hpp"
#include "base/text.hpp"
#include "io/file_identity.hpp"

namespace weft {
namespace {

void check_no_repeats(std::span<const PartFile> files, const char* key) {
  std::map<std::tuple<uint64_t, int64_t, int64_t, bool>, const PartFile*> seen;
  for (const PartFile& file : files) {
    const CorpusPart& part = file.part;
    const auto [other, is_new] = seen.emplace(std::tuple(part.corpus, part.count, part.index, part.is_held_out), &file);
    if (!is_new)
      refuse("{}: is {}, as is {}, so {} has those documents twice; keep one of them", file.path.string(),
             file.part.description(), other->second->path.string(), key);
  }
}

/// `files` are of one corpus.
void check_cut_alike(const std::vector<const PartFile*>& files) {
  const PartFile& first = *files.front();
  std::map<int64_t, const PartFile*> by_index;
  for (const PartFile* file : files) {
    if (file->part.count != first.part.count)
      refuse(
          "{}: is {}, but {} is {} of the same inputs, so documents would come twice or be missing; remove the parts "
          "of one of the two counts, and tokenize what the other lacks with --shard I/N",
          first.path.string(), first.part.description(), file->path.string(), file->part.description());
    const PartFile& other = *by_index.emplace(file->part.index, file).first->second;
    if (other.part.held_out_share != file->part.held_out_share)
      refuse("{}: was not written with {}, so the two may share documents; tokenize part {} again, with --eval-output",
             file->path.string(), other.path.string(), file->part.index);
  }
}

/// `trained` is one of data.train's, and `files` are all of its corpus.
void check_no_gaps(const PartFile& trained, const std::vector<const PartFile*>& files) {
  constexpr size_t kMostNamed = 8;
  std::set<int64_t> present;
  for (const PartFile* file : files) {
    if (!file->part.is_held_out) present.insert(file->part.index);
  }
  const int64_t count = trained.part.count;
  const int64_t lacking = count - std::ssize(present);
  if (lacking == 0) return;
  std::vector<int64_t> missing;
  for (int64_t index = 0; index < count && missing.size() < kMostNamed; ++index) {
    if (!present.contains(index)) missing.push_back(index);
  }
  refuse(
      "{}: is {}, but the job is missing part{} {}{} of the same inputs; tokenize what is missing with --shard I/{}. "
      "To train on less, name one part alone, or tokenize fewer inputs",
      trained.path.string(), trained.part.description(), lacking > 1 ? "s" : "", join(missing, ", "),
      lacking > std::ssize(missing) ? fmt::format(" and {} more", lacking - std::ssize(missing)) : "", count);
}

}  // namespace

uint64_t corpus_identity(const std::vector<Path>& files, const std::string& text_column) {
  constexpr int64_t kMostOpened = 16;  // since every part does this
  const int64_t stride = ceil_div(std::ssize(files), kMostOpened);
  uint64_t identity = hash_name(text_column);
  for (int64_t i = 0; i < std::ssize(files); ++i) {
    if (files[i] == "-") continue;
    const int64_t size = stamp_of(files[i]).size;
    identity = fold(identity, size);
    if (i % stride == 0)
      identity = fold(identity, sampled_checksum(File::open_input(files[i], "an input"), size, 16, 1 << 16));
  }
  return identity;
}

std::string CorpusPart::description() const {
  return fmt::format("{}part {} of {}", is_held_out ? "the held-out share of " : "", index, count);
}

void check_parts(std::span<const PartFile> train, std::span<const PartFile> eval, std::vector<std::string>& notices) {
  std::map<uint64_t, std::vector<const PartFile*>> all, trained;  // by corpus
  for (const std::span<const PartFile> files : {train, eval}) {
    for (const PartFile& file : files) all[file.part.corpus].push_back(&file);
  }
  for (const auto& [corpus, files] : all) check_cut_alike(files);
  check_no_repeats(train, "data.train");
  check_no_repeats(eval, "data.eval");
  for (const PartFile& file : train) {
    if (!file.part.is_held_out) trained[file.part.corpus].push_back(&file);
  }
  for (const auto& [corpus, files] : trained) {
    const PartFile& first = *files.front();
    if (files.size() > 1 || !first.is_named) {
      check_no_gaps(first, all.at(corpus));
    } else if (first.part.count > 1) {
      notices.push_back(fmt::format("{}: is only {}", first.path.string(), first.part.description()));
    }
  }
}

}  // namespace weft
