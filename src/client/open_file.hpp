#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "client/node.hpp"

namespace rpcrdma::client {

/// One open(2) of a regular file. It ends with FileSystem::release.
struct OpenFile {
  /// The opener, for one operation.
  Caller caller(Interruption* interruption) const {
    return {opener->credentials, opener->open_state, interruption};
  }

  NodePtr node;

  /// Reads and writes go out as the opener, whoever makes them.
  std::shared_ptr<const Caller> opener;
  Rights rights = 0;
  bool writable = false;

  /// A lock that was held through it is gone, so nothing more may be read or written.
  bool lost_lock = false;

  /// The file has not changed since it was last opened, so data cached then is still good.
  bool unchanged = false;

  /// Otherwise the kernel drops its pages, but only after our reply, and it does not say when.
  /// Until this is called every other opener must drop them too, or could get to them first.
  void note_open_complete() {
    if (stamp_at_open) {
      node->cached_pages = std::exchange(stamp_at_open, std::nullopt);
    }
  }
  std::optional<ContentStamp> stamp_at_open;

  // A late error is told once to a write, and once to a sync. Until that sync, every close
  // repeats it, since any of them may be of a mere copy of the descriptor.
  std::uint64_t errors_told_to_write = 0;
  std::uint64_t errors_told_to_sync = 0;
  std::uint64_t errors_past_for_close = 0;
};
using OpenFilePtr = std::shared_ptr<OpenFile>;

}  // namespace rpcrdma::client
