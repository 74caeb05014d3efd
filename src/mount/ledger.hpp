#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <unordered_map>
#include <vector>

#include "client/file_system.hpp"

namespace rpcrdma::mount {

/// What the kernel holds of ours, by the numbers that it knows them by.
class Ledger {
 public:
  /// Null if the kernel has no such node. It counts as a use.
  client::NodePtr use(client::NodeId id);

  /// The kernel has just been given the node, with its attributes.
  void lend(const client::NodePtr& node);
  void take_back(client::NodeId id, std::uint64_t lookups);

  // These follow the size that the kernel has for a file.
  void note_attributes(const client::Node& node);
  void note_write(const client::Node& node, std::uint64_t end);
  bool knows_size(const client::Node& node) const;

  /// The kernel may ignore the attributes in a reply, but its size is sure to be no less than this.
  std::uint64_t least_size(const client::Node& node) const;

  std::size_t node_count() const noexcept { return nodes_.size(); }

  /// Those that have gone unused the longest, files before their directories. Being picked counts
  /// as a use, so that one which the kernel will not give up makes way for others.
  std::vector<client::NodeId> pick_idle(std::size_t count);

  std::unordered_map<std::uint64_t, client::OpenFilePtr> files;
  std::unordered_map<std::uint64_t, std::shared_ptr<client::Listing>> listings;
  std::uint64_t last_handle = 0;

 private:
  struct Lent {
    client::NodePtr node;
    std::uint64_t lookups = 0;
    std::uint64_t last_use = 0;
    std::uint64_t size = 0;
    std::uint64_t least_size = 0;
  };

  std::unordered_map<client::NodeId, Lent> nodes_;
  std::uint64_t uses_ = 0;
};

}  // namespace rpcrdma::mount
