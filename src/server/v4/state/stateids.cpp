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
  FoundStateid found_state{client, stateid.other.high};
  if (const auto open = client->opens.find(stateid.other.high); open != client->opens.end()) {
    found_state.open = &open->second;
  } else if (const auto locks = client->locks.find(stateid.other.high);
             locks != client->locks.end()) {
    found_state.locks = &locks->second;
  } else {
    return Status::bad_stateid;
  }
  if (stateid.other.low != static_cast<std::uint32_t>(client->id) ||
      (file && *file != (found_state.open ? found_state.open->file : found_state.locks->file))) {
    return Status::bad_stateid;
  }
  if (found_state.locks != nullptr && found_state.locks->revoked) {
    return Status::admin_revoked;
  }
  const Status status = check_seqid(
      stateid.seqid, found_state.open ? found_state.open->seqid : found_state.locks->seqid);
  return status == Status::ok ? StatusOr<FoundStateid>(found_state) : status;
}

StatusOr<IoRights> rights_of(const FoundStateid& found_state, storage::Access access,
                             Principal user) {
  std::uint32_t opened = 0;
  std::uint32_t granted = 0;
  const auto count = [&](const Open& open) {
    opened |= open.access;
    if (user_of(open.opener) == user) {
      granted |= static_cast<std::uint32_t>(open.opener.open);
    }
  };
  if (found_state.open != nullptr) {
    count(*found_state.open);
  } else {
    for (const StateNumber number : found_state.locks->opens) {
      count(found_state.client->opens.at(number));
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
  if (!found_state && found_state.error() != Status::admin_revoked) {
    return found_state.error();
  }
  if (found_state && (found_state->open != nullptr || !found_state->locks->ranges.empty())) {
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
