#pragma once

#include "program/program.hpp"

namespace weft {

/// Checks that every operand fits its buffer and its op, and is written before it is read.
void verify_instructions(const Program& program);

/// Checks that a pass finishes each collective that it starts, and leaves its operands alone in between.
void verify_overlap(const Program& program);

/// Runs the pipeline ranks' timelines together, treating each send as a rendezvous. Checks that they end, that every
/// pass runs once and after its inputs arrive, and that both ends of each message and collective agree.
void verify_timelines(const Program& program);

/// Checks that a chunk has a block, and its weights are there, whenever it is used, that nothing touches what a started
/// chunk op is using, and that every gradient is passed on before it loses its block.
void verify_moves(const Program& program);

/// Checks that each gradient starts from its first term or from zeros, in every step and block, and loses no term.
void verify_gradients(const Program& program);

/// Checks that no two things that are alive together share a byte of the arena.
void verify_memory(const Program& program);

}  // namespace weft
