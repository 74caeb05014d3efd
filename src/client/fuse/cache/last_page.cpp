#include "client/fuse/cache/last_page.hpp"

#include <algorithm>

namespace rpcrdma::mount {
namespace {

using client::Async;
using nfs::ByteRange;

/// Reading the writer's memory can block, since it may be a mapping of a page that the writer has
/// locked.
constexpr Duration kWriterMemoryTimeout = std::chrono::seconds(5);

Async<void> read_writer_memory(Kernel& kernel, Kernel::WrittenRange written,
                               std::shared_ptr<std::vector<std::byte>> bytes) {
  *bytes = co_await kernel.read_written(written);
}

Async<void> drop_one_page(Kernel& kernel, FuseInodePtr fuse_inode, ByteRange page) {
  ++fuse_inode->unlocked_drops;  // The drop may outlast the WRITE.
  co_await kernel.drop_pages(fuse_inode->inode->nodeid, page);
  --fuse_inode->unlocked_drops;
}

}  // namespace

void LastPage::note_read(FuseInode& fuse_inode, ByteRange read) const {
  if (read.begin < fuse_inode.size && fuse_inode.size < read.end) {
    fuse_inode.cached_last_page = page_of(fuse_inode.size);
  }
}

ByteRange LastPage::at_risk(const FuseInode& fuse_inode, ByteRange written) const {
  const std::uint64_t page = page_of(fuse_inode.size);
  if (!kernel_.clears_last_page() || fuse_inode.inode->mappable_opens == 0 ||
      fuse_inode.cached_last_page != page || page == fuse_inode.size) {
    return {0, 0};
  }
  const ByteRange part{std::max(written.begin, fuse_inode.size),
                       std::min(written.end, page + page_size_)};
  return part.begin < part.end ? part : ByteRange{0, 0};
}

Async<void> LastPage::restore(client::Interruption* interruption, Kernel::WrittenRange written,
                              std::span<std::byte> bytes) {
  if (std::ranges::count(bytes, std::byte{0}) == 0) {
    co_return;
  }
  const auto original = std::make_shared<std::vector<std::byte>>();
  (void)co_await background_.await(interruption, read_writer_memory(kernel_, written, original),
                                   kWriterMemoryTimeout);
  const auto may_come_from = [](std::byte sent, std::byte was) {
    return sent == was || sent == std::byte{0};
  };
  if (std::ranges::equal(bytes, *original, may_come_from)) {
    std::ranges::copy(*original, bytes.begin());
  }
}

Async<void> LastPage::drop(client::Interruption* interruption, FuseInodePtr fuse_inode,
                           ByteRange part, Duration limit) {
  const ByteRange page{page_of(part.begin), page_of(part.begin) + page_size_};
  fuse_inode->cached_last_page.reset();
  const auto done =
      co_await background_.await(interruption, drop_one_page(kernel_, fuse_inode, page), limit);
  fuse_inode->dropped_unlocked |= !done;
}

bool LastPage::was_cleared_by(const FuseInode& fuse_inode, std::uint64_t end) const {
  return kernel_.clears_last_page() && end != page_of(end) && end < fuse_inode.size &&
         fuse_inode.unlocked_drops == 0;
}

}  // namespace rpcrdma::mount
