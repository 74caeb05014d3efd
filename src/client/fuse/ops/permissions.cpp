#include "client/fuse/ops/permissions.hpp"

#include <algorithm>
#include <fstream>

namespace rpcrdma::mount {

client::Rights rights_by_mode(const client::Attributes& file, const Credentials& user) {
  const bool is_member = user.gid == file.gid || std::ranges::count(user.groups, file.gid) > 0;
  const int shift = user.uid == file.uid ? 6 : is_member ? 3 : 0;
  return static_cast<client::Rights>(file.mode >> shift & S_IRWXO);
}

/// The server may take root for another user, so root's own files are no exception.
bool groups_may_matter(const client::Inode& inode, uid_t user) {
  const client::Attributes& file = inode.cache.get();
  const client::KnownAcls* const known = inode.cache.acls();
  const bool tells_groups_apart = (file.mode >> 3 & S_IRWXO) != (file.mode & S_IRWXO) ||
                                  (known != nullptr && known->has_access_acl);
  return (file.mode & S_ISGID) != 0 || (tells_groups_apart && (user == 0 || user != file.uid));
}

std::vector<std::uint32_t> groups_that_add_rights(const client::Inode& inode) {
  using nfs::AclTag;
  const client::Attributes& file = inode.cache.get();
  const mode_t of_others = file.mode & S_IRWXO;
  const mode_t mask = file.mode >> 3 & S_IRWXO;
  const client::KnownAcls* const known = inode.cache.acls();
  const bool has_acl = known != nullptr && known->has_access_acl && known->lists;
  std::vector<std::uint32_t> groups;
  for (const nfs::AclEntry& entry : has_acl ? known->lists->access : nfs::acl_of_mode(file.mode)) {
    const mode_t rights = entry.perm & mask;
    if ((entry.tag == AclTag::group_obj || entry.tag == AclTag::group) && rights != of_others &&
        (rights & of_others) == of_others) {
      groups.push_back(entry.tag == AclTag::group ? entry.id : file.gid);
    }
  }
  return groups;
}

bool is_untrusted_in_sticky_directory(const client::Attributes& directory,
                                      const client::Attributes& file, uid_t user) {
  constexpr mode_t kSharedAndSticky = S_ISVTX | S_IWOTH;
  return (directory.mode & kSharedAndSticky) == kSharedAndSticky && file.uid != user &&
         file.uid != directory.uid;
}

bool is_protected(mode_t type) {
  const char* const setting = S_ISLNK(type)    ? "/proc/sys/fs/protected_symlinks"
                              : S_ISFIFO(type) ? "/proc/sys/fs/protected_fifos"
                                               : "/proc/sys/fs/protected_regular";
  int level = 1;  // Every distribution's default. On some, only root may read the sysctl.
  std::ifstream(setting) >> level;
  return level > 0 && (S_ISLNK(type) || S_ISFIFO(type) || S_ISREG(type));
}

}  // namespace rpcrdma::mount
