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
#include "client/fuse/device/fuse_device.hpp"
#include "client/fuse/ops/open_retries.hpp"
#include "client/fuse/watchdog.hpp"
#include "client/fuse/write_throttle.hpp"
#include "client/options/options.hpp"

namespace rpcrdma::mount {

/// The largest write, and a page for its headers.
inline constexpr std::size_t kMaxRequestSize = client::kMaxTransferSize + 4096;

/// The `fh` of an open by one of our own threads. Other opens are numbered from 1.
inline constexpr std::uint64_t kNoHandle = 0;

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

  client::OpenFilePtr file;
  FuseInodePtr fuse_inode;
  pid_t opener = 0;
  bool is_retry = false;                    ///< This open was the kernel's second and last try.
  bool direct = false;                      ///< It has, or once had, O_DIRECT.
  std::optional<FailedWrite> failed_write;  ///< The last failed direct write past the end.
  std::vector<pid_t> users;                 ///< The latest few.
  /// The first so many `users` are process ids, and the rest thread ids.
  std::size_t resolved_users = 0;
};

/// The state that all of a mount's request handlers share.
struct MountState {
  void note_direct(FuseFile& handle);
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
  /// The buffer of the request that is being dispatched. A large WRITE takes the buffer over.
  Buffer received;

  FuseInodeTable fuse_inodes;
  MountPointDentries mount_point_dentries;
  std::unordered_map<std::uint64_t, FuseFile> handles;
  std::unordered_map<std::uint64_t, std::shared_ptr<client::Listing>> listings;
  std::uint64_t last_handle = kNoHandle;

  BackgroundTasks background{scheduler};
  KernelCache cache{scheduler, files, kernel, fuse_inodes, background};
  OpenRetries retries{scheduler, files.lookups, files.opener, kernel};
  InodeShrinker shrinker{channel, fuse_inodes, files.context.settings.max_inodes};
  Watchdog watchdog{scheduler, files.context.server};
  client::TaskGroup operations{scheduler};
};

}  // namespace rpcrdma::mount
