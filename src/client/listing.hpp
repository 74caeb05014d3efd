#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "client/node.hpp"

namespace rpcrdma::client {

/// An open directory: the one page of its entries that is being read. Positions are the server's
/// cookies, so they hold while the directory changes. One read at a time.
class Listing {
 public:
  Listing(Context& context, NodePtr directory, Credentials opener)
      : context_(context), directory_(std::move(directory)), opener_(std::move(opener)) {}

  /// Some of the entries after `cookie`, and none only at the end. Zero starts afresh. They last
  /// until the next read.
  Pending<std::span<const DirectoryEntry>> read(Interruption* interruption, std::uint64_t cookie);

  Node& directory() const noexcept { return *directory_; }

  /// When those entries were asked for, and when they came.
  Ticket asked() const noexcept { return asked_; }
  TimePoint received() const noexcept { return received_; }

 private:
  std::optional<std::span<const DirectoryEntry>> in_page(std::uint64_t cookie) const;

  Context& context_;
  NodePtr directory_;
  Credentials opener_;
  DirectoryPage page_;
  Ticket asked_ = 0;
  TimePoint received_;
};

}  // namespace rpcrdma::client
