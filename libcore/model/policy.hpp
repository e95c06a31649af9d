#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/file.hpp"
#include "graph/graph.hpp"

namespace weft {

/// Splits a parameter over a mesh axis, along the first of these named dimensions that it has and the axis divides.
/// Where the axis divides only the product of two, it is itself split in two, with a part for each.
struct ShardingRule {
  std::string axis;
  std::vector<std::string> dimensions;
};

/// One line of a policy file, as written.
struct PolicyLine {
  std::string place;
  std::string key;
  std::string text;                              ///< a spec, or axes
  std::map<std::string, std::string> axes = {};  ///< in place of a spec: the axes of each named dimension
};

struct Policy {
  /// Megatron's: split heads, the MLP's width and the vocabulary. Where there are too few key heads, the query heads of
  /// each are split too.
  std::vector<ShardingRule> rules = {{std::string(kTensorAxis), {"vocab"}},
                                     {std::string(kTensorAxis), {"kv_heads", "group"}},
                                     {std::string(kTensorAxis), {"mlp"}}};
  std::vector<MeshAxis> further_axes = {};
  std::vector<PolicyLine> overrides = {};  ///< whose keys are patterns of names; the last that matches wins
  std::vector<PolicyLine> ops = {};        ///< likewise for ops, with the axes of their factors
  PolicyLine sequence = {};                ///< the axes that split the sequence wherever no parameter uses them

  /// What the vocabulary and the sequence are padded to multiples of, so that the policy's axes divide them.
  [[nodiscard]] int64_t vocabulary_multiple(const Mesh& mesh) const;
  [[nodiscard]] int64_t sequence_multiple(const Mesh& mesh) const;
};

inline constexpr int64_t kMostPolicyBytes = int64_t{1} << 20;

/// Whether the name fits a pattern of a policy's.
bool matches(const std::string& pattern, const std::string& name);
/// The pattern that only this name fits.
std::string exact_pattern(const std::string& name);

Policy parse_policy(const std::string& text, const Path& file);

/// A policy's outcome for one model. No spec has an axis of size 1.
struct Sharding {
  Mesh mesh;  ///< in which a rule may have split an axis
  std::vector<ShardSpec> parameter_specs;
  Axes sequence_axes;
  std::map<int, FactorAxes> axes_of_unit;  ///< of the ops that the policy names
  std::vector<std::string> notices;        ///< about the parts that stay whole because the axis doesn't divide them
};

/// Refuses a pattern that matches nothing, and a spec that doesn't fit a parameter that it matches.
Sharding apply_policy(const Policy& policy, const Graph& graph, const Mesh& mesh, int expert_ranks = 1);

}  // namespace weft
