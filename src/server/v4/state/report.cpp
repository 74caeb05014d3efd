// What `status` shows of the tables.

#include <algorithm>

#include "server/v4/state/transitions.hpp"
#include "support/closing_mark.hpp"

namespace rpcrdma::server::v4::state {
namespace {

std::chrono::milliseconds time_until(TimePoint end, TimePoint now) {
  return std::chrono::ceil<std::chrono::milliseconds>(std::max(end, now) - now);
}

StateReport::Client report_client(const Tables& tables, const Client& client, TimePoint now) {
  StateReport::Client told{
      .id = client.serial,
      .name = client.owner.substr(0, StateReport::kMaxName),
      .host = client.peer.host(),
      .sessions = client.sessions.size(),
      .opens = client.opens.size(),
      .locks = client.ranges,
      .delegations = client.delegated_files.size(),
      .lease_left = time_until(std::min(client.shared->renewed(), now) + tables.lease_time, now)};
  for (const SessionId id : client.sessions) {
    const Session& session = tables.sessions.at(id);
    told.minor_version = session.minor_version;
    told.has_backchannel = told.has_backchannel || callback_connection(session);
  }
  return told;
}

void report_files(const Tables& tables, const Client& client, StateReport& told) {
  const auto file_of = [&](const FileKey& key) {
    const File& file = tables.files.at(key);
    return StateReport::File{client.serial, file.ino, file.name.substr(0, StateReport::kMaxName)};
  };
  for (auto open = client.opens.begin();
       open != client.opens.end() && told.opens.size() < StateReport::kMaxListed; ++open) {
    told.opens.push_back({file_of(open->second.file), open->second.access, open->second.deny});
  }
  for (auto locks = client.locks.begin();
       locks != client.locks.end() && told.locks.size() < StateReport::kMaxListed; ++locks) {
    for (const auto& [range, kind] :
         locks->second.ranges.within({}, StateReport::kMaxListed - told.locks.size())) {
      const bool to_the_end = range.last == LockRange::kLastByte || range.last == kClosingMark - 1;
      told.locks.push_back({file_of(locks->second.file), kind == LockKind::exclusive, range.first,
                            to_the_end ? std::nullopt : std::optional(range.last)});
    }
  }
}

}  // namespace

StateReport report(const Tables& tables, TimePoint now) {
  StateReport told{.lease_time = tables.lease_time,
                   .awaited_clients = tables.awaited.size(),
                   .grace_left = time_until(in_grace(tables) ? tables.grace_ends : now, now),
                   .client_count = tables.confirmed.size(),
                   .open_count = tables.opens,
                   .lock_count = tables.ranges,
                   .delegation_count = tables.delegations,
                   .write_delegation_count = tables.write_delegations,
                   .delegation_counts = tables.delegation_counts};
  const auto is_complete = [](const auto& list, std::size_t count) {
    return list.size() == std::min(count, StateReport::kMaxListed);
  };
  for (const auto& [owner, id] : tables.confirmed) {
    if (is_complete(told.clients, told.client_count) && is_complete(told.opens, told.open_count) &&
        is_complete(told.locks, told.lock_count)) {
      break;
    }
    const Client& client = tables.clients.at(id);
    if (told.clients.size() < StateReport::kMaxListed) {
      told.clients.push_back(report_client(tables, client, now));
    }
    report_files(tables, client, told);
  }
  return told;
}

}  // namespace rpcrdma::server::v4::state
