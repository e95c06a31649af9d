// Jinja's rules of scope, applied once when the template is parsed.
#include "tokenizer/template/syntax.hpp"

namespace weft::jinja {
namespace {

std::optional<Slot> outer_slot(const Scope& scope, std::string_view name) {
  for (const Scope* outer = scope.outer; outer != nullptr; outer = outer->outer) {
    if (const auto found = outer->names.find(name); found != outer->names.end()) return found->second.slot;
  }
  return std::nullopt;
}

Slot input_slot(Program& program, std::string_view name) {
  const auto [found, is_new] = program.inputs.try_emplace(name, program.inputs.size());
  if (is_new) {
    const Builtin* global = global_named(name);
    program.input_defaults.push_back(global != nullptr ? Value::handle(Kind::kFunction, global) : Value());
  }
  return {0, found->second};
}

}  // namespace

void assign_slots(Program& program) {
  for (Scope& scope : program.scopes) {
    for (auto& [name, use] : scope.names) {
      std::optional<Slot> source = outer_slot(scope, name);
      if (!source && !use.is_parameter && !use.starts_undefined) source = input_slot(program, name);
      use.slot = use.is_parameter || use.is_assigned ? Slot{scope.level, scope.frame->slots++} : *source;
      if (use.is_assigned && !use.is_parameter) scope.starts.push_back({use.slot.index, source});
    }
  }
}

}  // namespace weft::jinja
