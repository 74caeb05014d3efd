#include "client/io/file_writer.hpp"

#include <utility>

#include "client/locks/file_locks.hpp"

namespace rpcrdma::client {

AsyncResult<void> FileWriter::write(Interruption* interruption, OpenFile& file,
                                    std::uint64_t offset, Buffer data, Stability stability) {
  if (const FileResult<void> allowed = check_write(context_.server, file, offset, data.size());
      !allowed || data.empty()) {
    co_return allowed;
  }
  WriteBehind& writes = write_behind_.of(*file.inode);
  Extent extent{offset, std::move(data), file.opener};
  if (stability == Stability::unstable) {
    co_return co_await writes.write(interruption, std::move(extent),
                                    WriteBehind::Pace::after_flushes);
  }
  const Caller caller = file.caller(interruption);
  co_return co_await writes.write_through(caller, extent);
}

/// The kernel writes a page back through any open that has a mapping, and a mapping keeps its open.
/// So until all mappable opens from before a lost lock have ended, any page may have been changed
/// by the former holder.
AsyncResult<void> FileWriter::write_mapped(Interruption* interruption, OpenFile& file,
                                           std::uint64_t offset, Buffer data) {
  if (file.inode->lost_mappable_opens > 0) {
    co_return FileError{EIO};
  }
  if (const FileResult<void> allowed = check_write(context_.server, file, offset, data.size());
      !allowed || data.empty()) {
    co_return allowed;
  }
  Extent extent{offset, std::move(data), file.opener};
  co_return co_await write_behind_.of(*file.inode)
      .write(interruption, std::move(extent), WriteBehind::Pace::at_once);
}

AsyncResult<std::uint64_t> FileWriter::append(Interruption* interruption, OpenFile& file,
                                              Buffer data, Stability stability, Receipt* receipt) {
  const std::optional<std::uint64_t> chosen = receipt != nullptr ? receipt->choice() : std::nullopt;
  AppendOrder& order = write_behind_.of(*file.inode).appends();
  const auto place = order.join();
  FileResult<void> outcome = co_await order.await_turn(interruption, place);
  if (outcome && !chosen) {
    outcome = co_await find_end(interruption, file);
  }
  const std::uint64_t end = chosen.value_or(file.inode->attributes().size);
  if (outcome && receipt != nullptr) {
    receipt->choose(end);
  }
  if (outcome) {
    outcome = co_await write(interruption, file, end, std::move(data), stability);
  }
  order.leave(place, outcome);
  co_return outcome ? FileResult<std::uint64_t>(end) : outcome.error();
}

/// While we hold unwritten data, our own size is the end of the file. So expired attributes are
/// fetched only if we hold none, and invalidated ones always.
AsyncResult<void> FileWriter::find_end(Interruption* interruption, OpenFile& file) {
  Inode& inode = *file.inode;
  FileResult<void> outcome = co_await inode.writes->await_known_size(interruption);
  bool ask = inode.cache.invalidated() || (!inode.cache.fresh() && inode.writes->bytes() == 0);
  for (; outcome && ask; ask = inode.cache.invalidated()) {
    const Caller caller = file.caller(interruption);
    outcome = co_await attributes_.fetch(caller, inode);
  }
  co_return outcome;
}

FileResult<void> check_write(const ServerInfo& server, const OpenFile& file, std::uint64_t offset,
                             std::size_t size) {
  const std::uint64_t max_size = server.limits().file_size;
  if (offset > max_size || size > max_size - offset) {
    return FileError{EFBIG};
  }
  return barred_by_lost_lock(file) ? FileError{EIO} : FileResult<void>();
}

}  // namespace rpcrdma::client
