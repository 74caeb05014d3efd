// The operations on client ids and sessions (RFC 8881 §18.33 to §18.37, §18.47, §18.50, §18.51).
// SEQUENCE is in v4/sequence.cpp.

#include <fmt/core.h>

#include "server/v4/ops/registration.hpp"
#include "server/v4/ops/state_operations.hpp"

namespace rpcrdma::server::v4 {
namespace {

state::SessionCaller origin_of(const Compound& call) {
  const auto& claimed = call.caller.claimed;
  return {claimed ? state::Principal(claimed->uid) : std::nullopt, call.caller.peer,
          call.request.connection(), call.minor_version, std::chrono::steady_clock::now()};
}

/// The result has a queue id if some export is served to the caller, and otherwise any query that
/// might change that. So a host that one export lists by address never waits for the name service.
storage::QueueSelection select_any_export_queue(const Compound& call) {
  storage::QueueSelection undecided;
  for (const storage::ExportStatus& served : call.store.exports()) {
    storage::QueueSelection selection =
        call.store.select_mount_queue(call.caller, served.entry.path);
    if (selection.queue_id != 0 && !selection.query) {
      return selection;
    }
    if (!undecided.query) {
      undecided.query = std::move(selection.query);
    }
  }
  return undecided;
}

/// EXCHANGE_ID touches no file, so it need not queue behind an export that hangs.
storage::QueueSelection select_exchange_id_queue(const Compound& call,
                                                 const wire::ExchangeId::Arguments& /*any*/) {
  return {.query = select_any_export_queue(call).query};
}

/// Only a caller that may use some export may cost the server anything, or end a client's state.
Status admit_host(Compound& call) {
  if (select_any_export_queue(call).queue_id != 0) {
    return Status::ok;
  }
  // An export that is waiting for its file system counts too.
  const Address& peer = call.caller.peer;
  std::optional<std::string> needs_port;
  bool is_undecided = false;
  for (const storage::ExportStatus& served : call.store.exports()) {
    const storage::Explanation told = call.store.explain(peer, served.entry.path);
    if (told.reason == "lookup_failed") {
      is_undecided = true;
    } else if (told.rule && (call.caller.passes_secure() || !told.rule->options.secure)) {
      return Status::ok;
    } else if (told.rule) {
      needs_port = served.entry.path;
    }
  }
  if (needs_port && !is_undecided) {
    (void)call.store.mount(call.caller, *needs_port);  // Only to log the refusal.
  } else if (is_undecided) {
    call.state_manager.refusals().write(
        peer, "lookup_failed",
        "cannot look up its name, so it must try again; check that with "
        "getent");
  } else {
    call.state_manager.refusals().write(
        peer, "not_listed",
        fmt::format("nothing is exported to it; add {} to the clients of an export", peer.host()));
  }
  return is_undecided ? Status::delay : Status::acces;
}

wire::ExchangeId::Results op_exchange_id(Compound& call,
                                         const wire::ExchangeId::Arguments& arguments) {
  if (const Status status = admit_host(call); status != Status::ok) {
    return {.status = status};
  }
  const state::SessionCaller origin = origin_of(call);
  const state::ClientId fresh = storage::random_u64() | 1;
  auto results = call.state_manager.change(
      [&](state::Tables& tables) { return state::exchange_id(tables, origin, arguments, fresh); });
  if (results.status == Status::delay) {
    call.state_manager.refusals().write(
        origin.peer, "too_many_clients",
        "it or the server has as many NFSv4 clients as are allowed, so it "
        "must wait; `rpcrdmactl status` lists them");
  }
  if (results.status == Status::clid_inuse) {
    call.state_manager.refusals().write(
        origin.peer, "client_name_in_use",
        "another host or user holds NFSv4 state under the name that it "
        "gives; give each client a host name of its own");
  }
  results.server = call.state_manager.identity();
  call.state_manager.start_lease_timer();
  return results;
}

wire::CreateSession::Results op_create_session(Compound& call,
                                               const wire::CreateSession::Arguments& arguments) {
  const state::SessionCaller origin = origin_of(call);
  const state::SessionId fresh{storage::random_u64(), storage::random_u64()};
  const auto results = call.state_manager.change([&](state::Tables& tables) {
    return state::create_session(tables, origin, arguments, fresh);
  });
  log_if_at_limit(call, results.status);
  return results;
}

wire::StatusOnly op_destroy_session(Compound& call, const wire::SessionId& session) {
  if (call.slot_ref && call.slot_ref->session == session && !call.is_last_operation) {
    return {Status::not_only_op};
  }
  return {call.state_manager.change([&](state::Tables& tables) {
    return state::destroy_session(tables, session, call.request.connection());
  })};
}

wire::StatusOnly op_destroy_clientid(Compound& call, wire::ClientId id) {
  const Status status = call.state_manager.change(
      [&](state::Tables& tables) { return state::destroy_client(tables, id); });
  call.state_manager.save_records();  // So that a restart does not wait for it.
  return {status};
}

wire::BindConnToSession::Results op_bind_conn_to_session(Compound& call,
                                                         const wire::ConnBinding& binding) {
  return call.state_manager.change([&](state::Tables& tables) {
    return state::bind_connection(tables, call.request.connection(), binding);
  });
}

wire::StatusOnly op_backchannel_ctl(Compound& call, const wire::CallbackTarget& target) {
  return {call.state_manager.change([&](state::Tables& tables) {
    const auto found = tables.sessions.find(call.slot_ref->session);
    if (found == tables.sessions.end()) {
      return Status::badsession;
    }
    state::Backchannel changed = found->second.back;
    state::set_callback_target(changed, target);
    if (!changed.has_flavor) {
      return Status::noent;  // No handle of RPCSEC_GSS exists.
    }
    found->second.back = std::move(changed);
    return Status::ok;
  })};
}

wire::StatusOnly op_reclaim_complete(Compound& call,
                                     const wire::ReclaimComplete::Arguments& arguments) {
  if (arguments.one_fs) {  // rca_one_fs is for file systems that migrate.
    return {call.current_fh.empty() ? Status::nofilehandle : Status::ok};
  }
  const TimePoint now = std::chrono::steady_clock::now();
  return {call.state_manager.change([&](state::Tables& tables) {
    return state::complete_reclaim(tables, call.slot_ref->client, now);
  })};
}

/// SET_SSV is only for SP4_SSV state protection, which is never granted (§18.47.3).
wire::StatusOnly refuse_secret(Compound& /*call*/, nfs::Void /*unread*/) { return {Status::inval}; }

}  // namespace

Status log_if_at_limit(Compound& call, Status status) {
  if (status == Status::nospc) {
    call.state_manager.refusals().write(call.caller.peer, "too_much_state",
                                        "it has reached a limit on sessions, opens or locks; see "
                                        "`rpcrdmactl status`, and for locks raise RLIMIT_NOFILE");
  }
  return status;
}

void add_session_operations(Operations& operations) {
  operations.add<wire::ExchangeId>(Needs::nothing, Effect::read_only, op_exchange_id);
  operations.select_queue_by<wire::ExchangeId>(select_exchange_id_queue);
  operations.add_nowait<wire::CreateSession>(Needs::nothing, op_create_session);
  operations.add_nowait<wire::DestroySession>(Needs::nothing, op_destroy_session);
  operations.add<wire::DestroyClientid>(Needs::nothing, Effect::read_only, op_destroy_clientid);
  operations.add_nowait<wire::BindConnToSession>(Needs::nothing, op_bind_conn_to_session);
  operations.add_nowait<wire::BackchannelCtl>(Needs::nothing, op_backchannel_ctl);
  operations.add_nowait<wire::ReclaimComplete>(Needs::nothing, op_reclaim_complete);
  operations.add_nowait<wire::Operation<wire::Opcode::set_ssv>>(Needs::nothing, refuse_secret);
}

}  // namespace rpcrdma::server::v4
