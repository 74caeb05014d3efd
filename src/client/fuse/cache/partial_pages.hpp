#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "client/inode/inode.hpp"

namespace rpcrdma::mount {

/// Copies of the pages that this mount has written in pieces, starting at their first byte.
///
/// The kernel marks a written page up to date only if one write(2) filled it, and sends a READ for
/// any other page. This cache answers those READs, so reading a small file that was just written
/// costs no call.
class PartialPages {
 public:
  /// For all files together. The page that was written longest ago goes first.
  static constexpr std::size_t kMaxPages = 4096;

  PartialPages();

  std::size_t page_size() const noexcept { return page_size_; }

  void write(client::NodeId nodeid, std::uint64_t offset, std::span<const std::byte> data);

  /// None unless the whole range is cached. The span is valid until the next change to this cache.
  std::optional<std::span<const std::byte>> read(client::NodeId nodeid, nfs::ByteRange range) const;

  void discard(client::NodeId nodeid, nfs::ByteRange range = {});

 private:
  using Key = std::pair<client::NodeId, std::uint64_t>;  ///< The inode and the page's offset.

  struct Page {
    std::vector<std::byte> bytes;
    std::list<Key>::iterator age;
  };

  void write_in_page(Key key, std::size_t start, std::span<const std::byte> data);

  std::size_t page_size_;
  std::map<Key, Page> pages_;
  std::list<Key> by_age_;
};

}  // namespace rpcrdma::mount
