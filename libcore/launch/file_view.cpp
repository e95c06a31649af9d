#include "launch/file_view.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <cstring>

#include "base/random.hpp"

namespace weft {
namespace {

/// A rank that cannot tell has a view of its own.
int64_t view_identity(std::string_view paths, int rank) {
  uint64_t identity = fold(hash_name(paths), geteuid());
  for (const char* place : {"/proc/self/ns/mnt", "/", "."}) {
    struct stat status{};
    identity = stat(place, &status) == 0 ? fold(fold(identity, status.st_dev), status.st_ino) : fold(identity, rank);
  }
  return static_cast<int64_t>(identity);
}

}  // namespace

FileView::FileView(const World& world, std::string_view paths) : world_(world) {
  const int64_t own = view_identity(paths, world.rank());
  const std::vector<std::vector<int64_t>> node = world.gather_on_node({own, world.rank()});
  for (size_t i = 0; i < node.size(); ++i) {
    if (node[i][0] != own) continue;
    if (node[i][1] == world.rank()) own_place_ = members_.size();
    has_root_ = has_root_ || node[i][1] == 0;
    members_.push_back(i);
  }
}

std::string FileView::once(const std::function<std::string()>& work) const {
  std::vector<int64_t> words;  // the length, and then the bytes
  world_.together([&] {
    if (own_place_ != 0) return;
    const std::string result = work();
    words.resize(2 + result.size() / sizeof(int64_t));
    words[0] = std::ssize(result);
    std::memcpy(&words[1], result.data(), result.size());
  });
  words = std::move(world_.gather_on_node(words).at(members_.front()));
  return {reinterpret_cast<const char*>(&words[1]), static_cast<size_t>(words[0])};
}

std::vector<int64_t> FileView::shared(size_t count, const std::function<int64_t(size_t)>& work) const {
  std::vector<int64_t> own;
  world_.together([&] {
    for (size_t i = own_place_; i < count; i += members_.size()) own.push_back(work(i));
  });
  const std::vector<std::vector<int64_t>> node = world_.gather_on_node(own);
  std::vector<int64_t> all(count);
  for (size_t i = 0; i < count; ++i) all[i] = node.at(members_[i % members_.size()]).at(i / members_.size());
  return all;
}

}  // namespace weft
