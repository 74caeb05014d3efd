#pragma once

#include <fcntl.h>
#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "client/inode/inode.hpp"

namespace rpcrdma::mount {

/// What a thread that waits for one of our replies is doing. FUSE sends the same request for system
/// calls that need different answers.
enum class SystemCall : std::uint8_t {
  unknown,
  ordinary,
  stat,
  forced_stat,   ///< With AT_STATX_FORCE_SYNC.
  open,          ///< Of a name that may exist.
  create,        ///< The same, with O_CREAT.
  needs_server,  ///< It makes a name that must not exist.
  write,
  write_at,  ///< With RWF_NOAPPEND.
  truncate,
  connect,
  seek,
};

constexpr bool opens(SystemCall call) noexcept {
  return call == SystemCall::open || call == SystemCall::create;
}

/// What the mount can have its kernel do, beyond answering requests.
///
/// Each coroutine may cause requests, and ends only once those are answered. So never await one
/// for a request that holds what it needs. A buffered READ or WRITE holds the locks of its pages.
/// A WRITE, SETATTR, FSYNC, LSEEK, LINK or RENAME holds the inode's lock, and so may a GETATTR.
/// `user` is a thread that can reach the file, for when the mount point no longer leads to it.
class Kernel {
 public:
  // Flags by which the OPEN of an alias says what its reply is to do.
  static constexpr int kDropPages = O_APPEND;
  static constexpr int kSkipFlush = O_DSYNC;

  /// Bytes of a buffered WRITE that is unanswered. For an append, they must be its first.
  struct WrittenRange {
    pid_t thread = 0;
    nfs::ByteRange range;
    bool appends = false;
  };

  virtual ~Kernel() = default;

  /// Has the attributes asked for before their next use. The kernel also drops those in the reply
  /// to any request that it has already made, except a SETATTR or CREATE.
  virtual void expire_attributes(client::NodeId nodeid) = 0;

  // If the process is killed while one of these two waits for a page that is being read, the mount
  // hangs until it is aborted. So for a file that is in use they are the last resort.

  /// Writes back and drops the pages, and expires the attributes. It needs the pages' locks.
  virtual client::Async<void> drop_pages(client::NodeId nodeid, nfs::ByteRange range) = 0;

  /// Makes the size at least this. It needs the last page's lock.
  virtual client::Async<void> raise_size(client::NodeId nodeid, std::uint64_t size) = 0;

  // These reach the inode by a LOOKUP of an alias, whose reply carries the size. Any of them
  // may fail to. The first three need no directory's lock.

  /// As drop_pages(), for the whole file.
  virtual client::Async<bool> drop_all_pages(client::NodeId nodeid, pid_t user) = 0;
  virtual client::Async<std::optional<std::uint64_t>> read_size(client::NodeId nodeid,
                                                                pid_t user) = 0;

  /// Queues the WRITEs for changed pages, and keeps the pages. The alias's RELEASE follows them.
  virtual client::Async<bool> start_write_back(client::NodeId nodeid, pid_t user) = 0;

  /// Takes the inode's lock and sends a SETATTR that changes nothing, whose reply sets the size.
  virtual client::Async<void> lock_inode(client::NodeId nodeid, pid_t user) = 0;

  /// Writes changed pages back, and keeps them. It needs the inode's lock.
  virtual client::Async<bool> write_back(client::NodeId nodeid, pid_t user) = 0;

  /// Has the kernel begin to read the range, by READs with no handle.
  virtual client::Async<void> read_pages(client::NodeId nodeid, pid_t user,
                                         nfs::ByteRange range) = 0;

  /// Ends once the requests that the kernel has queued by now have been begun. A drop does not wait
  /// for a page that was on its way to us already.
  virtual client::Async<void> await_requests() = 0;

  /// What the writer's own memory has for those bytes. Empty if that cannot be read.
  virtual client::Async<std::vector<std::byte>> read_written(WrittenRange written) = 0;

  /// Whether writeback clears a file's last page from the size on: see LastPage.
  virtual bool clears_last_page() const = 0;

  /// Whether a request comes from one of our threads. They look up `alias_directory()` in any
  /// directory of the mount, and then the node's id in that, in decimal.
  virtual bool is_own_thread(pid_t thread) const = 0;
  virtual std::string_view alias_directory() const = 0;

  /// Only for a thread whose LOOKUP, GETATTR, SETATTR or WRITE is unanswered.
  virtual SystemCall system_call_of(pid_t thread) = 0;
};

}  // namespace rpcrdma::mount
