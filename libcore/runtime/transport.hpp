#pragma once

#include <boost/core/noncopyable.hpp>
#include <exception>
#include <span>

#include "program/program.hpp"
#include "runtime/device.hpp"

namespace weft {

/// One end of a message between two members of a group.
struct Message {
  int channel;
  int peer;  ///< its place in the channel's group
  DeviceAddress address;
  bool is_send;
};

/// What a rank sends to one peer and receives from it, in bytes of its input and output.
struct UnevenPart {
  int64_t sent_from, sent, received_at, received;
};

/// One rank's part in a collective.
struct CollectiveCall {
  CollectiveKind kind;
  int group;
  TensorType type;  ///< the input's
  DeviceAddress input, output;
  int destination = kNone;  ///< these two are places in the group, for a permutation
  int source = kNone;
  /// By place, for an all-to-all of unequal parts. Only ranks that have bytes for one another meet in it.
  std::vector<UnevenPart> parts = {};
  int place = 0;  ///< this rank's among those
};

enum class GroupUse : uint8_t {
  kPasses,
  kBackground,  ///< collectives that run beside the passes
  kOverlap,     ///< the same, but the passes' own, which must not queue behind those
  kLink,        ///< messages from the first of two ranks to the second
};

/// The group for one pipeline rank's messages to another. Each direction has its own, so that none waits for another's.
Group link_between(int sender, int receiver);

bool has_collectives(const InstructionList& list);
/// Whether a rank may have work of two groups under way on different streams.
bool overlaps_groups(const Program& program);

/// Moves tensors between the ranks' devices. Collectives are ordered on the compute stream, and messages start after
/// the communication stream's work. Messages have no tags: two ranks post those of a group in the same order.
class Transport : boost::noncopyable {
 public:
  virtual ~Transport() = default;

  [[nodiscard]] virtual std::string description() const = 0;

  /// Returns the handle of the group of these ranks, which has this one unless it is empty.
  /// All ranks call it together, each for its own group.
  virtual int open_group(const std::vector<int>& ranks, GroupUse use = GroupUse::kPasses) = 0;
  virtual void collective(const CollectiveCall& call) = 0;
  /// Starts a collective of a background group, on the stream for its use. No other that is under way has this handle.
  virtual void begin(const CollectiveCall& call, int /*handle*/) { collective(call); }
  /// Waits for it, unless that stream's events stand for it.
  virtual void end(int /*handle*/) {}

  /// Returns the handle of a channel, which carries one message of this size at a time.
  virtual int open_channel(int group, int64_t bytes) = 0;
  /// Starts messages of one group, which may then end only together.
  virtual void start(std::span<const Message> messages) = 0;
  /// Holds the compute stream's later work until the channel's message has left or arrived.
  virtual void finish(int channel) = 0;
  /// Lets what is started advance, and does not return if any work has failed. Called between kernels, while waiting,
  /// and before a step's results are believed.
  virtual void poll() = 0;
  /// After an error in a step. If freeing the device's memory could wait for the work that is under way, it reports
  /// the error and ends the process.
  virtual void abandon(const std::exception& /*error*/) {}

  /// Refuses if it cannot run a program that overlaps groups.
  virtual void check_overlap() const {}

  /// What the user should know about the groups that it has opened.
  [[nodiscard]] virtual std::vector<std::string> notices() const { return {}; }

  /// Opens those of the program's groups and links that no earlier program has. All ranks call it together.
  void open_groups(const Program& program, int rank);
  /// For one of those.
  [[nodiscard]] int handle_of(const Group& group) const;

 private:
  using Opened = std::pair<Group, int>;

  [[nodiscard]] bool is_open(const Group& group) const;

  std::vector<Opened> opened_;
};

}  // namespace weft
