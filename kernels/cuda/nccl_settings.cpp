#include "kernels/cuda/nccl_settings.hpp"

#include <sys/mman.h>

#include <cstdlib>
#include <filesystem>

#include "base/error.hpp"

namespace weft::cuda {
namespace {

constexpr const char* kLogName = "weft-nccl-log";

/// In NCCL's order of precedence.
std::vector<std::string> settings_files() {
  const char* named = std::getenv("NCCL_CONF_FILE");
  const char* home = std::getenv("HOME");
  return {named != nullptr && *named != '\0' ? named : fmt::format("{}/.nccl.conf", home != nullptr ? home : ""),
          "/etc/nccl.conf"};
}

/// NCCL opens its log once in a process, so a later transport reads the one that the first has made.
std::string capture_log(bool with_network) {
  if (const std::optional<std::string> file = nccl_setting("NCCL_DEBUG_FILE")) {
    std::error_code not_a_link;
    const std::string target = std::filesystem::read_symlink(*file, not_a_link).string();
    return target.starts_with(fmt::format("/memfd:{}", kLogName)) ? *file : "";
  }
  if (nccl_setting("NCCL_DEBUG")) return {};
  const int descriptor = memfd_create(kLogName, MFD_CLOEXEC);  // NCCL keeps its log until the process ends
  if (descriptor < 0) return {};
  std::string path = fmt::format("/proc/self/fd/{}", descriptor);
  // Notes on other subjects come with every call, and would fill the memory.
  const bool takes_notes = with_network && !nccl_setting("NCCL_DEBUG_SUBSYS");
  set_nccl_default("NCCL_DEBUG", takes_notes ? "INFO" : "WARN");
  set_nccl_default("NCCL_DEBUG_SUBSYS", "INIT");
  set_nccl_default("NCCL_DEBUG_FILE", path.c_str());
  return path;
}

}  // namespace

std::optional<std::string> nccl_setting(const char* name) {
  if (const char* value = std::getenv(name)) return value;
  const std::string start = fmt::format("{}=", name);
  for (const std::string& path : settings_files()) {
    std::ifstream file(path);
    for (std::string line; std::getline(file, line);) {
      if (line.starts_with(start)) return line.substr(start.size());
    }
  }
  return std::nullopt;
}

void set_nccl_default(const char* name, const char* value) {
  if (!nccl_setting(name) && setenv(name, value, 0) != 0) fail("cannot set {}", name);
}

NcclLog::NcclLog(bool with_network) : path_(capture_log(with_network)), unread_(path_, std::ios::ate) {}

std::vector<std::string> NcclLog::new_warnings() {
  constexpr std::string_view kMark = "NCCL WARN ";
  std::vector<std::string> warnings;
  unread_.clear();
  for (std::string piece; std::getline(unread_, piece);) {
    line_ += piece;
    if (unread_.eof()) break;
    if (const size_t mark = line_.find(kMark); mark != std::string::npos) {
      const auto [text, is_new] = seen_.insert(line_.substr(mark + kMark.size()));
      if (is_new) warnings.push_back(*text);
    }
    line_.clear();
  }
  return warnings;
}

bool NcclLog::says_sockets() const {
  std::ifstream log(path_);
  for (std::string line; std::getline(log, line);) {
    if (line.find("Using network Socket") != std::string::npos) return true;
  }
  return false;
}

}  // namespace weft::cuda
