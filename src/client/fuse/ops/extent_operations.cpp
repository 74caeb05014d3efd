// lseek(2) for data and holes, fallocate(2) and copy_file_range(2).
//
// After ENOSYS the kernel never sends that request again: it treats every file as all data, refuses
// fallocate, and copies by reading and writing. After EOPNOTSUPP it falls back for that one copy
// only.

#include <fcntl.h>
#include <unistd.h>

#include "client/fuse/fuse_request.hpp"
#include "client/fuse/ops/operations.hpp"

namespace rpcrdma::mount {
namespace {

struct Position {
  fuse_file_info file;
  std::uint64_t offset = 0;
};

Position position(const fuse_file_info* file, off_t offset) {
  return {*file, static_cast<std::uint64_t>(offset)};
}

/// Replies with ENOSYS if the protocol lacks the feature.
bool is_offered(fuse_req_t raw, bool client::Features::* feature) {
  const bool offered = MountState::of(raw).files.context.server.features().*feature;
  if (!offered) {
    fuse_reply_err(raw, ENOSYS);
  }
  return offered;
}

Async<void> seek_in_file(FuseRequest request, Position from, client::SeekTarget target) {
  if (from.offset > INT64_MAX) {
    co_return request.reply_error(ENXIO);
  }
  const client::OpenFilePtr file = request.file(from.file);
  const auto found =
      co_await request.files().extents.seek(request.interruption(), *file, from.offset, target);
  if (!found) {
    co_return request.reply_status(found);
  }
  fuse_reply_lseek(request.finish(), static_cast<off_t>(*found));
}

Async<void> change_space(FuseRequest request, Position at, std::uint64_t size,
                         client::SpaceChange change) {
  const client::OpenFilePtr file = request.file(at.file);
  const auto outcome = co_await request.files().extents.change_space(request.interruption(), *file,
                                                                     change, at.offset, size);
  request.mount.cache.note_uncached_write(*request.fuse_inode, {at.offset, at.offset + size});
  if (!outcome) {
    request.mount.cache.repair(request.fuse_inode);
  } else if (change == client::SpaceChange::allocate) {
    KernelCache::note_growth(*request.fuse_inode, at.offset + size);
  }
  request.expire_attributes();  // The server may have cleared set-id bits.
  request.reply_status(outcome);
}

/// The request's inode is the target.
Async<void> copy_range(FuseRequest request, Position from, Position to, std::uint64_t size) {
  const client::OpenFilePtr source = request.file(from.file);
  const client::OpenFilePtr target = request.file(to.file);
  if (const auto earlier = client::check_writeback_error(*target); !earlier) {
    co_return request.reply_status(earlier);
  }
  const auto copied = co_await request.files().extents.copy(request.interruption(), *source,
                                                            from.offset, *target, to.offset, size);
  if (!copied) {
    request.mount.cache.repair(request.fuse_inode);
    co_return request.reply_status(copied);
  }
  if (*copied > 0) {
    request.mount.cache.note_uncached_write(*request.fuse_inode, {to.offset, to.offset + *copied});
    KernelCache::note_growth(*request.fuse_inode, to.offset + *copied);
  }
  request.expire_attributes();
  fuse_reply_write(request.finish(), *copied);
}

void allocate(fuse_req_t raw, fuse_ino_t nodeid, int mode, off_t offset, off_t size,
              fuse_file_info* info) {
  if (!is_offered(raw, &client::Features::space_changes)) {
    return;
  }
  if (mode != 0 && mode != (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE)) {
    fuse_reply_err(raw, EOPNOTSUPP);
    return;
  }
  start(raw, nodeid, change_space, position(info, offset), static_cast<std::uint64_t>(size),
        mode == 0 ? client::SpaceChange::allocate : client::SpaceChange::deallocate);
}

}  // namespace

void add_extent_operations(fuse_lowlevel_ops& operations) {
  operations.lseek = [](fuse_req_t raw, fuse_ino_t nodeid, off_t offset, int whence,
                        fuse_file_info* info) {
    if (is_offered(raw, &client::Features::seek)) {
      start(raw, nodeid, seek_in_file, position(info, offset),
            whence == SEEK_DATA ? client::SeekTarget::data : client::SeekTarget::hole);
    }
  };
  operations.fallocate = allocate;
  operations.copy_file_range = [](fuse_req_t raw, fuse_ino_t /*source_id*/, off_t source_offset,
                                  fuse_file_info* source, fuse_ino_t target_id, off_t target_offset,
                                  fuse_file_info* target, std::size_t size, int /*flags*/) {
    if (is_offered(raw, &client::Features::copy)) {
      start(raw, target_id, copy_range, position(source, source_offset),
            position(target, target_offset), size);
    }
  };
}

}  // namespace rpcrdma::mount
