// What stateids name, what they allow, and what the state behind them may cost.

#include "server/v4/state/rules.hpp"

namespace rpcrdma::server::v4::state {
namespace {

Status check_sequence(std::uint32_t given, std::uint32_t current) {
  if (given == 0 || given == current) {
    return Status::ok;
  }
  return static_cast<std::int32_t>(given - current) < 0 ? Status::old_stateid : Status::bad_stateid;
}

/// For access that no open of the caller's covers.
Status check_denials(const Tables& tables, std::string_view file, storage::Access access) {
  if (tables.awaited_denials > 0) {
    return Status::grace;
  }
  const auto found = tables.files.find(file);
  const bool is_denied = found != tables.files.end() &&
                         (found->second.deny.bits() & static_cast<std::uint32_t>(access)) != 0;
  return is_denied ? Status::locked : Status::ok;
}

Principal user_of(const storage::Caller& caller) {
  return caller.claimed ? Principal(caller.claimed->uid) : std::nullopt;
}

}  // namespace

Stateid stateid_of(const Client& client, StateNumber number, std::uint32_t sequence) {
  return {sequence, {number, static_cast<std::uint32_t>(client.id)}};
}

std::uint32_t next_sequence(std::uint32_t sequence) { return sequence == ~0U ? 1 : sequence + 1; }

Verdict<Named> find_state(Tables& tables, ClientId id, const Stateid& state,
                          std::optional<std::string_view> file) {
  Named named{find_client(tables, id), state.other.high};
  if (named.client == nullptr) {
    return Status::expired;
  }
  if (const auto open = named.client->opens.find(state.other.high);
      open != named.client->opens.end()) {
    named.open = &open->second;
  } else if (const auto locks = named.client->locks.find(state.other.high);
             locks != named.client->locks.end()) {
    named.locks = &locks->second;
  } else {
    return Status::bad_stateid;
  }
  if (state.other.low != static_cast<std::uint32_t>(id) ||
      (file && *file != (named.open ? named.open->file : named.locks->file))) {
    return Status::bad_stateid;
  }
  if (named.locks != nullptr && named.locks->revoked) {
    return Status::admin_revoked;
  }
  const Status status =
      check_sequence(state.seqid, named.open ? named.open->sequence : named.locks->sequence);
  return status == Status::ok ? Verdict<Named>(named) : status;
}

Verdict<storage::Access> check_io(Tables& tables, ClientId id, std::string_view file,
                                  const Stateid& state, storage::Access access,
                                  const storage::Caller& caller) {
  std::uint32_t opened = 0;
  std::uint32_t vouched = 0;
  if (state != wire::kAnonymousStateid && state != wire::kReadBypassStateid) {
    const auto named = find_state(tables, id, state, file);
    if (!named) {
      return named.error();
    }
    const auto count = [&](const Open& open) {
      opened |= open.access;
      if (user_of(open.opener) == user_of(caller)) {
        vouched |= static_cast<std::uint32_t>(open.opener.open);
      }
    };
    if (named->open != nullptr) {
      count(*named->open);
    } else {
      for (const StateNumber number : named->locks->opens) {
        count(named->client->opens.at(number));
      }
    }
    // A client may have to read a page in order to write a part of it (RFC 8881 §9.1.2).
    if (includes(access, storage::Access::write) && (opened & wire::kShareWrite) == 0) {
      return Status::openmode;
    }
  }
  if (!includes(static_cast<storage::Access>(opened), access)) {
    if (const Status status = check_denials(tables, file, access); status != Status::ok) {
      return status;
    }
  }
  return static_cast<storage::Access>(vouched);
}

Status free_state(Tables& tables, ClientId id, const Stateid& state) {
  const auto named = find_state(tables, id, state, std::nullopt);
  if (!named && named.error() != Status::admin_revoked) {
    return named.error();
  }
  if (named && (named->open != nullptr || !named->locks->ranges.empty())) {
    return Status::locks_held;
  }
  drop_locks(tables, tables.clients.at(id), state.other.high);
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
