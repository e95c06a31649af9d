#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/order.hpp"
#include "graph/parameter.hpp"
#include "tokenizer/model_tokenizer.hpp"

namespace weft {

/// The checkpoint with the lowest held-out loss so far.
struct BestCheckpoint {
  int64_t step = 0;  ///< 0 for none
  double loss = 0;
  bool is_extra = false;  ///< whether it was saved only for that, and so goes when another is better
  uint64_t held_out = 0;  ///< a checksum of the rows that the loss is on
};

/// A tensor that a run keeps once, outside its checkpoints.
struct BaseTensor {
  std::string name;
  uint64_t checksum = 0;
  bool is_in_by_out = false;
};

/// All that a checkpoint holds besides tensors.
struct RunRecord {
  int64_t step = 0;
  int64_t rows_taken = 0;  ///< by all steps so far; the next step goes on from here, whatever its batch
  int64_t data_rows = 0;
  bool tokens_are_bytes = false;
  std::string config;  ///< the model's config.json
  std::string job;     ///< TOML, with every default filled in
  std::vector<Storage> tensors;
  int64_t steps_skipped = 0;     ///< that made no update
  int64_t nonfinite_streak = 0;  ///< of the last steps
  std::string data_checksum = {};
  CompanionFiles files = {};
  bool is_pretrained = false;  ///< whether the first run started from published weights

  // A file may lack any of the rest.
  std::optional<int64_t> tokens_taken = std::nullopt;
  DataPlace data_place = {};
  int64_t first_step = 0, first_row = 0;  ///< where its length and schedule count from: for a branch, the branch
  uint64_t weights_checksum = 0;          ///< of model.path's weights, if it started from them
  uint64_t rows_checksum = 0;             ///< of some training rows' tokens
  int64_t origin_step = 0;                ///< these two are of the checkpoint that it branched from
  uint64_t origin_checksum = 0;
  int64_t context = 0;   ///< the longest data.seq_len that it has had
  Ids stop_tokens = {};  ///< that its documents and answers ended in
  BestCheckpoint best = {};
  std::vector<BaseTensor> base = {};
  uint64_t adapter_checksum = 0;  ///< of lora.from's weights
};

/// Whether its state is AdamW's two moments, as that of every tensor is in format 1.
bool has_usual_slots(const Storage& tensor);

/// It has only the names of the tensors and of the files.
std::string to_json(const RunRecord& record);
/// Their shapes and contents are left empty.
RunRecord parse_run_record(const std::string& text);

}  // namespace weft
