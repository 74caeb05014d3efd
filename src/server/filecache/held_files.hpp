#pragma once

#include <array>
#include <atomic>
#include <map>
#include <memory>
#include <mutex>

#include "server/vfs/inode.hpp"

namespace rpcrdma::storage {

/// Keeps an open file's handle valid after its last link is removed, for an NfsCaller that
/// `has_it_open`. Destroying it may block.
class HeldFile;

/// The inodes that NFSv4 opens refer to, by handle. Thread-safe, and striped. It is no cache: it is
/// asked only about a handle that has gone stale. Nor is it part of an export's FileCache, since an
/// open must outlast an idle submount without keeping it in use.
class HeldFiles : public std::enable_shared_from_this<HeldFiles> {
 public:
  /// Returns null once held files have used up their share of the process's descriptors.
  std::shared_ptr<const HeldFile> hold(HandleView handle, const Inode& file);

  /// ESTALE unless it is held.
  ErrnoOr<Inode> find(HandleView handle);

 private:
  friend class HeldFile;

  struct alignas(64) Stripe {
    std::mutex mutex;  ///< Never held while a file is closed.
    std::map<Handle, std::weak_ptr<const HeldFile>> files;
  };

  /// A handle that has been verified ends in its MAC, which is evenly spread.
  Stripe& stripe_of(HandleView handle) {
    return stripes_[std::to_integer<std::size_t>(handle.back()) % stripes_.size()];
  }

  std::array<Stripe, 16> stripes_;
  std::atomic<std::size_t> count_ = 0;
};

}  // namespace rpcrdma::storage
