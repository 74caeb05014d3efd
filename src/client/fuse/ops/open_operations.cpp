// Opening and closing regular files.

#include <fcntl.h>

#include <string>

#include "client/fuse/ops/operations.hpp"
#include "client/fuse/request.hpp"

namespace rpcrdma::mount {
namespace {

/// The kernel's __FMODE_EXEC: the file is being opened by execve(2).
constexpr int kOpenToExecute = 040;

/// Call it before the reply, and close_handle() if the kernel does not take that.
void open_handle(Request& request, const InodePtr& inode, const client::OpenFilePtr& file,
                 const fuse_file_info& info) {
  Shared& shared = request.shared;
  FileHandle& handle =
      shared.handles[info.fh] = {.file = file, .inode = inode, .opener = request.thread()};
  handle.note_user(request.thread());
  shared.cache.opened(inode, *file, request.thread());
  if ((info.flags & O_DIRECT) != 0) {
    shared.note_direct(handle);
  }
}

/// The file, as long as it still has the name by which the kernel came to it.
Pending<client::OpenFilePtr> open_if_current(Request& request, client::Rights wanted,
                                             bool& is_retry) {
  const client::Caller caller = request.caller();
  client::FileSystem& files = request.files();
  OpenRetries& retries = request.shared.retries;
  const auto retry = retries.take(request.thread(), caller, *request.node, wanted);
  is_retry = retry.has_value();
  if (retry && retry->file) {
    // A file that has lost its name since may not be described again.
    (void)co_await files.refresh_size(caller, *request.node, client::FileSystem::Source::server);
    co_return retry->file;
  }
  auto file = co_await files.open(caller, *request.node, wanted);
  if (retry) {
    co_return file;
  }
  if (file) {
    const auto named = co_await files.check_shared_names(caller, *request.node);
    if (!named) {
      files.release(std::move(*file));
      file = named.error();
    }
  }
  if (!file && file.error().number == ESTALE) {
    retries.expect(request.thread(), caller, *request.node, wanted);
  }
  co_return file;
}

Async<void> open_file(Request request, fuse_file_info info) {
  if (const int owed = request.take_deferred_error()) {
    co_return request.reply_error(owed);
  }
  Shared& shared = request.shared;
  const client::Rights wanted =
      (info.flags & kOpenToExecute) != 0 ? client::kMayExecute : client::rights_to_open(info.flags);
  bool is_retry = false;
  auto file = co_await open_if_current(request, wanted, is_retry);
  if (!file) {
    co_return request.reply_status(file);
  }
  const auto prepared = co_await shared.cache.prepare_open(request.interruption(), request.inode,
                                                           **file, request.thread());
  if (!prepared) {
    shared.files.release(std::move(*file));
    co_return request.reply_status(prepared);
  }
  info.keep_cache = 1;
  info.fh = ++shared.last_handle;
  open_handle(request, request.inode, *file, info);
  shared.handles.at(info.fh).is_retry = is_retry;
  if (fuse_reply_open(request.finish(), &info) != 0) {
    shared.close_handle(info.fh);
  }
}

/// Another client may have made the file first, and the kernel may know it by another name.
Async<void> create_file(Request request, std::string name, mode_t mode, fuse_file_info info) {
  Shared& shared = request.shared;
  const client::Caller caller = request.caller();
  (void)shared.retries.take(request.thread(), caller, *request.node, 0);
  auto file =
      co_await request.files().create(caller, *request.node, name, mode & ALLPERMS, info.flags);
  if (!file) {
    co_return request.reply_status(file);
  }
  const NodePtr node = (*file)->node;
  if (const InodePtr known = shared.inodes.find(node->id)) {
    const auto prepared = co_await shared.cache.prepare_create(request.interruption(), known,
                                                               **file, request.thread());
    if (!prepared) {
      shared.files.release(std::move(*file));
      co_return request.reply_status(prepared);
    }
  }
  const fuse_entry_param entry = request.entry(name, *node);
  shared.lend(*request.node, name, node);
  info.keep_cache = 1;
  info.fh = ++shared.last_handle;
  open_handle(request, shared.inodes.find(node->id), *file, info);
  if (fuse_reply_create(request.finish(), &entry, &info) != 0) {
    shared.close_handle(info.fh);
    shared.forget(node->id, 1);
  }
}

Async<void> flush_file(Request request, fuse_file_info info) {
  const client::OpenFilePtr file = request.file(info);
  const auto& locks = request.node->locks;
  client::Outcome<void> outcome;
  if (locks) {
    outcome = co_await locks->release(request.interruption(), info.lock_owner);
  }
  if (outcome && file->writable) {
    outcome = co_await client::FileSystem::flush(request.interruption(), *file);
  }
  (void)co_await request.shared.cache.await_quiet(request.interruption(), *request.inode);
  if (locks) {
    (void)co_await locks->announce_close(request.interruption(), *file);
  }
  request.reply_status(outcome);
}

}  // namespace

void add_open_operations(fuse_lowlevel_ops& operations) {
  operations.open = [](fuse_req_t raw, fuse_ino_t id, fuse_file_info* info) {
    if (!answer_alias_open(raw, id, *info)) {
      start(raw, id, open_file, *info);
    }
  };
  operations.create = [](fuse_req_t raw, fuse_ino_t id, const char* name, mode_t mode,
                         fuse_file_info* info) { start(raw, id, create_file, name, mode, *info); };
  // It comes with every close(2), even of a copy that a child inherited.
  operations.flush = [](fuse_req_t raw, fuse_ino_t id, fuse_file_info* info) {
    if (info->fh == kNoHandle) {
      fuse_reply_err(raw, 0);
    } else {
      start(raw, id, flush_file, *info);
    }
  };
  operations.release = [](fuse_req_t raw, fuse_ino_t id, fuse_file_info* info) {
    Shared& shared = Shared::of(raw);
    shared.close_handle(info->fh);
    if (const InodePtr inode = info->fh == kNoHandle ? shared.inodes.find(id) : nullptr) {
      ++inode->alias_releases;
      shared.cache.revalidator().progress().notify_all();
    }
    fuse_reply_err(raw, 0);
  };
}

}  // namespace rpcrdma::mount
