#include <random>

#include "base/text.hpp"
#include "memory/chunk_search.hpp"
#include "pipeline/schedule.hpp"
#include "tests/planned.hpp"
#include "tests/sharding/rank_run.hpp"

namespace weft::test {
namespace {

constexpr std::array kModels{
    R"("model_type": "gpt2", "n_inner": 36)",
    R"("model_type": "llama", "num_key_value_heads": 2, "attention_bias": true, "mlp_bias": true, "pad_token_id": 3)",
    R"("model_type": "mistral", "num_key_value_heads": 3, "head_dim": 12, "sliding_window": 3)",
    R"("model_type": "qwen2", "num_key_value_heads": 1, "tie_word_embeddings": true)",
    R"("model_type": "qwen3", "num_key_value_heads": 6, "head_dim": 6)",
    R"("model_type": "bert", "architectures": ["BertForMaskedLM"])",
    R"("model_type": "bert", "architectures": ["BertForSequenceClassification"], "num_labels": 6)"};

/// A seeded draw of a model, a mesh, a policy and ways to save memory. Every rank draws the same.
class Draw {
 public:
  explicit Draw(int seed) : random_(seed) {
    config_ = fmt::format(R"({{{}, "vocab_size": 70, "hidden_size": 24, "intermediate_size": 36, "num_hidden_layers": 1,
      "num_attention_heads": 12, "max_position_embeddings": 12, "attention_dropout": 0.2, "initializer_range": 0.3}})",
                          kModels.at(seed % kModels.size()));
    for (int left = world().size(), factor = 2; left > 1; factor += left % factor == 0 ? 0 : 1) {
      if (left % factor != 0) continue;
      const std::array axes{"tp", "tp", "row", "row", "dp", "dp", sizes_["pp"] * factor <= 4 ? "pp" : "tp"};
      sizes_[axes.at(pick(axes.size()))] *= factor;
      left /= factor;
    }
    const std::array sequences{"R", "R", "tp", "row", "row*tp", "tp*row"};
    policy_ = fmt::format("defaults = {}\nsequence = '{}'\naxes.row = {}\n[parameters]\n'*' = 'R'\n", pick(4) > 0,
                          sequences.at(pick(sequences.size())), sizes_["row"]);
    const PlannedJob whole = plan("fp32");
    policy_.erase(policy_.rfind("'*'"));
    for (const PipelineRank& pp_rank : whole.training.pp_ranks) {
      for (const ParameterShard& shard : pp_rank.parameters) {
        if (shard.is_home && pick(4) > 0)
          policy_ += fmt::format("'{}' = '{}'\n", shard.parameter.name, spec_for(shard.parameter.shape()));
      }
    }
    if (seed % 2 == 1) draw_ops(whole.forward);
    draw_memory_settings();
  }

  [[nodiscard]] std::string description() const {
    std::string text = fmt::format("{}\ndp {}, tp {}, pp {}, {}\n{}", config_, sizes_.at("dp"), sizes_.at("tp"),
                                   sizes_.at("pp"), schedule_, policy_);
    for (const auto& [key, values] : memory_) text += fmt::format(" --{} {}", key, values.front());
    return text;
  }

  PlannedJob plan(const char* precision) {
    FlagValues flags = layout(sizes_["tp"], sizes_["pp"], kRows, 2);
    flags.insert({{"parallel.policy", {scratch_.write("policy.toml", policy_).string()}},
                  {"train.precision", {precision}},
                  {"parallel.schedule", {schedule_}},
                  {"parallel.partition", {"graph"}},
                  {"data.seq_len", {std::to_string(kLength)}}});
    flags.insert(memory_.begin(), memory_.end());
    return planned(config_, world().size(), flags, hardware().resources().device);
  }

  [[nodiscard]] PlannedJob plan_alone() const {
    FlagValues flags = layout(1, 1, kRows, kRows);
    flags["data.seq_len"] = {std::to_string(kLength)};
    return planned(config_, 1, flags);
  }

 private:
  size_t pick(size_t count) { return random_() % count; }

  void draw_ops(const Graph& forward) {
    policy_ += "[ops]\n";
    for (const Node& node : forward.nodes) {
      const Types inputs = forward.types(node.inputs);
      std::map<char, int64_t> sizes = factor_sizes(*node.op, inputs);
      for (const char factor : node.op->signature(inputs).whole) sizes.erase(factor);
      // Any factor may be the batch, which dp divides first.
      std::vector<std::string> entries;
      for (const char* axis : {"tp", "row"}) {
        if (sizes.empty()) break;
        const auto [factor, size] = *std::next(sizes.begin(), static_cast<int64_t>(pick(sizes.size())));
        if (size % (int64_t{sizes_[axis]} * sizes_["dp"]) != 0) continue;
        entries.push_back(fmt::format("{} = '{}'", factor, axis));
        sizes.erase(factor);
      }
      if (pick(4) > 0) policy_ += fmt::format("'{}' = {{ {} }}\n", forward.name_of(node), join(entries, ", "));
    }
  }

  void draw_memory_settings() {
    const auto draw = [&](const char* key, const std::vector<std::string>& values) {
      memory_[key] = {values.at(pick(values.size()))};
    };
    const std::vector<int64_t> groups = divisors_of(sizes_["dp"]);
    draw("parallel.zero", {"0", "1", "2", "3", "3"});
    draw("parallel.zero_group", {"auto", std::to_string(groups.at(pick(groups.size())))});
    draw("memory.chunk_search", words_of(ChunkMethod{}));
    draw("memory.blocks", {"auto", "1", "3"});
    draw("memory.recompute", {"none", "selective", "full", "auto"});
    const int64_t peak = plan("fp32").peak_bytes();
    draw("memory.limit", {std::to_string(peak), std::to_string(peak * 9 / 10), std::to_string(peak * 7 / 10)});
    draw("memory.offload", {"none", "optimizer", "all", "auto"});
    if (pick(3) > 0 && hardware().resources().device == DeviceKind::kCpu)
      draw("memory.offload_dir", {scratch_.path().string()});
  }

  std::string spec_for(Shape shape) {
    std::vector<std::vector<std::string>> dims(shape.size());
    std::vector<std::string> axes{"dp", "row", "tp"};
    while (!axes.empty()) {
      std::swap(axes[pick(axes.size())], axes.back());
      const size_t dim = pick(shape.size() + 1);
      if (dim < shape.size() && shape[dim] % sizes_[axes.back()] == 0) {
        shape[dim] /= sizes_[axes.back()];
        dims[dim].push_back(axes.back());
      }
      axes.pop_back();
    }
    std::vector<std::string> entries;
    entries.reserve(dims.size());
    for (const auto& dim : dims) entries.push_back(dim.empty() ? "R" : join(dim, "*"));
    return join(entries, ",");
  }

  std::mt19937 random_;
  std::map<std::string, int> sizes_{{"dp", 1}, {"row", 1}, {"tp", 1}, {"pp", 1}};
  std::string config_, policy_;
  FlagValues memory_;
  std::string schedule_ = words_of(ScheduleKind{}).at(pick(5));
  Scratch scratch_;
};

