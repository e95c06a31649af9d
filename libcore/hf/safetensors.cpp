#include "hf/safetensors.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <nlohmann/json.hpp>
#include <set>

#include "base/atomic_file.hpp"
#include "base/error.hpp"
#include "base/half.hpp"
#include "base/json.hpp"
#include "base/text.hpp"
#include "hf/cache.hpp"
#include "hf/config.hpp"
#include "hf/stacks.hpp"

namespace weft {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors are little-endian");

constexpr int64_t kLengthBytes = 8;
constexpr std::array<std::pair<std::string_view, DType>, 4> kDTypes{
    {{"F32", DType::kF32}, {"BF16", DType::kBF16}, {"F16", DType::kF16}, {"F64", DType::kF64}}};

std::optional<Shape> sizes_in(const nlohmann::json& entry, const char* key) {
  if (!entry.is_object() || !entry.contains(key) || !entry[key].is_array()) return std::nullopt;
  Shape sizes;
  for (const nlohmann::json& item : entry[key]) {
    sizes.push_back(whole_number(item).value_or(-1));
    if (sizes.back() < 0) return std::nullopt;
  }
  return sizes;
}

SafeTensor read_entry(const std::shared_ptr<const File>& file, const std::string& name, const nlohmann::json& entry,
                      int64_t body) {
  const std::string path = file->path().string();
  const std::optional<Shape> shape = sizes_in(entry, "shape");
  const Shape range = sizes_in(entry, "data_offsets").value_or(Shape{});
  if (!shape || range.size() != 2 || range[0] > range[1] || !entry.contains("dtype") || !entry["dtype"].is_string()) {
    refuse("{}: the header's entry for {} is malformed; download or export the file again", path, excerpt(name));
  }
  if (range[1] > file->size() - body) {
    refuse("{}: is cut short: it has {} bytes, but {} ends at byte {}; download or copy it again", path,
           with_commas(file->size()), excerpt(name), with_commas(body + range[1]));
  }
  SafeTensor tensor{file, entry["dtype"].get<std::string>(), std::nullopt, *shape, body + range[0], {}};
  for (const auto& [spelling, dtype] : kDTypes) {
    if (spelling != tensor.dtype_name) continue;
    tensor.dtype = dtype;
    auto bytes = static_cast<double>(size_of(dtype));
    for (const int64_t size : *shape) bytes *= static_cast<double>(size);
    if (bytes != static_cast<double>(range[1] - range[0])) {
      refuse("{}: {} has shape {} but {} bytes; download or export the file again", path, excerpt(name),
             excerpt(to_string(*shape)), range[1] - range[0]);
    }
  }
  return tensor;
}

SafeTensors open_indexed(const Path& index_path) {
  const std::string text = read_text_file(index_path, "the index of the weights", kMostSafetensorsHeaderBytes);
  const auto index = parse_json<nlohmann::json>(text, index_path.string());
  if (!index.is_object() || !index.contains("weight_map") || !index["weight_map"].is_object()) {
    refuse("{}: has no weight_map object; download it again", index_path.string());
  }
  std::map<std::string, SafeTensors> files;
  SafeTensors tensors;
  for (const auto& [name, entry] : index["weight_map"].items()) {
    const std::string file = entry.is_string() ? entry.get<std::string>() : "";
    if (file.empty() || file.find('/') != std::string::npos) {
      refuse("{}: {} must name a file in the same folder; download the index again", index_path.string(),
             excerpt(name));
    }
    if (!files.contains(file)) files[file] = open_safetensors(index_path.parent_path() / file);
    if (!files[file].contains(name)) {
      refuse("{}: puts {} in {}, which lacks it; download both again", index_path.string(), excerpt(name),
             excerpt(file));
    }
    tensors[name] = files[file][name];
  }
  return tensors;
}

}  // namespace

void SafeTensor::read(int64_t first, int64_t count, float* out) const {
  if (!members.empty()) {
    const int64_t size = product_of(members.front().shape);
    for (int64_t at = first; at < first + count; at += size - at % size)
      members[at / size].read(at % size, std::min(size - at % size, first + count - at), out + (at - first));
    return;
  }
  if (!dtype) fail("{}: cannot read {} values", file->path().string(), dtype_name);
  const int64_t width = size_of(*dtype);
  if (dtype == DType::kF32) return file->read_at(offset + first * width, count * width, out);
  std::vector<std::byte> stored(count * width);
  file->read_at(offset + first * width, count * width, stored.data());
  to_floats(*dtype, stored.data(), count, out);
}

