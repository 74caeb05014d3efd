// Reading, writing and syncing an open regular file.
//
// The kernel's writeback cache stays off, since it would hide other clients' changes. So every
// write(2) arrives here as a WRITE request, and takes this path:
//
// 1. FuseSession reads the request from /dev/fuse, and dispatch() takes the data and starts
//    write_file().
// 2. write_file() chooses among a buffered write, a direct write and the writeback of a mapped
//    page. The first two report any earlier writeback error. All three tell KernelCache what the
//    kernel's pages and size now are.
// 3. client::FileWriter checks the write and hands it to the inode's client::WriteBehind, which
//    queues the data. The kernel gets its reply as soon as there is room for more. A direct write
//    instead goes out as FILE_SYNC, and its reply waits for the server.
// 4. WriteBehind merges queued data and sends it as UNSTABLE WRITEs, through client::DataOps
//    (client/v3/data_ops.cpp or client/v4/ops/data_ops.cpp). It keeps the data afterwards.
// 5. It sends a COMMIT at FSYNC or FLUSH, after a pause in writing, or when memory runs short. If
//    the COMMIT's write verifier is that of the WRITEs, the data is freed. Otherwise the server may
//    have lost the data, in a restart or a failed flush, and the data is queued again.
//
// For O_SYNC and the option `sync`, the kernel follows each WRITE with an FSYNC.

#include <fcntl.h>

#include <algorithm>

#include "client/fuse/fuse_request.hpp"
#include "client/fuse/ops/operations.hpp"

