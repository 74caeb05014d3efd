#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace rpcrdma {

/// What a server's NFSv4 clients hold, for `status`. Names are as clients gave them: any bytes.
struct StateReport {
  /// Each list is cut at kMaxListed entries, and each name at kMaxName bytes.
  static constexpr std::size_t kMaxListed = 1000;
  static constexpr std::size_t kMaxName = 128;

  struct Client {
    std::uint64_t id = 0;
    std::string name;
    std::string host;
    std::uint32_t minor_version = 0;  ///< 0 while it has no session.
    std::size_t sessions = 0;
    std::size_t opens = 0;
    std::size_t locks = 0;
    std::size_t delegations = 0;
    bool has_backchannel = false;
    std::chrono::milliseconds lease_left{};  ///< Zero once it has run out.
  };

  struct File {
    std::uint64_t client = 0;
    std::uint64_t inode = 0;
    std::string name;  ///< A name that the file was opened by. May be empty.
  };

  struct Open {
    File file;
    std::uint32_t access = 0;  ///< Read 1, write 2.
    std::uint32_t deny = 0;
  };

  struct Lock {
    File file;
    bool exclusive = false;
    std::uint64_t first = 0;
    std::optional<std::uint64_t> last;  ///< None means to the end.
  };

  /// Since the server started.
  struct DelegationCounts {
    std::uint64_t granted = 0;
    std::uint64_t recalled = 0;
    std::uint64_t revoked = 0;
  };

  std::chrono::seconds lease_time{};
  std::size_t awaited_clients = 0;  ///< The grace period lasts while any are awaited.
  std::chrono::milliseconds grace_left{};

  std::size_t client_count = 0;
  std::size_t open_count = 0;
  std::size_t lock_count = 0;
  std::size_t delegation_count = 0;  ///< With those that are revoked, until their clients know.
  std::size_t write_delegation_count = 0;
  DelegationCounts delegation_counts;
  std::vector<Client> clients;
  std::vector<Open> opens;
  std::vector<Lock> locks;
};

}  // namespace rpcrdma
