#include "mount/ledger.hpp"

#include <linux/fuse.h>

#include <algorithm>
#include <functional>

namespace rpcrdma::mount {

client::NodePtr Ledger::use(client::NodeId id) {
  const auto found = nodes_.find(id);
  if (found == nodes_.end()) {
    return nullptr;
  }
  found->second.last_use = ++uses_;
  return found->second.node;
}

void Ledger::lend(const client::NodePtr& node) {
  Lent& lent = nodes_[node->id];
  lent.node = node;
  lent.last_use = ++uses_;
  lent.size = node->attributes().size;
  lent.least_size = lent.lookups == 0 ? lent.size : std::min(lent.least_size, lent.size);
  ++lent.lookups;
}

void Ledger::take_back(client::NodeId id, std::uint64_t lookups) {
  const auto found = nodes_.find(id);
  if (found == nodes_.end() || id == FUSE_ROOT_ID) {
    return;
  }
  found->second.lookups -= std::min(lookups, found->second.lookups);
  if (found->second.lookups == 0) {
    nodes_.erase(found);
  }
}

void Ledger::note_attributes(const client::Node& node) {
  if (const auto found = nodes_.find(node.id); found != nodes_.end()) {
    found->second.size = node.attributes().size;
    found->second.least_size = std::min(found->second.least_size, found->second.size);
  }
}

void Ledger::note_write(const client::Node& node, std::uint64_t end) {
  if (const auto found = nodes_.find(node.id); found != nodes_.end()) {
    found->second.size = std::max(found->second.size, end);
    found->second.least_size = std::max(found->second.least_size, end);
  }
}

bool Ledger::knows_size(const client::Node& node) const {
  const auto found = nodes_.find(node.id);
  return found == nodes_.end() || found->second.size == node.attributes().size;
}

std::uint64_t Ledger::least_size(const client::Node& node) const {
  const auto found = nodes_.find(node.id);
  return found != nodes_.end() ? found->second.least_size : 0;
}

std::vector<client::NodeId> Ledger::pick_idle(std::size_t count) {
  std::vector<Lent*> all;
  all.reserve(nodes_.size());
  for (auto& [id, lent] : nodes_) {
    all.push_back(&lent);
  }
  const auto end = all.begin() + static_cast<std::ptrdiff_t>(std::min(count, all.size()));
  std::ranges::nth_element(all, end, {}, &Lent::last_use);
  all.erase(end, all.end());

  std::vector<client::NodeId> picked;
  picked.reserve(all.size());
  for (Lent* lent : all) {
    lent->last_use = ++uses_;
    picked.push_back(lent->node->id);
  }
  // A file is found through its directory, and so has the later id.
  std::ranges::sort(picked, std::greater());
  return picked;
}

}  // namespace rpcrdma::mount
