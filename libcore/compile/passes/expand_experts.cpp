#include <algorithm>
#include <utility>

#include "compile/expert_round.hpp"
#include "compile/passes/passes.hpp"
#include "graph/ops/dispatch.hpp"

namespace weft {
namespace {

/// Expands one Experts or ExpertsGrad. A round has room for somewhat more than an even load. Only the first keeps
/// anything for the gradient, which computes the others again, so memory does not depend on the routing.
class DispatchWriter {
 public:
  DispatchWriter(const Compute& whole, Program& program, PipelineRank& pp_rank)
      : whole_(whole),
        op_(static_cast<const ExpertsOp&>(*whole.op)),
        program_(program),
        pp_rank_(pp_rank),
        axes_(program.mesh.expert_axes()),
        is_forward_(op_.name() == Experts::kName),
        x_(whole.inputs[0]),
        picks_(whole.inputs[1]),
        weights_(whole.inputs[2]),
        result_(whole.outputs[0]),
        room_(room_of_round(whole)),
        own_experts_(whole.inputs[ExpertsOp::kFirstMatrix].type.shape[0]) {}

  /// `early` gets what needs only the picks.
  void write(InstructionList& early, InstructionList& list) {
    if (op_.deals()) return deal(early, list);
    if (op_.gathers()) return gather(list);
    const SortedPicks sorted = sort(picks_, own_experts_, {}, list);
    std::get<Compute>(list.back()).tokens = whole_.tokens;
    if (!is_forward_) list.emplace_back(Copy{{}, whole_.outputs[1]});
    const Operand rows = run_round(sorted, {x_, weights_, whole_.inputs.back(), whole_.outputs[1]}, {}, true, list);
    if (!result_.present()) return;
    combine(rows, sorted, result_, whole_.addends[0], list);
    std::get<Compute>(list.back()).tokens = whole_.tokens;
  }

 private:
  /// Whatever tokens a rank's experts work on. The last two are only for the gradient.
  struct Tokens {
    Operand x, weights, incoming, of_weights;
  };

  Operand scratch(const char* name, DType dtype, Shape shape, bool is_split = false) {
    ShardSpec spec = ShardSpec::whole(count_of(shape));
    if (is_split) spec.dims[0] = axes_;
    return pp_rank_.add_buffer(name, Pool::kScratch, {dtype, std::move(shape)}, spec);
  }

  /// The rows from other ranks, which the forward pass keeps.
  [[nodiscard]] const Operand& kept() const { return is_forward_ ? whole_.outputs[4] : whole_.inputs.end()[-2]; }

  SortedPicks sort(const Operand& picks, int64_t experts, const Axes& axes, InstructionList& list) {
    SortedPicks sorted{scratch("order", DType::kI32, picks.type.shape), scratch("slots", DType::kI32, picks.type.shape),
                       scratch("bounds", DType::kI32, {1, experts + 1}, !axes.empty())};
    list.emplace_back(
        Compute{std::make_shared<SortPicks>(experts), {picks}, {sorted.order, sorted.slots, sorted.bounds}});
    return sorted;
  }

  static void combine(const Operand& rows, const SortedPicks& sorted, const Operand& out, const Operand& addend,
                      InstructionList& list) {
    list.emplace_back(Compute{std::make_shared<CombineRows>(), {rows, sorted.slots, sorted.bounds}, {out}, {addend}});
  }

  Operand exchange(CollectiveKind kind, const Operand& input, Operand output, InstructionList& list,
                   Dealing dealing = Dealing::kNone) {
    list.emplace_back(Collective{kind, program_.group({axes_}), input, output, "experts", {}, {}, {}, dealing});
    return output;
  }

  /// Starts a round with a RoundBounds or a LabelArrivals. In the forward pass it counts the extra ones.
  template <class RoundOp>
  void start_round(const Operand& input, const Operand& output, bool is_first, InstructionList& list) {
    const bool counts = is_forward_ && !is_first && whole_.addends[1].present();
    const Axes& sharers = whole_.inputs[ExpertsOp::kFirstMatrix].spec.dims[1];
    Compute start{std::make_shared<RoundOp>(room_, counts ? 1.0 / program_.mesh.size(sharers) : 0), {input}, {output}};
    if (counts) {
      start.outputs.push_back(whole_.outputs[1]);
      start.addends = {{}, whole_.outputs[1]};
    }
    list.emplace_back(std::move(start));
  }

