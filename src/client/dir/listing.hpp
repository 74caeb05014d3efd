#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "client/inode/inode.hpp"
#include "client/protocol/directory_ops.hpp"

namespace rpcrdma::client {

inline bool is_dot_or_dot_dot(std::string_view name) { return name == "." || name == ".."; }

/// Whether the caller has stopped waiting for the server, so that no other call should be tried.
inline bool is_given_up(const Context& context, FileError failure) {
  return failure.number == EINTR || failure.number == ETIMEDOUT ||
         (failure.number == EIO && context.settings.soft_timeout);
}

/// An open directory, which holds the one page of entries that is being read. Positions are the
/// server's cookies, so they stay valid while the directory changes. Only one read may run at a
/// time.
///
/// A directory that is read to its end is kept in its DentryCache, for the next opener.
class Listing {
 public:
  /// `all_gathered` counts the entries that the mount's open listings hold in order to cache them.
  /// It stays within CacheSettings::max_inodes, as the entries of cached listings do.
  Listing(Context& context, DirectoryOps& directory_ops, std::size_t& all_gathered,
          InodePtr directory, Credentials opener, std::uint64_t cookie_verifier);
  Listing(const Listing&) = delete;
  Listing& operator=(const Listing&) = delete;
  ~Listing() { take_gathered(); }

  /// Gives some of the entries after `cookie`, and none only at the end. Cookie 0 starts afresh.
  /// The entries are valid until the next read. Fails with EIO for an invalid page, and with ELOOP
  /// if the cookies form a cycle.
  AsyncResult<std::span<const DirectoryEntry>> read(Interruption* interruption,
                                                    std::uint64_t cookie);

  /// Gets the page after `cookie` from the server. A first read that soon follows can use it.
  AsyncResult<void> fetch(Interruption* interruption, std::uint64_t cookie);
  const DirectoryPage& page() const noexcept { return *page_; }

  /// Null unless a read from the start would use the cached listing.
  std::shared_ptr<const DirectoryPage> from_cache() const;

  /// Whether all entries have come, and wait only for their inodes before they can be cached.
  bool is_gathered() const noexcept { return gathered_ && gathered_->last; }
  void cache_what_was_gathered();

  bool was_read() const noexcept { return was_read_; }

  Inode& directory() const noexcept { return *directory_; }

  const Credentials& opener() const noexcept { return opener_; }

  /// What must go with the cookies that have been given out.
  std::uint64_t cookie_verifier() const noexcept {
    return page_ ? page_->cookie_verifier : inherited_verifier_;
  }

  /// When the page was asked for.
  LogicalTime asked() const noexcept { return asked_; }

  /// Whether the page is as good as a dentry: it is recent, and the directory has not changed.
  bool is_trusted() const;

 private:
  /// Finds a cycle of cookies in constant memory, by Brent's method: the checkpoint moves up to the
  /// present page each time that the count of pages reaches a power of two.
  struct CycleDetector {
    std::uint64_t pages = 0;
    std::uint64_t checkpoint = 0;
  };

  bool is_current() const;
  bool continues_from(std::uint64_t cookie) const;
  std::optional<std::span<const DirectoryEntry>> in_page(std::uint64_t cookie);
  void gather(std::uint64_t cookie);
  std::optional<DirectoryPage> take_gathered();

  Context& context_;
  DirectoryOps& directory_ops_;
  std::size_t& all_gathered_;
  InodePtr directory_;
  Credentials opener_;
  std::uint64_t inherited_verifier_;
  std::shared_ptr<const DirectoryPage> page_;
  std::size_t position_ = 0;  ///< The index in the page at which the last read began.
  bool was_read_ = false;
  CycleDetector cycle_;  ///< Restarts at each seek.
  LogicalTime asked_ = 0;
  TimePoint received_;
  /// The directory's, unless the page was outdated on arrival.
  std::optional<Generation> generation_;
  std::optional<DirectoryPage> gathered_;  ///< Every entry so far, while that may be cached.
};

}  // namespace rpcrdma::client
