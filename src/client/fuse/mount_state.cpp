#include "client/fuse/mount_state.hpp"

#include <algorithm>

#include "client/fuse/kernel/process_state.hpp"

namespace rpcrdma::mount {

void FuseFile::note_user(pid_t thread) {
  constexpr std::size_t kMaxUsers = 8;
  if (!file->is_mappable() || std::ranges::find(users, thread) != users.end()) {
    return;
  }
  if (users.size() == kMaxUsers) {
    users.pop_back();
    resolved_users = std::min(resolved_users, users.size());
  }
  users.push_back(thread);
}

std::span<const pid_t> FuseFile::processes() {
  for (; resolved_users < users.size(); ++resolved_users) {
    users[resolved_users] = read_process_id(users[resolved_users]);
  }
  return users;
}

void MountState::note_direct(FuseFile& handle) {
  if (!std::exchange(handle.direct, true)) {
    cache.note_direct_open(*handle.fuse_inode);
    save(handle);
  }
}

void MountState::add_handle(FuseFile handle) {
  const std::uint64_t fh = handle.fh;
  FuseFile& added = handles[fh] = std::move(handle);
  added.note_user(added.opener);
  cache.opened(added.fuse_inode, *added.file, added.opener);
  if (added.direct) {
    cache.note_direct_open(*added.fuse_inode);
  }
  save(added);
}

void MountState::save(FuseFile& handle) const {
  files.context.journal().save(handle.saved, client::RecordKind::file_handle,
                               handle.file->saved.id(), handle);
}

void MountState::save(FuseDirectory& directory) const {
  const client::Listing& listing = *directory.listing;
  files.context.journal().save(directory.saved, client::RecordKind::directory_handle, directory.fh,
                               directory.opened_by, listing.directory().nodeid, listing.opener(),
                               listing.cookie_verifier());
}

/// A predecessor's threads may release their aliases after we have opened ours.
std::uint64_t MountState::own_alias_handle() const {
  const client::Arena* const arena = files.context.journal().arena();
  return kAliasHandle | (arena != nullptr ? arena->header().workers : 0);
}

void MountState::add_lookup(const client::Inode& parent, std::string_view name,
                            const client::InodePtr& inode) {
  fuse_inodes.add_lookup(inode);
  // A regular file can be a mount point too. But without `default_permissions`, the kernel could
  // use it with no request that would collect a deferred error.
  if (inode->is_directory() ||
      (S_ISREG(inode->cache.get().mode) && files.context.settings.kernel_checks_access &&
       files.entry_timeouts.lookup_may_fail(parent))) {
    mount_point_dentries.note(parent.nodeid, name, inode->nodeid);
  }
}

void MountState::close_handle(std::uint64_t number) {
  if (auto entry = handles.extract(number)) {
    FuseFile& handle = entry.mapped();
    handle.saved.erase();
    cache.closed(handle.fuse_inode, *handle.file, handle.direct);
    files.opener.release(std::move(handle.file));
  }
}

void MountState::forget(client::NodeId nodeid, std::uint64_t nlookup) {
  const FuseInodePtr fuse_inode = fuse_inodes.find(nodeid);
  fuse_inodes.forget(nodeid, nlookup);
  if (fuse_inode && fuse_inode->nlookup == 0) {
    cache.forget(*fuse_inode->inode);
    mount_point_dentries.forget(nodeid);
  }
}

void MountState::interrupt_all() {
  ending = true;
  watchdog.interrupt_all();
  background.interrupt_all();
}

client::Async<void> MountState::finish() {
  interrupt_all();
  co_await operations.join();
  co_await background.join();
  retries.clear();
  while (!handles.empty()) {
    close_handle(handles.begin()->first);
  }
  listings.clear();
  fuse_inodes.clear();
}

}  // namespace rpcrdma::mount
