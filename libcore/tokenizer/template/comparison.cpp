#include <algorithm>

#include "tokenizer/template/characters.hpp"
#include "tokenizer/template/operations.hpp"

namespace weft::jinja {
namespace {

bool contains(Run& run, const Value& container, const Value& sought) {
  if (container.is(Kind::kString)) return find_first(run, container.as_text(), sought.as_text()) != kNowhere;
  if (container.is(Kind::kDict)) return find_key(run, container, sought) < container.size();
  if (container.is(Kind::kGenerator)) {
    for (Value next = container.take(1); next.size() > 0; next = container.take(1)) {
      if (equal(run, next.item(0), sought)) return true;
    }
    return false;
  }
  const Value items = items_of(run, container);
  for (size_t at = 0; at < items.size(); ++at) {
    if (equal(run, items.item(at), sought)) return true;
  }
  return false;
}

/// Of two containers of one kind and size.
bool equal_contents(Run& run, const Value& left, const Value& right) {
  const Level level = run.inside_value();
  for (size_t at = 0; at < left.size(); ++at) {
    if (left.is(Kind::kDict)) {
      const size_t found = find_key(run, right, left.key(at));
      if (found == right.size() || !equal(run, left.entry(at), right.entry(found))) return false;
    } else if (left.is(Kind::kKeys) || left.is(Kind::kItems)) {
      if (!contains(run, right, left.item(at))) return false;
    } else if (!equal(run, left.item(at), right.item(at))) {
      return false;
    }
  }
  return true;
}

}  // namespace

bool equal(Run& run, const Value& left, const Value& right) {
  run.spend(1);
  if (left.is_number() && right.is_number()) return left.as_exact() == right.as_exact();
  if (left.kind() != right.kind()) return false;
  if (left.kind() <= Kind::kNone) return true;
  if (left.size() != right.size()) return false;
  if (left.is(Kind::kString)) {
    run.spend(left.size() / kBytesPerStep);
    return left.as_text() == right.as_text();
  }
  if (left.target<void>() == right.target<void>() && left.owner() == right.owner()) return true;
  if (left.is(Kind::kValues) || left.is(Kind::kGenerator) || left.kind() > Kind::kDict) return false;
  return equal_contents(run, left, right);
}

std::partial_ordering order(Run& run, const Value& left, const Value& right) {
  run.spend(1);
  if (left.is_number()) return left.as_exact() <=> right.as_exact();
  if (left.is(Kind::kString)) {
    run.spend_on_bytes(std::min(left.size(), right.size()));
    return left.as_text() <=> right.as_text();
  }
  if (!left.is_list_or_tuple()) left.unfit("a value that can be ordered");
  if (left.kind() != right.kind()) right.unfit(fmt::format("a {}", left.type_name()));
  const Level level = run.inside_value();
  for (size_t at = 0; at < std::min(left.size(), right.size()); ++at) {
    if (!equal(run, left.item(at), right.item(at))) return order(run, left.item(at), right.item(at));
  }
  return left.size() <=> right.size();
}

bool holds(Run& run, Operator comparison, const Value& left, const Value& right) {
  switch (comparison) {
    case Operator::kEqual: return equal(run, left, right);
    case Operator::kUnequal: return !equal(run, left, right);
    case Operator::kLess: return std::is_lt(order(run, left, right));
    case Operator::kAtMost: return std::is_lteq(order(run, left, right));
    case Operator::kGreater: return std::is_gt(order(run, left, right));
    case Operator::kAtLeast: return std::is_gteq(order(run, left, right));
    default: return contains(run, right, left) == (comparison == Operator::kIn);
  }
}

void check_hashable(Run& run, const Value& key) {
  if (key.is(Kind::kList) || key.is(Kind::kDict)) key.unfit("a value that can be a key");
  if (!key.is(Kind::kTuple)) return;
  run.spend(key.size());
  for (size_t at = 0; at < key.size(); ++at) check_hashable(run, key.item(at));
}

size_t find_key(Run& run, const Value& dict, const Value& key) {
  if (key.is(Kind::kString)) return dict.find_text(run, key.as_text());
  check_hashable(run, key);
  size_t at = 0;
  while (at < dict.size() && !equal(run, dict.key(at), key)) ++at;
  return at;
}

void put(Run& run, std::vector<Value>& entries, const Value& key, Value value) {
  check_hashable(run, key);
  size_t at = 0;
  while (at < entries.size() && !equal(run, entries[at], key)) at += 2;
  if (at == entries.size()) entries.resize(at + 2, key);
  entries[at + 1] = std::move(value);
}

}  // namespace weft::jinja
