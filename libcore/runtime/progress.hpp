#pragma once

#include <boost/core/noncopyable.hpp>
#include <mutex>
#include <string>
#include <vector>

#include "program/program.hpp"

namespace weft {

/// What a rank is doing, for another thread to watch.
class Progress {
 public:
  struct Report {
    uint64_t beats = 0;  ///< which grow as long as the rank gets on
    std::string text;
    bool awaits_ranks = false;  ///< and not a disk, or its own computing
    std::vector<int> peers = {};
  };

  /// While one lives, the work on the host waits for other ranks. The progress may be null.
  class Awaiting : boost::noncopyable {
   public:
    explicit Awaiting(Progress* progress) : progress_(progress) { count(1); }
    ~Awaiting() { count(-1); }

   private:
    void count(int change) const;

    Progress* progress_;
  };

  /// Work on the host. `text` must outlive this.
  void begin(const char* text, bool awaits_ranks = false);
  /// An instruction or, without one, the action itself. The program must live until the next call.
  void begin(const Program& program, const Action& action, const Instruction* instruction);
  /// Until the next work on the host, goes by `*actions_done` too, which a GPU raises as it runs the timeline.
  void follow(const Timeline& timeline, const int32_t* actions_done);
  /// More of the same.
  void beat();

  [[nodiscard]] uint64_t beats() const;
  [[nodiscard]] Report report(int rank) const;

 private:
  [[nodiscard]] int actions_done() const { return actions_done_ != nullptr ? *actions_done_ : 0; }
  [[nodiscard]] const Action& running_action() const;

  mutable std::mutex mutex_;
  uint64_t beats_ = 0;
  const char* text_ = "starting";
  bool awaits_ranks_ = false;
  int awaiting_ = 0;
  const Program* program_ = nullptr;
  const Action* action_ = nullptr;
  const Instruction* instruction_ = nullptr;
  const Timeline* timeline_ = nullptr;
  const volatile int32_t* actions_done_ = nullptr;
};

}  // namespace weft
