// The requests by which our own threads reach an inode: see Kernel::is_own_thread. None is passed
// on to the server, and no other process can look an alias up.

#include <unistd.h>

#include <charconv>

#include "client/fuse/ops/operations.hpp"
#include "client/fuse/request.hpp"

namespace rpcrdma::mount {
namespace {

/// An alias directory has its parent's id, with this. Node ids are counted from 1.
constexpr fuse_ino_t kAliasDirectory = fuse_ino_t{1} << 62;
constexpr double kAliasDirectoryLifetime = 1e6;

bool comes_from_us(fuse_req_t raw) {
  return Shared::of(raw).kernel.is_own_thread(fuse_req_ctx(raw)->pid);
}

struct stat alias_directory_status(fuse_ino_t id) {
  struct stat status{};
  status.st_ino = id;
  status.st_mode = S_IFDIR | S_IXUSR | S_IXGRP | S_IXOTH;
  status.st_nlink = 2;
  status.st_uid = ::geteuid();  // So the kernel asks for no ACL.
  return status;
}

struct stat alias_status(Shared& shared, Inode& inode) {
  struct stat status = to_stat(shared.files, *inode.node);
  status.st_size = static_cast<off_t>(shared.cache.describe_alias(inode));
  return status;
}

void reply_alias(fuse_req_t raw, std::string_view name) {
  Shared& shared = Shared::of(raw);
  client::NodeId id = 0;
  std::from_chars(name.data(), name.data() + name.size(), id);
  const InodePtr inode = comes_from_us(raw) ? shared.inodes.find(id) : nullptr;
  if (!inode) {
    fuse_reply_err(raw, ENOENT);
    return;
  }
  const fuse_entry_param entry{.ino = id, .attr = alias_status(shared, *inode)};
  if (fuse_reply_entry(raw, &entry) == 0) {
    shared.inodes.lend(inode->node);
  }
}

Async<void> use_inode_lock(Request request) {
  request.set_wait(Wait::nobody);
  const auto done = co_await request.shared.cache.revalidator().on_inode_locked(
      request.interruption(), request.inode);
  if (!done) {
    co_return request.reply_status(done);
  }
  const struct stat status = alias_status(request.shared, *request.inode);
  fuse_reply_attr(request.finish(), &status, 0);
}

}  // namespace

bool answer_alias_lookup(fuse_req_t raw, fuse_ino_t directory, std::string_view name) {
  if ((directory & kAliasDirectory) != 0) {
    reply_alias(raw, name);
    return true;
  }
  if (!comes_from_us(raw) || name != Shared::of(raw).kernel.alias_directory()) {
    return false;
  }
  const fuse_entry_param entry{.ino = directory | kAliasDirectory,
                               .attr = alias_directory_status(directory | kAliasDirectory),
                               .attr_timeout = kAliasDirectoryLifetime,
                               .entry_timeout = kAliasDirectoryLifetime};
  fuse_reply_entry(raw, &entry);
  return true;
}

bool answer_alias_getattr(fuse_req_t raw, fuse_ino_t id) {
  if ((id & kAliasDirectory) != 0) {
    const struct stat status = alias_directory_status(id);
    fuse_reply_attr(raw, &status, kAliasDirectoryLifetime);
    return true;
  }
  const InodePtr inode = comes_from_us(raw) ? Shared::of(raw).inodes.find(id) : nullptr;
  if (!inode || inode->node->is_directory()) {
    return false;
  }
  const struct stat status = alias_status(Shared::of(raw), *inode);
  fuse_reply_attr(raw, &status, 0);
  return true;
}

bool answer_alias_setattr(fuse_req_t raw, fuse_ino_t id) {
  const bool is_ours = comes_from_us(raw);
  if (is_ours) {
    start(raw, id, use_inode_lock);
  }
  return is_ours;
}

bool answer_alias_open(fuse_req_t raw, fuse_ino_t id, fuse_file_info info) {
  const bool is_ours = comes_from_us(raw);
  if (is_ours) {
    info.fh = kNoHandle;
    info.noflush = (info.flags & Kernel::kSkipFlush) != 0 ? 1 : 0;
    info.keep_cache = (info.flags & Kernel::kDropPages) != 0 ? 0 : 1;
    const InodePtr inode = Shared::of(raw).inodes.find(id);
    if (fuse_reply_open(raw, &info) == 0 && inode) {
      ++inode->alias_opens;
    }
  }
  return is_ours;
}

}  // namespace rpcrdma::mount
