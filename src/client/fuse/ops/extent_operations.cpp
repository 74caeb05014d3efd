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
  std::uint64_t fh = 0;
  std::uint64_t offset = 0;
};

/// Replies with ENOSYS if the protocol lacks the feature.
bool is_offered(Incoming& incoming, bool client::Features::* feature) {
  const bool offered = incoming.mount.files.context.server.features().*feature;
  if (!offered) {
    incoming.responder.error(ENOSYS);
  }
  return offered;
}

Async<void> seek_in_file(FuseRequest request, Position from, client::SeekTarget target) {
  if (from.offset > INT64_MAX) {
    co_return request.reply_error(ENXIO);
  }
  const client::OpenFilePtr file = request.file(from.fh);
  const auto found =
      co_await request.files().extents.seek(request.interruption(), *file, from.offset, target);
  if (!found) {
    co_return request.reply_status(found);
  }
  request.finish().send(fuse_lseek_out{*found});
}

Async<void> change_space(FuseRequest request, Position at, std::uint64_t size,
                         client::SpaceChange change) {
  const client::OpenFilePtr file = request.file(at.fh);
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
  const client::OpenFilePtr source = request.file(from.fh);
  const client::OpenFilePtr target = request.file(to.fh);
  if (const auto earlier = client::check_writeback_error(*target); !earlier) {
    request.reply_status(earlier);
    co_return target->save_errors_seen();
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
  request.finish().send(fuse_write_out{.size = static_cast<std::uint32_t>(*copied)});
}

void allocate(Incoming& incoming) {
  if (!is_offered(incoming, &client::Features::space_changes)) {
    return;
  }
  const auto in = incoming.arguments<fuse_fallocate_in>();
  if (in.mode != 0 && in.mode != (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE)) {
    incoming.responder.error(EOPNOTSUPP);
    return;
  }
  start(incoming, change_space, Position{in.fh, in.offset}, in.length,
        in.mode == 0 ? client::SpaceChange::allocate : client::SpaceChange::deallocate);
}

}  // namespace

void add_extent_operations(Handlers& handlers) {
  handlers[FUSE_LSEEK] = [](Incoming& incoming) {
    const auto in = incoming.arguments<fuse_lseek_in>();
    if (is_offered(incoming, &client::Features::seek)) {
      start(incoming, seek_in_file, Position{in.fh, in.offset},
            in.whence == SEEK_DATA ? client::SeekTarget::data : client::SeekTarget::hole);
    }
  };
  handlers[FUSE_FALLOCATE] = allocate;
  handlers[FUSE_COPY_FILE_RANGE] = [](Incoming& incoming) {
    const auto in = incoming.arguments<fuse_copy_file_range_in>();
    if (is_offered(incoming, &client::Features::copy)) {
      start_on(in.nodeid_out, incoming, copy_range, Position{in.fh_in, in.off_in},
               Position{in.fh_out, in.off_out}, in.len);
    }
  };
}

}  // namespace rpcrdma::mount
