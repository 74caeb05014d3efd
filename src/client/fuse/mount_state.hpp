#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "client/connect/connect.hpp"
#include "client/fs/file_system.hpp"
#include "client/fuse/cache/inode_shrinker.hpp"
#include "client/fuse/cache/kernel_cache.hpp"
#include "client/fuse/cache/mount_point_dentries.hpp"
#include "client/fuse/copy_threads.hpp"
#include "client/fuse/device/fuse_device.hpp"
#include "client/fuse/inbox.hpp"
#include "client/fuse/kernel/group_cache.hpp"
#include "client/fuse/ops/open_retries.hpp"
#include "client/fuse/ops/split_writes.hpp"
#include "client/fuse/watchdog.hpp"
#include "client/fuse/write_throttle.hpp"
#include "client/options/options.hpp"

namespace rpcrdma::mount {

/// The `fh` of an open by one of our own threads has this bit, and the worker's number. Other opens
/// are numbered from 1.
inline constexpr std::uint64_t kAliasHandle = std::uint64_t{1} << 63;
constexpr bool is_alias_handle(std::uint64_t fh) noexcept { return (fh & kAliasHandle) != 0; }

/// The kernel's request whose reply gives the kernel what a record describes. If that request is
/// still unanswered, a successor discards the record.
using RequestId = std::uint64_t;

/// An open regular file, which the kernel refers to by its `fh`.
struct FuseFile {
  struct FailedWrite {
    pid_t thread = 0;
    std::uint64_t end = 0;
    std::optional<std::uint64_t> size;  ///< The kernel's size, if known.
  };

  /// Call it for the opener, and for each thread that reads a page. Any of them may have the file
  /// mapped.
  void note_user(pid_t thread);
  std::span<const pid_t> processes();

  static void fields(auto& self, auto& wire) {
    wire(self.fh, self.opened_by, self.opener, self.is_retry, self.direct, self.bypasses_pages);
  }

  std::uint64_t fh = 0;
  RequestId opened_by = 0;
  client::OpenFilePtr file;
  FuseInodePtr fuse_inode;
  pid_t opener = 0;
  bool is_retry = false;                    ///< This open was the kernel's second and last try.
  bool direct = false;                      ///< It has, or once had, O_DIRECT.
  std::optional<FailedWrite> failed_write;  ///< The last failed direct write past the end.
  std::vector<pid_t> users;                 ///< The latest few.
  /// The first so many `users` are process ids, and the rest thread ids.
  std::size_t resolved_users = 0;
  bool bypasses_pages = false;  ///< It has FOPEN_DIRECT_IO, which outlasts O_DIRECT.
  client::Record saved;
};

/// An open directory, likewise.
struct FuseDirectory {
  std::uint64_t fh = 0;
  RequestId opened_by = 0;
  std::shared_ptr<client::Listing> listing;
  client::Record saved;
};

/// The state that all of a mount's request handlers share.
struct MountState {
  /// Call it before the reply. If the reply fails, undo it with close_handle().
  void add_handle(FuseFile handle);
  void note_direct(FuseFile& handle);
  void save(FuseFile& handle) const;
  void save(FuseDirectory& directory) const;
  std::uint64_t own_alias_handle() const;

  /// Call it for each reply that gives the kernel the inode under that name. It adds one to
  /// nlookup.
  void add_lookup(const client::Inode& parent, std::string_view name,
                  const client::InodePtr& inode);

  void close_handle(std::uint64_t number);
  void forget(client::NodeId nodeid, std::uint64_t nlookup);

  /// For the end of the mount, once no more requests are read. The first interrupts what is under
  /// way. The second also waits for that, and releases what the kernel held.
  void interrupt_all();
  client::Async<void> finish();

  Scheduler& scheduler;
  client::FileSystem& files;
  FuseChannel& channel;
  Kernel& kernel;
  WriteThrottle& throttle;
  bool wait_for_writes = false;
  bool caches_attributes = true;
  ServerLocks server_locks;
  bool ending = false;  ///< The requests that are left are being interrupted.
  /// Of the kernel's protocol, once INIT has come.
  std::optional<unsigned> minor_version;
  Inbox inbox{files.context.journal()};

  GroupCache groups;
  FuseInodeTable fuse_inodes;
  MountPointDentries mount_point_dentries{files.context.journal()};
  std::unordered_map<std::uint64_t, FuseFile> handles;
  std::unordered_map<std::uint64_t, FuseDirectory> listings;
  std::uint64_t last_handle = 0;
  std::size_t open_reads = 0;  ///< READ requests that have no reply yet.
  CopyThreads copy_threads{scheduler};
  SplitWrites split_writes{scheduler, kernel};

  BackgroundTasks background{scheduler};
  KernelCache cache{scheduler, files, kernel, fuse_inodes, background};
  OpenRetries retries{scheduler, files.context.journal(), files.lookups, files.opener, kernel};
  InodeShrinker shrinker{channel, fuse_inodes, files.context.settings.max_inodes};
  Watchdog watchdog{scheduler, files.context.server};
  client::TaskGroup operations{scheduler};
};

}  // namespace rpcrdma::mount
