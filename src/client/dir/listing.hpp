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

/// An open directory: the one page of its entries that is being read. Positions are the server's
/// cookies, so they hold while the directory changes. One read at a time.
///
/// A small directory that is read to its end stays in its name cache, for the next opener.
class Listing {
 public:
  static constexpr std::size_t kMaxCachedEntries = 4096;

  Listing(Context& context, DirectoryOps& directory_ops, InodePtr directory, Credentials opener);

  /// Some of the entries after `cookie`, and none only at the end. Zero starts afresh. They last
  /// until the next read. EIO for a page that makes no sense, and ELOOP if the pages go in a
  /// circle.
  AsyncResult<std::span<const DirectoryEntry>> read(Interruption* interruption,
                                                    std::uint64_t cookie);

  Inode& directory() const noexcept { return *directory_; }

  /// When those entries were asked for, and when they came.
  LogicalTime asked() const noexcept { return asked_; }
  TimePoint received() const noexcept { return received_; }

  /// Nothing is known to have changed the directory since.
  bool is_current() const;

 private:
  /// Finds a circle of pages in constant memory, by Brent's method: the landmark moves up to the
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
  std::shared_ptr<const DirectoryPage> page_;
  CycleDetector cycle_;  ///< Since the reader last moved by itself.
  LogicalTime asked_ = 0;
  TimePoint received_;
  std::optional<Generation> generation_;   ///< The directory's, if the page was news.
  std::optional<DirectoryPage> gathered_;  ///< Every entry so far, while that may be cached.
};

}  // namespace rpcrdma::client
