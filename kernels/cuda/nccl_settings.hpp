// NCCL's variables and its log. Whatever the user has set, in the environment or in nccl.conf, stands.
#pragma once

#include <fstream>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace weft::cuda {

/// The value that NCCL will take for one of its variables.
std::optional<std::string> nccl_setting(const char* name);

/// Must come before NCCL's first use.
void set_nccl_default(const char* name, const char* value);

/// NCCL's log, in a file in memory. It has nothing if the user has chosen the log's level or its file.
class NcclLog {
 public:
  /// NCCL names its network only among its notes on starting, so `with_network` asks for those too.
  explicit NcclLog(bool with_network);

  /// Those that have come since the last call, each text once.
  std::vector<std::string> new_warnings();
  [[nodiscard]] bool says_sockets() const;

 private:
  std::string path_;
  std::ifstream unread_;
  std::string line_;  ///< as far as NCCL has written it
  std::set<std::string> seen_;
};

}  // namespace weft::cuda
