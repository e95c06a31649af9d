// The settings that are one of a few words.
#pragma once

#include <cstdint>

#include "base/words.hpp"

namespace weft {

enum class Precision : uint8_t { kAuto, kF32, kBF16, kFP8 };
inline Words words_of(Precision /*any*/) { return {"auto", "fp32", "bf16", "fp8"}; }

enum class DeviceChoice : uint8_t { kAuto, kCpu, kCuda };
inline Words words_of(DeviceChoice /*any*/) { return {"auto", "cpu", "cuda"}; }

enum class ChatStyle : uint8_t { kAuto, kChatMl, kLlama3 };
inline Words words_of(ChatStyle /*any*/) { return {"auto", "chatml", "llama3"}; }

enum class Init : uint8_t { kFull, kWeights };
inline Words words_of(Init /*any*/) { return {"full", "weights"}; }

enum class RateSchedule : uint8_t { kConstant, kLinear, kCosine, kWsd };
inline Words words_of(RateSchedule /*any*/) { return {"constant", "linear", "cosine", "wsd"}; }

enum class Partition : uint8_t { kCompute, kUniform, kBalanced, kCustomized, kExplicit, kGraph, kGraphBalanced };
inline Words words_of(Partition /*any*/) {
  return {"compute", "uniform", "balanced", "customized", "explicit", "graph", "graph-balanced"};
}

enum class PolicyChoice : uint8_t { kDefault, kAuto };
inline Words words_of(PolicyChoice /*any*/) { return {"default", "auto"}; }

enum class Recompute : uint8_t { kNone, kSelective, kFull, kAuto };
inline Words words_of(Recompute /*any*/) { return {"none", "selective", "full", "auto"}; }

enum class OffloadChoice : uint8_t { kNone, kOptimizer, kAll, kAuto };
inline Words words_of(OffloadChoice /*any*/) { return {"none", "optimizer", "all", "auto"}; }

enum class Augmentation : uint8_t { kNone, kFlip, kCrop, kCropAndFlip };
inline Words words_of(Augmentation /*any*/) { return {"none", "flip", "crop", "crop-flip"}; }

}  // namespace weft
