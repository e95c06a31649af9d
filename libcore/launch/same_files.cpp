// Names and sizes are compared first. A file with the first rank's stamp is that very file, so only copies are opened,
// and only once for a run.
#include "launch/same_files.hpp"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "base/json.hpp"
#include "base/text.hpp"
#include "hf/config.hpp"
#include "hf/peft.hpp"
#include "hf/safetensors.hpp"
#include "io/serial.hpp"
#include "job/keys.hpp"
#include "launch/agreement.hpp"
#include "launch/file_view.hpp"

namespace weft {
namespace {

/// Of each role's copies, a view reads about this much: all of them if they are no larger, and else even samples.
constexpr double kComparedBytes = 1 << 30;
constexpr int64_t kBlockBytes = 1 << 16;
constexpr int64_t kFewestBlocks = 4;
constexpr int64_t kUnreadable = -1;

/// By a name that is the same wherever a copy lies: the file's role, a colon, and what tells it from that's others.
using Manifest = std::map<std::string, StampedFile>;

std::string role_in(const std::string& name) { return name.substr(0, name.find(':')); }

bool add_if_present(const std::string& name, const Path& path, Manifest& files) {
  const FileStamp stamp = stamp_of(path);
  if (stamp.size >= 0) files[name] = {path, stamp};
  return stamp.size >= 0;
}

void add_weights(const Path& folder, Manifest& files) {
  const auto add = [&](const std::string& name) { return add_if_present("the weights:" + name, folder / name, files); };
  const char* index = "model.safetensors.index.json";
  if (add("model.safetensors") || !add(index)) return;
  try {
    const std::string text = read_text_file(folder / index, "the index of the weights", kMostSafetensorsHeaderBytes);
    const auto parsed = parse_json<nlohmann::json>(text, index);
    if (!parsed.contains("weight_map")) return;
    for (const nlohmann::json& shard : parsed["weight_map"]) {
      if (shard.is_string() && !files.contains("the weights:" + shard.get<std::string>())) add(shard);
    }
  } catch (const InputError&) {
    return;  // either it differs from the others', or the weights' reader refuses it
  }
}

void add_tokenizer(const Path& place, Manifest& files) {
  if (!is_present(place)) return;
  const Path folder = model_folder(place);
  for (const std::string name : kCompanionNames)
    add_if_present("the tokenizer:" + name, name == "tokenizer.json" && folder != place ? place : folder / name, files);
  add_if_present("the tokenizer:config.json", folder / "config.json", files);
}

Manifest model_files(const Job& job) {
  Manifest files;
  add_if_present("parallel.policy:", job.parallel.policy.file, files);
  add_if_present("data.chat_template:", job.data.chat_template.file, files);
  add_if_present("parallel.schedule:", job.parallel.schedule.file, files);
  for (const std::string name : {kAdapterConfigName, kAdapterWeightsName}) {
    if (!job.lora.from.empty()) add_if_present("lora.from:" + name, job.lora.from / name, files);
  }
  const Path& model = job.model.path;
  if (!is_present(model)) return files;
  const bool is_file = !is_folder(model);
  if (!add_if_present("the model:", is_file ? model : model / "config.json", files) && !is_file)
    add_if_present("the model:", model / kLayerFileName, files);
  add_weights(model_folder(model), files);
  add_tokenizer(job.model.tokenizer.empty() ? model_folder(model) : job.model.tokenizer, files);
  return files;
}

/// What follows the folders that the file shares with the path that named it.
std::string name_within(const Path& named, const Path& file) {
  Path rest;
  for (auto part = std::mismatch(named.begin(), named.end(), file.begin(), file.end()).second; part != file.end();
       ++part)
    rest /= *part;
  return rest.string();
}

void add_data(const DataFiles& data, Manifest& files) {
  for (const DataFile& file : data.files) {
    const Path& named = data.paths.at(file.source);
    for (const StampedFile& stored : file.stored) {
      if (stored.stamp.size < 0 && file.path == named) continue;
      files[fmt::format("{}:{}:{}{}", data.key, file.source, name_within(named, file.path),
                        file.stored.size() > 1 ? stored.path.extension().string() : "")] = stored;
    }
  }
}

void check_agreement(const World& world, const Facts& facts, int64_t preference) {
  const std::optional<Disagreement> found = find_disagreement(world, facts, preference);
  if (!found) return;
  const std::string& place = (found->odd ? found->odd : found->usual)->place;
  throw SharedFailure(fmt::format("{}: {}; give every host the same files for {}", place, found->contrast("is missing"),
                                  role_in(found->name)),
                      kExitFailure, found->hosts);
}

/// Where ranks were given different paths as flags, one that names nothing is the command's fault and not a host's.
void check_flags_name_files(const World& world, const Job& job, const DataFiles& data) {
  const bool is_flag = job.sets(data.key) && job.places.at(data.key) == "command line";
  if (!find_disagreement(world, {{data.key, {is_flag ? serialized(data.paths) : "", ""}}})) return;
  world.together([&] {
    for (const DataFile& file : data.files) {
      if (is_flag && file.stored.front().stamp.size < 0) File::open_input(file.stored.front().path, data.key);
    }
  });
}

void check_same_listing(const World& world, const JobData& data) {
  Facts facts;
  for (const DataFiles* own : {&data.eval, &data.train})
    facts[own->key] = {own->refusal.empty() ? "can be listed" : "cannot be listed", own->refusal};
  const std::optional<Disagreement> found =
      find_disagreement(world, facts, data.train.refusal.empty() && data.eval.refusal.empty() ? 1 : 0);
  if (!found) return;
  throw SharedFailure(
      fmt::format("{} {}: {}", found->name, found->contrast(""), found->odd->place + found->usual->place), kExitFailure,
      found->hosts);
}

void check_same_sizes(const World& world, const Manifest& files) {
  Facts facts;
  int64_t bytes = 0;
  for (const auto& [name, file] : files) {
    facts[name] = {file.stamp.size < 0 ? "cannot be found" : "has " + counted(file.stamp.size, "byte"),
                   file.path.string()};
    bytes += file.stamp.size + 1;
  }
  check_agreement(world, facts, bytes);  // a copy is more often cut short than grown
}

std::vector<int64_t> of_root(const World& world, const std::vector<int64_t>& own) {
  return deserialized<std::vector<int64_t>>(world.broadcast(serialized(own)));
}

int64_t checksum_of_share(const StampedFile& file, double share) {
  const auto blocks = std::llround(std::ceil(share * static_cast<double>(file.stamp.size) / kBlockBytes));
  try {
    return static_cast<int64_t>(sampled_checksum(File::open_input(file.path, "a copy"), file.stamp.size,
                                                 std::max<int64_t>(kFewestBlocks, blocks), kBlockBytes));
  } catch (const InputError&) {
    return kUnreadable;
  }
}

/// A file has the same one on two hosts only if they share it.
std::vector<int64_t> revisions_of(const Manifest& files) {
  std::map<uint64_t, uint64_t> devices;
  std::vector<int64_t> revisions;
  for (const auto& [name, file] : files) {
    const uint64_t device = file.stamp.device;
    if (!devices.contains(device)) devices[device] = local_device_identity(file.path, device);
    revisions.push_back(static_cast<int64_t>(fold(file.stamp.revision, devices[device])));
  }
  return revisions;
}

/// `copies` is 1 for each file that may not be the first rank's.
void compare_copies(const World& world, const FileView& view, const Manifest& manifest,
                    const std::vector<uint64_t>& copies) {
  const std::vector<std::pair<std::string, StampedFile>> files(manifest.begin(), manifest.end());
  std::map<std::string, double> role_bytes;
  for (const auto& [name, file] : files)
    role_bytes[role_in(name)] += static_cast<double>(std::max<int64_t>(1, file.stamp.size));
  std::vector<uint64_t> all_copies = copies;
  world.sum(all_copies);
  std::vector<size_t> opened;
  for (size_t i = 0; i < files.size(); ++i) {
    if ((view.has_root() ? all_copies : copies)[i] > 0) opened.push_back(i);
  }
  const std::vector<int64_t> found = view.shared(opened.size(), [&](size_t turn) {
    const auto& [name, file] = files[opened[turn]];
    return checksum_of_share(file, std::min(1.0, kComparedBytes / role_bytes.at(role_in(name))));
  });
  std::vector<int64_t> sums(files.size());
  const auto take_own = [&] {
    for (size_t turn = 0; turn < opened.size(); ++turn) sums[opened[turn]] = found[turn];
  };
  take_own();
  sums = of_root(world, sums);
  take_own();

  Facts facts;
  for (size_t i = 0; i < files.size(); ++i) {
    facts[files[i].first] = {
        sums[i] == kUnreadable ? "cannot be read" : fmt::format("has the checksum {:08x}", sums[i]),
        files[i].second.path.string()};
  }
  check_agreement(world, facts, -std::ranges::count(sums, kUnreadable));
}

/// All ranks have the same names and sizes.
void check_same_content(const World& world, const FileView& view, const Manifest& files, DataIndex& index) {
  using Views = std::vector<int64_t>;  // each by a digest of its revisions
  const auto revisions = deserialized<std::vector<int64_t>>(view.once([&] { return serialized(revisions_of(files)); }));
  const std::vector<int64_t> first = of_root(world, revisions);
  if (world.sum(revisions == first ? 0 : 1) == 0) return;

  // The first rank may be on any of the hosts that were found equal.
  const uint64_t key = index_key("equal copies");
  const auto digest = [](const std::vector<int64_t>& own) { return static_cast<int64_t>(hash_name(serialized(own))); };
  const Views equal = of_root(world, world.is_root() ? index.get(key, [] { return Views(); }) : Views());
  const bool is_known =
      std::ranges::count(equal, digest(first)) > 0 && std::ranges::count(equal, digest(revisions)) > 0;
  if (world.sum(is_known ? 0 : 1) == 0) return;

  std::vector<uint64_t> copies(files.size());
  for (size_t i = 0; i < copies.size(); ++i) copies[i] = !is_known && revisions[i] != first[i] ? 1 : 0;
  compare_copies(world, view, files, copies);
  std::set<int64_t> views;
  for (std::string& own : world.gather(serialized(digest(revisions))))
    views.insert(deserialized<int64_t>(std::move(own)));
  if (world.is_root()) index.set(key, Views(views.begin(), views.end()));
}

void take_identities_of_root(const World& world, DataFiles& data) {
  std::vector<int64_t> identities;
  identities.reserve(data.files.size());
  for (const DataFile& file : data.files) identities.push_back(static_cast<int64_t>(file.identity));
  identities = of_root(world, identities);
  for (size_t i = 0; i < std::min(identities.size(), data.files.size()); ++i) data.files[i].identity = identities[i];
}

}  // namespace

JobData check_same_files(const World& world, const Job& job, DataIndex& index,
                         const std::function<JobData()>& list_data) {
  if (world.size() == 1) return list_data();
  const FileView view(world, to_toml(job));
  Deserializer listed{SharedBytes(view.once([&] { return serialized(model_files(job), list_data()); }))};
  auto files = listed.next<Manifest>();
  auto data = listed.next<JobData>();
  check_same_listing(world, data);
  for (const DataFiles* own : {&data.train, &data.eval}) {
    check_flags_name_files(world, job, *own);
    add_data(*own, files);
  }
  check_same_sizes(world, files);
  check_same_content(world, view, files, index);
  for (DataFiles* own : {&data.train, &data.eval}) take_identities_of_root(world, *own);
  return data;
}

}  // namespace weft
