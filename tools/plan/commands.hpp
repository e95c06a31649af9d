#pragma once

#include "base/error.hpp"
#include "base/text.hpp"
#include "job/command_line.hpp"
#include "report/reports.hpp"
#include "tools/plan/given_job.hpp"

namespace weft {

Report chunks_command(const Arguments& arguments);
Report fit_command(const Arguments& arguments);
Report partition_command(const Arguments& arguments);
Report reshard_command(const Arguments& arguments);
Report schedule_command(const Arguments& arguments);
Report search_command(const Arguments& arguments);
Report shard_command(const Arguments& arguments);
Report slurm_command(const Arguments& arguments);

/// Refuses an --output or a --report that cannot be written, or is one of the inputs.
void check_outputs(const Arguments& arguments);

bool has_job(const Arguments& arguments);

/// A flag's whole numbers, with commas between.
std::vector<int64_t> parsed_counts(const Arguments& arguments, const std::string& flag, int64_t least, int64_t most);

/// Gives `parse` the flag's text, and a refusal the flag.
template <class Parse>
auto parsed(const Arguments& arguments, const std::string& flag, const Parse& parse, const char* fallback = nullptr) {
  if (!arguments.has(flag) && fallback == nullptr) refuse("command line: --{} is missing; see weft-plan --help", flag);
  const std::string text = arguments.text(flag, fallback != nullptr ? fallback : "");
  try {
    return parse(text);
  } catch (const InputError& error) {
    refuse("command line: --{} {}: {}", flag, excerpt(text), error.what());
  }
}

}  // namespace weft
