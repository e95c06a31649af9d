#include "tokenizer/template/loop.hpp"

namespace weft::jinja {
namespace {

Value cycle(Run& /*run*/, const Value& self, const Arguments& arguments) {
  if (arguments.positional().empty()) fault("loop.cycle has no arguments; give some");
  return arguments.values[Loop::of(self).index % arguments.positional().size()];
}

Value changed(Run& run, const Value& self, const Arguments& arguments) {
  Fields*& last = Loop::of(self).last_changed;
  const Value now = Value::of_items(run, Kind::kTuple, {arguments.values.begin(), arguments.values.end()});
  if (last == nullptr) last = &run.new_fields();
  const bool differs = last->empty() || !equal(run, last->front(), now);
  *last = {now};
  return Value::boolean(differs);
}

}  // namespace

Value Loop::start(Run& run, Value items, int64_t recursions) {
  auto* loop = new Loop(run);
  Value value = Value::handle(Kind::kLoop, loop, 0, loop);
  loop->depth = 1 + (items.owner() != nullptr ? items.owner()->depth : 0);
  loop->items_ = std::move(items);
  loop->recursions_ = recursions;
  loop->hold(sizeof(Loop));
  run.spend(8);
  return value;
}

bool Loop::reaches(size_t position) {
  if (!is_filtered) return position < items_.size();
  while (position >= passed_.size() && tried_ < items_.size()) {
    if (!condition) fault("`loop` looks ahead after its loop has ended; read it inside the loop");
    const size_t at = tried_++;
    if (!condition(items_.item(at))) continue;
    hold(sizeof(uint32_t));
    passed_.push_back(static_cast<uint32_t>(at));
  }
  return position < passed_.size();
}

size_t Loop::length() {
  reaches(items_.size());
  return is_filtered ? passed_.size() : items_.size();
}

Value Loop::attribute(std::string_view name) {
  const auto position = static_cast<int64_t>(index);
  if (name == "index0") return Value::integer(position);
  if (name == "index") return Value::integer(position + 1);
  if (name == "first") return Value::boolean(index == 0);
  if (name == "last") return Value::boolean(!reaches(index + 1));
  if (name == "length") return Value::integer(static_cast<int64_t>(length()));
  if (name == "revindex") return Value::integer(static_cast<int64_t>(length()) - position);
  if (name == "revindex0") return Value::integer(static_cast<int64_t>(length()) - position - 1);
  if (name == "previtem") return index > 0 ? item(index - 1) : Value::undefined("loop.previtem");
  if (name == "nextitem") return reaches(index + 1) ? item(index + 1) : Value::undefined("loop.nextitem");
  if (name == "depth") return Value::integer(recursions_ + 1);
  if (name == "depth0") return Value::integer(recursions_);
  return {};
}

std::span<const Builtin> loop_methods() {
  static constexpr auto kMethods = std::to_array<Builtin>({{"cycle", cycle}, {"changed", changed}});
  return kMethods;
}

}  // namespace weft::jinja
