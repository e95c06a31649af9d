// The variable `loop`.
#pragma once

#include "tokenizer/template/builtins.hpp"

namespace weft::jinja {

/// As in Jinja, an item meets the loop's condition only when it is needed, so the body can change what passes.
class Loop : public Object {
 public:
  static Value start(Run& run, Value items, int64_t recursions);
  static Loop& of(const Value& value) { return *static_cast<Loop*>(value.owner()); }

  /// Whether that many items, and one more, pass.
  bool reaches(size_t position);
  [[nodiscard]] Value item(size_t position) const { return items_.item(is_filtered ? passed_[position] : position); }
  size_t length();
  Value attribute(std::string_view name);

  size_t index = 0;
  bool is_filtered = false;
  /// These two refer to the statement that is running, and are empty after it.
  std::function<bool(const Value&)> condition;
  std::function<Value(const Value&)> recurse;
  Fields* last_changed = nullptr;

 private:
  using Object::Object;

  Value items_;
  int64_t recursions_ = 0;
  size_t tried_ = 0;
  std::vector<uint32_t> passed_;
};

}  // namespace weft::jinja
