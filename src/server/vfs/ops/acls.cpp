// POSIX ACLs, which Linux offers as two extended attributes. The kernel validates and enforces
// them.

#include <sys/xattr.h>

#include "server/vfs/identity.hpp"
#include "server/vfs/store_state.hpp"

namespace rpcrdma::storage {
namespace {

Outcome<void> write_acl(const Node& file, const char* name, Acl acl) {
  if (acl.empty()) {
    const auto removed = checked(::removexattr(file.magic_path().c_str(), name));
    return removed || removed.error().number == ENODATA ? Outcome<void>() : removed;
  }
  nfs::sort_acl(acl);
  const std::string bytes = nfs::acl_to_xattr(acl);
  return checked(::setxattr(file.magic_path().c_str(), name, bytes.data(), bytes.size(), 0));
}

/// The default ACL goes first because it can be put back exactly. An access ACL changes the mode.
Outcome<void> write_acls(const Node& file, const AclChanges& changes) {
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
      changes.access ? write_acl(file, kAccessAclName, *changes.access) : Outcome<void>();
  if (!written && old_defaults) {
    (void)write_acl(file, kDefaultAclName, *old_defaults);
  }
  return written;
}

}  // namespace

Outcome<Acl> read_acl(const Node& file, const char* name) {
  const auto bytes = file.xattr(name);
  if (!bytes) {
    const int number = bytes.error().number;
    return number == ENODATA || number == EOPNOTSUPP ? Outcome<Acl>(Acl{}) : bytes.error();
  }
  std::optional<Acl> acl = bytes->empty() ? Acl() : nfs::acl_from_xattr(*bytes);
  if (!acl) {
    return Errno{EIO};
  }
  return std::move(*acl);
}

Outcome<IdMapping> FileStore::id_mapping(const Caller& caller, HandleView file) {
  if (is_pseudo(file)) {
    return state_->exports.id_mapping(caller.peer, "/");
  }
  const auto target = state_->reach(caller.host(), file, Intent::look);
  if (!target) {
    return target.error();
  }
  const IdMapping own = state_->exports.id_mapping(target->options);
  return state_->exports.id_mapping(caller.peer, target->volume.entry().path, own);
}

Outcome<FileAcls> FileStore::acls(const Caller& caller, HandleView file) {
  auto target = state_->reach(caller, file, Intent::look);
  if (!target || !target->options.acl) {
    return target ? Errno{EOPNOTSUPP} : target.error();
  }
  // Like the mode, an ACL is open to anyone who can reach the file.
  Node& node = target->node;
  const Attributes attributes = target->volume.current(node);
  auto access = read_acl(node, kAccessAclName);
  auto defaults = node.is_directory() ? read_acl(node, kDefaultAclName) : Acl{};
  if (!access || !defaults) {
    return access ? defaults.error() : access.error();
  }
  return FileAcls{attributes,
                  access->empty() ? nfs::acl_of_mode(attributes.mode) : std::move(*access),
                  std::move(*defaults)};
}

Outcome<Attributes> FileStore::change_acls(const Caller& caller, HandleView file,
                                           const AclChanges& changes) {
  auto target = state_->reach(caller, file, Intent::change);
  if (!target || !target->options.acl) {
    return target ? Errno{EOPNOTSUPP} : target.error();
  }
  Volume& volume = target->volume;
  const auto written = act_as(target->who, [&] {
    const std::lock_guard changing(volume.change_mutex(target->node));
    const std::shared_lock no_lending(volume.mode_mutex());
    return write_acls(target->node, changes);
  });
  if (const auto settled = written ? target->settle(target->node) : written; !settled) {
    return settled.error();
  }
  const std::lock_guard changing(volume.change_mutex(target->node));
  return volume.changed(target->node);
}

}  // namespace rpcrdma::storage
