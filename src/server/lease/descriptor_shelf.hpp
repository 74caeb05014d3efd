#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "rpcrdma/function.hpp"
#include "support/executor.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::storage {

/// The socket pair that carries descriptors to and from the shelves, for one of them at a time.
/// Make it early: a new shelf copies, and then closes, every descriptor with a lower number.
struct ShelfChannel {
  ShelfChannel();

  UniqueFd outer;
  UniqueFd inner;
};

/// Keeps files open outside the process's descriptor table, in that of a thread of its own, so that
/// idle leases take no descriptor from connections and calls. RLIMIT_NOFILE bounds each table.
/// One thread at a time may use it. Only the destructor waits for a disk.
class DescriptorShelf {
 public:
  /// SCM_MAX_FD.
  static constexpr std::size_t kMaxBatch = 253;

  /// Null before Linux 5.9, or if there is no thread to be had. Call it as the daemon.
  static std::unique_ptr<DescriptorShelf> open(const ShelfChannel& channel);
  ~DescriptorShelf();

  std::size_t size() const noexcept { return size_; }

  /// Keeps a copy of each descriptor, and returns their numbers on the shelf, or none at all.
  /// `on_arrival` gets each index and number on the shelf's thread, where only those are valid.
  std::vector<int> put(std::span<const int> descriptors,
                       const Function<void(std::size_t index, int number)>& on_arrival);

  /// Another descriptor for the same open file. None if the process has no room for it.
  UniqueFd copy(int number);

  /// The same, and the shelf closes its own.
  UniqueFd take(int number);

 private:
  explicit DescriptorShelf(const ShelfChannel& channel) : channel_(channel) {}

  void serve();
  UniqueFd receive_one() const;

  /// Runs `work` on the shelf's thread, and waits for it.
  void run(const Task& work);

  const ShelfChannel& channel_;
  std::size_t size_ = 0;
  bool has_own_table_ = false;

  std::mutex mutex_;
  std::condition_variable changed_;
  const Task* work_ = nullptr;
  bool is_stopping_ = false;
  BackgroundJob job_;
};

}  // namespace rpcrdma::storage
