#include "data/index.hpp"

#include "base/atomic_file.hpp"
#include "io/file_identity.hpp"

namespace weft {
namespace {

constexpr std::string_view kMark = "weft data index ";
/// Raise it when a scan's result changes, in layout or in meaning.
constexpr int kFormat = 1;

/// The file is this line, the entries' checksum, and the entries.
std::string heading(std::string_view version) { return fmt::format("{}{} of {}\n", kMark, kFormat, version); }

std::string part_of(const File& file, size_t first, size_t most) {
  const auto size = static_cast<size_t>(file.size());
  std::string bytes(std::min(most, size - std::min(size, first)), '\0');
  file.read_at(static_cast<int64_t>(first), std::ssize(bytes), bytes.data());
  return bytes;
}

}  // namespace

DataIndex::DataIndex(std::string bytes) : given_(deserialized<Entries>(std::move(bytes))) {}

DataIndex DataIndex::read(const Path& file, std::string_view version) {
  if (!is_present(file)) return {};
  try {
    const File stored = File::open_input(file, "the data's index");
    const std::string line = heading(version);
    if (part_of(stored, 0, line.size()) != line) return {};
    std::string entries = part_of(stored, line.size() + sizeof(uint64_t), SIZE_MAX);
    if (part_of(stored, line.size(), sizeof(uint64_t)) != serialized(checksum_of(entries))) return {};
    return DataIndex(std::move(entries));
  } catch (const Error&) {
    return {};  // the data has all that it had
  }
}

const SharedBytes* DataIndex::find(uint64_t key) {
  used_.insert(given_.extract(key));
  const auto found = used_.find(key);
  return found == used_.end() ? nullptr : &found->second;
}

const SharedBytes& DataIndex::store(uint64_t key, std::string bytes) {
  has_scanned_ = true;
  bytes.shrink_to_fit();
  return used_[key] = SharedBytes(std::move(bytes));
}

std::string DataIndex::bytes() const { return serialized(used_); }

void DataIndex::write(const Path& file, std::string_view version) const {
  std::error_code absent;
  std::filesystem::remove(partial_name(file), absent);  // of a launch that was killed
  if (!has_scanned_) return;
  if (is_present(file) && !kMark.starts_with(part_of(File::open_input(file, "the data's index"), 0, kMark.size())))
    fail("{}: is not an index that weft wrote; move it away", file.string());
  const std::string entries = bytes();
  write_atomically(file, [&](const File& out) {
    out.write(heading(version) + serialized(checksum_of(entries)));
    out.write(entries);
  });
}

}  // namespace weft
