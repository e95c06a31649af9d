// The executor's part in an expert layer's rounds.

#include "runtime/executor.hpp"

namespace weft {

Executor::Prepared Executor::prepare(const ExtraRounds& rounds) {
  Prepared prepared;
  for (const Instruction& instruction : rounds.body)
    prepared.body.push_back(std::visit([&](const auto& work) { return prepare(work); }, instruction));
  return prepared;
}

/// The copy runs beside the compute stream, so that the host can wait for it alone.
void Executor::fetch_bounds(const Collective& gather, Prepared& prepared) {
  device_.record(bounds_gathered_, Stream::kCompute);
  device_.wait(Stream::kCommunication, bounds_gathered_);
  const std::span bytes(static_cast<std::byte*>(host_bounds_.get()), gather.output.type.bytes());
  device_.download(Stream::kCommunication, bytes, prepared.exchange.output);
  bounds_type_ = gather.output.type;
  dealing_.reset();
}

const DealingTable& Executor::dealing() {
  if (dealing_) return *dealing_;
  await(Stream::kCommunication);
  return dealing_.emplace(std::span(static_cast<const int32_t*>(host_bounds_.get()), bounds_type_.elements()),
                          static_cast<int>(bounds_type_.shape[0]));
}

void Executor::run_collective(const Collective& collective, Prepared& prepared, int microbatch) {
  if (collective.timing != Timing::kWhole) return overlap(collective, prepared, microbatch);
  if (collective.dealing > Dealing::kBounds) {
    const bool returns = collective.dealing == Dealing::kFromExperts;
    const TensorType& arrivals = (returns ? collective.input : collective.output).type;
    prepared.exchange.place = program_.groups[collective.group].place_of(program_.mesh, rank_);
    prepared.exchange.parts =
        dealing().parts(prepared.exchange.place, round_, arrivals.shape[1], arrivals.bytes() / arrivals.shape[1]);
    for (UnevenPart& part : prepared.exchange.parts) {
      if (returns) part = {part.received_at, part.received, part.sent_from, part.sent};
    }
  }
  transport_->collective(bound(collective, prepared, microbatch));
  if (collective.dealing == Dealing::kBounds) fetch_bounds(collective, prepared);
}

void Executor::run_rounds(const Action& action, const ExtraRounds& rounds, Prepared& prepared,
                          const StepScalars& scalars) {
  const int last = rounds.most > 0 ? rounds.most : dealing().rounds(rounds.room) - 1;
  for (round_ = 1; round_ <= last; ++round_) {
    for (size_t i = 0; i < rounds.body.size(); ++i) {
      announce(action, &rounds.body[i]);
      run_instruction(rounds.body[i], prepared.body[i], action.microbatch, scalars);
    }
  }
  round_ = 0;
}

}  // namespace weft
