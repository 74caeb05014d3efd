// Reading, writing and syncing regular files.

#include <algorithm>

#include "client/fs/file_system.hpp"

namespace rpcrdma::client {
namespace {

/// Fails if a write has failed since `told` was last brought up to date.
Outcome<void> tell_late_error(Node& node, std::uint64_t& told) {
  const LateErrors errors = node.late_errors();
  if (std::exchange(told, errors.count) == errors.count) {
    return {};
  }
  node.writes->mark_errors_seen();
  return Failure{errors.latest};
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
  WatchForWrites(Node& node, ReadInFlight& read) : node_(node), read_(read) {
    node_.reads.push_back(&read_);
  }
  WatchForWrites(const WatchForWrites&) = delete;
  WatchForWrites& operator=(const WatchForWrites&) = delete;
  ~WatchForWrites() { std::erase(node_.reads, &read_); }

 private:
  Node& node_;
  ReadInFlight& read_;
};

}  // namespace

Pending<Buffer> FileSystem::read(Interruption* interruption, OpenFile& file, std::uint64_t offset,
                                 std::size_t size) {
  if (file.lost_lock) {
    co_return Failure{EIO};
  }
  Node& node = *file.node;
  const Caller caller = file.caller(interruption);

  // What is not yet committed may be missing at the server, even if it was written there. Take it
  // first: by the time of the reply it may have been committed and dropped.
  const ByteRange wanted{offset, offset + size};
  ReadInFlight in_flight{wanted};
  const WatchForWrites watch(node, in_flight);
  std::vector<Extent> held;
  std::uint64_t held_end = 0;
  if (node.writes && size > 0) {
    held = node.writes->held(wanted);
    held_end = std::min(node.writes->end(), wanted.end);
  }

  // A reply's memory is scarce, and the next call may have to wait for it. So it is kept only if it
  // has all the data; a server may give that in pieces of any size.
  Buffer data;
  std::uint64_t end = offset;
  for (bool more = size > 0; more;) {
    const std::size_t piece_size = std::min(wanted.end - end, limits().read_size);
    const Ticket asked = context_.ticket();
    auto piece = co_await context_.protocol.read(caller, node.handle, end, piece_size);
    if (!piece) {
      co_return noted(node, piece.error());
    }
    node.cache.observe(piece->attributes, asked);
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

Outcome<void> FileSystem::check_write(const OpenFile& file, std::uint64_t offset,
                                      std::size_t size) const {
  const std::uint64_t max_size = limits().file_size;
  if (offset > max_size || size > max_size - offset) {
    return Failure{EFBIG};
  }
  return barred_by_lost_lock(file) ? Failure{EIO} : Outcome<void>();
}

Pending<void> FileSystem::write(Interruption* interruption, OpenFile& file, std::uint64_t offset,
                                Buffer data, Stability stability) {
  if (const Outcome<void> allowed = check_write(file, offset, data.size());
      !allowed || data.empty()) {
    co_return allowed;
  }
  WriteBehind& writes = writes_of(*file.node);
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
Pending<void> FileSystem::write_back(Interruption* interruption, OpenFile& file,
                                     std::uint64_t offset, Buffer data) {
  if (file.node->lost_mappable_opens > 0) {
    co_return Failure{EIO};
  }
  if (const Outcome<void> allowed = check_write(file, offset, data.size());
      !allowed || data.empty()) {
    co_return allowed;
  }
  Extent extent{offset, std::move(data), file.opener};
  co_return co_await writes_of(*file.node)
      .write(interruption, std::move(extent), WriteBehind::Pace::at_once);
}

Pending<std::uint64_t> FileSystem::append(Interruption* interruption, OpenFile& file, Buffer data,
                                          Stability stability) {
  AppendOrder& order = writes_of(*file.node).appends();
  const auto place = order.join();
  Outcome<void> outcome = co_await order.await_turn(interruption, place);
  if (outcome) {
    outcome = co_await find_end(interruption, file);
  }
  const std::uint64_t end = file.node->attributes().size;
  if (outcome) {
    outcome = co_await write(interruption, file, end, std::move(data), stability);
  }
  order.leave(place, outcome);
  co_return outcome ? Outcome<std::uint64_t>(end) : outcome.error();
}

/// While data is held, the end is ours to say, and age alone is no reason to wait for the server.
Pending<void> FileSystem::find_end(Interruption* interruption, OpenFile& file) {
  Node& node = *file.node;
  Outcome<void> outcome = co_await node.writes->await_known_size(interruption);
  bool ask = node.cache.invalidated() || (!node.cache.fresh() && node.writes->bytes() == 0);
  for (; outcome && ask; ask = node.cache.invalidated()) {
    const Caller caller = file.caller(interruption);
    outcome = co_await fetch_attributes(caller, node);
  }
  co_return outcome;
}

Outcome<void> FileSystem::check_earlier_writes(OpenFile& file) {
  return tell_late_error(*file.node, file.errors_told_to_write);
}

Pending<void> FileSystem::await_written(Interruption* interruption, OpenFile& file) {
  Outcome<void> sent;
  if (file.node->writes) {
    sent = co_await file.node->writes->flush(interruption, Stability::unstable);
  }
  co_return sent ? check_earlier_writes(file) : sent;
}

Pending<void> FileSystem::sync(Interruption* interruption, OpenFile& file) {
  const Outcome<void> stable = co_await file.node->make_stable(interruption);
  if (!stable) {
    co_return stable;
  }
  file.errors_told_to_write = file.errors_past_for_close = file.node->late_errors().count;
  const Outcome<void> written = tell_late_error(*file.node, file.errors_told_to_sync);
  co_return file.lost_lock ? Failure{EIO} : written;
}

Pending<void> FileSystem::flush(Interruption* interruption, OpenFile& file) {
  const Outcome<void> stable = co_await file.node->make_stable(interruption);
  const LateErrors errors = file.node->late_errors();
  if (stable && errors.count != file.errors_past_for_close) {
    co_return Failure{errors.latest};
  }
  co_return file.lost_lock ? Failure{EIO} : stable;
}

}  // namespace rpcrdma::client
