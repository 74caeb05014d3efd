#include "client/dir/directory_reader.hpp"

namespace rpcrdma::client {

AsyncResult<std::unique_ptr<Listing>> DirectoryReader::open(const Caller& caller,
                                                            Inode& directory) {
  auto listing = reopen(directory.shared_from_this(), caller.credentials, 0);
  FileResult<void> ready = co_await name_changes_.await_zero(caller, directory.silly_removals);
  if (ready && context_.settings.close_to_open) {
    ready = co_await check_and_revalidate(caller, *listing);
  } else if (ready) {
    ready = co_await access_.check(caller, directory, kMayRead);
  }
  if (ready) {
    ready = co_await entry_timeouts_.prepare(caller, directory);
  }
  if (!ready) {
    co_return ready.error();
  }
  co_return listing;
}

/// A READDIR does both as well as an ACCESS, so it takes that call's place if it will be needed.
AsyncResult<void> DirectoryReader::check_and_revalidate(const Caller& caller, Listing& listing) {
  Inode& directory = listing.directory();
  if (!directory.dentries().was_opened_in_vain && !listing.from_cache() &&
      context_.settings.directories.min > Duration::zero()) {
    const FileResult<void> fetched = co_await listing.fetch(caller.interruption, 0);
    if (fetched || is_given_up(context_, fetched.error())) {
      co_return fetched;
    }
  }
  co_return co_await access_.ask_server(caller, directory, kMayRead);
}

/// `rm -r` reads one entry to see whether a directory is empty, and then opens it again.
void DirectoryReader::close(Listing& listing) {
  listing.directory().dentries().was_opened_in_vain = !listing.was_read();
  if (listing.was_read() && listing.is_gathered()) {
    absorb(listing);
  }
}

std::vector<InodePtr> DirectoryReader::absorb(Listing& listing) {
  std::vector<InodePtr> listed;
  for (const DirectoryEntry& entry : listing.page().entries) {
    // Any other entry would get its inode from the cache, which the page does not confirm.
    const bool is_described = !entry.handle.empty() && entry.attributes;
    if (InodePtr inode = is_described ? inode_of(listing, entry) : nullptr) {
      if (inode.use_count() == 1) {
        recent_.keep(inode);
      }
      listed.push_back(std::move(inode));
    }
  }
  if (listing.is_gathered()) {
    listing.cache_what_was_gathered();
  }
  return listed;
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
  if (!listing.is_trusted()) {
    return nullptr;
  }
  InodePtr inode = inodes_.intern(entry.handle, *entry.attributes, listing.asked());
  dentry_policy_.remember_found(directory, entry.name, inode.get(), listing.asked(),
                                directory.cache.get().changed);
  return inode;
}

}  // namespace rpcrdma::client
