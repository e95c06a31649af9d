#pragma once

#include "job/read.hpp"

namespace weft {

/// Gives a job that leaves its length or data.seq_len open those that its data asks for. The data is read by the
/// weft-train beside this program, since that needs HDF5. Where it cannot be read the job stays, with a note.
void resolve_by_data(Job& job, const FlagValues& flags);

/// The flags, as words for weft-train.
std::vector<std::string> words_of(const Job& job, const FlagValues& flags);

/// The folder of this program.
Path programs_folder();

}  // namespace weft
