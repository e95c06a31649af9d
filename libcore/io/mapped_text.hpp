#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "io/held_file.hpp"

namespace weft {

inline constexpr int64_t kMostUnpackedBytes = int64_t{2} << 30;

/// A user's text file, plain, gzip or zstd, normalised as by normalize_text. A clean one is mapped, so a node's ranks
/// share it.
class MappedText {
 public:
  MappedText(const Path& path, std::string_view role);

  /// For the start of a run.
  [[nodiscard]] std::string_view text() const { return normalized_ ? std::string_view(*normalized_) : mapped_; }
  /// Some of that, for later, when the file may have been cut short.
  [[nodiscard]] std::string read(int64_t offset, int64_t bytes) const;
  [[nodiscard]] const std::string& name() const { return name_; }

 private:
  std::string name_;
  std::unique_ptr<void, std::function<void(void*)>> mapping_;
  std::string_view mapped_;
  std::optional<std::string> normalized_;
  std::optional<HeldFile> file_;  ///< unless it is normalised
};

}  // namespace weft
