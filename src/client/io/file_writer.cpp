#include "client/io/file_writer.hpp"

#include <utility>

#include "client/io/file_sync.hpp"
#include "client/locks/file_locks.hpp"

namespace rpcrdma::client {
namespace {

/// In a receipt's choice, beside the offset. An append that is queued must not be queued again, and
/// one that is written through is repeated at its offset.
constexpr std::uint64_t kQueued = std::uint64_t{1} << 63;

AsyncResult<void> await_stability(Interruption* interruption, OpenFile& file, Stability stability) {
  if (stability == Stability::unstable) {
    co_return {};
  }
  const FileResult<void> stable = co_await file.inode->make_stable(interruption);
  co_return stable ? check_writeback_error(file) : stable;
}

}  // namespace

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
                                              Buffer data, Stability stability, Receipt* receipt,
                                              bool may_continue) {
  WriteBehind& writes = write_behind_.of(*file.inode);
  std::optional<std::uint64_t> chosen = receipt != nullptr ? receipt->choice() : std::nullopt;
  if (chosen && (*chosen & kQueued) != 0) {
    const std::uint64_t offset = *std::exchange(chosen, std::nullopt) & ~kQueued;
    if (receipt->outcome() == Receipt::Outcome::done || writes.end() > offset) {
      const FileResult<void> synced = co_await await_stability(interruption, file, stability);
      co_return synced ? FileResult<std::uint64_t>(offset) : synced.error();
    }
  }
  AppendOrder& order = writes.appends();
  const auto place = order.join();
  FileResult<void> outcome = co_await order.await_turn(interruption, place);
  if (outcome && !chosen && !writes.awaits_rest_of_write()) {
    outcome = co_await find_end(interruption, file);
  }
  Extent extent{chosen.value_or(file.inode->attributes().size), std::move(data), file.opener};
  if (!chosen) {
    place_append(writes, extent);
  }
  extent.may_continue = may_continue && extent.is_append();
  const std::uint64_t end = extent.offset;
  const bool is_queued = extent.is_append() || stability == Stability::unstable;
  if (outcome && receipt != nullptr) {
    receipt->choose(is_queued ? end | kQueued : end);
  }
  if (outcome && is_queued) {
    outcome = co_await queue_append(interruption, file, std::move(extent), stability, receipt);
  } else if (outcome) {
    outcome = co_await write(interruption, file, end, std::move(extent.data), stability);
  }
  order.leave(place, outcome);
  co_return outcome ? FileResult<std::uint64_t>(end) : outcome.error();
}

/// Even a write delegation does not make our own offset safe, since nothing holds up the server's
/// programs while its daemon is down. Only adjacent extents are joined, so the rest of a write(2)
/// follows its start even if the file has grown since.
void FileWriter::place_append(const WriteBehind& writes, Extent& extent) const {
  if (write_behind_.server_takes_appends()) {
    extent.placement = Extent::Placement::at_end;
    extent.offset = writes.awaits_rest_of_write() ? writes.end() : extent.offset;
  }
}

AsyncResult<void> FileWriter::queue_append(Interruption* interruption, OpenFile& file,
                                           Extent extent, Stability stability, Receipt* receipt) {
  FileResult<void> outcome = check_write(context_.server, file, extent.offset, extent.data.size());
  if (outcome && !extent.data.empty()) {
    outcome = co_await file.inode->writes->write(interruption, std::move(extent),
                                                 WriteBehind::Pace::after_flushes, receipt);
  }
  if (outcome) {
    outcome = co_await await_stability(interruption, file, stability);
  }
  co_return outcome;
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
