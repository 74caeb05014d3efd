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

  static void fields(auto& self, auto& wire) {
    wire(self.rights, self.lost_lock, self.lock_losses, self.errors_seen_by_write,
         self.errors_seen_by_fsync, self.errors_ignored_by_close);
  }

  void save() {
    inode->journal().save(saved, RecordKind::open_file, inode->nodeid, *opener, *this);
  }

  /// Call it after the reply that may have reported a writeback error, and not before: a successor
  /// may then report the error again, but cannot leave it out.
  void save_errors_seen() {
    if (inode->writeback_errors().count > 0) {
      save();
      inode->save_state();
    }
  }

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

  Record saved;  ///< Other records refer to the file by this one's id.
};
using OpenFilePtr = std::shared_ptr<OpenFile>;

/// A predecessor's open files, by the ids of their records.
using InheritedFiles = std::map<std::uint64_t, OpenFilePtr>;

}  // namespace rpcrdma::client
