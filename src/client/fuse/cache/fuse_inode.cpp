#include "client/fuse/cache/fuse_inode.hpp"

#include <unistd.h>
#include <algorithm>
#include <functional>
#include "client/fuse/device/abi.hpp"

namespace rpcrdma::mount {

void FuseInode::invalidate_size() noexcept {
  size_is_known = false;
  ++size_invalidations;
}

bool FuseInode::size_is_wrong(CoherenceLevel level) const {
  return size != file_size() || (!size_is_known && level != CoherenceLevel::relaxed);
}

std::optional<nfs::ByteRange> FuseInode::stale_pages(CoherenceLevel level) const {
  return size_is_wrong(level) && inode->data.has_data() ? nfs::ByteRange()
                                                        : inode->data.stale_range(level);
}

bool FuseInode::needs_revalidation(CoherenceLevel level) const {
  return S_ISREG(inode->cache.get().mode) && (size_is_wrong(level) || stale_pages(level));
}

FuseInodePtr FuseInodeTable::find(client::NodeId nodeid) const {
  const auto found = fuse_inodes_.find(nodeid);
  return found != fuse_inodes_.end() ? found->second : nullptr;
}

FuseInodePtr FuseInodeTable::use(client::NodeId nodeid) {
  FuseInodePtr fuse_inode = find(nodeid);
  if (fuse_inode) {
    fuse_inode->last_use = ++uses_;
  }
  return fuse_inode;
}

void FuseInodeTable::add_lookup(const client::InodePtr& inode) {
  FuseInodePtr& fuse_inode = fuse_inodes_[inode->nodeid];
  if (!fuse_inode) {
    // The kernel always accepts the attributes that create its inode, and the new inode has no
    // pages.
    fuse_inode = std::make_shared<FuseInode>(
        FuseInode{.inode = inode,
                  .size = inode->attributes().size,
                  .change_attr = inode->cache.get().change_attr,
                  .shows_set_id = (inode->cache.get().mode & (S_ISUID | S_ISGID)) != 0});
  }
  fuse_inode->last_use = ++uses_;
  inode->saved.set_word(++fuse_inode->nlookup);
}

void FuseInodeTable::inherit(const client::InodePtr& inode) {
  const std::uint64_t nlookup = inode->saved.word();
  if (nlookup == 0) {
    return;
  }
  const std::uint64_t size = inode->attributes().size;
  const auto page_size = static_cast<std::uint64_t>(::getpagesize());
  fuse_inodes_[inode->nodeid] =
      std::make_shared<FuseInode>(FuseInode{.inode = inode,
                                            .nlookup = nlookup,
                                            .size = size,
                                            .size_is_known = false,
                                            .change_attr_is_known = false,
                                            .shows_set_id = true,
                                            .cached_last_page = size - size % page_size,
                                            .dropped_unlocked = true});
  if (S_ISREG(inode->cache.get().mode)) {
    inode->data.assume_stale();
  }
}

void FuseInodeTable::forget(client::NodeId nodeid, std::uint64_t nlookup) {
  const auto found = fuse_inodes_.find(nodeid);
  if (found == fuse_inodes_.end() || nodeid == FUSE_ROOT_ID) {
    return;
  }
  FuseInode& fuse_inode = *found->second;
  fuse_inode.nlookup -= std::min(nlookup, fuse_inode.nlookup);
  fuse_inode.inode->saved.set_word(fuse_inode.nlookup);
  if (fuse_inode.nlookup == 0) {
    fuse_inodes_.erase(found);
  } else if (fuse_inode.opens == 0) {
    // The kernel may have evicted the inode, and be about to create it again from a reply that we
    // sent earlier.
    fuse_inode.change_attr_is_known = false;
    fuse_inode.invalidate_size();
  }
}

std::vector<client::NodeId> FuseInodeTable::pick_idle(std::size_t count) {
  std::vector<FuseInode*> all;
  all.reserve(fuse_inodes_.size());
  for (auto& [nodeid, fuse_inode] : fuse_inodes_) {
    all.push_back(fuse_inode.get());
  }
  const auto end = all.begin() + static_cast<std::ptrdiff_t>(std::min(count, all.size()));
  std::ranges::nth_element(all, end, {}, &FuseInode::last_use);
  all.erase(end, all.end());

  std::vector<client::NodeId> picked;
  picked.reserve(all.size());
  for (FuseInode* fuse_inode : all) {
    fuse_inode->last_use = ++uses_;
    picked.push_back(fuse_inode->inode->nodeid);
  }
  // A file is found through its directory, so it has the higher nodeid.
  std::ranges::sort(picked, std::greater());
  return picked;
}

}  // namespace rpcrdma::mount
