#include "server/exports/access/nss_cache.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "server/vfs/identity.hpp"

namespace rpcrdma::storage {

std::string NssQuery::to_string() const {
  switch (kind) {
    case Kind::name_of_client:
      return "the name of " + client.host();
    case Kind::client_is_host:
      return "the addresses of " + name;
    case Kind::client_in_netgroup:
      return fmt::format("whether {} is in @{}", client.host(), name);
    case Kind::groups_of_user:
      break;
  }
  return fmt::format("the groups of user {}", uid);
}

NssCache::CachedAnswer NssCache::lookup(const NssQuery& query) const {
  const auto lock = mutex_.read();
  const auto found = entries_.find(query);
  if (found == entries_.end()) {
    return {};
  }
  return {found->second.answer, std::chrono::steady_clock::now() < found->second.expires};
}

void NssCache::resolve_query(const NssQuery& query) {
  if (lookup(query).fresh) {
    return;
  }
  resume_own_identity();
  Entry entry{ask(query), std::chrono::steady_clock::now()};
  entry.expires += entry.answer ? kAnswerLifetime : kFailureLifetime;

  const std::lock_guard lock(mutex_);
  if (const auto [place, is_new] = entries_.insert_or_assign(query, std::move(entry)); is_new) {
    oldest_first_.push_back(place);
  }
  if (entries_.size() > kMaxAnswers) {
    entries_.erase(oldest_first_.front());
    oldest_first_.pop_front();
  }
}

void NssCache::expire_all() {
  const std::lock_guard lock(mutex_);
  for (auto& [query, entry] : entries_) {
    entry.expires = {};
  }
}

std::optional<NssAnswer> NssCache::ask(const NssQuery& query) {
  switch (query.kind) {
    case NssQuery::Kind::name_of_client:
      return confirmed_name(query.client);
    case NssQuery::Kind::client_is_host:
      return has_address(query.name, query.client);
    case NssQuery::Kind::client_in_netgroup:
      return in_netgroup(query.name, query.client);
    case NssQuery::Kind::groups_of_user:
      break;
  }
  return service_->groups_of(query.uid);
}

std::optional<bool> NssCache::has_address(const std::string& host, const Address& client) {
  const auto addresses = service_->addresses_of(host);
  if (!addresses) {
    return std::nullopt;
  }
  return std::ranges::any_of(*addresses, [&](const Address& address) {
    return std::ranges::equal(address.octets(), client.octets());
  });
}

std::optional<std::string> NssCache::confirmed_name(const Address& client) {
  auto name = service_->claimed_name_of(client);
  if (!name || name->empty()) {
    return name;
  }
  const auto confirmed = has_address(*name, client);
  if (!confirmed) {
    return std::nullopt;
  }
  return *confirmed ? *name : "";
}

/// A netgroup may list a host by its address, its full name or its short name.
std::optional<bool> NssCache::in_netgroup(const std::string& netgroup, const Address& client) {
  if (const auto listed = service_->in_netgroup(netgroup, client.host()); listed != false) {
    return listed;
  }
  const auto name = confirmed_name(client);
  if (!name || name->empty()) {
    return name ? std::optional(false) : std::nullopt;
  }
  const std::string short_name = name->substr(0, name->find('.'));
  if (const auto listed = service_->in_netgroup(netgroup, *name);
      listed != false || short_name == *name) {
    return listed;
  }
  // Anyone can have a host with that short name in a domain of their own, so the short name must
  // resolve to the client too.
  const auto listed = service_->in_netgroup(netgroup, short_name);
  return listed == true ? has_address(short_name, client) : listed;
}

}  // namespace rpcrdma::storage