namespace rpcrdma::mount {
namespace {

using client::Stability;
using nfs::ByteRange;

/// What a READ or a WRITE says of the open file that it goes through.
struct TransferInfo {
  std::uint64_t fh = 0;
  std::uint32_t flags = 0;  ///< Those of the descriptor.
  std::uint64_t lock_owner = 0;
  bool writepage = false;
};

/// A page fault's READ has O_DIRECT too if the file was opened so, but only a direct transfer has a
/// lock owner.
bool is_direct(const FuseFile& handle, const TransferInfo& info) {
  return (handle.bypasses_pages || (info.flags & O_DIRECT) != 0) && info.lock_owner != 0;
}

/// A thread only delays a lone reader. A reply that reaches the end of the file may change the
/// kernel's size or its last page, so it must keep its place among the loop's replies. Any other
/// may be late, since whatever else the kernel does to those pages waits for their locks.
bool suits_a_thread(const FuseRequest& request, ByteRange range, const Buffer& data) {
  return request.mount.open_reads > 1 && data.size() >= CopyThreads::kLeastSize &&
         range.begin + data.size() == range.end && range.end < request.fuse_inode->size;
}

Async<void> read_file(FuseRequest request, ByteRange range, TransferInfo info) {
  KernelCache& cache = request.mount.cache;
  ++request.mount.open_reads;
  client::FileResult<Buffer> data = client::FileError{EBADF};
  if (is_alias_handle(info.fh)) {
    request.set_wait(WaitKind::page);
    if (const client::OpenFilePtr file = request.fuse_inode->reader) {
      data = co_await cache.read_pages(request.interruption(), request.fuse_inode, file, range);
    }
  } else if (FuseFile& handle = request.handle(info.fh); is_direct(handle, info)) {
    request.set_wait(WaitKind::direct);
    request.mount.note_direct(handle);
    data =
        co_await cache.read_direct(request.interruption(), request.fuse_inode, *handle.file, range);
  } else {
    request.set_wait(WaitKind::page);
    handle.note_user(request.thread());
    data =
        co_await cache.read_pages(request.interruption(), request.fuse_inode, handle.file, range);
  }
  if (!data) {
    request.reply_status(data);
  } else if (suits_a_thread(request, range, *data)) {
    const Responder responder = request.finish();
    const Task copy = [&] { responder.bytes_off_loop(data->bytes()); };
    co_await request.mount.copy_threads.run(copy);
  } else {
    request.finish().bytes(data->bytes());
  }
  --request.mount.open_reads;
}

/// A WRITE has the flags of its descriptor, so O_APPEND is set even for pwritev2(2) with
/// RWF_NOAPPEND.
bool is_append(const FuseRequest& request, std::uint64_t offset, const TransferInfo& info) {
  return (info.flags & O_APPEND) != 0 &&
         (offset == request.fuse_inode->size ||
          request.mount.kernel.system_call_of(request.thread()) != SystemCall::write_at);
}

/// An append goes to the end of the file as the client knows it. If that is not the kernel's
/// offset, the kernel's pages have the data in the wrong place, and are repaired.
AsyncResult<void> write_or_append(FuseRequest& request, std::uint64_t offset, Buffer data,
                                  const TransferInfo& info, Stability stability) {
  client::FileSystem& files = request.files();
  client::OpenFile& file = *request.file(info.fh);
  if ((info.flags & O_APPEND) == 0) {
    co_return co_await files.writer.write(request.interruption(), file, offset, std::move(data),
                                          stability);
  }
  const bool may_continue = stability == Stability::unstable && !request.mount.wait_for_writes &&
                            SplitWrites::may_continue({offset, offset + data.size()});
  if (may_continue) {
    request.mount.split_writes.add(request.thread(), file.inode);
  }
  client::Receipt* const receipt = request.receipt().get();
  const auto placed = co_await files.writer.append(request.interruption(), file, std::move(data),
                                                   stability, receipt, may_continue);
  if (!placed) {
    co_return placed.error();
  }
  if (*placed != offset) {
    file.inode->writes->note_contention();
    request.mount.cache.repair(request.fuse_inode);
  }
  co_return {};
}

/// The reply to an append lets a reader such as `tail -f` see it in the kernel's pages, at the
/// kernel's offset. So while other nodes append too, the reply waits for the server, and for the
/// drop of any page that shows the data in the wrong place.
Async<void> hide_misplaced_append(FuseRequest& request, ByteRange range, bool may_be_shown) {
  const FuseInodePtr& fuse_inode = request.fuse_inode;
  client::WriteBehind& writes = *fuse_inode->inode->writes;
  if (fuse_inode->opens == fuse_inode->write_opens || !writes.is_contended()) {
    co_return;
  }
  if (!writes.awaits_rest_of_write()) {
    co_await writes.await_placement(request.interruption());
    if (fuse_inode->file_size() == range.end) {
      co_return;
    }
  }
  request.mount.cache.repair(fuse_inode);
  if (may_be_shown) {
    co_await request.mount.cache.drop_written(request.interruption(), fuse_inode, range);
  }
}

/// An ordinary write(2). The kernel has already copied the data into its pages, and holds the
/// inode's lock until the reply.
AsyncResult<void> write_buffered(FuseRequest& request, std::uint64_t offset, Buffer data,
                                 const TransferInfo& info) {
  KernelCache& cache = request.mount.cache;
  const ByteRange range{offset, offset + data.size()};
  const ByteRange at_risk = cache.last_page().at_risk(*request.fuse_inode, range);
  if (!at_risk.empty()) {
    const Kernel::WrittenRange part{request.thread(), at_risk, (info.flags & O_APPEND) != 0};
    co_await cache.last_page().restore(
        request.interruption(), part,
        data.bytes().subspan(at_risk.begin - offset, at_risk.end - at_risk.begin));
  }
  const bool pages_may_lack_it = cache.may_lack_write(*request.fuse_inode, range);
  const bool may_be_shown = cache.may_show_write(*request.fuse_inode, range);
  cache.note_pages_written(*request.fuse_inode, offset, data.bytes());
  KernelCache::note_growth(*request.fuse_inode, range.end);
  auto written =
      co_await write_or_append(request, offset, std::move(data), info, Stability::unstable);
  if (written && (info.flags & O_APPEND) != 0) {
    co_await hide_misplaced_append(request, range, may_be_shown);
  }
  if (written && pages_may_lack_it) {
    co_await cache.drop_written(request.interruption(), request.fuse_inode, range);
  } else if (written && !at_risk.empty()) {
    co_await cache.drop_last_page(request.interruption(), request.fuse_inode, at_risk, range.end);
  }
  if (written && request.mount.wait_for_writes) {
    written = co_await client::await_written(request.interruption(), *request.file(info.fh));
  }
  if (!written) {
    cache.repair(request.fuse_inode);
  }
  co_return written;
}

/// A write with O_DIRECT, which bypasses the pages and is on stable storage before the reply.
AsyncResult<void> write_direct(FuseRequest& request, std::uint64_t offset, Buffer data,
                               const TransferInfo& info) {
  KernelCache& cache = request.mount.cache;
  const ByteRange range{offset, offset + data.size()};
  cache.note_uncached_write(*request.fuse_inode, range);
  const auto written =
      co_await write_or_append(request, offset, std::move(data), info, Stability::stable);
  cache.note_uncached_write(*request.fuse_inode, range);
  if (!written) {
    cache.repair(request.fuse_inode);
    co_return written;
  }
  KernelCache::note_growth(*request.fuse_inode, range.end);
  (void)co_await cache.drop_refetched(request.interruption(), request.fuse_inode, range);
  co_return {};
}

/// The writeback of pages that were changed through a mapping. A process that waits for it in the
/// kernel cannot be killed, so the watchdog watches those that may have the file mapped.
AsyncResult<void> write_mapped(FuseRequest& request, std::uint64_t offset, Buffer data,
                               const TransferInfo& info) {
  FuseFile& handle = request.handle(info.fh);
  request.watch_processes(handle.processes());
  KernelCache& cache = request.mount.cache;
  const bool has_cleared =
      cache.last_page().was_cleared_by(*request.fuse_inode, offset + data.size());
  cache.note_pages_written(*request.fuse_inode, offset, data.bytes());
  const auto written = co_await request.files().writer.write_mapped(
      request.interruption(), *handle.file, offset, std::move(data));
  if (!written || has_cleared) {
    cache.repair(request.fuse_inode);
  }
  co_return written;
}

/// Handles every WRITE request.
Async<void> write_file(FuseRequest request, std::uint64_t offset, Buffer data, TransferInfo info) {
  FuseFile& handle = request.handle(info.fh);
  const std::size_t size = data.size();
  request.mount.throttle.add(size);
  client::FileResult<void> written;
  if (!is_append(request, offset, info)) {
    info.flags &= ~std::uint32_t{O_APPEND};
  }
  if (info.writepage) {
    written = co_await write_mapped(request, offset, std::move(data), info);
  } else if (is_direct(handle, info)) {
    request.set_wait(WaitKind::direct);
    request.mount.note_direct(handle);
    const std::uint64_t end_of_file = request.fuse_inode->size;
    const auto known_end =
        request.fuse_inode->size_is_known ? std::optional(end_of_file) : std::nullopt;
    written = client::check_writeback_error(*handle.file);
    if (written) {
      written = co_await write_direct(request, offset, std::move(data), info);
    }
    if (!written && offset + size > end_of_file) {
      handle.failed_write = {request.thread(), offset + size, known_end};
    }
  } else if (written = client::check_writeback_error(*handle.file); written) {
    written = co_await write_buffered(request, offset, std::move(data), info);
  }
  request.mount.throttle.remove(size);
  if (!written) {
    const client::OpenFilePtr file = handle.file;
    request.reply_status(written);
    co_return file->save_errors_seen();
  }
  request.mount.cache.note_write_accepted(*request.fuse_inode);
  request.finish().send(fuse_write_out{.size = static_cast<std::uint32_t>(size)});
}

Async<void> sync_file(FuseRequest request, std::uint64_t fh) {
  const client::OpenFilePtr file = request.file(fh);
  const auto synced = co_await client::fsync_file(request.interruption(), *file);
  request.reply_status(synced);
  file->save_errors_seen();
}

}  // namespace

void add_file_operations(Handlers& handlers) {
  handlers[FUSE_READ] = [](Incoming& incoming) {
    const auto in = incoming.arguments<fuse_read_in>();
    start(incoming, read_file, ByteRange{in.offset, in.offset + in.size},
          TransferInfo{in.fh, in.flags, in.lock_owner});
  };
  handlers[FUSE_WRITE] = [](Incoming& incoming) {
    const auto in = incoming.arguments<fuse_write_in>();
    start(incoming, write_file, in.offset, std::move(incoming.data),
          TransferInfo{in.fh, in.flags, in.lock_owner, (in.write_flags & FUSE_WRITE_CACHE) != 0});
  };
  handlers[FUSE_FSYNC] = [](Incoming& incoming) {
    start(incoming, sync_file, incoming.arguments<fuse_fsync_in>().fh);
  };
}

}  // namespace rpcrdma::mount
