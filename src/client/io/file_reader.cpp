#include "client/io/file_reader.hpp"

#include <algorithm>
#include <utility>

namespace rpcrdma::client {
namespace {

/// Lays the extents, in order, over zeroes.
Buffer assemble(ByteRange range, const PooledVector<Extent>& extents) {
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

/// While it lives, writes to the inode are also copied into `read`.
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

AsyncResult<Buffer> FileReader::read(Interruption* interruption, OpenFile& file,
                                     std::uint64_t offset, std::size_t size) {
  if (file.lost_lock) {
    co_return FileError{EIO};
  }
  Inode& inode = *file.inode;
  const Caller caller = file.caller(interruption);

  // Data that is not yet committed may be missing at the server, even if it was written there. Take
  // our copy before the READ: by the time of the reply it may have been committed and freed.
  const ByteRange wanted{offset, offset + size};
  ReadInFlight in_flight{wanted};
  const WatchForWrites watch(inode, in_flight);
  PooledVector<Extent> held;
  std::uint64_t held_end = 0;
  if (inode.writes && size > 0) {
    held = inode.writes->held(wanted);
    held_end = std::min(inode.writes->end(), wanted.end);
  }

  // A reply's registered memory is scarce, and the next call may have to wait for it. So a reply's
  // buffer is kept only if it has all the data, and smaller pieces are copied.
  Buffer data;
  std::uint64_t end = offset;
  for (bool more = size > 0; more;) {
    const std::size_t piece_size = std::min(wanted.end - end, context_.server.limits().read_size);
    const LogicalTime asked = context_.next_time();
    auto piece = co_await data_ops_.read(caller, inode.handle, end, piece_size);
    if (!piece) {
      co_return stale_handles_.note_error(inode, piece.error());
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

}  // namespace rpcrdma::client
