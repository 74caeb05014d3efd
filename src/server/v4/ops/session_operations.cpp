// The operations on client ids and sessions (RFC 8881 §18.33 to §18.37, §18.47, §18.50, §18.51).
// SEQUENCE is the engine's.

#include <fmt/core.h>

#include "server/v4/ops/families.hpp"
#include "server/v4/ops/state_operations.hpp"

namespace rpcrdma::server::v4 {
namespace {

state::Origin origin_of(const Compound& call) {
  const auto& claimed = call.caller.claimed;
  return {claimed ? state::Principal(claimed->uid) : std::nullopt, call.caller.peer,
          call.request.connection(), call.minor_version, std::chrono::steady_clock::now()};
}

/// It has a lane if some export is served to the caller, and otherwise any question that might
/// change that. So a host that one export lists by address never waits for the name service.
storage::Route route_to_any_export(const Compound& call) {
  storage::Route undecided;
  for (const storage::ExportStatus& served : call.store.exports()) {
    storage::Route route = call.store.route_mount(call.caller, served.entry.path);
    if (route.lane != 0 && !route.question) {
      return route;
    }
    if (!undecided.question) {
      undecided.question = std::move(route.question);
    }
  }
  return undecided;
}

/// It touches no file, so it need not queue behind an export that hangs.
storage::Route route_exchange(const Compound& call, const wire::ExchangeId::Arguments& /*any*/) {
  return {.question = route_to_any_export(call).question};
}

/// Only a caller that may use some export may cost the server anything, or end a client's state.
Status admit_host(Compound& call) {
  if (route_to_any_export(call).lane != 0) {
    return Status::ok;
  }
  // An export that is waiting for its file system counts too.
  constexpr std::uint16_t kFirstUnreservedPort = 1024;
  const Address& peer = call.caller.peer;
  const bool port_will_do = call.caller.any_port || peer.port() < kFirstUnreservedPort;
  std::optional<std::string> needs_port;
  bool is_undecided = false;
  for (const storage::ExportStatus& served : call.store.exports()) {
    const storage::Explanation told = call.store.explain(peer, served.entry.path);
    if (told.reason == "lookup_failed") {
      is_undecided = true;
    } else if (told.rule && (port_will_do || !told.rule->options.secure)) {
      return Status::ok;
    } else if (told.rule) {
      needs_port = served.entry.path;
    }
  }
  if (needs_port && !is_undecided) {
    (void)call.store.mount(call.caller, *needs_port);  // It logs why not.
  } else if (is_undecided) {
    call.keeper.refusals().write(peer, "lookup_failed",
                                 "cannot look up its name, so it must try again; check that with "
                                 "getent");
  } else {
    call.keeper.refusals().write(
        peer, "not_listed",
        fmt::format("nothing is exported to it; add {} to the clients of an export", peer.host()));
  }
  return is_undecided ? Status::delay : Status::acces;
}

wire::ExchangeId::Results exchange_ids(Compound& call,
                                       const wire::ExchangeId::Arguments& arguments) {
  if (const Status status = admit_host(call); status != Status::ok) {
    return {.status = status};
  }
  const state::Origin origin = origin_of(call);
  const state::ClientId fresh = storage::random_u64() | 1;
  auto results = call.keeper.change(
      [&](state::Tables& tables) { return state::exchange_id(tables, origin, arguments, fresh); });
  if (results.status == Status::delay) {
    call.keeper.refusals().write(origin.peer, "too_many_clients",
                                 "it or the server has as many NFSv4 clients as are allowed, so it "
                                 "must wait; `rpcrdmactl status` lists them");
  }
  if (results.status == Status::clid_inuse) {
    call.keeper.refusals().write(origin.peer, "client_name_in_use",
                                 "another host or user holds NFSv4 state under the name that it "
                                 "gives; give each client a host name of its own");
  }
  results.server = call.keeper.identity();
  call.keeper.keep_time();
  return results;
}

wire::CreateSession::Results make_session(Compound& call,
                                          const wire::CreateSession::Arguments& arguments) {
  const state::Origin origin = origin_of(call);
  const state::SessionId fresh{storage::random_u64(), storage::random_u64()};
  const auto results = call.keeper.change([&](state::Tables& tables) {
    return state::create_session(tables, origin, arguments, fresh);
  });
  noting_limit(call, results.status);
  return results;
}

wire::StatusOnly end_session(Compound& call, const wire::SessionId& session) {
  if (call.seat && call.seat->session == session && !call.is_last_operation) {
    return {Status::not_only_op};
  }
  return {call.keeper.change([&](state::Tables& tables) {
    return state::destroy_session(tables, session, call.request.connection());
  })};
}

wire::StatusOnly end_client(Compound& call, wire::ClientId id) {
  const Status status =
      call.keeper.change([&](state::Tables& tables) { return state::destroy_client(tables, id); });
  call.keeper.save_records();  // So that a restart does not wait for it.
  return {status};
}

wire::BindConnToSession::Results bind_to_session(Compound& call, const wire::ConnBinding& binding) {
  return call.keeper.change([&](state::Tables& tables) {
    return state::bind_connection(tables, call.request.connection(), binding);
  });
}

wire::StatusOnly control_backchannel(Compound& call, const wire::CallbackTarget& target) {
  return {call.keeper.change([&](state::Tables& tables) {
    const auto found = tables.sessions.find(call.seat->session);
    if (found == tables.sessions.end()) {
      return Status::badsession;
    }
    state::Backchannel changed = found->second.back;
    state::aim_backchannel(changed, target);
    if (!changed.has_flavor) {
      return Status::noent;  // No handle of RPCSEC_GSS exists.
    }
    found->second.back = std::move(changed);
    return Status::ok;
  })};
}

wire::StatusOnly end_reclaims(Compound& call, const wire::ReclaimComplete::Arguments& arguments) {
  if (arguments.one_fs) {  // That is for file systems that migrate.
    return {call.current.empty() ? Status::nofilehandle : Status::ok};
  }
  const TimePoint now = std::chrono::steady_clock::now();
  return {call.keeper.change([&](state::Tables& tables) {
    return state::complete_reclaim(tables, call.seat->client, now);
  })};
}

/// It is for clients that have asked for a protection that is never granted (§18.47.3).
wire::StatusOnly refuse_secret(Compound& /*call*/, nfs::Void /*unread*/) { return {Status::inval}; }

}  // namespace

Status noting_limit(Compound& call, Status status) {
  if (status == Status::nospc) {
    call.keeper.refusals().write(call.caller.peer, "too_much_state",
                                 "it has reached a limit on sessions, opens or locks; see "
                                 "`rpcrdmactl status`, and for locks raise RLIMIT_NOFILE");
  }
  return status;
}

void add_session_operations(Operations& operations) {
  operations.add<wire::ExchangeId>(Needs::nothing, Effect::looks, exchange_ids);
  operations.route_by<wire::ExchangeId>(route_exchange);
  operations.add_instant<wire::CreateSession>(Needs::nothing, make_session);
  operations.add_instant<wire::DestroySession>(Needs::nothing, end_session);
  operations.add<wire::DestroyClientid>(Needs::nothing, Effect::looks, end_client);
  operations.add_instant<wire::BindConnToSession>(Needs::nothing, bind_to_session);
  operations.add_instant<wire::BackchannelCtl>(Needs::nothing, control_backchannel);
  operations.add_instant<wire::ReclaimComplete>(Needs::nothing, end_reclaims);
  operations.add_instant<wire::Operation<wire::Opcode::set_ssv>>(Needs::nothing, refuse_secret);
}

}  // namespace rpcrdma::server::v4
