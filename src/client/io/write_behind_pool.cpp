#include "client/io/write_behind_pool.hpp"

#include <algorithm>
#include <memory>
#include <vector>

namespace rpcrdma::client {

WriteBehind& WriteBehindPool::of(Inode& inode) {
  if (!inode.writes) {
    inode.writes = std::make_unique<WriteBehind>(context_, data_ops_, metadata_ops_,
                                                 server_appends_, budget_, inode);
  }
  return *inode.writes;
}

void WriteBehindPool::inherit(const InodeTable& inodes) {
  std::vector<Extent> extents;
  std::shared_ptr<const Caller> writer;  // Only one writer's extents are joined into a WRITE.
  for (Record& record : context_.journal().inherit(RecordKind::extent)) {
    Extent extent{.data = record.data().share(), .origin = {&context_.journal()}};
    Caller theirs;
    std::uint64_t receipt = 0;
    record.read(extent.origin.nodeid, extent.origin.order, extent.offset, theirs, extent.placement,
                receipt, extent.may_continue);
    extent.receipt = receipt != 0 ? context_.journal().inherit_receipt(receipt) : nullptr;
    if (!writer || writer->credentials != theirs.credentials ||
        writer->open_state != theirs.open_state) {
      writer = std::make_shared<const Caller>(std::move(theirs));
    }
    extent.writer = writer;
    extent.saved = std::move(record);
    extents.push_back(std::move(extent));
  }
  // An append that may have been sent comes last, since it is in flight at once.
  std::ranges::sort(extents, {}, [](const Extent& extent) {
    return std::pair(extent.receipt != nullptr, extent.origin.order);
  });
  std::unordered_set<WriteBehind*> files;
  for (Extent& extent : extents) {
    if (const InodePtr inode = inodes.inherited(extent.origin.nodeid);
        inode && !extent.data.empty()) {
      if (extent.receipt) {
        of(*inode).inherit_sent_append(std::move(extent));
      } else {
        of(*inode).inherit(std::move(extent));
      }
      files.insert(inode->writes.get());
    }
  }
  for (const Record& record : context_.journal().inherit(RecordKind::deferred_change)) {
    NodeId nodeid = 0;
    Credentials user;
    AttributeChanges changes;
    record.read(nodeid, user, changes);
    if (const InodePtr inode = inodes.inherited(nodeid)) {
      of(*inode).defer(user, changes);
    }
  }
  for (WriteBehind* const file : files) {
    file->resume();
  }
}

AsyncResult<void> WriteBehindPool::sync_all(Interruption* interruption) {
  const std::uint64_t lost_before = budget_.lost;
  std::vector<InodePtr> unwritten;
  unwritten.reserve(budget_.holders.size());
  for (const WriteBehind* holder : budget_.holders) {
    unwritten.push_back(holder->inode().shared_from_this());
  }
  for (const InodePtr& inode : unwritten) {
    const FileResult<void> stable = co_await inode->make_stable(interruption);
    if (!stable) {
      co_return stable;
    }
  }
  co_return budget_.lost == lost_before ? FileResult<void>() : FileError{EIO};
}

void WriteBehindPool::set_short_of_memory(bool is_short) {
  budget_.limit = is_short ? 1 : context_.settings.write_behind_size;
  budget_.freed.notify_all();
  if (is_short) {
    context_.log({.level = LogLevel::warn,
                  .event = "memory_short",
                  .message = "an allocation failed, so each write now waits for the server; raise "
                             "this process's memory limit"});
  }
}

std::size_t WriteBehindPool::unwritten_bytes() const {
  std::size_t unwritten = 0;
  for (const WriteBehind* holder : budget_.holders) {
    unwritten += holder->bytes();
  }
  return unwritten;
}

}  // namespace rpcrdma::client
