// A model that is small enough to read whole, and its text before and after a pass.
#pragma once

#include "compile/compile.hpp"
#include "job/read.hpp"
#include "model/layer_builder.hpp"
#include "tests/support.hpp"

namespace weft::test {

/// The embedding, the MLP x + down(gelu(up(x))), and the head.
ModelSpec toy_model();

/// One block of a Qwen3, for the passes that work on attention.
ModelSpec one_block_model();

enum class Show : uint8_t { kNames, kTypes };

/// A job of such a model, with microbatches of one row of 4 tokens.
class Toy {
 public:
  explicit Toy(int ranks = 1, FlagValues flags = {}, const ModelSpec& model = toy_model(),
               DeviceKind device = DeviceKind::kCpu);

  /// Runs the passes up to and with that one, and gives the lines of the result that match the regular expression.
  std::string after(std::string_view pass, const std::string& lines, Show show = Show::kNames);

  Compilation compilation;
};

}  // namespace weft::test
