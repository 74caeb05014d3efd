#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>

#include "client/fuse/background_tasks.hpp"
#include "client/io/file_reader.hpp"

namespace rpcrdma::mount {

/// Readahead for sequential readers, beyond the kernel's own.
///
/// The kernel uses one size both for readahead and for what it reads around a page fault. A size
/// that fills a link would make each random fault cost megabytes. So the kernel's size stays at 128
/// KiB, and this class reads further ahead.
class Readahead {
 public:
  /// The limit for one reader, in READs of the largest size, and the limit for the whole mount, in
  /// bytes.
  static constexpr std::size_t kMaxReadsAhead = 8;
  static constexpr std::size_t kMaxBytes = std::size_t{32} << 20;

  Readahead(Scheduler& scheduler, const client::ServerInfo& server, client::FileReader& reader,
            BackgroundTasks& background)
      : scheduler_(scheduler),
        server_(server),
        reader_(reader),
        background_(background),
        timer_(scheduler) {}

  /// As FileReader::read(), for a READ that fills the page cache.
  client::AsyncResult<Buffer> read(client::Interruption* interruption,
                                   const client::OpenFilePtr& file, nfs::ByteRange range);

  /// Call it for each change to a file, and whenever the kernel's pages are dropped.
  void discard(client::NodeId nodeid, nfs::ByteRange range = {});

 private:
  /// A run of reads, each of which began where the last ended.
  struct Stream {
    client::NodeId nodeid = 0;
    std::uint64_t begin = 0;
    std::uint64_t end = 0;
    std::uint64_t fetched_to = 0;
  };

  /// The data of one READ that was sent ahead of the reader.
  struct Chunk {
    nfs::ByteRange range;
    client::Condition arrived;
    std::optional<Buffer> data;  ///< Empty if the READ failed.
    TimePoint last_use;
    std::size_t taken = 0;
    bool discarded = false;
    bool in_reply_memory = true;
  };
  using ChunkPtr = std::shared_ptr<Chunk>;
  using Key = std::pair<client::NodeId, std::uint64_t>;  ///< The inode and the chunk's end.
  using Chunks = client::PooledMap<Key, ChunkPtr>;

  void follow(const client::OpenFilePtr& file, nfs::ByteRange range);
  client::Async<void> fetch(client::Interruption* interruption, client::OpenFilePtr file,
                            ChunkPtr chunk);
  ChunkPtr chunk_in(client::NodeId nodeid, nfs::ByteRange range) const;
  client::Async<Buffer> take(client::Interruption* interruption, client::NodeId nodeid,
                             nfs::ByteRange range);
  Chunks::iterator erase(Chunks::iterator chunk);
  void age();

  Scheduler& scheduler_;
  const client::ServerInfo& server_;
  client::FileReader& reader_;
  BackgroundTasks& background_;
  std::deque<Stream> streams_;  ///< The least recently read first.
  Chunks chunks_;
  std::size_t bytes_ = 0;  ///< In chunks, and in discarded ones that have yet to arrive.
  Timer timer_;
};

}  // namespace rpcrdma::mount
