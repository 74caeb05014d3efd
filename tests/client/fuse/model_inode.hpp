#pragma once

#include <unistd.h>

#include <memory>
#include <set>

#include "fake_fuse_device.hpp"

namespace rpcrdma::mount {

inline const std::size_t kPage = static_cast<std::size_t>(::getpagesize());

/// The kernel's attributes, pages and locks of one regular file, as Linux 6.12 treats them with no
/// writeback cache.
class ModelInode {
 public:
  struct Page {
    std::uint64_t index = 0;
    std::string bytes = std::string(kPage, '?');
    bool locked = false;
    bool up_to_date = false;
    bool dropped = false;          ///< Whoever has found it may still be copying from it.
    std::uint64_t dirtied_by = 0;  ///< The handle of a mapping, or zero if it is clean.
  };
  using PagePtr = std::shared_ptr<Page>;

  ModelInode(FakeFuseDevice& device, NodeId nodeid) : id(nodeid), device_(device) {}

  // Attributes.

  bool attributes_expired() const { return device_.scheduler().now() >= expires_; }
  void expire_attributes();

  /// From a LOOKUP or GETATTR. `asked` is what attr_version was when the request was made.
  Async<void> offer_attributes(fuse_attr_out reply, std::uint64_t asked);

  /// From a SETATTR, or for a new inode. Returns the size that it had.
  std::uint64_t force_attributes(const fuse_attr_out& reply, std::uint64_t asked);

  /// Follows a change of size.
  Async<void> drop_after_resize(std::uint64_t old_size, std::uint64_t new_size);
  void note_write(std::uint64_t end);

  // Locks.

  Async<void> lock(bool& flag);
  void unlock(bool& flag);

  // Pages.

  /// Makes it if it is missing.
  Async<PagePtr> lock_page(std::uint64_t index);

  /// Sends a READ unless the page is up to date.
  AsyncResult<PagePtr> read_page(std::uint64_t index, std::uint64_t handle, pid_t thread);

  /// Writes back and drops each page in turn, or just cuts off all from an offset on.
  Async<void> invalidate(nfs::ByteRange range = {});
  Async<void> truncate_pages(std::uint64_t offset);

  Async<void> write_dirty_pages();
  Async<void> await_writeback(std::uint64_t index);

  /// Waits for the pages that are being written back, and lets no more be sent.
  Async<void> block_writeback();
  void allow_writeback() { unlock(writeback_blocked_); }

  const NodeId id;
  std::uint64_t size = 0;
  std::uint64_t attr_version = 0;
  bool size_unstable = false;  ///< A truncation or an extending write is under way.
  bool locked = false;         ///< The inode's lock.
  bool clears_last_page = false;

 private:
  void set_size(std::uint64_t new_size);
  Async<PagePtr> lock_next_page(std::uint64_t index, std::uint64_t end = UINT64_MAX);
  void drop(Page& page);
  Async<void> write_page(std::uint64_t index, std::uint64_t handle, std::string bytes);

  FakeFuseDevice& device_;
  client::Condition changed_{device_.scheduler()};
  TimePoint expires_;
  std::map<std::uint64_t, PagePtr> pages_;
  std::set<std::uint64_t> under_writeback_;
  int writebacks_sent_ = 0;
  bool writeback_blocked_ = false;
};

}  // namespace rpcrdma::mount
