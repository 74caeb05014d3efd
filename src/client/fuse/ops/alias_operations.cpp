// The requests by which our own threads reach an inode through its alias: see Kernel. None of them
// goes to the server, and no other process can look an alias up.

#include <unistd.h>

#include <charconv>

#include "client/fuse/fuse_request.hpp"
#include "client/fuse/ops/operations.hpp"

namespace rpcrdma::mount {
namespace {

/// An alias directory's nodeid is its parent's, with this bit set. Real nodeids count up from 1.
constexpr fuse_ino_t kAliasDirectory = fuse_ino_t{1} << 62;
constexpr double kAliasDirectoryLifetime = 1e6;

bool comes_from_us(fuse_req_t raw) {
  return MountState::of(raw).kernel.is_own_thread(fuse_req_ctx(raw)->pid);
}

struct stat alias_directory_status(fuse_ino_t nodeid) {
  struct stat status{};
  status.st_ino = nodeid;
  status.st_mode = S_IFDIR | S_IXUSR | S_IXGRP | S_IXOTH;
  status.st_nlink = 2;
  status.st_uid = ::geteuid();  // The kernel asks for no ACL of the caller's own file.
  return status;
}

struct stat alias_status(MountState& mount, FuseInode& fuse_inode) {
  struct stat status = to_stat(mount.files, *fuse_inode.inode);
  status.st_size = static_cast<off_t>(mount.cache.report_alias_size(fuse_inode));
  return status;
}

void reply_alias(fuse_req_t raw, std::string_view name) {
  MountState& mount = MountState::of(raw);
  client::NodeId nodeid = 0;
  std::from_chars(name.data(), name.data() + name.size(), nodeid);
  const FuseInodePtr fuse_inode = comes_from_us(raw) ? mount.fuse_inodes.find(nodeid) : nullptr;
  if (!fuse_inode) {
    fuse_reply_err(raw, ENOENT);
    return;
  }
  const fuse_entry_param entry{.ino = nodeid, .attr = alias_status(mount, *fuse_inode)};
  if (fuse_reply_entry(raw, &entry) == 0) {
    mount.fuse_inodes.add_lookup(fuse_inode->inode);
  }
}

Async<void> use_inode_lock(FuseRequest request) {
  request.set_wait(WaitKind::nobody);
  const auto done = co_await request.mount.cache.revalidator().on_inode_locked(
      request.interruption(), request.fuse_inode);
  if (!done) {
    co_return request.reply_status(done);
  }
  const struct stat status = alias_status(request.mount, *request.fuse_inode);
  fuse_reply_attr(request.finish(), &status, 0);
}

}  // namespace

bool answer_alias_lookup(fuse_req_t raw, fuse_ino_t directory, std::string_view name) {
  if ((directory & kAliasDirectory) != 0) {
    reply_alias(raw, name);
    return true;
  }
  if (!comes_from_us(raw) || name != MountState::of(raw).kernel.alias_directory()) {
    return false;
  }
  const fuse_entry_param entry{.ino = directory | kAliasDirectory,
                               .attr = alias_directory_status(directory | kAliasDirectory),
                               .attr_timeout = kAliasDirectoryLifetime,
                               .entry_timeout = kAliasDirectoryLifetime};
  fuse_reply_entry(raw, &entry);
  return true;
}

bool answer_alias_getattr(fuse_req_t raw, fuse_ino_t nodeid) {
  if ((nodeid & kAliasDirectory) != 0) {
    const struct stat status = alias_directory_status(nodeid);
    fuse_reply_attr(raw, &status, kAliasDirectoryLifetime);
    return true;
  }
  const FuseInodePtr fuse_inode =
      comes_from_us(raw) ? MountState::of(raw).fuse_inodes.find(nodeid) : nullptr;
  if (!fuse_inode || fuse_inode->inode->is_directory()) {
    return false;
  }
  const struct stat status = alias_status(MountState::of(raw), *fuse_inode);
  fuse_reply_attr(raw, &status, 0);
  return true;
}

bool answer_alias_setattr(fuse_req_t raw, fuse_ino_t nodeid) {
  const bool is_ours = comes_from_us(raw);
  if (is_ours) {
    start(raw, nodeid, use_inode_lock);
  }
  return is_ours;
}

bool answer_alias_open(fuse_req_t raw, fuse_ino_t nodeid, fuse_file_info info) {
  const bool is_ours = comes_from_us(raw);
  if (is_ours) {
    info.fh = kNoHandle;
    info.noflush = (info.flags & Kernel::kSkipFlush) != 0 ? 1 : 0;
    info.keep_cache = (info.flags & Kernel::kDropPages) != 0 ? 0 : 1;
    const FuseInodePtr fuse_inode = MountState::of(raw).fuse_inodes.find(nodeid);
    if (fuse_reply_open(raw, &info) == 0 && fuse_inode) {
      ++fuse_inode->alias_opens;
    }
  }
  return is_ours;
}

}  // namespace rpcrdma::mount
