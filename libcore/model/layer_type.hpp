#pragma once

#include <map>
#include <optional>
#include <set>
#include <variant>

#include "base/error.hpp"
#include "model/layer_builder.hpp"

// What a layer type is given when a layer file uses it.

namespace weft {

/// Named sizes, which other sizes may be written in.
using Sizes = std::map<std::string, int64_t>;

/// A mistake whose message already has its file and line.
class LayerFileError : public InputError {
 public:
  using InputError::InputError;
};

/// The keys of one table of a layer file. A getter refuses a value of the wrong kind with its line, and one that is
/// absent unless it has a fallback. A key that no getter asks for is refused afterwards.
class LayerArguments {
 public:
  struct InlineTable {
    std::string json;
  };
  struct Entry {
    int line;
    std::variant<std::monostate, bool, int64_t, double, std::string, InlineTable> value;  ///< nothing for a list
  };

  /// Every run of a repeated layer shares one.
  struct Table {
    std::string file;
    int line;
    std::map<std::string, Entry> entries = {};
  };

  LayerArguments(std::shared_ptr<const Table> table, std::shared_ptr<const Sizes> sizes)
      : table_(std::move(table)), sizes_(std::move(sizes)) {}

  bool has(const std::string& key);
  /// A whole number, or text such as "hidden" or "8 * hidden / 3", which is worked out from the left and must divide.
  int64_t integer(const std::string& key, std::optional<int64_t> fallback, int64_t least, int64_t most);
  int64_t size(const std::string& key, std::optional<int64_t> fallback = std::nullopt) {
    return integer(key, fallback, 1, kLargestConfigSize);
  }
  double number(const std::string& key, std::optional<double> fallback, double least = -1e30, double most = 1e30);
  bool flag(const std::string& key, bool fallback);
  std::string text(const std::string& key, std::optional<std::string> fallback = std::nullopt);
  /// The index of its value in `choices`; the first is the default.
  size_t choice(const std::string& key, const std::vector<std::string>& choices);
  /// An inline table as JSON; `true` is an empty one, and `false` none.
  std::optional<std::string> table(const std::string& key);

  [[nodiscard]] std::string place(const std::string& key = {}) const;
  [[noreturn]] void reject(const std::string& key, const std::string& complaint) const;
  void reject_unasked() const;

 private:
  /// Null if it is absent and need not be there.
  const Entry* find(const std::string& key, bool is_required);
  [[nodiscard]] int64_t evaluate(const std::string& key, const std::string& text) const;

  std::shared_ptr<const Table> table_;
  std::shared_ptr<const Sizes> sizes_;
  std::set<std::string> asked_;
};

/// What a layer file says of its model as a whole.
struct ModelFacts {
  int64_t vocabulary = 0;
  int64_t context = 0;
  Task task;
  float deviation = 0;  ///< of random weights
};

struct LayerCall {
  std::string name;  ///< which its parameters' names start with
  Values inputs;     ///< the previous layer's output, unless the file names others
  LayerArguments& arguments;
  const ModelFacts& model;

  /// The one input, which must be [batch, seq, width].
  [[nodiscard]] ValueId tokens(const LayerBuilder& b) const;
  /// The same, or an image's features.
  [[nodiscard]] ValueId features(const LayerBuilder& b) const;
};

/// Adds a layer's nodes, and returns its output. It may run several times, and must do the same each time.
using LayerType = std::function<ValueId(LayerBuilder&, const LayerCall&)>;

/// The types that work on an image's features.
std::map<std::string, LayerType> image_layer_types();

/// The built-in types, and a program's own.
class LayerTypes {
 public:
  LayerTypes();

  /// Fails if the name is taken.
  void add(const std::string& name, LayerType type);
  [[nodiscard]] const std::map<std::string, LayerType>& by_name() const { return types_; }

 private:
  std::map<std::string, LayerType> types_;
};

}  // namespace weft
