#include "client/fuse/request.hpp"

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

struct stat to_stat(const client::FileSystem& files, const Node& node) {
  const client::Attributes attributes = node.attributes();
  struct stat status{};
  status.st_ino = files.inode_number(attributes);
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
    status.st_blksize = static_cast<blksize_t>(files.limits().write_size);
  }
  return status;
}

namespace {

/// For a reply that is about to go, under a name that the kernel may not keep.
fuse_entry_param describe_entry(Shared& shared, const Node& node) {
  return {.ino = node.id,
          .attr = to_stat(shared.files, node),
          .attr_timeout = in_seconds(shared.cache.describe(node))};
}

}  // namespace

Request::Request(fuse_req_t raw, InodePtr about)
    : shared(Shared::of(raw)),
      inode(std::move(about)),
      node(inode->node),
      raw_(raw),
      entry_(shared.watchdog.add(raw)) {}

Request::Request(Request&& other) noexcept
    : shared(other.shared),
      inode(std::move(other.inode)),
      node(std::move(other.node)),
      raw_(std::exchange(other.raw_, nullptr)),
      entry_(other.entry_) {}

Request::~Request() { invariant(raw_ == nullptr, "every request gets a reply"); }

fuse_req_t Request::finish() {
  shared.watchdog.remove(entry_);
  return std::exchange(raw_, nullptr);
}

void Request::watch_processes(std::span<const pid_t> processes) {
  set_wait(Wait::mapped);
  entry_->mappers.assign(processes.begin(), processes.end());
}

client::FileSystem::Source Request::source() const {
  const SystemCall call = shared.kernel.system_call_of(thread());
  return call == SystemCall::unknown || call == SystemCall::needs_server ||
                 call == SystemCall::forced_stat
             ? client::FileSystem::Source::server
             : client::FileSystem::Source::cache;
}

client::Interruption* Request::yield_to_signals() {
  set_wait(Wait::lock);
  fuse_req_interrupt_func(
      raw_, [](fuse_req_t, void* wait) { static_cast<client::Interruption*>(wait)->request(); },
      &entry_->signal);
  return &entry_->signal;
}

client::Caller Request::caller(const client::OpenFilePtr& file) const {
  if (file) {
    return file->caller(interruption());
  }
  return caller_on({node.get()});
}

client::Caller Request::caller(const Node& other) const { return caller_on({node.get(), &other}); }

client::Caller Request::caller_on(std::initializer_list<const Node*> nodes) const {
  const fuse_ctx& context = *fuse_req_ctx(raw_);
  std::optional<std::vector<std::uint32_t>> groups = read_groups(context.pid, context.uid);
  if (!groups) {
    groups.emplace();
    for (const Node* judged : nodes) {
      if (files().kernel_checks_access() && context.uid != 0) {
        std::ranges::copy(groups_that_add_rights(*judged), std::back_inserter(*groups));
      }
    }
  }
  groups->resize(std::min(groups->size(), Credentials::kMaxGroups));
  return {.credentials = {context.uid, context.gid, std::move(*groups)},
          .interruption = interruption(),
          .umask = context.umask};
}

void Request::reply_attributes(const client::Outcome<void>& outcome, bool is_gone) {
  if (!outcome) {
    reply_status(outcome);
    return;
  }
  fuse_entry_param described = describe_entry(shared, *node);
  if (is_gone) {
    described.attr.st_nlink = 0;
  }
  // Our own threads walk through a directory by the kernel's cache alone, also with `noac`.
  const double least = shared.kernel.is_own_thread(thread()) ? kOwnAttributeTimeout : 0;
  fuse_reply_attr(finish(), &described.attr, std::max(described.attr_timeout, least));
}

void Request::reply_changed_attributes(const client::Outcome<void>& outcome,
                                       std::optional<std::uint64_t> new_size) {
  if (!outcome) {
    reply_status(outcome);
    return;
  }
  const struct stat status = to_stat(files(), *node);
  const Duration lifetime = shared.cache.describe_change(*inode, new_size);
  fuse_reply_attr(finish(), &status, in_seconds(lifetime));
}

fuse_entry_param Request::entry(std::string_view name, const Node& named) const {
  fuse_entry_param described = describe_entry(shared, named);
  const Duration lifetime = files().share_name(*node, name, &named);
  described.entry_timeout = is_guarded_at_lookup(named) ? 0 : in_seconds(lifetime);
  return described;
}

void Request::reply_missing(std::string_view name) {
  const fuse_entry_param nothing{.entry_timeout =
                                     in_seconds(files().share_name(*node, name, nullptr))};
  fuse_reply_entry(finish(), &nothing);
}

void Request::reply_entry(std::string_view name, const client::Outcome<NodePtr>& found) {
  if (!found) {
    reply_status(found);
    return;
  }
  const fuse_entry_param described = entry(name, **found);
  if (fuse_reply_entry(finish(), &described) == 0) {
    shared.lend(*node, name, *found);
  }
}

void Request::reply_failed_lookup(std::string_view name, int error) {
  const bool may_be_gone = error == ENOENT || error == ESTALE || error == ENOTDIR;
  const auto held =
      may_be_gone || error == EINTR ? std::nullopt : shared.held_names.find(node->id, name);
  const InodePtr named = held ? shared.inodes.find(*held) : nullptr;
  if (!named) {
    return reply_error(error);
  }
  // With O_PATH the caller could keep the directory, which gains root nothing: it can be any user.
  // But nobody may walk on by names that the kernel has cached.
  if (error == EACCES && !files().kernel_checks_access() &&
      (requester().uid != 0 || named->node->names_shared_until > shared.scheduler.now())) {
    return reply_error(ENOMEM);
  }
  shared.held_names.defer_error(*held, requester(), error, shared.scheduler.now());
  fuse_entry_param unchanged = describe_entry(shared, *named->node);
  unchanged.attr_timeout = 0;
  if (fuse_reply_entry(finish(), &unchanged) == 0) {
    shared.inodes.lend(named->node);
  }
}

bool Request::is_guarded_at_lookup(const Node& named) const {
  const client::Attributes& file = named.cache.get();
  constexpr uid_t kAnybody = -1U;
  return !files().kernel_checks_access() && !S_ISDIR(file.mode) &&
         (S_ISFIFO(file.mode) || S_ISSOCK(file.mode) ||
          may_be_planted(node->cache.get(), file, kAnybody));
}

}  // namespace rpcrdma::mount
