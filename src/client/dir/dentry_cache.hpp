#pragma once

// This directory owns the dentry cache, lookups and listings. changes/ holds what alters a
// directory: create, link, remove, rename and silly rename. Everything runs on the mount's event
// loop. It reaches the server through client/protocol, and may call client/inode and the
// StaleHandles of client/fs.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "client/core/context.hpp"
#include "client/inode/attribute_cache.hpp"
#include "client/protocol/directory_ops.hpp"

namespace rpcrdma::client {

struct Inode;
class DentryCache;

/// The negative dentries of the whole mount, the oldest first.
using NegativeDentries = std::list<std::pair<DentryCache*, std::string_view>>;

/// The dentries of one directory, as lookups and listings have shown them. The directory's inode
/// clears the cache when another client changes the directory.
///
/// An inode has at most one dentry, which is dropped with the inode. So the number of inodes bounds
/// the positive dentries and the cached listings.
class DentryCache {
 public:
  static constexpr std::size_t kMaxNegative = 32768;  ///< For the whole mount.

  struct Dentry {
    /// Whether the file's delegation shows that it still has this name, however old the dentry is.
    bool is_vouched_for() const;

    Inode* inode = nullptr;  ///< Null in a negative dentry.
    TimePoint confirmed;
    TimePoint expires;
    TimePoint kernel_expires;   ///< When the kernel's copy expires.
    Generation generation = 0;  ///< The inode's, at `confirmed`.
    bool is_ahead = false;      ///< StatAhead has fetched it, and nobody has used it yet.
    bool is_fetched = false;    ///< The same for FetchAhead and the file's contents.
    std::size_t place = 0;      ///< In the cached listing, counted from 1, or else 0.
    NegativeDentries::iterator negative_position;
  };
  using Dentries = std::map<std::string, Dentry, std::less<>>;

  /// Kept by an inode, to find its dentry.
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

  /// What StatAhead knows of the program that is looking files up.
  struct Walk {
    TimePoint last_active;
    std::uint64_t lookups = 0;  ///< Since the last page.
    std::uint64_t cookie = 0;   ///< Where the next page begins.
    std::uint64_t cookie_verifier = 0;
    bool is_fetching = false;
    bool is_refused = false;
  };

  enum class Order : std::uint8_t { none, listed, by_name };

  /// What FetchAhead knows of the program that is reading the files.
  struct Reading {
    Order order = Order::none;
    std::uint32_t steps = 0;  ///< The latest opens that were in order.
    std::string last_name;
    std::size_t last_place = 0;
    std::size_t opens_to_next_fetch = 0;
  };

  /// The directory's mode, owner and group.
  using Permissions = std::tuple<mode_t, uid_t, gid_t>;

  DentryCache(Inode& directory, NegativeDentries& negative) noexcept
      : directory_(directory), negative_(negative) {}
  DentryCache(const DentryCache&) = delete;
  DentryCache& operator=(const DentryCache&) = delete;
  ~DentryCache() { clear(); }

  Inode& directory() const noexcept { return directory_; }
  const Dentries& all() const noexcept { return dentries_; }

  /// Null if nothing is cached. The pointer is valid until the next change to this cache.
  Dentry* find(std::string_view name, TimePoint now);

  /// A null `inode` makes a negative dentry.
  void remember(std::string_view name, Inode* inode, TimePoint now, TimePoint expires);

  /// The first is for a name that may still exist, and the second for one that we have removed.
  void forget(std::string_view name);
  void remove(std::string_view name);

  enum class Keep : std::uint8_t { nothing, vouched_for };
  void clear(Keep keep = Keep::nothing);

  /// Dropped as soon as any positive dentry is added or removed.
  WholeListing listing;

  /// Each name that the directory had when it was last seen has a dentry, though perhaps an expired
  /// one.
  bool is_whole = false;

  /// Those under which the server last let root search the directory.
  std::optional<Permissions> searched_by_root;

  Walk walk;
  Reading reading;
  bool last_found_small_file = false;
  bool was_opened_in_vain = false;  ///< The last opener read nothing, as one who only syncs it.

 private:
  void erase(Dentries::iterator name);

  Inode& directory_;
  NegativeDentries& negative_;
  Dentries dentries_;
};

}  // namespace rpcrdma::client