SafeTensors open_safetensors(const Path& path) {
  const auto file = std::make_shared<const File>(File::open_input(path, "the model's weights"));
  int64_t length = 0;
  file->read_at(0, kLengthBytes, &length);
  if (length < 2 || length > kMostSafetensorsHeaderBytes) {
    const bool is_pointer = std::string_view(reinterpret_cast<const char*>(&length), kLengthBytes) == "version ";
    refuse("{}: {}", path.string(),
           is_pointer ? "is a Git LFS pointer, not the weights; run `git lfs pull`"
                      : "is not a safetensors file; download it again");
  }
  if (kLengthBytes + length > file->size()) {
    refuse("{}: is cut short inside its header; download or copy it again", path.string());
  }
  std::string text(length, '\0');
  file->read_at(kLengthBytes, length, text.data());
  const auto header = parse_json<nlohmann::json>(text, path.string());
  if (!header.is_object()) refuse("{}: is not a safetensors file; download it again", path.string());
  SafeTensors tensors;
  for (const auto& [name, entry] : header.items()) {
    if (name != "__metadata__") tensors[name] = read_entry(file, name, entry, kLengthBytes + length);
  }
  return tensors;
}

std::optional<SafeTensors> open_model_weights(const Path& model) {
  const Path folder = model_folder(model);
  if (is_present(folder / "model.safetensors")) return open_safetensors(folder / "model.safetensors");
  if (is_present(folder / "model.safetensors.index.json")) return open_indexed(folder / "model.safetensors.index.json");
  if (folder != model) return std::nullopt;  // a layer file's folder may hold anything
  const std::set<std::string> weight_endings{".safetensors", ".pt", ".pth", ".gguf", ".msgpack", ".onnx", ".ckpt"};
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    const std::string name = entry.path().filename().string();
    if (weight_endings.contains(entry.path().extension()) || name.starts_with("pytorch_model") ||
        name == "tf_model.h5") {
      refuse(
          "{}: has {}, but neither model.safetensors nor model.safetensors.index.json; save the model with "
          "Transformers' save_pretrained or, for random weights, use a folder with config.json alone",
          folder.string(), name);
    }
  }
  if (const std::optional<std::string> id = hub_id_of(folder)) {
    refuse(
        "{}: its weights have not been downloaded; run `hf download {}` or, for random weights, copy its config.json "
        "to a folder of your own",
        *id, *id);
  }
  return std::nullopt;
}

std::string safetensors_metadata(const Path& path, const std::string& key) {
  const File file = File::open_input(path, "the weights");
  int64_t length = 0;
  if (file.size() > kLengthBytes) file.read_at(0, kLengthBytes, &length);
  if (length <= 0 || length > std::min(kMostSafetensorsHeaderBytes, file.size() - kLengthBytes)) return {};
  std::string text(length, ' ');
  file.read_at(kLengthBytes, length, text.data());
  try {
    return parse_json<nlohmann::json>(text, path.string()).at("__metadata__").at(key);
  } catch (const std::exception&) {
    return {};
  }
}

void write_safetensors(const Path& path, const std::vector<NamedShape>& tensors, DType dtype,
                       const std::function<void(const NamedShape&, const ValueSink&)>& produce,
                       const std::map<std::string, std::string>& metadata) {
  const auto dtype_of = [&](const NamedShape& tensor) { return tensor.keeps_fp32 ? DType::kF32 : dtype; };
  nlohmann::json header{{"__metadata__", {{"format", "pt"}}}};
  for (const auto& [key, value] : metadata) header["__metadata__"][key] = value;
  int64_t end = 0;
  for (const NamedShape& tensor : tensors) {
    const auto* known = std::ranges::find(kDTypes, dtype_of(tensor), &std::pair<std::string_view, DType>::second);
    if (known == kDTypes.end()) fail("cannot write {} tensors", to_string(dtype));
    for (const NamedShape& member : members_of(tensor)) {
      const int64_t begin = std::exchange(end, end + product_of(member.shape) * size_of(known->second));
      header[member.name] = {{"dtype", known->first}, {"shape", member.shape}, {"data_offsets", {begin, end}}};
    }
  }
  std::string text = header.dump();
  text.resize(round_up(std::ssize(text), kLengthBytes), ' ');
  write_atomically(path, [&](const File& file) {
    const int64_t length = std::ssize(text);
    file.write({reinterpret_cast<const char*>(&length), kLengthBytes});
    file.write(text);
    std::string stored;
    for (const NamedShape& tensor : tensors) {
      produce(tensor, [&](std::span<const float> values) {
        stored.resize(values.size() * size_of(dtype_of(tensor)));
        from_floats(dtype_of(tensor), values.data(), std::ssize(values), stored.data());
        file.write(stored);
      });
    }
  });
}

}  // namespace weft
