#include "compile/compile.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "program/print.hpp"
#include "program/verify.hpp"

namespace weft {
namespace {

// These give every pass and verifier one signature.
template <Graph (*Run)(Graph, const Plan&)>
void apply_pass(Compilation& c) {
  c.graph = Run(std::move(c.graph), c.plan);
}
template <Program (*Run)(Program, const Plan&)>
void apply_pass(Compilation& c) {
  c.program = Run(std::move(c.program), c.plan);
}
template <Program (*Run)(Program)>
void apply_pass(Compilation& c) {
  c.program = Run(std::move(c.program));
}
template <void (*Verify)(const Program&)>
void check_program(const Compilation& c) {
  Verify(c.program);
}
void check_graph(const Compilation& c) { verify(c.graph); }

}  // namespace

struct Compilation::Pass {
  std::string_view name;
  void (*run)(Compilation&);
  void (*verify)(const Compilation&) = nullptr;  ///< what holds from here on
  const char* dump = nullptr;                    ///< that is written after it
  bool needs_backward = false;
};

std::span<const Compilation::Pass> Compilation::table() {
  using C = Compilation;
  static constexpr std::array kTable{
      Pass{"build", [](C& /*given*/) {}, check_graph, "1-build"},
      Pass{"place", [](C& c) { c.placement = place(c.graph, c.plan); }, nullptr, "2-plan"},
      Pass{"add_backward", apply_pass<add_backward>, nullptr, "3-differentiate", true},
      Pass{"insert_reshards", [](C& c) { c.graph = insert_reshards(std::move(c.graph), c.plan, c.placement); }, nullptr,
           "4-reshard"},
      Pass{"recompute", apply_pass<recompute>, nullptr, nullptr, true},
      Pass{"fuse", apply_pass<fuse>},
      Pass{"fuse_rotations", apply_pass<fuse_rotations>},
      Pass{"add_relays", apply_pass<add_relays>, nullptr, "5-fuse"},
      Pass{"plan_state",
           [](C& c) {
             if (c.plan.state.empty()) c.plan.state = plan_state(c.graph, c.plan, c.state_options_);
           }},
      Pass{"cut_stages", [](C& c) { c.program = cut_stages(c.graph, c.plan); }, check_program<verify_instructions>,
           "6-cut"},
      Pass{"expand_head", apply_pass<expand_head>},
      Pass{"merge_products", apply_pass<merge_products>},
      Pass{"add_epilogues", apply_pass<add_epilogues>},
      Pass{"expand_experts", apply_pass<expand_experts>},
      Pass{"expand_context", apply_pass<expand_context>, nullptr, "7-expand"},
      Pass{"cut_pieces", apply_pass<cut_pieces>},
      Pass{"overlap_collectives", apply_pass<overlap_collectives>, check_program<verify_overlap>},
      Pass{"quantize_products", apply_pass<quantize_products>},
      Pass{"add_timelines", apply_pass<add_timelines>},
      Pass{"add_moves", apply_pass<add_moves>, check_program<verify_gradients>},
      Pass{"add_update", apply_pass<add_update>, check_program<verify_timelines>},
      Pass{"assign_handles", apply_pass<assign_handles>, check_program<verify_moves>, "8-schedule"},
      Pass{"lend_gradients", apply_pass<lend_gradients>},
      Pass{"allocate", apply_pass<allocate>, check_program<verify_memory>, "9-allocate"},
  };
  return kTable;
}

std::vector<std::string> dump_names() {
  std::vector<std::string> names;
  for (const Compilation::Pass& pass : Compilation::table()) {
    if (pass.dump != nullptr) names.emplace_back(pass.dump);
  }
  return names;
}

Compilation& Compilation::run_through(std::string_view last_pass, const DumpSink& dump) {
  const auto last = std::ranges::find(table(), last_pass, &Pass::name);
  if (last == table().end()) fail("there is no pass {}", last_pass);
  while (table().data() + done_ <= &*last) {
    const Pass& pass = table()[done_++];
    if (pass.needs_backward && passes_ == Passes::kForwardOnly) continue;
    pass.run(*this);
    if (!dump) continue;
    if (pass.dump != nullptr) dump(pass.dump, text());
    verify();
  }
  return *this;
}

Compilation& Compilation::finish(const MemoryChoices& choices, const DumpSink& dump) {
  plan.recomputed = choices.recomputed;
  state_options_ = choices.state;
  return run_through(table().back().name, dump);
}

void Compilation::verify() const {
  for (const Pass& pass : table().first(done_)) {
    if (pass.verify != nullptr) pass.verify(*this);
  }
}

std::string Compilation::text() const {
  if (!program.pp_ranks.empty()) return to_string(program);
  if (done_ > 0 && table()[done_ - 1].name == "place")
    return to_string(plan, graph) + to_string(placement, graph, plan.mesh);
  const bool has_specs = std::ranges::count(table().first(done_), "insert_reshards", &Pass::name) > 0;
  return to_string(graph, has_specs ? &plan.mesh : nullptr);
}

Program compile(const Graph& forward, const Plan& plan, Passes passes, const DumpSink& dump) {
  Compilation compilation(forward, plan, passes);
  compilation.finish({plan.recomputed}, dump).verify();
  return std::move(compilation.program);
}

Graph shard_graph(const Graph& forward, const Plan& plan) {
  return std::move(Compilation(forward, plan, Passes::kForwardAndBackward).shard().graph);
}

}  // namespace weft
