#include "runtime/transport.hpp"

#include <algorithm>
#include <set>

#include "base/error.hpp"

namespace weft {
namespace {

/// Each pipeline rank that sends to another, with that one.
std::set<std::pair<int, int>> links_of(const Program& program) {
  std::set<std::pair<int, int>> ends;
  for (int place = 0; place < count_of(program.pp_ranks); ++place) {
    for (const Action& action : program.pp_ranks[place].timeline) {
      if (action.kind == ActionKind::kSend) ends.emplace(place, action.peer);
    }
  }
  return ends;
}

}  // namespace

Group link_between(int sender, int receiver) { return {{}, {sender, receiver}, {}, true}; }

bool has_collectives(const InstructionList& list) {
  return std::ranges::any_of(list, [](const Instruction& own) { return std::holds_alternative<Collective>(own); });
}

bool overlaps_groups(const Program& program) {
  if (program.pp_ranks.size() > 1) return true;
  // Background collectives share one stream, and have all ended when the update starts.
  const PipelineRank& pp_rank = program.pp_ranks.front();
  return has_collectives(pp_rank.chunk_ops) && std::ranges::any_of(pp_rank.stages, [&](const Stage& own) {
           return has_collectives(own.forward) || has_collectives(own.backward) || has_collectives(own.weights);
         });
}

void Transport::open_groups(const Program& program, int rank) {
  for (const Group& group : program.groups) {
    if (is_open(group)) continue;
    const GroupUse use =
        group.is_overlapped ? GroupUse::kOverlap : (group.is_background ? GroupUse::kBackground : GroupUse::kPasses);
    opened_.emplace_back(group, open_group(group.ranks_with(program.mesh, rank), use));
  }
  // Links that share no rank are opened at once, so a pipeline of any length takes a few rounds.
  for (const auto links = links_of(program);;) {
    std::vector<Group> round;
    std::set<int> busy;
    std::vector<int> own;
    for (const auto& [sender, receiver] : links) {
      const Group link = link_between(sender, receiver);
      if (is_open(link) || busy.contains(sender) || busy.contains(receiver)) continue;
      round.push_back(link);
      busy.insert({sender, receiver});
      if (own.empty()) own = link.ranks_with(program.mesh, rank);
    }
    if (round.empty()) return;
    const int handle = open_group(own, GroupUse::kLink);
    for (const Group& link : round) opened_.emplace_back(link, handle);
  }
}

bool Transport::is_open(const Group& group) const { return std::ranges::count(opened_, group, &Opened::first) > 0; }

int Transport::handle_of(const Group& group) const {
  const auto entry = std::ranges::find(opened_, group, &Opened::first);
  if (entry == opened_.end()) fail("a program uses a group of ranks that was not opened");
  return entry->second;
}

}  // namespace weft
