// In a pass that has no weights' gradients, nothing else can run beside a product's collective, so the two are cut
// along the tokens. Each token's arithmetic stays as it was. A rank's shard of the sequence gives each piece
// consecutive tokens; of the whole sequence a piece has some from every rank, so the product's other operand is copied
// from or to those places.
#include <algorithm>
#include <utility>

#include "compile/lower_reshard.hpp"
#include "compile/nominal_times.hpp"
#include "compile/passes/passes.hpp"
#include "graph/ops/product.hpp"

namespace weft {
namespace {

/// A product, and the collective that feeds it or that sums its output.
struct Pair {
  const Compute* product;
  const Collective* collective;
  int end;  ///< of their instructions, between which there may be a rearrangement
  MatrixForm form;
};

/// `count` rows of an operand that is a matrix of that width.
Operand rows_of(const Operand& whole, int64_t width, int64_t first, int64_t count) {
  Operand part = whole.view(first * (whole.pitch.is_strided() ? whole.pitch.stride : width), {count, width});
  part.pitch = whole.pitch;
  return part;
}

class PieceCutter {
 public:
  PieceCutter(const Program& program, PipelineRank& pp_rank, int wanted)
      : program_(program), pp_rank_(pp_rank), reads_(pp_rank.read_counts()), wanted_(wanted) {}

  void cut(InstructionList& list) {
    InstructionList whole = std::exchange(list, {});
    for (int at = 0; at < count_of(whole);) {
      const std::optional<Pair> pair = pair_at(whole, at);
      const int pieces = pair ? pieces_for(*pair) : 1;
      if (pieces == 1) {
        list.push_back(std::move(whole[at++]));
        continue;
      }
      write(*pair, pieces, list);
      at = pair->end;
    }
  }

 private:
  [[nodiscard]] bool is_passing(const Operand& operand) const {
    return pp_rank_.pool_of(operand) == Pool::kScratch && reads_[operand.buffer] == 1;
  }

  /// Whether the second instruction is all that reads the first one's output.
  [[nodiscard]] bool feeds(const Instruction& first, const Instruction& second) const {
    const Operand& output = writes_of(first).front();
    const auto* collective = std::get_if<Collective>(&second);
    const bool is_in_place = collective != nullptr && collective->output.buffer == output.buffer;
    return reads_of(second).front().get().buffer == output.buffer && (is_in_place || is_passing(output));
  }

  [[nodiscard]] std::optional<Pair> pair_at(const InstructionList& list, int first) const {
    const auto compute_at = [&](int at, std::string_view name) {
      const auto* compute = at < count_of(list) ? std::get_if<Compute>(&list[at]) : nullptr;
      return compute != nullptr && compute->op->name() == name ? compute : nullptr;
    };
    const int last = first + (compute_at(first + 1, Rearrange::kName) != nullptr ? 2 : 1);
    if (last >= count_of(list)) return std::nullopt;
    const bool gathers = std::holds_alternative<Collective>(list[first]);
    const auto* collective = std::get_if<Collective>(&list[gathers ? first : last]);
    const Compute* product = compute_at(gathers ? last : first, Product::kName);
    if (collective == nullptr || product == nullptr || collective->dealing != Dealing::kNone) return std::nullopt;
    if (!feeds(list[first], list[first + 1]) || !feeds(list[last - 1], list[last])) return std::nullopt;
    const auto& op = static_cast<const Product&>(*product->op);
    const MatrixForm form = op.matrix_form(product->inputs[0].type.shape, product->inputs[1].type.shape);
    if (form.lhs_transposed || op.epilogue() != Epilogue::kNone || op.is_wide() || op.scale() != 1 ||
        std::ranges::any_of(product->addends, &Operand::present))
      return std::nullopt;

    const Shape& whole = (gathers ? collective->output : collective->input).type.shape;
    const Shape& shard = (gathers ? collective->input : collective->output).type.shape;
    if (whole.size() < 3 || whole[0] * whole[1] != form.m || product_of(whole) != form.m * (gathers ? form.k : form.n))
      return std::nullopt;
    const bool is_along_sequence =
        collective->kind == (gathers ? CollectiveKind::kAllGather : CollectiveKind::kReduceScatter) &&
        shard[1] * program_.group_size(collective->group) == whole[1] &&
        !(gathers ? product->outputs[0] : product->inputs[0]).pitch.is_strided();
    const bool sums_whole = collective->kind == CollectiveKind::kAllReduce && !gathers && last == first + 1;
    return is_along_sequence || sums_whole ? std::optional(Pair{product, collective, last + 1, form}) : std::nullopt;
  }

  /// A piece is whole rows, or part of one.
  [[nodiscard]] static bool divides(const Pair& pair, int pieces) {
    const Shape& input = pair.collective->input.type.shape;
    if (pair.collective->kind == CollectiveKind::kAllReduce) return pair.form.m % pieces == 0;
    const int64_t shard = std::min(input[1], pair.collective->output.type.shape[1]);
    return input[0] % pieces == 0 || (pieces % input[0] == 0 && shard % (pieces / input[0]) == 0);
  }

