#include <algorithm>
#include <charconv>
#include <map>
#include <optional>
#include <utility>

#include "base/error.hpp"
#include "base/text.hpp"
#include "pipeline/play.hpp"
#include "pipeline/schedule.hpp"

namespace weft {
namespace {

using enum ActionKind;

std::optional<int> small_number(std::string_view digits) {
  int value = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  return error == std::errc() && end == digits.data() + digits.size() && value >= 0 && value < kMostMicrobatches
             ? std::optional(value)
             : std::nullopt;
}

class ScheduleReader {
 public:
  explicit ScheduleReader(const Path& file) : file_(file.string()) {}

  Schedule read(const std::string& csv) && {
    int line = 0;
    for (const std::string& text : split(csv, "\n")) read_row(text.substr(0, text.find('#')), ++line);
    if (lines_.empty()) refuse("{}: has no passes; write a row for each pipeline rank, such as 0F0,0F1,0B0,0B1", file_);
    check_all_work_is_there();
    try {
      play(schedule_);
    } catch (const Deadlock& stuck) {
      reject(stuck.rank(), stuck.pass(), fmt::format("would wait for ever for {}; move one of them", stuck.what()));
    }
    if (schedule_.has(kInputs)) split_whole_backward_passes();
    return std::move(schedule_);
  }

 private:
  [[noreturn]] void reject(int rank, int pass, const std::string& complaint) const {
    refuse("{}:{}: rank {} {}: {}", file_, lines_[rank], rank, complaint, to_string(schedule_.passes[rank], pass));
  }

  void read_row(std::string text, int line) {
    std::erase(text, '"');
    std::vector<std::string> cells = split(text, ",;\t ");
    std::erase(cells, "");
    if (cells.empty()) return;
    const int rank = count_of(lines_);
    lines_.push_back(line);
    schedule_.passes.emplace_back();
    for (const std::string& cell : cells) add_pass(rank, cell);
  }

  void add_pass(int rank, const std::string& cell) {
    const size_t letter = std::min(cell.find_first_not_of("0123456789"), cell.size() - 1);
    const size_t kind = std::string_view("FBIWfbiw").find(cell[letter]);
    const std::optional<int> stage = letter == 0 ? rank : small_number(cell.substr(0, letter));
    const std::optional<int> microbatch = small_number(cell.substr(letter + 1));
    if (kind == std::string_view::npos || !stage || !microbatch) {
      refuse(
          "{}:{}: {} is not a pass; write a stage, then F, B, I or W, then a microbatch, such as 0F3, with numbers "
          "under {}. weft adds the sends and receives",
          file_, lines_[rank], excerpt(cell), with_commas(kMostMicrobatches));
    }
    const Action& pass =
        schedule_.passes[rank].emplace_back(Action{static_cast<ActionKind>(kind % 4), *microbatch, *stage});
    const int index = count_of(schedule_.passes[rank]) - 1;
    schedule_.rank_of_stage.resize(std::max(schedule_.stages(), pass.stage + 1), kNone);
    schedule_.microbatches = std::max(schedule_.microbatches, pass.microbatch + 1);
    const int owner = std::exchange(schedule_.rank_of_stage[pass.stage], rank);
    if (owner != kNone && owner != rank)
      reject(rank, index, fmt::format("runs a stage that rank {} has; keep a stage on one rank", owner));
    const bool has_whole = has(kBackward, pass);
    const bool has_half = has(kInputs, pass) || has(kWeights, pass);
    if (has(pass.kind, pass) || (pass.kind != kForward && (pass.kind == kBackward ? has_half : has_whole))) {
      reject(rank, index, "does this work twice; remove one");
    }
    index_of_[{pass.kind, pass.stage, pass.microbatch}] = index;
  }

  [[nodiscard]] bool has(ActionKind kind, const Action& like) const {
    return index_of_.contains({kind, like.stage, like.microbatch});
  }

  void check_all_work_is_there() const {
    for (int stage = 0; stage < schedule_.stages(); ++stage) {
      const int rank = schedule_.rank_of_stage[stage];
      if (rank == kNone) refuse("{}: no rank runs stage {}; number the stages from 0, without gaps", file_, stage);
      for (Action pass{kForward, 0, stage}; pass.microbatch < schedule_.microbatches; ++pass.microbatch) {
        const bool is_split = has(kInputs, pass) || has(kWeights, pass);
        int latest = kNone;  // the pass that the missing one should follow
        for (const ActionKind kind :
             is_split ? std::vector{kForward, kInputs, kWeights} : std::vector{kForward, kBackward}) {
          if (!has(kind, pass)) {
            reject(rank, latest != kNone ? latest : count_of(schedule_.passes[rank]) - 1,
                   fmt::format("skips {}; add it", to_string(Action{kind, pass.microbatch, stage})));
          }
          latest = index_of_.at({kind, stage, pass.microbatch});
        }
      }
    }
  }

  void split_whole_backward_passes() {
    for (Timeline& passes : schedule_.passes) {
      for (const Action& pass : std::exchange(passes, {})) {
        if (pass.kind == kBackward) passes.push_back({kInputs, pass.microbatch, pass.stage});
        passes.push_back({pass.kind == kBackward ? kWeights : pass.kind, pass.microbatch, pass.stage});
      }
    }
  }

  std::string file_;
  Schedule schedule_;
  std::vector<int> lines_;  ///< of each rank's row
  std::map<std::tuple<ActionKind, int, int>, int> index_of_;
};

}  // namespace

Schedule parse_schedule(const std::string& csv, const Path& file) { return ScheduleReader(file).read(csv); }

}  // namespace weft
