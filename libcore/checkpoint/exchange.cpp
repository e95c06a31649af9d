#include "checkpoint/exchange.hpp"

#include <cstring>

#include "transport/requests.hpp"

namespace weft {
namespace {

/// Calls visit(place in the stripe, elements before it in the request, count) for each run. Returns their sum.
template <class Visit>
int64_t for_each_asked(std::span<const int32_t> request, const Visit& visit) {
  int64_t done = 0;
  for (size_t at = 1; at < 1 + 2 * static_cast<size_t>(request.front()); at += 2) {
    visit(request[at], done, request[at + 1]);
    done += request[at + 1];
  }
  return done;
}

int64_t elements_asked(std::span<const int32_t> request) {
  return for_each_asked(request, [](int64_t /*place*/, int64_t /*at*/, int64_t /*count*/) {});
}

}  // namespace

Exchange::Exchange(const World& world, const RankState& state, const Datasets& datasets, const FileShares& shares,
                   Way way)
    : world_(world), state_(state), parts_(shares.stripes()) {
  const auto add = [&](const ParameterShard& shard, size_t dataset, const Piece& piece) {
    const Storage& tensor = shard.parameter.storage;
    const int64_t origin = datasets.first(dataset);
    const Interval& rows = piece.region.rows;
    for (int64_t at = origin + rows.first * tensor.columns();
         at < origin + (rows.first + rows.count) * tensor.columns();) {
      const int rank = shares.rank_of(at);
      const int64_t stripe = shares.stripe_of(at);
      const int64_t first = shares.first_of(rank, stripe);
      at = shares.first_of(rank, stripe + 1);
      for (Piece& part : pieces_within(shard, piece, {first - origin, at - first})) {
        parts_[stripe][(rank + world.size() - world.rank()) % world.size()].push_back(
            {&shard, datasets.state(dataset), std::move(part), origin - first});
      }
    }
  };
  for (const ParameterShard& shard : state.pp_rank().parameters) {
    if (shard.parameter.is_of_base) continue;
    for (const Piece& piece : pieces_of(shard, state.program, state.rank)) {
      if (way == Way::kToFile && !piece.is_owned) continue;
      for (const size_t dataset : datasets.of(shard.parameter.storage)) add(shard, dataset, piece);
    }
  }
}

std::vector<int32_t> Exchange::runs_of(const Parts& parts) {
  std::vector<int32_t> runs{0};
  for (const Part& part : parts) {
    for_each_run(part.shard->parameter.storage, part.piece.region,
                 [&](int64_t position, int64_t /*at*/, int64_t count) {
                   runs.insert(runs.end(), {static_cast<int32_t>(part.origin + position), static_cast<int32_t>(count)});
                   ++runs.front();
                 });
  }
  return runs;
}

/// A request is its runs, and then the bits of their values.
void Exchange::gather(int64_t stripe, std::span<float> values) const {
  Requests requests(world_, [&](std::span<const int32_t> request) {
    const std::span<const int32_t> given = request.last(elements_asked(request));
    for_each_asked(request, [&](int64_t place, int64_t at, int64_t count) {
      std::memcpy(&values[place], &given[at], count * sizeof(float));
    });
    return std::span<const float>();
  });
  std::vector<float> own;
  for (const auto& [distance, parts] : parts_[stripe]) {
    std::vector<int32_t> request = distance > 0 ? runs_of(parts) : std::vector<int32_t>();
    for (const Part& part : parts) {
      const Storage& tensor = part.shard->parameter.storage;
      const Region& region = part.piece.region;
      if (distance == 0 && region.elements() == region.rows.count * tensor.columns()) {
        state_.read(*part.shard, part.kind, part.piece,
                    values.subspan(part.origin + region.rows.first * tensor.columns(), region.elements()));
        continue;
      }
      own.resize(region.elements());
      state_.read(*part.shard, part.kind, part.piece, own);
      if (distance == 0) {
        for_each_run(tensor, region, [&](int64_t position, int64_t at, int64_t count) {
          std::copy_n(&own[at], count, &values[part.origin + position]);
        });
        continue;
      }
      request.resize(request.size() + own.size());
      std::memcpy(&request[request.size() - own.size()], own.data(), own.size() * sizeof(float));
    }
    if (distance > 0) requests.ask((world_.rank() + distance) % world_.size(), request, {});
  }
  requests.finish();
}

void Exchange::scatter(int64_t stripe, std::span<const float> values) const {
  std::vector<float> answer;
  Requests requests(world_, [&](std::span<const int32_t> request) {
    answer.resize(elements_asked(request));
    for_each_asked(request,
                   [&](int64_t place, int64_t at, int64_t count) { std::copy_n(&values[place], count, &answer[at]); });
    return std::span<const float>(answer);
  });
  std::vector<float> own;
  for (const auto& [distance, parts] : parts_[stripe]) {
    const std::vector<int32_t> request = runs_of(parts);
    own.resize(elements_asked(request));
    requests.ask((world_.rank() + distance) % world_.size(), request, own);
    for (std::span<const float> left = own; const Part& part : parts) {
      state_.write(*part.shard, part.kind, part.piece, left.first(part.piece.region.elements()));
      left = left.subspan(part.piece.region.elements());
    }
  }
  requests.finish();
}

}  // namespace weft
