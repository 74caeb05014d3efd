#include "client/fuse/fuse_request.hpp"

#include <algorithm>
#include <array>

#include <sys/stat.h>
#include "client/fuse/ops/permissions.hpp"
#include "support/invariant.hpp"

namespace rpcrdma::mount {
namespace {

constexpr Duration kOwnAttributeTimeout = std::chrono::milliseconds(10);

/// Call it just before the reply. The entry timeout is left at zero.
EntryReply describe_inode(MountState& mount, const Inode& inode) {
  return {inode.nodeid, to_fuse_attr(mount.files, inode), mount.cache.report_attributes(inode)};
}

bool sets_group(const KernelRequest& request) {
  if (request.header.opcode != FUSE_SETATTR) {
    return false;
  }
  const auto in = request.arguments<fuse_setattr_in>();
  return ((in.valid & FATTR_GID) != 0 && in.gid != request.header.gid) ||
         ((in.valid & FATTR_MODE) != 0 && (in.mode & S_ISGID) != 0);
}

}  // namespace

fuse_attr to_fuse_attr(const client::FileSystem& files, const Inode& inode) {
  const client::Attributes attributes = inode.attributes();
  const std::size_t block_size =
      S_ISREG(attributes.mode) ? files.context.server.limits().write_size : 0;
  return {.ino = files.inodes.inode_number(attributes),
          .size = attributes.size,
          .blocks = (attributes.used + S_BLKSIZE - 1) / S_BLKSIZE,
          .atime = static_cast<std::uint64_t>(attributes.accessed.tv_sec),
          .mtime = static_cast<std::uint64_t>(attributes.modified.tv_sec),
          .ctime = static_cast<std::uint64_t>(attributes.changed.tv_sec),
          .atimensec = static_cast<std::uint32_t>(attributes.accessed.tv_nsec),
          .mtimensec = static_cast<std::uint32_t>(attributes.modified.tv_nsec),
          .ctimensec = static_cast<std::uint32_t>(attributes.changed.tv_nsec),
          .mode = attributes.mode,
          .nlink = attributes.links,
          .uid = attributes.uid,
          .gid = attributes.gid,
          // The low half of the C library's dev_t is the kernel's 32-bit form.
          .rdev = static_cast<std::uint32_t>(attributes.device),
          .blksize = static_cast<std::uint32_t>(block_size)};
}

FuseRequest::FuseRequest(Incoming& incoming, FuseInodePtr about)
    : mount(incoming.mount),
      fuse_inode(std::move(about)),
      inode(fuse_inode->inode),
      header_(incoming.request.header),
      sets_group_(sets_group(incoming.request)),
      responder_(std::move(incoming.responder)),
      receipt_(incoming.is_inherited ? files().context.journal().inherit_receipt(id()) : nullptr),
      entry_(mount.watchdog.add(header_.unique, thread())) {}

FuseRequest::FuseRequest(FuseRequest&& other) noexcept
    : mount(other.mount),
      fuse_inode(std::move(other.fuse_inode)),
      inode(std::move(other.inode)),
      header_(other.header_),
      sets_group_(other.sets_group_),
      responder_(std::exchange(other.responder_, std::nullopt)),
      receipt_(std::move(other.receipt_)),
      entry_(other.entry_) {}

FuseRequest::~FuseRequest() { invariant(!responder_, "every request gets a reply"); }

Responder FuseRequest::finish() {
  mount.watchdog.remove(entry_);
  return *std::exchange(responder_, std::nullopt);
}

const std::shared_ptr<client::Receipt>& FuseRequest::receipt() {
  if (client::Journal& journal = files().context.journal();
      !receipt_ && journal.arena() != nullptr) {
    receipt_ = std::make_shared<client::Receipt>(journal, id());
  }
  return receipt_;
}

AsyncResult<bool> FuseRequest::is_done() {
  const client::Caller caller{.interruption = interruption(), .receipt = receipt_};
  const auto earlier = co_await files().context.earlier_outcome(caller);
  if (!earlier) {
    co_return earlier.error();
  }
  co_return *earlier == client::Receipt::Outcome::done;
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
  const bool must_be_exact = sets_group_ || !files().context.settings.kernel_checks_access ||
                             std::ranges::any_of(inodes, [&](const Inode* one) {
                               return groups_may_matter(*one, header_.uid);
                             });
  const GroupCache::Requester who{thread(), header_.uid, header_.gid};
  const TimePoint now = mount.scheduler.now();
  GroupCache::Groups groups =
      must_be_exact ? mount.groups.read(who, now) : mount.groups.recent(who, now);
  if (!groups) {
    groups.emplace();
    for (const Inode* judged : inodes) {
      if (files().context.settings.kernel_checks_access && header_.uid != 0) {
        std::ranges::copy(groups_that_add_rights(*judged), std::back_inserter(*groups));
      }
    }
  }
  groups->resize(std::min(groups->size(), Credentials::kMaxGroups));
  return {.credentials = {header_.uid, header_.gid, std::move(*groups)},
          .interruption = interruption()};
}

void FuseRequest::reply_attributes(const client::FileResult<void>& outcome, bool is_gone) {
  if (!outcome) {
    reply_status(outcome);
    return;
  }
  EntryReply described = describe_inode(mount, *inode);
  if (is_gone) {
    described.attr.nlink = 0;
  }
  // Our own threads can walk through a directory only from the kernel's cache, so they get a short
  // timeout even with `noac`.
  if (mount.kernel.is_own_thread(thread())) {
    described.attr_timeout = std::max(described.attr_timeout, kOwnAttributeTimeout);
  }
  finish().send(described.as_attributes());
}

void FuseRequest::reply_changed_attributes(const client::FileResult<void>& outcome,
                                           std::optional<std::uint64_t> new_size) {
  if (!outcome) {
    reply_status(outcome);
    return;
  }
  const EntryReply described{inode->nodeid, to_fuse_attr(files(), *inode),
                             mount.cache.report_setattr(*fuse_inode, new_size)};
  finish().send(described.as_attributes());
}

EntryReply FuseRequest::entry(std::string_view name, const Inode& named) const {
  EntryReply described = describe_inode(mount, named);
  const Duration lifetime = files().entry_timeouts.grant(*inode, name, &named);
  described.entry_timeout = is_guarded_at_lookup(named) ? Duration::zero() : lifetime;
  return described;
}

void FuseRequest::reply_missing(std::string_view name) {
  const EntryReply nothing{.entry_timeout = files().entry_timeouts.grant(*inode, name, nullptr)};
  finish().send(nothing.as_entry());
}

void FuseRequest::reply_entry(std::string_view name, const client::FileResult<InodePtr>& found) {
  if (!found) {
    reply_status(found);
    return;
  }
  const EntryReply described = entry(name, **found);
  mount.add_lookup(*inode, name, *found);
  if (!finish().send(described.as_entry())) {
    mount.forget(described.nodeid, 1);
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
  EntryReply unchanged = describe_inode(mount, *named->inode);
  unchanged.attr_timeout = Duration::zero();
  mount.fuse_inodes.add_lookup(named->inode);
  if (!finish().send(unchanged.as_entry())) {
    mount.forget(unchanged.nodeid, 1);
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
