// Stateid checks (RFC 8881 §8.2): which state a stateid identifies and what I/O it allows. Also the
// accounting of the memory that state takes.

#include "server/v4/state/transitions.hpp"

namespace rpcrdma::server::v4::state {
namespace {

Status check_seqid(std::uint32_t given, std::uint32_t current) {
  if (given == 0 || given == current) {
    return Status::ok;
  }
  return static_cast<std::int32_t>(given - current) < 0 ? Status::old_stateid : Status::bad_stateid;
}

Principal user_of(const storage::NfsCaller& caller) {
  return caller.claimed ? Principal(caller.claimed->uid) : std::nullopt;
}

StatusOr<FoundStateid> find_in(Client* client, const Stateid& stateid,
                               std::optional<std::string_view> file) {
  if (client == nullptr) {
    return Status::expired;
  }
  const StateNumber number = stateid.other.high;
  const auto checked = [&](FoundStateid found_state, std::string_view its_file, std::uint32_t seqid,
                           Status if_revoked) -> StatusOr<FoundStateid> {
    if (stateid.other.low != static_cast<std::uint32_t>(client->id) ||
        (file && *file != its_file)) {
      return Status::bad_stateid;
    }
    const Status status = if_revoked != Status::ok ? if_revoked : check_seqid(stateid.seqid, seqid);
    return status == Status::ok ? StatusOr<FoundStateid>(found_state) : status;
  };
  if (const auto found = client->opens.find(number); found != client->opens.end()) {
    Open& open = found->second;
    return checked({client, number, &open}, open.file, open.seqid, Status::ok);
  }
  if (const auto found = client->locks.find(number); found != client->locks.end()) {
    OwnerLocks& locks = found->second;
    return checked({.client = client, .number = number, .locks = &locks}, locks.file, locks.seqid,
                   locks.revoked ? Status::admin_revoked : Status::ok);
  }
  if (const auto found = client->delegations.find(number); found != client->delegations.end()) {
    Delegation& delegation = found->second;
    const bool is_revoked = delegation.phase == Delegation::Phase::revoked;
    return checked({.client = client, .number = number, .delegation = &delegation}, delegation.file,
                   kDelegationSeqid, is_revoked ? Status::deleg_revoked : Status::ok);
  }
  return Status::bad_stateid;
}

StatusOr<IoRights> rights_of(const FoundStateid& found_state, storage::Access access,
                             Principal user) {
  std::uint32_t opened = 0;
  std::uint32_t granted = 0;
  const Client& client = *found_state.client;
  const auto count = [&](const storage::NfsCaller& opener, std::uint32_t shares) {
    opened |= shares;
    if (user_of(opener) == user) {
      granted |= static_cast<std::uint32_t>(opener.open);
    }
  };
  if (found_state.open != nullptr) {
    count(found_state.open->opener, found_state.open->access);
  } else if (found_state.locks != nullptr) {
    for (const StateNumber number : found_state.locks->opens) {
      count(client.opens.at(number).opener, client.opens.at(number).access);
    }
  } else {
    // A holder uses this stateid for all of its users, and their opens keep their rights.
    const Delegation& delegation = *found_state.delegation;
    count(delegation.grantee->opener, delegation.writes ? wire::kShareBoth : wire::kShareRead);
    for (auto open = client.open_files.lower_bound({delegation.file, 0});
         open != client.open_files.end() && open->first == delegation.file; ++open) {
      count(client.opens.at(open->second).opener, 0);
    }
  }
  // A client may have to read a page in order to write a part of it (RFC 8881 §9.1.2).
  if (includes(access, storage::Access::write) && (opened & wire::kShareWrite) == 0) {
    return Status::openmode;
  }
  return IoRights{static_cast<storage::Access>(granted),
                  includes(static_cast<storage::Access>(opened), access)};
}

}  // namespace

Stateid stateid_of(const Client& client, StateNumber number, std::uint32_t seqid) {
  return {seqid, {number, static_cast<std::uint32_t>(client.id)}};
}

std::uint32_t next_seqid(std::uint32_t seqid) { return seqid == ~0U ? 1 : seqid + 1; }

StatusOr<FoundStateid> find_stateid(Tables& tables, ClientId id, const Stateid& stateid,
                                    std::optional<std::string_view> file) {
  return find_in(find_client(tables, id), stateid, file);
}

StatusOr<IoRights> check_io_stateid(const Binding& binding, std::string_view file,
                                    const Stateid& stateid, storage::Access access,
                                    const storage::NfsCaller& caller) {
  if (stateid == wire::kAnonymousStateid || stateid == wire::kReadBypassStateid) {
    return IoRights();
  }
  return binding.table->client->read(binding.part, [&](Client* client) -> StatusOr<IoRights> {
    const auto found_state = find_in(client, stateid, file);
    return found_state ? rights_of(*found_state, access, user_of(caller)) : found_state.error();
  });
}

Status check_share_reservations(const Tables& tables, std::string_view file,
                                storage::Access access) {
  if (tables.awaited_deny_modes > 0) {
    return Status::grace;
  }
  const auto found = tables.files.find(file);
  const bool is_denied = found != tables.files.end() &&
                         (found->second.deny.bits() & static_cast<std::uint32_t>(access)) != 0;
  return is_denied ? Status::locked : Status::ok;
}

bool has_deny_modes(const Tables& tables) {
  return tables.deny_opens + tables.awaited_deny_modes > 0;
}

Status free_state(Tables& tables, ClientId id, const Stateid& stateid) {
  const auto found_state = find_stateid(tables, id, stateid, std::nullopt);
  if (!found_state && found_state.error() == Status::deleg_revoked) {
    drop_delegation(tables, tables.clients.at(id), stateid.other.high);
    return Status::ok;
  }
  if (!found_state && found_state.error() != Status::admin_revoked) {
    return found_state.error();
  }
  if (found_state && (found_state->locks == nullptr || !found_state->locks->ranges.empty())) {
    return Status::locks_held;
  }
  drop_locks(tables, tables.clients.at(id), stateid.other.high);
  return Status::ok;
}

std::size_t cost_of(std::string_view owner) { return 1024 + 2 * owner.size(); }

bool can_afford(const Tables& tables, const Client& client, std::size_t bytes) {
  return client.bytes + bytes <= tables.limits.bytes_per_client &&
         client.host->bytes + bytes <= tables.limits.bytes_per_host &&
         tables.bytes + bytes <= tables.limits.bytes;
}

void charge(Tables& tables, Client& client, std::size_t bytes) {
  client.bytes += bytes;
  client.host->bytes += bytes;
  tables.bytes += bytes;
}

void refund(Tables& tables, Client& client, std::size_t bytes) {
  client.bytes -= bytes;
  client.host->bytes -= bytes;
  tables.bytes -= bytes;
}

}  // namespace rpcrdma::server::v4::state
