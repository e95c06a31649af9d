#include "hf/cache.hpp"

#include <algorithm>
#include <fstream>

#include "base/error.hpp"
#include "base/text.hpp"

namespace weft {
namespace {

bool is_name(const std::string& part) {
  const auto is_allowed = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '-' || letter == '_' || letter == '.';
  };
  return !part.empty() && part.front() != '.' && part.front() != '-' && std::ranges::all_of(part, is_allowed);
}

Path cache_folder() {
  for (const auto& [variable, rest] : {std::pair{"HF_HUB_CACHE", ""},
                                       {"HUGGINGFACE_HUB_CACHE", ""},
                                       {"HF_HOME", "hub"},
                                       {"XDG_CACHE_HOME", "huggingface/hub"},
                                       {"HOME", ".cache/huggingface/hub"}}) {
    if (const char* value = std::getenv(variable); value != nullptr && *value != '\0') return Path(value) / rest;
  }
  return {};
}

}  // namespace

bool is_hub_id(std::string_view text) {
  const std::vector<std::string> halves = split(text, "@");
  const std::vector<std::string> parts = split(halves.front(), "/");
  return halves.size() <= 2 && parts.size() <= 2 && !text.ends_with(".toml") && std::ranges::all_of(parts, is_name) &&
         (halves.size() == 1 || is_name(halves.back()));
}

std::optional<Path> find_in_hub_cache(const std::string& id, HubKind kind) {
  if (!is_hub_id(id) || cache_folder().empty()) return std::nullopt;
  const std::vector<std::string> halves = split(id, "@");
  const Path model =
      cache_folder() / ((kind == HubKind::kModel ? "models--" : "datasets--") + join(split(halves.front(), "/"), "--"));
  std::string revision = halves.size() == 2 ? halves.back() : "main";
  if (std::string commit; std::ifstream(model / "refs" / revision) >> commit) revision = commit;
  const Path snapshot = model / "snapshots" / revision;
  return is_name(revision) && is_folder(snapshot) ? std::optional(snapshot) : std::nullopt;
}

std::string download_advice(const std::string& id) {
  if (!is_hub_id(id)) return "";
  const std::vector<std::string> halves = split(id, "@");
  return fmt::format("; if it is a model on the Hugging Face hub, first run `hf download {}{}`", halves.front(),
                     halves.size() == 2 ? " --revision " + halves.back() : "");
}

Path path_or_hub_model(const std::string& text, std::string_view role) {
  if (is_present(text)) return text;
  if (const std::optional<Path> snapshot = find_in_hub_cache(text)) return *snapshot;
  refuse("{}: does not exist; name {}{}", text, role, download_advice(text));
}

std::optional<std::string> hub_id_of(const Path& folder) {
  constexpr std::string_view kPrefix = "models--";
  std::string id = folder.parent_path().parent_path().filename().string();
  if (folder.parent_path().filename() != "snapshots" || !id.starts_with(kPrefix)) return std::nullopt;
  id.erase(0, kPrefix.size());
  const size_t joint = id.find("--");
  return joint == std::string::npos ? id : id.replace(joint, 2, "/");
}

}  // namespace weft
