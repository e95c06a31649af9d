#include "hf/safetensors.hpp"

#include "tests/support.hpp"

namespace weft::test {
namespace {

Path write_example(const Path& path, DType dtype) {
  write_safetensors(path, {{"b", {2, 2}}, {"a", {4}}}, dtype, [](const NamedShape& tensor, const ValueSink& sink) {
    sink(std::vector<float>{1, 2});
    sink(std::vector<float>{-0.5F, tensor.name == "a" ? 8.0F : 9.0F});
  });
  return path;
}

std::string refusal_of_header(const std::string& header) {
  Scratch scratch;
  std::string length(8, '\0');
  length[0] = static_cast<char>(header.size());
  return message_of([&] { open_safetensors(scratch.write("m.safetensors", length + header + "12345678")); });
}

TEST(Safetensors, WhatIsWrittenReadsBackInEveryType) {
  const Scratch scratch;
  for (const DType dtype : {DType::kF32, DType::kBF16, DType::kF16}) {
    const SafeTensors tensors = open_safetensors(write_example(scratch.path() / "m.safetensors", dtype));
    std::vector<float> values(3);
    tensors.at("a").read(1, 3, values.data());
    EXPECT_THAT(values, ElementsAre(2, -0.5, 8));
    EXPECT_EQ(tensors.at("b").shape, (Shape{2, 2}));
  }
}

TEST(Safetensors, AFileCutAnywhereIsRefused) {
  const Scratch scratch;
  const Path path = write_example(scratch.path() / "m.safetensors", DType::kF32);
  for (auto size = std::filesystem::file_size(path); size-- > 0;) {
    std::filesystem::resize_file(path, size);
    EXPECT_THAT(message_of([&] { open_safetensors(path); }), HasSubstr("copy it again")) << size;
  }
}

TEST(Safetensors, AMalformedHeaderIsRefused) {
  EXPECT_THAT(refusal_of_header(R"({"a": 3})"), HasSubstr("entry for a is malformed"));
  EXPECT_THAT(refusal_of_header(R"({"a": {"dtype": "F32", "shape": [-2], "data_offsets": [0, 8]}})"),
              HasSubstr("malformed"));
  EXPECT_THAT(refusal_of_header(R"({"a": {"dtype": "F32", "shape": [3], "data_offsets": [0, 8]}})"),
              HasSubstr("but 8 bytes"));
}

TEST(Safetensors, OtherWeightsAreNeverMistakenForNone) {
  Scratch scratch;
  const auto refusal = [&] { return message_of([&] { open_model_weights(scratch.path()); }); };
  EXPECT_FALSE(open_model_weights(scratch.path()));
  scratch.write("pytorch_model.bin", "");
  EXPECT_THAT(refusal(), HasSubstr("has pytorch_model.bin"));
  scratch.write("model.safetensors.index.json", R"({"weight_map": {"a": "part.safetensors"}})");
  EXPECT_THAT(refusal(), HasSubstr("part.safetensors: cannot open"));
  scratch.write("model.safetensors", "version 1 of a pointer file");
  EXPECT_THAT(refusal(), HasSubstr("git lfs pull"));
}

}  // namespace
}  // namespace weft::test
