#include "client/dir/name_cache.hpp"

#include "client/inode/inode.hpp"

namespace rpcrdma::client {

NameCache::Name* NameCache::find(std::string_view name, TimePoint now) {
  const auto found = names_.find(name);
  return found != names_.end() && now < found->second.expires ? &found->second : nullptr;
}

void NameCache::remember(std::string_view name, Node* node, TimePoint now, TimePoint expires) {
  const Generation generation = node != nullptr ? node->cache.generation() : 0;
  if (const auto known = names_.find(name); known != names_.end()) {
    if (known->second.node == node) {
      known->second.confirmed = now;
      known->second.expires = expires;
      known->second.generation = generation;
      return;
    }
    erase(known);
  }
  if (node == nullptr && missing_.size() == kMaxMissing) {
    missing_.front().first->forget(missing_.front().second);
  }
  const auto added = names_.emplace(name, Name{node, now, expires, {}, generation}).first;
  if (node == nullptr) {
    added->second.place = missing_.emplace(missing_.end(), this, added->first);
  } else {
    node->forget_own_name();
    node->own_name = {this, added};
    listing = {};
  }
}

void NameCache::forget(std::string_view name) {
  if (const auto found = names_.find(name); found != names_.end()) {
    erase(found);
  }
}

void NameCache::clear() {
  while (!names_.empty()) {
    erase(names_.begin());
  }
  listing = {};
}

void NameCache::erase(Names::iterator name) {
  if (name->second.node == nullptr) {
    missing_.erase(name->second.place);
  } else {
    name->second.node->own_name = {};
    listing = {};
  }
  names_.erase(name);
}

}  // namespace rpcrdma::client
