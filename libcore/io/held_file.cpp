#include "io/held_file.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include "base/error.hpp"
#include "base/text.hpp"

namespace weft {
namespace {

uint64_t inode_of(const File& file) {
  struct stat status{};
  if (fstat(file.descriptor(), &status) != 0)
    fail("{}: cannot look at it: {}", file.path().string(), last_system_error());
  return status.st_ino;
}

}  // namespace

HeldFile::HeldFile(File file) : path_(file.path()), size_(file.size()), inode_(inode_of(file)) {
  if (file.descriptor() < sysconf(_SC_OPEN_MAX) / 2) file_ = std::make_shared<const File>(std::move(file));
}

std::string HeldFile::read(int64_t offset, int64_t bytes) const {
  const auto file = file_ ? file_ : std::make_shared<const File>(File::open_input(path_, "the data"));
  if (!file_ && inode_of(*file) != inode_)
    refuse("{}: was replaced during the run; restore it, and launch again", path_.string());
  if (const int64_t left = file->size(); left < size_) {
    refuse("{}: was cut short during the run, from {} to {}; restore it, and launch again", path_.string(),
           counted(size_, "byte"), with_commas(left));
  }
  std::string content(bytes, '\0');
  file->read_at(offset, bytes, content.data());
  return content;
}

}  // namespace weft
