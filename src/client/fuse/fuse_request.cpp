#include "client/fuse/fuse_request.hpp"

#include <algorithm>
#include <array>

#include "client/fuse/kernel/process_state.hpp"
#include "client/fuse/ops/permissions.hpp"
#include "support/invariant.hpp"

namespace rpcrdma::mount {
namespace {

constexpr double kOwnAttributeTimeout = 0.01;

double in_seconds(Duration duration) { return std::chrono::duration<double>(duration).count(); }

}  // namespace

struct stat to_stat(const client::FileSystem& files, const Inode& inode) {
  const client::Attributes attributes = inode.attributes();
  struct stat status{};
  status.st_ino = files.inodes.inode_number(attributes);
  status.st_mode = attributes.mode;
  status.st_nlink = attributes.links;
  status.st_uid = attributes.uid;
  status.st_gid = attributes.gid;
  status.st_rdev = attributes.device;
  status.st_size = static_cast<off_t>(attributes.size);
  status.st_blocks = static_cast<blkcnt_t>((attributes.used + S_BLKSIZE - 1) / S_BLKSIZE);
  status.st_atim = attributes.accessed;
  status.st_mtim = attributes.modified;
  status.st_ctim = attributes.changed;
  if (S_ISREG(attributes.mode)) {
    status.st_blksize = static_cast<blksize_t>(files.context.server.limits().write_size);
  }
  return status;
}

namespace {

/// Call it just before the reply. The entry timeout is left at zero.
fuse_entry_param make_entry_param(MountState& mount, const Inode& inode) {
  return {.ino = inode.nodeid,
          .attr = to_stat(mount.files, inode),
          .attr_timeout = in_seconds(mount.cache.report_attributes(inode))};
}

}  // namespace

FuseRequest::FuseRequest(fuse_req_t raw, FuseInodePtr about)
    : mount(MountState::of(raw)),
      fuse_inode(std::move(about)),
      inode(fuse_inode->inode),
      raw_(raw),
      entry_(mount.watchdog.add(raw)) {}

FuseRequest::FuseRequest(FuseRequest&& other) noexcept
    : mount(other.mount),
      fuse_inode(std::move(other.fuse_inode)),
      inode(std::move(other.inode)),
      raw_(std::exchange(other.raw_, nullptr)),
      entry_(other.entry_) {}

FuseRequest::~FuseRequest() { invariant(raw_ == nullptr, "every request gets a reply"); }

fuse_req_t FuseRequest::finish() {
  mount.watchdog.remove(entry_);
  return std::exchange(raw_, nullptr);
}

void FuseRequest::watch_processes(std::span<const pid_t> processes) {
  set_wait(WaitKind::mapped);
  entry_->mappers.assign(processes.begin(), processes.end());
}

client::AnswerSource FuseRequest::source() const {
  const SystemCall call = mount.kernel.system_call_of(thread());
  return call == SystemCall::unknown || call == SystemCall::needs_server ||
                 call == SystemCall::forced_stat
             ? client::AnswerSource::server
             : client::AnswerSource::cache;
}

client::Interruption* FuseRequest::yield_to_signals() {
  set_wait(WaitKind::lock);
  fuse_req_interrupt_func(
      raw_, [](fuse_req_t, void* wait) { static_cast<client::Interruption*>(wait)->request(); },
      &entry_->signal);
  return &entry_->signal;
}

client::Caller FuseRequest::caller(const client::OpenFilePtr& file) const {
  if (file) {
    return file->caller(interruption());
  }
  return caller_on({inode.get()});
}

client::Caller FuseRequest::caller(const Inode& other) const {
  return caller_on({inode.get(), &other});
}

client::Caller FuseRequest::caller_on(std::initializer_list<const Inode*> inodes) const {
  const fuse_ctx& context = *fuse_req_ctx(raw_);
  std::optional<std::vector<std::uint32_t>> groups = read_groups(context.pid, context.uid);
  if (!groups) {
    groups.emplace();
    for (const Inode* judged : inodes) {
      if (files().context.settings.kernel_checks_access && context.uid != 0) {
        std::ranges::copy(groups_that_add_rights(*judged), std::back_inserter(*groups));
      }
    }
  }
  groups->resize(std::min(groups->size(), Credentials::kMaxGroups));
  return {.credentials = {context.uid, context.gid, std::move(*groups)},
          .interruption = interruption(),
          .umask = context.umask};
}

void FuseRequest::reply_attributes(const client::FileResult<void>& outcome, bool is_gone) {
  if (!outcome) {
    reply_status(outcome);
    return;
  }
  fuse_entry_param described = make_entry_param(mount, *inode);
  if (is_gone) {
    described.attr.st_nlink = 0;
  }
  // Our own threads can walk through a directory only from the kernel's cache, so they get a short
  // timeout even with `noac`.
  const double least = mount.kernel.is_own_thread(thread()) ? kOwnAttributeTimeout : 0;
  fuse_reply_attr(finish(), &described.attr, std::max(described.attr_timeout, least));
}

void FuseRequest::reply_changed_attributes(const client::FileResult<void>& outcome,
                                           std::optional<std::uint64_t> new_size) {
  if (!outcome) {
    reply_status(outcome);
    return;
  }
  const struct stat status = to_stat(files(), *inode);
  const Duration lifetime = mount.cache.report_setattr(*fuse_inode, new_size);
  fuse_reply_attr(finish(), &status, in_seconds(lifetime));
}

fuse_entry_param FuseRequest::entry(std::string_view name, const Inode& named) const {
  fuse_entry_param described = make_entry_param(mount, named);
  const Duration lifetime = files().entry_timeouts.grant(*inode, name, &named);
  described.entry_timeout = is_guarded_at_lookup(named) ? 0 : in_seconds(lifetime);
  return described;
}

void FuseRequest::reply_missing(std::string_view name) {
  const fuse_entry_param nothing{
      .entry_timeout = in_seconds(files().entry_timeouts.grant(*inode, name, nullptr))};
  fuse_reply_entry(finish(), &nothing);
}

void FuseRequest::reply_entry(std::string_view name, const client::FileResult<InodePtr>& found) {
  if (!found) {
    reply_status(found);
    return;
  }
  const fuse_entry_param described = entry(name, **found);
  if (fuse_reply_entry(finish(), &described) == 0) {
    mount.add_lookup(*inode, name, *found);
  }
}

void FuseRequest::reply_failed_lookup(std::string_view name, int error) {
  const bool may_be_gone = error == ENOENT || error == ESTALE || error == ENOTDIR;
  const auto held = may_be_gone || error == EINTR
                        ? std::nullopt
                        : mount.mount_point_dentries.find(inode->nodeid, name);
  const FuseInodePtr named = held ? mount.fuse_inodes.find(*held) : nullptr;
  if (!named) {
    return reply_error(error);
  }
  // A deferred EACCES lets an O_PATH open of the directory succeed. That is harmless only for root,
  // who can become any user, and only if the kernel has no dentries below by which to walk on.
  // Otherwise ENOMEM fails the lookup without detaching any mount.
  if (error == EACCES && !files().context.settings.kernel_checks_access &&
      (requester().uid != 0 || named->inode->kernel_dentries_expire > mount.scheduler.now())) {
    return reply_error(ENOMEM);
  }
  mount.mount_point_dentries.defer_error(*held, requester(), error, mount.scheduler.now());
  fuse_entry_param unchanged = make_entry_param(mount, *named->inode);
  unchanged.attr_timeout = 0;
  if (fuse_reply_entry(finish(), &unchanged) == 0) {
    mount.fuse_inodes.add_lookup(named->inode);
  }
}

bool FuseRequest::is_guarded_at_lookup(const Inode& named) const {
  const client::Attributes& file = named.cache.get();
  constexpr uid_t kAnybody = -1U;
  return !files().context.settings.kernel_checks_access && !S_ISDIR(file.mode) &&
         (S_ISFIFO(file.mode) || S_ISSOCK(file.mode) ||
          is_untrusted_in_sticky_directory(inode->cache.get(), file, kAnybody));
}

}  // namespace rpcrdma::mount
