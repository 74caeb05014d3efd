// Opening and closing regular files.

#include <fcntl.h>

#include <string>

#include "client/fuse/fuse_request.hpp"
#include "client/fuse/ops/operations.hpp"

namespace rpcrdma::mount {
namespace {

/// The kernel's __FMODE_EXEC: the file is being opened by execve(2).
constexpr int kOpenToExecute = 040;

/// Call it before the reply. If the reply fails, undo it with MountState::close_handle().
void open_handle(FuseRequest& request, const FuseInodePtr& fuse_inode,
                 const client::OpenFilePtr& file, const fuse_file_info& info) {
  MountState& mount = request.mount;
  FuseFile& handle =
      mount.handles[info.fh] = {.file = file, .fuse_inode = fuse_inode, .opener = request.thread()};
  handle.note_user(request.thread());
  mount.cache.opened(fuse_inode, *file, request.thread());
  if ((info.flags & O_DIRECT) != 0) {
    mount.note_direct(handle);
  }
}

/// Opens the file, and fails with ESTALE if it no longer has the name by which the kernel reached
/// it.
AsyncResult<client::OpenFilePtr> open_if_current(FuseRequest& request, client::Rights wanted,
                                                 bool& is_retry) {
  const client::Caller caller = request.caller();
  client::FileSystem& files = request.files();
  OpenRetries& retries = request.mount.retries;
  const auto retry = retries.take(request.thread(), caller, *request.inode, wanted);
  is_retry = retry.has_value();
  if (retry && retry->file) {
    // The result is ignored: GETATTR may fail if the file has lost its name since the LOOKUP opened
    // it.
    (void)co_await files.attributes.revalidate_size(caller, *request.inode,
                                                    client::AnswerSource::server);
    co_return retry->file;
  }
  auto file = co_await files.opener.open(caller, *request.inode, wanted);
  if (retry) {
    co_return file;
  }
  if (file) {
    const auto named = co_await files.lookups.check_kernel_dentries(caller, *request.inode);
    if (!named) {
      files.opener.release(std::move(*file));
      file = named.error();
    }
  }
  if (!file && file.error().number == ESTALE) {
    retries.expect(request.thread(), caller, *request.inode, wanted);
  }
  co_return file;
}

Async<void> open_file(FuseRequest request, fuse_file_info info) {
  if (const int deferred = request.take_deferred_error()) {
    co_return request.reply_error(deferred);
  }
  MountState& mount = request.mount;
  const client::Rights wanted =
      (info.flags & kOpenToExecute) != 0 ? client::kMayExecute : client::rights_to_open(info.flags);
  bool is_retry = false;
  auto file = co_await open_if_current(request, wanted, is_retry);
  if (!file) {
    co_return request.reply_status(file);
  }
  const auto prepared = co_await mount.cache.prepare_open(
      request.interruption(), request.fuse_inode, **file, request.thread());
  if (!prepared) {
    mount.files.opener.release(std::move(*file));
    co_return request.reply_status(prepared);
  }
  info.keep_cache = 1;
  info.fh = ++mount.last_handle;
  open_handle(request, request.fuse_inode, *file, info);
  mount.handles.at(info.fh).is_retry = is_retry;
  if (fuse_reply_open(request.finish(), &info) != 0) {
    mount.close_handle(info.fh);
  }
}

/// Another client may have made the file first, and the kernel may know it by another name.
Async<void> create_file(FuseRequest request, std::string name, mode_t mode, fuse_file_info info) {
  MountState& mount = request.mount;
  const client::Caller caller = request.caller();
  (void)mount.retries.take(request.thread(), caller, *request.inode, 0);
  auto file = co_await request.files().opener.create(caller, *request.inode, name, mode & ALLPERMS,
                                                     info.flags);
  if (!file) {
    co_return request.reply_status(file);
  }
  const InodePtr inode = (*file)->inode;
  if (const FuseInodePtr known = mount.fuse_inodes.find(inode->nodeid)) {
    const auto prepared = co_await mount.cache.prepare_create(request.interruption(), known, **file,
                                                              request.thread());
    if (!prepared) {
      mount.files.opener.release(std::move(*file));
      co_return request.reply_status(prepared);
    }
  }
  const fuse_entry_param entry = request.entry(name, *inode);
  mount.add_lookup(*request.inode, name, inode);
  info.keep_cache = 1;
  info.fh = ++mount.last_handle;
  open_handle(request, mount.fuse_inodes.find(inode->nodeid), *file, info);
  if (fuse_reply_create(request.finish(), &entry, &info) != 0) {
    mount.close_handle(info.fh);
    mount.forget(inode->nodeid, 1);
  }
}

Async<void> flush_file(FuseRequest request, fuse_file_info info) {
  const client::OpenFilePtr file = request.file(info);
  const auto& locks = request.inode->locks;
  client::FileResult<void> outcome;
  if (locks) {
    outcome = co_await locks->release(request.interruption(), info.lock_owner);
  }
  if (outcome && file->writable) {
    outcome = co_await client::flush_on_close(request.interruption(), *file);
  }
  (void)co_await request.mount.cache.await_own_threads(request.interruption(), *request.fuse_inode);
  if (locks) {
    (void)co_await locks->announce_close(request.interruption(), *file);
  }
  request.reply_status(outcome);
}

}  // namespace

void add_open_operations(fuse_lowlevel_ops& operations) {
  operations.open = [](fuse_req_t raw, fuse_ino_t nodeid, fuse_file_info* info) {
    if (!answer_alias_open(raw, nodeid, *info)) {
      start(raw, nodeid, open_file, *info);
    }
  };
  operations.create = [](fuse_req_t raw, fuse_ino_t nodeid, const char* name, mode_t mode,
                         fuse_file_info* info) {
    start(raw, nodeid, create_file, name, mode, *info);
  };
  // FLUSH comes with every close(2), even of a copy of the descriptor that a child inherited.
  operations.flush = [](fuse_req_t raw, fuse_ino_t nodeid, fuse_file_info* info) {
    if (info->fh == kNoHandle) {
      fuse_reply_err(raw, 0);
    } else {
      start(raw, nodeid, flush_file, *info);
    }
  };
  operations.release = [](fuse_req_t raw, fuse_ino_t nodeid, fuse_file_info* info) {
    MountState& mount = MountState::of(raw);
    mount.close_handle(info->fh);
    if (const FuseInodePtr fuse_inode =
            info->fh == kNoHandle ? mount.fuse_inodes.find(nodeid) : nullptr) {
      ++fuse_inode->alias_releases;
      mount.cache.revalidator().progress().notify_all();
    }
    fuse_reply_err(raw, 0);
  };
}

}  // namespace rpcrdma::mount
