#include "job/keys.hpp"

#include <algorithm>

#include "hf/peft.hpp"
#include "memory/chunk_search.hpp"
#include "mesh/mesh.hpp"

namespace weft {
namespace {

constexpr double kMostSteps = 1e12;
constexpr double kMostRows = 1 << 24;
constexpr double kHuge = 1e30;

Key ranged(std::string name, Key::Field field, double least, double most, std::string meaning, std::string unset = {}) {
  return {std::move(name), std::move(field), std::move(meaning), least, most, {}, std::move(unset)};
}

Key one_of(std::string name, Choice field, Words choices, std::string meaning) {
  return {std::move(name), std::move(field), std::move(meaning), 0, 0, std::move(choices)};
}

template <Spelled Enum>
Key one_of(std::string name, Enum* field, std::string meaning, Path* file = nullptr) {
  const Choice choice{[field] { return static_cast<size_t>(*field); },
                      [field](size_t place) { *field = static_cast<Enum>(place); }, file};
  return one_of(std::move(name), choice, words_of(*field), std::move(meaning));
}

Key objective_key(const Objective*& field, std::string meaning) {
  Words words = objective_words(&Objective::Facts::name);
  words.insert(words.begin(), "auto");
  const auto all = all_objectives();
  const Choice choice{[&field, all] { return field == nullptr ? 0 : std::ranges::find(all, field) - all.begin() + 1; },
                      [&field, all](size_t place) { field = place == 0 ? nullptr : all[place - 1]; }};
  return one_of("train.objective", choice, words, std::move(meaning));
}

Key optimizer_key(const OptimizerKind*& field, std::string meaning) {
  Words words;
  for (const OptimizerKind& kind : optimizer_kinds()) words.emplace_back(kind.name);
  const Choice choice{[&field] { return field - optimizer_kinds().data(); },
                      [&field](size_t place) { field = &optimizer_kinds()[place]; }};
  return one_of("optimizer.name", choice, words, std::move(meaning));
}

Key plain(std::string name, Key::Field field, std::string meaning, std::string unset = {}) {
  return ranged(std::move(name), std::move(field), 0, 0, std::move(meaning), std::move(unset));
}

Key neutral(Key key) {
  key.is_neutral = true;
  return key;
}

}  // namespace

bool Key::changes_result() const {
  constexpr std::array kNeutralSections{"eval", "parallel", "memory", "output"};
  return !is_neutral && std::ranges::count(kNeutralSections, section()) == 0;
}

std::vector<Key> keys_of(Job& job) {
  return {
      neutral(plain("model.path", &job.model.path,
                    "A Hugging Face folder: config.json, with safetensors or, for random weights, without; a model's "
                    "id in the Hugging Face cache; or a layer file (.toml)",
                    "required")),
      neutral(plain("model.tokenizer", &job.model.tokenizer, "Another model's folder or id, or a tokenizer.json",
                    "the model's own; without one, text is read as bytes")),
      ranged("model.labels", &job.model.labels, 2, kMostRows,
             "Makes the model a classifier with this many labels, with a new head if its weights have none",
             "as config.json or the data says"),
      plain("model.freeze", &job.model.freeze,
            R"(Parameters that are not trained, by name or pattern, such as ["transformer.wte", "*.h.[0-3].*"])",
            "none"),
      ranged("model.norm_group", &job.model.norm_group, 1, kMostRows,
             "How many consecutive rows of a step share batch normalisation's statistics",
             "the least divisor of train.batch from 16 up, or else all its rows"),
      plain("data.train", &job.data.train,
            "Files to train on: text, JSON Lines, CSV, Parquet, token files or images. One path or a list; globs and "
            "folders too",
            "required"),
      neutral(plain("data.eval", &job.data.eval, "Held-out files, of the same kinds", "no evaluation")),
      plain("data.weights", &job.data.weights, "For each path of data.train, its share of the rows that are taken",
            "every row once an epoch"),
      ranged("data.seq_len", &job.data.seq_len, 1, kMostRows, "Tokens in a row",
             "for examples, what the longest needs, up to the model's context; for text, that context, up to 1024"),
      ranged("data.target_len", &job.data.target_len, 1, kMostRows,
             "For an encoder-decoder: tokens in a row's target. data.seq_len is then for its source",
             "what the longest target needs, up to data.seq_len"),
      plain("data.shuffle", &job.data.shuffle,
            "Shuffle the rows anew each epoch, by the seed alone. With false, steps take the rows in order and wrap at "
            "the end"),
      plain("data.pack", &job.data.pack, "Pack several short training rows into one, none attending to another"),
      plain("data.text_column", &job.data.text_column, "The key or column of a row's text"),
      plain("data.pair_column", &job.data.pair_column,
            "The key or column of a row's second text: a classifier's, if it has one, or an encoder-decoder's target"),
      plain("data.label_column", &job.data.label_column,
            "The key or column of a row's label. With an empty name, a masked BERT ignores labels"),
      plain("data.image_column", &job.data.image_column, "The key or column of a row's image"),
      one_of("data.augment", &job.data.augment,
             "How training images are varied at random: mirrored, cropped to a part that is then resized, or both"),
      one_of(
          "data.chat_template", &job.data.chat_template.choice,
          "How chats are written out: by the model's own template, by plain ChatML or Llama 3, or by a file of Jinja",
          &job.data.chat_template.file),
      plain("data.chat_date", &job.data.chat_date,
            "The date that a template prints, as 2026-01-31. Empty for the day on which the run began"),
      ranged("data.mask_rate", &job.data.mask_rate, 1e-6, 1,
             "For a masked model: the share of tokens that become targets, in rows without labels"),
      ranged("data.mask_token", &job.data.mask_token, 0, kMostRows, "For a masked model: the id that hides them",
             "[MASK] of the model's tokenizer; without one, for random weights, the last id"),
      plain("data.skip_steps", &job.data.skip_steps,
            R"(Steps whose rows are passed over, with no update, such as [120, "130-140"])", "none"),

      neutral(ranged(
          "train.steps", &job.train.steps, 1, kMostSteps,
          "The last step. Raising it continues a finished run. A job on examples that gives no length takes 3 epochs")),
      neutral(ranged("train.epochs", &job.train.epochs, 0, kMostRows,
                     "Passes over data.train, in the place of train.steps; 0 for none")),
      neutral(ranged("train.tokens", &job.train.tokens, 0, 9e18,
                     "Tokens to train on, without padding, in the place of train.steps; 0 for none")),
      objective_key(
          job.train.objective,
          "What the model learns. auto follows the model and the rows, says what it took, and refuses to guess"),
      ranged("train.seed", &job.train.seed, 0, 9e18, "Decides random weights, the order of rows and dropout"),
      ranged("train.batch", &job.train.batch, 1, kMostRows, "Rows in a step, over all ranks"),
      neutral(ranged("train.micro_batch", &job.train.micro_batch, 1, kMostRows, "Rows in one pass on one replica",
                     "chosen from the batch, seq_len, pp and the device's memory")),
      neutral(plain(
          "train.deterministic", &job.train.deterministic,
          "On GPUs, give the same bits on every run and resume, at some cost in time and memory. CPUs always do")),
      one_of("train.precision", &job.train.precision,
             "fp32; bf16 with fp32 master weights, moments and accumulation; or fp8, which is bf16 with the products "
             "of the blocks in 8 bits. auto is fp32 on CPUs and bf16 on GPUs"),
      neutral(one_of("train.device", &job.train.device,
                     "What computes. auto takes GPUs if every rank has one, and CPUs if none has")),
      neutral(plain("train.cudnn", &job.train.cudnn,
                    "On GPUs, let cuDNN run attention in bf16. Attention's dropout then depends on the layout; in "
                    "weft's own, slower kernel it does not")),
      neutral(ranged("train.threads", &job.train.threads, 1, 4096, "Threads for each rank",
                     "the rank's fair share of its node's cores")),

      neutral(plain("train.init_from", &job.train.init_from,
                    "A checkpoint, or a run's folder for its newest, that a new run starts from",
                    "the model's own weights")),
      neutral(one_of("train.init", &job.train.init,
                     "What it takes from there: all, with the step and the place in the data; or the weights alone")),
      neutral(ranged("train.nonfinite_limit", &job.train.nonfinite_limit, 1, kMostSteps,
                     "A step whose loss or gradient is not finite is skipped. This many in a row stop the job")),
      neutral(plain("train.time_limit", &job.train.time_limit,
                    "Save and exit with 75 before this long after the launch, and before Slurm's limit in any case",
                    "none")),
      neutral(plain("train.hang_timeout", &job.train.hang_timeout,
                    "End the job if its ranks wait this long for one another. On GPUs, keep it above one pass's time")),

      ranged("eval.every", &job.eval.every, 0, kMostSteps,
             "Steps between evaluations on data.eval; by default also at most an epoch's, if the run counts "
             "those. The last step always has one; 0 for that alone"),
      ranged("eval.rows", &job.eval.rows, 0, kMostSteps,
             "Evaluate on a fixed, even sample of this many rows, and at least one of each source; 0 for all"),

      optimizer_key(
          job.optimizer.kind,
          "muon orthogonalises the updates of the blocks' matrices, and leaves all other parameters to AdamW"),
      ranged("optimizer.lr", &job.optimizer.lr, 0, kHuge,
             "The peak learning rate. Trained weights get 2e-5 by default, and an adapter 2e-4. DPO gets 1e-6, or 1e-5 "
             "with an adapter"),
      ranged("optimizer.beta1", &job.optimizer.beta1, 0, 0.999999, "Decay of AdamW's first moment"),
      ranged("optimizer.beta2", &job.optimizer.beta2, 0, 0.999999, "Decay of its second moment"),
      ranged("optimizer.eps", &job.optimizer.eps, 1e-30, kHuge, "Added to the second moment's root"),
      ranged("optimizer.momentum", &job.optimizer.momentum, 0, 0.999999,
             "Decay of Muon's running mean of the gradients"),
      ranged("optimizer.weight_decay", &job.optimizer.weight_decay, 0, kHuge,
             "Decoupled weight decay. Biases and norm weights don't decay"),
      ranged("optimizer.clip", &job.optimizer.clip, 0, kHuge, "Limit on the whole model's gradient norm; 0 for none"),
      one_of("optimizer.schedule", &job.optimizer.schedule,
             "What follows the warm-up. linear and cosine fall to min_lr over the next decay_steps; wsd stays flat, "
             "and falls linearly over the run's last decay_steps. Trained weights get linear by default, with a warmup "
             "of 0.03 and a min_lr of a tenth of lr"),
      ranged("optimizer.warmup", &job.optimizer.warmup, 0, kMostSteps,
             "Step s of these first steps has lr * s / warmup. Below 1, it is a share of the run"),
      ranged("optimizer.decay_steps", &job.optimizer.decay_steps, 1, kMostSteps, "How many steps the decay takes",
             "all after the warm-up; for wsd, a tenth of the steps"),
      ranged("optimizer.min_lr", &job.optimizer.min_lr, 0, kHuge, "The learning rate that the decay ends at"),

      ranged("lora.rank", &job.lora.rank, 0, kMostAdapterRank,
             "Above 0, freezes the model and trains an adapter of this rank"),
      ranged("lora.alpha", &job.lora.alpha, 0, kHuge,
             "The adapter's output is scaled by alpha / rank; 0 for twice the rank"),
      ranged("lora.dropout", &job.lora.dropout, 0, 0.999, "Dropout on the adapter's inputs"),
      plain("lora.targets", &job.lora.targets,
            R"(The linear layers to adapt, by the ends of their names, such as ["q_proj", "v_proj"])",
            "every linear layer of the blocks"),
      plain("lora.modules_to_save", &job.lora.modules_to_save,
            R"(Modules to train whole beside the adapter, such as ["norm"])", "a classifier's head"),
      neutral(plain("lora.from", &job.lora.from,
                    "A PEFT adapter's folder to go on from. It gives the rank, alpha and targets", "a new adapter")),
      ranged("dpo.beta", &job.dpo.beta, 1e-6, kHuge, "The higher it is, the closer DPO stays to the starting weights"),
      one_of("moe.balance", &job.moe.balance,
             "How the experts' load is kept even: by a loss, or by moving the routers' biases. auto takes the bias if "
             "the model has one, and otherwise the config's loss; with LoRA or DPO, neither"),
      ranged("moe.balance_weight", &job.moe.balance_weight, 0, 1e6,
             "For loss: what it counts for. By default the config's router_aux_loss_coef, if it has one"),
      ranged("moe.bias_rate", &job.moe.bias_rate, 1e-12, 1e6, "For bias: how far it moves in a step"),
      ranged("parallel.dp", &job.parallel.dp, 1, kMostRanks, "Data-parallel replicas", "the remaining ranks"),
      ranged("parallel.cp", &job.parallel.cp, 1, kMostRanks, "Ranks that share each row along its sequence"),
      ranged("parallel.tp", &job.parallel.tp, 1, kMostRanks, "Ranks that share each layer's tensors"),
      ranged("parallel.pp", &job.parallel.pp, 1, kMostRanks, "Pipeline stages"),
      ranged("parallel.ep", &job.parallel.ep, 1, kMostRanks,
             "Over how many of the dp x cp ranks a layer's experts are spread"),
      one_of("parallel.dispatch", &job.parallel.dispatch,
             "How tokens reach their experts. auto gathers if ep is at most the experts that a token picks"),
      plain("parallel.sequence", &job.parallel.sequence,
            "Shard norms and residuals along the sequence over tp, which saves memory at no more traffic"),
      plain("parallel.overlap", &job.parallel.overlap,
            "On GPUs, run the collectives of tp and cp beside kernels that do not need their results"),
      ranged("parallel.overlap_pieces", &job.parallel.overlap_pieces, 1, 16,
             "For overlap: into how many pieces a product and its collective are cut, where its tokens divide",
             "as many as pay"),
      one_of("parallel.policy", &job.parallel.policy.choice,
             "How the model is sharded. default splits heads, the MLP's width and the vocabulary over tp; "
             "auto solves for the fastest use of tp; a policy file overrides the default",
             &job.parallel.policy.file),
      ranged("parallel.solver_seconds", &job.parallel.solver_seconds, 0, 1e6,
             "For auto: after this long, the best policy so far is taken"),
      one_of("parallel.partition", &job.parallel.partition,
             "How layers are given to stages: by modelled time, number, parameters, markers or ranges; or cut "
             "between any ops, by time or parameters"),
      plain("parallel.split_after", &job.parallel.split_after,
            "For customized: the layers that end stages, such as block.3", "a layer file's markers"),
      plain("parallel.ranges", &job.parallel.ranges,
            "For explicit: each rank's half-open ranges of layers, as [[[0, 2]], [[2, 5]]]", "none"),
      one_of("parallel.schedule", &job.parallel.schedule.choice,
             "The pipeline's order of passes, or a CSV file of your own", &job.parallel.schedule.file),
      ranged("parallel.virtual_stages", &job.parallel.virtual_stages, 1, 4096, "Stages for each pipeline rank",
             "2 for interleaved and zb-v, and otherwise 1"),
      ranged("parallel.zero", &job.parallel.zero, 0, 3,
             "What dp and cp ranks share out: 1, the optimizer's state; 2, gradients too; 3, weights too. With 0, each "
             "holds all",
             "1 if dp is above 1, and otherwise 0"),
      ranged("parallel.zero_group", &job.parallel.zero_group, 1, kMostRanks,
             "How many neighbouring dp ranks share it out, such as those of a node. The groups replicate it",
             "all of dp"),

      one_of("memory.recompute", &job.memory.recompute,
             "Activations to compute again rather than keep: all but those of products and attention; all but "
             "each layer's input; or the cheapest that fit the limit. LoRA and DPO take auto by default"),
      one_of("memory.offload", &job.memory.offload,
             "State to keep in host memory or on disk: the optimizer's; weights and gradients too; or the "
             "least that fits the limit"),
      plain("memory.offload_dir", &job.memory.offload_dir, "On CPUs, a folder on a local disk to offload to",
            "host memory"),
      plain("memory.limit", &job.memory.limit,
            "What each rank may hold on its device. A job that needs more is refused",
            "90% of its share of the device"),
      one_of("memory.chunk_search", &job.memory.chunk_search,
             "How parameters are packed into chunks: with the least padding; by count; or to move the fewest "
             "bytes within the limit"),
      ranged("memory.split_number", &job.memory.split_number, 1, kMostRows, "For simple: how many chunks"),
      ranged("memory.allocate_factor", &job.memory.allocate_factor, 0, kMostAllocateFactor,
             "For simple: blocks for each chunk"),
      ranged("memory.blocks", &job.memory.blocks, 1, kMostRows,
             "The most blocks in each pool. It is raised to what one op needs", "as the search finds"),

      plain("output.dir", &job.output.dir, "The run's folder. If it holds a checkpoint, the same command resumes",
            "required"),
      ranged("output.checkpoint_every", &job.output.checkpoint_every, 0, kMostSteps,
             "Steps between checkpoints. The last step always writes one; 0 for that alone"),
      ranged("output.checkpoint_minutes", &job.output.checkpoint_minutes, 0, 1e6,
             "Also save at least this often; 0 for never"),
      ranged("output.keep", &job.output.keep, 1, kMostSteps,
             "How many checkpoints stay, beside the milestones and the best"),
      ranged("output.keep_every", &job.output.keep_every, 0, kMostSteps,
             "Steps between milestones, which are saved and kept for good; 0 for none"),
      plain("output.background", &job.output.background,
            "Save from a snapshot while training goes on, if memory allows one"),
      plain("output.io_hints", &job.output.io_hints,
            R"(MPI-IO hints on how to stripe checkpoints, such as ["striping_factor=16"])",
            "a stripe for each GiB, up to 64"),
  };
}

}  // namespace weft
