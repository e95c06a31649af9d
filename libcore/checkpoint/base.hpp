#pragma once

#include "checkpoint/checkpoint.hpp"
#include "checkpoint/model_folder.hpp"
#include "model/adapter.hpp"

// A run's base: the weights that an adapter leaves frozen, and those that DPO compares with. They never change, so the
// run's folder has them once, as a model's folder, and each checkpoint has only their checksums.

namespace weft {

/// Some weights, and a type that holds those of the model itself exactly.
struct WeightSource {
  PieceReader read;
  DType dtype = DType::kF32;
};

/// Writes the graph's base from the source, and lists it in the record. It does nothing for a graph without one.
void write_base(const Path& run, const Graph& graph, const Adapter& adapter, const WeightSource& source,
                OutputGuard& guard, RunRecord& record);

/// A checkpoint's weights together with its base, if it has one.
class RunWeights {
 public:
  /// Refuses a base that is missing.
  explicit RunWeights(std::shared_ptr<const Checkpoint> checkpoint);

  /// Checks that share of the base's tensors. No earlier checkpoint would do better, so damage is bad input.
  void verify_base(int share = 0, int shares = 1, const std::function<void()>& beat = {}) const;

  /// Where both have a tensor, the first gives the checkpoint's, and the second the base's.
  [[nodiscard]] PieceReader latest() const;
  [[nodiscard]] PieceReader at_start() const;
  /// The latest, as a model without an adapter.
  [[nodiscard]] PieceReader merged() const;
  [[nodiscard]] std::vector<Storage> merged_tensors() const;
  [[nodiscard]] DType base_dtype() const;

 private:
  std::shared_ptr<const Checkpoint> checkpoint_;
  Path folder_;
  SafeTensors base_;
};

}  // namespace weft
