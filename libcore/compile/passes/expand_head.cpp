#include <algorithm>
#include <utility>

#include "compile/passes/passes.hpp"
#include "graph/ops/bias.hpp"
#include "graph/ops/loss.hpp"
#include "graph/ops/product.hpp"
#include "graph/ops/soft_cap.hpp"

namespace weft {
namespace {

/// Equal runs, but for the last, in multiples that suit matrix products.
int64_t tokens_in_run(int64_t tokens, int64_t token_bytes, int64_t most_bytes) {
  constexpr int64_t kMultiple = 16;
  const int64_t longest = std::max(kMultiple, most_bytes / token_bytes / kMultiple * kMultiple);
  return std::min(tokens, round_up(ceil_div(tokens, ceil_div(tokens, longest)), kMultiple));
}

void expand(const Compute& head, const HeadLoss& op, const std::vector<int>& reads, const Plan& plan, Program& program,
            PipelineRank& pp_rank, InstructionList& list) {
  const Operand& weight = head.inputs[1];
  const bool has_bias = op.has_bias(head.inputs.size());
  const int64_t classes = weight.type.shape[0];
  const int64_t width = weight.type.shape[1];
  const int64_t tokens = head.inputs[2].type.elements();
  const Axes& vocabulary_axes = weight.spec.dims[0];
  const int64_t shards = plan.mesh.size(vocabulary_axes);
  // A cap's gradient needs the logits, so theirs cannot take their place.
  const int64_t copies = op.cap > 0 && op.has_gradients() ? 2 : 1;
  const int64_t run = tokens_in_run(tokens, copies * classes * size_of(weight.type.dtype), plan.most_logits_bytes);

  const Operand logits_buffer = pp_rank.add_buffer("logits", Pool::kScratch, {weight.type.dtype, {run, classes}});
  const Operand gradient_buffer =
      copies > 1 ? pp_rank.add_buffer("of_logits", Pool::kScratch, logits_buffer.type) : logits_buffer;
  const auto statistics = [&](const char* name, Shape shape) {
    return shards > 1 ? pp_rank.add_buffer(name, Pool::kScratch, {DType::kF32, std::move(shape)}) : Operand{};
  };
  const Operand own_buffer = statistics("logit_stats", {run});
  const Operand all_buffer = statistics("all_logit_stats", {shards, run});
  const auto product = [](const char* lhs, const char* rhs, const char* out) {
    return std::make_shared<Product>(lhs, rhs, out);
  };

  // Nothing wants the gradient of what is frozen.
  const auto is_wanted = [&](int output) {
    Buffer& buffer = pp_rank.buffers[head.outputs[output].buffer];
    if (buffer.pool == Pool::kScratch && reads[head.outputs[output].buffer] == 0) buffer.bytes = 0;
    return buffer.bytes > 0;
  };

  for (int64_t first = 0; first < tokens; first += run) {
    const int64_t count = std::min(run, tokens - first);
    const Operand hidden = head.inputs[0].view(first * width, {count, width});
    const Operand targets = head.inputs[2].view(first, {count});
    const Operand logits = logits_buffer.view(0, {count, classes}, {{{}, vocabulary_axes}, {}});
    const Operand of_logits = gradient_buffer.view(0, logits.type.shape, logits.spec);

    const auto over = [&](char factor) {
      return program.padding.trims ? TokenFactors{factor, 0, first} : TokenFactors{};
    };
    const auto add = [&](Compute compute) {
      compute.tokens = over(compute.op->name() == BiasGrad::kName || compute.op->name() == SoftCap::kName ? 'a' : 't');
      list.emplace_back(std::move(compute));
    };
    Compute scoring{product("th", "vh", "tv"), {hidden, weight}, {logits}};
    if (has_bias) scoring.inputs.push_back(head.inputs[3]);
    add(std::move(scoring));
    if (op.cap > 0) add({std::make_shared<SoftCap>(op.cap), {logits}, {logits}});
    if (op.counts_hits) {
      const Operand& hits = head.outputs.back();
      add({std::make_shared<LogitHits>(op.vocabulary), {logits, targets}, {hits}, {hits}});
    }
    Compute loss{std::make_shared<LogitLoss>(op.vocabulary, op.gradient_weight, op.by_token),
                 {logits, targets},
                 {op.by_token ? head.outputs[0].view(first, {count}) : head.outputs[0]}};
    if (shards > 1) {
      const Operand own = own_buffer.view(0, {count});
      const Operand all = loss.inputs.emplace_back(all_buffer.view(0, {shards, count}));
      add({std::make_shared<LogitStats>(op.vocabulary), {logits, targets}, {own}});
      list.emplace_back(Collective{CollectiveKind::kAllGather,
                                   program.group({vocabulary_axes}),
                                   own,
                                   all,
                                   "each token's log-sum-exp",
                                   pp_rank.stages.back().layers.back(),
                                   {},
                                   over('a')});
    }
    if (op.by_token && op.has_gradients()) loss.inputs.push_back(head.inputs.back().view(first, {count}));
    if (!op.by_token) loss.addends = loss.outputs;
    if (op.has_gradients()) loss.outputs.push_back(of_logits);
    add(std::move(loss));
    if (!op.has_gradients()) continue;
    if (op.cap > 0) add({std::make_shared<SoftCap>(op.cap), {logits, of_logits}, {of_logits}});
    const Operand hidden_gradient = head.outputs[1].view(first * width, {count, width});
    if (is_wanted(1)) add({product("tv", "vh", "th"), {of_logits, weight}, {hidden_gradient}});
    const auto so_far = [&](int output) { return first == 0 ? head.addends[output] : head.outputs[output]; };
    if (is_wanted(2)) add({product("tv", "th", "vh"), {of_logits, hidden}, {head.outputs[2]}, {so_far(2)}});
    if (has_bias && is_wanted(3)) add({std::make_shared<BiasGrad>(1), {of_logits}, {head.outputs[3]}, {so_far(3)}});
  }
}

}  // namespace

Program expand_head(Program program, const Plan& plan) {
  for (PipelineRank& pp_rank : program.pp_ranks) {
    const std::vector<int> reads = pp_rank.read_counts();
    for (InstructionList* list : pp_rank.lists()) {
      for (Instruction& instruction : std::exchange(*list, {})) {
        const auto* compute = std::get_if<Compute>(&instruction);
        const auto* head = compute != nullptr ? dynamic_cast<const HeadLoss*>(compute->op.get()) : nullptr;
        if (head != nullptr) {
          expand(*compute, *head, reads, plan, program, pp_rank, *list);
        } else {
          list->push_back(std::move(instruction));
        }
      }
    }
  }
  return program;
}

}  // namespace weft
