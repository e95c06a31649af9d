#pragma once

#include <functional>
#include <string_view>

#include "transport/world.hpp"

namespace weft {

/// The ranks of a node that must see the same files: those with the same mounts, user, working folder and `paths`.
/// They share the work of looking at them. All but the accessors are collective over the world.
class FileView {
 public:
  FileView(const World& world, std::string_view paths);

  [[nodiscard]] bool has_root() const { return has_root_; }
  /// Its first rank does the work, and all get the result.
  [[nodiscard]] std::string once(const std::function<std::string()>& work) const;
  /// Its ranks take turns at work(0) to work(count - 1), and all get every result.
  [[nodiscard]] std::vector<int64_t> shared(size_t count, const std::function<int64_t(size_t)>& work) const;

 private:
  const World& world_;
  std::vector<size_t> members_;  ///< by their ranks on the node
  size_t own_place_ = 0;         ///< among those
  bool has_root_ = false;
};

}  // namespace weft
