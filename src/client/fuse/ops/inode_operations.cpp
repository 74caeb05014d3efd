// The operations that apply to any type of inode.

#include "client/fuse/ops/operations.hpp"

#include <unistd.h>

#include <algorithm>
#include <climits>

#include "client/fuse/fuse_request.hpp"
#include "client/fuse/ops/permissions.hpp"

namespace rpcrdma::mount {
namespace {

constexpr std::uint64_t kBlockSize = 4096;
constexpr client::Rights kReadAndWrite = client::kMayRead | client::kMayWrite;

static_assert(R_OK == client::kMayRead && W_OK == client::kMayWrite && X_OK == client::kMayExecute);

FuseFile* find_handle(MountState& mount, bool is_given, std::uint64_t fh) {
  const auto found = is_given ? mount.handles.find(fh) : mount.handles.end();
  return found != mount.handles.end() ? &found->second : nullptr;
}

client::AttributeChanges changes_of(const fuse_setattr_in& in) {
  const auto if_valid = [&in](std::uint32_t flag, auto value) {
    return (in.valid & flag) != 0 ? std::optional(value) : std::nullopt;
  };
  const auto time = [&](std::uint32_t flag, std::uint32_t now_flag, std::uint64_t seconds,
                        std::uint32_t nanoseconds) {
    const timespec given{static_cast<time_t>(seconds), nanoseconds};
    return if_valid(flag | now_flag, (in.valid & now_flag) != 0 ? timespec{0, UTIME_NOW} : given);
  };
  return {.permissions = if_valid(FATTR_MODE, in.mode & ALLPERMS),
          .uid = if_valid(FATTR_UID, in.uid),
          .gid = if_valid(FATTR_GID, in.gid),
          .size = if_valid(FATTR_SIZE, in.size),
          .accessed = time(FATTR_ATIME, FATTR_ATIME_NOW, in.atime, in.atimensec),
          .modified = time(FATTR_MTIME, FATTR_MTIME_NOW, in.mtime, in.mtimensec)};
}

/// Those of `wanted` that the kernel may deny the caller, going by the cached mode.
client::Rights rights_mode_may_deny(const FuseRequest& request, client::Rights wanted) {
  const uid_t user = request.requester().uid;
  const client::Attributes& file = request.inode->cache.get();
  if (!request.files().context.settings.kernel_checks_access || user == 0) {
    return 0;
  }
  const client::Rights rights =
      rights_by_mode(file, user == file.uid ? Credentials{user} : request.caller().credentials);
  return static_cast<client::Rights>(wanted & ~rights);
}

/// Whether the cache may answer a GETATTR that has no `fh`. Before the kernel denies access by its
/// cached attributes, it sends one more GETATTR. That one must reach the server, where the right
/// may have been given since.
client::AnswerSource source_of_attributes(const FuseRequest& request) {
  const Inode& inode = *request.inode;
  if (!inode.cache.fresh()) {
    return client::AnswerSource::server;
  }
  const SystemCall call = request.mount.kernel.system_call_of(request.thread());
  if (call == SystemCall::unknown || call == SystemCall::forced_stat) {
    return client::AnswerSource::server;
  }
  const client::Rights to_search = inode.is_directory() ? client::kMayExecute : 0;
  const client::Rights wanted = call == SystemCall::stat ? to_search : to_search | kReadAndWrite;
  return rights_mode_may_deny(request, wanted) == 0 ? client::AnswerSource::cache
                                                    : client::AnswerSource::server;
}

/// The kernel checks permission before an OPEN, and normally the OPEN finds out whether the file
/// still has its name. If the old file's mode denies the caller, no OPEN comes, so the name is
/// checked here.
AsyncResult<void> check_name_before_open(FuseRequest& request, const client::Caller& caller,
                                         bool is_gone) {
  OpenRetries& retries = request.mount.retries;
  const client::Rights barred = rights_mode_may_deny(request, kReadAndWrite);
  if (barred == 0 || retries.expects(request.thread())) {
    co_return {};
  }
  if (!is_gone) {
    const auto named =
        co_await request.files().lookups.check_kernel_dentries(caller, *request.inode);
    if (named || named.error().number != ESTALE) {
      co_return named;
    }
  }
  // This ESTALE uses up the open's first try. Expect the retry with the right that the old mode
  // allows, so that such an open still succeeds.
  retries.expect(request.id(), request.thread(), caller, *request.inode,
                 barred == client::kMayRead ? client::kMayWrite : client::kMayRead);
  co_return client::FileError{ESTALE};
}

/// Revalidates for a GETATTR that has no `fh`. `is_gone` is set if the server no longer has the
/// file. That is not an error if an OPEN may follow, since ESTALE here would use up one of the
/// open's two tries without preparing OpenRetries.
AsyncResult<void> revalidate_by_name(FuseRequest& request, bool& is_gone) {
  if (const int deferred = request.take_deferred_error()) {
    co_return client::FileError{deferred};
  }
  // Our own threads walk through a directory on behalf of a request that must not wait for the
  // server.
  if (request.mount.kernel.is_own_thread(request.thread())) {
    co_return {};
  }
  const client::AnswerSource source = source_of_attributes(request);
  if (source == client::AnswerSource::cache &&
      client::attributes_valid_for(*request.inode) > Duration::zero()) {
    co_return {};
  }
  const client::Caller caller = request.caller();
  const auto outcome =
      co_await request.files().attributes.revalidate(caller, *request.inode, source);
  is_gone = !outcome && outcome.error().number == ESTALE;
  if (!S_ISREG(request.inode->cache.get().mode) ||
      !(is_gone || (outcome && rights_mode_may_deny(request, kReadAndWrite) != 0))) {
    co_return outcome;
  }
  const SystemCall call = request.mount.kernel.system_call_of(request.thread());
  if (opens(call)) {
    co_return co_await check_name_before_open(request, caller, is_gone);
  }
  const bool may_be_opened =
      call == SystemCall::unknown && (request.mount.retries.expects(request.thread()) ||
                                      rights_mode_may_deny(request, client::kMayRead) == 0);
  co_return may_be_opened ? client::FileResult<void>() : outcome;
}

/// A GETATTR with an `fh` is for a read or lseek(2), which need only the size.
Async<void> get_attributes(FuseRequest request, FuseFile* handle) {
  client::FileResult<void> outcome;
  bool is_gone = false;
  if (handle != nullptr) {
    const client::Caller caller = request.caller(handle->file);
    if (request.inode->writes) {  // A read that reaches the end of the file asks this first.
      co_await request.inode->writes->await_placement(request.interruption());
    }
    outcome = co_await request.files().attributes.revalidate_size(
        caller, *request.inode,
        handle->direct ? client::AnswerSource::server : client::AnswerSource::cache);
  } else {
    outcome = co_await revalidate_by_name(request, is_gone);
  }
  if (outcome) {
    outcome = co_await request.mount.cache.revalidate_for_getattr(
        request.interruption(), request.fuse_inode, request.thread());
  }
  request.reply_attributes(outcome, is_gone);
}

/// After a direct write past the end has failed, the kernel truncates the file to its own cached
/// size, to undo any part that was written. That would also cut off what other clients have
/// written. This tells such a SETATTR from ftruncate(2), which looks the same.
bool undoes_a_direct_write(const FuseRequest& request, FuseFile& handle, std::uint64_t size) {
  const auto failed = std::exchange(handle.failed_write, std::nullopt);
  if (!failed && request.fuse_inode->size_is_known && size != request.fuse_inode->size) {
    return false;
  }
  const SystemCall call = request.mount.kernel.system_call_of(request.thread());
  if (call != SystemCall::unknown) {
    return call != SystemCall::truncate;
  }
  // A write that fails before it reaches us, as with EFAULT, is not recorded. Then only the
  // requested size identifies the undo.
  return failed ? failed->thread == request.thread() && size < failed->end &&
                      failed->size.value_or(size) == size
                : handle.direct && size == request.fuse_inode->size;
}

/// The SETATTR for O_TRUNC comes after its OPEN, with no `fh`. If the file has lost its name in
/// between, the server knows the file only through that open, which this finds.
const FuseFile* file_being_opened(const FuseRequest& request) {
  const SystemCall call = request.mount.kernel.system_call_of(request.thread());
  if (!opens(call) && call != SystemCall::needs_server) {
    return nullptr;
  }
  std::uint64_t latest = 0;
  for (const auto& [number, handle] : request.mount.handles) {
    if (handle.fuse_inode == request.fuse_inode && handle.opener == request.thread()) {
      latest = std::max(latest, number);
    }
  }
  return latest != 0 ? &request.mount.handles.at(latest) : nullptr;
}

/// For a SETATTR whose call succeeded for a predecessor. Making it again could undo what another
/// client has done since.
Async<void> finish_set_attributes(FuseRequest& request, const client::Caller& caller,
                                  std::optional<std::uint64_t> size,
                                  client::FileResult<bool> done) {
  if (!done) {
    co_return request.reply_status(done);
  }
  const auto outcome = co_await request.files().attributes.fetch(caller, *request.inode);
  request.reply_changed_attributes(outcome, size);
}

Async<void> set_attributes(FuseRequest request, client::AttributeChanges changes,
                           FuseFile* handle) {
  const client::OpenFilePtr file = handle != nullptr ? handle->file : nullptr;
  if (changes.size && file && undoes_a_direct_write(request, *handle, *changes.size)) {
    co_return request.reply_changed_attributes({}, std::nullopt);
  }
  client::Caller caller = request.once(request.caller(file));
  // The kernel has checked that the owner is in the new group. That group may not be among the 16
  // that AUTH_SYS carries, so it is put first.
  if (std::vector<std::uint32_t>& groups = caller.credentials.groups;
      changes.gid && request.files().context.settings.kernel_checks_access &&
      caller.credentials.uid != 0 && std::ranges::count(groups, *changes.gid) == 0) {
    groups.insert(groups.begin(), *changes.gid);
  }
  client::FileResult<void> outcome;
  const client::FileResult<bool> done = co_await request.is_done();
  if (!done || *done) {
    co_return co_await finish_set_attributes(request, caller, changes.size, done);
  }
  // A server lets the owner resize a file whatever its mode, in case the file is open for writing.
  // So without such an open, the right to write is checked here.
  if (changes.size && !(file && file->writable)) {
    outcome = co_await request.files().access.check(caller, *request.inode, client::kMayWrite);
  }
  if (outcome) {
    outcome =
        co_await request.files().attribute_writer.set_attributes(caller, *request.inode, changes);
  }
  const bool lost_name = !outcome && outcome.error().number == ESTALE && changes.size && !file;
  if (const FuseFile* opened = lost_name ? file_being_opened(request) : nullptr;
      opened != nullptr && opened->file->writable) {
    const client::Caller opener = request.caller(opened->file);
    outcome =
        co_await request.files().attribute_writer.set_attributes(opener, *request.inode, changes);
    const bool is_gone = !outcome && outcome.error().number == ESTALE;
    if (is_gone && opened->is_retry) {
      // Succeed as if the file had been replaced just after the open, which NFSv3 cannot prevent.
      co_return request.reply_changed_attributes({}, std::nullopt);
    }
    if (is_gone) {
      request.mount.retries.expect(request.id(), request.thread(), opener, *request.inode,
                                   opened->file->rights);
    }
  }
  if (changes.size) {
    co_await request.mount.cache.prepare_truncation(request.interruption(), *request.fuse_inode);
  }
  request.reply_changed_attributes(outcome, changes.size);
}

Async<void> sync_file_system(FuseRequest request) {
  const auto outcome = co_await request.files().write_behind.sync_all(request.interruption());
  request.reply_status(outcome);
}

Async<void> check_access(FuseRequest request, std::uint32_t mask) {
  const client::Caller caller = request.caller();
  const auto wanted = static_cast<client::Rights>(mask & (R_OK | W_OK | X_OK));
  const auto outcome = co_await request.files().access.check(caller, *request.inode, wanted);
  request.reply_status(outcome);
}

Async<void> read_link(FuseRequest request) {
  const client::Caller caller = request.caller();
  const auto target = co_await request.files().queries.read_link(caller, *request.inode);
  if (!target) {
    request.reply_status(target);
  } else if (target->size() >= PATH_MAX) {
    request.reply_error(ENAMETOOLONG);
  } else {
    request.finish().bytes(std::as_bytes(std::span(*target)));
  }
}

Async<void> get_statfs(FuseRequest request) {
  const client::Caller caller = request.caller();
  const auto space = co_await request.files().queries.space(caller, *request.inode);
  if (!space) {
    co_return request.reply_status(space);
  }
  request.finish().send(fuse_statfs_out{{.blocks = space->total_bytes / kBlockSize,
                                         .bfree = space->free_bytes / kBlockSize,
                                         .bavail = space->available_bytes / kBlockSize,
                                         .files = space->total_files,
                                         .ffree = space->free_files,
                                         .bsize = kBlockSize,
                                         .namelen = NAME_MAX,
                                         .frsize = kBlockSize}});
}

}  // namespace

void add_inode_operations(Handlers& handlers) {
  handlers[FUSE_GETATTR] = [](Incoming& incoming) {
    const auto in = incoming.arguments<fuse_getattr_in>();
    if (!answer_alias_getattr(incoming)) {
      start(incoming, get_attributes,
            find_handle(incoming.mount, (in.getattr_flags & FUSE_GETATTR_FH) != 0, in.fh));
    }
  };
  handlers[FUSE_SETATTR] = [](Incoming& incoming) {
    const auto in = incoming.arguments<fuse_setattr_in>();
    if (!answer_alias_setattr(incoming)) {
      start(incoming, set_attributes, changes_of(in),
            find_handle(incoming.mount, (in.valid & FATTR_FH) != 0, in.fh));
    }
  };
  // A change to a directory is on stable storage when its call ends.
  handlers[FUSE_FSYNCDIR] = [](Incoming& incoming) { incoming.responder.error(0); };
  handlers[kOpcodeSyncfs] = [](Incoming& incoming) { start(incoming, sync_file_system); };
  handlers[FUSE_ACCESS] = [](Incoming& incoming) {
    start(incoming, check_access, incoming.arguments<fuse_access_in>().mask);
  };
  handlers[FUSE_READLINK] = [](Incoming& incoming) { start(incoming, read_link); };
  handlers[FUSE_STATFS] = [](Incoming& incoming) { start(incoming, get_statfs); };
}

}  // namespace rpcrdma::mount
