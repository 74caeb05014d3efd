// Reading and changing what is known about a file.

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <array>

#include "server/vfs/identity.hpp"
#include "server/vfs/store_state.hpp"

namespace rpcrdma::storage {
namespace {

constexpr std::uint32_t kKeepId = 0xffffffff;

timespec to_timespec(const TimeChange& change) {
  if (change.to == TimeChange::To::given) {
    return {change.given.seconds, change.given.nanoseconds};
  }
  return {0, change.to == TimeChange::To::now ? UTIME_NOW : UTIME_OMIT};
}

bool is_valid(const TimeChange& change) {
  return change.to != TimeChange::To::given || change.given.nanoseconds < 1000000000;
}

Outcome<void> change_size(const Target& target, const Node& file, std::uint64_t size) {
  if (size > kMaxOffset) {
    return Errno{EFBIG};
  }
  const auto opened = target.volume.open_for(target.who, file, O_WRONLY, target.opened);
  if (!opened) {
    return opened.error();
  }
  return act_as(target.who,
                [&] { return checked(::ftruncate(opened->get(), static_cast<off_t>(size))); });
}

Outcome<void> change_times(const Node& file, const AttributeChanges& changes) {
  // Truncating has set the modification time, and setting it alone would need the file's owner.
  const bool modified_is_right = changes.modified.to == TimeChange::To::keep ||
                                 (changes.size && changes.modified.to == TimeChange::To::now);
  if (changes.accessed.to == TimeChange::To::keep && modified_is_right) {
    return {};
  }
  const std::array times{to_timespec(changes.accessed), to_timespec(changes.modified)};
  return checked(::utimensat(AT_FDCWD, file.magic_path().c_str(), times.data(), 0));
}

}  // namespace

Outcome<void> apply_changes(const Target& target, const Node& file,
                            const AttributeChanges& changes) {
  if (!is_valid(changes.accessed) || !is_valid(changes.modified)) {
    return Errno{EINVAL};
  }
  // In this order, since a new size or owner clears set-id bits and a new size sets the time.
  if (changes.size) {
    if (const auto resized = change_size(target, file, *changes.size); !resized) {
      return resized;
    }
  }
  return act_as(target.who, [&]() -> Outcome<void> {
    if ((changes.uid || changes.gid) &&
        ::fchownat(file.fd(), "", changes.uid.value_or(kKeepId), changes.gid.value_or(kKeepId),
                   AT_EMPTY_PATH) != 0) {
      return last_errno();
    }
    if (changes.mode && file.attributes.type != FileType::symlink) {
      const std::shared_lock no_lending(target.volume.mode_mutex());
      if (::chmod(file.magic_path().c_str(), *changes.mode & 07777) != 0) {
        return last_errno();
      }
    }
    return change_times(file, changes);
  });
}

Outcome<Attributes> FileStore::attributes(const Caller& caller, HandleView file) {
  auto target = state_->reach(caller, file, Intent::look);
  if (!target) {
    return target.error();
  }
  const Attributes attributes = target->volume.current(target->node);
  if (!target->branch) {
    target->volume.hot_files().keep(target->id, std::move(target->node));
  }
  return attributes;
}

std::optional<Attributes> FileStore::attributes_at_once(const Caller& caller, HandleView file) {
  return state_->glance(caller, file, [](Volume& volume, const Credentials&, const FileId& id) {
    const std::optional<Attributes> attributes = volume.hot_files().attributes(id);
    return attributes ? std::optional(volume.seen(*attributes)) : std::nullopt;
  });
}

Outcome<Permissions> FileStore::permissions(const Caller& caller, HandleView file) {
  auto target = state_->reach(caller, file, Intent::look);
  if (!target) {
    return target.error();
  }
  const Node& node = target->node;
  return act_as(target->who, [&]() -> Outcome<Permissions> {
    return Permissions{.attributes = target->volume.seen(node),
                       .read = node.permits(R_OK),
                       .write = target->options.writable && node.permits(W_OK),
                       .execute = node.permits(X_OK)};
  });
}

Outcome<FileSystemFacts> FileStore::file_system(const Caller& caller, HandleView file) {
  const auto target = state_->reach(caller, file, Intent::look);
  if (!target) {
    return target.error();
  }
  struct statvfs facts{};
  if (::fstatvfs(target->node.fd(), &facts) != 0) {
    return last_errno();
  }
  const long max_links = ::fpathconf(target->node.fd(), _PC_LINK_MAX);
  const auto probe = target->volume.root().xattr("user.rpcrdma");
  return FileSystemFacts{
      .attributes = target->volume.seen(target->node),
      .total_bytes = std::uint64_t{facts.f_blocks} * facts.f_frsize,
      .free_bytes = std::uint64_t{facts.f_bfree} * facts.f_frsize,
      .available_bytes = std::uint64_t{facts.f_bavail} * facts.f_frsize,
      .total_files = facts.f_files,
      .free_files = facts.f_ffree,
      .max_name_size = static_cast<std::uint32_t>(std::min(facts.f_namemax, kMaxNameSize)),
      .max_links = static_cast<std::uint32_t>(std::clamp(max_links, 1L, 0x7fffffffL)),
      .block_size = static_cast<std::uint32_t>(facts.f_frsize),
      .has_xattrs = probe || probe.error().number != EOPNOTSUPP,
      .max_file_size = target->volume.max_file_size(),
      .time_delta = target->volume.time_delta()};
}

Outcome<Transition> FileStore::change_attributes(const Caller& caller, HandleView file,
                                                 const AttributeChanges& changes,
                                                 std::optional<Timestamp> guard) {
  auto target = state_->reach(caller, file, Intent::change);
  if (!target) {
    return target.error();
  }
  Volume& volume = target->volume;
  std::unique_lock changing(volume.change_mutex(target->node));
  const Attributes before = volume.current(target->node);
  if (guard && *guard != before.changed) {
    return kGuardMismatch;
  }
  const Outcome<void> applied = apply_changes(*target, target->node, changes);
  const Attributes after = volume.changed(target->node);  // A part may have been applied.
  if (!applied) {
    return volume.noted(applied.error());
  }
  changing.unlock();
  if (const auto settled = target->settle(target->node); !settled) {
    return settled.error();
  }
  return Transition{before, after};
}

}  // namespace rpcrdma::storage
