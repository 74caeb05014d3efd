#include "client/fuse/cache/held_names.hpp"

namespace rpcrdma::mount {

void HeldNames::note(client::NodeId parent, std::string_view name, client::NodeId node) {
  forget(parent, name);
  forget(node);
  by_node_[node] = by_name_.emplace(Name(parent, name), node).first;
}

void HeldNames::forget(client::NodeId node) {
  if (const auto known = by_node_.extract(node)) {
    by_name_.erase(known.mapped());
  }
}

void HeldNames::forget(client::NodeId parent, std::string_view name) {
  if (const auto node = find(parent, name)) {
    forget(*node);
  }
}

std::optional<client::NodeId> HeldNames::find(client::NodeId parent, std::string_view name) const {
  const auto found = by_name_.find(Name(parent, name));
  return found != by_name_.end() ? std::optional(found->second) : std::nullopt;
}

void HeldNames::defer_error(client::NodeId node, Caller caller, int error, TimePoint now) {
  std::erase_if(owed_, [now](const auto& entry) { return entry.second.expires <= now; });
  owed_[{node, caller}] = {error, now + kErrorLifetime};
}

int HeldNames::take_error(client::NodeId node, Caller caller, TimePoint now) {
  const auto owed = owed_.extract({node, caller});
  return owed && now < owed.mapped().expires ? owed.mapped().error : 0;
}

}  // namespace rpcrdma::mount
