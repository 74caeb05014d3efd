#pragma once

#include <atomic>
#include <cstdint>
#include <span>

#include "lib/rpc/drc/drc.hpp"
#include "rpcrdma/server.hpp"

namespace rpcrdma::rpc {

/// Carries the DRC from one server to the next, as Server::record_replies describes.
///
/// A record is stored under its DRC entry's index, so the records obey the DRC's limits. The record
/// of an evicted entry stays until its index is reused, which is harmless: the reply is still the
/// right one.
class DrcJournal {
 public:
  explicit DrcJournal(ReplyRecorder recorder) : recorder_(std::move(recorder)) {}

  /// Fills an empty cache. Call it before any reply is recorded.
  RestoredReplies restore(std::span<const std::span<const std::byte>> records, Drc& cache,
                          TimePoint now);

  /// Any thread may call it.
  void record(Drc::Index index, const DrcKey& key, const Message& reply, ConnectionId connection,
              TimePoint made);

 private:
  ReplyRecorder recorder_;
  std::atomic<std::uint64_t> last_sequence_ = 0;
  /// The highest connection id in the records of earlier servers.
  std::uint64_t earlier_connections_ = 0;
};

}  // namespace rpcrdma::rpc
