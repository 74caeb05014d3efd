#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "client/core/context.hpp"
#include "client/core/protocol.hpp"
#include "client/inode/attribute_cache.hpp"

namespace rpcrdma::client {

struct Node;
class NameCache;

/// The names that were found missing anywhere on a mount, the oldest first.
using MissingNames = std::list<std::pair<NameCache*, std::string_view>>;

/// What lookups and listings have shown of one directory. Its owner clears it when another client
/// changes the directory.
///
/// A node has at most one name here, and keeps it no longer than it lives. So there are no more
/// names, or entries of listings, than nodes.
class NameCache {
 public:
  static constexpr std::size_t kMaxMissing = 32768;  ///< For the whole mount.

  struct Name {
    Node* node = nullptr;  ///< Null if the name is missing.
    TimePoint confirmed;
    TimePoint expires;
    TimePoint shared_until;     ///< The kernel has it until then.
    Generation generation = 0;  ///< The node's, when the name was confirmed.
    MissingNames::iterator place;
  };
  using Names = std::map<std::string, Name, std::less<>>;

  /// Kept by a node, to find its name.
  struct Link {
    NameCache* cache = nullptr;
    Names::iterator name;
  };

  /// Every entry of the directory, without handles or attributes.
  struct WholeListing {
    std::shared_ptr<const DirectoryPage> page;
    TimePoint expires;
    Ticket asked = 0;  ///< Any later change of ours to the directory outdates it.
  };

  NameCache(Node& directory, MissingNames& missing) noexcept
      : directory_(directory), missing_(missing) {}
  NameCache(const NameCache&) = delete;
  NameCache& operator=(const NameCache&) = delete;
  ~NameCache() { clear(); }

  Node& directory() const noexcept { return directory_; }
  const Names& all() const noexcept { return names_; }

  /// Null if nothing is known. It lasts until the next change to this cache.
  Name* find(std::string_view name, TimePoint now);

  /// `node` is null for a name that is missing.
  void remember(std::string_view name, Node* node, TimePoint now, TimePoint expires);
  void forget(std::string_view name);
  void clear();

  /// It is dropped with the first of its names.
  WholeListing listing;

 private:
  void erase(Names::iterator name);

  Node& directory_;
  MissingNames& missing_;
  Names names_;
};

}  // namespace rpcrdma::client
