#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "base/setting.hpp"
#include "base/text.hpp"
#include "tokenizer/pattern.hpp"

namespace weft {

using Ids = std::vector<int32_t>;

inline constexpr int64_t kMostTokenIds = 1 << 24;

/// An object of tokenizer.json. A null is absent. A refusal names the part, and the caller adds the file.
struct Part {
  const nlohmann::json* json;
  std::string name;

  [[nodiscard]] bool has(const char* key) const {
    return json->is_object() && json->contains(key) && !json->at(key).is_null();
  }
  [[nodiscard]] Part at(const char* key) const {
    if (!has(key)) refuse("{} has no {}; copy the file again", name.empty() ? "it" : name, key);
    return {&json->at(key), name.empty() ? key : name + "." + key};
  }
  [[nodiscard]] std::vector<Part> items() const {
    expect(json->is_array(), "a list");
    std::vector<Part> all;
    all.reserve(json->size());
    for (const nlohmann::json& item : *json) all.push_back({&item, name});
    return all;
  }
  [[nodiscard]] Setting setting() const {
    return {scalar_of(*json), [this](const std::string& rule) { refuse("{} {}; copy the file again", name, rule); }};
  }
  [[nodiscard]] std::string text() const { return setting().text(); }
  [[nodiscard]] int32_t id() const { return static_cast<int32_t>(setting().integer(0, kMostTokenIds - 1)); }
  [[nodiscard]] std::string text(const char* key, const std::string& fallback) const {
    return has(key) ? at(key).text() : fallback;
  }
  [[nodiscard]] bool flag(const char* key, bool fallback) const {
    return has(key) ? at(key).setting().flag() : fallback;
  }
  [[nodiscard]] std::string type() const { return at("type").text(); }
  [[nodiscard]] Pattern pattern() const {
    const Part own = at("pattern");
    return own.has("String") ? Pattern::literal(own.at("String").text()) : Pattern(own.at("Regex").text());
  }
  /// Itself or, if it is a Sequence, the parts in its `list`.
  [[nodiscard]] std::vector<Part> steps(const char* list) const {
    constexpr size_t kMostSteps = 32;
    if (type() != "Sequence") return {*this};
    std::vector<Part> all;
    for (const Part& item : at(list).items()) {
      for (Part& step : item.steps(list)) all.push_back(std::move(step));
      if (all.size() > kMostSteps) unsupported(fmt::format("with over {} steps", kMostSteps));
    }
    return all;
  }

  void expect(bool holds, const char* what) const {
    if (!holds) refuse("{} must be {}; copy the file again", name, what);
  }
  [[noreturn]] void unsupported(const std::string& what) const {
    refuse("the {} {} is not supported; tokenize with another tool, and give weft the ids", name, excerpt(what));
  }
};

}  // namespace weft
