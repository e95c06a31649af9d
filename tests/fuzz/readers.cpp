#include "tests/fuzz/readers.hpp"

#include <fstream>
#include <nlohmann/json.hpp>

#include "base/encoding.hpp"
#include "base/error.hpp"
#include "data/dataset.hpp"
#include "data/token_file.hpp"
#include "hf/safetensors.hpp"
#include "image/pixels.hpp"
#include "job/read.hpp"
#include "mesh/notation.hpp"
#include "model/model.hpp"
#include "model/policy.hpp"
#include "tokenizer/template/template.hpp"

namespace weft::test {
namespace {

Path written(const Path& path, std::string_view bytes) {
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

void read_rows(const Path& path, std::string_view objective) {
  std::vector<std::string> notices;
  const Dataset rows({path}, "data.train", {8, 50'000, {&objective_named(objective), 2, 3}}, notices,
                     RowPacking::kTight);
  for (const int64_t index : {int64_t{0}, rows.rows() - 1}) static_cast<void>(rows.row(index));
}

void read_safetensors(std::string_view bytes, const Path& folder) {
  for (const auto& [name, tensor] : open_safetensors(written(folder / "model.safetensors", bytes))) {
    std::vector<float> values(tensor.dtype ? product_of(tensor.shape) : 0);
    if (!values.empty()) tensor.read(0, std::ssize(values), values.data());
  }
}

void read_megatron(std::string_view bytes, const Path& folder) {
  written(folder / "pair.bin", std::string(64, '\1'));
  read_rows(written(folder / "pair.idx", bytes), "causal");
}

/// The text to encode follows a zero byte.
void read_tokenizer(std::string_view bytes, const Path& /*folder*/) {
  const size_t end = std::min(bytes.find('\0'), bytes.size());
  const Tokenizer tokenizer(std::string(bytes.substr(0, end)), "tokenizer.json");
  const Ids ids = Encoder(tokenizer).encode(replace_invalid_utf8(bytes.substr(end)) + " the é 語");
  static_cast<void>(tokenizer.decode(tokenizer.framed(ids, &ids).ids));
}

void read_template(std::string_view bytes, const Path& /*folder*/) {
  static const Json kVariables = Json::parse(R"({"bos_token": "<s>", "tools": [{"name": "dye", "most": 2.5}],
    "messages": [{"role": "system", "content": " Be brief.\n"}, {"role": "user", "content": [{"text": "é 語"}]},
                 {"role": "assistant", "content": null, "calls": [{"name": "dye", "arguments": {"vats": 2}}]}]})");
  const RenderedTemplate rendered =
      Template(std::string(bytes), "chat_template.jinja").render(kVariables, std::chrono::year(2024) / 7 / 4);
  for (const auto* stretches : {&rendered.generated, &rendered.by_message}) {
    for (const Stretch& stretch : *stretches) {
      if (stretch.first > stretch.end || stretch.end > rendered.text.size()) fail("a stretch lies outside the text");
    }
  }
}

void read_image(std::string_view bytes, const Path& folder) {
  static const Preprocessor kSmall(read_preprocessor_config(folder, 5, 7), true);
  static_cast<void>(pixels_of({"image", "", std::string(bytes)}, kSmall, Augmentation::kCropAndFlip, bytes.size()));
}

void read_spec(std::string_view bytes, const Path& /*folder*/) {
  const Mesh mesh = Mesh::for_training(2, 3, 2);
  static_cast<void>(parse_spec(std::string(bytes), mesh));
}

}  // namespace

const std::map<std::string, Reader>& readers() {
  static const std::map<std::string, Reader> kReaders{
      {"safetensors", read_safetensors},
      {"tokens",
       [](std::string_view bytes, const Path& folder) { read_rows(written(folder / "tokens.bin", bytes), "causal"); }},
      {"megatron", read_megatron},
      {"rows",
       [](std::string_view bytes, const Path& folder) { read_rows(written(folder / "rows.jsonl", bytes), "causal"); }},
      {"table",
       [](std::string_view bytes, const Path& folder) { read_rows(written(folder / "rows.csv", bytes), "classify"); }},
      {"tokenizer", read_tokenizer},
      {"template", read_template},
      {"image", read_image},
      {"spec", read_spec},
      {"policy",
       [](std::string_view bytes, const Path& folder) { parse_policy(std::string(bytes), folder / "policy.toml"); }},
      {"job", [](std::string_view bytes, const Path& folder) { read_job(written(folder / "job.toml", bytes), {}); }},
      {"layers", [](std::string_view bytes, const Path& folder) {
         build_graph(describe_model(Config::read(written(folder / "model.toml", bytes))), {});
       }}};
  return kReaders;
}

bool accepts(const Reader& reader, std::string_view bytes, const Path& folder) {
  try {
    reader(bytes, folder);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace weft::test
