#include "checkpoint/save.hpp"

#include <fcntl.h>

#include "base/atomic_file.hpp"
#include "base/clock.hpp"
#include "checkpoint/exchange.hpp"

namespace weft {
namespace {

constexpr int64_t kValueBytes = sizeof(float);
/// So that no one sync takes long enough to pass for a hang.
constexpr int64_t kStripesBetweenSyncs = 64;

bool is_finite(std::span<const float> values) {
  int broken = 0;
  const float* first = values.data();
#pragma omp simd reduction(| : broken)
  for (size_t i = 0; i < values.size(); ++i)
    broken |= first[i] - first[i] == 0 ? 0 : 1;  // NOLINT(misc-redundant-expression)
  return broken == 0;
}

}  // namespace

Save::Save(const World& world, const RankState& state, RunRecord record, Path path, const IoHints& hints,
           std::span<float> snapshot)
    : world_(world),
      state_(state),
      record_(std::move(record)),
      path_(std::move(path)),
      datasets_(record_.tensors),
      snapshot_(snapshot),
      shares_(datasets_.elements(), world.size()),
      written_(datasets_.size()),
      found_(datasets_.size()) {
  explaining([&] { begin(hints); });
}

Save::~Save() {
  if (!is_named_) give_up();
}

void Save::give_up() {
  is_given_up_ = true;
  if (work_.valid() && is_busy()) work_.wait();
  file_.reset();
  std::error_code ignored;
  if (world_.is_root()) std::filesystem::remove(partial_name(path_), ignored);
}

void Save::explaining(const std::function<void()>& work) {
  try {
    work();
  } catch (const SharedFailure& failure) {
    give_up();
    const bool is_of_weights = world_.sum(has_broken_weights_ ? 1 : 0) > 0;
    throw SharedFailure(
        fmt::format("{}: the save failed: {}; {}, then run again to resume from the last checkpoint", path_.string(),
                    failure.what(), is_of_weights ? "lower optimizer.lr" : "check the disk's space, quota and health"),
        kExitFailure, failure.hosts());
  }
}

void Save::begin(const IoHints& hints) {
  world_.on_root([&] {
    if (!snapshot_.empty() && std::ssize(snapshot_) < shares_.largest()) fail("the snapshot is smaller than a share");
    header_bytes_ = checkpoint_header_bytes(record_);
    create_striped(partial_name(path_), hints).resize(header_bytes_ + datasets_.elements() * kValueBytes);
  });
  header_bytes_ = world_.sum(header_bytes_);
  shares_ = FileShares(datasets_.elements(), world_.size(), header_bytes_ / kValueBytes);
  const Exchange exchange(world_, state_, datasets_, shares_, Exchange::Way::kToFile);
  for (int64_t stripe = 0; stripe < shares_.stripes(); ++stripe) {
    exchange.gather(stripe, room_for(world_.rank(), stripe));
    world_.together([&] {
      if (snapshot_.empty()) write_stripe(stripe);
    });
  }
  start(&Save::write_rest);
}

void Save::start(void (Save::*work)()) {
  work_ = std::async(snapshot_.empty() ? std::launch::deferred : std::launch::async, [this, work] {
    const Clock::time_point began = Clock::now();
    (this->*work)();
    seconds_ += seconds_since(began);
  });
}

std::span<float> Save::room_for(int rank, int64_t stripe) {
  const int64_t first = shares_.first_of(rank, stripe);
  const int64_t count = shares_.first_of(rank, stripe + 1) - first;
  if (!snapshot_.empty()) return snapshot_.subspan(is_checking_ ? 0 : first - shares_.first_of(rank, 0), count);
  stripe_.resize(count);
  return stripe_;
}

void Save::write_stripe(int64_t stripe) {
  const int64_t first = shares_.first_of(world_.rank(), stripe);
  const std::span<float> values = room_for(world_.rank(), stripe);
  if (values.empty()) return;
  datasets_.for_each_part(first, values, [&](size_t dataset, int64_t /*position*/, std::span<float> own) {
    has_broken_weights_ = datasets_.state(dataset) == kMaster && !is_finite(own);
    if (has_broken_weights_) fail("{} is not finite", datasets_.tensor(dataset).name);
  });
  datasets_.add_to(written_, first, values);
  if (!file_) file_ = File::open_fresh(partial_name(path_), O_RDWR);
  file_->write_at(header_bytes_ + first * kValueBytes, std::ssize(values) * kValueBytes, values.data());
  if ((stripe + 1) % kStripesBetweenSyncs == 0) file_->sync();
  state_.beat();
}

void Save::write_rest() {
  for (int64_t stripe = 0; stripe < shares_.stripes() && !snapshot_.empty() && !is_given_up_; ++stripe)
    write_stripe(stripe);
  if (file_ && !is_given_up_) file_->sync();
  file_.reset();
}

/// Its last page is the first of the root's own share.
void Save::write_header() const {
  const std::string header = checkpoint_header(record_, written_, header_bytes_);
  const File file = File::open(partial_name(path_), O_RDWR);
  file.write_at(0, std::ssize(header), header.data());
  file.sync();
}

/// A rank that is far from the writer is likely on another host, whose cache has never had those pages.
void Save::read_back() {
  const int writer = (world_.rank() + world_.size() / 2) % world_.size();
  const File file = File::open_fresh(partial_name(path_), O_RDONLY);
  file.forget();
  for (int64_t stripe = 0; stripe < shares_.stripes() && !is_given_up_; ++stripe) {
    const int64_t first = shares_.first_of(writer, stripe);
    const std::span<float> values = room_for(writer, stripe);
    file.read_at(header_bytes_ + first * kValueBytes, std::ssize(values) * kValueBytes, values.data());
    datasets_.add_to(found_, first, values);
    state_.beat();
  }
}

void Save::check_and_name() const {
  const std::vector<uint64_t> recorded = Checkpoint(partial_name(path_)).checksums();
  for (size_t i = 0; i < datasets_.size(); ++i) {
    if (found_[i] != written_[i] || recorded.at(i) != written_[i])
      fail("{} does not read back as it was written", datasets_.name(i));
  }
  publish(path_);
}

bool Save::advance() {
  explaining([&] {
    world_.together([&] { work_.get(); });
    world_.sum(is_checking_ ? found_ : written_);
    world_.on_root([&] { is_checking_ ? check_and_name() : write_header(); });
    is_named_ = std::exchange(is_checking_, true);
    if (!is_named_) start(&Save::read_back);
  });
  return is_named_;
}

}  // namespace weft
