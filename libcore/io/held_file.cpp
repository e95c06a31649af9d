#include "io/held_file.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <mutex>
#include <optional>

#include "base/error.hpp"
#include "base/text.hpp"
#include "io/file_identity.hpp"

namespace weft {
namespace {

uint64_t inode_of(const File& file) {
  struct stat status{};
  if (fstat(file.descriptor(), &status) != 0)
    fail("{}: cannot look at it: {}", file.path().string(), last_system_error());
  return status.st_ino;
}

uint64_t checksum_of_sample(const File& file, int64_t size) { return sampled_checksum(file, size, 3, 4096); }

/// The first rank could open it, so the fault is not the job's.
File open_scanned(const Path& path) {
  try {
    return File::open_input(path, "the data");
  } catch (const InputError& error) {
    throw HostError(error.what());
  }
}

}  // namespace

FileSample FileSample::of(const File& file) {
  const int64_t size = file.size();
  return {size, checksum_of_sample(file, size)};
}

struct HeldFile::Opened {
  std::mutex mutex;
  std::optional<uint64_t> inode;
  /// Stays null once half of the process's descriptors are in use. Each read then opens the file again.
  std::shared_ptr<const File> file;
};

HeldFile::HeldFile(Path path, FileSample sample)
    : path_(std::move(path)), sample_(sample), opened_(std::make_shared<Opened>()) {}

void HeldFile::fail_as_changed() const {
  throw HostError(fmt::format(
      "{}: is not the file that the first rank read at the start; give every host the same, and launch again",
      path_.string()));
}

void HeldFile::check_size(const File& file) const {
  if (const int64_t left = file.size(); left < sample_.size) {
    refuse("{}: was cut short during the run, from {} to {}; restore it, and launch again", path_.string(),
           counted(sample_.size, "byte"), with_commas(left));
  }
}

std::shared_ptr<const File> HeldFile::open() const {
  const std::lock_guard lock(opened_->mutex);
  if (opened_->file) return opened_->file;
  auto file = std::make_shared<const File>(open_scanned(path_));
  if (!opened_->inode) {
    check_size(*file);
    if (checksum_of_sample(*file, sample_.size) != sample_.checksum) fail_as_changed();
    opened_->inode = inode_of(*file);
  } else if (inode_of(*file) != opened_->inode) {
    refuse("{}: was replaced during the run; restore it, and launch again", path_.string());
  }
  if (file->descriptor() < sysconf(_SC_OPEN_MAX) / 2) opened_->file = file;
  return file;
}

std::string HeldFile::read(int64_t offset, int64_t bytes) const {
  const std::shared_ptr<const File> file = open();
  check_size(*file);
  std::string content(bytes, '\0');
  file->read_at(offset, bytes, content.data());
  return content;
}

}  // namespace weft
