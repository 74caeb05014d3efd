// The model kernel's names and attributes, and what it does for the mount's own threads.

#include "model_kernel.hpp"

#include <fcntl.h>
#include <fmt/core.h>

namespace rpcrdma::mount {

AsyncResult<std::uint64_t> ModelKernel::shake_hands(std::uint64_t offered) {
  const fuse_init_in offer{.major = FUSE_KERNEL_VERSION,
                           .minor = FUSE_KERNEL_MINOR_VERSION,
                           .flags = static_cast<std::uint32_t>(offered | FUSE_INIT_EXT),
                           .flags2 = static_cast<std::uint32_t>(offered >> 32)};
  const auto reply = co_await device_.call(FUSE_INIT, 0, 0, bytes_of(offer));
  if (!reply) {
    co_return reply.error();
  }
  const auto chosen = decode<fuse_init_out>(*reply);
  const std::uint64_t high = (chosen.flags & FUSE_INIT_EXT) != 0 ? chosen.flags2 : 0;
  co_return high << 32 | chosen.flags;
}

ModelInode* ModelKernel::find(NodeId id) {
  const auto found = inodes_.find(id);
  return found != inodes_.end() ? &found->second : nullptr;
}

AsyncResult<ModelKernel::Entry> ModelKernel::look_up(pid_t thread, NodeId directory,
                                                     std::string name) {
  // The reply may name any inode. One that is made meanwhile counts as touched since.
  std::map<NodeId, std::uint64_t> asked;
  for (const auto& [id, inode] : inodes_) {
    asked[id] = inode.attr_version;
  }
  const auto reply = co_await device_.call(FUSE_LOOKUP, directory, thread, name + '\0');
  if (!reply) {
    co_return reply.error();
  }
  const auto found = decode<fuse_entry_out>(*reply);
  Entry entry{.expires = device_.scheduler().now() + std::chrono::seconds(found.entry_valid) +
                         Duration(found.entry_valid_nsec)};
  if (found.nodeid != 0) {
    const fuse_attr_out attributes{.attr_valid = found.attr_valid,
                                   .attr_valid_nsec = found.attr_valid_nsec,
                                   .attr = found.attr};
    const auto [place, is_new] = inodes_.try_emplace(found.nodeid, device_, found.nodeid);
    entry.inode = &place->second;
    if (is_new) {
      entry.inode->force_attributes(attributes, 0);
    } else {
      co_await entry.inode->offer_attributes(attributes, asked[found.nodeid]);
    }
  }
  co_return entry;
}

/// An entry that fails its check is thrown away, and a second LOOKUP makes a new one.
AsyncResult<ModelInode*> ModelKernel::walk(pid_t thread, std::string name, bool revalidate) {
  client::FileResult<Entry> entry = entries_[name];
  if (revalidate || device_.scheduler().now() >= entry->expires) {
    const ModelInode* const known = entry->inode;
    entry = co_await look_up(thread, FUSE_ROOT_ID, name);
    if (known != nullptr && (!entry || entry->inode != known)) {
      entry = co_await look_up(thread, FUSE_ROOT_ID, name);
    }
    entries_[name] = entry ? *entry : Entry();
  }
  if (!entry || entry->inode == nullptr) {
    co_return entry ? client::FileError{ENOENT} : entry.error();
  }
  co_return entry->inode;
}

/// Gives the size in the reply, as stat(2) does even if the inode does not take it.
AsyncResult<std::uint64_t> ModelKernel::ask_size(pid_t thread, ModelInode& inode,
                                                 std::uint64_t handle) {
  const std::uint64_t asked = inode.attr_version;
  const fuse_getattr_in request{.getattr_flags = handle != 0 ? FUSE_GETATTR_FH : 0U, .fh = handle};
  const auto reply = co_await device_.call(FUSE_GETATTR, inode.id, thread, bytes_of(request));
  if (!reply) {
    co_return reply.error();
  }
  const auto attributes = decode<fuse_attr_out>(*reply);
  co_await inode.offer_attributes(attributes, asked);
  co_return attributes.attr.size;
}

/// The caller holds the inode's lock.
AsyncResult<void> ModelKernel::set_attributes(pid_t thread, ModelInode& inode,
                                              fuse_setattr_in request) {
  if ((request.valid & FATTR_SIZE) != 0) {
    co_await inode.block_writeback();
    inode.size_unstable = true;
  }
  const std::uint64_t asked = inode.attr_version;
  const auto reply = co_await device_.call(FUSE_SETATTR, inode.id, thread, bytes_of(request));
  inode.allow_writeback();
  if (reply) {
    const std::uint64_t old_size = inode.force_attributes(decode<fuse_attr_out>(*reply), asked);
    co_await inode.drop_after_resize(old_size, inode.size);
  }
  inode.size_unstable = false;
  co_return reply ? client::FileResult<void>() : reply.error();
}

void ModelKernel::expire_attributes(NodeId id) {
  if (ModelInode* const inode = find(id)) {
    device_.note("the mount expires the attributes");
    inode->expire_attributes();
  }
}

Async<void> ModelKernel::drop_pages(NodeId id, nfs::ByteRange range) {
  co_await device_.preempt();
  if (ModelInode* const inode = find(id)) {
    device_.note(fmt::format("the mount drops pages from {} on", range.begin));
    inode->expire_attributes();
    co_await inode->invalidate(range);
  }
  co_await device_.preempt();
}

Async<void> ModelKernel::raise_size(NodeId id, std::uint64_t size) {
  co_await device_.preempt();
  if (ModelInode* const inode = find(id); inode != nullptr && size > 0) {
    device_.note(fmt::format("the mount raises the size to {}", size));
    if (size > inode->size) {
      inode->note_write(size);
    }
    const ModelInode::PagePtr last = co_await inode->lock_page((size - 1) / kPage);
    inode->unlock(last->locked);
  }
  co_await device_.preempt();
}

Async<ModelInode*> ModelKernel::walk_alias(NodeId id) {
  co_await device_.preempt();
  if (!alias_is_reachable) {
    co_return nullptr;
  }
  if (alias_directory_ == 0) {
    const std::string name(alias_directory());
    const auto directory = co_await look_up(kOwnThread, FUSE_ROOT_ID, name);
    alias_directory_ = directory->inode->id;
  }
  const auto entry = co_await look_up(kOwnThread, alias_directory_, std::to_string(id));
  co_await device_.preempt();
  co_return entry ? entry->inode : nullptr;
}

Async<void> ModelKernel::lock_inode(NodeId id, pid_t /*user*/) {
  ModelInode* const inode = co_await walk_alias(id);
  if (inode != nullptr && !read_only) {
    const fuse_setattr_in nothing{};
    co_await inode->lock(inode->locked);
    (void)co_await set_attributes(kOwnThread, *inode, nothing);
    inode->unlock(inode->locked);
  }
  co_await device_.preempt();
}

Async<std::optional<std::uint64_t>> ModelKernel::read_size(NodeId id, pid_t /*user*/) {
  const ModelInode* const inode = co_await walk_alias(id);
  const auto size = inode != nullptr ? std::optional(inode->size) : std::nullopt;
  co_await device_.preempt();
  co_return size;
}

Async<bool> ModelKernel::drop_all_pages(NodeId id, pid_t /*user*/) {
  const bool opened = co_await open_alias(id, O_RDONLY | kDropPages | kSkipFlush);
  expire_attributes(id);
  co_return opened;
}

Async<bool> ModelKernel::write_back(NodeId id, pid_t /*user*/) { return open_alias(id, O_RDONLY); }

/// And closes it again.
Async<bool> ModelKernel::open_alias(NodeId id, int flags) {
  ModelInode* const inode = co_await walk_alias(id);
  if (inode == nullptr) {
    co_return false;
  }
  const auto file = co_await open_inode(kOwnThread, *inode, flags);
  if (file) {
    (void)co_await close(*file);
  }
  co_return static_cast<bool>(file);
}

SystemCall ModelKernel::system_call_of(pid_t thread) {
  return shows_system_calls ? calls_.at(thread) : SystemCall::unknown;
}

}  // namespace rpcrdma::mount
