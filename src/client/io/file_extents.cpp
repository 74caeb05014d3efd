#include "client/io/file_extents.hpp"

#include <algorithm>
#include <utility>

#include "client/io/file_writer.hpp"
#include "client/locks/file_locks.hpp"

namespace rpcrdma::client {
namespace {

/// One call occupies a thread of the server, holds up the target's writes, and must end well within
/// `timeo` on a slow disk.
constexpr std::uint64_t kMaxCopySize = std::uint64_t{64} << 20;

AsyncResult<MaybeAttributes> copy_and_count(ExtentOps& extent_ops, const CopyEnd& source,
                                            const CopyEnd& target, std::uint64_t& size,
                                            Fence fence) {
  const auto copied = co_await extent_ops.copy(source, target, size, std::move(fence));
  if (!copied) {
    co_return copied.error();
  }
  size = copied->size;
  co_return copied->attributes;
}

}  // namespace

AsyncResult<std::uint64_t> FileExtents::seek(Interruption* interruption, OpenFile& file,
                                             std::uint64_t offset, SeekTarget target) {
  Inode& inode = *file.inode;
  // Data that the server lacks would look like a hole, and a copying program would leave it out.
  const FileResult<void> stable =
      co_await inode.make_mapped_stable(interruption, context_.pages, PageCache::InodeLock::held);
  if (!stable) {
    co_return stable.error();
  }
  const Caller caller = file.caller(interruption);
  const auto found = co_await extent_ops_.seek(caller, inode.handle, offset, target);
  if (found) {
    co_return found;
  }
  if (found.error().number != EOPNOTSUPP) {
    co_return stale_handles_.note_error(inode, found.error());
  }
  // As lseek(2) allows, the file is then all data.
  const FileResult<void> fresh = co_await attributes_.revalidate(caller, inode);
  if (!fresh) {
    co_return fresh.error();
  }
  const std::uint64_t size = inode.attributes().size;
  if (offset >= size) {
    co_return FileError{ENXIO};
  }
  co_return target == SeekTarget::data ? offset : size;
}

AsyncResult<void> FileExtents::change_space(Interruption* interruption, OpenFile& file,
                                            SpaceChange change, std::uint64_t offset,
                                            std::uint64_t size) {
  if (const FileResult<void> allowed = check_write(context_.server, file, offset, size); !allowed) {
    co_return allowed;
  }
  Inode& inode = *file.inode;
  const Caller caller = file.caller(interruption);
  const WriteBehind::Change call = [&](Fence fence) {
    return extent_ops_.change_space(caller, inode.handle, change, offset, size, std::move(fence));
  };
  const FileResult<void> changed = co_await write_behind_.of(inode).change(interruption, call);
  co_return changed ? changed : stale_handles_.note_error(inode, changed.error());
}

AsyncResult<std::uint64_t> FileExtents::copy(Interruption* interruption, OpenFile& source,
                                             std::uint64_t source_offset, OpenFile& target,
                                             std::uint64_t target_offset, std::uint64_t size) {
  if (source.lost_lock || barred_by_lost_lock(target)) {
    co_return FileError{EIO};
  }
  if (size == 0) {
    co_return size;
  }
  if (target_offset >= context_.server.limits().file_size) {
    co_return FileError{EFBIG};
  }
  size = std::min({size, kMaxCopySize, context_.server.limits().file_size - target_offset});
  FileResult<void> outcome = co_await source.inode->make_stable(interruption);
  if (!outcome) {
    co_return outcome.error();
  }
  const CopyEnd from{source.caller(interruption), source.inode->handle, source_offset};
  const CopyEnd to{target.caller(interruption), target.inode->handle, target_offset};
  const WriteBehind::Change call = [&](Fence fence) {
    return copy_and_count(extent_ops_, from, to, size, std::move(fence));
  };
  outcome = co_await write_behind_.of(*target.inode).change(interruption, call);
  if (!outcome) {
    co_return stale_handles_.note_error(*target.inode, outcome.error());
  }
  co_return size;
}

}  // namespace rpcrdma::client
