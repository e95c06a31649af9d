#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/file.hpp"
#include "base/tensor_type.hpp"

namespace weft {

/// The format's own limit.
inline constexpr int64_t kMostSafetensorsHeaderBytes = 100'000'000;

struct SafeTensor {
  std::shared_ptr<const File> file;
  std::string dtype_name;
  std::optional<DType> dtype;  ///< absent unless it is a floating-point type that weft reads
  Shape shape;
  int64_t offset = 0;               ///< in the file
  std::vector<SafeTensor> members;  ///< of a stack, which hold its values

  void read(int64_t first, int64_t count, float* out) const;
};

using SafeTensors = std::map<std::string, SafeTensor>;

/// Reads a file's header. Refuses one that is malformed or cut short.
SafeTensors open_safetensors(const Path& path);

/// The tensors of a Hugging Face folder's model.safetensors, or of the files that its index lists.
/// Nothing if the folder has no weights; weights in any other form are refused, rather than replaced by random ones.
std::optional<SafeTensors> open_model_weights(const Path& model);

struct NamedShape {
  std::string name;
  Shape shape;
  bool keeps_fp32 = false;  ///< whatever the file's other tensors are
};

/// Takes a tensor's values, in order, a run at a time.
using ValueSink = std::function<void(std::span<const float>)>;

/// Writes a file atomically. `produce` gives each tensor's values to the sink. A stack is listed as its members.
void write_safetensors(const Path& path, const std::vector<NamedShape>& tensors, DType dtype,
                       const std::function<void(const NamedShape&, const ValueSink&)>& produce,
                       const std::map<std::string, std::string>& metadata = {});

/// One entry of a file's metadata; empty if it has none, or is no safetensors file.
std::string safetensors_metadata(const Path& path, const std::string& key);

}  // namespace weft
