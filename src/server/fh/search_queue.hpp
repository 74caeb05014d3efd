#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <map>
#include <mutex>
#include <set>

#include "server/vfs/errno.hpp"
#include "server/vfs/periodic_task.hpp"

namespace rpcrdma::storage {

/// Runs searches for lost files in the background, so that no call waits long for one. Files that
/// are lost together share a search. Thread-safe.
class SearchQueue {
 public:
  using Inodes = std::set<std::uint64_t>;

  static constexpr std::size_t kCapacity = 1024;

  explicit SearchQueue(Function<ErrnoOr<void>(const Inodes&)> search)
      : search_(std::move(search)) {}

  /// Succeeds once a search for the file has ended, whether or not it found it. Returns EAGAIN if
  /// that takes longer than `timeout`: the search goes on, and the caller should come back.
  ErrnoOr<void> await(std::uint64_t ino, std::chrono::milliseconds timeout);

  bool stopping() const noexcept { return searcher_.stopping(); }

 private:
  bool search_once();

  Function<ErrnoOr<void>(const Inodes&)> search_;
  std::mutex mutex_;
  std::condition_variable ended_;
  Inodes waiting_;
  Inodes sought_;

  /// Each failure is kept until its caller retries, or the caller would be told to retry for ever.
  std::map<std::uint64_t, Errno> failures_;
  PeriodicTask searcher_{{}, [this] { return search_once(); }};
};

}  // namespace rpcrdma::storage
