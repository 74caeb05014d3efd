#include "lib/rpc/server/admission.hpp"

#include <fmt/core.h>

#include <cerrno>
#include <chrono>
#include <tuple>

namespace rpcrdma::rpc {
namespace {

/// Long enough for a handshake and a first call, so that many new connections do not evict one
/// another.
constexpr Duration kTimeForFirstCall = std::chrono::seconds(10);

Admission::Closure for_want_of_room(ConnectionId id, std::size_t loop, std::string detail) {
  return {id, loop, {Reason::local_error, EMFILE, std::move(detail)}};
}

}  // namespace

template <typename Predicate>
std::optional<Admission::Closure> Admission::displace(const Member& newcomer,
                                                      Predicate is_eligible) const {
  const auto unused_for = [now = newcomer.activity->latest.load()](const Member& member) {
    return now - member.activity->latest.load();
  };
  const auto is_silent = [&](const Member& member) {
    return !member.activity->has_called && unused_for(member) >= kTimeForFirstCall;
  };
  const auto rank = [&](const Member& member) {
    // An address's attempts count among its connections, so they go before one that is in use.
    return std::tuple(is_silent(member), member.host->second, !member.activity->has_called,
                      unused_for(member));
  };
  const std::pair<const ConnectionId, Member>* chosen = nullptr;
  for (const auto& entry : members_) {
    const Member& member = entry.second;
    // The address that loses a connection keeps at least as many as the newcomer's then has, so it
    // cannot take the place back.
    if ((is_silent(member) || member.host->second > newcomer.host->second) && is_eligible(member) &&
        (chosen == nullptr || rank(member) > rank(chosen->second))) {
      chosen = &entry;
    }
  }
  if (chosen == nullptr) {
    return std::nullopt;
  }
  return for_want_of_room(
      chosen->first, chosen->second.loop,
      fmt::format("there was no room for one from {}, and {}", newcomer.host->first.host(),
                  is_silent(chosen->second) ? "this one had never made a call"
                                            : "this one's address had the most"));
}

std::optional<Admission::Closure> Admission::make_room(ConnectionId id,
                                                       bool transport_is_full) const {
  const Member& newcomer = members_.at(id);
  if (newcomer.host->second > limits_.per_address) {
    return displace(newcomer, [&](const Member& member) { return member.host == newcomer.host; })
        .value_or(
            for_want_of_room(id, newcomer.loop,
                             fmt::format("{} is at the limit of {} connections for one address",
                                         newcomer.host->first.host(), limits_.per_address)));
  }
  const auto would_help = [&](const Member& member) {
    return !transport_is_full ||
           (member.transport == newcomer.transport && member.loop == newcomer.loop);
  };
  if (members_.size() > limits_.in_all) {
    return displace(newcomer, would_help)
        .value_or(for_want_of_room(
            id, newcomer.loop,
            fmt::format("the server is at its limit of {} connections", limits_.in_all)));
  }
  return transport_is_full ? displace(newcomer, would_help) : std::nullopt;
}

Admission::Decision Admission::add(std::size_t loop, Transport transport, const Address& peer,
                                   bool transport_is_full, TimePoint now) {
  const auto activity = std::make_shared<Activity>();
  activity->latest = now;
  const std::scoped_lock lock(mutex_);
  const ConnectionId id = ++last_id_;
  const auto host = counts_.try_emplace(peer.with_port(0)).first;
  ++host->second;
  members_[id] = {loop, transport, host, activity};
  std::optional<Closure> closure = make_room(id, transport_is_full);
  if (closure) {
    forget(closure->connection);
  }
  return {id, activity, std::move(closure)};
}

void Admission::remove(ConnectionId id) {
  const std::scoped_lock lock(mutex_);
  forget(id);
}

void Admission::forget(ConnectionId id) {
  if (const auto node = members_.extract(id); node && --node.mapped().host->second == 0) {
    counts_.erase(node.mapped().host);
  }
}

std::optional<std::size_t> Admission::loop_of(ConnectionId id) {
  const std::scoped_lock lock(mutex_);
  const auto found = members_.find(id);
  return found == members_.end() ? std::nullopt : std::optional(found->second.loop);
}

}  // namespace rpcrdma::rpc
