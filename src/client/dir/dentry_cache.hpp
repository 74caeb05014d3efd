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
#include "client/inode/attribute_cache.hpp"
#include "client/protocol/directory_ops.hpp"

namespace rpcrdma::client {

struct Inode;
class DentryCache;

/// The names that were found missing anywhere on a mount, the oldest first.
using NegativeDentries = std::list<std::pair<DentryCache*, std::string_view>>;

/// What lookups and listings have shown of one directory. Its owner clears it when another client
/// changes the directory.
///
/// A node has at most one name here, and keeps it no longer than it lives. So there are no more
/// names, or entries of listings, than nodes.
class DentryCache {
 public:
  static constexpr std::size_t kMaxNegative = 32768;  ///< For the whole mount.

  struct Dentry {
    Inode* inode = nullptr;  ///< Null if the name is missing.
    TimePoint confirmed;
    TimePoint expires;
    TimePoint kernel_expires;   ///< The kernel has it until then.
    Generation generation = 0;  ///< The node's, when the name was confirmed.
    NegativeDentries::iterator negative_position;
  };
  using Dentries = std::map<std::string, Dentry, std::less<>>;

  /// Kept by a node, to find its name.
  struct BackPointer {
    DentryCache* cache = nullptr;
    Dentries::iterator position;
  };

  /// Every entry of the directory, without handles or attributes.
  struct WholeListing {
    std::shared_ptr<const DirectoryPage> page;
    TimePoint expires;
    LogicalTime asked = 0;  ///< Any later change of ours to the directory outdates it.
  };

  DentryCache(Inode& directory, NegativeDentries& negative) noexcept
      : directory_(directory), negative_(negative) {}
  DentryCache(const DentryCache&) = delete;
  DentryCache& operator=(const DentryCache&) = delete;
  ~DentryCache() { clear(); }

  Inode& directory() const noexcept { return directory_; }
  const Dentries& all() const noexcept { return dentries_; }

  /// Null if nothing is known. It lasts until the next change to this cache.
  Dentry* find(std::string_view name, TimePoint now);

  /// `inode` is null for a name that is missing.
  void remember(std::string_view name, Inode* inode, TimePoint now, TimePoint expires);
  void forget(std::string_view name);
  void clear();

  /// It is dropped with the first of its names.
  WholeListing listing;

 private:
  void erase(Dentries::iterator name);

  Inode& directory_;
  NegativeDentries& negative_;
  Dentries dentries_;
};

}  // namespace rpcrdma::client
