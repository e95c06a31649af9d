#include "train/feed.hpp"

#include "base/clock.hpp"
#include "base/random.hpp"
#include "image/pixels.hpp"

namespace weft {
namespace {

Row masked(Row row, const Setup& setup, std::string_view stream, int64_t index) {
  mask_row(row, setup.masking, fold(fold(setup.planned.job.train.seed, hash_name(stream)), index));
  return row;
}

/// A GPU's rank has cores to spare for it. Of several damaged images, the first is the one that is refused.
void decode_images(std::map<int64_t, Row>& rows, const PlannedJob& planned, int64_t taken) {
  const ResolvedJob& job = planned.job;
  const int64_t threads = job.target.is_gpu() ? job.target.threads : 1;
  const auto decode_share = [&](int64_t share) {
    const auto end = std::next(rows.begin(), std::ssize(rows) * (share + 1) / threads);
    for (auto own = std::next(rows.begin(), std::ssize(rows) * share / threads); own != end; ++own) {
      const uint64_t key = fold(fold(job.train.seed, hash_name("augmentation")), taken + own->first);
      own->second.pixels = pixels_of(own->second.image, *planned.model.task.preprocessor, job.data.augment, key);
    }
  };
  std::vector<std::future<void>> shares;
  while (std::ssize(shares) < threads)
    shares.push_back(std::async(std::launch::async, decode_share, std::ssize(shares)));
  for (std::future<void>& share : shares) share.get();
}

}  // namespace

Feed::Feed(const Setup& setup, int rank, DataPlace place, int64_t taken)
    : setup_(setup),
      rank_(rank),
      order_(std::move(place), setup.planned.job.train.seed, setup.planned.job.data.shuffle),
      taken_(taken) {}

Feed::Step Feed::read(RowOrder order, int64_t taken) const {
  std::vector<int64_t> indices(setup_.planned.job.train.batch);
  for (int64_t& index : indices) index = order.next();
  Step step{{}, std::move(order)};
  for (const int64_t place : places_of(setup_.planned.training, rank_)) {
    if (place < std::ssize(indices))
      step.rows[place] = masked(setup_.train_rows->row(indices[place]), setup_, "masking", taken + place);
  }
  if (setup_.planned.model.task.reads_images()) decode_images(step.rows, setup_.planned, taken);
  return step;
}

void Feed::pass_over_step() {
  // Its rows may be why it is passed over, so a fault in reading them is dropped with them.
  ahead_ = {};
  for (int64_t row = 0; row < setup_.planned.job.train.batch; ++row, ++taken_) order_.next();
}

BatchCounts Feed::fill(Executor& executor) {
  const auto start = Clock::now();
  const int64_t batch = setup_.planned.job.train.batch;
  Step step = ahead_.valid() ? ahead_.get() : read(order_, taken_);
  waited_seconds_ = seconds_since(start);
  order_ = std::move(step.after);
  ahead_ = std::async(std::launch::async, &Feed::read, this, order_, taken_ += batch);
  return fill_batch(executor, setup_.planned.model.task, batch,
                    [&](int64_t place) { return std::move(step.rows.at(place)); });
}

Row held_out_row(const Setup& setup, int64_t index) {
  Row row = masked(setup.eval_rows.value().row(index), setup, "held out", index);
  const Task& task = setup.planned.model.task;
  if (task.reads_images()) row.pixels = pixels_of(row.image, *task.preprocessor);
  return row;
}

}  // namespace weft
