#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "io/held_file.hpp"

namespace weft {

inline constexpr int64_t kMostUnpackedBytes = int64_t{2} << 30;

/// How a text lies in its file.
struct StoredText {
  FileSample sample;
  int64_t bytes = 0;      ///< of the text
  bool is_clean = false;  ///< whether the file is that very text

  static auto fields(auto& self) { return std::tie(self.sample, self.bytes, self.is_clean); }
};

/// A user's text file, as TextStream gives it. A clean one is mapped.
class MappedText {
 public:
  MappedText(const Path& path, std::string_view role);

  [[nodiscard]] std::string_view text() const { return normalized_ ? std::string_view(*normalized_) : mapped_; }
  [[nodiscard]] StoredText stored() const { return {sample_, std::ssize(text()), !normalized_}; }
  [[nodiscard]] const std::string& name() const { return name_; }

 private:
  std::string name_;
  std::unique_ptr<void, std::function<void(void*)>> mapping_;
  std::string_view mapped_;
  std::optional<std::string> normalized_;
  FileSample sample_;
};

/// The same text during a run, when its file may be cut short. The first read opens it. Threads may read at once.
class HeldText {
 public:
  HeldText(const Path& path, const StoredText& stored)
      : name_(path.string()), stored_(stored), file_(path, stored.sample) {}

  [[nodiscard]] std::string read(int64_t offset, int64_t bytes) const;
  [[nodiscard]] const std::string& name() const { return name_; }

 private:
  std::string name_;
  StoredText stored_;
  HeldFile file_;
  mutable std::mutex mutex_;
  mutable std::optional<MappedText> normalized_;  ///< unless the file is clean
};

}  // namespace weft
