#include "client/inode/inode.hpp"

#include <algorithm>

#include "client/locks/file_locks.hpp"

namespace rpcrdma::client {

Node::Node(NodeTable& owner, Context& context, NodeId number, Handle file,
           const Attributes& attributes)
    : id(number), handle(std::move(file)), cache(context, attributes), table_(owner) {
  table_.nodes_.emplace(handle, this);
}

Node::~Node() {
  forget_own_name();
  if (const auto found = table_.nodes_.find(handle);
      found != table_.nodes_.end() && found->second == this) {
    table_.nodes_.erase(found);
  }
}

Attributes Node::attributes() const {
  Attributes attributes = cache.get();
  if (writes) {
    attributes.size = std::max(attributes.size, writes->end());
  }
  return attributes;
}

Pending<void> Node::make_stable(Interruption* interruption) const {
  if (!writes) {
    co_return {};
  }
  co_return co_await writes->flush(interruption, Stability::stable);
}

Pending<void> Node::make_mapped_stable(Interruption* interruption, PageCache* pages,
                                       PageCache::InodeLock lock, pid_t user) {
  if (pages != nullptr && mappable_opens > 0) {
    co_await pages->write_back(interruption, *this, lock, user);
    if (interrupted(interruption)) {
      co_return Failure{EINTR};
    }
  }
  co_return co_await make_stable(interruption);
}

NameCache& Node::names() {
  if (!names_) {
    names_ = std::make_unique<NameCache>(*this, table_.missing_names_);
  }
  if (std::exchange(names_generation_, cache.generation()) != cache.generation()) {
    names_->clear();
  }
  return *names_;
}

void Node::forget_own_name() const {
  if (own_name.cache != nullptr) {
    own_name.cache->forget(own_name.name->first);
  }
}

void Node::share_name(SharedName shared, TimePoint now) {
  std::erase_if(shared_names, [now](const SharedName& old) { return old.until <= now; });
  unshare_name(*shared.directory.lock(), shared.name);
  // A file may have thousands of links. Past this many, an open can get it by an outdated one.
  constexpr std::size_t kMaxSharedNames = 16;
  if (shared_names.size() == kMaxSharedNames) {
    shared_names.erase(shared_names.begin());
  }
  shared_names.push_back(std::move(shared));
}

void Node::unshare_name(const Node& directory, std::string_view name) {
  std::erase_if(shared_names, [&](const SharedName& shared) {
    return shared.name == name && shared.directory.lock().get() == &directory;
  });
}

NodePtr NodeTable::intern(const Handle& handle, const Attributes& attributes, Ticket asked) {
  const auto found = nodes_.find(handle);
  if (found != nodes_.end()) {
    Node& known = *found->second;
    if (!known.cache.is_other_file(attributes)) {
      known.cache.observe(attributes, asked);
      return known.shared_from_this();
    }
    known.cache.changed();
    known.forget_own_name();
    nodes_.erase(found);
  }
  auto node = std::make_shared<Node>(*this, context_, ++last_id_, handle, attributes);
  node->cache.confirm(asked);
  return node;
}

NodePtr NodeTable::find(const Handle& handle) const {
  const auto found = nodes_.find(handle);
  return found != nodes_.end() ? found->second->shared_from_this() : nullptr;
}

}  // namespace rpcrdma::client
