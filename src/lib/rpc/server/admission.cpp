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

Admission::Closure for_want_of_room(ConnectionId id, std::string detail) {
  return {id, {Reason::local_error, EMFILE, std::move(detail)}};
}

}  // namespace

template <typename Predicate>
std::optional<Admission::Closure> Admission::displace(const Member& newcomer,
                                                      Predicate is_eligible) const {
  const auto is_silent = [&](const Member& member) {
    return !member.activity.has_called &&
           newcomer.activity.latest - member.activity.latest >= kTimeForFirstCall;
  };
  const auto rank = [&](const Member& member) {
    // An address's attempts count among its connections, so they go before one that is in use.
    return std::tuple(is_silent(member), member.host->second, !member.activity.has_called,
                      newcomer.activity.latest - member.activity.latest);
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
      chosen->first,
      fmt::format("there was no room for one from {}, and {}", newcomer.host->first.host(),
                  is_silent(chosen->second) ? "this one had never made a call"
                                            : "this one's address had the most"));
}

std::optional<Admission::Closure> Admission::add(ConnectionId id, Transport transport,
                                                 const Address& peer, bool transport_is_full,
                                                 TimePoint now) {
  const auto host = counts_.try_emplace(peer.with_port(0)).first;
  const Member& newcomer = members_[id] = {transport, host, {now}};
  if (++host->second > limits_.per_address) {
    return displace(newcomer, [&](const Member& member) { return member.host == host; })
        .value_or(for_want_of_room(id, fmt::format("{} is at the limit of {} connections for one "
                                                   "address",
                                                   peer.host(), limits_.per_address)));
  }
  const auto would_help = [&](const Member& member) {
    return !transport_is_full || member.transport == transport;
  };
  if (members_.size() > limits_.in_all) {
    return displace(newcomer, would_help)
        .value_or(for_want_of_room(
            id, fmt::format("the server is at its limit of {} connections", limits_.in_all)));
  }
  return transport_is_full ? displace(newcomer, would_help) : std::nullopt;
}

void Admission::remove(ConnectionId id) {
  const Counts::iterator host = members_.extract(id).mapped().host;
  if (--host->second == 0) {
    counts_.erase(host);
  }
}

}  // namespace rpcrdma::rpc
