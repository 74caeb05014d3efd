#include "admin/process/credentials.hpp"

#include <unistd.h>

#include <algorithm>

namespace rpcrdma::control {

Credentials own_credentials() {
  Credentials user{.uid = ::geteuid(), .gid = ::getegid()};
  user.groups.resize(static_cast<std::size_t>(std::max(::getgroups(0, nullptr), 0)));
  const int count = ::getgroups(static_cast<int>(user.groups.size()), user.groups.data());
  user.groups.resize(std::min(user.groups.size(), static_cast<std::size_t>(std::max(count, 0))));
  return user;
}

}  // namespace rpcrdma::control
