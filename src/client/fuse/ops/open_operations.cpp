// Opening and closing regular files.

#include <fcntl.h>

#include <string>

#include "client/fuse/fuse_request.hpp"
#include "client/fuse/ops/operations.hpp"

namespace rpcrdma::mount {
namespace {

/// The kernel's __FMODE_EXEC: the file is being opened by execve(2).
constexpr int kOpenToExecute = 040;

/// The kernel runs a file's synchronous direct writes side by side only with FOPEN_DIRECT_IO. An
/// asynchronous read would then end at the kernel's cached size, so the file must be write-only.
/// And the pieces of a write of over 1 MiB then go one by one, so it must not be a stream from the
/// start.
bool suits_parallel_writes(const FuseRequest& request, int flags) {
  constexpr unsigned kFirstWithParallelWrites = 38;
  return (flags & (O_DIRECT | O_ACCMODE | O_APPEND | O_TRUNC)) == (O_DIRECT | O_WRONLY) &&
         request.mount.minor_version >= kFirstWithParallelWrites &&
         !request.mount.kernel.opens_to_truncate(request.thread());
}

fuse_open_out open_handle(FuseRequest& request, const FuseInodePtr& fuse_inode,
                          const client::OpenFilePtr& file, int flags, bool is_retry) {
  const std::uint64_t fh = ++request.mount.last_handle;
  const bool is_parallel = suits_parallel_writes(request, flags);
  request.mount.add_handle({.fh = fh,
                            .opened_by = request.id(),
                            .file = file,
                            .fuse_inode = fuse_inode,
                            .opener = request.thread(),
                            .is_retry = is_retry,
                            .direct = (flags & O_DIRECT) != 0,
                            .bypasses_pages = is_parallel});
  return {.fh = fh,
          .open_flags =
              FOPEN_KEEP_CACHE | (is_parallel ? FOPEN_DIRECT_IO | kOpenParallelDirectWrites : 0U)};
}

/// Opens the file, and fails with ESTALE if it no longer has the name by which the kernel reached
/// it.
AsyncResult<client::OpenFilePtr> open_if_current(FuseRequest& request, int flags,
                                                 std::optional<OpenRetries::Retry>& retry) {
  const client::Rights wanted =
      (flags & kOpenToExecute) != 0 ? client::kMayExecute : client::rights_to_open(flags);
  const bool fills_pages = (flags & (O_WRONLY | O_TRUNC | O_DIRECT)) == 0;
  const client::Caller caller = request.caller();
  client::FileSystem& files = request.files();
  OpenRetries& retries = request.mount.retries;
  retry = retries.take(request.thread(), caller, *request.inode, wanted);
  if (retry && retry->file) {
    // The result is ignored: GETATTR may fail if the file has lost its name since the LOOKUP opened
    // it.
    (void)co_await files.attributes.revalidate_size(caller, *request.inode,
                                                    client::AnswerSource::server);
    co_return retry->file;
  }
  if (fills_pages && wanted == client::kMayRead) {
    files.fetch_ahead.note_open(caller, *request.inode);
  }
  auto file = co_await files.opener.open(caller, *request.inode, wanted, fills_pages);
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
    retries.expect(request.id(), request.thread(), caller, *request.inode, wanted);
  }
  co_return file;
}

Async<void> open_file(FuseRequest request, int flags) {
  if (const int deferred = request.take_deferred_error()) {
    co_return request.reply_error(deferred);
  }
  MountState& mount = request.mount;
  std::optional<OpenRetries::Retry> retry;
  auto file = co_await open_if_current(request, flags, retry);
  if (!file) {
    co_return request.reply_status(file);
  }
  const auto prepared = co_await mount.cache.prepare_open(
      request.interruption(), request.fuse_inode, **file, request.thread());
  if (!prepared) {
    mount.files.opener.release(std::move(*file));
    co_return request.reply_status(prepared);
  }
  const fuse_open_out opened =
      open_handle(request, request.fuse_inode, *file, flags, retry.has_value());
  if (!request.finish().send(opened)) {
    mount.close_handle(opened.fh);
  }
}

/// Another client may have made the file first, and the kernel may know it by another name.
Async<void> create_file(FuseRequest request, std::string name, fuse_create_in in) {
  MountState& mount = request.mount;
  const auto flags = static_cast<int>(in.flags);
  client::Caller caller = request.once(request.caller());
  caller.umask = in.umask;
  (void)mount.retries.take(request.thread(), caller, *request.inode, 0);
  auto file = co_await request.files().opener.create(caller, *request.inode, name,
                                                     in.mode & ALLPERMS, flags);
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
  const fuse_entry_out entry = request.entry(name, *inode).as_entry();
  mount.add_lookup(*request.inode, name, inode);
  const fuse_open_out opened =
      open_handle(request, mount.fuse_inodes.find(inode->nodeid), *file, flags, false);
  if (!request.finish().bytes(view_of(entry), view_of(opened))) {
    mount.close_handle(opened.fh);
    mount.forget(inode->nodeid, 1);
  }
}

Async<void> flush_file(FuseRequest request, fuse_flush_in in) {
  const client::OpenFilePtr file = request.file(in.fh);
  const auto& locks = request.inode->locks;
  client::FileResult<void> outcome;
  if (locks) {
    co_await locks->await_recovery(request.interruption());
    outcome = co_await locks->release(request.interruption(), in.lock_owner);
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

void add_open_operations(Handlers& handlers) {
  handlers[FUSE_OPEN] = [](Incoming& incoming) {
    if (!answer_alias_open(incoming)) {
      start(incoming, open_file, static_cast<int>(incoming.arguments<fuse_open_in>().flags));
    }
  };
  handlers[FUSE_CREATE] = [](Incoming& incoming) {
    start(incoming, create_file, incoming.name(), incoming.arguments<fuse_create_in>());
  };
  // FLUSH comes with every close(2), even of a copy of the descriptor that a child inherited.
  handlers[FUSE_FLUSH] = [](Incoming& incoming) {
    if (const auto in = incoming.arguments<fuse_flush_in>(); is_alias_handle(in.fh)) {
      incoming.responder.error(0);
    } else {
      start(incoming, flush_file, in);
    }
  };
  handlers[FUSE_RELEASE] = [](Incoming& incoming) {
    MountState& mount = incoming.mount;
    const std::uint64_t fh = incoming.arguments<fuse_release_in>().fh;
    mount.close_handle(fh);
    if (const FuseInodePtr fuse_inode =
            fh == mount.own_alias_handle() ? mount.fuse_inodes.find(incoming.nodeid()) : nullptr) {
      ++fuse_inode->alias_releases;
      mount.cache.revalidator().progress().notify_all();
    }
    incoming.responder.error(0);
  };
}

}  // namespace rpcrdma::mount
