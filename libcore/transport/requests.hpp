// Requests between ranks that do not know beforehand who will ask them.
#pragma once

#include <functional>
#include <span>

#include "transport/world.hpp"

namespace weft {

/// Answers a request. The answer must stay valid until the next call. It must not throw.
using Serve = std::function<std::span<const float>(std::span<const int32_t> request)>;

/// One round of them, which all ranks begin together and end with `finish`. A rank has one request under way at a time,
/// so its memory does not grow with the number of ranks. Some other collective must part a round from the next.
class Requests {
 public:
  Requests(const World& world, Serve serve) : world_(world), serve_(std::move(serve)) {}

  /// Serves others until the answer, which has just that size, is there.
  void ask(int rank, std::span<const int32_t> request, std::span<float> answer);
  /// Serves others until no rank has more to ask.
  void finish();

 private:
  void serve_one();

  const World& world_;
  Serve serve_;
  std::vector<int32_t> arrived_;
};

}  // namespace weft
