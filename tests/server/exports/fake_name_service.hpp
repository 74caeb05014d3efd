#pragma once

#include <algorithm>
#include <condition_variable>
#include <map>
#include <mutex>

#include "server/exports/access/name_service.hpp"

namespace rpcrdma::storage {

/// A name service that a test fills in, breaks and holds up. Fill it in while nothing asks.
class FakeNameService final : public NameService {
 public:
  std::multimap<std::string, std::string> addresses;  ///< By name.
  std::map<std::string, std::string> claims;          ///< By address.
  std::map<std::string, std::vector<std::string>> netgroups;
  std::map<std::uint32_t, std::vector<std::uint32_t>> groups;

  enum class Health : std::uint8_t { up, down, stuck };

  void add_host(const std::string& name, const std::string& address) {
    addresses.emplace(name, address);
    claims.emplace(address, name);
  }

  void set(Health health) {
    const std::lock_guard lock(mutex_);
    health_ = health;
    changed_.notify_all();
  }

  std::size_t queries() {
    const std::lock_guard lock(mutex_);
    return queries_;
  }

  std::optional<std::vector<Address>> addresses_of(const std::string& host) override {
    if (!answers()) {
      return std::nullopt;
    }
    std::vector<Address> found;
    for (auto [at, end] = addresses.equal_range(host); at != end; ++at) {
      found.push_back(*Address::parse(at->second, 0));
    }
    return found;
  }

  std::optional<std::string> claimed_name_of(const Address& address) override {
    if (!answers()) {
      return std::nullopt;
    }
    return claims.contains(address.host()) ? claims.at(address.host()) : "";
  }

  std::optional<bool> in_netgroup(const std::string& netgroup, const std::string& host) override {
    if (!answers() || !netgroups.contains(netgroup)) {
      return std::nullopt;
    }
    return std::ranges::count(netgroups.at(netgroup), host) > 0;
  }

  std::optional<std::vector<std::uint32_t>> groups_of(std::uint32_t uid) override {
    if (!answers()) {
      return std::nullopt;
    }
    return groups.contains(uid) ? groups.at(uid) : std::vector<std::uint32_t>();
  }

 private:
  bool answers() {
    std::unique_lock lock(mutex_);
    ++queries_;
    changed_.wait(lock, [this] { return health_ != Health::stuck; });
    return health_ == Health::up;
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  Health health_ = Health::up;
  std::size_t queries_ = 0;
};

}  // namespace rpcrdma::storage
