// Reading, writing and syncing regular files.

#include <algorithm>

#include "client/fs/file_system.hpp"

namespace rpcrdma::client {
namespace {

/// Fails if a write has failed since `told` was last brought up to date.
FileResult<void> report_writeback_error(Inode& inode, std::uint64_t& told) {
  const WritebackErrors errors = inode.writeback_errors();
  if (std::exchange(told, errors.count) == errors.count) {
    return {};
  }
  inode.writes->mark_errors_seen();
  return FileError{errors.latest};
}

/// Lays the extents, in order, over zeroes.
Buffer assemble(ByteRange range, const std::vector<Extent>& extents) {
  if (extents.size() == 1 && extents.front().data.size() == range.end - range.begin) {
    return extents.front().data.share();
  }
  Buffer whole = Buffer::allocate(range.end - range.begin);
  std::ranges::fill(whole.bytes(), std::byte{0});
  for (const Extent& extent : extents) {
    std::ranges::copy(extent.data.bytes(), whole.data() + (extent.offset - range.begin));
  }
  return whole;
}

/// Has the node's writes reach `read` for as long as it lives.
class WatchForWrites {
 public:
  WatchForWrites(Inode& inode, ReadInFlight& read) : inode_(inode), read_(read) {
    inode_.reads.push_back(&read_);
  }
  WatchForWrites(const WatchForWrites&) = delete;
  WatchForWrites& operator=(const WatchForWrites&) = delete;
  ~WatchForWrites() { std::erase(inode_.reads, &read_); }

