#include "train/batch.hpp"

#include <algorithm>

namespace weft {

int64_t rows_per_run(const Program& program) {
  return int64_t{program.microbatches} * program.micro_batch * program.mesh.replicas();
}

std::vector<int64_t> places_of(const Program& program, int rank) {
  const int64_t replicas = program.mesh.replicas();
  const int replica = program.mesh.replica_of(rank);
  std::vector<int64_t> places;
  for (int microbatch = 0; microbatch < program.microbatches; ++microbatch) {
    for (int i = 0; i < program.micro_batch; ++i)
      places.push_back((microbatch * replicas + replica) * program.micro_batch + i);
  }
  return places;
}

BatchCounts fill_batch(Executor& executor, const Objective& objective, int64_t rows,
                       const std::function<Row(int64_t)>& row_at) {
  const Program& program = executor.program();
  const std::vector<int64_t> places = places_of(program, executor.rank());
  BatchCounts counts;
  for (int microbatch = 0; microbatch < program.microbatches; ++microbatch) {
    for (int i = 0; i < program.micro_batch; ++i) {
      const int64_t place = places[int64_t{microbatch} * program.micro_batch + i];
      const auto put = [&](const BatchInput& input, const std::vector<int32_t>& values, int32_t padding) {
        const std::span<int32_t> all = executor.input(input, microbatch);
        if (all.empty()) return;
        const size_t width = all.size() / program.micro_batch;
        const std::span<int32_t> own = all.subspan(i * width, width);
        std::fill(std::ranges::copy(values, own.begin()).out, own.end(), padding);
      };
      const Row row = place < rows ? row_at(place) : Row{};
      objective.write_inputs(row, put);
      put(batch::kRows, {}, static_cast<int32_t>(place));
      counts.tokens += std::ssize(row.tokens);
      counts.targets += objective.count_targets(row);
    }
  }
  return counts;
}

}  // namespace weft
