#include "pipeline/drawing.hpp"

#include <algorithm>
#include <array>

#include "base/encoding.hpp"
#include "pipeline/play.hpp"

namespace weft {
namespace {

constexpr std::string_view kLetters = "FBIW";
constexpr int64_t kMostBands = 8;

char letter_of(const Action& pass) { return kLetters.at(static_cast<size_t>(pass.kind)); }

/// For each stage, whether it is the second, fourth and so on of its rank.
std::vector<bool> alternate_stages(const Schedule& schedule) {
  std::vector<int> seen(schedule.passes.size());
  return transformed(schedule.rank_of_stage, [&](int rank) { return seen[rank]++ % 2 == 1; });
}

int64_t end_of(const std::vector<Played>& all) { return std::ranges::max(all, {}, &Played::end).end; }

}  // namespace

std::string draw_as_text(const Schedule& schedule, int columns) {
  const std::vector<Played> all = play(schedule);
  const std::vector<bool> alternates = alternate_stages(schedule);
  const int64_t room = std::max(20, columns - 10);
  const int64_t named_width = 2 + std::ssize(std::to_string(schedule.microbatches - 1));
  const int64_t width = end_of(all) * named_width <= room ? named_width : 1;
  const int64_t shown = std::min(end_of(all) * width, kMostBands * room);
  std::vector<std::string> rows(schedule.passes.size(), std::string(shown, ' '));
  for (int64_t at = 0; at < shown; at += width) {
    for (std::string& row : rows) row[at] = '.';
  }
  for (const auto& [pass, rank, start, end] : all) {
    const char letter = static_cast<char>(alternates[pass.stage] ? std::tolower(letter_of(pass)) : letter_of(pass));
    const int64_t length = std::min(end * width, shown) - start * width;
    if (length <= 0) continue;
    rows[rank].replace(start * width, length,
                       width == 1 ? std::string(length, letter)
                                  : fmt::format("{:-<{}} ", letter + std::to_string(pass.microbatch), length - 1));
  }
  std::string text;
  for (int64_t first = 0; first < shown; first += room) {
    for (int rank = 0; rank < count_of(rows); ++rank)
      text += fmt::format("rank {:<4} {}\n", rank, rows[rank].substr(first, room));
    text += "\n";
  }
  if (shown < end_of(all) * width) text += fmt::format("(the first {} of {} units of time)\n", shown, end_of(all));
  return text + "F is forward, B backward, and I and W its halves for the inputs and the weights. A dot is idle" +
         (std::ranges::count(alternates, true) > 0 ? ",\nand small letters are every second stage of a rank.\n"
                                                   : ".\n");
}

std::string draw_as_svg(const Schedule& schedule, std::string_view title) {
  constexpr int64_t kUnit = 26;
  constexpr int64_t kRow = 30;
  constexpr int64_t kLeft = 270;
  constexpr int64_t kTop = 62;
  constexpr std::array kFills{"#9ecae1", "#a1d99b", "#a1d99b", "#fdd0a2", "#2171b5", "#238b45", "#238b45", "#d94801"};
  const std::vector<Played> all = play(schedule);
  const std::vector<bool> alternates = alternate_stages(schedule);
  std::string svg = fmt::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" width="{}" height="{}" font-family="sans-serif" font-size="11">)"
      "\n"
      R"(<rect width="100%" height="100%" fill="white"/>)"
      "\n"
      R"(<text x="10" y="22" font-size="15">{}</text>)"
      "\n"
      R"(<text x="10" y="44">F is forward, B backward, and I and W its halves for the inputs and the weights. Dark passes are every second stage of a rank.</text>)"
      "\n",
      std::max<int64_t>(760, kLeft + kUnit * end_of(all) + 10), kTop + kRow * std::ssize(schedule.passes) + 8,
      as_xml_text(title));
  int64_t y = kTop;
  for (const RankSummary& summary : summarise(schedule)) {
    svg += fmt::format(
        R"(<text x="10" y="{}">rank {}: {:.1f}% idle, peak activations {:.4g}</text><rect x="{}" y="{}" width="{}" height="{}" fill="#eee"/>)"
        "\n",
        y + 17, (y - kTop) / kRow, 100 * summary.bubble(), summary.peak_activations, kLeft, y, kUnit * end_of(all),
        kRow - 4);
    y += kRow;
  }
  for (const auto& [pass, rank, start, end] : all) {
    const bool is_dark = alternates[pass.stage];
    svg += fmt::format(R"(<g><title>{}</title><rect x="{}" y="{}" width="{}" height="{}" fill="{}" stroke="white"/>)"
                       R"(<text x="{}" y="{}" text-anchor="middle" fill="{}">{}{}</text></g>)"
                       "\n",
                       to_string(pass), kLeft + kUnit * start, kTop + kRow * rank, kUnit * (end - start), kRow - 4,
                       kFills.at(static_cast<size_t>(pass.kind) + (is_dark ? 4 : 0)), kLeft + kUnit * (start + end) / 2,
                       kTop + kRow * rank + 17, is_dark ? "white" : "black", letter_of(pass), pass.microbatch);
  }
  return svg + "</svg>\n";
}

}  // namespace weft
