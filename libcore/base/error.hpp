#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <utility>

namespace weft {

inline constexpr int kExitFailure = 1;
inline constexpr int kExitBadInput = 2;

/// A failure that the user's input did not cause.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Bad input. The message gives the place, the cause and the remedy.
class InputError : public Error {
 public:
  using Error::Error;
};

/// A failure that another host might not have. The run records the host, so that a later launch can leave it out.
class HostError : public Error {
 public:
  using Error::Error;
};

/// A file system has failed, which says nothing of the file.
class IoError : public HostError {
 public:
  using HostError::HostError;
};

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  throw InputError(fmt::format(format, std::forward<Args>(args)...));
}

inline int exit_status(const std::exception& error) {
  return dynamic_cast<const InputError*>(&error) != nullptr ? kExitBadInput : kExitFailure;
}

}  // namespace weft
