#pragma once

#include <span>

#include "client/fuse/background_tasks.hpp"
#include "client/fuse/cache/fuse_inode.hpp"
#include "client/fuse/kernel/kernel.hpp"

namespace rpcrdma::mount {

/// Keeps what write(2) adds to a file's last page from being cleared.
///
/// From Linux 6.17 FUSE writes a mapping's changes back through iomap, and
/// iomap_writeback_handle_eof clears the last page from the size on. But fuse_perform_write copies
/// into a cached page and unlocks it long before it raises the size. A writeback in between leaves
/// zeroes in the page, and in the WRITE too if we have not read that yet.
class LastPage {
 public:
  LastPage(Kernel& kernel, BackgroundTasks& background, std::size_t page_size) noexcept
      : kernel_(kernel), background_(background), page_size_(page_size) {}

  /// Only a READ makes the kernel cache a page that the file does not fill.
  void note_read(FuseInode& fuse_inode, nfs::ByteRange read) const;

  /// The part of a buffered WRITE that may be cleared. Ask before the size grows. Mostly empty.
  nfs::ByteRange at_risk(const FuseInode& fuse_inode, nfs::ByteRange written) const;

  /// If those bytes of the WRITE have a zero, takes them from the writer's memory once more.
  client::Async<void> restore(client::Interruption* interruption, Kernel::WrittenRange written,
                              std::span<std::byte> bytes);

  /// Once they are queued, and before the reply. A page that is gone cannot be cleared.
  client::Async<void> drop(client::Interruption* interruption, FuseInodePtr fuse_inode,
                           nfs::ByteRange part, Duration limit);

  /// Whether a writeback that ends there has cleared bytes of the file in a page that stays.
  bool was_cleared_by(const FuseInode& fuse_inode, std::uint64_t end) const;

 private:
  std::uint64_t page_of(std::uint64_t offset) const { return offset - offset % page_size_; }

  Kernel& kernel_;
  BackgroundTasks& background_;
  const std::size_t page_size_;
};

}  // namespace rpcrdma::mount
