#include "checkpoint/checkpoint.hpp"

#include <algorithm>
#include <bit>
#include <thread>

#include "base/random.hpp"

namespace weft {
namespace {

static_assert(std::endian::native == std::endian::little, "the file's floats are little-endian");

constexpr const char* kVersionAttribute = "weft_checkpoint_version";
constexpr const char* kHeaderAttribute = "header_bytes";
constexpr const char* kChecksumAttribute = "checksum";
constexpr const char* kRecordName = "/run";
constexpr const char* kFilesPrefix = "/files/";
constexpr int64_t kMostRecordBytes = int64_t{128} << 20;
constexpr int64_t kMostHeaderBytes = int64_t{1} << 30;
/// Enough for the root group's own metadata.
constexpr int64_t kFirstRead = 1 << 16;
constexpr int64_t kFloat = sizeof(float);

class OtherVersion : public InputError {
 public:
  using InputError::InputError;
};

std::string checked_text(const Hdf5File& file, const std::string& name, int64_t most_bytes) {
  std::string text = file.text(name, most_bytes);
  if (hash_name(text) != file.attribute(name, kChecksumAttribute)) fail("{} fails its checksum", name);
  return text;
}

/// Sets `values_at` to where the tensors' values start.
std::string lay_out(const RunRecord& record, const std::vector<uint64_t>& checksums, int64_t& values_at) {
  const Datasets datasets(record.tensors);
  // More than a dataset's object header, its attribute, and its name in a heap and a tree that are half empty.
  int64_t metadata_bytes = 1 << 14;
  for (size_t i = 0; i < datasets.size(); ++i) metadata_bytes += 512 + 2 * std::ssize(datasets.tensor(i).name);
  return Hdf5File::start_of(metadata_bytes, [&](const Hdf5File& file) {
    file.add_attribute("/", kVersionAttribute, checkpoint_version(record));
    file.add_attribute("/", kHeaderAttribute, values_at);
    const auto add_text = [&](const std::string& name, const std::string& content) {
      file.add_text(name, content);
      file.add_attribute(name, kChecksumAttribute, hash_name(content));
    };
    for (const char* group : {"/model", "/optimizer"}) file.add_group(group);
    add_text(kRecordName, to_json(record));
    for (const auto& [name, content] : record.files) add_text(kFilesPrefix + name, content);
    for (size_t i = 0; i < datasets.size(); ++i) {
      file.add_tensor(datasets.name(i), datasets.tensor(i).shape);
      file.add_attribute(datasets.name(i), kChecksumAttribute, checksums.at(i));
      const int64_t offset = file.offset_of(datasets.name(i));
      if (i == 0) values_at = offset;
      if (offset != values_at + datasets.first(i) * kFloat || offset % kFloat != 0)
        fail("HDF5 has put {} out of line", datasets.name(i));
    }
  });
}

}  // namespace

uint64_t checkpoint_version(const RunRecord& record) {
  if (!record.base.empty()) return 3;
  return std::ranges::all_of(record.tensors, has_usual_slots) ? 1 : 2;
}

std::string dataset_name(std::string_view state, const Storage& tensor) {
  return state == kMaster ? "/model/" + tensor.name : fmt::format("/optimizer/{}/{}", state, tensor.name);
}

Datasets::Datasets(std::vector<Storage> tensors, Contents contents) : tensors_(std::move(tensors)) {
  std::map<std::string, std::vector<size_t>> holders;
  const auto add = [&](std::string_view kind, size_t owner) {
    index_[tensors_[owner].name].push_back(size());
    entries_.emplace_back(kind, owner);
    starts_.push_back(starts_.back() + product_of(tensors_[owner].shape));
  };
  for (size_t i = 0; i < tensors_.size(); ++i) {
    add(kMaster, i);
    for (const std::string& slot : tensors_[i].slots) holders[slot].push_back(i);
  }
  if (contents == Contents::kWeights) return;
  for (const auto& [slot, owners] : holders) {
    for (const size_t owner : owners) add(slot, owner);
  }
}

std::optional<size_t> Datasets::of(std::string_view wanted, const Storage& tensor) const {
  for (const size_t dataset : of(tensor)) {
    if (state(dataset) == wanted) return dataset;
  }
  return std::nullopt;
}

void Datasets::for_each_part(int64_t first, std::span<float> values,
                             const std::function<void(size_t, int64_t, std::span<float>)>& visit) const {
  for (size_t dataset = std::ranges::upper_bound(starts_, first) - starts_.begin() - 1; !values.empty(); ++dataset) {
    const int64_t count = std::min(std::ssize(values), starts_.at(dataset + 1) - first);
    visit(dataset, first - starts_[dataset], values.first(count));
    values = values.subspan(count);
    first += count;
  }
}

void Datasets::add_to(std::vector<uint64_t>& checksums, int64_t first, std::span<float> values) const {
  for_each_part(first, values, [&](size_t dataset, int64_t position, std::span<float> own) {
    checksums[dataset] += checksum(position, own);
  });
}

int64_t checkpoint_header_bytes(const RunRecord& record) {
  int64_t values_at = 0;
  lay_out(record, std::vector<uint64_t>(Datasets(record.tensors).size()), values_at);
  return values_at;
}

std::string checkpoint_header(const RunRecord& record, const std::vector<uint64_t>& checksums, int64_t header_bytes) {
  int64_t values_at = header_bytes;
  std::string header = lay_out(record, checksums, values_at);
  if (values_at != header_bytes || header.find_first_not_of('\0', header_bytes) != std::string::npos)
    fail("HDF5 has put metadata among the values");
  header.resize(header_bytes);
  return header;
}

Checkpoint::Checkpoint(const Path& path, std::string header)
    : file_(File::open_input(path, "the checkpoint")), header_(std::move(header)) {
  if (read_header()) return;
  header_.clear();
  for (size_t failures = 0;; std::this_thread::sleep_for(kRetryPauses.at(failures++))) {
    try {
      read_contents(Hdf5File::open(path));
      return;
    } catch (const IoError& error) {
      if (failures == kRetryPauses.size()) throw IoError(path.string() + ": " + error.what());
    } catch (const OtherVersion&) {
      throw;
    } catch (const std::bad_alloc&) {
      throw;
    } catch (const std::exception& error) {
      throw DamagedCheckpoint(path, error.what());
    }
  }
}

/// HDF5 would read each tensor's metadata with a call of its own.
bool Checkpoint::read_header() {
  const auto read_up_to = [&](int64_t bytes) {
    const int64_t done = std::ssize(header_);
    header_.resize(std::min({bytes, file_.size(), kMostHeaderBytes}));
    if (std::ssize(header_) > done) file_.read_at(done, std::ssize(header_) - done, &header_[done]);
  };
  try {
    if (header_.empty()) {
      read_up_to(kFirstRead);
      read_up_to(static_cast<int64_t>(Hdf5File::open_start(header_).attribute("/", kHeaderAttribute)));
    }
    read_contents(Hdf5File::open_start(header_));
    return true;
  } catch (const IoError&) {
    throw;
  } catch (const std::exception&) {
    return false;
  }
}

void Checkpoint::read_contents(const Hdf5File& file) {
  if (const uint64_t version = file.attribute("/", kVersionAttribute);
      version < 1 || version > kNewestCheckpointVersion) {
    throw OtherVersion(fmt::format("{}: has format version {}, and this weft reads versions 1 to {}; use a newer weft",
                                   path().string(), version, kNewestCheckpointVersion));
  }
  record_ = parse_run_record(checked_text(file, kRecordName, kMostRecordBytes));
  for (auto& [name, content] : record_.files) content = checked_text(file, kFilesPrefix + name, kMostTokenizerBytes);
  if (record_.tensors.empty()) fail("it has no tensors");
  const int64_t size = file_.size();
  for (Storage& tensor : record_.tensors) {
    tensor.shape = file.shape(dataset_name(kMaster, tensor));
    if (tensor.shape.empty() || tensor.shape.size() > kMostStoredDims || product_of(tensor.shape) <= 0)
      fail("{} is misshapen", tensor.name);
    if (product_of(tensor.shape) > size) fail("it is cut short");
  }
  datasets_ = Datasets(record_.tensors);
  offsets_.clear();
  checksums_.clear();
  for (size_t i = 0; i < datasets_.size(); ++i) {
    const std::string name = datasets_.name(i);
    if (file.shape(name) != datasets_.tensor(i).shape || !file.holds_floats(name)) fail("{} is misshapen", name);
    offsets_.push_back(file.offset_of(name));
    checksums_.push_back(file.attribute(name, kChecksumAttribute));
    if (offsets_[i] > size - product_of(datasets_.tensor(i).shape) * kFloat) fail("it is cut short");
  }
}

void Checkpoint::read(int64_t first, std::span<float> values) const {
  int64_t offset = 0;
  int64_t bytes = 0;
  float* out = values.data();
  datasets_.for_each_part(first, values, [&](size_t dataset, int64_t position, std::span<float> own) {
    if (offsets_[dataset] + position * kFloat != offset + bytes) {
      file_.read_at(offset, std::exchange(bytes, 0), out);
      offset = offsets_[dataset] + position * kFloat;
      out = own.data();
    }
    bytes += std::ssize(own) * kFloat;
  });
  file_.read_at(offset, bytes, out);
}

void Checkpoint::read(std::string_view state, const Storage& tensor, const Region& region,
                      std::span<float> values) const {
  const int64_t origin = datasets_.first(datasets_.of(state, tensor).value());
  for_each_run(tensor, region, [&](int64_t position, int64_t at, int64_t count) {
    read(origin + position, values.subspan(at, count));
  });
}

void Checkpoint::stream(std::string_view state, const Storage& tensor, const ValueSink& sink) const {
  std::vector<float> values;
  uint64_t sum = 0;
  for (const Piece& piece : pieces_of(tensor)) {
    values.resize(piece.region.elements());
    read(state, tensor, piece.region, values);
    sum += checksum(tensor, piece.region, values);
    sink(values);
  }
  check(state, tensor, sum);
}

void Checkpoint::check(std::string_view state, const Storage& tensor, uint64_t found) const {
  if (found != checksums_[datasets_.of(state, tensor).value()])
    throw DamagedCheckpoint(path(), dataset_name(state, tensor) + " fails its checksum");
}

void Checkpoint::verify(Contents contents) const {
  for (size_t i = 0; i < (contents == Contents::kWeights ? record_.tensors.size() : datasets_.size()); ++i)
    stream(datasets_.state(i), datasets_.tensor(i), [](std::span<const float> /*values*/) {});
}

uint64_t Checkpoint::weights_checksum() const {
  uint64_t sum = 0;
  for (size_t i = 0; i < record_.tensors.size(); ++i) sum = fold(sum, checksums_[i]);
  return sum;
}

PieceReader weights_in(std::shared_ptr<const Checkpoint> checkpoint) {
  return [kept = std::move(checkpoint)](const Parameter& parameter, const Piece& piece, std::span<float> values) {
    kept->read(kMaster, parameter.storage, piece.region, values);
  };
}

}  // namespace weft
