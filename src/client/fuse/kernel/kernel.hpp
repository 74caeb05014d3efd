#pragma once

// This directory acts on the kernel, and inspects the processes behind its requests. It owns the
// threads that make blocking system calls on our own mount. Call it on the mount's event loop. It
// calls only the operating system.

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
  open_to_read,  ///< The same, for nothing but reading through the page cache.
  create,        ///< An open with O_CREAT.
  needs_server,  ///< It creates a name that must not exist.
  write,
  write_at,  ///< With RWF_NOAPPEND.
  truncate,
  connect,
  seek,
};

constexpr bool opens(SystemCall call) noexcept {
  return call == SystemCall::open || call == SystemCall::open_to_read || call == SystemCall::create;
}

/// What a system call that creates a file wants with one of the names on its path.
enum class NameUse : std::uint8_t {
  unknown,     ///< Also for any other system call.
  on_the_way,  ///< It is not the last, so it must exist.
  created,     ///< It is the last, and the server is asked to create it if it is missing.
};

/// What the mount can make the kernel do, beyond answering its requests.
///
/// Several operations are system calls that our own threads make on an alias: a silly name for the
/// inode, which only those threads can look up.
///
/// Each coroutine may cause requests, and ends only once those are answered. So never await one on
/// behalf of a request that holds a lock which the coroutine needs. A buffered READ or WRITE holds
/// the locks of its pages. A WRITE, SETATTR, FSYNC, LSEEK, LINK or RENAME holds the inode's lock,
/// and so may a GETATTR.
///
/// `user` is a thread that can reach the file, in case the mount point no longer leads to it.
class Kernel {
 public:
  // Open flags by which our thread tells the handler of an alias's OPEN how to reply.
  static constexpr int kDropPages = O_APPEND;
  static constexpr int kSkipFlush = O_DSYNC;

  /// A range of a buffered WRITE that has no reply yet. For an append, the range must start where
  /// the WRITE does.
  struct WrittenRange {
    pid_t thread = 0;
    nfs::ByteRange range;
    bool appends = false;
  };

  virtual ~Kernel() = default;

  /// Whether the thread is known to be in an open with O_TRUNC, which OPEN does not show.
  virtual bool opens_to_truncate(pid_t /*thread*/) { return false; }

  /// False only if the thread is known to be doing something else.
  virtual bool may_be_appending(pid_t /*thread*/) { return true; }

  /// Makes the kernel ask for the attributes before it next uses them. It also ignores the
  /// attributes in the reply to any request that it has already made, except a SETATTR or CREATE.
  virtual void expire_attributes(client::NodeId nodeid) = 0;

  // The next two are notifications. If the worker and its keeper are both killed while one waits
  // for a page that is being read, the mount hangs until it is aborted. So for a file that is in
  // use they are the last resort.

  /// Writes back and drops the pages, and expires the attributes. It needs the pages' locks.
  virtual client::Async<void> drop_pages(client::NodeId nodeid, nfs::ByteRange range) = 0;

  /// Makes the size at least this. It needs the last page's lock.
  virtual client::Async<void> raise_size(client::NodeId nodeid, std::uint64_t size) = 0;

  // The next six reach the inode by a LOOKUP of its alias, whose reply carries the size. Any of
  // them may fail to reach it. The first three need no directory's lock.

  /// As drop_pages(), for the whole file.
  virtual client::Async<bool> drop_all_pages(client::NodeId nodeid, pid_t user) = 0;
  virtual client::Async<std::optional<std::uint64_t>> read_size(client::NodeId nodeid,
                                                                pid_t user) = 0;

  /// Makes the kernel queue WRITEs for the dirty pages, and keep the pages. The alias's RELEASE
  /// arrives after those WRITEs.
  virtual client::Async<bool> start_write_back(client::NodeId nodeid, pid_t user) = 0;

  /// Takes the inode's lock and sends a SETATTR that changes nothing, whose reply sets the size.
  virtual client::Async<void> lock_inode(client::NodeId nodeid, pid_t user) = 0;

  /// Writes changed pages back, and keeps them. It needs the inode's lock.
  virtual client::Async<bool> write_back(client::NodeId nodeid, pid_t user) = 0;

  /// Makes the kernel start reading the range. Its READs have an alias's `fh`.
  virtual client::Async<void> read_pages(client::NodeId nodeid, pid_t user,
                                         nfs::ByteRange range) = 0;

  /// Ends once we have started every request that the kernel has queued by now. This is needed
  /// after a drop, which does not wait for a page whose WRITE was already queued.
  virtual client::Async<void> await_requests() = 0;

  /// Reads those bytes from the writing process's memory. Empty if that cannot be read.
  virtual client::Async<std::vector<std::byte>> read_written(WrittenRange written) = 0;

  /// Whether writeback clears a file's last page from the size on: see LastPage.
  virtual bool clears_last_page() const = 0;

  /// Whether a request comes from one of our threads. The path of an alias is `alias_directory()`
  /// in any directory of the mount, followed by the nodeid in decimal.
  virtual bool is_own_thread(pid_t thread) const = 0;
  virtual std::string_view alias_directory() const = 0;

  /// Only for a thread whose LOOKUP, GETATTR, SETATTR or WRITE is unanswered.
  virtual SystemCall system_call_of(pid_t thread) = 0;

  /// Only for a thread whose LOOKUP of the name is unanswered.
  virtual client::Async<NameUse> use_of_name(pid_t thread, std::string_view name) = 0;
};

}  // namespace rpcrdma::mount
