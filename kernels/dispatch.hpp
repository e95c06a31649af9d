#pragma once

#include "graph/graph.hpp"
#include "graph/ops/dispatch.hpp"
#include "kernels/support.hpp"

// How both devices' kernels see bounds and rounds.
namespace weft {

/// Rows that are sorted by expert.
struct Bounds {
  explicit Bounds(const Tensor& tensor)
      : slots(tensor.data<int32_t>()), experts(static_cast<int>(tensor.size(1) - 1)) {}
  [[nodiscard]] WEFT_PORTABLE int64_t first_slot() const { return slots[0]; }
  [[nodiscard]] WEFT_PORTABLE int64_t first_row(int expert) const { return slots[expert] - slots[0]; }
  [[nodiscard]] WEFT_PORTABLE int64_t rows(int expert) const { return slots[expert + 1] - slots[expert]; }
  [[nodiscard]] WEFT_PORTABLE int64_t rows() const { return first_row(experts); }
  [[nodiscard]] WEFT_PORTABLE bool has(int32_t slot) const { return slot >= slots[0] && slot < slots[experts]; }

  const int32_t* slots;
  int experts;
};

/// What RoundBounds and LabelArrivals share.
class RoundStart {
 protected:
  RoundStart(const KernelCall& call, int64_t room, double worth)
      : in_(call.inputs[0].data<int32_t>()),
        out_(call.outputs[0].data<int32_t>()),
        first_(call.round * room),
        end_(first_ + room),
        worth_(worth),
        so_far_(worth != 0 ? call.addends[1].data<double>() : nullptr),
        extra_rounds_(worth != 0 ? call.outputs[1].data<double>() : nullptr) {}

  WEFT_PORTABLE void count(bool has_rows) const {
    if (extra_rounds_ != nullptr)
      *extra_rounds_ = (so_far_ != nullptr ? *so_far_ : 0) + (has_rows && first_ > 0 ? worth_ : 0);
  }

  const int32_t* in_;
  int32_t* out_;
  int64_t first_, end_;

 private:
  double worth_;
  const double* so_far_;
  double* extra_rounds_;
};

/// These two write one element of their first output.
class BoundOfRound : RoundStart {
 public:
  explicit BoundOfRound(const KernelCall& call)
      : RoundStart(call, call.op_as<RoundBounds>().room, call.op_as<RoundBounds>().worth),
        last_(call.outputs[0].type.elements() - 1) {}

  WEFT_PORTABLE void operator()(int64_t at) const {
    out_[at] = static_cast<int32_t>(in_[at] < first_ ? first_ : (in_[at] > end_ ? end_ : in_[at]));
    if (at == last_) count(in_[at] > first_);
  }

 private:
  int64_t last_;
};

class LabelOfArrival : RoundStart {
 public:
  explicit LabelOfArrival(const KernelCall& call)
      : RoundStart(call, call.op_as<LabelArrivals>().room, call.op_as<LabelArrivals>().worth),
        senders_(call.inputs[0].size(0)),
        width_(call.inputs[0].size(1)),
        first_expert_(call.outputs[0].origin[0] * ((width_ - 1) / senders_)) {}

  WEFT_PORTABLE void operator()(int64_t at) const {
    const int64_t own_experts = (width_ - 1) / senders_;
    int64_t label = kNone;
    int64_t left = first_ + at;
    for (int64_t sender = 0; sender < senders_ && left >= 0; ++sender) {
      const int32_t* own = in_ + sender * width_ + first_expert_;
      if (left < own[own_experts] - own[0]) {
        for (label = first_expert_; own[label - first_expert_ + 1] - own[0] <= left;) ++label;
      }
      left -= own[own_experts] - own[0];
    }
    out_[at] = static_cast<int32_t>(label);
    if (at == 0) count(label != kNone);
  }

 private:
  int64_t senders_, width_, first_expert_;
};

}  // namespace weft
