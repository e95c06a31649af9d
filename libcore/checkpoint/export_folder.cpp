#include "checkpoint/export_folder.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "base/atomic_file.hpp"
#include "base/error.hpp"
#include "base/random.hpp"
#include "hf/config.hpp"
#include "hf/peft.hpp"
#include "hf/safetensors.hpp"
#include "tokenizer/tokenizer.hpp"

namespace weft {
namespace {

namespace fs = std::filesystem;

constexpr const char* kInnerName = ".export.partial";

std::string list_entry(const std::string& name, std::string_view content) {
  return fmt::format("{}={:016x};", name, hash_name(content));
}

std::vector<Path> entries_of(const Path& folder) {
  return is_folder(folder) ? std::vector<Path>(fs::directory_iterator(folder), {}) : std::vector<Path>();
}

bool holds_weights(const std::string& name) {
  return name == "model.safetensors" || name == kAdapterWeightsName ||
         (name.starts_with("model-0") && name.ends_with(".safetensors"));
}

/// The files that earlier exports wrote there, and that nobody has changed since.
std::set<std::string> exported_files(const Path& folder) {
  std::set<std::string> own;
  std::string lists;
  const std::vector<Path> entries = entries_of(folder);
  for (const Path& file : entries) {
    if (!holds_weights(file.filename().string()) || !fs::is_regular_file(file)) continue;
    const std::string list = safetensors_metadata(file, kExportListKey);
    if (!list.empty()) own.insert(file.filename().string());
    lists += list;
  }
  for (const Path& file : entries) {
    const std::string name = file.filename().string();
    if (lists.find(name + "=") == std::string::npos || !fs::is_regular_file(file)) continue;
    const File opened = File::open_input(file, "a file of the earlier export");
    std::string content(std::min(opened.size(), kMostTokenizerBytes), '\0');
    opened.read_at(0, std::ssize(content), content.data());
    if (lists.find(list_entry(name, content)) != std::string::npos) own.insert(name);
  }
  return own;
}

/// Whether another folder could take its place, unseen by all but those who read its files.
bool can_be_swapped(const Path& folder) {
  struct stat own{};
  struct stat above{};
  const auto is_plain = [](const Path& entry) { return fs::is_regular_file(fs::symlink_status(entry)); };
  return stat(folder.c_str(), &own) == 0 && stat(folder.parent_path().c_str(), &above) == 0 &&
         own.st_dev == above.st_dev && own.st_uid == geteuid() && access(folder.parent_path().c_str(), W_OK) == 0 &&
         !fs::equivalent(folder, ".") && std::ranges::all_of(entries_of(folder), is_plain);
}

void sync_folder(const Path& folder) { File::open(folder, O_RDONLY | O_DIRECTORY).sync(); }

}  // namespace

std::string export_list(const FileTexts& files) {
  std::string list;
  for (const auto& [name, content] : files) list += list_entry(name, content);
  return list;
}

ExportFolder::ExportFolder(const Path& folder, const std::vector<std::string>& names, OutputGuard& guard) {
  if (const Input* input = guard.input_at(folder))
    refuse("{}: the export would overwrite the run's own {}; name another folder", folder.string(), input->role);
  if (is_present(folder) || folder.empty()) make_output_folder(folder, "the export's folder");
  folder_ = fs::weakly_canonical(fs::absolute(folder / "")).lexically_normal();
  if (!folder_.has_filename()) folder_ = folder_.parent_path();
  const std::set<std::string> own = exported_files(folder_);
  replaced_ = own;
  replaced_.insert(names.begin(), names.end());
  // Transformers would load other weights in preference to these, and another model's tokenizer with them.
  const std::vector<Path> entries = entries_of(folder_);
  const auto is_foreign = [&](const Path& file) {
    return holds_weights(file.filename().string()) && !own.contains(file.filename().string());
  };
  const bool has_other_model = std::ranges::any_of(entries, is_foreign);
  for (const Path& file : entries) {
    const std::string name = file.filename().string();
    if (holds_weights(name) || name == "model.safetensors.index.json" || name == kAdapterConfigName ||
        (has_other_model && std::ranges::count(kCompanionNames, name) > 0))
      replaced_.insert(name);
  }
  for (const std::string& name : replaced_)
    guard.check_within_folder(folder / name, "the export", [&](const Path& /*file*/) { return own.contains(name); });

  aside_ = !is_present(folder_) || can_be_swapped(folder_) ? partial_name(folder_) : folder_ / kInnerName;
  make_output_folder(aside_, "the export's folder");
  lock_ = File::open(aside_, O_RDONLY | O_DIRECTORY);
  if (flock(lock_->descriptor(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    refuse("{}: another export is being written there; wait for it, or name another folder", folder.string());
  for (const Path& left : entries_of(aside_)) fs::remove(left);  // by an export that was killed
}

ExportFolder::~ExportFolder() {
  std::error_code ignored;
  fs::remove_all(aside_, ignored);
}

/// The files that stay are linked into the new folder first, so that each is in the folder at every moment.
bool ExportFolder::swap_folders() {
  std::vector<Path> links;
  std::error_code error;
  for (const Path& file : entries_of(folder_)) {
    if (!error && !replaced_.contains(file.filename().string()))
      fs::create_hard_link(file, links.emplace_back(aside_ / file.filename()), error);
  }
  if (!error) fs::permissions(aside_, fs::status(folder_).permissions(), error);
  sync_folder(aside_);
  if (!error && renameat2(AT_FDCWD, aside_.c_str(), AT_FDCWD, folder_.c_str(), RENAME_EXCHANGE) == 0) return true;
  for (const Path& link : links) fs::remove(link);
  return false;
}

/// Until the last rename the folder does not load, so it never loads as a mixture. The weights list the other files, so
/// they go last and come first.
void ExportFolder::move_files_in(const std::string& last) {
  fs::remove(folder_ / last);
  sync_folder(folder_);
  std::vector<std::string> names(replaced_.begin(), replaced_.end());
  std::ranges::stable_sort(names, {}, holds_weights);
  for (const std::string& name : names) fs::remove(folder_ / name);
  std::ranges::stable_sort(names, {},
                           [&](const std::string& name) { return name == last ? 2 : (holds_weights(name) ? 0 : 1); });
  for (const std::string& name : names) {
    if (name == last) sync_folder(folder_);
    if (is_present(aside_ / name)) fs::rename(aside_ / name, folder_ / name);
  }
  sync_folder(folder_);
}

void ExportFolder::put_in_place(const std::string& last) {
  if (!is_present(folder_)) {
    fs::rename(aside_, folder_);
  } else if (aside_.parent_path() == folder_ || !swap_folders()) {  // NFS and Lustre cannot swap
    return move_files_in(last);
  }
  sync_folder(folder_.parent_path());
}

}  // namespace weft
