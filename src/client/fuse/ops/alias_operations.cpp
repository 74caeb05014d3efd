// The requests by which our own threads reach an inode through its alias: see Kernel. None of them
// goes to the server, and no other process can look an alias up.

#include <unistd.h>

#include <charconv>

#include "client/fuse/fuse_request.hpp"
#include "client/fuse/ops/operations.hpp"

namespace rpcrdma::mount {
namespace {

/// An alias directory's nodeid is its parent's, with this bit set. Real nodeids count up from 1.
constexpr client::NodeId kAliasDirectory = client::NodeId{1} << 62;
constexpr Duration kAliasDirectoryLifetime = std::chrono::seconds(1'000'000);

bool comes_from_us(const Incoming& incoming) {
  return incoming.mount.kernel.is_own_thread(static_cast<pid_t>(incoming.request.header.pid));
}

/// It is our user's, because the kernel asks for no ACL of the caller's own file.
EntryReply describe_alias_directory(client::NodeId nodeid) {
  return {nodeid,
          {.ino = nodeid,
           .mode = S_IFDIR | S_IXUSR | S_IXGRP | S_IXOTH,
           .nlink = 2,
           .uid = ::geteuid()},
          kAliasDirectoryLifetime,
          kAliasDirectoryLifetime};
}

EntryReply describe_alias(MountState& mount, FuseInode& fuse_inode) {
  EntryReply entry{fuse_inode.inode->nodeid, to_fuse_attr(mount.files, *fuse_inode.inode)};
  entry.attr.size = mount.cache.report_alias_size(fuse_inode);
  return entry;
}

void reply_alias(Incoming& incoming) {
  MountState& mount = incoming.mount;
  const std::string_view name = incoming.request.name;
  client::NodeId nodeid = 0;
  std::from_chars(name.data(), name.data() + name.size(), nodeid);
  const FuseInodePtr fuse_inode =
      comes_from_us(incoming) ? mount.fuse_inodes.find(nodeid) : nullptr;
  if (!fuse_inode) {
    incoming.responder.error(ENOENT);
    return;
  }
  const EntryReply entry = describe_alias(mount, *fuse_inode);
  mount.fuse_inodes.add_lookup(fuse_inode->inode);
  if (!incoming.responder.send(entry.as_entry())) {
    mount.forget(nodeid, 1);
  }
}

Async<void> use_inode_lock(FuseRequest request) {
  request.set_wait(WaitKind::nobody);
  const auto done = co_await request.mount.cache.revalidator().on_inode_locked(
      request.interruption(), request.fuse_inode);
  if (!done) {
    co_return request.reply_status(done);
  }
  const EntryReply entry = describe_alias(request.mount, *request.fuse_inode);
  request.finish().send(entry.as_attributes());
}

}  // namespace

bool answer_alias_lookup(Incoming& incoming) {
  if ((incoming.nodeid() & kAliasDirectory) != 0) {
    reply_alias(incoming);
    return true;
  }
  if (!comes_from_us(incoming) ||
      incoming.request.name != incoming.mount.kernel.alias_directory()) {
    return false;
  }
  incoming.responder.send(describe_alias_directory(incoming.nodeid() | kAliasDirectory).as_entry());
  return true;
}

bool answer_alias_getattr(Incoming& incoming) {
  if ((incoming.nodeid() & kAliasDirectory) != 0) {
    incoming.responder.send(describe_alias_directory(incoming.nodeid()).as_attributes());
    return true;
  }
  const FuseInodePtr fuse_inode =
      comes_from_us(incoming) ? incoming.mount.fuse_inodes.find(incoming.nodeid()) : nullptr;
  if (!fuse_inode || fuse_inode->inode->is_directory()) {
    return false;
  }
  incoming.responder.send(describe_alias(incoming.mount, *fuse_inode).as_attributes());
  return true;
}

bool answer_alias_setattr(Incoming& incoming) {
  const bool is_ours = comes_from_us(incoming);
  if (is_ours) {
    start(incoming, use_inode_lock);
  }
  return is_ours;
}

bool answer_alias_open(Incoming& incoming) {
  const bool is_ours = comes_from_us(incoming);
  if (is_ours) {
    const auto flags = static_cast<int>(incoming.arguments<fuse_open_in>().flags);
    const fuse_open_out opened{
        .fh = incoming.mount.own_alias_handle(),
        // Any other open would wait for parallel direct writes, which may be waiting for us.
        .open_flags = FOPEN_DIRECT_IO | ((flags & Kernel::kSkipFlush) != 0 ? kOpenNoFlush : 0U) |
                      ((flags & Kernel::kDropPages) != 0 ? 0U : FOPEN_KEEP_CACHE)};
    const FuseInodePtr fuse_inode = incoming.mount.fuse_inodes.find(incoming.nodeid());
    if (incoming.responder.send(opened) && fuse_inode) {
      ++fuse_inode->alias_opens;
    }
  }
  return is_ours;
}

}  // namespace rpcrdma::mount
