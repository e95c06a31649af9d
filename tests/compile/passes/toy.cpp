#include "tests/compile/passes/toy.hpp"

#include <regex>

#include "base/text.hpp"
#include "graph/ops/activation.hpp"
#include "graph/ops/embedding.hpp"
#include "plan/planner.hpp"

namespace weft::test {
namespace {

Compilation start_of(int ranks, FlagValues flags, const ModelSpec& model, DeviceKind device) {
  flags.insert(
      {{"model.path", {"model"}}, {"data.seq_len", {"4"}}, {"train.batch", {"1"}}, {"train.micro_batch", {"1"}}});
  const PlannedJob job = plan_job(parse_job("", "job.toml", flags, JobUse::kPlanning), model, {ranks, 1, device});
  return {job.forward, job.plan, Passes::kForwardAndBackward};
}

}  // namespace

ModelSpec toy_model() {
  const auto embed = [](LayerBuilder& b, ValueId /*none*/) {
    return b.emit(Embedding(), {b.vocabulary_table("embed", 128, 8, {}), b.batch(batch::kTokens)});
  };
  const auto mlp = [](LayerBuilder& b, ValueId x) {
    const ValueId wide = b.linear(x, {"up", {{"hidden", 8}}, {{"mlp", 32}}, 0, true});
    return b.add(
        x, b.linear(b.emit(Activation(ActivationKind::kGeluTanh), {wide}), {"down", {{"mlp", 32}}, {{"hidden", 8}}}));
  };
  const auto head = [](LayerBuilder& b, ValueId x) { return b.head({x, b.vocabulary_table("head", 128, 8, {}), 128}); };
  return {"toy", 128, 1 << 20, false, "", {{"embedding", embed}, {"mlp", mlp}, {"head", head}}};
}

ModelSpec one_block_model() {
  return describe_model(Config(R"({"model_type": "qwen3", "vocab_size": 64, "hidden_size": 8, "intermediate_size": 16,
      "num_hidden_layers": 1, "num_attention_heads": 1, "num_key_value_heads": 1, "head_dim": 8})",
                               "config.json"));
}

Toy::Toy(int ranks, FlagValues flags, const ModelSpec& model, DeviceKind device)
    : compilation(start_of(ranks, std::move(flags), model, device)) {}

std::string Toy::after(std::string_view pass, const std::string& lines, Show show) {
  compilation.run_through(pass).verify();
  const std::regex wanted(lines);
  // Products' factors and the prefix of Qwen3's names would only lengthen the lines.
  const std::regex noise(std::string(R"(<\w+,\w+->\w+>|model\.layers\.0\.self_attn\.|^ +)") +
                         (show == Show::kNames ? R"(|: ?\w+\[[\d,]*\](\{[^}]*\})?)" : "|fp32"));
  std::string text = "\n";
  for (const std::string& line : split(compilation.text(), "\n")) {
    if (std::regex_search(line, wanted)) text += std::regex_replace(line, noise, "") + "\n";
  }
  return std::regex_replace(text, std::regex("; (?=\\d|update)"), "\n  ");
}

}  // namespace weft::test
