#pragma once

#include <sys/types.h>

#include <boost/core/noncopyable.hpp>

namespace weft {

/// If this process ends while one lives, and the mpirun that started it has not ended a few seconds later, a shell ends
/// that too. mpirun would wait for good for a host that has dropped off the network.
///
/// It does nothing on mpirun's other hosts, under another launcher, or if no shell can be started.
class LauncherGuard : boost::noncopyable {
 public:
  LauncherGuard();
  ~LauncherGuard();

 private:
  pid_t shell_ = 0;
  int lifeline_ = -1;  ///< a pipe to the shell, which closes when this process ends
};

}  // namespace weft
