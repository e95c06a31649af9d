#include "data/selection.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "base/error.hpp"
#include "base/numbers.hpp"
#include "base/text.hpp"
#include "data/index.hpp"
#include "data/inputs.hpp"
#include "data/splits.hpp"
#include "io/text_stream.hpp"

namespace weft {
namespace {

constexpr const char* kHeldOut = "held out";
constexpr const char* kOfRun = "written by a run";
constexpr const char* kOfModel = "a model";
constexpr const char* kOtherSplit = "another split";
constexpr const char* kDescription = "no data";

/// The same under every name and link. A Megatron pair has that of its .bin, however it is named.
using FileIdentity = std::optional<std::pair<uint64_t, uint64_t>>;

FileIdentity identity_of(Path path) {
  if (path.extension() == ".idx") path.replace_extension(".bin");
  struct stat status{};
  if (path.empty() || (stat(path.c_str(), &status) != 0 && stat((path.string() + ".bin").c_str(), &status) != 0))
    return std::nullopt;
  return std::pair<uint64_t, uint64_t>(status.st_dev, status.st_ino);
}

Path folder_above(const Path& path) { return path.has_parent_path() ? path.parent_path() : Path("."); }

bool describes_data(const Path& file) {
  static const std::set<std::string> kNames{"readme",   "license",   "licence", "copying",
                                            "citation", "datasheet", "md5sums", "sha256sums"};
  static const std::set<std::string> kEndings{"", ".md", ".txt", ".rst", ".cff", ".bib", ".html", ".pdf"};
  const std::string name = lower_case(file.filename().string());
  return name == "dataset_info.json" || name == "dataset_infos.json" || name == "dataset_dict.json" ||
         ((name == "state.json" || (name.starts_with("cache-") && name.ends_with(".arrow"))) &&
          is_present(file.parent_path() / "dataset_info.json")) ||
         (kNames.contains(name.substr(0, name.find('.'))) && kEndings.contains(Path(name).extension().string()));
}

bool holds_model(const Path& folder) {
  return is_present(folder / "model.safetensors") || is_present(folder / "model.safetensors.index.json");
}

class Selection {
 public:
  Selection(const std::vector<Path>& paths, const std::string& role, const NotData& not_data)
      : paths_(paths), role_(role), run_folder_(identity_of(not_data.run_folder)) {
    // Whoever names the very same for both means it.
    const bool is_same = std::ranges::all_of(paths, [&](const Path& path) {
      return std::ranges::any_of(not_data.held_out, [&](const Path& other) {
        return other == path || (identity_of(path) && identity_of(path) == identity_of(other));
      });
    });
    for (const Path& path : is_same ? std::vector<Path>() : not_data.held_out) {
      std::vector<Path> files = files_named_by(path, "data.eval");
      if (is_folder(path)) keep_split(path, true, files);
      for (const Path& file : files) held_out_.insert(identity_of(file));
    }
    held_out_.erase(std::nullopt);
    left_out_.clear();
    const auto is_sibling = [&](const Path& path) {
      return path.parent_path() == paths[0].parent_path() && is_present(path) && !is_folder(path);
    };
    std::vector<Path> names;
    names.reserve(paths.size());
    for (const Path& path : paths) names.push_back(path.filename());
    // Only a list with a train split is taken for a shell's glob over a data set.
    if (paths.size() > 1 && std::ranges::count(names, Split::kTrain, split_of) > 0 &&
        std::ranges::count(names, Split::kNone, split_of) == 0 && std::ranges::all_of(paths, is_sibling) &&
        is_of_shell_glob(paths[0]))
      split_of_glob_ = wanted_split(names, role == "data.eval");
  }

  std::vector<Path> files_of(const Path& path) {
    // A shell's glob may have named both files of a Megatron pair.
    if (path.extension() == ".idx" && std::ranges::count(paths_, Path(path).replace_extension(".bin")) > 0) return {};
    const auto takes = [&](const Path& found) {
      const bool is_named = found == path;
      const char* reason = is_named && paths_.size() == 1 ? nullptr : why_not_data(found, is_named);
      if (reason == nullptr && !is_folder(found) && held_out_.contains(identity_of(found))) reason = kHeldOut;
      if (reason != nullptr) left_out_[reason].push_back(found.string());
      return reason == nullptr;
    };
    std::vector<Path> files = files_named_by(path, role_, takes);
    if (!is_present(path) || is_folder(path)) keep_split(path, role_ == "data.eval", files);
    if (files.size() == 1 && split_of_glob_ && split_of(path.filename()) != split_of_glob_) {
      left_out_[kOtherSplit].push_back(path.string());
      return {};
    }
    return files;
  }

  void take_descriptions() {
    takes_descriptions_ = true;
    left_out_.clear();
  }

  [[nodiscard]] bool left_out_only(const char* reason) const {
    return left_out_.size() == 1 && left_out_.contains(reason);
  }

  /// Empty if nothing was.
  [[nodiscard]] std::string left_out() const {
    constexpr size_t kMostNamed = 5;
    std::vector<std::string> groups;
    for (auto [reason, names] : left_out_) {
      std::ranges::sort(names);
      const size_t others = names.size() - std::min(names.size(), kMostNamed);
      names.resize(names.size() - others);
      groups.push_back(
          fmt::format("{}{} ({})", join(names, ", "), others > 0 ? fmt::format(" and {} more", others) : "", reason));
    }
    return join(groups, "; ");
  }

