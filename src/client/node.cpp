#include "client/node.hpp"

#include <algorithm>

namespace rpcrdma::client {

Node::Node(NodeTable& owner, Context& context, NodeId number, Handle file,
           const Attributes& attributes)
    : id(number), handle(std::move(file)), cache(context, attributes), table_(owner) {
  table_.nodes_.emplace(handle, this);
}

Node::~Node() {
  forget_own_name();
  table_.nodes_.erase(handle);
}

Attributes Node::attributes() const {
  Attributes attributes = cache.get();
  if (writes) {
    attributes.size = std::max(attributes.size, writes->end());
  }
  return attributes;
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

NodePtr NodeTable::intern(const Handle& handle, const Attributes& attributes, Ticket asked) {
  const auto found = nodes_.find(handle);
  if (found == nodes_.end()) {
    return std::make_shared<Node>(*this, context_, ++last_id_, handle, attributes);
  }
  found->second->cache.observe(attributes, asked);
  return found->second->shared_from_this();
}

}  // namespace rpcrdma::client