  /// The longer of the two runs all the time, and one piece of the shorter is left outside it.
  [[nodiscard]] int pieces_for(const Pair& pair) const {
    constexpr int64_t kLeastTokens = 1024;
    constexpr double kEachProduct = 1e-5, kCopiedByte = 8e-13, kSlowdown = 0.15, kWorthwhile = 0.97;
    if (wanted_ > 0) return divides(pair, wanted_) ? wanted_ : 1;
    const double product = matrix_seconds(*pair.product, program_.target);
    const double traffic = nominal_seconds(*pair.collective, program_);
    const CollectiveKind kind = pair.collective->kind;
    const Operand& copied = kind == CollectiveKind::kAllGather ? pair.product->outputs[0] : pair.product->inputs[0];
    const double copying =
        kind == CollectiveKind::kAllReduce ? 0 : kCopiedByte * static_cast<double>(copied.type.bytes());
    int best = 1;
    double least = product + traffic;
    for (const int pieces : {2, 4}) {
      const double computing = product + copying + kSlowdown * traffic + pieces * kEachProduct;
      const double passing = traffic + (pieces - 1) * kNominalLink.alpha;
      const double seconds = std::max(computing, passing) + std::min(computing, passing) / pieces;
      if (!divides(pair, pieces) || pair.form.m / pieces < kLeastTokens || seconds > kWorthwhile * least) continue;
      best = pieces;
      least = seconds;
    }
    return best;
  }

  /// Where a piece's tokens lie in a tensor that has the whole sequence, in the order that the collective has them.
  [[nodiscard]] Rearrange places_of(const Pair& pair, int piece, int pieces, int64_t width) const {
    const int64_t ranks = program_.group_size(pair.collective->group);
    const int64_t rows = pair.collective->input.type.shape[0];
    const int64_t shard = pair.form.m / rows / ranks * width;
    Rearrange places;
    places.loops = {{ranks, shard}, {ceil_div(rows, pieces), ranks * shard}};
    places.run = shard / ceil_div(pieces, rows);
    const int64_t first = piece * rows * shard / pieces;  // in a rank's shard
    places.starts = {first / shard * ranks * shard + first % shard};
    return places;
  }

  void write(const Pair& pair, int pieces, InstructionList& list) {
    const CollectiveKind kind = pair.collective->kind;
    const Operand& x = pair.product->inputs[0];
    const Operand& y = pair.product->outputs[0];
    MatrixForm form = pair.form;
    form.m /= pieces;
    const int64_t own = form.m / program_.group_size(pair.collective->group);
    const auto op =
        std::make_shared<Product>(Product(form).in_fp8(static_cast<const Product&>(*pair.product->op).is_fp8()));
    InstructionList after;  // all gathers start before the first product
    for (int piece = 0; piece < pieces; ++piece) {
      const auto part = [&](const Operand& whole, int64_t width, bool is_copied) {
        return is_copied ? pp_rank_.add_buffer("piece", Pool::kScratch, {whole.type.dtype, {form.m, width}})
                         : rows_of(whole, width, piece * form.m, form.m);
      };
      Compute product{op,
                      {part(x, form.k, kind != CollectiveKind::kAllReduce),
                       rows_of(pair.product->inputs[1], form.row_width(1), 0, form.k * form.n / form.row_width(1))},
                      {part(y, form.n, kind != CollectiveKind::kAllReduce)}};
      if (pair.product->inputs.size() > 2) product.inputs.push_back(pair.product->inputs[2].view(0, {form.n}));
      Collective collective = *pair.collective;
      if (kind == CollectiveKind::kAllGather) {
        collective.input = rows_of(collective.input, form.k, piece * own, own);
        collective.output = product.inputs[0];
        Rearrange scatter = places_of(pair, piece, pieces, form.n);
        scatter.scatters = true;
        list.emplace_back(collective);
        after.insert(after.end(), {product, rearranged(scatter, product.outputs[0], y)});
        continue;
      }
      const int64_t tokens = kind == CollectiveKind::kAllReduce ? form.m : own;
      collective.input = product.outputs[0];
      collective.output = rows_of(collective.output, form.n, piece * tokens, tokens);
      if (kind == CollectiveKind::kReduceScatter)
        list.push_back(rearranged(places_of(pair, piece, pieces, form.k), x, product.inputs[0]));
      list.insert(list.end(), {product, collective});
    }
    std::ranges::move(after, std::back_inserter(list));
  }

  const Program& program_;
  PipelineRank& pp_rank_;
  std::vector<int> reads_;
  int wanted_;
};

}  // namespace

Program cut_pieces(Program program, const Plan& plan) {
  if (!plan.overlaps || program.groups.empty()) return program;
  for (PipelineRank& pp_rank : program.pp_ranks) {
    PieceCutter cutter(program, pp_rank, plan.overlap_pieces);
    for (Stage& stage : pp_rank.stages) {
      cutter.cut(stage.forward);
      if (program.splits_backward) cutter.cut(stage.backward);
    }
  }
  return program;
}

}  // namespace weft