 private:
  /// Only names below the folder, or from a glob's first pattern on, count: those above are the user's own choice.
  void keep_split(const Path& path, bool is_held_out, std::vector<Path>& files) {
    Path root = path;
    while (root.has_relative_path() && !is_folder(root)) root = root.parent_path();
    if (root != path && split_of(root.empty() ? path : path.lexically_relative(root)) != Split::kNone) return;
    if (root == path && std::ranges::any_of(files, may_hold_rows) && is_downloaded_data_set(root)) {
      std::erase_if(files, [&](const Path& file) {
        const bool is_data = may_hold_rows(file) || plain_extension(file) == ".txt";
        if (!is_data) left_out_[kDescription].push_back(file.string());
        return !is_data;
      });
    }
    std::vector<Path> within;
    within.reserve(files.size());
    for (const Path& file : files) within.push_back(root.empty() ? file : file.lexically_relative(root));
    const std::optional<Split> wanted = wanted_split(within, is_held_out);
    for (auto own = within.begin(); Path & file : wanted ? std::exchange(files, {}) : std::vector<Path>()) {
      if (split_of(*own++) == wanted) {
        files.push_back(std::move(file));
      } else {
        left_out_[kOtherSplit].push_back(file.string());
      }
    }
  }

  [[nodiscard]] bool is_run(const Path& folder) const {
    return (run_folder_ && identity_of(folder) == run_folder_) ||
           (is_folder(folder / "checkpoints") &&
            (is_present(folder / ".lock") || is_present(folder / "metrics.jsonl")));
  }

  /// For a run's folder that holds the data too, or that a glob reaches into.
  [[nodiscard]] bool is_written_by_run(const Path& path) const {
    static const std::set<std::string> kFolders{"checkpoints", "tensorboard"};
    static const std::set<std::string> kFiles{"job.toml",    "metrics.jsonl",     "status.json",        "STOP",
                                              "layout.json", "predictions.jsonl", "solved-policy.toml", kDataIndexName};
    const Path above = folder_above(path);
    return ((kFiles.contains(path.filename()) || kFolders.contains(path.filename())) && is_run(above)) ||
           (kFolders.contains(above.filename()) && is_run(folder_above(above)));
  }

  /// Whether the paths hold every entry of its folder, or every one with the ending that they all have.
  [[nodiscard]] bool is_of_shell_glob(const Path& path) const {
    const bool share_ending =
        std::ranges::all_of(paths_, [&](const Path& other) { return other.extension() == path.extension(); });
    std::set<Path> named;
    for (const Path& other : paths_) named.insert(other.lexically_normal());
    std::error_code unlisted;
    return std::ranges::all_of(
        std::filesystem::directory_iterator(folder_above(path), unlisted), [&](const auto& entry) {
          const Path& sibling = entry.path();
          return sibling.filename().string().starts_with('.') || named.contains(sibling.lexically_normal()) ||
                 (share_ending && sibling.extension() != path.extension()) || (is_folder(sibling) && is_run(sibling));
        });
  }

  /// Null if it is data. One that `is_named` may be the user's own choice, where a job lists it.
  [[nodiscard]] const char* why_not_data(const Path& path, bool is_named) const {
    if (is_written_by_run(path)) return kOfRun;
    const char* reason = nullptr;
    if (is_folder(path)) {
      reason = is_run(path) ? kOfRun : (holds_model(path) ? kOfModel : nullptr);
    } else if (!takes_descriptions_ && describes_data(path)) {
      reason = kDescription;
    }
    return reason != nullptr && (!is_named || is_of_shell_glob(path)) ? reason : nullptr;
  }

  const std::vector<Path>& paths_;
  const std::string& role_;
  FileIdentity run_folder_;
  std::set<FileIdentity> held_out_;
  std::map<std::string, std::vector<std::string>> left_out_;  ///< by the reason
  std::optional<Split> split_of_glob_;
  bool takes_descriptions_ = false;
};

}  // namespace

std::vector<std::vector<Path>> select_files(const std::vector<Path>& paths, const std::string& role,
                                            const NotData& not_data, std::vector<std::string>& notices) {
  Selection selection(paths, role, not_data);
  std::vector<std::vector<Path>> files(paths.size());
  const auto finds_any = [&] {
    std::ranges::transform(paths, files.begin(), [&](const Path& path) { return selection.files_of(path); });
    return paths.empty() || !std::ranges::all_of(files, &std::vector<Path>::empty);
  };
  bool has_files = finds_any();
  if (!has_files && selection.left_out_only(kDescription)) {  // then those are the corpus
    selection.take_descriptions();
    has_files = finds_any();
  }
  if (!has_files)
    refuse("{}: leaves nothing for {}, without {}; name other files", paths.front().string(), role,
           selection.left_out());
  if (!selection.left_out().empty()) notices.push_back(fmt::format("left out of {}: {}", role, selection.left_out()));
  return files;
}

}  // namespace weft
