#include "tools/plan/by_data.hpp"

#include <cstdio>
#include <memory>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/text.hpp"

namespace weft {
namespace {

/// The last line that the command writes, on either stream.
std::string last_line_of(const std::vector<std::string>& words) {
  std::string command;
  for (const std::string& word : words) command += "'" + join(split(word, "'"), R"('\'')") + "' ";
  // NOLINTNEXTLINE(cert-env33-c): every word is quoted
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> output(popen((command + "2>&1").c_str(), "r"), pclose);
  if (!output) fail("cannot start {}", words.front());
  std::string text;
  for (int letter = 0; (letter = std::fgetc(output.get())) != EOF;) text += static_cast<char>(letter);
  if (text.ends_with('\n')) text.pop_back();
  return text.substr(text.rfind('\n') + 1);
}

}  // namespace

Path programs_folder() { return std::filesystem::read_symlink("/proc/self/exe").parent_path(); }

std::vector<std::string> words_of(const Job& job, const FlagValues& flags) {
  std::vector<std::string> words;
  if (!job.file.empty()) words.push_back(std::filesystem::absolute(job.file).string());
  for (const auto& [key, values] : flags) {
    words.push_back(fmt::format("--{}={}", key, values.front()));
    if (values.front().empty()) words.insert(words.erase(words.end() - 1), {"--" + key, ""});
    words.insert(words.end(), values.begin() + 1, values.end());
  }
  return words;
}

void resolve_by_data(Job& job, const FlagValues& flags) {
  if (job.data.train.empty()) return;
  const bool has_sizes = job.data.seq_len && job.sets("train.steps");
  std::vector<std::string> words = words_of(job, flags);
  words.insert(words.begin(), {(programs_folder() / "weft-train").string(), "--resolve"});
  const std::string answer = last_line_of(words);
  const auto found = nlohmann::json::parse(answer, nullptr, false);
  if (!found.is_object()) {
    if (has_sizes) return;
    fmt::print(stderr,
               "note: the data cannot be read here, so set train.steps and data.seq_len for an exact plan ({})\n",
               answer);
    return;
  }
  if (found.at("objective") != "auto") job.train.objective = &objective_named(found["objective"].get<std::string>());
  if (const nlohmann::json& lora = found.at("adapter"); !lora.is_null()) {
    job.lora = {{lora.at("rank"), lora.at("alpha"), lora.at("dropout"), lora.at("targets"), lora.at("modules_to_save"),
                 lora.at("starts_trained")},
                {},
                true};
  }
  if (has_sizes) return;
  job.data.seq_len = found.at("seq_len");
  job.model.label_names = found.at("labels");
  job.train.steps = std::max<int64_t>(1, found.at("steps"));
  job.train.epochs = 0;
  job.train.tokens = 0;
}

}  // namespace weft
