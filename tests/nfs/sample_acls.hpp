#pragma once

#include <random>

#include "nfs/common/posix_acl.hpp"

namespace rpcrdma::nfs {

inline Acl acl_with_user(std::uint32_t uid, std::uint8_t rights) {
  return {{AclTag::user_obj, 7},
          {AclTag::user, rights, uid},
          {AclTag::group_obj, 5},
          {AclTag::mask, 7},
          {AclTag::other, 5}};
}

inline Acl random_acl(std::mt19937& random) {
  const auto rights = [&] { return static_cast<std::uint8_t>(random() % 8); };
  Acl acl{{AclTag::user_obj, rights()}};
  for (std::uint32_t id = 1; random() % 3 != 0; ++id) {
    acl.push_back({AclTag::user, rights(), id});
  }
  acl.push_back({AclTag::group_obj, rights()});
  acl.push_back({AclTag::group, rights(), static_cast<std::uint32_t>(random())});
  acl.push_back({AclTag::mask, rights()});
  acl.push_back({AclTag::other, rights()});
  return acl;
}

}  // namespace rpcrdma::nfs
