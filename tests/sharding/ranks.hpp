#pragma once

#include "launch/hardware.hpp"
#include "tests/support.hpp"

// These tests run under mpirun. Every rank runs all of each, so they only EXPECT: one that returned early would leave
// the others waiting.

namespace weft::test {

const World& world();

/// The CPU or, with WEFT_TEST_DEVICE=cuda, a GPU.
const Hardware& hardware();

/// A transport serves one mesh.
struct Machine {
  explicit Machine(const Target& target)
      : device(hardware().make_device(target)), transport(hardware().make_transport(*device)) {}

  std::unique_ptr<Device> device;
  std::unique_ptr<Transport> transport;
};

/// An environment variable's number, by which a run can be made longer.
int setting(const char* name, int fallback);

}  // namespace weft::test
