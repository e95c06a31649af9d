#pragma once

#include <string>

#include "program/program.hpp"

namespace weft {

/// "dp*tp", "dp, stages 0,3".
std::string to_string(const Group& group, const Mesh& mesh);
std::string to_string(const Instruction& instruction, const PipelineRank& pp_rank, const Program& program);
std::string to_string(const Move& move, const PipelineRank& pp_rank, const Program& program);
std::string to_string(const Program& program);

}  // namespace weft
