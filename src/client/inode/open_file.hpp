#pragma once

#include <cstdint>
#include <memory>

#include "client/inode/inode.hpp"

namespace rpcrdma::client {

/// One open(2) of a regular file. It ends with FileOpener::release().
struct OpenFile {
  /// The opener, for one operation.
  Caller caller(Interruption* interruption) const {
    return {opener->credentials, opener->open_state, interruption};
  }

  /// Whether a shared mapping of it can be written to.
  bool is_mappable() const noexcept { return writable && (rights & kMayRead) != 0; }

  InodePtr inode;

  /// Reads and writes go out as the opener, whoever makes them.
  std::shared_ptr<const Caller> opener;
  Rights rights = 0;
  bool writable = false;

  /// A lock that was held through it is gone, so nothing more may be read or written.
  bool lost_lock = false;

  std::uint64_t lock_losses = 0;  ///< The inode's count at the time of the open.

  // Values of WritebackErrors::count. A writeback error is reported once to a write, and once to an
  // fsync. Until that fsync, every close repeats it, since any of them may be closing only a copy
  // of the descriptor.
  std::uint64_t errors_seen_by_write = 0;
  std::uint64_t errors_seen_by_fsync = 0;
  std::uint64_t errors_ignored_by_close = 0;
};
using OpenFilePtr = std::shared_ptr<OpenFile>;

}  // namespace rpcrdma::client
