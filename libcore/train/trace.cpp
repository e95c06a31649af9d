#include "train/trace.hpp"

#include "base/atomic_file.hpp"
#include "base/text.hpp"

namespace weft {

void Trace::check_file(const Path& file, OutputGuard& guard) {
  make_output_folder(std::filesystem::absolute(file).parent_path(), "--trace");
  guard.check(file, "--trace", marked_by({R"({"ph":"M","name":"process_name","pid":0,"args":{"name":"rank 0 [)"}));
}

Trace::Trace(const World& world, const Mesh& mesh, Path file) : world_(world), file_(std::move(file)) {
  origin_ +=
      std::chrono::system_clock::duration(world.least(std::chrono::system_clock::now().time_since_epoch().count()));
  std::vector<std::string> coordinates;
  coordinates.reserve(mesh.axes().size());
  for (int axis = 0; axis < count_of(mesh.axes()); ++axis) {
    coordinates.push_back(fmt::format("{} {}", mesh.axes()[axis].name, mesh.coordinate(world.rank(), axis)));
  }
  events_ = fmt::format(R"({{"ph":"M","name":"process_name","pid":{0},"args":{{"name":"rank {0} [{1}]"}}}})",
                        world.rank(), join(coordinates, ", "));
}

void Trace::add_event(std::string_view name, std::string_view category, double start, double end) {
  // Whole microseconds, so that rounding cannot make a slice stick out of its parent.
  const auto first = static_cast<int64_t>(1e6 * start);
  events_ += fmt::format(
      ",\n"
      R"({{"ph":"X","name":"{}","cat":"{}","pid":{},"tid":0,"ts":{},"dur":{}}})",
      name, category, world_.rank(), first, static_cast<int64_t>(1e6 * end) - first);
}

void Trace::add_step(int64_t step, std::chrono::system_clock::time_point start, std::span<const TimedWork> work) {
  std::vector<double> times{std::chrono::duration<double>(start - origin_).count()};
  for (const TimedWork& one : work) times.push_back(times.back() + one.seconds);
  add_event(fmt::format("step {}", step), "step", times.front(), times.back());
  for (size_t first = 0, end = 0; first < work.size(); first = end) {
    const Action& action = *work[first].action;
    while (end < work.size() && work[end].action == &action) ++end;
    add_event(to_string(action), action.runs_instructions() ? "pass" : "message", times[first], times[end]);
    for (size_t i = first; i < end && action.runs_instructions() && world_.size() <= kMostRanksWithOps; ++i) {
      add_event(work[i].name(), "op", times[i], times[i + 1]);
    }
  }
  ++steps_;
}

std::string Trace::write() const {
  const std::vector<std::string> events = world_.gather_on_root(events_);
  try {
    world_.on_root([&] {
      write_atomically(file_, "{\"displayTimeUnit\":\"ms\",\"traceEvents\":[\n" + join(events, ",\n") + "\n]}\n");
    });
  } catch (const SharedFailure& failure) {
    return failure.what();
  }
  return {};
}

}  // namespace weft
