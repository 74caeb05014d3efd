// The INIT handshake, and the way from a request's bytes to its handler.

#include "client/fuse/ops/operations.hpp"

#include <unistd.h>

#include <algorithm>

#include "client/fuse/mount_state.hpp"

namespace rpcrdma::mount {
namespace {

/// Two flags are left out on purpose. Without ATOMIC_O_TRUNC, O_TRUNC comes as a SETATTR, which is
/// kept in order with writes. Without READDIRPLUS_AUTO, the kernel always takes the attributes,
/// which every listing brings anyway.
std::uint64_t wanted_flags(const MountState& mount) {
  std::uint64_t flags = FUSE_ASYNC_READ | FUSE_ASYNC_DIO | FUSE_DO_READDIRPLUS;
  // A default ACL overrides the umask, and a symlink's target never changes.
  flags |= FUSE_DONT_MASK | FUSE_CACHE_SYMLINKS;
  // Otherwise a lookup that waits for the server makes all others in its directory unkillable.
  flags |= FUSE_PARALLEL_DIROPS;
  // The server clears set-id bits on a write, which the writer may have no right to do.
  flags |= FUSE_HANDLE_KILLPRIV | kInitHandleKillprivV2;
  // Otherwise the kernel tells us nothing of sync(2).
  flags |= kInitHasSyncfs;
  flags |= mount.files.context.settings.kernel_checks_access ? FUSE_POSIX_ACL : 0U;
  // AUTO_INVAL_DATA drops a file's pages at each new mtime, even one from our own writes. But it
  // also makes every read(2) revalidate expired attributes, and a mount with no attribute cache has
  // no other way to get that.
  flags |= mount.caches_attributes ? 0U : FUSE_AUTO_INVAL_DATA;
  // The kernel handles locally the kinds of lock that we do not ask for.
  flags |= mount.server_locks.posix ? FUSE_POSIX_LOCKS : 0U;
  flags |= mount.server_locks.flock ? FUSE_FLOCK_LOCKS : 0U;
  return flags;
}

void initialize(Incoming& incoming) {
  const auto offer = incoming.arguments<InitIn>();
  incoming.mount.minor_version = offer.minor_version;
  if (const std::optional<InitOut> agreed = answer_init(
          offer,
          {wanted_flags(incoming.mount), client::kMaxTransferSize, KernelCache::kMaxBackground})) {
    incoming.responder.send(*agreed);
  } else {
    incoming.responder.error(EPROTO);
  }
}

void forget(Incoming& incoming) {
  for (const fuse_forget_one& item : incoming.request.forgets()) {
    incoming.mount.forget(item.nodeid, item.nlookup);
  }
}

Handlers all_handlers() {
  Handlers handlers{};
  handlers[FUSE_INIT] = initialize;
  handlers[FUSE_DESTROY] = [](Incoming& incoming) { incoming.responder.error(0); };
  handlers[FUSE_FORGET] = handlers[FUSE_BATCH_FORGET] = forget;
  handlers[FUSE_INTERRUPT] = [](Incoming& incoming) {
    incoming.mount.watchdog.note_signal(incoming.arguments<fuse_interrupt_in>().unique);
  };
  for (const auto add :
       {add_inode_operations, add_extent_operations, add_lock_operations, add_xattr_operations,
        add_name_operations, add_open_operations, add_file_operations}) {
    add(handlers);
  }
  return handlers;
}

}  // namespace

std::size_t max_read(const client::Limits& limits) noexcept {
  return std::max(limits.read_size, static_cast<std::size_t>(::getpagesize()));
}

void dispatch(MountState& mount, Inbox::Item item, bool is_inherited) {
  static const Handlers kHandlers = all_handlers();
  const fuse_in_header& header = item.request.header;
  mount.split_writes.note(header);
  Incoming incoming{mount, item.request,
                    Responder(mount.channel, header.unique, std::move(item.saved)),
                    std::move(item.data), is_inherited};
  if (const auto handler =
          header.opcode < kHandlers.size() ? kHandlers.at(header.opcode) : nullptr) {
    handler(incoming);
  } else {
    incoming.responder.error(ENOSYS);
  }
}

}  // namespace rpcrdma::mount