  /// Returns the rows of the result, if that is wanted. `rows` is where those of x are, or are to be kept.
  Operand run_round(const SortedPicks& sorted, const Tokens& tokens, Operand rows, bool is_first,
                    InstructionList& list) {
    ExpertRound round(whole_, sorted, tokens.weights, is_first, pp_rank_, list);
    const bool is_kept = rows.present();
    if (is_forward_ || !is_kept) rows = round.spread(tokens.x, rows);
    if (is_forward_ || !is_first) round.compute_gate_and_up(rows);
    if (!is_forward_) return round.compute_gradients(rows, round.spread(tokens.incoming), tokens.of_weights);
    if (!result_.present()) return {};
    return round.compute_outputs(is_kept ? scratch("rows", rows.type.dtype, rows.type.shape) : rows);
  }

  /// A forward pass that is run again only for what it keeps needs no further round.
  template <class WriteRound>
  void write_rounds(const WriteRound& write_round, InstructionList& list) {
    write_round(true, list);
    const Shape& picks = picks_.type.shape;
    const int64_t most = ceil_div(op_.options.ranks * std::min(picks[2], own_experts_), op_.options.room) - 1;
    if (most == 0 || (is_forward_ && !result_.present())) return;
    ExtraRounds rounds{{}, room_, op_.deals() ? 0 : static_cast<int>(most)};
    write_round(false, rounds.body);
    list.emplace_back(std::move(rounds));
  }

  /// Every rank gets all of the group's tokens, and the sums over its own experts go back.
  void gather(InstructionList& list) {
    const auto for_all = [&](const Operand& own) {
      Shape shape = own.type.shape;
      shape[0] *= op_.options.ranks;
      return shape;
    };
    const auto room_for = [&](const Operand& own) { return scratch("gathered", own.type.dtype, for_all(own)); };
    const auto gathered = [&](const Operand& own) {
      return exchange(CollectiveKind::kAllGather, own, room_for(own), list);
    };
    const SortedPicks all = sort(gathered(picks_), own_experts_, axes_, list);
    Tokens tokens{kept().view(0, for_all(x_)), gathered(weights_), {}, {}};
    if (is_forward_) {
      exchange(CollectiveKind::kAllGather, x_, tokens.x, list);
    } else {
      tokens.incoming = gathered(whole_.inputs.back());
      list.emplace_back(Copy{{}, tokens.of_weights = room_for(weights_)});
    }
    const Operand sums = result_.present() ? room_for(x_) : Operand{};
    const auto write_round = [&](bool is_first, InstructionList& own) {
      const SortedPicks sorted{all.order, all.slots, scratch("bounds", DType::kI32, all.bounds.type.shape)};
      start_round<RoundBounds>(all.bounds, sorted.bounds, is_first, own);
      const Operand rows = run_round(sorted, tokens, {}, is_first, own);
      if (sums.present()) combine(rows, sorted, sums, is_first ? Operand{} : sums, own);
    };
    write_rounds(write_round, list);
    if (sums.present()) exchange(CollectiveKind::kReduceScatter, sums, result_, list);
    if (!is_forward_) exchange(CollectiveKind::kReduceScatter, tokens.of_weights, whole_.outputs[1], list);
  }