TEST(RandomPolicies, GiveTheGradientsOfOneRank) {
  for (int seed = 0; seed < setting("WEFT_TEST_POLICIES", 36); ++seed) {
    Draw draw(seed);
    SCOPED_TRACE(fmt::format("seed {} on rank {}: {}", seed, world().rank(), draw.description()));
    if (!expect_the_gradients_of(draw.plan_alone(), draw.plan("fp32"))) return;
  }
}

/// Equal replicas make the sum of all ranks' checksums that of the owners' times the number of copies.
void expect_equal_replicas(const PlannedJob& job) {
  Machine machine(job.training.target);
  RankRun run(job, world().rank(), *machine.device, machine.transport.get());
  for (int64_t step = 1; step <= 50; ++step) EXPECT_GT(run.step(step).squared_gradient, 0);
  std::map<std::string, size_t> index;
  for (const PipelineRank& pp_rank : job.training.pp_ranks) {
    for (const ParameterShard& shard : pp_rank.parameters) index.emplace(shard.parameter.name, 4 * index.size());
  }
  for (const StateKind kind : {kWeight, kMaster, StateKind("exp_avg_sq")}) {
    std::vector<uint64_t> sums(4 * index.size());
    run.for_each_piece(kind, [&](const Parameter& parameter, const Piece& piece, const auto& values) {
      for (size_t at = index.at(parameter.name); at <= index.at(parameter.name) + (piece.is_owned ? 2 : 0); at += 2) {
        sums[at] += checksum(parameter.storage, piece.region, values);
        sums[at + 1] += values.size();
      }
    });
    world().sum(sums);
    for (const auto& [name, at] : index) EXPECT_EQ(sums[at], sums[at + 2] * (sums[at + 1] / sums[at + 3])) << name;
  }
}

TEST(Replicas, StayEqualToTheBitOverFiftySteps) {
  for (const char* precision : {"fp32", "bf16"}) {
    for (const char* sequence : {"false", "true"}) {
      FlagValues flags = layout(2, 2, kRows, 2);
      flags.insert({{"parallel.sequence", {sequence}}, {"train.precision", {precision}}, {"data.seq_len", {"7"}}});
      if (world().size() % 4 == 0) expect_equal_replicas(planned(kTinyGpt2, world().size(), flags));
    }
  }
  for (int seed = 0; seed < count_of(kModels); ++seed) {
    Draw draw(seed);
    SCOPED_TRACE(draw.description());
    expect_equal_replicas(draw.plan(seed % 2 == 0 ? "fp32" : "bf16"));
  }
}

}  // namespace
}  // namespace weft::test
