#include "data/files.hpp"

#include "data/index.hpp"
#include "data/token_array.hpp"

namespace weft {
namespace {

DataFile stamped(const Path& path, size_t source) {
  DataFile file{path, source};
  const std::optional<MegatronPair> pair = megatron_pair(path);
  for (const Path& own : pair ? std::vector{pair->tokens, pair->index} : std::vector{path}) {
    file.stored.push_back({own, stamp_of(own)});
    file.identity = index_key("file", file.identity, own, file.stored.back().stamp.revision);
  }
  return file;
}

}  // namespace

const std::vector<DataFile>& DataFiles::checked() const {
  if (!refusal.empty()) throw InputError(refusal);
  return files;
}

uint64_t DataFiles::identity() const {
  uint64_t all = 0;
  for (const DataFile& file : files) all = fold(fold(all, file.source), file.identity);
  return all;
}

DataFiles list_data(const std::vector<Path>& paths, const std::string& key, const NotData& not_data) {
  DataFiles listed{key, paths};
  if (paths.empty()) return listed;
  try {
    const std::vector<std::vector<Path>> selected = select_files(paths, key, not_data, listed.notices);
    for (size_t source = 0; source < selected.size(); ++source) {
      for (const Path& path : selected[source]) listed.files.push_back(stamped(path, source));
    }
  } catch (const InputError& error) {
    listed.refusal = error.what();
  }
  return listed;
}

}  // namespace weft
