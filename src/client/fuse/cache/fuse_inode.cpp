#include "client/fuse/cache/inode_table.hpp"

#include <linux/fuse.h>

#include <algorithm>
#include <functional>

namespace rpcrdma::mount {

void Inode::doubt_size() noexcept {
  size_is_known = false;
  ++size_doubts;
}

bool Inode::size_is_wrong(Proof proof) const {
  return size != file_size() || (!size_is_known && proof != Proof::unrefuted);
}

std::optional<nfs::ByteRange> Inode::suspect_pages(Proof proof) const {
  return size_is_wrong(proof) && node->data.has_data() ? nfs::ByteRange()
                                                       : node->data.suspect(proof);
}

bool Inode::falls_short(Proof proof) const {
  return S_ISREG(node->cache.get().mode) && (size_is_wrong(proof) || suspect_pages(proof));
}

InodePtr InodeTable::find(client::NodeId id) const {
  const auto found = inodes_.find(id);
  return found != inodes_.end() ? found->second : nullptr;
}

InodePtr InodeTable::use(client::NodeId id) {
  InodePtr inode = find(id);
  if (inode) {
    inode->last_use = ++uses_;
  }
  return inode;
}

void InodeTable::lend(const client::NodePtr& node) {
  InodePtr& inode = inodes_[node->id];
  if (!inode) {
    // A new inode takes its first attributes whatever else happens, and has no pages.
    inode = std::make_shared<Inode>(
        Inode{.node = node,
              .size = node->attributes().size,
              .version = node->cache.get().version,
              .shows_set_id = (node->cache.get().mode & (S_ISUID | S_ISGID)) != 0});
  }
  inode->last_use = ++uses_;
  ++inode->lookups;
}

void InodeTable::take_back(client::NodeId id, std::uint64_t lookups) {
  const auto found = inodes_.find(id);
  if (found == inodes_.end() || id == FUSE_ROOT_ID) {
    return;
  }
  Inode& inode = *found->second;
  inode.lookups -= std::min(lookups, inode.lookups);
  if (inode.lookups == 0) {
    inodes_.erase(found);
  } else if (inode.opens == 0) {
    // The kernel may have evicted it, and be about to make it anew from an earlier reply.
    inode.version_is_known = false;
    inode.doubt_size();
  }
}

std::vector<client::NodeId> InodeTable::pick_idle(std::size_t count) {
  std::vector<Inode*> all;
  all.reserve(inodes_.size());
  for (auto& [id, inode] : inodes_) {
    all.push_back(inode.get());
  }
  const auto end = all.begin() + static_cast<std::ptrdiff_t>(std::min(count, all.size()));
  std::ranges::nth_element(all, end, {}, &Inode::last_use);
  all.erase(end, all.end());

  std::vector<client::NodeId> picked;
  picked.reserve(all.size());
  for (Inode* inode : all) {
    inode->last_use = ++uses_;
    picked.push_back(inode->node->id);
  }
  // A file is found through its directory, and so has the later id.
  std::ranges::sort(picked, std::greater());
  return picked;
}

}  // namespace rpcrdma::mount
