#include "transport/mpi_transport.hpp"

#include <algorithm>

#include "transport/communicator.hpp"
#include "transport/mpi_background.hpp"
#include "transport/mpi_collectives.hpp"

namespace weft {
namespace {

class MpiTransport final : public Transport {
 public:
  [[nodiscard]] std::string description() const override { return "MPI"; }

  int open_group(const std::vector<int>& ranks, GroupUse /*use*/) override {
    int rank = 0;
    check_mpi(MPI_Comm_rank(MPI_COMM_WORLD, &rank), "forming a group");
    const auto place = static_cast<int>(std::ranges::find(ranks, rank) - ranks.begin());
    MPI_Comm split = MPI_COMM_NULL;
    check_mpi(MPI_Comm_split(MPI_COMM_WORLD, ranks.empty() ? MPI_UNDEFINED : ranks.front(), place, &split),
              "forming a group");
    groups_.emplace_back(split);
    begun_.push_back(0);
    return count_of(groups_) - 1;
  }

  void collective(const CollectiveCall& call) override { collectives_.run(groups_.at(call.group).get(), call); }

  void begin(const CollectiveCall& call, int handle) override {
    background_.begin(groups_.at(call.group).get(), begun_[call.group]++, call, handle);
  }

  void end(int handle) override {
    while (!background_.has_ended(handle)) background_.advance();
  }

  int open_channel(int group, int64_t bytes) override {
    channels_.push_back({groups_.at(group).get(), bytes, std::vector(ceil_div(bytes, kSentAtOnce), MPI_REQUEST_NULL)});
    return count_of(channels_) - 1;
  }

  void start(std::span<const Message> messages) override {
    for (const Message& message : messages) {
      Channel& channel = channels_.at(message.channel);
      for (int i = 0; i < count_of(channel.requests); ++i) {
        void* piece = (message.address + i * kSentAtOnce).raw;
        const auto bytes = static_cast<int>(std::min(kSentAtOnce, channel.bytes - i * kSentAtOnce));
        MPI_Request* request = &channel.requests[i];
        check_mpi(message.is_send ? MPI_Isend(piece, bytes, MPI_BYTE, message.peer, 0, channel.ranks, request)
                                  : MPI_Irecv(piece, bytes, MPI_BYTE, message.peer, 0, channel.ranks, request),
                  "starting a pipeline message");
      }
    }
  }

  void finish(int channel) override {
    std::vector<MPI_Request>& requests = channels_.at(channel).requests;
    while (!has_ended(requests)) background_.advance();
  }

  void poll() override {
    for (Channel& channel : channels_) has_ended(channel.requests);
    background_.advance();
  }

 private:
  struct Channel {
    MPI_Comm ranks;
    int64_t bytes;
    std::vector<MPI_Request> requests;
  };

  static bool has_ended(std::vector<MPI_Request>& requests) {
    return requests.empty() || requests.back() == MPI_REQUEST_NULL || all_ended(requests, "passing a pipeline message");
  }

  std::vector<Communicator> groups_;
  std::vector<int64_t> begun_;  ///< by group
  std::vector<Channel> channels_;
  MpiCollectives collectives_;
  MpiBackground background_;
};

}  // namespace

std::unique_ptr<Transport> make_mpi_transport() { return std::make_unique<MpiTransport>(); }

}  // namespace weft
