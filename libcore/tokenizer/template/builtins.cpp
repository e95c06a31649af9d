// Arguments, look-up by name, and the global functions.
#include "tokenizer/template/builtins.hpp"

#include <algorithm>
#include <clocale>
#include <ctime>

#include "base/text.hpp"
#include "tokenizer/template/characters.hpp"

namespace weft::jinja {
namespace {

Value make_range(Run& run, const Value& /*self*/, const Arguments& arguments) {
  const auto [first, second, step] = arguments.bind(1, "", "", "");
  if (second == nullptr) return Value::range(run, 0, first->as_integer(), 1);
  return Value::range(run, first->as_integer(), second->as_integer(), step != nullptr ? step->as_integer() : 1);
}

Value make_dict(Run& run, const Value& /*self*/, const Arguments& arguments) {
  return Value::of_items(run, Kind::kDict, entries_from(run, arguments));
}

Value namespace_of(Run& run, Fields entries) {
  run.hold(entries.capacity() * sizeof(Value));
  return Value::handle(Kind::kNamespace, &(run.new_fields() = std::move(entries)));
}

Value make_namespace(Run& run, const Value& /*self*/, const Arguments& arguments) {
  return namespace_of(run, entries_from(run, arguments));
}

/// The state is the separator, and what the next call gives.
Value next_joint(Run& /*run*/, const Value& state, const Arguments& arguments) {
  arguments.expect_none();
  return std::exchange(state.fields()[1], state.fields()[0]);
}

Value make_joiner(Run& run, const Value& /*self*/, const Arguments& arguments) {
  static constexpr Builtin kJoiner{"joiner", next_joint};
  const auto [separator] = arguments.bind(0, "sep");
  return bound_function(run, kJoiner,
                        namespace_of(run, {separator != nullptr ? *separator : Value::view(", "), Value::view("")}));
}

Value raise_exception(Run& run, const Value& /*self*/, const Arguments& arguments) {
  constexpr int64_t kLongestQuote = 500;
  const Value message = str_of(run, arguments.only("message"));
  std::string quote(message.as_text().substr(0, offset_of_character(run, message.as_text(), kLongestQuote)));
  std::ranges::replace_if(quote, [](unsigned char byte) { return byte < ' ' || byte == 0x7F; }, ' ');
  fault("the template says \"{}\"; change the chat to suit it", quote);
}

Value strftime_now(Run& run, const Value& /*self*/, const Arguments& arguments) {
  namespace chrono = std::chrono;
  const std::string_view format = arguments.only("format").as_text();
  const chrono::sys_days day(run.today);
  const std::time_t seconds = chrono::seconds(day.time_since_epoch()).count();
  std::tm time{};
  gmtime_r(&seconds, &time);
  static const locale_t kPlainLocale = newlocale(LC_ALL_MASK, "C", nullptr);
  std::string text;
  for (size_t at = 0; at < format.size();) {
    const size_t letter = format[at] == '%' ? format.find_first_not_of("-_^#0123456789", at + 1) : at;
    const std::string field(format.substr(at, letter == kNowhere ? kNowhere : letter + 1 - at));
    at += field.size();
    run.spend(field.size() * 4);
    // Python's time has microseconds, and no zone.
    if (field == "%z" || field == "%Z") continue;
    std::array<char, 64> buffer{};
    const size_t size = strftime_l(buffer.data(), buffer.size(), field.c_str(), &time, kPlainLocale);
    append(run, text, field == "%f" ? "000000" : std::string_view(buffer.data(), size));
  }
  return Value::string(run, std::move(text));
}

}  // namespace

void Arguments::bind_into(std::span<const Value*> bound, std::span<const std::string_view> parameters,
                          size_t required) const {
  const size_t count = positional().size();
  if (count > bound.size()) fault("{} arguments are given where {} fit; remove some", count, bound.size());
  for (size_t at = 0; at < count; ++at) bound[at] = &values[at];
  for (size_t at = 0; at < names.size(); ++at) {
    const size_t slot = std::ranges::find(parameters, names[at]) - parameters.begin();
    if (slot == bound.size() || bound[slot] != nullptr) {
      fault("the argument '{}' is unknown or given twice; remove it", excerpt(names[at]));
    }
    bound[slot] = &values[count + at];
  }
  for (size_t at = 0; at < required; ++at) {
    if (bound[at] == nullptr) fault("argument {} is missing; give it", at + 1);
  }
}

const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name) {
  const auto found = std::ranges::find(table, name, &Builtin::name);
  return found == table.end() ? nullptr : &*found;
}

const Builtin* filter_named(std::string_view name) {
  const Builtin* filter = find_builtin(scalar_filters(), name);
  return filter != nullptr ? filter : find_builtin(sequence_filters(), name);
}

const Builtin* global_named(std::string_view name) {
  static constexpr auto kGlobals = std::to_array<Builtin>({{"range", make_range},
                                                           {"dict", make_dict},
                                                           {"namespace", make_namespace},
                                                           {"joiner", make_joiner},
                                                           {"raise_exception", raise_exception},
                                                           {"strftime_now", strftime_now}});
  return find_builtin(kGlobals, name);
}

std::string unknown_builtin(bool is_test, std::string_view name) {
  return fmt::format("weft has no {} '{}'; use one that docs/chat-templates.md lists", is_test ? "test" : "filter",
                     excerpt(name));
}

Value bound_function(Run& run, const Builtin& builtin, const Value& self) {
  return Value::handle(Kind::kFunction, &builtin, 0, Value::of_items(run, Kind::kTuple, {self}).owner());
}

std::vector<Value> entries_from(Run& run, const Arguments& arguments) {
  const auto [source] = Arguments{arguments.positional(), {}}.bind(0, "");
  std::vector<Value> entries;
  entries.reserve(2 * arguments.names.size());
  if (source != nullptr) {
    if (source->is(Kind::kUndefined)) source->unfit("a dict");
    for (const Value& item :
         vector_of(run, source->is(Kind::kDict) ? view_of_dict(run, *source, Kind::kItems) : *source)) {
      const Value pair = items_of(run, item);
      if (pair.size() != 2) item.unfit("a pair of a key and a value");
      put(run, entries, pair.item(0), pair.item(1));
    }
  }
  for (size_t at = 0; at < arguments.names.size(); ++at) {
    put(run, entries, Value::string(run, std::string(arguments.names[at])), arguments.named()[at]);
  }
  return entries;
}

}  // namespace weft::jinja
