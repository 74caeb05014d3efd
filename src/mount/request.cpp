#include "mount/request.hpp"

#include <algorithm>
#include <array>

#include "support/invariant.hpp"

namespace rpcrdma::mount {
namespace {

constexpr std::size_t kMaxToldStale = 1024;

double in_seconds(Duration duration) { return std::chrono::duration<double>(duration).count(); }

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

}  // namespace

Request::Request(fuse_req_t raw, NodePtr about)
    : shared(Shared::of(raw)),
      node(std::move(about)),
      raw_(raw),
      entry_(shared.watchdog.add(raw)) {}

Request::Request(Request&& other) noexcept
    : shared(other.shared),
      node(std::move(other.node)),
      raw_(std::exchange(other.raw_, nullptr)),
      entry_(other.entry_) {}

Request::~Request() { invariant(raw_ == nullptr, "every request gets a reply"); }

fuse_req_t Request::finish() {
  shared.watchdog.remove(entry_);
  return std::exchange(raw_, nullptr);
}

void Request::reply_error(int number) {
  if (number == ESTALE) {
    take_stale_mark();
    if (shared.told_stale.size() == kMaxToldStale) {
      shared.told_stale.pop_front();
    }
    shared.told_stale.push_back(fuse_req_ctx(raw_)->pid);
  }
  fuse_reply_err(finish(), number);
}

/// Threads outside our process namespace all have the id 0, so any of them may be the one.
bool Request::take_stale_mark() {
  const pid_t thread = fuse_req_ctx(raw_)->pid;
  return std::erase(shared.told_stale, thread) > 0 || thread == 0;
}

void Request::yield_to_signals() {
  set_wait(Wait::lock);
  fuse_req_interrupt_func(
      raw_, [](fuse_req_t, void* wait) { static_cast<client::Interruption*>(wait)->request(); },
      interruption());
}

client::OpenFilePtr Request::file(const fuse_file_info& info) const {
  const client::OpenFilePtr& file = shared.ledger.files.at(info.fh);
  file->note_open_complete();
  return file;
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
  const struct stat status = to_stat(files(), *node);
  shared.ledger.note_attributes(*node);
  fuse_reply_attr(finish(), &status, in_seconds(client::FileSystem::attributes_valid_for(*node)));
}

void Request::expire_attributes() const {
  constexpr off_t kNoPages = -1;
  fuse_lowlevel_notify_inval_inode(shared.session, node->id, kNoPages, 0);
}

fuse_entry_param Request::entry(std::string_view name, const Node& named) const {
  return {.ino = named.id,
          .attr = to_stat(files(), named),
          .attr_timeout = in_seconds(client::FileSystem::attributes_valid_for(named)),
          .entry_timeout = in_seconds(files().share_name(*node, name))};
}

void Request::reply_missing(std::string_view name) {
  const fuse_entry_param nothing{.entry_timeout = in_seconds(files().share_name(*node, name))};
  fuse_reply_entry(finish(), &nothing);
}

void Request::reply_entry(std::string_view name, const client::Outcome<NodePtr>& found) {
  if (!found) {
    reply_status(found);
    return;
  }
  const fuse_entry_param described = entry(name, **found);
  if (fuse_reply_entry(finish(), &described) == 0) {
    shared.ledger.lend(*found);
  }
}

}  // namespace rpcrdma::mount
