#pragma once

#include <functional>
#include <string>

#include "compile/passes/passes.hpp"
#include "memory/chunking.hpp"

namespace weft {

/// Takes a dump's name and its text.
using DumpSink = std::function<void(const std::string& name, const std::string& text)>;
std::vector<std::string> dump_names();

enum class Passes : uint8_t { kForwardOnly, kForwardAndBackward };

/// What the planner tries several of, to bring a job within its memory.
struct MemoryChoices {
  std::vector<bool> recomputed = {};  ///< by node of the sharded graph; or empty
  StateOptions state = {};
};

/// A model on its way through the passes. A copy can go on by itself, so trials share the passes before their choices.
class Compilation {
 public:
  Compilation(Graph forward, Plan given, Passes passes)
      : plan(std::move(given)), graph(std::move(forward)), passes_(passes) {}

  /// Runs the passes that are left, up to and with the one of that name. With `dump`, each is verified at once.
  Compilation& run_through(std::string_view last_pass, const DumpSink& dump = {});
  /// Runs those that the memory choices have no bearing on.
  Compilation& shard(const DumpSink& dump = {}) { return run_through("insert_reshards", dump); }
  /// Runs all the rest. A plan that already has its chunks keeps them.
  Compilation& finish(const MemoryChoices& choices, const DumpSink& dump = {});

  /// Runs the verifiers of every pass so far, on the graph and the program as they are now.
  void verify() const;
  /// What the last pass has left: the graph, or from cut_stages on the program.
  [[nodiscard]] std::string text() const;

  Plan plan;
  Graph graph;
  Placement placement;
  Program program;

 private:
  struct Pass;
  static std::span<const Pass> table();
  friend std::vector<std::string> dump_names();

  Passes passes_;
  StateOptions state_options_;
  size_t done_ = 0;
};

/// Runs every pass over a forward graph, and verifies the result.
Program compile(const Graph& forward, const Plan& plan, Passes passes, const DumpSink& dump = {});

/// The training graph, once every value has its spec.
Graph shard_graph(const Graph& forward, const Plan& plan);

}  // namespace weft
