#include "server/filecache/directory_snapshots.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <unistd.h>

#include <algorithm>

#include "server/fh/resolver.hpp"
#include "server/vfs/bytes.hpp"

namespace rpcrdma::storage {
namespace {

/// A directory that keeps changing is read anew for at most this share of the time.
constexpr int kUsesPerRenewal = 10;

std::uint64_t cookie_of_name(std::string_view name) {
  return is_dot_or_dot_dot(name) ? name.size() : digest(name) >> 2 | 1ULL << 62;
}

}  // namespace

bool has_unstable_offsets(const Inode& root) {
  const std::uint32_t type = file_system_type(root);
  return type == OVERLAYFS_SUPER_MAGIC || type == RAMFS_MAGIC || type == TMPFS_MAGIC;
}

ErrnoOr<DirectorySnapshots::SnapshotPtr> DirectorySnapshots::take(const Inode& directory) {
  const Clock::time_point began = Clock::now();
  Snapshot taken{directory.attributes.ino, directory.attributes.ctime};
  const auto whole = read_names(directory, 0, [&](ListedName entry) {
    taken.entries.push_back({cookie_of_name(entry.name), entry.ino, std::move(entry.name)});
    return true;
  });
  if (!whole) {
    return whole.error();
  }
  std::ranges::sort(taken.entries, {}, &Entry::cookie);
  taken.worth_renewing = began + kUsesPerRenewal * (Clock::now() - began);
  return std::make_shared<const Snapshot>(std::move(taken));
}

DirectorySnapshots::SnapshotPtr DirectorySnapshots::extract(std::uint64_t ino) {
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find(kept_, ino, &Snapshot::ino);
  SnapshotPtr snapshot = found != kept_.end() ? *found : nullptr;
  kept_.remove_if([ino](const SnapshotPtr& other) { return other->ino == ino; });
  return snapshot;
}

ErrnoOr<bool> DirectorySnapshots::read(const Inode& directory, std::uint64_t cookie,
                                       const Function<bool(ListedName)>& visit) {
  // Another caller may have made the snapshot, so check this caller's permission each time.
  if (const auto opened = directory.reopen(O_RDONLY | O_DIRECTORY); !opened) {
    return opened.error();
  }
  SnapshotPtr snapshot = extract(directory.attributes.ino);
  const auto is_outdated = [&] { return snapshot->ctime != directory.attributes.ctime; };
  if (cookie == 0 || !snapshot || (is_outdated() && Clock::now() >= snapshot->worth_renewing)) {
    auto taken = take(directory);
    if (!taken) {
      return taken.error();
    }
    snapshot = std::move(*taken);
  }
  const auto is_gone = [&](const Entry& entry) {
    return is_outdated() &&
           ::faccessat(directory.fd(), entry.name.c_str(), F_OK,
                       AT_SYMLINK_NOFOLLOW | AT_EACCESS) != 0 &&
           errno == ENOENT;
  };
  const std::vector<Entry>& entries = snapshot->entries;
  for (auto next = std::ranges::upper_bound(entries, cookie, {}, &Entry::cookie);
       next != entries.end(); ++next) {
    if (!is_gone(*next) && !visit({next->name, next->ino, next->cookie})) {
      const std::lock_guard lock(mutex_);
      kept_.push_front(snapshot);
      kept_.resize(std::min(kept_.size(), kCapacity));
      return false;
    }
  }
  return true;
}

}  // namespace rpcrdma::storage
