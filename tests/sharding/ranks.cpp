#include "tests/sharding/ranks.hpp"

namespace weft::test {

const World& world() {
  static const World only;
  return only;
}

const Hardware& hardware() {
  static const Hardware only = [] {
    Job job;
    const char* device = std::getenv("WEFT_TEST_DEVICE");
    job.train.device = spelled<DeviceChoice>(device != nullptr ? device : "cpu").value();
    return Hardware(world(), job);
  }();
  return only;
}

int setting(const char* name, int fallback) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::stoi(value) : fallback;
}

}  // namespace weft::test
