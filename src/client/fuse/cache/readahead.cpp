#include "client/fuse/cache/readahead.hpp"

#include <algorithm>

namespace rpcrdma::mount {
namespace {

constexpr std::size_t kMaxStreams = 64;

/// The size of the kernel's readahead. While it asks for less than half of this, it is still
/// widening its own window.
constexpr std::uint64_t kKernelWindow = 128 << 10;

/// A file that is read from its start is likely to be read to its end.
constexpr std::uint64_t kWindowFactorFromTheStart = 4;

/// A reply's memory is registered and scarce, so data that is not taken soon is copied out of it.
constexpr Duration kReplyMemoryLifetime = std::chrono::milliseconds(20);
constexpr Duration kChunkLifetime = std::chrono::seconds(2);

}  // namespace

client::AsyncResult<Buffer> Readahead::read(client::Interruption* interruption,
                                            const client::OpenFilePtr& file, nfs::ByteRange range) {
  const client::Inode& inode = *file->inode;
  const std::size_t size = range.end - range.begin;
  if (!file->lost_lock) {
    follow(file, range);
  }
  Buffer whole;
  std::size_t done = 0;
  for (bool more = true; more;) {
    const nfs::ByteRange rest{range.begin + done, range.end};
    Buffer piece;
    if (!file->lost_lock) {
      piece = co_await take(interruption, inode.nodeid, rest);
    }
    more = !piece.empty() && piece.size() < size - done &&
           rest.begin + piece.size() < inode.attributes().size;
    if (piece.empty()) {
      auto fetched = co_await reader_.read(interruption, *file, rest.begin, size - done);
      if (!fetched) {
        co_return fetched;
      }
      piece = std::move(*fetched);
    }
    if (done == 0 && !more) {
      co_return piece;
    }
    if (done == 0) {
      whole = Buffer::allocate(size);
    }
    std::ranges::copy(piece.bytes(), whole.data() + done);
    done += piece.size();
  }
  co_return whole.slice(0, done);
}

/// Gives as much of the start of the range as one chunk holds, which may be nothing.
client::Async<Buffer> Readahead::take(client::Interruption* interruption, client::NodeId nodeid,
                                      nfs::ByteRange range) {
  const ChunkPtr chunk = chunk_in(nodeid, {range.begin, range.begin + 1});
  if (chunk && !chunk->data) {
    co_await chunk->arrived.wait(interruption);
  }
  if (!chunk || !chunk->data || chunk->discarded) {
    co_return Buffer();
  }
  Buffer piece = chunk->data->slice(range.begin - chunk->range.begin, range.end - range.begin);
  chunk->last_use = scheduler_.now();
  chunk->taken += piece.size();
  if (chunk->taken >= chunk->data->size()) {
    erase(chunks_.find({nodeid, chunk->range.end}));
  }
  co_return piece;
}

void Readahead::follow(const client::OpenFilePtr& file, nfs::ByteRange range) {
  client::Inode& inode = *file->inode;
  const std::uint64_t read_size = server_.limits().read_size;
  Stream stream{inode.nodeid, range.begin};
  const auto known = std::ranges::find_if(streams_, [&](const Stream& other) {
    return other.nodeid == inode.nodeid && other.end == range.begin;
  });
  if (known != streams_.end()) {
    stream = *known;
    streams_.erase(known);
  } else if (range.end - range.begin < std::min(kKernelWindow / 2, read_size)) {
    return;
  } else if (streams_.size() == kMaxStreams) {
    streams_.pop_front();
  }
  stream.end = range.end;
  stream.fetched_to = std::max(stream.fetched_to, range.end);

  // The window grows with the run so far, so a reader that stops wastes at most half of what was
  // fetched.
  const std::uint64_t run = stream.end - stream.begin;
  const bool from_the_start = stream.begin < kKernelWindow;
  const std::uint64_t window =
      std::min(run * (from_the_start ? kWindowFactorFromTheStart : 1), kMaxReadsAhead * read_size);
  const std::uint64_t step = std::min(window, read_size);
  const std::uint64_t file_size = inode.attributes().size;
  while (run > kKernelWindow && stream.fetched_to < file_size &&
         stream.fetched_to + step / 2 <= stream.end + window && bytes_ + step <= kMaxBytes) {
    const nfs::ByteRange next{stream.fetched_to, std::min(stream.fetched_to + step, file_size)};
    stream.fetched_to = next.end;
    if (chunk_in(inode.nodeid, next)) {
      continue;
    }
    auto chunk = std::allocate_shared<Chunk>(client::RecyclingAllocator<Chunk>(),
                                             Chunk{next, client::Condition(scheduler_)});
    chunks_.emplace(Key(inode.nodeid, next.end), chunk);
    bytes_ += next.end - next.begin;
    inode.data.fetched(next);
    background_.spawn(
        [this, file, chunk](client::Interruption* stop) { return fetch(stop, file, chunk); });
  }
  streams_.push_back(stream);
}

client::Async<void> Readahead::fetch(client::Interruption* interruption, client::OpenFilePtr file,
                                     ChunkPtr chunk) {
  const std::size_t size = chunk->range.end - chunk->range.begin;
  auto data = co_await reader_.read(interruption, *file, chunk->range.begin, size);
  chunk->data = data && !chunk->discarded ? std::move(*data) : Buffer();
  chunk->last_use = scheduler_.now();
  chunk->arrived.notify_all();
  if (chunk->discarded) {
    bytes_ -= size;
  } else if (!timer_.armed()) {
    timer_.start(kReplyMemoryLifetime, [this] { age(); });
  }
}

/// The first chunk that overlaps the range.
Readahead::ChunkPtr Readahead::chunk_in(client::NodeId nodeid, nfs::ByteRange range) const {
  const auto found = chunks_.upper_bound({nodeid, range.begin});
  const bool overlaps = found != chunks_.end() && found->first.first == nodeid &&
                        found->second->range.overlaps(range);
  return overlaps ? found->second : nullptr;
}

void Readahead::discard(client::NodeId nodeid, nfs::ByteRange range) {
  while (const ChunkPtr chunk = chunk_in(nodeid, range)) {
    erase(chunks_.find({nodeid, chunk->range.end}));
  }
  if (range == nfs::ByteRange()) {
    std::erase_if(streams_, [nodeid](const Stream& stream) { return stream.nodeid == nodeid; });
  }
}

Readahead::Chunks::iterator Readahead::erase(Chunks::iterator chunk) {
  Chunk& erased = *chunk->second;
  erased.discarded = true;
  bytes_ -= erased.data ? erased.range.end - erased.range.begin : 0;
  return chunks_.erase(chunk);
}

void Readahead::age() {
  const TimePoint now = scheduler_.now();
  bool any_left = false;
  for (auto next = chunks_.begin(); next != chunks_.end();) {
    Chunk& chunk = *next->second;
    const Duration idle = chunk.data ? now - chunk.last_use : Duration::zero();
    if (idle >= kChunkLifetime) {
      next = erase(next);
      continue;
    }
    if (idle >= kReplyMemoryLifetime && std::exchange(chunk.in_reply_memory, false)) {
      chunk.data = Buffer::copy_of(chunk.data->bytes());
    }
    any_left = any_left || chunk.data;
    ++next;
  }
  if (any_left) {
    timer_.start(kReplyMemoryLifetime, [this] { age(); });
  }
}

}  // namespace rpcrdma::mount