  /// Each pick's row goes to its expert's rank, and its result comes back into the same place.
  void deal(InstructionList& early, InstructionList& list) {
    const int64_t ranks = op_.options.ranks;
    const int64_t count = picks_.type.elements();
    const SortedPicks own = sort(picks_, ranks * own_experts_, {}, early);
    const Operand bounds = scratch("all_bounds", DType::kI32, {ranks, own.bounds.type.elements()});
    exchange(CollectiveKind::kAllGather, own.bounds, bounds, early, Dealing::kBounds);

    // For the weights, each pick is a token of its own.
    const auto by_pick = [&](const Operand& operand) { return operand.view(0, {1, count, 1}); };
    const SortedPicks single{by_pick(own.order), by_pick(own.slots), own.bounds};
    const auto sorted_rows = [&](const Operand& tokens, const SortedPicks& sorted, InstructionList& into) {
      Operand rows = scratch("sorted", tokens.type.dtype, {count, tokens.type.shape[2]});
      into.emplace_back(Compute{std::make_shared<SpreadRows>(count), {tokens, sorted.order, sorted.bounds}, {rows}});
      return rows;
    };
    const Operand rows = sorted_rows(is_forward_ ? x_ : whole_.inputs.back(), own, list);
    const Operand weights = sorted_rows(by_pick(weights_), single, list);
    const auto write_round = [&](bool is_first, InstructionList& into) {
      const auto arrived = [&](const Operand& sent) {
        const Operand room = scratch("arrived", sent.type.dtype, {1, room_, sent.type.shape[1]});
        return exchange(CollectiveKind::kAllToAll, sent, room, into, Dealing::kToExperts);
      };
      const Operand labels = scratch("labels", DType::kI32, {1, room_, 1}, true);
      start_round<LabelArrivals>(bounds, labels, is_first, into);
      const SortedPicks sorted = sort(labels, own_experts_, axes_, into);
      const Operand main = arrived(rows);
      Tokens tokens{main, arrived(weights), main, {}};
      if (!is_forward_) tokens.of_weights = scratch("of_weights", DType::kF32, labels.type.shape);
      if (!is_forward_ && !is_first) tokens.x = arrived(sorted_rows(x_, own, into));
      const Operand kept_rows = is_first ? kept().view(0, {room_, rows.type.shape[1]}) : Operand{};
      if (const Operand result = run_round(sorted, tokens, kept_rows, is_first, into); result.present()) {
        const Operand leaving = is_first ? scratch("leaving", main.type.dtype, main.type.shape) : main;
        combine(result, sorted, leaving, {}, into);
        exchange(CollectiveKind::kAllToAll, leaving, rows, into, Dealing::kFromExperts);
      }
      if (!is_forward_) exchange(CollectiveKind::kAllToAll, tokens.of_weights, weights, into, Dealing::kFromExperts);
    };
    write_rounds(write_round, list);
    if (result_.present()) combine(rows, own, result_, whole_.addends[0], list);
    if (!is_forward_) combine(weights, single, by_pick(whole_.outputs[1]), {}, list);
  }

  const Compute& whole_;
  const ExpertsOp& op_;
  Program& program_;
  PipelineRank& pp_rank_;
  Axes axes_;
  bool is_forward_;
  const Operand &x_, &picks_, &weights_, &result_;
  int64_t room_, own_experts_;
};

/// Nothing wants the gradient of what is frozen, or the result of a forward pass that is run again.
void drop_unread_outputs(Compute& whole, const std::vector<int>& reads, PipelineRank& pp_rank) {
  for (int output = 0; output < count_of(whole.outputs); ++output) {
    Buffer& buffer = pp_rank.buffers[whole.outputs[output].buffer];
    const bool is_optional = output == 0 || (output >= 2 && whole.op->name() == ExpertsGrad::kName);
    if (!is_optional || buffer.pool != Pool::kScratch || reads[whole.outputs[output].buffer] > 0) continue;
    buffer.bytes = 0;
    whole.outputs[output] = {};
  }
}

void expand_list(InstructionList& list, const std::vector<int>& reads, Program& program, PipelineRank& pp_rank) {
  int free_from = 0;  // the host holds one layer's bounds at a time
  for (Instruction& instruction : std::exchange(list, {})) {
    auto* compute = std::get_if<Compute>(&instruction);
    if (compute == nullptr || dynamic_cast<const ExpertsOp*>(compute->op.get()) == nullptr) {
      list.push_back(std::move(instruction));
      continue;
    }
    // The bounds leave for the host as soon as the picks are known, so that other work hides the wait for them.
    const auto writes_picks = [&](const Operand& own) { return own.buffer == compute->inputs[1].buffer; };
    int place = count_of(list);
    while (place > free_from && std::ranges::none_of(writes_of(list[place - 1]), writes_picks)) --place;
    drop_unread_outputs(*compute, reads, pp_rank);
    InstructionList early;
    DispatchWriter(*compute, program, pp_rank).write(early, list);
    list.insert(list.begin() + place, early.begin(), early.end());
    free_from = count_of(list);
  }
}

}  // namespace

Program expand_experts(Program program) {
  for (PipelineRank& pp_rank : program.pp_ranks) {
    const std::vector<int> reads = pp_rank.read_counts();
    for (InstructionList* list : pp_rank.lists()) expand_list(*list, reads, program, pp_rank);
  }
  return program;
}

}  // namespace weft
