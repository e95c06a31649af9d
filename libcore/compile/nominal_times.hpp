// Round figures for the passes that arrange overlap, so that a job compiles the same for every cluster.
#pragma once

#include "program/program.hpp"
#include "target/unit_costs.hpp"

namespace weft {

/// Of a kernel that multiplies matrices; 0 for any other instruction.
inline double matrix_seconds(const Instruction& instruction, const Target& target) {
  const auto* compute = std::get_if<Compute>(&instruction);
  return compute != nullptr && compute->op->multiplies_matrices()
             ? op_seconds(*compute->op, compute->input_types(), compute->output_types(), target)
             : 0;
}

/// Over NVLink.
inline constexpr Link kNominalLink{2.5e-5, 3e-12};

inline double nominal_seconds(const Collective& collective, const Program& program) {
  return kNominalLink.seconds(
      bytes_received(collective.kind, program.group_size(collective.group), static_cast<double>(collective.bytes())));
}

}  // namespace weft
