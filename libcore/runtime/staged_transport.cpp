#include "runtime/staged_transport.hpp"

#include <algorithm>

namespace weft {
namespace {

std::span<std::byte> part_of(const Memory& memory, int64_t offset, int64_t bytes) {
  return {static_cast<std::byte*>(memory.get()) + offset, static_cast<size_t>(bytes)};
}

class StagedTransport final : public Transport {
 public:
  StagedTransport(Device& device, std::unique_ptr<Transport> on_host, int64_t piece_bytes)
      : device_(device),
        on_host_(std::move(on_host)),
        piece_bytes_(piece_bytes),
        leaving_(device.allocate_host(piece_bytes)),
        arriving_(device.allocate_host(piece_bytes)) {}

  [[nodiscard]] std::string description() const override { return on_host_->description() + " through host memory"; }

  int open_group(const std::vector<int>& ranks, GroupUse use) override {
    groups_.push_back({on_host_->open_group(ranks, use), count_of(ranks)});
    return count_of(groups_) - 1;
  }

  /// A piece takes the same run of elements from each of the equal parts that the collective sees its tensors as.
  void collective(const CollectiveCall& call) override {
    const auto& [kind, group, type, input, output, destination, source, uneven, place] = call;
    if (!uneven.empty()) return exchange_unevenly(call);
    const auto [handle, ranks] = groups_.at(group);
    const CollectiveParts parts = parts_of(kind, ranks);
    const int64_t element = size_of(type.dtype);
    const int64_t part_bytes = type.bytes() / parts.input;
    const int64_t most = piece_bytes_ / std::max(parts.input, parts.output) / element * element;
    for (int64_t first = 0; first < part_bytes; first += most) {
      const int64_t bytes = std::min(most, part_bytes - first);
      for (int64_t i = 0; i < parts.input; ++i) {
        device_.download(Stream::kCompute, part_of(leaving_, i * bytes, bytes), input + (i * part_bytes + first));
      }
      device_.synchronize(Stream::kCompute);  // which also ends the last piece's uploads
      const TensorType piece{type.dtype, {parts.input * bytes / element}};
      on_host_->collective({kind, handle, piece, {leaving_.get()}, {arriving_.get()}, destination, source});
      for (int64_t i = 0; i < parts.output; ++i) {
        device_.upload(Stream::kCompute, output + (i * part_bytes + first), part_of(arriving_, i * bytes, bytes));
      }
    }
  }

  int open_channel(int group, int64_t bytes) override {
    channels_.push_back({on_host_->open_channel(groups_.at(group).handle, bytes), bytes, device_.allocate_host(bytes)});
    return count_of(channels_) - 1;
  }

  void start(std::span<const Message> messages) override {
    for (const Message& message : messages) {
      Channel& channel = channels_.at(message.channel);
      channel.destination = message.is_send ? DeviceAddress{} : message.address;
      if (message.is_send) {
        device_.download(Stream::kCommunication, part_of(channel.memory, 0, channel.bytes), message.address);
        device_.synchronize(Stream::kCommunication);
      }
      const Message on_host{channel.handle, message.peer, {channel.memory.get()}, message.is_send};
      on_host_->start({&on_host, 1});
    }
  }

  void finish(int index) override {
    const Channel& channel = channels_.at(index);
    on_host_->finish(channel.handle);
    if (channel.destination.raw == nullptr) return;
    device_.upload(Stream::kCommunication, channel.destination, part_of(channel.memory, 0, channel.bytes));
    device_.synchronize(Stream::kCommunication);
  }

  void poll() override { on_host_->poll(); }

 private:
  /// With one peer each way at a time, so that only those two must agree on the number of pieces.
  void exchange_unevenly(const CollectiveCall& call) {
    const int ranks = count_of(call.parts);
    for (int step = 0; step < ranks; ++step) {
      const int to = (call.place + step) % ranks;
      const int from = (call.place + ranks - step) % ranks;
      for (int64_t first = 0; first < std::max(call.parts[to].sent, call.parts[from].received); first += piece_bytes_) {
        CollectiveCall piece{call.kind, groups_.at(call.group).handle, call.type, {leaving_.get()}, {arriving_.get()}};
        piece.parts.resize(ranks);
        const int64_t sent = piece.parts[to].sent = std::clamp(call.parts[to].sent - first, int64_t{0}, piece_bytes_);
        const int64_t received = piece.parts[from].received =
            std::clamp(call.parts[from].received - first, int64_t{0}, piece_bytes_);
        if (sent > 0)
          device_.download(Stream::kCompute, part_of(leaving_, 0, sent),
                           call.input + (call.parts[to].sent_from + first));
        device_.synchronize(Stream::kCompute);
        on_host_->collective(piece);
        if (received > 0)
          device_.upload(Stream::kCompute, call.output + (call.parts[from].received_at + first),
                         part_of(arriving_, 0, received));
      }
    }
  }

  struct OpenGroup {
    int handle;
    int ranks;
  };
  struct Channel {
    int handle;
    int64_t bytes;
    Memory memory;
    DeviceAddress destination = {};  ///< of the message that is arriving
  };

  Device& device_;
  std::unique_ptr<Transport> on_host_;
  int64_t piece_bytes_;
  Memory leaving_, arriving_;
  std::vector<OpenGroup> groups_;
  std::vector<Channel> channels_;
};

}  // namespace

std::unique_ptr<Transport> make_staged_transport(Device& device, std::unique_ptr<Transport> on_host,
                                                 int64_t piece_bytes) {
  return std::make_unique<StagedTransport>(device, std::move(on_host), piece_bytes);
}

}  // namespace weft
