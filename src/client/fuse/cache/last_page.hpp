#pragma once

#include <span>

#include "client/fuse/background_tasks.hpp"
#include "client/fuse/cache/fuse_inode.hpp"
#include "client/fuse/kernel/kernel.hpp"

namespace rpcrdma::mount {

/// Keeps the kernel from zeroing the bytes that write(2) appends within a file's last page.
///
/// From Linux 6.17, FUSE writes a mapping's changes back through iomap, and
/// iomap_writeback_handle_eof zeroes the last page from the file's size on. But fuse_perform_write
/// copies into a cached page and unlocks it long before it raises the size. A writeback in between
/// leaves zeroes in the page, and in the WRITE request too if we have not read the request yet.
class LastPage {
 public:
  LastPage(Kernel& kernel, BackgroundTasks& background, std::size_t page_size) noexcept
      : kernel_(kernel), background_(background), page_size_(page_size) {}

  /// Call it for each READ. Only a READ makes the kernel cache a page that the file does not fill.
  void note_read(FuseInode& fuse_inode, nfs::ByteRange read) const;

  /// The part of a buffered WRITE that may have been zeroed, which is usually empty. Ask before
  /// recording the new size.
  nfs::ByteRange at_risk(const FuseInode& fuse_inode, nfs::ByteRange written) const;

  /// If those bytes of the WRITE contain a zero, reads them again from the writing process's
  /// memory.
  client::Async<void> restore(client::Interruption* interruption, Kernel::WrittenRange written,
                              std::span<std::byte> bytes);

  /// Drops the page, so that it cannot be zeroed later. Await it after the data is queued, and
  /// before the reply.
  client::Async<void> drop(client::Interruption* interruption, FuseInodePtr fuse_inode,
                           nfs::ByteRange part, Duration limit);

  /// Whether a writeback that ends at `end` has zeroed bytes of the file in a page that stays
  /// cached.
  bool was_cleared_by(const FuseInode& fuse_inode, std::uint64_t end) const;

 private:
  std::uint64_t page_of(std::uint64_t offset) const { return offset - offset % page_size_; }

  Kernel& kernel_;
  BackgroundTasks& background_;
  const std::size_t page_size_;
};

}  // namespace rpcrdma::mount
