#include "client/fuse/kernel/fuse_kernel.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <libmount/libmount.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <memory>

#include <bit>
#include "client/core/random.hpp"
#include "client/fuse/kernel/caller_memory.hpp"
#include "client/fuse/kernel/mount_point.hpp"

namespace rpcrdma::mount {

FuseKernel::FuseKernel(EventLoop& loop, FuseChannel& channel, Task read_requests)
    : alias_directory_(fmt::format(".rpcrdma-{:016x}", client::seeded_at_random()())),
      scheduler_(loop),
      channel_(channel),
      read_requests_(std::move(read_requests)),
      notifications_(loop),
      page_jobs_(loop),
      inode_jobs_(loop),
      tasks_(loop) {}

void FuseKernel::attach(std::string mount_point, dev_t file_system, unsigned minor_version) {
  constexpr unsigned kFirstWithNoFlush = 35;
  can_skip_flush_ = minor_version >= kFirstWithNoFlush;
  constexpr unsigned kFirstWithIomap = 44;  // Linux 6.16 has the same number.
  clears_last_page_ = minor_version >= kFirstWithIomap;
  file_system_ = file_system;
  mount_point_ = std::move(mount_point);
  attached_ = true;
  tasks_.spawn(cache_alias_directory(0));
}

client::Async<void> FuseKernel::run(BlockingJobs& jobs, const Task& job) const {
  if (attached_) {
    co_await jobs.run(job);
  }
}

/// The result is ignored: the kernel refuses a notification only if it has no such inode, and then
/// there is nothing to correct.
void FuseKernel::invalidate(client::NodeId nodeid, std::int64_t offset, std::int64_t length) const {
  const fuse_notify_inval_inode_out header{.ino = nodeid, .off = offset, .len = length};
  (void)channel_.notify(FUSE_NOTIFY_INVAL_INODE, view_of(header));
}

void FuseKernel::expire_attributes(client::NodeId nodeid) {
  constexpr std::int64_t kNoPages = -1;
  if (attached_) {
    invalidate(nodeid, kNoPages, 0);
  }
}

client::Async<void> FuseKernel::drop_pages(client::NodeId nodeid, nfs::ByteRange range) {
  constexpr std::int64_t kToTheEnd = 0;
  const Task job = [&] {
    invalidate(
        nodeid, static_cast<std::int64_t>(range.begin),
        range.end > INT64_MAX ? kToTheEnd : static_cast<std::int64_t>(range.end - range.begin));
  };
  co_await run(notifications_, job);
}

client::Async<std::vector<std::byte>> FuseKernel::read_written(WrittenRange written) {
  std::vector<std::byte> bytes;
  if (const std::optional<BlockedCall> call = system_calls_.read(written.thread)) {
    const Task job = [&] { bytes = read_written_from_memory(written, *call); };
    co_await run(page_jobs_, job);
  }
  co_return bytes;
}

/// The path may be in a page of this mount, so the loop cannot read it.
client::Async<NameUse> FuseKernel::use_of_name(pid_t thread, std::string_view name) {
  std::string path;
  if (const std::optional<std::uint64_t> address = created_path_of(system_calls_.read(thread))) {
    const Task job = [&] { path = read_path_from_memory(thread, *address); };
    co_await run(page_jobs_, job);
  }
  co_return use_in_created_path(path, name);
}

/// FUSE_NOTIFY_STORE of a byte past the end raises the size. The byte itself must not be stored,
/// since the file may have a newer one by now. The kernel raises the size before it copies, so we
/// give it an address that faults.
client::Async<void> FuseKernel::raise_size(client::NodeId nodeid, std::uint64_t size) {
  const Task job = [&] {
    const fuse_notify_store_out header{.nodeid = nodeid, .offset = size - 1, .size = 1};
    constexpr std::uintptr_t kUnmapped = 1;
    (void)channel_.notify(FUSE_NOTIFY_STORE, view_of(header),
                          {std::bit_cast<const std::byte*>(kUnmapped), 1});
  };
  if (size > 0) {
    co_await run(notifications_, job);
  }
}

UniqueFd FuseKernel::open_if_ours(const std::string& path, mode_t type) const {
  UniqueFd place(::open(path.c_str(), O_PATH | O_CLOEXEC));
  struct statx status{};
  const bool is_ours =
      place && file_system_of(place.get(), "") == file_system_ &&
      ::statx(place.get(), "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE, &status) == 0 &&
      (status.stx_mode & S_IFMT) == type;
  return is_ours ? std::move(place) : UniqueFd();
}

/// Paths to each part of this file system that is mounted where that thread can see it.
std::vector<std::string> FuseKernel::mount_points_of(pid_t user) const {
  const std::unique_ptr<libmnt_table, decltype(&mnt_unref_table)> table(
      mnt_new_table_from_file(fmt::format("/proc/{}/mountinfo", user).c_str()), mnt_unref_table);
  const std::unique_ptr<libmnt_iter, decltype(&mnt_free_iter)> cursor(
      mnt_new_iter(MNT_ITER_BACKWARD), mnt_free_iter);
  std::vector<std::string> paths;
  libmnt_fs* entry = nullptr;
  while (table && cursor && mnt_table_next_fs(table.get(), cursor.get(), &entry) == 0) {
    if (mnt_fs_get_devno(entry) == file_system_) {
      paths.push_back(fmt::format("/proc/{}/root{}", user, mnt_fs_get_target(entry)));
    }
  }
  return paths;
}

/// Opens some directory of this mount. None is kept open, since that would prevent an unmount. The
/// mount point may have been covered, moved or detached, while a bind mount or a working directory
/// keeps the mount in use.
UniqueFd FuseKernel::open_any_directory(pid_t user) const {
  if (UniqueFd root = open_if_ours(mount_point_, S_IFDIR)) {
    return root;
  }
  std::vector<std::string> paths = mount_points_of(user);
  paths.push_back(fmt::format("/proc/{}/cwd", user));
  for (const std::string& path : paths) {
    if (UniqueFd directory = open_if_ours(path, S_IFDIR)) {
      return directory;
    }
  }
  return {};
}

/// Aliases are in a directory of their own, which the kernel keeps cached. In a real directory, the
/// lookup would wait for any change to that directory.
UniqueFd FuseKernel::open_alias(client::NodeId nodeid, pid_t user, int flags) const {
  const UniqueFd directory = open_any_directory(user);
  const std::string path = fmt::format("{}/{}", alias_directory_, nodeid);
  return UniqueFd(directory ? ::openat(directory.get(), path.c_str(), flags | O_CLOEXEC) : -1);
}

client::Async<void> FuseKernel::lock_inode(client::NodeId nodeid, pid_t user) {
  const Task job = [&] {
    if (const UniqueFd file = open_alias(nodeid, user, O_PATH)) {
      [[maybe_unused]] const int status =
          ::fchownat(file.get(), "", static_cast<uid_t>(-1), static_cast<gid_t>(-1), AT_EMPTY_PATH);
    }
  };
  co_await run(inode_jobs_, job);
}

client::Async<void> FuseKernel::cache_alias_directory(pid_t user) {
  const Task job = [&] {
    if (const UniqueFd parent = open_any_directory(user)) {
      const UniqueFd found(::openat(parent.get(), alias_directory_.c_str(), O_PATH | O_CLOEXEC));
    }
  };
  if (!std::exchange(caching_alias_directory_, true)) {
    co_await run(inode_jobs_, job);
    caching_alias_directory_ = false;
  }
}

/// Uses only the kernel's dcache. A real lookup would take the parent's lock, which the request
/// that is waiting for us may hold.
UniqueFd FuseKernel::open_cached_alias_directory(const UniqueFd& parent) const {
  open_how how{.flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_CACHED};
  const auto open = [&] {
    return UniqueFd(static_cast<int>(
        ::syscall(SYS_openat2, parent.get(), alias_directory_.c_str(), &how, sizeof how)));
  };
  UniqueFd directory = open();
  // With `default_permissions`, RESOLVE_CACHED also fails unless the kernel has the parent's
  // attributes and ACL. Walking through the parent fetches both, and each change to the parent
  // drops them again.
  constexpr int kMaxRenewals = 32;
  struct statx status{};
  for (int tries = 0; !directory && tries < kMaxRenewals &&
                      ::statx(parent.get(), ".", AT_STATX_DONT_SYNC, 0, &status) == 0;
       ++tries) {
    directory = open();
  }
  return directory;
}

/// If the kernel has evicted the alias directory, the job does not run, and the directory is cached
/// again for the next time.
client::Async<void> FuseKernel::run_with_alias_directory(pid_t user,
                                                         const Function<void(int)>& job) {
  bool missing = false;
  const Task find_and_run = [&] {
    const UniqueFd parent = open_any_directory(user);
    const UniqueFd directory = parent ? open_cached_alias_directory(parent) : UniqueFd();
    missing = parent && !directory;
    if (directory) {
      job(directory.get());
    }
  };
  co_await run(page_jobs_, find_and_run);
  if (missing) {
    tasks_.spawn(cache_alias_directory(user));
  }
}

/// The kernel drops a file's pages at an open, unless the reply has FOPEN_KEEP_CACHE.
client::Async<bool> FuseKernel::drop_all_pages(client::NodeId nodeid, pid_t user) {
  bool opened = false;
  const Function<void(int)> job = [&](int directory) {
    const UniqueFd file(::openat(directory, std::to_string(nodeid).c_str(),
                                 O_RDONLY | O_NONBLOCK | O_CLOEXEC | kDropPages | kSkipFlush));
    opened = static_cast<bool>(file);
  };
  // Without FOPEN_NOFLUSH, the close would wait for the inode's lock.
  if (can_skip_flush_) {
    co_await run_with_alias_directory(user, job);
  }
  expire_attributes(nodeid);
  co_return opened;
}

client::Async<std::optional<std::uint64_t>> FuseKernel::read_size(client::NodeId nodeid,
                                                                  pid_t user) {
  std::optional<std::uint64_t> size;
  const Function<void(int)> job = [&](int directory) {
    struct statx status{};
    if (::statx(directory, std::to_string(nodeid).c_str(), AT_STATX_DONT_SYNC, STATX_SIZE,
                &status) == 0) {
      size = status.stx_size;
    }
  };
  co_await run_with_alias_directory(user, job);
  // No directory could be reached, so perhaps only bind mounts of single files are left. We cannot
  // tell which of them is this inode, so we make the kernel fetch the size of each, and return no
  // size.
  const Task ask_each = [&] {
    for (const std::string& path : mount_points_of(user)) {
      struct statx status{};
      if (const UniqueFd file = open_if_ours(path, S_IFREG)) {
        ::statx(file.get(), "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_SIZE, &status);
      }
    }
  };
  if (!size) {
    co_await run(page_jobs_, ask_each);
  }
  co_return size;
}

client::Async<bool> FuseKernel::start_write_back(client::NodeId nodeid, pid_t user) {
  bool started = false;
  const Function<void(int)> job = [&](int directory) {
    const UniqueFd file(::openat(directory, std::to_string(nodeid).c_str(),
                                 O_RDONLY | O_NONBLOCK | O_CLOEXEC | kSkipFlush));
    // With all three flags, the call skips no page.
    started = file && ::sync_file_range(file.get(), 0, 0,
                                        SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE |
                                            SYNC_FILE_RANGE_WAIT_AFTER) == 0;
  };
  if (can_skip_flush_) {
    co_await run_with_alias_directory(user, job);
  }
  co_return started;
}

client::Async<void> FuseKernel::read_pages(client::NodeId nodeid, pid_t user,
                                           nfs::ByteRange range) {
  // readahead(2) reads at most the kernel's window.
  constexpr std::uint64_t kMaxAtOnce = 128 << 10;
  const Task job = [&] {
    const UniqueFd file = open_alias(nodeid, user, O_RDONLY | O_NONBLOCK | kSkipFlush);
    for (std::uint64_t offset = range.begin; file && offset < range.end; offset += kMaxAtOnce) {
      ::readahead(file.get(), static_cast<off_t>(offset), kMaxAtOnce);
    }
  };
  co_await run(inode_jobs_, job);
}

client::Async<void> FuseKernel::await_requests() {
  client::Condition next_turn(scheduler_);  // Do not start requests from inside another.
  co_await next_turn.wait(nullptr, Duration::zero());
  if (attached_) {
    read_requests_();
  }
}

/// Closing any descriptor of a file writes its pages back, and waits for them.
client::Async<bool> FuseKernel::write_back(client::NodeId nodeid, pid_t user) {
  bool opened = false;
  const Task job = [&] {
    opened = static_cast<bool>(open_alias(nodeid, user, O_RDONLY | O_NONBLOCK));
  };
  co_await run(inode_jobs_, job);
  co_return opened;
}

}  // namespace rpcrdma::mount
