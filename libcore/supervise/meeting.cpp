#include "supervise/meeting.hpp"

#include <fmt/format.h>

#include <fstream>

namespace weft {
namespace {

namespace fs = std::filesystem;

constexpr const char* kMeetingPrefix = ".waiting-";
constexpr const char* kVerdict = "hung";

}  // namespace

Meeting::Meeting(const Path& run, const std::string& launch, int rank, int ranks)
    : folder_(run / (kMeetingPrefix + launch)), rank_(rank), ranks_(ranks) {}

void Meeting::call() const {
  std::error_code ignored;
  fs::create_directories(folder_, ignored);
}

bool Meeting::has_own_report() const {
  std::error_code ignored;
  return fs::exists(folder_ / std::to_string(rank_), ignored);
}

bool Meeting::answer(const RankReport& report) {
  std::error_code error;
  if (!fs::is_directory(folder_, error)) return false;
  if (!has_own_report()) heard_.clear();
  const Path draft = folder_ / fmt::format("{}.new", rank_);
  std::ofstream file(draft);
  file << to_text(report);
  file.close();
  if (file) fs::rename(draft, folder_ / std::to_string(rank_), error);
  return file && !error;
}

/// It loses its name first, so that no rank adds a file while it is emptied.
void Meeting::end() const {
  std::error_code error;
  const Path ended = fmt::format("{}.{}", folder_.string(), rank_);
  if (!fs::is_directory(folder_, error) || has_verdict()) return;
  fs::rename(folder_, ended, error);
  fs::remove_all(ended, error);
}

std::vector<std::optional<RankReport>> Meeting::listen(double now, double patience) {
  if (heard_.empty()) {
    heard_.assign(ranks_, {0, now});
    listening_since_ = now;
  }
  std::vector<std::optional<RankReport>> reports;
  for (int rank = 0; rank < ranks_; ++rank) {
    std::ifstream file(folder_ / std::to_string(rank));
    std::string text;
    std::getline(file, text, '\0');
    std::optional<RankReport>& report = reports.emplace_back(parse_report(text));
    Heard& heard = heard_[rank];
    if (report && report->serial != heard.serial) heard = {report->serial, now};
    if (now - heard.changed >= patience) {
      report.reset();
    } else if (!report) {
      report.emplace(RankReport{0, 0, {0, "slow to answer"}});
    }
  }
  if (now - listening_since_ < patience || !has_own_report()) reports.clear();
  return reports;
}

bool Meeting::claim_verdict() const {
  call();
  std::error_code error;
  return fs::create_directory(folder_ / kVerdict, error) || error;
}

bool Meeting::has_verdict() const {
  std::error_code ignored;
  return fs::exists(folder_ / kVerdict, ignored);
}

void Meeting::clear_others() const {
  std::error_code error;
  for (fs::directory_iterator entry(folder_.parent_path(), error); entry != fs::directory_iterator();
       entry.increment(error)) {
    if (entry->path() != folder_ && entry->path().filename().string().starts_with(kMeetingPrefix))
      fs::remove_all(entry->path(), error);
  }
}

}  // namespace weft
