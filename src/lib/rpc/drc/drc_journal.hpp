#pragma once

#include <atomic>
#include <cstdint>
#include <span>

#include "lib/rpc/drc/drc.hpp"
#include "rpcrdma/server.hpp"

namespace rpcrdma::rpc {

/// Carries the reply cache from one server to the next, as Server::record_replies describes.
///
/// A record lies in the slot that its reply has in the cache, so the records obey the cache's
/// limits. One that the cache has let go of stays until its slot is reused: it is still true.
class ReplyJournal {
 public:
  explicit ReplyJournal(ReplyRecorder recorder) : recorder_(std::move(recorder)) {}

  /// Fills an empty cache. Call it before any reply is recorded.
  RestoredReplies restore(std::span<const std::span<const std::byte>> records, ReplyCache& cache,
                          TimePoint now);

  /// Any thread may call it.
  void record(ReplyCache::Slot slot, const CallKey& key, const Message& reply,
              ConnectionId connection, TimePoint made);

 private:
  ReplyRecorder recorder_;
  std::atomic<std::uint64_t> last_sequence_ = 0;
  std::uint64_t earlier_connections_ = 0;  ///< The highest number that earlier servers gave one.
};

}  // namespace rpcrdma::rpc
