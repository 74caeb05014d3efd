#include "client/io/file_opener.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <memory>
#include <utility>

#include "client/locks/file_locks.hpp"

namespace rpcrdma::client {
namespace {

/// How often an open by name starts again because another client changed the name under it.
constexpr int kMaxNameRaces = 32;

/// A server keeps a removed file while any client has it open. A dentry that led to such a file is
/// stale.
bool has_no_name(const Inode& inode) { return inode.cache.get().links == 0; }

void count_open(const OpenFile& file) {
  ++file.inode->opens;
  file.inode->mappable_opens += file.is_mappable() ? 1U : 0U;
}

OpenFilePtr new_open_file(const Caller& caller, Inode& inode, Rights wanted, OpenState state) {
  const WritebackErrors earlier = inode.writeback_errors();
  auto file = std::make_shared<OpenFile>();
  file->inode = inode.shared_from_this();
  file->opener = std::make_shared<const Caller>(Caller{caller.credentials, state});
  file->rights = wanted;
  file->writable = (wanted & kMayWrite) != 0;
  file->lock_losses = inode.lock_losses;
  file->errors_seen_by_write = earlier.count;
  file->errors_ignored_by_close = earlier.count;
  // As on Linux, an error that nobody has seen goes to whoever syncs next.
  file->errors_seen_by_fsync = earlier.seen;
  count_open(*file);
  file->save();
  return file;
}

}  // namespace

AsyncResult<OpenFilePtr> FileOpener::open(const Caller& caller, Inode& inode, Rights wanted,
                                          bool fills_pages) {
  const FileResult<void> settled = co_await name_changes_.await_zero(caller, inode.removals);
  if (!settled) {
    co_return settled.error();
  }
  ++inode.opens;  // From here on, an unlink must do a silly rename.
  auto file = co_await open_counted(caller, inode, wanted, fills_pages);
  silly_renamer_.drop_open(inode);
  co_return file;
}

/// ESTALE if the name is not a regular file's.
AsyncResult<OpenFilePtr> FileOpener::open(const Caller& caller, Inode& directory,
                                          std::string_view name, Rights wanted) {
  FileResult<OpenFilePtr> file = co_await open_in_one_call(caller, directory, name, wanted);
  // After a failure, a LOOKUP shows what the name is now, since servers differ in their errors for
  // other types of file.
  for (int races = 0; !file && races < kMaxNameRaces; ++races) {
    const auto found = co_await lookups_.ask_server(caller, directory, name);
    if (!found || !S_ISREG((*found)->cache.get().mode)) {
      co_return found ? FileError{ESTALE} : found.error();
    }
    file = co_await open(caller, **found, wanted);
    if (!file && file.error().number != ESTALE) {
      break;
    }
  }
  co_return file;
}

AsyncResult<OpenFilePtr> FileOpener::create(const Caller& caller, Inode& directory,
                                            std::string_view name, mode_t permissions, int flags) {
  const NewFile wanted{.mode = S_IFREG | permissions,
                       .exclusive = (flags & O_EXCL) != 0,
                       .open_for = rights_to_open(flags)};
  Caller opener = caller;
  opener.receipt = nullptr;  // It is for the making alone.
  for (int races = 0; races < kMaxNameRaces; ++races) {
    const LogicalTime asked = context_.next_time();
    const auto made = co_await creator_.make_and_open(caller, directory, name, wanted);
    // Whoever makes a file may use it, whatever its permissions.
    if (made && made->opened != 0) {
      delegated_.note_open(*made->inode, made->opened, asked);
      OpenFilePtr file = new_open_file(caller, *made->inode, wanted.open_for, made->opened);
      made->inode->creator = file->opener;
      co_return file;
    }
    if (made) {
      auto file = co_await open_unchecked(opener, *made->inode, wanted.open_for);
      // The reply to the call that made and opened it was lost. A server lets the owner read and
      // write with no open.
      if (!file && file.error().number == EACCES) {
        file = new_open_file(caller, *made->inode, wanted.open_for, 0);
      }
      co_return file;
    }
    if (made.error().number != EEXIST || wanted.exclusive) {
      co_return made.error();
    }
    auto file = co_await open_existing(opener, directory, name, flags);
    if (file || file.error().number != ENOENT) {
      co_return file;
    }
  }
  co_return FileError{ESTALE};
}

InheritedFiles FileOpener::inherit() {
  InheritedFiles files;
  for (Record& record : context_.journal().inherit(RecordKind::open_file)) {
    NodeId nodeid = 0;
    Caller opener;
    auto file = std::make_shared<OpenFile>();
    record.read(nodeid, opener, *file);
    file->inode = inodes_.inherited(nodeid);
    if (!file->inode) {
      continue;
    }
    file->opener = std::make_shared<const Caller>(std::move(opener));
    file->writable = (file->rights & kMayWrite) != 0;
    file->saved = std::move(record);
    count_open(*file);
    if (file->is_mappable() && file->lock_losses != file->inode->lock_losses) {
      ++file->inode->lost_mappable_opens;
    }
    files.emplace(file->saved.id(), file);
  }
  return files;
}

void FileOpener::release(OpenFilePtr file) {
  const InodePtr inode = file->inode;
  inode->creator.reset();
  if (file->is_mappable()) {
    --inode->mappable_opens;
    inode->lost_mappable_opens -= file->lock_losses != inode->lock_losses ? 1U : 0U;
  }
  if (inode->locks) {
    inode->locks->release_through(*file);
  }
  context_.background.spawn(finish_close(std::move(file)));
  silly_renamer_.drop_open(*inode);
}

/// Null if the server must be asked to open it. Each user's rights still come from the server,
/// once.
AsyncResult<OpenFilePtr> FileOpener::open_locally(const Caller& caller, Inode& inode,
                                                  Rights wanted) {
  const DelegationPtr delegation = inode.cache.delegation();
  if (!delegation || delegation->trusted_for() == Duration::zero() ||
      ((wanted & kMayWrite) != 0 && !delegation->is_write())) {
    co_return OpenFilePtr();
  }
  FileResult<void> allowed;
  if (inode.cache.is_vouched_for()) {
    allowed = co_await access_.check(caller, inode, wanted);
  } else {
    allowed = co_await access_.ask_server(caller, inode, wanted);
  }
  if (!allowed) {
    co_return allowed.error();
  }
  const OpenState state = inode.cache.is_vouched_for() && !has_no_name(inode)
                              ? delegation->open_locally(caller, wanted)
                              : 0;
  co_return state != 0 ? new_open_file(caller, inode, wanted, state) : nullptr;
}

AsyncResult<OpenFilePtr> FileOpener::open_at_server(const Caller& caller, Inode& inode,
                                                    Rights wanted, bool fills_pages) {
  const LogicalTime asked = context_.next_time();
  const std::size_t size = fills_pages ? small_files_.size_to_read(inode) : 0;
  const std::uint64_t known_change_attr = inode.cache.get().change_attr;
  const bool was_settled = inode.cache.next_change_is_visible() && !inode.cache.changed_lately();
  auto opened = co_await open_ops_.open_and_read(caller, inode.handle, wanted, size);
  if (!opened) {
    co_return stale_handles_.note_error(inode, opened.error());
  }
  inode.cache.observe(opened->granted.attributes, asked);
  auto file = co_await accept_open(caller, inode, wanted, *opened, asked);
  if (file && has_no_name(inode)) {
    release(std::move(*file));
    co_return stale_handles_.note_error(inode, FileError{ESTALE});
  }
  if (file && opened->contents) {
    const std::uint64_t change_attr = opened->granted.attributes->change_attr;
    small_files_.keep(inode, std::move(*opened->contents), change_attr, asked,
                      was_settled && change_attr == known_change_attr);
  }
  co_return file;
}

AsyncResult<OpenFilePtr> FileOpener::open_counted(const Caller& caller, Inode& inode, Rights wanted,
                                                  bool fills_pages) {
  co_await small_files_.await_fetch(caller.interruption, inode);
  const FileResult<void> sent = co_await inode.send_deferred_change(caller.interruption);
  if (!sent) {
    co_return sent.error();
  }
  auto local = co_await open_locally(caller, inode, wanted);
  if (!local || *local) {
    co_return local;
  }
  const LogicalTime asked = context_.next_time();
  const bool asks = context_.settings.close_to_open || !inode.cache.fresh();
  const bool stateful = context_.server.features().checked_open;
  if (stateful && (asks || (wanted & kMayWrite) != 0)) {
    co_return co_await open_at_server(caller, inode, wanted, fills_pages);
  }
  FileResult<void> allowed;
  if (asks) {
    allowed = co_await access_.ask_server(caller, inode, wanted);
  } else {
    allowed = co_await access_.check(caller, inode, wanted);
  }
  if (allowed && asks) {
    allowed = co_await attributes_.confirm_since(caller, inode, asked);
  }
  if (allowed && has_no_name(inode)) {
    allowed = stale_handles_.note_error(inode, FileError{ESTALE});
  }
  if (!allowed) {
    co_return allowed.error();
  }
  // `nocto` promises that a cached file is read with no call, so the server is not told.
  if (stateful) {
    co_return new_open_file(caller, inode, wanted, 0);
  }
  co_return co_await open_unchecked(caller, inode, wanted);
}

/// Checks the result of an OPEN, and closes the file again if it is not a regular file or the
/// rights are not enough.
AsyncResult<OpenFilePtr> FileOpener::accept_open(const Caller& caller, Inode& inode, Rights wanted,
                                                 const Opened& opened, LogicalTime asked) {
  inode.cache.cache_access(caller.credentials, opened.granted.rights, asked);
  delegated_.note_open(inode, opened.state, asked);
  FileResult<void> allowed;
  if (!S_ISREG(inode.cache.get().mode)) {
    allowed = FileError{EIO};
  } else if ((opened.granted.rights & wanted) != wanted) {
    allowed = FileError{EACCES};
  } else {
    allowed = co_await attributes_.confirm_since(caller, inode, asked);
  }
  if (!allowed) {
    context_.background.spawn(
        close_unused_open(open_ops_, {caller.credentials, opened.state}, inode.handle));
    co_return allowed.error();
  }
  co_return new_open_file(caller, inode, wanted, opened.state);
}

AsyncResult<OpenFilePtr> FileOpener::open_in_one_call(const Caller& caller, Inode& directory,
                                                      std::string_view name, Rights wanted) {
  const LogicalTime asked = context_.next_time();
  const auto found = co_await open_ops_.open_by_name(caller, directory.handle, name, wanted);
  if (!found) {
    co_return found.error();
  }
  directory.dentries().forget(name);
  const InodePtr inode = inodes_.intern(found->handle, *found->opened.granted.attributes, asked);
  co_return co_await accept_open(caller, *inode, wanted, found->opened, asked);
}

AsyncResult<OpenFilePtr> FileOpener::open_unchecked(const Caller& caller, Inode& inode,
                                                    Rights wanted) {
  const auto state = co_await open_ops_.open(caller, inode.handle, wanted);
  if (!state) {
    co_return stale_handles_.note_error(inode, state.error());
  }
  co_return new_open_file(caller, inode, wanted, *state);
}

/// Another client made the name first. ESTALE has the kernel walk the path again.
AsyncResult<OpenFilePtr> FileOpener::open_existing(const Caller& caller, Inode& directory,
                                                   std::string_view name, int flags) {
  auto file = co_await open(caller, directory, name, rights_to_open(flags));
  if (file && (flags & O_TRUNC) != 0) {
    const AttributeChanges empty{.size = 0};
    const FileResult<void> truncated =
        co_await attribute_writer_.set_attributes(caller, *(*file)->inode, empty);
    if (!truncated) {
      release(std::move(*file));
      co_return truncated.error();
    }
  }
  co_return file;
}

/// Data can be left after close(2): from a mapping, or because the close was interrupted.
Async<void> FileOpener::finish_close(OpenFilePtr file) {
  if (file->writable) {
    (void)co_await file->inode->make_stable(nullptr);
  }
  if (file->inode->locks) {
    co_await file->inode->locks->await_unused(*file);
  }
  if (file->opener->open_state != 0 || !context_.server.features().checked_open) {
    co_await open_ops_.close(*file->opener, file->inode->handle);
  }
}

Rights rights_to_open(int flags) noexcept {
  const bool reads = (flags & O_ACCMODE) != O_WRONLY;
  const bool writes = (flags & O_ACCMODE) != O_RDONLY || (flags & O_TRUNC) != 0;
  return static_cast<Rights>((reads ? kMayRead : 0) | (writes ? kMayWrite : 0));
}

}  // namespace rpcrdma::client
