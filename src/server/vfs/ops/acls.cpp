// POSIX ACLs, which Linux offers as two extended attributes. The kernel validates and enforces
// them.

#include <sys/xattr.h>

#include "server/vfs/identity.hpp"
#include "server/vfs/store_state.hpp"

namespace rpcrdma::storage {
namespace {

ErrnoOr<void> write_acl(const Inode& file, const char* name, Acl acl) {
  if (acl.empty()) {
    const auto removed = checked(::removexattr(file.proc_path().c_str(), name));
    return removed || removed.error().number == ENODATA ? ErrnoOr<void>() : removed;
  }
  nfs::sort_acl(acl);
  const std::string bytes = nfs::acl_to_xattr(acl);
  return checked(::setxattr(file.proc_path().c_str(), name, bytes.data(), bytes.size(), 0));
}

/// The default ACL goes first because it can be put back exactly. An access ACL changes the mode.
ErrnoOr<void> write_acls(const Inode& file, const AclChanges& changes) {
  std::optional<Acl> old_defaults;
  if (changes.defaults && file.is_directory()) {
    auto old = read_acl(file, kDefaultAclName);
    const auto written = old ? write_acl(file, kDefaultAclName, *changes.defaults) : old.error();
    if (!written) {
      return written;
    }
    old_defaults = std::move(*old);
  } else if (changes.defaults && !changes.defaults->empty()) {
    return Errno{EACCES};
  }
  const auto written =
      changes.access ? write_acl(file, kAccessAclName, *changes.access) : ErrnoOr<void>();
  if (!written && old_defaults) {
    (void)write_acl(file, kDefaultAclName, *old_defaults);
  }
  return written;
}

}  // namespace

ErrnoOr<Acl> read_acl(const Inode& file, const char* name) {
  const auto bytes = file.xattr(name);
  if (!bytes) {
    const int number = bytes.error().number;
    return number == ENODATA || number == EOPNOTSUPP ? ErrnoOr<Acl>(Acl{}) : bytes.error();
  }
  std::optional<Acl> acl = bytes->empty() ? Acl() : nfs::acl_from_xattr(*bytes);
  if (!acl) {
    return Errno{EIO};
  }
  return std::move(*acl);
}

ErrnoOr<IdMapping> FileStore::id_mapping(const NfsCaller& caller, HandleView file) {
  if (is_pseudo(file)) {
    return state_->exports.id_mapping(caller.peer, "/");
  }
  const auto target = state_->verify_handle(caller.host(), file, Intent::read);
  if (!target) {
    return target.error();
  }
  const IdMapping own = state_->exports.id_mapping(target->options);
  return state_->exports.id_mapping(caller.peer, target->exp.entry().path, own);
}

ErrnoOr<FileAcls> FileStore::acls(const NfsCaller& caller, HandleView file) {
  auto target = state_->verify_handle(caller, file, Intent::read);
  if (!target || !target->options.acl) {
    return target ? Errno{EOPNOTSUPP} : target.error();
  }
  // Like the mode, an ACL is open to anyone who can reach the file.
  Inode& inode = target->inode;
  const FileStat attributes = target->exp.current(inode);
  auto access = read_acl(inode, kAccessAclName);
  auto defaults = inode.is_directory() ? read_acl(inode, kDefaultAclName) : Acl{};
  if (!access || !defaults) {
    return access ? defaults.error() : access.error();
  }
  return FileAcls{attributes,
                  access->empty() ? nfs::acl_of_mode(attributes.mode) : std::move(*access),
                  std::move(*defaults)};
}

ErrnoOr<FileStat> FileStore::change_acls(const NfsCaller& caller, HandleView file,
                                         const AclChanges& changes) {
  auto target = state_->verify_handle(caller, file, Intent::modify, Use::set_attributes);
  if (!target || !target->options.acl) {
    return target ? Errno{EOPNOTSUPP} : target.error();
  }
  Export& exp = target->exp;
  const auto written = act_as(target->who, [&] {
    const auto changing = exp.change_lock(target->inode);
    const std::shared_lock mode_lock(exp.mode_mutex());
    return write_acls(target->inode, changes);
  });
  if (const auto committed = written ? target->commit_metadata() : written; !committed) {
    return committed.error();
  }
  const auto changing = exp.change_lock(target->inode);
  return exp.changed(target->inode);
}

}  // namespace rpcrdma::storage
