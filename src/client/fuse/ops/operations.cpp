// The INIT handshake, and the operations that apply to any type of inode.

#include "client/fuse/ops/operations.hpp"

#include <linux/fuse.h>
#include <sys/statvfs.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <span>

#include "client/connect/connect.hpp"
#include "client/fuse/fuse_request.hpp"
#include "client/fuse/ops/permissions.hpp"

namespace rpcrdma::mount {
namespace {

constexpr std::uint64_t kBlockSize = 4096;
constexpr client::Rights kReadAndWrite = client::kMayRead | client::kMayWrite;

/// FUSE_HAS_SYNCFS, of protocol 7.47. Without it, the kernel tells us nothing of sync(2).
constexpr std::uint64_t kHasSyncfs = std::uint64_t{1} << 44;

static_assert(R_OK == client::kMayRead && W_OK == client::kMayWrite && X_OK == client::kMayExecute);

void initialize(void* user_data, fuse_conn_info* connection) {
  MountState& mount = *static_cast<MountState*>(user_data);
  connection->max_read = static_cast<unsigned>(max_read(mount.files.context.server.limits()));
  connection->max_write = client::kMaxTransferSize;
  connection->max_background = KernelCache::kMaxBackground;
  connection->congestion_threshold = KernelCache::kMaxBackground * 3 / 4;
  // Without ATOMIC_O_TRUNC, O_TRUNC comes as a SETATTR, which is kept in order with writes. Without
  // READDIRPLUS_AUTO, the kernel always takes the attributes, which every listing brings anyway.
  connection->want &= ~static_cast<unsigned>(FUSE_CAP_ATOMIC_O_TRUNC | FUSE_CAP_READDIRPLUS_AUTO);
  // DONT_MASK, because a default ACL overrides the umask. CACHE_SYMLINKS, because a symlink's
  // target never changes.
  connection->want |= connection->capable & (FUSE_CAP_DONT_MASK | FUSE_CAP_CACHE_SYMLINKS);
  if (mount.files.context.settings.kernel_checks_access) {
    connection->want |= connection->capable & FUSE_CAP_POSIX_ACL;
  }
  // AUTO_INVAL_DATA drops a file's pages at each new mtime, even one from our own writes. But it
  // also makes every read(2) revalidate expired attributes, and a mount with no attribute cache has
  // no other way to get that.
  if (mount.caches_attributes) {
    connection->want &= ~static_cast<unsigned>(FUSE_CAP_AUTO_INVAL_DATA);
  }
  // The kernel handles locally the kinds of lock that we do not ask for.
  connection->want &= ~static_cast<unsigned>((mount.server_locks.posix ? 0 : FUSE_CAP_POSIX_LOCKS) |
                                             (mount.server_locks.flock ? 0 : FUSE_CAP_FLOCK_LOCKS));
  // Without PARALLEL_DIROPS, a lookup that waits for the server makes all others in its directory
  // unkillable. With the KILLPRIV flags the server clears set-id bits on a write, which the writer
  // may have no right to do. A kernel ignores a flag that it does not know.
  mount.flags_for_handshake = FUSE_PARALLEL_DIROPS | FUSE_HANDLE_KILLPRIV |
                              FUSE_HANDLE_KILLPRIV_V2 | (mount.offered_flags & kHasSyncfs);
  mount.minor_version = connection->proto_minor;
  mount.initialized = true;
}

ssize_t write_to_kernel(int device, iovec* parts, int count, void* user_data) {
  const std::uint64_t flags =
      std::exchange(static_cast<MountState*>(user_data)->flags_for_handshake, 0);
  if (flags != 0 && count == 2 && parts[1].iov_len >= FUSE_COMPAT_22_INIT_OUT_SIZE) {
    auto* const reply = static_cast<fuse_init_out*>(parts[1].iov_base);
    reply->flags |= static_cast<std::uint32_t>(flags);
    if (const auto high = static_cast<std::uint32_t>(flags >> 32);
        high != 0 && parts[1].iov_len == sizeof *reply) {
      reply->flags |= FUSE_INIT_EXT;
      reply->flags2 |= high;
    }
  }
  return ::writev(device, parts, count);
}

FuseFile* handle_of(fuse_req_t raw, const fuse_file_info* info) {
  auto& handles = MountState::of(raw).handles;
  const auto found = info != nullptr ? handles.find(info->fh) : handles.end();
  return found != handles.end() ? &found->second : nullptr;
}

client::AttributeChanges changes_of(const struct stat& status, int chosen) {
  const auto if_chosen = [chosen](int flag, auto value) {
    return (chosen & flag) != 0 ? std::optional(value) : std::nullopt;
  };
  const auto time = [&](int flag, int now_flag, timespec value) {
    return if_chosen(flag | now_flag, (chosen & now_flag) != 0 ? timespec{0, UTIME_NOW} : value);
  };
  return {.permissions = if_chosen(FUSE_SET_ATTR_MODE, status.st_mode & ALLPERMS),
          .uid = if_chosen(FUSE_SET_ATTR_UID, status.st_uid),
          .gid = if_chosen(FUSE_SET_ATTR_GID, status.st_gid),
          .size = if_chosen(FUSE_SET_ATTR_SIZE, static_cast<std::uint64_t>(status.st_size)),
          .accessed = time(FUSE_SET_ATTR_ATIME, FUSE_SET_ATTR_ATIME_NOW, status.st_atim),
          .modified = time(FUSE_SET_ATTR_MTIME, FUSE_SET_ATTR_MTIME_NOW, status.st_mtim)};
}

/// Those of `wanted` that the kernel may deny the caller, going by the cached mode.
client::Rights rights_mode_may_deny(const FuseRequest& request, client::Rights wanted) {
  const uid_t user = request.requester().uid;
  const client::Attributes& file = request.inode->cache.get();
  if (!request.files().context.settings.kernel_checks_access || user == 0) {
    return 0;
  }
  const client::Rights rights =
      rights_by_mode(file, user == file.uid ? Credentials{user} : request.caller().credentials);
  return static_cast<client::Rights>(wanted & ~rights);
}

/// Whether the cache may answer a GETATTR that has no `fh`. Before the kernel denies access by its
/// cached attributes, it sends one more GETATTR. That one must reach the server, where the right
/// may have been given since.
client::AnswerSource source_of_attributes(const FuseRequest& request) {
  const Inode& inode = *request.inode;
  if (!inode.cache.fresh()) {
    return client::AnswerSource::server;
  }
  const SystemCall call = request.mount.kernel.system_call_of(request.thread());
  if (call == SystemCall::unknown || call == SystemCall::forced_stat) {
    return client::AnswerSource::server;
  }
  const client::Rights to_search = inode.is_directory() ? client::kMayExecute : 0;
  const client::Rights wanted = call == SystemCall::stat ? to_search : to_search | kReadAndWrite;
  return rights_mode_may_deny(request, wanted) == 0 ? client::AnswerSource::cache
                                                    : client::AnswerSource::server;
}

/// The kernel checks permission before an OPEN, and normally the OPEN finds out whether the file
/// still has its name. If the old file's mode denies the caller, no OPEN comes, so the name is
/// checked here.
AsyncResult<void> check_name_before_open(FuseRequest& request, const client::Caller& caller,
                                         bool is_gone) {
  OpenRetries& retries = request.mount.retries;
  const client::Rights barred = rights_mode_may_deny(request, kReadAndWrite);
  if (barred == 0 || retries.expects(request.thread())) {
    co_return {};
  }
  if (!is_gone) {
    const auto named =
        co_await request.files().lookups.check_kernel_dentries(caller, *request.inode);
    if (named || named.error().number != ESTALE) {
      co_return named;
    }
  }
  // This ESTALE uses up the open's first try. Expect the retry with the right that the old mode
  // allows, so that such an open still succeeds.
  retries.expect(request.thread(), caller, *request.inode,
                 barred == client::kMayRead ? client::kMayWrite : client::kMayRead);
  co_return client::FileError{ESTALE};
}

/// Revalidates for a GETATTR that has no `fh`. `is_gone` is set if the server no longer has the
/// file. That is not an error if an OPEN may follow, since ESTALE here would use up one of the
/// open's two tries without preparing OpenRetries.
AsyncResult<void> revalidate_by_name(FuseRequest& request, bool& is_gone) {
  if (const int deferred = request.take_deferred_error()) {
    co_return client::FileError{deferred};
  }
  // Our own threads walk through a directory on behalf of a request that must not wait for the
  // server.
  if (request.mount.kernel.is_own_thread(request.thread())) {
    co_return {};
  }
  const client::AnswerSource source = source_of_attributes(request);
  if (source == client::AnswerSource::cache &&
      client::attributes_valid_for(*request.inode) > Duration::zero()) {
    co_return {};
  }
  const client::Caller caller = request.caller();
  const auto outcome =
      co_await request.files().attributes.revalidate(caller, *request.inode, source);
  is_gone = !outcome && outcome.error().number == ESTALE;
  if (!S_ISREG(request.inode->cache.get().mode) ||
      !(is_gone || (outcome && rights_mode_may_deny(request, kReadAndWrite) != 0))) {
    co_return outcome;
  }
  const SystemCall call = request.mount.kernel.system_call_of(request.thread());
  if (opens(call)) {
    co_return co_await check_name_before_open(request, caller, is_gone);
  }
  const bool may_be_opened =
      call == SystemCall::unknown && (request.mount.retries.expects(request.thread()) ||
                                      rights_mode_may_deny(request, client::kMayRead) == 0);
  co_return may_be_opened ? client::FileResult<void>() : outcome;
}

/// A GETATTR with an `fh` is for a read or lseek(2), which need only the size.
Async<void> get_attributes(FuseRequest request, FuseFile* handle) {
  client::FileResult<void> outcome;
  bool is_gone = false;
  if (handle != nullptr) {
    const client::Caller caller = request.caller(handle->file);
    outcome = co_await request.files().attributes.revalidate_size(
        caller, *request.inode,
        handle->direct ? client::AnswerSource::server : client::AnswerSource::cache);
  } else {
    outcome = co_await revalidate_by_name(request, is_gone);
  }
  if (outcome) {
    outcome = co_await request.mount.cache.revalidate_for_getattr(
        request.interruption(), request.fuse_inode, request.thread());
  }
  request.reply_attributes(outcome, is_gone);
}

/// After a direct write past the end has failed, the kernel truncates the file to its own cached
/// size, to undo any part that was written. That would also cut off what other clients have
/// written. This tells such a SETATTR from ftruncate(2), which looks the same.
bool undoes_a_direct_write(const FuseRequest& request, FuseFile& handle, std::uint64_t size) {
  const auto failed = std::exchange(handle.failed_write, std::nullopt);
  if (!failed && request.fuse_inode->size_is_known && size != request.fuse_inode->size) {
    return false;
  }
  const SystemCall call = request.mount.kernel.system_call_of(request.thread());
  if (call != SystemCall::unknown) {
    return call != SystemCall::truncate;
  }
  // A write that fails before it reaches us, as with EFAULT, is not recorded. Then only the
  // requested size identifies the undo.
  return failed ? failed->thread == request.thread() && size < failed->end &&
                      failed->size.value_or(size) == size
                : handle.direct && size == request.fuse_inode->size;
}

/// The SETATTR for O_TRUNC comes after its OPEN, with no `fh`. If the file has lost its name in
/// between, the server knows the file only through that open, which this finds.
const FuseFile* file_being_opened(const FuseRequest& request) {
  const SystemCall call = request.mount.kernel.system_call_of(request.thread());
  if (!opens(call) && call != SystemCall::needs_server) {
    return nullptr;
  }
  std::uint64_t latest = kNoHandle;
  for (const auto& [number, handle] : request.mount.handles) {
    if (handle.fuse_inode == request.fuse_inode && handle.opener == request.thread()) {
      latest = std::max(latest, number);
    }
  }
  return latest != kNoHandle ? &request.mount.handles.at(latest) : nullptr;
}

Async<void> set_attributes(FuseRequest request, client::AttributeChanges changes,
                           FuseFile* handle) {
  const client::OpenFilePtr file = handle != nullptr ? handle->file : nullptr;
  if (changes.size && file && undoes_a_direct_write(request, *handle, *changes.size)) {
    co_return request.reply_changed_attributes({}, std::nullopt);
  }
  client::Caller caller = request.caller(file);
  // The kernel has checked that the owner is in the new group. That group may not be among the 16
  // that AUTH_SYS carries, so it is put first.
  if (std::vector<std::uint32_t>& groups = caller.credentials.groups;
      changes.gid && request.files().context.settings.kernel_checks_access &&
      caller.credentials.uid != 0 && std::ranges::count(groups, *changes.gid) == 0) {
    groups.insert(groups.begin(), *changes.gid);
  }
  client::FileResult<void> outcome;
  // A server lets the owner resize a file whatever its mode, in case the file is open for writing.
  // So without such an open, the right to write is checked here.
  if (changes.size && !(file && file->writable)) {
    outcome = co_await request.files().access.check(caller, *request.inode, client::kMayWrite);
  }
  if (outcome) {
    outcome =
        co_await request.files().attribute_writer.set_attributes(caller, *request.inode, changes);
  }
  const bool lost_name = !outcome && outcome.error().number == ESTALE && changes.size && !file;
  if (const FuseFile* opened = lost_name ? file_being_opened(request) : nullptr;
      opened != nullptr && opened->file->writable) {
    const client::Caller opener = request.caller(opened->file);
    outcome =
        co_await request.files().attribute_writer.set_attributes(opener, *request.inode, changes);
    const bool is_gone = !outcome && outcome.error().number == ESTALE;
    if (is_gone && opened->is_retry) {
      // Succeed as if the file had been replaced just after the open, which NFSv3 cannot prevent.
      co_return request.reply_changed_attributes({}, std::nullopt);
    }
    if (is_gone) {
      request.mount.retries.expect(request.thread(), opener, *request.inode, opened->file->rights);
    }
  }
  if (changes.size) {
    co_await request.mount.cache.prepare_truncation(request.interruption(), *request.fuse_inode);
  }
  request.reply_changed_attributes(outcome, changes.size);
}

/// A change to a directory is on stable storage when its call ends, so only SYNCFS, which has
/// kNoHandle, has work to do.
Async<void> sync_directory(FuseRequest request, std::uint64_t handle) {
  client::FileResult<void> outcome;
  if (handle == kNoHandle) {
    outcome = co_await request.files().write_behind.sync_all(request.interruption());
  }
  request.reply_status(outcome);
}

Async<void> check_access(FuseRequest request, int mask) {
  const client::Caller caller = request.caller();
  const auto wanted = static_cast<client::Rights>(mask & (R_OK | W_OK | X_OK));
  const auto outcome = co_await request.files().access.check(caller, *request.inode, wanted);
  request.reply_status(outcome);
}

Async<void> read_link(FuseRequest request) {
  const client::Caller caller = request.caller();
  const auto target = co_await request.files().queries.read_link(caller, *request.inode);
  if (!target) {
    request.reply_status(target);
  } else if (target->size() >= PATH_MAX) {
    request.reply_error(ENAMETOOLONG);
  } else {
    fuse_reply_readlink(request.finish(), target->c_str());
  }
}

Async<void> get_statfs(FuseRequest request) {
  const client::Caller caller = request.caller();
  const auto space = co_await request.files().queries.space(caller, *request.inode);
  if (!space) {
    co_return request.reply_status(space);
  }
  struct statvfs status{};
  status.f_bsize = status.f_frsize = kBlockSize;
  status.f_blocks = space->total_bytes / kBlockSize;
  status.f_bfree = space->free_bytes / kBlockSize;
  status.f_bavail = space->available_bytes / kBlockSize;
  status.f_files = space->total_files;
  status.f_ffree = space->free_files;
  status.f_namemax = NAME_MAX;
  fuse_reply_statfs(request.finish(), &status);
}

void forget(fuse_req_t raw, std::size_t count, fuse_forget_data* items) {
  for (const fuse_forget_data& item : std::span(items, count)) {
    MountState::of(raw).forget(item.ino, item.nlookup);
  }
  fuse_reply_none(raw);
}

}  // namespace

std::size_t max_read(const client::Limits& limits) noexcept {
  return std::max(limits.read_size, static_cast<std::size_t>(::getpagesize()));
}

/// libfuse 3.14 knows neither the upper half of the kernel's INIT flags nor SYNCFS. So the flags
/// are read here, and SYNCFS is rewritten as an FSYNCDIR of the root with kNoHandle.
void dispatch(MountState& mount, std::size_t size) {
  const Buffer held = mount.received.share();
  auto* const header = reinterpret_cast<fuse_in_header*>(held.data());
  std::byte* const body = held.data() + sizeof *header;
  if (header->opcode == FUSE_INIT && size >= sizeof *header + sizeof(fuse_init_in)) {
    const auto* const offer = reinterpret_cast<const fuse_init_in*>(body);
    mount.offered_flags = offer->flags | std::uint64_t{offer->flags2} << 32;
  } else if (header->opcode == FUSE_SYNCFS) {
    new (body) fuse_fsync_in{.fh = kNoHandle};
    size = sizeof *header + sizeof(fuse_fsync_in);
    header->opcode = FUSE_FSYNCDIR;
    header->len = static_cast<std::uint32_t>(size);
  }
  const fuse_buf buffer{.size = size, .mem = held.data()};
  fuse_session_process_buf(mount.session, &buffer);
}

fuse_custom_io device_io() {
  return {.writev = write_to_kernel,
          .read = [](int device, void* bytes, std::size_t size, void* /*user_data*/) {
            return ::read(device, bytes, std::min(size, kMaxRequestSize));
          }};
}

fuse_lowlevel_ops all_operations() {
  fuse_lowlevel_ops operations{};
  operations.init = initialize;
  operations.forget_multi = forget;
  operations.forget = [](fuse_req_t raw, fuse_ino_t nodeid, std::uint64_t nlookup) {
    fuse_forget_data item{nodeid, nlookup};
    forget(raw, 1, &item);
  };
  operations.getattr = [](fuse_req_t raw, fuse_ino_t nodeid, fuse_file_info* info) {
    if (!answer_alias_getattr(raw, nodeid)) {
      start(raw, nodeid, get_attributes, handle_of(raw, info));
    }
  };
  operations.setattr = [](fuse_req_t raw, fuse_ino_t nodeid, struct stat* status, int chosen,
                          fuse_file_info* info) {
    if (!answer_alias_setattr(raw, nodeid)) {
      start(raw, nodeid, set_attributes, changes_of(*status, chosen), handle_of(raw, info));
    }
  };
  operations.fsyncdir = [](fuse_req_t raw, fuse_ino_t nodeid, int /*data_only*/,
                           fuse_file_info* info) { start(raw, nodeid, sync_directory, info->fh); };
  operations.access = [](fuse_req_t raw, fuse_ino_t nodeid, int mask) {
    start(raw, nodeid, check_access, mask);
  };
  operations.readlink = [](fuse_req_t raw, fuse_ino_t nodeid) { start(raw, nodeid, read_link); };
  operations.statfs = [](fuse_req_t raw, fuse_ino_t nodeid) { start(raw, nodeid, get_statfs); };
  add_extent_operations(operations);
  add_lock_operations(operations);
  add_xattr_operations(operations);
  add_name_operations(operations);
  add_open_operations(operations);
  add_file_operations(operations);
  return operations;
}

}  // namespace rpcrdma::mount
