#include "server/exports/access/name_service.hpp"

#include <grp.h>
#include <netdb.h>
#include <pwd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <mutex>

namespace rpcrdma::storage {
namespace {

constexpr std::size_t kMaxAccountSize = std::size_t{64} << 10;

bool is_no_such_name(int status) {
  return status == EAI_NONAME || status == EAI_NODATA || status == EAI_ADDRFAMILY;
}

class SystemNameService final : public NameService {
 public:
  std::optional<std::vector<Address>> addresses_of(const std::string& host) override {
    const addrinfo hints{.ai_socktype = SOCK_STREAM};
    addrinfo* first = nullptr;
    std::vector<Address> addresses;
    if (const int status = ::getaddrinfo(host.c_str(), nullptr, &hints, &first); status != 0) {
      return is_no_such_name(status) ? std::optional(addresses) : std::nullopt;
    }
    const std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)> owner(first, ::freeaddrinfo);
    for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
      if (const auto address = Address::from_sockaddr(*entry->ai_addr)) {
        addresses.push_back(*address);
      }
    }
    return addresses;
  }

  std::optional<std::string> claimed_name_of(const Address& address) override {
    sockaddr_storage storage{};
    const socklen_t length = address.to_sockaddr(storage);
    std::array<char, NI_MAXHOST> name{};
    const int status = ::getnameinfo(reinterpret_cast<const sockaddr*>(&storage), length,
                                     name.data(), name.size(), nullptr, 0, NI_NAMEREQD);
    if (status != 0) {
      return is_no_such_name(status) ? std::optional(std::string()) : std::nullopt;
    }
    return name.data();
  }

  std::optional<bool> in_netgroup(const std::string& netgroup, const std::string& host) override {
    if (::innetgr(netgroup.c_str(), host.c_str(), nullptr, nullptr) == 1) {
      return true;
    }
    // innetgr also returns 0 when it fails. So a negative answer counts only if the netgroup can be
    // read, and innetgr then gives the same answer again.
    {
      static std::mutex one_reader;
      const std::lock_guard lock(one_reader);
      const bool readable = ::setnetgrent(netgroup.c_str()) == 1;
      ::endnetgrent();
      if (!readable) {
        return std::nullopt;
      }
    }
    return ::innetgr(netgroup.c_str(), host.c_str(), nullptr, nullptr) == 1;
  }

  std::optional<std::vector<std::uint32_t>> groups_of(std::uint32_t uid) override {
    std::vector<char> strings(kMaxAccountSize);
    passwd account{};
    passwd* found = nullptr;
    const int status = ::getpwuid_r(uid, &account, strings.data(), strings.size(), &found);
    if (found == nullptr) {
      return status == 0 || status == ENOENT ? std::optional(std::vector<std::uint32_t>())
                                             : std::nullopt;
    }
    std::vector<std::uint32_t> groups(NGROUPS_MAX);
    int count = NGROUPS_MAX;
    if (::getgrouplist(account.pw_name, account.pw_gid, groups.data(), &count) < 0) {
      return groups;  // As many as the kernel takes.
    }
    return std::vector(groups.begin(), groups.begin() + count);
  }
};

}  // namespace

std::shared_ptr<NameService> system_name_service() { return std::make_shared<SystemNameService>(); }

}  // namespace rpcrdma::storage
