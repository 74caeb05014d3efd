#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <unordered_set>

#include "client/fs/file_system.hpp"
#include "client/fuse/background.hpp"
#include "client/fuse/cache/inode_table.hpp"
#include "client/fuse/cache/last_page.hpp"
#include "client/fuse/cache/partial_pages.hpp"
#include "client/fuse/cache/read_ahead.hpp"
#include "client/fuse/cache/revalidator.hpp"
#include "client/fuse/kernel/kernel.hpp"

namespace rpcrdma::mount {

/// Keeps the kernel's pages and size of each regular file in step with the node. Every reply and
/// request that bears on either is reported here.
/// What that puts in doubt, its Revalidator sets right.
class KernelCache final : public client::PageCache {
 public:
  using Proof = client::DataValidity::Proof;

  /// How long a request waits for the inode's lock if it may be holding that itself.
  static constexpr Duration kLockTimeout = std::chrono::milliseconds(20);

  /// Read-ahead and direct I/O requests at a time. The kernel's default of 12 cannot fill a link.
  static constexpr unsigned kMaxBackground = 128;

  KernelCache(Scheduler& scheduler, client::FileSystem& files, Kernel& kernel, InodeTable& inodes,
              Background& background);

  // Attributes.

  /// Call it just before each LOOKUP, READDIRPLUS, GETATTR or CREATE reply that has the node's
  /// attributes. Gives the time for which the kernel may keep them.
  Duration describe(const client::Node& node);

  /// The same for an alias, whose attributes may not be kept. Gives the size to put in them.
  std::uint64_t describe_alias(Inode& inode);

  /// The same for a SETATTR, with the size that it was to set.
  Duration describe_change(Inode& inode, std::optional<std::uint64_t> new_size);

  /// Before a GETATTR's reply: whoever is shown a new size or time must then read the new data.
  client::Pending<void> catch_up(client::Interruption* interruption, const InodePtr& inode,
                                 pid_t thread);

  // Opens.

  /// Before an OPEN's reply, with the attributes that the open has fetched.
  client::Pending<void> prepare_open(client::Interruption* interruption, const InodePtr& inode,
                                     const client::OpenFile& file, pid_t user);

  /// The same for a CREATE of a file that the kernel has. It holds the directory's lock, which our
  /// threads may need, so it cannot wait for them.
  client::Pending<void> prepare_create(client::Interruption* interruption, const InodePtr& inode,
                                       const client::OpenFile& file, pid_t user);
  void opened(const InodePtr& inode, const client::OpenFile& file, pid_t user);
  void closed(const InodePtr& inode, const client::OpenFile& file, bool was_direct);

  /// An open has O_DIRECT. The kernel ends a direct read at its own size, unless its attributes
  /// have expired, so from now on they always have.
  void note_direct_open(Inode& inode);

  /// Our threads keep the mount busy, so a close waits for them.
  client::Pending<void> await_quiet(client::Interruption* interruption, const Inode& inode);

  // Data.

  client::Pending<Buffer> read_pages(client::Interruption* interruption, const InodePtr& inode,
                                     const client::OpenFilePtr& file, nfs::ByteRange range);
  client::Pending<Buffer> read_direct(client::Interruption* interruption, const InodePtr& inode,
                                      client::OpenFile& file, nfs::ByteRange range);

  /// The kernel has put these bytes in its pages. Call it as soon as the request arrives.
  void note_pages_written(Inode& inode, std::uint64_t offset, std::span<const std::byte> data);

  /// Ask before that, for a write(2): whether its pages may have been dropped after it copied into
  /// them, and read again without it. If so, queue the data and then drop them once more.
  bool may_lack_write(Inode& inode, nfs::ByteRange range) const;
  client::Async<void> drop_written(client::Interruption* interruption, InodePtr inode,
                                   nfs::ByteRange range);

  /// LastPage::drop, for that part of a write that ends at `end`.
  client::Async<void> drop_last_page(client::Interruption* interruption, InodePtr inode,
                                     nfs::ByteRange part, std::uint64_t end);

  /// Just before the reply to a SETATTR of the size.
  client::Async<void> prepare_truncation(client::Interruption* interruption, Inode& inode);

  /// Before the reply to a direct write, a fallocate or a copy, which have passed the pages by.
  void note_bypass(Inode& inode, nfs::ByteRange range);
  client::Pending<void> drop_refetched(client::Interruption* interruption, const InodePtr& inode,
                                       nfs::ByteRange range);

  /// Before the reply to any write. The server clears set-id bits.
  void note_write_accepted(Inode& inode);

  /// The reply that is about to go makes the kernel's size at least `end`.
  static void note_growth(Inode& inode, std::uint64_t end);

  /// The pages or the size have something that the file does not.
  void repair(const InodePtr& inode);

  /// The kernel has evicted the inode.
  void forget(client::Node& node);

  LastPage& last_page() noexcept { return last_page_; }
  Revalidator& revalidator() noexcept { return revalidator_; }

  // PageCache.
  client::Async<void> write_back(client::Interruption* interruption, client::Node& node,
                                 InodeLock lock, pid_t user) override;
  client::Async<void> revalidate(client::Node& node, pid_t user) override;
  void invalidate(client::Node& node) override;

 private:
  client::Pending<void> catch_up_unlocked(client::Interruption* interruption, InodePtr inode,
                                          Proof proof);
  client::Pending<void> hold_reply(client::Interruption* interruption, client::Async<void> work);
  void help_backward_reader(const InodePtr& inode, const client::OpenFilePtr& file,
                            nfs::ByteRange read);
  void discard_copies(client::NodeId node, nfs::ByteRange range);
  void expire_if_outdated(Inode& inode);

  void arm_poll();
  client::Async<void> poll(client::Interruption* interruption);

  Scheduler& scheduler_;
  client::FileSystem& files_;
  Kernel& kernel_;
  InodeTable& inodes_;
  Background& background_;
  ReadAhead read_ahead_;
  PartialPages partial_pages_;
  LastPage last_page_{kernel_, background_, partial_pages_.page_size()};
  Revalidator revalidator_;
  std::unordered_set<InodePtr> open_;
  unsigned held_replies_ = 0;
  bool polling_ = false;
  Timer poll_timer_;
};

}  // namespace rpcrdma::mount