 private:
  Inode& inode_;
  ReadInFlight& read_;
};

}  // namespace

AsyncResult<Buffer> FileSystem::read(Interruption* interruption, OpenFile& file,
                                     std::uint64_t offset, std::size_t size) {
  if (file.lost_lock) {
    co_return FileError{EIO};
  }
  Inode& inode = *file.inode;
  const Caller caller = file.caller(interruption);

  // What is not yet committed may be missing at the server, even if it was written there. Take it
  // first: by the time of the reply it may have been committed and dropped.
  const ByteRange wanted{offset, offset + size};
  ReadInFlight in_flight{wanted};
  const WatchForWrites watch(inode, in_flight);
  std::vector<Extent> held;
  std::uint64_t held_end = 0;
  if (inode.writes && size > 0) {
    held = inode.writes->held(wanted);
    held_end = std::min(inode.writes->end(), wanted.end);
  }

  // A reply's memory is scarce, and the next call may have to wait for it. So it is kept only if it
  // has all the data; a server may give that in pieces of any size.
  Buffer data;
  std::uint64_t end = offset;
  for (bool more = size > 0; more;) {
    const std::size_t piece_size = std::min(wanted.end - end, limits().read_size);
    const LogicalTime asked = context_.next_time();
    auto piece = co_await context_.protocol.read(caller, inode.handle, end, piece_size);
    if (!piece) {
      co_return noted(inode, piece.error());
    }
    inode.cache.observe(piece->attributes, asked);
    const std::size_t start = std::exchange(end, end + piece->data.size()) - offset;
    more = !piece->end_of_file && end < wanted.end;
    if (start == 0) {
      data = more ? Buffer::allocate(size) : piece->data.share();
    }
    if (start > 0 || more) {
      std::ranges::copy(piece->data.bytes(), data.data() + start);
    }
  }
  held.insert(held.begin(), Extent{offset, data.slice(0, end - offset)});
  in_flight.newer.collect(wanted, held);
  co_return assemble({offset, std::max({end, held_end, in_flight.newer.end()})}, held);
}

FileResult<void> FileSystem::check_write(const OpenFile& file, std::uint64_t offset,
                                         std::size_t size) const {
  const std::uint64_t max_size = limits().file_size;
  if (offset > max_size || size > max_size - offset) {
    return FileError{EFBIG};
  }
  return barred_by_lost_lock(file) ? FileError{EIO} : FileResult<void>();
}

AsyncResult<void> FileSystem::write(Interruption* interruption, OpenFile& file,
                                    std::uint64_t offset, Buffer data, Stability stability) {
  if (const FileResult<void> allowed = check_write(file, offset, data.size());
      !allowed || data.empty()) {
    co_return allowed;
  }
  WriteBehind& writes = writes_of(*file.inode);
  Extent extent{offset, std::move(data), file.opener};
  if (stability == Stability::unstable) {
    co_return co_await writes.write(interruption, std::move(extent),
                                    WriteBehind::Pace::after_flushes);
  }
  const Caller caller = file.caller(interruption);
  co_return co_await writes.write_through(caller, extent);
}

/// The kernel writes a page back through any open that has a mapping, and a mapping keeps its open.
/// So until all from before a lock's loss have ended, any page may be a former holder's work.
AsyncResult<void> FileSystem::write_back(Interruption* interruption, OpenFile& file,
                                         std::uint64_t offset, Buffer data) {
  if (file.inode->lost_mappable_opens > 0) {
    co_return FileError{EIO};
  }
  if (const FileResult<void> allowed = check_write(file, offset, data.size());
      !allowed || data.empty()) {
    co_return allowed;
  }
  Extent extent{offset, std::move(data), file.opener};
  co_return co_await writes_of(*file.inode)
      .write(interruption, std::move(extent), WriteBehind::Pace::at_once);
}

AsyncResult<std::uint64_t> FileSystem::append(Interruption* interruption, OpenFile& file,
                                              Buffer data, Stability stability) {
  AppendOrder& order = writes_of(*file.inode).appends();
  const auto place = order.join();
  FileResult<void> outcome = co_await order.await_turn(interruption, place);
  if (outcome) {
    outcome = co_await find_end(interruption, file);
  }
  const std::uint64_t end = file.inode->attributes().size;
  if (outcome) {
    outcome = co_await write(interruption, file, end, std::move(data), stability);
  }
  order.leave(place, outcome);
  co_return outcome ? FileResult<std::uint64_t>(end) : outcome.error();
}

/// While data is held, the end is ours to say, and age alone is no reason to wait for the server.
AsyncResult<void> FileSystem::find_end(Interruption* interruption, OpenFile& file) {
  Inode& inode = *file.inode;
  FileResult<void> outcome = co_await inode.writes->await_known_size(interruption);
  bool ask = inode.cache.invalidated() || (!inode.cache.fresh() && inode.writes->bytes() == 0);
  for (; outcome && ask; ask = inode.cache.invalidated()) {
    const Caller caller = file.caller(interruption);
    outcome = co_await fetch_attributes(caller, inode);
  }
  co_return outcome;
}

FileResult<void> FileSystem::check_earlier_writes(OpenFile& file) {
  return report_writeback_error(*file.inode, file.errors_seen_by_write);
}

AsyncResult<void> FileSystem::await_written(Interruption* interruption, OpenFile& file) {
  FileResult<void> sent;
  if (file.inode->writes) {
    sent = co_await file.inode->writes->flush(interruption, Stability::unstable);
  }
  co_return sent ? check_earlier_writes(file) : sent;
}

AsyncResult<void> FileSystem::sync(Interruption* interruption, OpenFile& file) {
  const FileResult<void> stable = co_await file.inode->make_stable(interruption);
  if (!stable) {
    co_return stable;
  }
  file.errors_seen_by_write = file.errors_ignored_by_close = file.inode->writeback_errors().count;
  const FileResult<void> written = report_writeback_error(*file.inode, file.errors_seen_by_fsync);
  co_return file.lost_lock ? FileError{EIO} : written;
}

AsyncResult<void> FileSystem::flush(Interruption* interruption, OpenFile& file) {
  const FileResult<void> stable = co_await file.inode->make_stable(interruption);
  const WritebackErrors errors = file.inode->writeback_errors();
  if (stable && errors.count != file.errors_ignored_by_close) {
    co_return FileError{errors.latest};
  }
  co_return file.lost_lock ? FileError{EIO} : stable;
}

}  // namespace rpcrdma::client
