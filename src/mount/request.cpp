#include "mount/request.hpp"

#include <algorithm>
#include <array>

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
  return call == SystemCall::unknown || call == SystemCall::needs_server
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
  const fuse_ctx& context = *fuse_req_ctx(raw_);
  std::array<gid_t, Credentials::kMaxGroups> groups{};
  const int capacity = static_cast<int>(groups.size());
  const int count = std::clamp(fuse_req_getgroups(raw_, capacity, groups.data()), 0, capacity);
  return {.credentials = {context.uid, context.gid, {groups.begin(), groups.begin() + count}},
          .interruption = interruption(),
          .umask = context.umask};
}

void Request::reply_attributes(const client::Outcome<void>& outcome) {
  if (!outcome) {
    reply_status(outcome);
    return;
  }
  const fuse_entry_param described = describe_entry(shared, *node);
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
  described.entry_timeout = in_seconds(files().share_name(*node, name, &named));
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
    shared.inodes.lend(*found);
  }
}

}  // namespace rpcrdma::mount
