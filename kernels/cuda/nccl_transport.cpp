#include "kernels/cuda/nccl_transport.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "kernels/cuda/nccl_watchdog.hpp"
#include "kernels/cuda/status.hpp"

namespace weft::cuda {
namespace {

constexpr const char* kLaunchOrder = "NCCL_LAUNCH_ORDER_IMPLICIT";
constexpr int kFirstWithLaunchOrder = 22600;

ncclDataType_t nccl_type(DType dtype) {
  switch (dtype) {
    case DType::kF32: return ncclFloat32;
    case DType::kBF16: return ncclBfloat16;
    case DType::kF16: return ncclFloat16;
    case DType::kF64: return ncclFloat64;
    case DType::kFP8: return ncclInt8;  // it is only ever gathered
    default: return ncclInt32;
  }
}

/// Each of a kernel's blocks takes a multiprocessor from the passes. A rank usually has two receives waiting.
ncclConfig_t config_for(GroupUse use) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  constexpr std::array kUsersLimits{"NCCL_MIN_CTAS", "NCCL_MAX_CTAS", "NCCL_MIN_NCHANNELS", "NCCL_MAX_NCHANNELS"};
  const auto is_set = [](const char* name) { return nccl_setting(name).has_value(); };
  if (use == GroupUse::kPasses || std::ranges::any_of(kUsersLimits, is_set)) return config;
  config.maxCTAs = use == GroupUse::kLink ? kBackgroundMultiprocessors / 2 : kBackgroundMultiprocessors;
  return config;
}

class NcclTransport final : public Transport {
 public:
  NcclTransport(CudaDevice& device, Bootstrap bootstrap)
      : device_(device),
        bootstrap_(std::move(bootstrap)),
        may_start_(device.create_event(false)),
        watchdog_(bootstrap_) {
    // Kernels of different groups deadlock unless all ranks start them in one order. The timelines have such an order,
    // and this makes the GPU keep it across streams.
    set_nccl_default(kLaunchOrder, "1");
    set_nccl_default("NCCL_RUNTIME_CONNECT", "0");  // connects and allocates now, and not inside the first step
    watchdog_.check(ncclGetVersion(&version_), "starting");
  }

  [[nodiscard]] std::string description() const override {
    return fmt::format("NCCL {}.{}.{}", version_ / 10000, version_ / 100 % 100, version_ % 100);
  }

  void check_overlap() const override {
    if (version_ >= kFirstWithLaunchOrder || nccl_setting(kLaunchOrder) == "0") return;
    refuse(
        "this layout passes tensors in several groups of ranks at once, which can deadlock before NCCL 2.26, and this "
        "is {}; put a newer libnccl.so.2 on LD_LIBRARY_PATH, or use only dp or only tp",
        description());
  }

  int open_group(const std::vector<int>& ranks, GroupUse use) override {
    ncclUniqueId id{};
    if (!ranks.empty() && ranks.front() == bootstrap_.rank) watchdog_.check(ncclGetUniqueId(&id), "forming a group");
    const std::vector<std::string> ids = bootstrap_.exchange({reinterpret_cast<const char*>(&id), sizeof id});
    OpenGroup& group = groups_.emplace_back(OpenGroup{nullptr, count_of(ranks), use});
    if (!ranks.empty()) {
      const auto place = static_cast<int>(std::ranges::find(ranks, bootstrap_.rank) - ranks.begin());
      std::memcpy(&id, ids.at(ranks.front()).data(), sizeof id);
      ncclConfig_t config = config_for(use);
      watchdog_.check(ncclCommInitRankConfig(&group.ranks, group.size, id, place, &config), "forming a group");
      watchdog_.adopt(group.ranks);
      if (use == GroupUse::kLink) connect(group, place == 0);
    }
    return count_of(groups_) - 1;
  }

  void collective(const CollectiveCall& call) override { queue(call, Stream::kCompute); }
  void begin(const CollectiveCall& call, int /*handle*/) override {
    queue(call, groups_.at(call.group).use == GroupUse::kOverlap ? Stream::kOverlap : Stream::kChunks);
  }

  int open_channel(int group, int64_t bytes) override {
    if (OwnedStream& stream = groups_.at(group).messages; !stream) stream = make_stream(Stream::kCommunication);
    channels_.push_back({group, bytes, device_.create_event(false)});
    return count_of(channels_) - 1;
  }

  void start(std::span<const Message> messages) override {
    const OpenGroup& group = groups_[channels_.at(messages.front().channel).group];
    cudaStream_t stream = group.messages.get();
    device_.record(may_start_, Stream::kCommunication);
    check(cudaStreamWaitEvent(stream, static_cast<cudaEvent_t>(may_start_.get()), 0), "starting a message");
    together([&] {
      for (const Message& message : messages)
        post(group, stream, message.is_send, message.peer, message.address, channels_.at(message.channel).bytes);
    });
    for (const Message& message : messages)
      check(cudaEventRecord(static_cast<cudaEvent_t>(channels_[message.channel].done.get()), stream),
            "starting a message");
  }

