#include "client/io/small_files.hpp"

#include <sys/stat.h>

#include <algorithm>

namespace rpcrdma::client {
namespace {

/// What a file costs beyond its bytes, with the inode that it keeps alive.
constexpr std::size_t kContentsOverhead = 1024;

/// A fetch may be held up by another of its files, so an open then makes its own call.
constexpr Duration kLongestWaitForFetch = std::chrono::seconds(1);

}  // namespace

std::size_t SmallFiles::size_to_read(const Inode& inode) const {
  const std::uint64_t size = inode.cache.get().size;
  const bool is_cached = inode.data.has_data() || (inode.writes && inode.writes->bytes() > 0);
  return size <= kMaxFileSize && !is_cached ? size : 0;
}

bool SmallFiles::is_worth_fetching(const Inode& inode) const {
  const Attributes& attributes = inode.cache.get();
  return S_ISREG(attributes.mode) && size_to_read(inode) == attributes.size && inode.opens == 0 &&
         !inode.cache.is_vouched_for() && !fetching_.contains(inode.nodeid) && can_fetch();
}

AsyncResult<std::vector<InodePtr>> SmallFiles::fetch(const Caller& caller, Inode& directory,
                                                     std::span<const Wanted> files) {
  std::vector<FileToFetch> asks;
  asks.reserve(files.size());
  for (const auto& [name, inode] : files) {
    asks.push_back({name, inode ? size_to_read(*inode) : kMaxFileSize});
    fetching_.insert(inode ? inode->nodeid : 0);
  }
  FileResult<std::vector<InodePtr>> inodes = std::vector<InodePtr>(files.size());
  for (std::size_t next = 0; next < files.size();) {
    const LogicalTime asked = context_.next_time();
    const Generation generation = directory.cache.generation();
    const timespec directory_changed = directory.cache.get().changed;
    const std::span<const FileToFetch> rest = std::span(asks).subspan(next);
    std::size_t tried = 0;
    auto fetched = co_await delegation_ops_.fetch(caller, directory.handle, rest, tried);
    if (!fetched) {
      inodes = fetched.error();
      tried = rest.size();
    }
    for (std::size_t count = 0; fetched && count < fetched->size(); ++count) {
      auto& [index, found] = (*fetched)[count];
      const InodePtr& inode = (*inodes)[next + index] = accept(caller, std::move(found), asked);
      if (inode && inode->cache.is_vouched_for() && !directory.cache.changed_since(asked) &&
          directory.cache.generation() == generation) {
        dentry_policy_.remember_found(directory, rest[index].name, inode.get(), asked,
                                      directory_changed);
      }
    }
    for (; tried > 0; --tried) {
      const InodePtr& inode = files[next++].inode;
      fetching_.erase(fetching_.find(inode ? inode->nodeid : 0));
    }
    fetch_ended_.notify_all();
  }
  co_return inodes;
}

InodePtr SmallFiles::accept(const Caller& caller, OpenedByName found, LogicalTime asked) {
  Opened& opened = found.opened;
  const Attributes& attributes = *opened.granted.attributes;
  if (!S_ISREG(attributes.mode)) {
    return nullptr;
  }
  InodePtr inode = inodes_.intern(found.handle, attributes, asked);
  inode->cache.cache_access(caller.credentials, opened.granted.rights, asked);
  delegated_.note_open(*inode, opened.state, asked);
  if (opened.contents) {
    keep(*inode, std::move(*opened.contents), attributes.change_attr, asked, false);
  }
  return inode;
}

Async<void> SmallFiles::await_fetch(Interruption* interruption, const Inode& inode) {
  const Scheduler& clock = context_.scheduler;
  const TimePoint deadline = clock.now() + kLongestWaitForFetch;
  while (fetching_.contains(inode.nodeid) && !interrupted(interruption) && clock.now() < deadline) {
    co_await fetch_ended_.wait(interruption, deadline - clock.now());
  }
}

bool SmallFiles::is_current(const Contents& contents) {
  const Inode& inode = *contents.inode;
  const AttributeCache& cache = inode.cache;
  return cache.get().change_attr == contents.change_attr &&
         inode.attributes().size == contents.data.size() && !cache.invalidated() &&
         !cache.changed_since(contents.asked) && !cache.written_since(contents.asked) &&
         (!inode.writes || inode.writes->bytes() == 0) &&
         (contents.is_settled ||
          (cache.is_vouched_for() && cache.delegated_at() <= contents.asked));
}

void SmallFiles::keep(Inode& inode, Buffer contents, std::uint64_t change_attr, LogicalTime asked,
                      bool is_settled) {
  Contents added{inode.shared_from_this(),
                 std::move(contents),
                 change_attr,
                 asked,
                 is_settled,
                 context_.scheduler.now() + kLifetime};
  drop(inode.nodeid);
  if (added.data.empty() || !is_current(added)) {
    return;
  }
  bytes_ += added.data.size() + kContentsOverhead;
  by_inode_[inode.nodeid] = kept_.insert(kept_.end(), std::move(added));
  while (bytes_ > kBudget) {
    drop(kept_.front().inode->nodeid);
  }
  if (!timer_.armed()) {
    timer_.start(kLifetime, [this] { expire(); });
  }
}

std::optional<Buffer> SmallFiles::read(const Inode& inode, ByteRange range) {
  const auto found = by_inode_.find(inode.nodeid);
  if (found == by_inode_.end()) {
    return std::nullopt;
  }
  const Buffer& whole = found->second->data;
  std::optional<Buffer> data;
  if (is_current(*found->second) && range.begin < whole.size()) {
    data = whole.slice(range.begin, std::min<std::uint64_t>(range.end, whole.size()) - range.begin);
  }
  if (!data || range.end >= whole.size()) {
    drop(inode.nodeid);
  }
  return data;
}

void SmallFiles::drop(NodeId nodeid) {
  if (const auto entry = by_inode_.extract(nodeid)) {
    bytes_ -= entry.mapped()->data.size() + kContentsOverhead;
    kept_.erase(entry.mapped());
  }
}

void SmallFiles::expire() {
  while (!kept_.empty() && kept_.front().expires <= context_.scheduler.now()) {
    drop(kept_.front().inode->nodeid);
  }
  if (!kept_.empty()) {
    timer_.start(kLifetime / 2, [this] { expire(); });
  }
}

}  // namespace rpcrdma::client
