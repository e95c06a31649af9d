#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/file.hpp"
#include "base/setting.hpp"

namespace weft {

inline constexpr int64_t kMostConfigBytes = int64_t{16} << 20;
inline constexpr int64_t kMostLayerFileBytes = int64_t{1} << 20;
inline constexpr const char* kLayerFileName = "model.toml";
/// After a family's prefix, in `architectures`.
inline constexpr const char* kClassifierSuffix = "ForSequenceClassification";
inline constexpr const char* kImageClassifierSuffix = "ForImageClassification";
inline constexpr const char* kPreprocessorName = "preprocessor_config.json";
inline constexpr int64_t kMostBlocks = 4096;
inline constexpr int64_t kMostExperts = 1 << 14;
inline constexpr int64_t kLargestConfigSize = int64_t{1} << 24;

/// The files beside a model's config and weights that weft reads, and that an export carries.
inline constexpr std::array kCompanionNames{"tokenizer.json",
                                            "tokenizer_config.json",
                                            "special_tokens_map.json",
                                            "added_tokens.json",
                                            "vocab.json",
                                            "merges.txt",
                                            "vocab.txt",
                                            "tokenizer.model",
                                            "chat_template.jinja",
                                            "chat_template.json",
                                            "generation_config.json",
                                            kPreprocessorName};

/// A Hugging Face config.json, or an object inside one. A null value counts as absent. Every getter refuses a value of
/// the wrong type or range, with its file, line and key.
class Config {
 public:
  Config(std::string text, std::string file);
  /// A folder's config.json or else its model.toml, or a layer file. That is wrapped in JSON, with its name as `file`
  /// and its content as `text`, so that a run stores either alike.
  static Config read(const Path& model);
  [[nodiscard]] bool is_layer_file() const;
  [[nodiscard]] std::string words(const std::string& key) const;

  [[nodiscard]] const std::string& text() const { return source_->text; }
  [[nodiscard]] bool has(const std::string& key) const;
  /// For the few keys whose null is not their default.
  [[nodiscard]] bool is_null(const std::string& key) const;
  [[nodiscard]] bool lists(const std::string& key, const std::string& item) const;
  /// A list of whole numbers.
  [[nodiscard]] std::vector<int64_t> integers(const std::string& key) const;
  [[nodiscard]] bool is_list(const std::string& key) const;
  [[nodiscard]] bool is_object(const std::string& key) const;
  /// How many keys an object has.
  [[nodiscard]] int64_t keys() const;
  [[nodiscard]] bool is_classifier() const;
  /// Transformers takes the common name of a size too, and lets it win.
  [[nodiscard]] std::string spelling(const char* own, const char* common) const { return has(common) ? common : own; }
  /// A classifier's names for its labels; empty if it has only Transformers' own, such as LABEL_0.
  [[nodiscard]] std::vector<std::string> label_names() const;
  /// This config as that of a classifier. Without `names`, it keeps its own if their number stays.
  [[nodiscard]] Config as_classifier(const std::string& architecture, int64_t labels,
                                     const std::vector<std::string>& names = {}) const;

  [[nodiscard]] int64_t integer(const std::string& key, int64_t fallback, int64_t least, int64_t most) const;
  [[nodiscard]] int64_t size(const std::string& key, int64_t fallback) const {
    return integer(key, fallback, 1, kLargestConfigSize);
  }
  [[nodiscard]] double number(const std::string& key, double fallback, double least, double most) const;
  [[nodiscard]] double probability(const std::string& key, double fallback) const {
    return number(key, fallback, 0, 1);
  }
  /// Required, unless there is a fallback.
  [[nodiscard]] double positive(const std::string& key, std::optional<double> fallback = std::nullopt) const;
  /// A list of exactly `count` positive numbers.
  [[nodiscard]] std::vector<double> positives(const std::string& key, int64_t count) const;
  /// A list of exactly `count` numbers, or one that stands for all.
  [[nodiscard]] std::vector<double> numbers(const std::string& key, int64_t count) const;
  [[nodiscard]] bool flag(const std::string& key, bool fallback) const;
  /// Returns the index of its value in `choices`; the first is the default.
  [[nodiscard]] size_t choice(const std::string& key, const std::vector<std::string>& choices) const;
  /// The same for each element of a list.
  [[nodiscard]] std::vector<size_t> choices(const std::string& key, const std::vector<std::string>& words) const;
  [[nodiscard]] std::optional<Config> object(const std::string& key) const;

  /// Refuses a value that changes the mathematics: any but those that `supported` lists as JSON, or none at all.
  void allow_only(const std::string& key, const std::vector<std::string>& supported = {}) const;
  /// The same for each element of a list.
  void allow_only_items(const std::string& key, const std::vector<std::string>& supported) const;

  /// Refuses an object's other keys.
  void allow_only_keys(const std::string& key, const std::vector<std::string>& known) const;
  /// Throws "file:line: key = value <complaint>".
  [[noreturn]] void reject(const std::string& key, const std::string& complaint) const;

 private:
  struct Source {
    std::string text;
    std::string file;
    std::shared_ptr<const nlohmann::json> root;
  };

  [[nodiscard]] Setting at(const std::string& key) const;

  std::shared_ptr<const Source> source_;
  const nlohmann::json* object_;
  std::string prefix_;
  size_t start_ = 0;  ///< where this object's keys begin in the text
};

/// Where a model's weights and tokenizer are: the folder itself, or a layer file's.
Path model_folder(const Path& model);

}  // namespace weft
