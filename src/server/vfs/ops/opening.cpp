// Opening files for clients that keep opens and locks.

#include <fcntl.h>

#include "server/vfs/store_state.hpp"

namespace rpcrdma::storage {
namespace {

ErrnoOr<void> check_open_permission(const VerifiedHandle& target, Access access,
                                    PermissionCheck permission_check) {
  const Inode& file = target.inode;
  if (permission_check == PermissionCheck::none ||
      (permission_check == PermissionCheck::owner_override &&
       file.attributes.uid == acting_uid(target.who))) {
    return {};
  }
  return target.as_caller([&]() -> ErrnoOr<void> {
    // A client cannot run a program without reading it.
    if (includes(access, Access::read) && !file.permits(R_OK) && !file.permits(X_OK)) {
      return last_errno();
    }
    if (includes(access, Access::write) && !file.permits(W_OK)) {
      return last_errno();
    }
    return {};
  });
}

ErrnoOr<VerifiedHandle> verify_regular_file(FileStore::State& state, const NfsCaller& caller,
                                            HandleView file, Intent intent) {
  auto target = state.verify_as_anyone(caller, file, intent);
  if (target && target->inode.attributes.type != FileType::regular) {
    const bool is_link = target->inode.attributes.type == FileType::symlink;
    return Errno{target->inode.is_directory() ? EISDIR : (is_link ? ELOOP : EINVAL)};
  }
  return target;
}

}  // namespace

ErrnoOr<OpenedFile> FileStore::open_file(const NfsCaller& caller, HandleView file, Access access,
                                         PermissionCheck permission_check, Use use) {
  auto target = verify_regular_file(
      *state_, caller, file, includes(access, Access::write) ? Intent::modify : Intent::read);
  if (!target) {
    return target.error();
  }
  if (const auto allowed = check_open_permission(*target, access, permission_check); !allowed) {
    return allowed.error();
  }
  if (const auto passed = state_->pass_leases(caller, *target, use); !passed) {
    return passed.error();
  }
  return OpenedFile{target->exp.seen(target->inode), target->hold(), std::move(target->pass),
                    target->may_be_leased()};
}

ErrnoOr<LockableFile> FileStore::open_for_locks(const NfsCaller& caller, HandleView file,
                                                Access access) {
  const bool writes = includes(access, Access::write);
  auto target = verify_regular_file(*state_, caller, file, Intent::read);
  const auto passed =
      target ? state_->pass_leases(caller, *target, writes ? Use::lock_exclusively : Use::read)
             : target.error();
  if (!passed) {
    return passed.error();
  }
  auto opened = target->pass.has_write_lease()
                    ? target->pass.duplicate()
                    : target->exp.open_despite_mode(target->inode, writes ? O_RDWR : O_RDONLY);
  if (!opened) {
    return opened.error();
  }
  return LockableFile(std::move(*opened));
}

}  // namespace rpcrdma::storage
