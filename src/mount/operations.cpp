// The handshake with the kernel, and the operations that any kind of node has.

#include "mount/operations.hpp"

#include <linux/fuse.h>
#include <sys/statvfs.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <span>

#include "client/connect.hpp"
#include "mount/request.hpp"

namespace rpcrdma::mount {
namespace {

/// Read-ahead and direct I/O requests at a time. The kernel's default of 12 cannot fill a link.
constexpr unsigned kMaxBackground = 128;
constexpr std::uint64_t kBlockSize = 4096;

static_assert(R_OK == client::kMayRead && W_OK == client::kMayWrite && X_OK == client::kMayExecute);

void initialize(void* user_data, fuse_conn_info* connection) {
  Shared& shared = *static_cast<Shared*>(user_data);
  connection->max_read = static_cast<unsigned>(max_read(shared.files.limits()));
  connection->max_write = client::kMaxTransferSize;
  connection->max_background = kMaxBackground;
  connection->congestion_threshold = kMaxBackground * 3 / 4;
  // O_TRUNC then comes as a setattr, which is kept in order with writes. Every listing brings
  // attributes anyway, so the kernel may as well have them.
  connection->want &= ~static_cast<unsigned>(FUSE_CAP_ATOMIC_O_TRUNC | FUSE_CAP_READDIRPLUS_AUTO);
  // A default ACL overrides the umask, and a symlink's target never changes.
  connection->want |= connection->capable & (FUSE_CAP_DONT_MASK | FUSE_CAP_CACHE_SYMLINKS);
  // The kernel keeps to itself the kinds of lock that we do not ask for.
  connection->want &=
      ~static_cast<unsigned>((shared.server_locks.posix ? 0 : FUSE_CAP_POSIX_LOCKS) |
                             (shared.server_locks.flock ? 0 : FUSE_CAP_FLOCK_LOCKS));
  // Without the first, a lookup that waits for the server makes all others in its folder
  // unkillable. With the others it is the server that clears set-id bits on a write, which the
  // writer may have no right to do. A kernel ignores a flag that it does not know.
  shared.flags_for_handshake =
      FUSE_PARALLEL_DIROPS | FUSE_HANDLE_KILLPRIV | FUSE_HANDLE_KILLPRIV_V2;
  shared.initialized = true;
}

ssize_t write_to_kernel(int device, iovec* parts, int count, void* user_data) {
  const std::uint32_t flags =
      std::exchange(static_cast<Shared*>(user_data)->flags_for_handshake, 0);
  if (flags != 0 && count == 2 && parts[1].iov_len >= FUSE_COMPAT_22_INIT_OUT_SIZE) {
    static_cast<fuse_init_out*>(parts[1].iov_base)->flags |= flags;
  }
  return ::writev(device, parts, count);
}

client::OpenFilePtr file_of(fuse_req_t raw, const fuse_file_info* info) {
  const auto& files = Shared::of(raw).ledger.files;
  const auto found = info != nullptr ? files.find(info->fh) : files.end();
  return found != files.end() ? found->second : nullptr;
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

Async<void> get_attributes(Request request, client::OpenFilePtr file) {
  client::Outcome<void> outcome;
  if (client::FileSystem::attributes_valid_for(*request.node) == Duration::zero()) {
    const client::Caller caller = request.caller(file);
    outcome = co_await request.files().refresh(caller, *request.node);
  }
  request.reply_attributes(outcome);
}

Async<void> set_attributes(Request request, client::AttributeChanges changes,
                           client::OpenFilePtr file) {
  const client::Caller caller = request.caller(file);
  client::Outcome<void> outcome;
  // A server lets the owner resize a file whatever its mode, since it may be open for writing.
  if (changes.size && !(file && file->writable)) {
    outcome = co_await request.files().check_access(caller, *request.node, client::kMayWrite);
  }
  if (outcome) {
    outcome = co_await request.files().set_attributes(caller, *request.node, changes);
  }
  request.reply_attributes(outcome);
}

Async<void> check_access(Request request, int mask) {
  const client::Caller caller = request.caller();
  const auto wanted = static_cast<client::Rights>(mask & (R_OK | W_OK | X_OK));
  const auto outcome = co_await request.files().check_access(caller, *request.node, wanted);
  request.reply_status(outcome);
}

Async<void> read_link(Request request) {
  const client::Caller caller = request.caller();
  const auto target = co_await request.files().read_link(caller, *request.node);
  if (!target) {
    request.reply_status(target);
  } else if (target->size() >= PATH_MAX) {
    request.reply_error(ENAMETOOLONG);
  } else {
    fuse_reply_readlink(request.finish(), target->c_str());
  }
}

Async<void> measure_space(Request request) {
  const client::Caller caller = request.caller();
  const auto space = co_await request.files().space(caller, *request.node);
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
    Shared::of(raw).ledger.take_back(item.ino, item.nlookup);
  }
  fuse_reply_none(raw);
}

}  // namespace

std::size_t max_read(const client::Limits& limits) noexcept {
  return std::max(limits.read_size, static_cast<std::size_t>(::getpagesize()));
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
  operations.forget = [](fuse_req_t raw, fuse_ino_t id, std::uint64_t lookups) {
    fuse_forget_data item{id, lookups};
    forget(raw, 1, &item);
  };
  operations.getattr = [](fuse_req_t raw, fuse_ino_t id, fuse_file_info* info) {
    start(raw, id, get_attributes, file_of(raw, info));
  };
  operations.setattr = [](fuse_req_t raw, fuse_ino_t id, struct stat* status, int chosen,
                          fuse_file_info* info) {
    start(raw, id, set_attributes, changes_of(*status, chosen), file_of(raw, info));
  };
  operations.access = [](fuse_req_t raw, fuse_ino_t id, int mask) {
    start(raw, id, check_access, mask);
  };
  operations.readlink = [](fuse_req_t raw, fuse_ino_t id) { start(raw, id, read_link); };
  operations.statfs = [](fuse_req_t raw, fuse_ino_t id) { start(raw, id, measure_space); };
  add_extent_operations(operations);
  add_lock_operations(operations);
  add_xattr_operations(operations);
  add_name_operations(operations);
  add_file_operations(operations);
  return operations;
}

}  // namespace rpcrdma::mount
