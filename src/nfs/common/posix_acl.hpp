#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace rpcrdma::nfs {

/// ACL_USER_OBJ and the other tags, in the order that an ACL has them. Linux and NFSACL both use
/// these numbers.
enum class AclTag : std::uint8_t {
  user_obj = 0x01,
  user = 0x02,
  group_obj = 0x04,
  group = 0x08,
  mask = 0x10,
  other = 0x20
};

/// One entry of a POSIX ACL.
struct AclEntry {
  AclTag tag = AclTag::other;
  std::uint8_t perm = 0;  ///< As in a mode: read 4, write 2, execute 1.
  std::uint32_t id = 0;   ///< For `user` and `group`, and otherwise zero.

  bool operator==(const AclEntry&) const = default;
};

using Acl = std::vector<AclEntry>;

inline constexpr std::size_t kMaxAclEntries = 1024;

enum class AclKind : std::uint8_t { access, defaults };

struct Acls {
  Acl& of(AclKind kind) { return kind == AclKind::access ? access : defaults; }
  const Acl& of(AclKind kind) const { return kind == AclKind::access ? access : defaults; }

  Acl access;    ///< Empty if the file has only a mode.
  Acl defaults;  ///< What new files in a directory inherit. May be empty.
};

/// Nothing if the tag or the permissions are invalid.
std::optional<AclEntry> make_acl_entry(std::uint32_t tag, std::uint32_t perm, std::uint32_t id);

/// By tag and then by id, as the kernel requires.
void sort_acl(Acl& acl);

/// The three entries that a mode stands for.
Acl acl_of_mode(mode_t mode);

/// Whether the ACL has no entries beyond those that a mode stands for.
bool is_only_a_mode(const Acl& acl);

/// The permissions that go with the ACL. Of a default ACL, the most that a new file may have.
mode_t mode_of_acl(const Acl& acl);

/// As the value of `system.posix_acl_access` or `system.posix_acl_default`.
std::string acl_to_xattr(const Acl& acl);
std::optional<Acl> acl_from_xattr(std::span<const char> value);

}  // namespace rpcrdma::nfs
