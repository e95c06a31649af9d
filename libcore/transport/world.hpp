#pragma once

#include <boost/core/noncopyable.hpp>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "runtime/progress.hpp"

namespace weft {

class Communicator;

/// A failure that every rank has learned of, and throws with the same message.
class SharedFailure : public Error {
 public:
  SharedFailure(const std::string& message, int status, std::vector<std::string> hosts = {})
      : Error(message), status_(status), hosts_(std::make_shared<const std::vector<std::string>>(std::move(hosts))) {}
  [[nodiscard]] int status() const { return status_; }
  /// Those that seem to be at fault.
  [[nodiscard]] const std::vector<std::string>& hosts() const { return *hosts_; }

 private:
  int status_;
  std::shared_ptr<const std::vector<std::string>> hosts_;  ///< so that a copy cannot throw
};

/// Is told why a job ends with status 1, and which hosts seem to be at fault. It must not throw.
using FailureSink = std::function<void(const std::string& message, const std::vector<std::string>& hosts)>;

/// MPI from start to end, and the small host-side exchanges of a job. All but the accessors are collective.
class World : boost::noncopyable {
 public:
  /// `progress` hears of every wait for other ranks, and must outlive this.
  explicit World(Progress* progress = nullptr);
  ~World();

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] int rank_on_node() const { return rank_on_node_; }
  [[nodiscard]] bool is_root() const { return rank_ == 0; }
  [[nodiscard]] const std::string& host(int rank) const { return hosts_.at(rank); }
  /// By rank.
  [[nodiscard]] const std::vector<std::string>& hosts() const { return hosts_; }
  /// For a wait that is not one of this class's own.
  [[nodiscard]] Progress::Awaiting awaiting() const { return Progress::Awaiting(progress_); }

  /// Runs work that needs no other rank. If it throws on any, all throw the lowest such rank's error as a
  /// SharedFailure.
  void together(const std::function<void()>& local_work) const;
  /// The same, for work that every rank does alike. What only some ranks meet is then no bad input, but their hosts'
  /// fault.
  void alike(const std::function<void()>& work) const;
  /// The same, for work that the root alone does.
  void on_root(const std::function<void()>& work) const;
  /// The others sleep meanwhile, and leave it their cores.
  void on_root_quietly(const std::function<void()>& work) const;

  [[nodiscard]] int64_t sum(int64_t value) const;
  [[nodiscard]] int64_t least(int64_t value) const;
  /// In place, wrapping on overflow.
  void sum(std::span<uint64_t> values) const;
  [[nodiscard]] std::string broadcast(std::string text, int from = 0) const;
  /// What each rank gave, which must be of one length.
  [[nodiscard]] std::vector<std::string> gather(const std::string& mine) const;
  /// On the root, what each rank gave; elsewhere nothing.
  [[nodiscard]] std::vector<std::string> gather_on_root(const std::string& mine) const;
  /// What each rank of this node gave, in the order of their ranks.
  [[nodiscard]] std::vector<std::vector<int64_t>> gather_on_node(const std::vector<int64_t>& mine) const;

  /// Runs a program's body, and returns its exit status. A SharedFailure is printed once. Any other error may leave
  /// ranks waiting, so it ends the whole job.
  [[nodiscard]] int run(const std::string& program, const std::function<void()>& body,
                        const FailureSink& record = {}) const;

 private:
  void share_failure(const std::function<void()>& work, bool is_alike) const;
  [[nodiscard]] std::string with_place(std::string message, int rank) const;
  [[noreturn]] void abort(int status) const;

  Progress* progress_;
  std::vector<std::string> hosts_;
  int rank_ = 0;
  int size_ = 1;
  int rank_on_node_ = 0;
  std::unique_ptr<Communicator> node_;
};

}  // namespace weft
