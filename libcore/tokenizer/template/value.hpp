// Python's values. They point into the caller's JSON and the template's source, and share what they own.
#pragma once

#include <span>
#include <string_view>
#include <utility>

#include "tokenizer/template/run.hpp"

namespace weft::jinja {

/// The kinds from kList to kGenerator have items by position.
enum class Kind : uint8_t {
  kUndefined,
  kNone,
  kBoolean,
  kInteger,
  kReal,
  kString,
  kList,
  kTuple,
  kRange,
  kKeys,
  kValues,
  kItems,
  kGenerator,
  kDict,
  kNamespace,
  kLoop,
  kMacro,
  kFunction
};

/// Bytes that a generation block, or the iteration for a message, wrote. A text's marks are in the order of their ends.
struct Mark {
  bool is_generation = false;
  size_t index = 0;  ///< of the message, or among the generation blocks that have run
  size_t first = 0, end = 0;
};

/// What values share. The count is not atomic: no object leaves its run.
struct Object {
  explicit Object(Run& its_run) : run(its_run) {}
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;
  virtual ~Object() { run.release(held); }
  void hold(size_t bytes) {
    held += bytes;
    run.hold(bytes);
  }

  Run& run;
  size_t held = 0;
  uint32_t references = 0;
  int depth = 0;  ///< bounds the recursion of destructors
};

struct Range : Object {
  using Object::Object;
  int64_t start = 0, stop = 0, step = 1;
};

class Value {
 public:
  Value() = default;
  Value(const Value& other) : plain_(other.plain_), owner_(other.owner_) {
    if (owner_ != nullptr) ++owner_->references;
  }
  Value(Value&& other) noexcept : plain_(other.plain_), owner_(std::exchange(other.owner_, nullptr)) {}
  Value& operator=(Value other) noexcept {
    plain_ = other.plain_;
    std::swap(owner_, other.owner_);
    return *this;
  }
  ~Value() {
    if (owner_ != nullptr) let_go();
  }

  /// `name` is for messages, and outlives the value.
  static Value undefined(std::string_view name) { return {Kind::kUndefined, name.data(), name.size()}; }
  static Value none() { return {Kind::kNone, nullptr, 0}; }
  static Value boolean(bool truth);
  static Value integer(int64_t number);
  static Value real(double number);
  /// `text` outlives the value.
  static Value view(std::string_view text) { return {Kind::kString, text.data(), text.size()}; }
  static Value string(Run& run, std::string text, std::vector<Mark> marks = {});
  /// A dict's items are its keys, which differ, and its values in turn.
  static Value of_items(Run& run, Kind kind, std::vector<Value> items);
  static Value range(Run& run, int64_t start, int64_t stop, int64_t step);
  static Value of_json(const Json& json);
  /// A namespace, loop, macro or function.
  static Value handle(Kind kind, const void* target, size_t number = 0, Object* owner = nullptr) {
    return {kind, target, number, owner};
  }
  /// Both are strings, or both lists or tuples. Growing one piece by piece takes linear time.
  static Value joined(Run& run, const Value& left, const Value& right);

  [[nodiscard]] Kind kind() const { return plain_.kind; }
  [[nodiscard]] bool is(Kind kind) const { return plain_.kind == kind; }
  [[nodiscard]] bool is_whole() const { return is(Kind::kBoolean) || is(Kind::kInteger); }
  [[nodiscard]] bool is_number() const { return is_whole() || is(Kind::kReal); }
  [[nodiscard]] bool is_list_or_tuple() const { return is(Kind::kList) || is(Kind::kTuple); }
  [[nodiscard]] bool has_items() const { return kind() >= Kind::kList && kind() <= Kind::kGenerator; }
  /// An integer of the input from 2^63 up. It can be written and compared.
  [[nodiscard]] bool is_huge() const { return plain_.is_huge; }
  /// A string from `safe` or `escape`, which escapes what is added to it.
  [[nodiscard]] bool is_markup() const { return plain_.is_markup; }
  [[nodiscard]] Value with_markup(bool is_markup) const;
  [[nodiscard]] bool truth() const;

  /// These refuse another kind.
  [[nodiscard]] int64_t as_integer() const;
  [[nodiscard]] long double as_exact() const;
  [[nodiscard]] double as_real() const { return static_cast<double>(as_exact()); }
  [[nodiscard]] std::string_view as_text() const {
    if (!is(Kind::kString)) unfit("a string");
    return {target<char>(), size()};
  }
  [[noreturn]] void unfit(std::string_view wanted) const;
  [[nodiscard]] std::string_view type_name() const;

  /// Bytes, items or a dict's entries.
  [[nodiscard]] size_t size() const { return plain_.size; }
  [[nodiscard]] Value item(size_t index) const;
  [[nodiscard]] Value key(size_t index) const;
  [[nodiscard]] Value entry(size_t index) const;
  /// Shares the storage of a string, list or tuple.
  [[nodiscard]] Value part(size_t first, size_t count) const;
  [[nodiscard]] Value part(std::string_view inner) const { return part(inner.data() - target<char>(), inner.size()); }
  /// Up to `most` of a generator's items, which it will not give again.
  [[nodiscard]] Value take(size_t most) const;
  [[nodiscard]] std::span<const Mark> marks() const;
  /// The position of a dict's key, or size().
  [[nodiscard]] size_t find_text(Run& run, std::string_view name) const;
  /// The object of the caller's that this is, if any.
  [[nodiscard]] const Json* json_object() const { return is(Kind::kDict) && plain_.is_json ? target<Json>() : nullptr; }

  template <class Target>
  [[nodiscard]] const Target* target() const {
    return static_cast<const Target*>(plain_.target);
  }
  [[nodiscard]] Fields& fields() const { return *const_cast<Fields*>(target<Fields>()); }
  [[nodiscard]] Object* owner() const { return owner_; }

 private:
  Value(Kind kind, const void* target, size_t size, Object* owner = nullptr) : owner_(owner) {
    plain_.kind = kind;
    plain_.size = static_cast<uint32_t>(size);
    plain_.target = target;
    if (owner != nullptr) ++owner->references;
  }
  void let_go() noexcept;
  static Value joined_strings(Run& run, const Value& left, const Value& right);

  struct Plain {
    Kind kind = Kind::kUndefined;
    bool is_json = false, is_markup = false, is_huge = false;
    uint32_t size = 0;
    union {
      const void* target = nullptr;
      int64_t integer;
      double real;
    };
  };
  Plain plain_;
  Object* owner_ = nullptr;
};

/// A bound method keeps its object here too.
struct Items : Object {
  using Object::Object;
  std::vector<Value> values;  ///< never moves, as values point into it
  size_t taken = 0;           ///< from a generator
};

}  // namespace weft::jinja
