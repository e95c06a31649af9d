// parallel.policy = auto.
#pragma once

#include "search/strategies.hpp"
#include "simulate/forecast.hpp"

namespace weft {

/// A policy file that makes these choices.
std::string policy_text(const Graph& forward, const Strategies& strategies, const std::vector<int>& choices);

/// As plan_job, but it first solves for the policy if that is `auto`. The result's job then has the policy's text and
/// the microbatch that it is for. The solver's policy must simulate faster than the default, or fit where that does
/// not; otherwise the default stays.
PlannedJob plan_with_solver(const Job& job, const ModelSpec& model, const Resources& resources, const Cluster& cluster);

/// Knows a file of the solver's by its first line.
inline IsOwnOutput is_solved_policy() { return marked_by({"# Solved for tp ", "# The solver found nothing faster"}); }

}  // namespace weft
