#include "supervise/launcher_guard.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <memory>
#include <string>

#include "runtime/node.hpp"

namespace weft {
namespace {

/// An mpirun that is ending its job already ignores one TERM, and crashes on a second.
constexpr const char* kEndLauncher = R"(read -r _
for signal in 0 0 0 0 KILL; do sleep 1; kill -"$signal" "$1" || exit 0; done)";

/// 0 if there is none. A wrapper script, or MPICH's proxy, may come between.
pid_t find_mpirun() {
  constexpr int kMostAncestors = 4;
  constexpr std::array kNames{"mpirun", "mpiexec", "orterun", "prterun"};
  pid_t ancestor = getppid();
  for (int generation = 0; generation < kMostAncestors; ++generation) {
    const std::optional<ProcessFacts> facts = process_facts(ancestor);
    if (!facts) break;
    if (std::ranges::count(kNames, facts->name.substr(0, facts->name.find('.'))) > 0) return ancestor;
    ancestor = facts->parent;
  }
  return 0;
}

/// In a session of its own, since a launcher kills a rank's whole group. It is no fork, which registered memory
/// forbids.
pid_t start_shell(pid_t launcher, int input) {
  posix_spawn_file_actions_t files;
  posix_spawnattr_t attributes;
  if (posix_spawn_file_actions_init(&files) != 0) return 0;
  const std::unique_ptr<posix_spawn_file_actions_t, int (*)(posix_spawn_file_actions_t*)> own_files(
      &files, posix_spawn_file_actions_destroy);
  if (posix_spawnattr_init(&attributes) != 0) return 0;
  const std::unique_ptr<posix_spawnattr_t, int (*)(posix_spawnattr_t*)> own_attributes(&attributes,
                                                                                       posix_spawnattr_destroy);
  std::array<std::string, 6> words{
      "sh", "-c", kEndLauncher, "weft-guard", std::to_string(launcher), "PATH=/usr/bin:/bin"};
  const std::array<char*, 6> arguments{words[0].data(), words[1].data(), words[2].data(),
                                       words[3].data(), words[4].data(), nullptr};
  const std::array<char*, 2> variables{words[5].data(), nullptr};
  // A launcher learns of a rank's end from its sockets, which the shell must not keep open.
  const auto closes_the_rest = [&] {
    std::error_code unlisted;
    return std::ranges::all_of(std::filesystem::directory_iterator("/proc/self/fd", unlisted), [&](const auto& entry) {
      const int descriptor = std::stoi(entry.path().filename());
      return descriptor <= STDERR_FILENO || posix_spawn_file_actions_addclose(&files, descriptor) == 0;
    });
  };
  pid_t shell = 0;
  const bool has_started = posix_spawn_file_actions_adddup2(&files, input, STDIN_FILENO) == 0 &&
                           posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, "/dev/null", O_WRONLY, 0) == 0 &&
                           posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO) == 0 &&
                           closes_the_rest() && posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID) == 0 &&
                           posix_spawn(&shell, "/bin/sh", &files, &attributes, arguments.data(), variables.data()) == 0;
  return has_started ? shell : 0;
}

}  // namespace

LauncherGuard::LauncherGuard() {
  const pid_t launcher = find_mpirun();
  std::array<int, 2> ends{};
  if (launcher == 0 || pipe2(ends.data(), O_CLOEXEC) != 0) return;
  lifeline_ = ends[1];
  shell_ = start_shell(launcher, ends[0]);
  close(ends[0]);
}

LauncherGuard::~LauncherGuard() {
  if (shell_ > 0 && kill(shell_, SIGKILL) == 0) waitpid(shell_, nullptr, 0);
  if (lifeline_ >= 0) close(lifeline_);
}

}  // namespace weft