  void finish(int channel) override { device_.wait(Stream::kCompute, channels_.at(channel).done); }

  void poll() override { watchdog_.hold_if_ending(); }

  void abandon(const std::exception& error) override { watchdog_.end_process(error.what(), exit_status(error)); }

  [[nodiscard]] std::vector<std::string> notices() const override {
    if (!watchdog_.log().says_sockets()) return {};
    return {
        "NCCL passes tensors between nodes over TCP sockets, which is slow; if the cluster has InfiniBand, RoCE or "
        "a network plug-in, run with NCCL_DEBUG=INFO to see why NCCL did not take it"};
  }

 private:
  struct OpenGroup {
    ncclComm_t ranks;  ///< the watchdog's; null if this rank is not in it
    int size;
    GroupUse use;
    OwnedStream messages = {nullptr, nullptr};  ///< of its own, since a stream runs one kernel at a time
  };
  struct Channel {
    int group;
    int64_t bytes;
    Event done;
  };

  /// What is posted in between advances as one kernel, and is queued only at the end.
  template <class Posts>
  void together(const Posts& posts) {
    watchdog_.check(ncclGroupStart(), "starting messages");
    posts();
    watchdog_.check(ncclGroupEnd(), "starting messages");
  }

  void queue(const CollectiveCall& call, Stream on) {
    watchdog_.hold_if_ending();
    const OpenGroup& group = groups_.at(call.group);
    ncclComm_t ranks = group.ranks;
    cudaStream_t stream = device_.handle_of(on);
    const ncclDataType_t element = nccl_type(call.type.dtype);
    const int64_t count = call.type.elements();
    const auto swap = [&](int to, int from, int64_t offset, int64_t bytes) {
      post(group, stream, true, to, call.input + offset, bytes);
      post(group, stream, false, from, call.output + offset, bytes);
    };
    if (!call.parts.empty()) {
      return together([&] {
        for (int peer = 0; const UnevenPart& part : call.parts) {
          if (part.sent > 0) post(group, stream, true, peer, call.input + part.sent_from, part.sent);
          if (part.received > 0) post(group, stream, false, peer, call.output + part.received_at, part.received);
          ++peer;
        }
      });
    }
    switch (call.kind) {
      case CollectiveKind::kAllReduce:
        return watchdog_.check(ncclAllReduce(call.input.raw, call.output.raw, count, element, ncclSum, ranks, stream),
                               "summing a tensor");
      case CollectiveKind::kAllGather:
        return watchdog_.check(ncclAllGather(call.input.raw, call.output.raw, count, element, ranks, stream),
                               "gathering a tensor");
      case CollectiveKind::kReduceScatter:
        return watchdog_.check(
            ncclReduceScatter(call.input.raw, call.output.raw, count / group.size, element, ncclSum, ranks, stream),
            "summing a tensor");
      case CollectiveKind::kAllToAll:
        return together([&, part = call.type.bytes() / group.size] {
          for (int peer = 0; peer < group.size; ++peer) swap(peer, peer, peer * part, part);
        });
      case CollectiveKind::kPermute:
        return together([&] { swap(call.destination, call.source, 0, call.type.bytes()); });
    }
  }

  void post(const OpenGroup& group, cudaStream_t stream, bool is_send, int peer, DeviceAddress address, int64_t bytes) {
    watchdog_.check(is_send ? ncclSend(address.raw, bytes, ncclInt8, peer, group.ranks, stream)
                            : ncclRecv(address.raw, bytes, ncclInt8, peer, group.ranks, stream),
                    "starting a message");
  }

  /// The first message between two ranks connects them, which allocates and holds up both hosts.
  void connect(const OpenGroup& link, bool is_sender) {
    constexpr int64_t kBytes = 256;
    const Memory memory = device_.allocate(kBytes);
    post(link, device_.handle_of(Stream::kCommunication), is_sender, is_sender ? 1 : 0, {memory.get()}, kBytes);
    device_.synchronize(Stream::kCommunication);
    watchdog_.hold_if_ending();
  }

  CudaDevice& device_;
  Bootstrap bootstrap_;
  int version_ = 0;
  Event may_start_;  ///< the next message
  std::vector<OpenGroup> groups_;
  std::vector<Channel> channels_;
  NcclWatchdog watchdog_;  // last, so that the communicators go before their streams
};

}  // namespace

std::unique_ptr<Transport> make_nccl_transport(CudaDevice& device, Bootstrap bootstrap) {
  return std::make_unique<NcclTransport>(device, std::move(bootstrap));
}

}  // namespace weft::cuda
