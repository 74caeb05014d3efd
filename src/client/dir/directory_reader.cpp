#include "client/dir/directory_reader.hpp"

#include <algorithm>

namespace rpcrdma::client {

AsyncResult<std::unique_ptr<Listing>> DirectoryReader::open(const Caller& caller,
                                                            Inode& directory) {
  FileResult<void> ready = co_await name_changes_.await_zero(caller, directory.silly_removals);
  if (ready && context_.settings.close_to_open) {
    ready = co_await access_.ask_server(caller, directory, kMayRead);
  } else if (ready) {
    ready = co_await access_.check(caller, directory, kMayRead);
  }
  if (ready) {
    ready = co_await entry_timeouts_.prepare(caller, directory);
  }
  if (!ready) {
    co_return ready.error();
  }
  co_return std::make_unique<Listing>(context_, directory_ops_, directory.shared_from_this(),
                                      caller.credentials);
}

InodePtr DirectoryReader::inode_of(const Listing& listing, const DirectoryEntry& entry) {
  Inode& directory = listing.directory();
  if (is_dot_or_dot_dot(entry.name)) {
    return nullptr;
  }
  if (entry.handle.empty() || !entry.attributes) {
    const DentryCache::Dentry* const known = dentry_policy_.find_trusted(directory, entry.name);
    const bool usable = known != nullptr && known->inode != nullptr &&
                        known->inode->cache.fresh() &&
                        known->inode->cache.get().file_id == entry.file_id;
    return usable ? known->inode->shared_from_this() : nullptr;
  }
  // The page may have been fetched long before the reader came to this entry.
  const Duration lifetime = std::min(kMaxDentryLifetime, context_.settings.directories.min);
  if (!listing.is_current() || listing.received() + lifetime <= context_.scheduler.now()) {
    return nullptr;
  }
  InodePtr inode = inodes_.intern(entry.handle, *entry.attributes, listing.asked());
  dentry_policy_.remember_found(directory, entry.name, inode.get(), listing.asked(),
                                directory.cache.get().changed);
  return inode;
}

}  // namespace rpcrdma::client
