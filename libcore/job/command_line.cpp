#include "job/command_line.hpp"

#include <algorithm>
#include <boost/program_options.hpp>
#include <sstream>

#include "base/error.hpp"
#include "base/text.hpp"
#include "job/keys.hpp"

namespace weft {
namespace {

namespace options = boost::program_options;

constexpr unsigned kHelpWidth = 118;

options::options_description own_flags(const Usage& usage) {
  std::vector<Flag> flags = usage.flags;
  if (usage.writes_files)
    flags.push_back({"force", "", "Replace a file that weft did not write. An input is never replaced"});
  flags.insert(flags.end(), {{"json", "", "Make standard output one JSON object"},
                             {"help", "", "Show this text"},
                             {"version", "", "Show the version"}});
  options::options_description described("Options", kHelpWidth);
  for (const Flag& flag : flags) {
    if (flag.value_name.empty()) {
      described.add_options()(flag.name.c_str(), flag.meaning.c_str());
    } else {
      described.add_options()(flag.name.c_str(), options::value<std::string>()->value_name(flag.value_name),
                              flag.meaning.c_str());
    }
  }
  return described;
}

options::options_description job_key_flags() {
  options::options_description described("Job keys (a flag wins over the file)", kHelpWidth);
  Job defaults;
  for (const Key& key : keys_of(defaults)) {
    const std::string choices = key.choices.empty() ? "" : alternatives(key.choices) + "; ";
    const std::string meaning = fmt::format("{} [{}{}]", key.meaning, choices, key.text().value_or(key.unset));
    auto* value = options::value<std::vector<std::string>>();
    if (std::holds_alternative<std::vector<Path>*>(key.field) ||
        std::holds_alternative<std::vector<std::string>*>(key.field))
      value->multitoken();  // for a glob that the shell expands
    if (std::holds_alternative<bool*>(key.field)) value->implicit_value({"true"}, "true");
    described.add_options()(key.name.c_str(), value->value_name("VALUE"), meaning.c_str());
  }
  return described;
}

options::options_description all_flags(const Usage& usage) {
  options::options_description all(kHelpWidth);
  all.add(own_flags(usage));
  if (usage.takes_job_keys) all.add(job_key_flags());
  return all;
}

std::string help_text(const Usage& usage) {
  std::ostringstream flags;
  flags << all_flags(usage);
  return fmt::format(
      "{}\n{}\nExamples:\n{}\nExit status: 0 done; 2 bad input; 75 stopped early, with a checkpoint; 1 any other "
      "failure.\n",
      usage.synopsis, flags.str(), usage.examples);
}

}  // namespace

std::string_view version() { return WEFT_VERSION; }

Arguments::Arguments(const Usage& usage, std::span<const std::string> words) {
  namespace style = options::command_line_style;
  const options::options_description described = all_flags(usage);
  try {
    const options::parsed_options parsed =
        options::command_line_parser(std::vector(words.begin(), words.end()))
            .options(described)
            .style(style::allow_long | style::long_allow_adjacent | style::long_allow_next)
            .run();
    for (const options::option& option : parsed.options) {
      const std::string& name = option.string_key;
      if (name.empty()) {
        positional_.push_back(option.value.at(0));
      } else if (name.find('.') == std::string::npos) {
        flags_[name].insert(flags_[name].end(), option.value.begin(), option.value.end());
      } else {
        job_flags_[name] = option.value.empty() ? std::vector<std::string>{"true"} : option.value;
      }
    }
  } catch (const options::unknown_option& error) {
    std::vector<std::string> names;
    for (const auto& option : described.options()) names.push_back(option->long_name());
    std::string name = error.get_option_name();
    name = name.substr(0, name.find('=')).erase(0, name.find_first_not_of('-'));
    refuse("command line: unknown flag --{}; the nearest is --{}", excerpt(name), nearest_name(name, names));
  } catch (const options::error& error) {
    refuse("command line: {}; see {} --help", error.what(), usage.program);
  }
}

std::string Arguments::text(const std::string& flag, const std::string& fallback) const {
  return has(flag) ? flags_.at(flag).back() : fallback;
}

std::vector<std::string> Arguments::texts(const std::string& flag) const {
  return has(flag) ? flags_.at(flag) : std::vector<std::string>();
}

int64_t Arguments::count(const std::string& flag, int64_t fallback, int64_t least, int64_t most) const {
  const std::optional<int64_t> value = has(flag) ? parse_count(text(flag)) : fallback;
  if (!value || *value < least || *value > most) {
    refuse("command line: --{} {} must be a whole number from {} to {}", flag, excerpt(text(flag)), least,
           with_commas(most));
  }
  return *value;
}

double Arguments::number(const std::string& flag, double fallback, double least) const {
  const std::optional<double> value = has(flag) ? parse_number(text(flag)) : fallback;
  if (!value || *value < least)
    refuse("command line: --{} {} must be a number from {}", flag, excerpt(text(flag)), least);
  return *value;
}

int run_program(Usage (*describe)(), int argc, const char* const* argv,
                const std::function<int(std::span<const std::string>)>& body) {
  const Usage usage = describe();
  try {
    const std::vector<std::string> words(argv + 1, argv + argc);
    const auto given = [&](std::string_view word) { return std::ranges::count(words, word) > 0; };
    int status = 0;
    if (given("--help") || (!words.empty() && words.front() == "-h")) {
      fmt::print("{}", help_text(usage));
    } else if (given("--version")) {
      fmt::print("{} {}\n", usage.program, version());
    } else {
      status = body(words);
    }
    const bool is_flushed = std::fflush(stdout) == 0;
    if (status == 0 && (!is_flushed || std::ferror(stdout) != 0))
      fail("standard output could not be written{}; check where it goes", is_flushed ? "" : ": " + last_system_error());
    return status;
  } catch (const std::exception& error) {
    std::fputs((usage.program + ": " + error.what() + "\n").c_str(), stderr);
    return exit_status(error);
  }
}

}  // namespace weft
