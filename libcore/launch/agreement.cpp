#include "launch/agreement.hpp"

#include <algorithm>
#include <set>

#include "base/random.hpp"
#include "base/text.hpp"
#include "io/serial.hpp"
#include "job/command_line.hpp"
#include "job/keys.hpp"

namespace weft {
namespace {

constexpr const char* kCommandLine = "command line";

int64_t digest_of(const Facts& facts) {
  uint64_t digest = 0;
  for (const auto& [name, fact] : facts) digest = fold(fold(digest, hash_name(name)), hash_name(fact.value));
  return static_cast<int64_t>(digest >> 1);
}

/// The ranks that see the same.
struct Faction {
  std::vector<int> ranks;
  std::set<std::string> hosts;
  int64_t preference = 0;

  [[nodiscard]] std::pair<size_t, size_t> votes() const { return {hosts.size(), ranks.size()}; }
};

/// The majority comes first, and then the others by their lowest ranks.
std::vector<Faction> factions_by(const World& world, int64_t digest, int64_t preference) {
  std::map<int64_t, size_t> places;
  std::vector<Faction> factions;
  for (int rank = 0; std::string & vote : world.gather(serialized(digest, preference))) {
    Deserializer reader{SharedBytes(std::move(vote))};
    const auto [place, is_new] = places.emplace(reader.next<int64_t>(), factions.size());
    if (is_new) factions.push_back({{}, {}, reader.next<int64_t>()});
    factions[place->second].hosts.insert(world.host(rank));
    factions[place->second].ranks.push_back(rank++);
  }
  const auto majority = std::ranges::max_element(
      factions, {}, [](const Faction& faction) { return std::pair(faction.votes(), faction.preference); });
  std::rotate(factions.begin(), majority, majority + 1);
  return factions;
}

std::string ranks_in_words(const World& world, const Faction& faction) {
  const int rank = faction.ranks.front();
  const int64_t others = std::ssize(faction.hosts) - 1;
  return fmt::format("host {} (rank {}){}", world.host(rank), rank,
                     others > 0 ? " and " + counted(others, "other host") : "");
}

/// What must be alike of a key that is set.
std::string compared_value(const Key& key, const std::string& place) {
  if (const auto* const* paths = std::get_if<std::vector<Path>*>(&key.field))
    return "has " + counted(std::ssize(**paths), "path");
  if (const auto* choice = std::get_if<Choice>(&key.field); choice != nullptr && choice->names_file())
    return "names a file";
  if (const auto* const* path = std::get_if<Path*>(&key.field))
    return key.name == "output.dir" && place == kCommandLine ? "is " + (*path)->string() : "is set";
  return "is " + key.text().value_or("auto");
}

Facts facts_of(Job job, std::span<const std::string> words) {
  Facts facts;
  for (const std::string& word : words) {
    const std::string flag = word.substr(0, word.find('='));
    if (flag.starts_with("--") && flag.find('.') == std::string::npos) facts[flag] = {"is given", kCommandLine};
  }
  for (const Key& key : keys_of(job)) {
    // It suits one host, and changes no result.
    if (key.name == "train.threads") continue;
    const bool is_flag = job.sets(key.name) && job.places.at(key.name) == kCommandLine;
    const std::string place = is_flag || job.file.empty() ? kCommandLine : job.file;
    facts[key.name] = {job.sets(key.name) ? compared_value(key, place) : "is not set", place};
  }
  facts["the job"] = {job.is_saved ? "is a run's own job.toml" : "is the user's", job.file};
  return facts;
}

}  // namespace

std::string Disagreement::contrast(const std::string& absent) const {
  return fmt::format("{} on {}, but {} on {}", odd ? odd->value : absent, odd_ranks, usual ? usual->value : absent,
                     usual_ranks);
}

std::optional<Disagreement> find_disagreement(const World& world, const Facts& facts, int64_t preference) {
  const int64_t digest = digest_of(facts);
  const int64_t lowest = world.least(digest);
  if (lowest == -world.least(-digest)) return std::nullopt;

  const std::vector<Faction> factions = factions_by(world, digest, preference);
  const auto facts_in = [&](const Faction& faction) {
    return deserialized<Facts>(world.broadcast(serialized(facts), faction.ranks.front()));
  };
  const Facts usual = facts_in(factions[0]);
  const Facts odd = facts_in(factions[1]);
  const auto [theirs, ours] = std::ranges::mismatch(
      odd, usual, [](const auto& a, const auto& b) { return a.first == b.first && a.second.value == b.second.value; });
  Disagreement found;
  found.name =
      ours == usual.end() || (theirs != odd.end() && theirs->first < ours->first) ? theirs->first : ours->first;
  if (odd.contains(found.name)) found.odd = odd.at(found.name);
  if (usual.contains(found.name)) found.usual = usual.at(found.name);
  found.odd_ranks = ranks_in_words(world, factions[1]);
  found.usual_ranks = factions[0].votes() > factions[1].votes() ? counted(std::ssize(factions[0].ranks), "other rank")
                                                                : ranks_in_words(world, factions[0]);
  std::set<std::string> hosts;
  for (size_t i = 1; i < factions.size(); ++i) hosts.insert(factions[i].hosts.begin(), factions[i].hosts.end());
  found.hosts = {hosts.begin(), hosts.end()};
  return found;
}

void check_same_job(const World& world, const Job& job, std::span<const std::string> words) {
  if (const auto found = find_disagreement(world, {{"version", {fmt::format("is {}", version()), ""}}})) {
    throw SharedFailure(fmt::format("weft's version {}; install the same on every host", found->contrast("")),
                        kExitFailure, found->hosts);
  }
  const std::optional<Disagreement> found = find_disagreement(world, facts_of(job, words));
  if (!found) return;
  const std::string what = fmt::format("{} {}", found->name, found->contrast("is not given"));
  // Under one name, two job files are a host's stale copy. Anything else is in the command.
  if (found->odd && found->usual && found->odd->place == found->usual->place && found->odd->place != kCommandLine) {
    throw SharedFailure(fmt::format("{}: {}; give every host the same file", found->odd->place, what), kExitFailure,
                        found->hosts);
  }
  throw SharedFailure(fmt::format("{}: {}; give every rank the same job and flags", kCommandLine, what), kExitBadInput);
}

}  // namespace weft
