#include <cmath>

#include "model/rotary.hpp"
#include "tests/planned.hpp"
#include "tests/support.hpp"

namespace weft::test {
namespace {

using ::testing::FloatNear;

std::string refusal(const std::string& family, const std::string& entry) {
  return message_of(
      [&] { describe_model(Config(R"({"model_type": ")" + family + "\",\n" + entry + "}", "config.json")); });
}

std::vector<float> frequencies(const std::string& config) {
  return read_rotary(Config(config, "config.json"), 6).frequencies(1);
}

TEST(Families, DefaultConfigsHaveThePublishedSizes) {
  EXPECT_EQ(planned(R"({"model_type": "gpt2"})", 1).parameter_count(), 124'439'808);
  EXPECT_EQ(planned(R"({"model_type": "llama"})", 8, layout(4, 2)).parameter_count(), 6'738'415'616);
  EXPECT_EQ(planned(R"({"model_type": "mistral"})", 1).parameter_count(), 7'241'732'096);
  EXPECT_EQ(planned(R"({"model_type": "bert"})", 1).parameter_count(), 109'514'298);
}

TEST(Rotary, DynamicAndLongRopeGoByTheContextsLength) {
  const auto rotary = [](const std::string& scaling) {
    return read_rotary(Config(R"({"rope_theta": 1000, "max_position_embeddings": 64, "rope_scaling": )" + scaling + "}",
                              "config.json"),
                       6);
  };
  const auto near = [](const std::vector<float>& expected) {
    return testing::Pointwise(testing::FloatNear(1e-7F), expected);
  };
  const Rotary dynamic = rotary(R"({"type": "dynamic", "factor": 3})");
  EXPECT_THAT(dynamic.frequencies(64), near({1, 0.1F, 0.01F}));
  EXPECT_THAT(dynamic.frequencies(128), near({1, 0.05F, 0.0025F}));  // the base is 8 times as high
  const Rotary listed = rotary(R"({"type": "longrope", "original_max_position_embeddings": 16,
      "short_factor": [1, 1, 2], "long_factor": [1, 4, 10]})");
  EXPECT_THAT(listed.frequencies(16), near({1, 0.1F, 0.005F}));
  EXPECT_THAT(listed.frequencies(17), near({1, 0.025F, 0.001F}));
  EXPECT_FLOAT_EQ(listed.magnitude, std::sqrt(1.5F));
}

TEST(Families, WhatChangesTheMathematicsIsRefusedByName) {
  EXPECT_THAT(refusal("mamba", R"("a": 1)"),
              HasSubstr(R"(model_type = "mamba" is not supported; weft has bert, bloom, cohere,)"));
  EXPECT_THAT(refusal("gpt2", R"("add_cross_attention": true)"),
              HasSubstr("config.json:2: add_cross_attention = true"));
  EXPECT_THAT(refusal("gpt2", R"("activation_function": "mish")"), HasSubstr("activation_function"));
  EXPECT_THAT(refusal("gpt2", R"("architectures": ["GPT2ForTokenClassification"])"), HasSubstr("architectures"));
  EXPECT_THAT(refusal("gpt2", R"("n_head": 7)"), HasSubstr("n_head = 7 must divide"));
  EXPECT_THAT(refusal("gpt2", R"("n_layer": 1e9)"), HasSubstr("from 1 to 4,096"));
  EXPECT_THAT(refusal("llama", R"("rope_scaling": {"type": "spiral"})"), HasSubstr(R"(rope_scaling.type = "spiral")"));
  EXPECT_THAT(refusal("llama", R"("rope_scaling": {"type": "longrope", "short_factor": [1, 2]})"),
              HasSubstr("short_factor = [1,2] must be a list of 64 positive numbers"));
  EXPECT_THAT(refusal("llama", R"("rope_parameters": {"rope_type": "linear"})"), HasSubstr("factor is missing"));
  EXPECT_THAT(refusal("llama", R"("partial_rotary_factor": 0.5, "rope_scaling": {"type": "linear", "factor": 2})"),
              HasSubstr("partial_rotary_factor = 0.5"));
  EXPECT_THAT(refusal("llama", R"("num_key_value_heads": 5)"), HasSubstr("must divide the 32 query heads"));
  EXPECT_THAT(refusal("llama", R"("hidden_size": "big")"), HasSubstr("must be a whole number"));
  EXPECT_THAT(refusal("mistral", R"("layer_types": ["full_attention"])"), HasSubstr("layer_types"));
  EXPECT_THAT(refusal("qwen2", R"("layer_types": ["full_attention"])"), HasSubstr("each of the 32 layers"));
  EXPECT_THAT(refusal("qwen3", R"("num_hidden_layers": 1, "layer_types": ["sliding_attention"])"),
              HasSubstr("needs use_sliding_window"));
  EXPECT_THAT(refusal("bert", R"("position_embedding_type": "relative_key")"), HasSubstr("position_embedding_type"));
  EXPECT_THAT(refusal("bert", R"("is_decoder": true)"), HasSubstr("is_decoder = true"));
  const std::string classifier = R"("architectures": ["BertForSequenceClassification"], )";
  EXPECT_THAT(refusal("bert", classifier + R"("problem_type": "multi_label_classification")"),
              HasSubstr("problem_type"));
}

TEST(Rotary, BothSpellingsGiveTheSameFrequencies) {
  EXPECT_THAT(frequencies(R"({"rope_theta": 1000, "rope_scaling": null})"),
              ElementsAre(1, FloatNear(0.1, 1e-7), FloatNear(0.01, 1e-8)));
  const auto linear = frequencies(R"({"rope_theta": 1000, "rope_scaling": {"type": "linear", "factor": 4}})");
  EXPECT_THAT(linear, ElementsAre(0.25, FloatNear(0.025, 1e-8), FloatNear(0.0025, 1e-9)));
  EXPECT_EQ(linear, frequencies(R"({"rope_parameters": {"rope_type": "linear", "factor": 4, "rope_theta": 1000}})"));
}

TEST(Rotary, Llama3KeepsShortWavesAndSlowsLongOnes) {
  // 128 positions hold 20.4, 2.04 and 0.204 turns of the three waves; the second keeps 0.3457 of its speed.
  EXPECT_THAT(frequencies(R"({"rope_parameters": {"rope_type": "llama3", "rope_theta": 1000, "factor": 32,
                "low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 128}})"),
              ElementsAre(1, FloatNear(0.0366174, 1e-6), FloatNear(0.01 / 32, 1e-9)));
}

}  // namespace
}  // namespace weft::test
