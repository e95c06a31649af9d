#pragma once

#include "runtime/device.hpp"

namespace weft {

/// The keys and values of the tokens that a model has seen so far, for each of its attentions.
struct KeyValueCache {
  struct Layer {
    std::vector<float> keys, values;  ///< [token, key head, channel]
  };
  std::vector<Layer> layers;
  int64_t tokens = 0;

  /// Of the attentions in the program that is being prepared.
  size_t prepared = 0;
};

/// A CPU whose attention also sees the cache, and adds a row's live tokens to it. It is for fp32 programs of one row.
/// The caller counts those tokens after each run, and sets `prepared` to 0 before each executor is made.
std::unique_ptr<Device> make_caching_cpu(int threads, KeyValueCache& cache);

}  // namespace weft
