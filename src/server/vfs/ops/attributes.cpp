// Getting and setting attributes, access checks, and file system statistics.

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

ErrnoOr<void> change_size(const VerifiedHandle& target, const Inode& file, std::uint64_t size) {
  if (size > kMaxOffset) {
    return Errno{EFBIG};
  }
  const auto truncate = [&](const UniqueFd& opened) {
    return act_as(target.who,
                  [&] { return checked(::ftruncate(opened.get(), static_cast<off_t>(size))); });
  };
  if (target.pass.has_write_lease()) {
    const auto leased = target.open_cached(O_WRONLY);
    return leased ? truncate(**leased) : leased.error();
  }
  const auto opened = target.exp.open_for(target.who, file, O_WRONLY, target.opened);
  return opened ? truncate(*opened) : opened.error();
}

bool changes_times(const AttributeChanges& changes) {
  // Truncating has set the modification time, and setting it alone would need the file's owner.
  const bool modified_is_right = changes.mtime.to == TimeChange::To::keep ||
                                 (changes.size && changes.mtime.to == TimeChange::To::now);
  return changes.atime.to != TimeChange::To::keep || !modified_is_right;
}

ErrnoOr<void> change_times(const Inode& file, const AttributeChanges& changes) {
  if (!changes_times(changes)) {
    return {};
  }
  const std::array times{to_timespec(changes.atime), to_timespec(changes.mtime)};
  return checked(::utimensat(AT_FDCWD, file.proc_path().c_str(), times.data(), 0));
}

}  // namespace

ErrnoOr<void> apply_changes(const VerifiedHandle& target, const Inode& file,
                            const AttributeChanges& changes) {
  if (!is_valid(changes.atime) || !is_valid(changes.mtime)) {
    return Errno{EINVAL};
  }
  // In this order, since a new size or owner clears set-id bits and a new size sets the time.
  if (changes.size) {
    if (const auto resized = change_size(target, file, *changes.size); !resized) {
      return resized;
    }
  }
  if (!changes.uid && !changes.gid && !changes.mode && !changes_times(changes)) {
    return {};
  }
  return target.as_caller([&]() -> ErrnoOr<void> {
    if ((changes.uid || changes.gid) &&
        ::fchownat(file.fd(), "", changes.uid.value_or(kKeepId), changes.gid.value_or(kKeepId),
                   AT_EMPTY_PATH) != 0) {
      return last_errno();
    }
    if (changes.mode && file.attributes.type != FileType::symlink) {
      const std::shared_lock mode_lock(target.exp.mode_mutex());
      if (::chmod(file.proc_path().c_str(), *changes.mode & 07777) != 0) {
        return last_errno();
      }
    }
    return change_times(file, changes);
  });
}

ErrnoOr<FileStat> FileStore::attributes(const NfsCaller& caller, HandleView file) {
  auto target = state_->verify_as_anyone(caller, file, Intent::read);
  if (!target) {
    return target.error();
  }
  // These attributes are fresh, but a server without privilege may have changed the mode briefly.
  return can_act_as_others() ? target->exp.seen(target->inode) : target->exp.current(target->inode);
}

std::optional<FileStat> FileStore::attributes_nowait(const NfsCaller& caller, HandleView file) {
  return state_->verify_handle_nowait(
      caller, file, [](Export&, const Credentials&, FileCache::NowaitFile&, const FileStat& now) {
        return std::optional(now);
      });
}

ErrnoOr<Permissions> FileStore::permissions(const NfsCaller& caller, HandleView file) {
  auto target = state_->verify_as_anyone(caller, file, Intent::read);
  if (!target) {
    return target.error();
  }
  const Inode& inode = target->inode;
  return target->as_caller([&]() -> ErrnoOr<Permissions> {
    return Permissions{.attributes = target->exp.seen(inode),
                       .read = inode.permits(R_OK),
                       .write = target->options.writable && inode.permits(W_OK),
                       .execute = inode.permits(X_OK)};
  });
}

ErrnoOr<FileSystemInfo> FileStore::file_system_info(const NfsCaller& caller, HandleView file) {
  const auto target = state_->verify_handle(caller, file, Intent::read);
  if (!target) {
    return target.error();
  }
  struct statvfs facts{};
  if (::fstatvfs(target->inode.fd(), &facts) != 0) {
    return last_errno();
  }
  const long max_links = ::fpathconf(target->inode.fd(), _PC_LINK_MAX);
  const auto probe = target->exp.root().xattr("user.rpcrdma");
  return FileSystemInfo{
      .attributes = target->exp.seen(target->inode),
      .total_bytes = std::uint64_t{facts.f_blocks} * facts.f_frsize,
      .free_bytes = std::uint64_t{facts.f_bfree} * facts.f_frsize,
      .available_bytes = std::uint64_t{facts.f_bavail} * facts.f_frsize,
      .total_files = facts.f_files,
      .free_files = facts.f_ffree,
      .max_name_size = static_cast<std::uint32_t>(std::min(facts.f_namemax, kMaxNameSize)),
      .max_links = static_cast<std::uint32_t>(std::clamp(max_links, 1L, 0x7fffffffL)),
      .block_size = static_cast<std::uint32_t>(facts.f_frsize),
      .has_xattrs = probe || probe.error().number != EOPNOTSUPP,
      .max_file_size = target->exp.max_file_size(),
      .time_delta = target->exp.time_delta()};
}

ErrnoOr<Wcc> FileStore::change_attributes(const NfsCaller& caller, HandleView file,
                                          const AttributeChanges& changes,
                                          std::optional<Timestamp> guard) {
  auto target = state_->verify_as_anyone(caller, file, Intent::modify,
                                         changes.size ? Use::resize : Use::set_attributes);
  if (!target) {
    return target.error();
  }
  Export& exp = target->exp;
  auto changing = exp.change_lock(target->inode);
  const FileStat before = exp.current(target->inode);
  if (guard && *guard != before.ctime) {
    return kGuardMismatch;
  }
  const ErrnoOr<void> applied = apply_changes(*target, target->inode, changes);
  const FileStat after = exp.changed(target->inode);  // A part may have been applied.
  if (!applied) {
    return exp.record_error(applied.error());
  }
  changing.unlock();
  target->pass.end_change();
  if (const auto committed = target->commit_metadata(); !committed) {
    return committed.error();
  }
  return Wcc{before, after};
}

}  // namespace rpcrdma::storage
