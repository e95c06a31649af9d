#include "checkpoint/checkpoint.hpp"

#include <nlohmann/json.hpp>

#include "base/json.hpp"
#include "base/random.hpp"

namespace weft {
namespace {

constexpr int64_t kMostRecordBytes = int64_t{128} << 20;

/// Whatever goes wrong inside the file is damage.
template <class Work>
auto guarded(const Path& path, const Work& work) {
  try {
    return work();
  } catch (const std::exception& error) {
    throw DamagedCheckpoint(path, error.what());
  }
}

Hdf5File open_file(const Path& path) {
  File::open_input(path, "the checkpoint");
  return guarded(path, [&] { return Hdf5File::open(path); });
}

std::string checked_text(const Hdf5File& file, const std::string& name, int64_t most_bytes) {
  std::string text = file.text(name, most_bytes);
  if (hash_name(text) != file.attribute(name, kChecksumAttribute)) fail("{} fails its checksum", name);
  return text;
}

/// Calls visit(key, field) for each of the fields that are plain numbers, and that a file may lack.
template <class Record, class Visit>
void for_each_number(Record& record, const Visit& visit) {
  visit("first_step", record.first_step);
  visit("first_row", record.first_row);
  visit("weights_checksum", record.weights_checksum);
  visit("rows_checksum", record.rows_checksum);
  visit("origin_step", record.origin_step);
  visit("origin_checksum", record.origin_checksum);
  visit("context", record.context);
  visit("best_step", record.best.step);
  visit("best_loss", record.best.loss);
  visit("best_is_extra", record.best.is_extra);
  visit("held_out_checksum", record.best.held_out);
  visit("pooled", record.data_place.is_pooled);
  visit("mixture_taken", record.data_place.taken);
}

template <class Source, class Visit>
void for_each_field(Source& source, const Visit& visit) {
  visit("checksum", source.checksum);
  visit("rows", source.rows);
  visit("weight", source.weight);
  visit("stream", source.stream);
  visit("taken", source.taken);
  visit("pool_rows", source.pool_rows);
  visit("pool_first", source.pool_first);
  visit("pool_next", source.pool_next);
  visit("pool_end", source.pool_end);
}

auto reading(const Json& json) {
  return [&json](const char* key, auto& field) { field = json.value(key, field); };
}

auto writing(Json& json) {
  return [&json](const char* key, const auto& field) { json[key] = field; };
}

RunRecord read_record(const Hdf5File& file) {
  const Json json = parse_json(checked_text(file, kRecordName, kMostRecordBytes), kRecordName);
  RunRecord record{json.at("step"),
                   json.at("rows_taken"),
                   json.at("data_rows"),
                   json.at("tokens") == "bytes",
                   json.at("config"),
                   json.at("job"),
                   {},
                   json.value("steps_skipped", int64_t{0}),
                   json.value("nonfinite_streak", int64_t{0}),
                   json.value("data_checksum", "")};
  record.is_pretrained = json.value("pretrained", false);
  if (json.contains("tokens_taken")) record.tokens_taken = json["tokens_taken"].get<int64_t>();
  record.stop_tokens = json.value("stop_tokens", Ids());
  for_each_number(record, reading(json));
  for (const Json& source : json.value("sources", Json::array()))
    for_each_field(record.data_place.sources.emplace_back(), reading(source));
  for (const std::string& name : json.value("files", std::vector<std::string>())) {
    if (is_companion_name(name)) record.files[name] = checked_text(file, kFilesPrefix + name, kMostTokenizerBytes);
  }
  for (const Json& name : json.at("tensors")) {
    const Storage& tensor =
        record.tensors.emplace_back(Storage{name, file.shape(kModelSection.prefix + name.get<std::string>())});
    if (tensor.shape.empty() || tensor.shape.size() > 2 || product_of(tensor.shape) <= 0)
      fail("{} is misshapen", tensor.name);
    for (const Section& section : kSections) {
      if (file.shape(section.prefix + tensor.name) != tensor.shape)
        fail("{}{} is misshapen", section.prefix, tensor.name);
    }
  }
  return record;
}

}  // namespace

std::string to_json(const RunRecord& record) {
  Json names = Json::array();
  for (const Storage& tensor : record.tensors) names.push_back(tensor.name);
  Json files = Json::array();
  for (const auto& [name, content] : record.files) files.push_back(name);
  Json json({{"step", record.step},
             {"rows_taken", record.rows_taken},
             {"data_rows", record.data_rows},
             {"tokens", record.tokens_are_bytes ? "bytes" : "ids"},
             {"config", record.config},
             {"job", record.job},
             {"tensors", names},
             {"steps_skipped", record.steps_skipped},
             {"nonfinite_streak", record.nonfinite_streak},
             {"data_checksum", record.data_checksum},
             {"files", files},
             {"pretrained", record.is_pretrained},
             {"stop_tokens", record.stop_tokens}});
  if (record.tokens_taken) json["tokens_taken"] = *record.tokens_taken;
  for_each_number(record, writing(json));
  for (const SourcePlace& source : record.data_place.sources)
    for_each_field(source, writing(json["sources"].emplace_back()));
  return dump_json(json);
}

Checkpoint::Checkpoint(const Path& path) : path_(path), file_(open_file(path)) {
  const uint64_t version = guarded(path, [&] { return file_.attribute("/", kVersionAttribute); });
  if (version != kCheckpointVersion) {
    refuse("{}: has format version {}, and this weft reads version {}; use a newer weft", path.string(), version,
           kCheckpointVersion);
  }
  record_ = guarded(path, [&] { return read_record(file_); });
}

void Checkpoint::read(const Section& section, const Storage& tensor, const Region& region,
                      std::span<float> values) const {
  guarded(path_, [&] { file_.read(section.prefix + tensor.name, region, values); });
}

void Checkpoint::check(const Section& section, const Storage& tensor, uint64_t found) const {
  const std::string name = section.prefix + tensor.name;
  guarded(path_, [&] {
    if (file_.attribute(name, kChecksumAttribute) != found) fail("{} fails its checksum", name);
  });
}

void Checkpoint::stream(const Section& section, const Storage& tensor, const ValueSink& sink) const {
  std::vector<float> values;
  uint64_t sum = 0;
  for (const Piece& piece : pieces_of(tensor)) {
    values.resize(piece.region.elements());
    read(section, tensor, piece.region, values);
    sum += checksum(tensor, piece.region, values);
    sink(values);
  }
  check(section, tensor, sum);
}

void Checkpoint::verify(const Section& section) const {
  for (const Storage& tensor : record_.tensors) stream(section, tensor, [](std::span<const float> /*values*/) {});
}

uint64_t Checkpoint::weights_checksum() const {
  uint64_t sum = 0;
  for (const Storage& tensor : record_.tensors)
    sum = fold(sum,
               guarded(path_, [&] { return file_.attribute(kModelSection.prefix + tensor.name, kChecksumAttribute); }));
  return sum;
}

PieceReader weights_in(std::shared_ptr<const Checkpoint> checkpoint) {
  return [kept = std::move(checkpoint)](const Parameter& parameter, const Piece& piece, std::span<float> values) {
    kept->read(kModelSection, parameter.storage, piece.region, values);
  };
}

}  // namespace weft
