#pragma once

#include <sys/types.h>

#include <array>
#include <chrono>
#include <cstdint>
#include <optional>
#include <vector>

#include "rpcrdma/scheduler.hpp"

namespace rpcrdma::mount {

/// The supplementary groups of the threads that made the latest requests. FUSE does not send them,
/// and reading them from /proc takes longer than the rest of most requests.
///
/// Nothing tells us of setgroups(2), so a request that the groups could decide must read them anew.
class GroupCache {
 public:
  static constexpr Duration kLifetime = std::chrono::seconds(1);

  struct Requester {
    bool operator==(const Requester&) const = default;

    pid_t thread = 0;
    uid_t uid = 0;
    gid_t gid = 0;
  };
  using Groups = std::optional<std::vector<std::uint32_t>>;

  /// As read_groups().
  const Groups& read(const Requester& requester, TimePoint now);

  /// The same, but the answer may be as old as kLifetime.
  const Groups& recent(const Requester& requester, TimePoint now);

 private:
  struct Entry {
    Requester requester;
    Groups groups;
    TimePoint expires;
  };

  Entry& entry_of(pid_t thread) {
    return entries_.at(static_cast<std::size_t>(thread) % entries_.size());
  }

  std::array<Entry, 256> entries_;
};

}  // namespace rpcrdma::mount
