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

/// An open directory, which holds the one page of entries that is being read. Positions are the
/// server's cookies, so they stay valid while the directory changes. Only one read may run at a
/// time.
///
/// A small directory that is read to its end is kept in its DentryCache, for the next opener.
class Listing {
 public:
  static constexpr std::size_t kMaxCachedEntries = 4096;

  Listing(Context& context, DirectoryOps& directory_ops, InodePtr directory, Credentials opener,
          std::uint64_t cookie_verifier = 0);

  /// Gives some of the entries after `cookie`, and none only at the end. Cookie 0 starts afresh.
  /// The entries are valid until the next read. Fails with EIO for an invalid page, and with ELOOP
  /// if the cookies form a cycle.
  AsyncResult<std::span<const DirectoryEntry>> read(Interruption* interruption,
                                                    std::uint64_t cookie);

  Inode& directory() const noexcept { return *directory_; }

  const Credentials& opener() const noexcept { return opener_; }

  /// What must go with the cookies that have been given out.
  std::uint64_t cookie_verifier() const noexcept {
    return page_ ? page_->cookie_verifier : inherited_verifier_;
  }

  /// When those entries were asked for, and when they came.
  LogicalTime asked() const noexcept { return asked_; }
  TimePoint received() const noexcept { return received_; }

  /// Nothing is known to have changed the directory since.
  bool is_current() const;

 private:
  /// Finds a cycle of cookies in constant memory, by Brent's method: the checkpoint moves up to the
  /// present page each time that the count of pages reaches a power of two.
  struct CycleDetector {
    std::uint64_t pages = 0;
    std::uint64_t checkpoint = 0;
  };

  bool continues_from(std::uint64_t cookie) const;
  std::optional<std::span<const DirectoryEntry>> in_page(std::uint64_t cookie) const;
  std::shared_ptr<const DirectoryPage> from_cache() const;
  void gather(std::uint64_t cookie);
  void cache_what_was_gathered();

  Context& context_;
  DirectoryOps& directory_ops_;
  InodePtr directory_;
  Credentials opener_;
  std::uint64_t inherited_verifier_;
  std::shared_ptr<const DirectoryPage> page_;
  CycleDetector cycle_;  ///< Restarts at each seek.
  LogicalTime asked_ = 0;
  TimePoint received_;
  /// The directory's, unless the page was outdated on arrival.
  std::optional<Generation> generation_;
  std::optional<DirectoryPage> gathered_;  ///< Every entry so far, while that may be cached.
};

}  // namespace rpcrdma::client
