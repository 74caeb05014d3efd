// POSIX ACLs, which Linux offers as two extended attributes. The kernel validates and enforces
// them.

#include <endian.h>
#include <linux/posix_acl_xattr.h>
#include <sys/xattr.h>

#include <algorithm>
#include <cstring>

#include "server/vfs/identity.hpp"
#include "server/vfs/store_state.hpp"

namespace rpcrdma::storage {
namespace {

using Whom = AclEntry::Whom;

Acl acl_of_mode(std::uint32_t mode) {
  return {{Whom::owner, 0, mode >> 6 & 7},
          {Whom::owning_group, 0, mode >> 3 & 7},
          {Whom::others, 0, mode & 7}};
}

Outcome<void> write_acl(const Node& file, const char* name, Acl acl) {
  if (acl.empty()) {
    const auto removed = checked(::removexattr(file.magic_path().c_str(), name));
    return removed || removed.error().number == ENODATA ? Outcome<void>() : removed;
  }
  std::ranges::sort(acl, {}, [](const AclEntry& entry) { return std::pair(entry.whom, entry.id); });
  std::string bytes;
  const auto append = [&](const auto& part) {
    bytes.append(reinterpret_cast<const char*>(&part), sizeof part);
  };
  append(posix_acl_xattr_header{htole32(POSIX_ACL_XATTR_VERSION)});
  for (const AclEntry& entry : acl) {
    append(posix_acl_xattr_entry{htole16(static_cast<std::uint16_t>(entry.whom)),
                                 htole16(static_cast<std::uint16_t>(entry.rights)),
                                 htole32(entry.id)});
  }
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
  Acl acl;
  posix_acl_xattr_entry stored{};
  for (std::size_t at = sizeof(posix_acl_xattr_header); at + sizeof stored <= bytes->size();
       at += sizeof stored) {
    std::memcpy(&stored, &(*bytes)[at], sizeof stored);
    const auto whom = static_cast<Whom>(le16toh(stored.e_tag));
    const bool named = whom == Whom::user || whom == Whom::group;
    acl.push_back({whom, named ? le32toh(stored.e_id) : 0, le16toh(stored.e_perm)});
  }
  return acl;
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
  return FileAcls{attributes, access->empty() ? acl_of_mode(attributes.mode) : std::move(*access),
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
