#pragma once

#include "graph/ops/einsum.hpp"
#include "graph/ops/window.hpp"

// What latent attention needs beside plain attention's ops.
namespace weft {

/// (x, table, positions) -> as Rope, but only of as many channels as the table has, from `first` on.
struct PartialRope final : NamedOp<PartialRope> {
  static constexpr std::string_view kName = "partial_rope";
  int64_t first;
  bool is_interleaved;  ///< pairs are neighbours, and not half of those channels apart
  bool inverse;

  PartialRope(int64_t channel, bool interleaved, bool rotate_back = false)
      : first(channel), is_interleaved(interleaved), inverse(rotate_back) {}
  [[nodiscard]] std::string attributes() const override {
    return fmt::format("from {}{}{}", first, is_interleaved ? ", interleaved" : "", inverse ? ", inverse" : "");
  }
  [[nodiscard]] Signature signature(const Types& inputs) const override {
    const std::string own = any_factors(inputs.at(0).rank() - 1) + "z";
    return {{own, "yx", "ab"}, {own}, {inputs[0].dtype}, "xyz"};
  }
  void differentiate(Gradient& gradient) const override {
    gradient.give(0, gradient.emit(PartialRope(first, is_interleaved, !inverse),
                                   {gradient.incoming(), gradient.input(1), gradient.input(2)}));
  }
};

/// (own [batch, seq, heads, any], shared [batch, seq, any]) -> heads of `width` channels: the first `kept` of their
/// own, the shared ones, and zeros.
struct JoinKeys final : NamedOp<JoinKeys> {
  static constexpr std::string_view kName = "join_keys";
  int64_t kept, width;

  JoinKeys(int64_t own_channels, int64_t channels) : kept(own_channels), width(channels) {}
  [[nodiscard]] Signature signature(const Types& inputs) const override {
    return {{"abcy", "abx"}, {"abcz"}, {inputs.at(0).dtype}, "xyz", {{'z', width}}};
  }
  void differentiate(Gradient& gradient) const override {
    const auto channels = [&](int input) { return gradient.type(gradient.input(input)).shape.back(); };
    const ValueId of_kept = gradient.emit(Window(3, 0, kept), {gradient.incoming()});
    gradient.give(0, gradient.emit(Window(3, 0, channels(0)), {of_kept}));
    const ValueId by_head = gradient.emit(Window(3, kept, channels(1)), {gradient.incoming()});
    gradient.give(1, gradient.emit(Einsum({"abcz"}, "abz"), {by_head}));
  }
};

}  // namespace weft
