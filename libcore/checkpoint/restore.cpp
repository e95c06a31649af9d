#include "checkpoint/restore.hpp"

#include <algorithm>

#include "checkpoint/exchange.hpp"

namespace weft {

void restore_checkpoint(const World& world, const RankState& state, const Checkpoint& checkpoint, Contents contents) {
  const Datasets datasets(checkpoint.record().tensors, contents);
  const FileShares shares(datasets.elements(), world.size(), checkpoint.start());
  const Exchange exchange(world, state, datasets, shares, Exchange::Way::kFromFile);
  std::vector<uint64_t> sums(datasets.size());
  std::vector<float> values;
  for (int64_t stripe = 0; stripe < shares.stripes(); ++stripe) {
    const int64_t first = shares.first_of(world.rank(), stripe);
    values.resize(shares.first_of(world.rank(), stripe + 1) - first);
    world.alike([&] { checkpoint.read(first, values); });
    datasets.add_to(sums, first, values);
    exchange.scatter(stripe, values);
  }
  world.sum(sums);
  const size_t wrong = std::ranges::mismatch(sums, checkpoint.checksums()).in1 - sums.begin();
  if (wrong == sums.size()) return;
  // One bad read, or one host's stale copy, must not roll the run back.
  world.on_root([&] {
    try {
      File::open_input(checkpoint.path(), "the checkpoint").forget();
      checkpoint.stream(datasets.state(wrong), datasets.tensor(wrong),
                        [&](std::span<const float> /*own*/) { state.beat(); });
    } catch (const DamagedCheckpoint&) {
      return;
    }
    fail(
        "{}: {} holds its checksum when host {} reads it again, but did not as the ranks read it; check that all hosts "
        "see the same file, and run again",
        checkpoint.path().string(), datasets.name(wrong), world.host(0));
  });
  throw DamagedCheckpoint(checkpoint.path(), datasets.name(wrong) + " fails its checksum");
}

}  // namespace weft
