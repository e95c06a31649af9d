#pragma once

#include <functional>
#include <vector>

namespace weft {

/// A container's size, in the type that indexes layers, nodes, buffers and ranks.
template <class Container>
int count_of(const Container& container) {
  return static_cast<int>(container.size());
}

/// What a function, or a member, gives for each of the items. It takes them in order.
template <class Container, class Transform>
auto transformed(const Container& items, const Transform& transform) {
  std::vector<std::decay_t<decltype(std::invoke(transform, *items.begin()))>> results;
  results.reserve(items.size());
  for (const auto& item : items) results.push_back(std::invoke(transform, item));
  return results;
}

}  // namespace weft
