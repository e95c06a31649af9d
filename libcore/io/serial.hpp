// Values as bytes, for other ranks and later launches of the same weft. A struct lists its members in `fields`.
#pragma once

#include <cstring>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "base/error.hpp"
#include "base/file.hpp"

namespace weft {

/// Some of a buffer that it keeps alive. Reading one back copies nothing.
struct SharedBytes {
  std::shared_ptr<const std::string> buffer = {};
  std::string_view view = {};

  SharedBytes() = default;
  explicit SharedBytes(std::string bytes)
      : buffer(std::make_shared<const std::string>(std::move(bytes))), view(*buffer) {}

  /// As an array of a type without padding, which need not be aligned.
  template <class T>
  [[nodiscard]] int64_t count() const {
    return static_cast<int64_t>(view.size() / sizeof(T));
  }
  template <class T>
  [[nodiscard]] T at(int64_t index) const {
    if (index < 0 || index >= count<T>()) fail("there is no element {} among {}", index, count<T>());
    T value{};
    std::memcpy(&value, view.data() + index * sizeof(T), sizeof(T));
    return value;
  }
};

/// Adds to such an array.
template <class T>
void append_element(std::string& array, const T& value) {
  array.append(reinterpret_cast<const char*>(&value), sizeof value);
}

template <class T>
concept Scalar = std::is_arithmetic_v<T> || std::is_enum_v<T>;

template <class T>
concept HasFields = requires(T& value) { T::fields(value); };

class Serializer {
 public:
  explicit Serializer(std::string& out) : out_(out) {}

  void put(Scalar auto value) { append_element(out_, value); }
  void put(const std::string& text) { put_bytes(text); }
  void put(const Path& path) { put_bytes(path.native()); }
  void put(const SharedBytes& bytes) { put_bytes(bytes.view); }
  template <HasFields T>
  void put(const T& value) {
    std::apply([this](const auto&... field) { (this->put(field), ...); }, T::fields(value));
  }
  template <class T>
  void put(const std::optional<T>& value) {
    put(value.has_value());
    if (value) put(*value);
  }
  template <class T>
  void put(const std::vector<T>& items) {
    put(items.size());
    for (const T& item : items) put(item);
  }
  template <class Key, class T>
  void put(const std::map<Key, T>& items) {
    put(items.size());
    for (const auto& [key, item] : items) {
      put(key);
      put(item);
    }
  }

 private:
  void put_bytes(std::string_view bytes) {
    put(bytes.size());
    out_ += bytes;
  }

  std::string& out_;
};

class Deserializer {
 public:
  explicit Deserializer(SharedBytes bytes) : left_(std::move(bytes)) {}

  template <class T>
  T next() {
    T value{};
    get(value);
    return value;
  }

 private:
  void get(Scalar auto& value) { take(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value); }
  void get(std::string& text) { text = take(next<size_t>()); }
  void get(Path& path) { path = take(next<size_t>()); }
  void get(SharedBytes& bytes) {
    bytes.buffer = left_.buffer;
    bytes.view = take(next<size_t>());
  }
  template <HasFields T>
  void get(T& value) {
    std::apply([this](auto&... field) { (this->get(field), ...); }, T::fields(value));
  }
  template <class T>
  void get(std::optional<T>& value) {
    if (next<bool>()) value = next<T>();
  }
  template <class T>
  void get(std::vector<T>& items) {
    const auto count = next<size_t>();
    items.reserve(std::min(count, left_.view.size()));
    while (items.size() < count) items.push_back(next<T>());
  }
  template <class Key, class T>
  void get(std::map<Key, T>& items) {
    for (auto count = next<size_t>(); count > 0; --count) get(items[next<Key>()]);
  }

  std::string_view take(size_t count) {
    if (count > left_.view.size()) fail("a serialized value ends early");
    const std::string_view taken = left_.view.substr(0, count);
    left_.view.remove_prefix(count);
    return taken;
  }

  SharedBytes left_;
};

template <class... Values>
std::string serialized(const Values&... values) {
  std::string bytes;
  (Serializer(bytes).put(values), ...);
  return bytes;
}

template <class T>
T deserialized(std::string bytes) {
  return Deserializer(SharedBytes(std::move(bytes))).next<T>();
}

}  // namespace weft
