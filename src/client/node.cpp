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
  for (const auto& [name, node] : children_) {
    node->parent_ = nullptr;
  }
  table_.nodes_.erase(handle);
}

Attributes Node::attributes() const {
  Attributes attributes = cache.get();
  if (writes) {
    attributes.size = std::max(attributes.size, writes->end());
  }
  return attributes;
}

NodePtr Node::child(std::string_view name, TimePoint now) const {
  const auto found = children_.find(name);
  const bool known = found != children_.end() && now < found->second->name_expires_;
  return known ? found->second->shared_from_this() : nullptr;
}

void Node::remember_child(std::string_view name, Node& child, TimePoint expires) {
  forget_child(name);
  child.forget_own_name();
  child.parent_ = this;
  child.name_ = children_.emplace(name, &child).first;
  child.name_expires_ = expires;
}

void Node::forget_child(std::string_view name) {
  if (const auto found = children_.find(name); found != children_.end()) {
    found->second->forget_own_name();
  }
}

void Node::forget_own_name() {
  if (parent_ != nullptr) {
    std::exchange(parent_, nullptr)->children_.erase(name_);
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
