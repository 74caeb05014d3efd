#include "client/dir/dentry_cache.hpp"

#include "client/inode/inode.hpp"

namespace rpcrdma::client {

bool DentryCache::Dentry::is_vouched_for() const {
  return inode != nullptr && inode->still_has_names_of(generation);
}

DentryCache::Dentry* DentryCache::find(std::string_view name, TimePoint now) {
  const auto found = dentries_.find(name);
  return found != dentries_.end() && (now < found->second.expires || found->second.is_vouched_for())
             ? &found->second
             : nullptr;
}

void DentryCache::remember(std::string_view name, Inode* inode, TimePoint now, TimePoint expires) {
  const Generation generation = inode != nullptr ? inode->cache.generation() : 0;
  if (const auto known = dentries_.find(name); known != dentries_.end()) {
    if (known->second.inode == inode) {
      known->second.confirmed = now;
      known->second.expires = expires;
      known->second.generation = generation;
      return;
    }
    erase(known);
  }
  if (inode == nullptr && negative_.size() == kMaxNegative) {
    negative_.front().first->remove(negative_.front().second);
  }
  const auto added = dentries_.emplace(name, Dentry{inode, now, expires, {}, generation}).first;
  if (inode == nullptr) {
    added->second.negative_position = negative_.emplace(negative_.end(), this, added->first);
  } else {
    inode->drop_own_dentry();
    inode->own_dentry = {this, added};
    listing = {};
  }
}

void DentryCache::forget(std::string_view name) {
  remove(name);
  is_whole = false;
}

void DentryCache::remove(std::string_view name) {
  if (const auto found = dentries_.find(name); found != dentries_.end()) {
    erase(found);
  }
}

void DentryCache::clear(Keep keep) {
  for (auto next = dentries_.begin(); next != dentries_.end();) {
    if (const auto name = next++; keep == Keep::nothing || !name->second.is_vouched_for()) {
      erase(name);
    }
  }
  listing = {};
  is_whole = false;
  searched_by_root.reset();
}

void DentryCache::erase(Dentries::iterator name) {
  if (name->second.inode == nullptr) {
    negative_.erase(name->second.negative_position);
  } else {
    name->second.inode->own_dentry = {};
    listing = {};
  }
  dentries_.erase(name);
}

}  // namespace rpcrdma::client
