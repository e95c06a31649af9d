// Settles every setting that a job leaves open and that needs no compiled program.
#pragma once

#include "job/job.hpp"
#include "model/model.hpp"
#include "model/policy.hpp"
#include "target/target.hpp"

namespace weft {

inline constexpr int kAsFewAsNeeded = 0;

/// What the launch provides.
struct Resources {
  int ranks = 1;    ///< or, in planning alone, kAsFewAsNeeded
  int threads = 1;  ///< a rank's fair share
  DeviceKind device = DeviceKind::kCpu;
  int64_t memory = 0;           ///< the default of memory.limit; 0 for none
  int64_t host_memory = 0;      ///< what a GPU's rank may keep on its host
  double capability = kHopper;  ///< of a GPU
};

/// memory.limit for a rank's share of a device's memory. The rest is for libraries.
inline int64_t default_limit(int64_t share) { return share / 10 * 9 >> 20 << 20; }

DType precision_of(const Job& job, DeviceKind device);

/// `auto` is the default policy until it is solved.
Policy policy_of(const Job& job);

/// A job with every key filled in, as its folder records it; and what follows from them, in the compiler's terms.
struct ResolvedJob : Job {
  Policy policy = {};
  std::optional<Schedule> written_schedule = {};  ///< the user's own
  Mesh mesh = {};  ///< with its axes whole, as they are before a policy or ZeRO divides them
  Target target = {};
  DType precision = DType::kF32;
  int64_t seq_len = 1;
  int64_t target_len = 0;  ///< of an encoder-decoder, whose seq_len is its source's
  int64_t row_tokens = 1;  ///< both of those, or twice seq_len for a pair
  int64_t norm_group = 1;
  int micro_batch = 1, microbatches = 1;
  int zero = 0, zero_group = 1;
  int64_t memory_limit = INT64_MAX;
};

/// Refuses a job that does not suit the model or the launch. A microbatch that it chooses has at most `most_rows` rows,
/// unless the user's own schedule fixes their number.
ResolvedJob resolve_job(const Job& asked, const ModelSpec& model, const Resources& resources, int64_t most_rows,
                        std::vector<std::string>& notices);

}  // namespace weft
