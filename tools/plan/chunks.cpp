#include <algorithm>

#include "report/memory_reports.hpp"
#include "tools/plan/commands.hpp"

namespace weft {
namespace {

constexpr int64_t kLargestSize = int64_t{1} << 40;

ChunkSearch given_search(const Arguments& arguments) {
  ChunkSearch search;
  const Words methods = words_of(search.method);
  const std::string name = arguments.text("search", to_string(search.method));
  const auto named = std::ranges::find(methods, name);
  if (named == methods.end())
    refuse("command line: --search {} is not available; use {}", excerpt(name), alternatives(methods));
  search.method = static_cast<ChunkMethod>(named - methods.begin());
  for (const auto& [flag, owner] :
       {std::pair{"split-number", "simple"}, {"allocate-factor", "simple"}, {"limit", "optimal"}}) {
    if (arguments.has(flag) && name != owner)
      refuse("command line: --{} is for --search {}; use that, or remove it", flag, owner);
  }
  search.split_number = arguments.count("split-number", search.split_number, 1, INT32_MAX);
  search.allocate_factor = arguments.number("allocate-factor", search.allocate_factor, 0);
  if (search.allocate_factor > kMostAllocateFactor)
    refuse("command line: --allocate-factor is too large; use at most {}", kMostAllocateFactor);
  if (arguments.has("limit")) {
    search.pool_bytes = parsed(arguments, "limit", [](const std::string& text) {
      const std::optional<int64_t> bytes = parse_bytes(text);
      if (!bytes) refuse("is not a size; write one such as 512MiB");
      return *bytes;
    });
  }
  return search;
}

}  // namespace

Report chunks_command(const Arguments& arguments) {
  if (has_job(arguments)) return chunks_report(plan_given_job(arguments));
  const std::vector<int64_t> sizes = parsed_counts(arguments, "sizes", 1, kLargestSize);
  std::vector<bool> shared(sizes.size());
  if (!arguments.text("shared").empty()) {
    for (const int64_t index : parsed_counts(arguments, "shared", 0, std::ssize(sizes) - 1)) shared[index] = true;
  }
  return chunks_report(sizes, shared, arguments.count("group-size", 1, 1, kMostRanks), given_search(arguments));
}

}  // namespace weft
