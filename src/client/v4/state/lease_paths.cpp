// How a new connection joins the session. The library has already rejected an rpcrdmad that is the
// wrong one. Other servers can be told apart only by EXCHANGE_ID.

#include <fmt/core.h>

#include <algorithm>

#include "client/rpc/mount_steps.hpp"
#include "client/v3/conversions.hpp"
#include "client/v4/conversions.hpp"
#include "client/v4/state/lease.hpp"

namespace rpcrdma::client::v4 {
namespace {

void remember_address(std::set<std::string>& known, std::string address) {
  constexpr std::size_t kMaxAddresses = 256;
  if (known.size() < kMaxAddresses) {
    known.insert(std::move(address));
  }
}

std::string source_of(const ConnectionStatus& connection) {
  return fmt::format("{} {}", to_string(connection.transport), connection.local.host());
}

Error different_rights_error(const ConnectionStatus& connection) {
  return {ErrorCode::denied, EACCES,
          fmt::format("the server does not give this path the same rights as the others; check "
                      "that it exports to {} with the same options",
                      connection.local.host())};
}

}  // namespace

void Lease::admit_connections(bool several_paths) {
  several_paths_ = several_paths;
  first_server_ = is_rejoining_ ? first_server_ : server_;
  if (const std::optional<ConnectionStatus> first = rpc_client_.first_connection()) {
    server_addresses_.insert(first->peer.to_string());
    trusted_sources_.insert(source_of(*first));
    admitted_.insert(first->id);
  }
  save();
  // The RPC client outlives this object, so the callback checks that `callback_targets_` still
  // exists.
  rpc_client_.vet_connections(
      [this, alive = std::weak_ptr(callback_targets_)](const ConnectionStatus& connection,
                                                       AsyncRpcClient::Verdict verdict) {
        if (alive.expired() || session_.stopped()) {
          verdict({});
          return;
        }
        session_.in_background(
            [this, connection, verdict = std::move(verdict)](const Caller& task) mutable {
              return admit(task, connection, std::move(verdict));
            });
      });
}

Async<void> Lease::admit(const Caller& task, ConnectionStatus connection,
                         AsyncRpcClient::Verdict verdict) {
  Result<void> fit;
  if (several_paths_) {
    fit = co_await check_server(task, connection);
  }
  if (fit && several_paths_) {
    fit = co_await check_rights(task, connection);
  }
  if (fit) {
    if (several_paths_) {
      admitted_.insert(connection.id);
    }
    co_await bind(task, connection.id);
    renew_now();
  }
  save();
  verdict(std::move(fit));
}

Async<Result<void>> Lease::check_server(const Caller& task, const ConnectionStatus& connection) {
  const wire::ExchangeId::Arguments arguments = exchange_id_arguments();
  const auto results = co_await session_.call_sessionless<wire::ExchangeId>(
      task.interruption, arguments, kStepDeadline, connection.id);
  if (!results) {
    co_return results.error();
  }
  if (results->status == Status::acces || results->status == Status::perm) {
    co_return different_rights_error(connection);
  }
  if (results->status != Status::ok) {
    co_return Error{ErrorCode::server_fault, EIO,
                    "the server there will not say who it is; see its log"};
  }
  const std::vector<ConnectionStatus> connections = rpc_client_.status().connections;
  std::erase_if(admitted_, [&](ConnectionId id) {
    const auto found = std::ranges::find(connections, id, &ConnectionStatus::id);
    return found == connections.end() || found->state != ConnectionState::connected;
  });
  if (results->server != server_ && !accept_other_server(results->server, connection)) {
    co_return Error{ErrorCode::denied, EXDEV,
                    "it leads to another server than this mount's; check remoteports=, fallback= "
                    "and the addresses of the server's name"};
  }
  remember_address(server_addresses_, connection.peer.to_string());
  co_return {};
}

/// Another server may take over one of our server's addresses once no path leads to the old server,
/// as after a failover. At any other address it is a mistake in the mount's options. So it is on
/// the fallback's port, where the kernel's server may be running on the same host. The first server
/// is always accepted again.
bool Lease::accept_other_server(const wire::ServerIdentity& other,
                                const ConnectionStatus& connection) {
  if (other == first_server_) {
    server_addresses_.clear();
    if (!std::exchange(admitted_, {}).empty()) {
      rpc_client_.reconnect();
    }
  } else if (!admitted_.empty() || connection.transport != rpc_client_.server().transport ||
             !server_addresses_.contains(connection.peer.to_string())) {
    return false;
  }
  server_ = other;
  return true;
}

/// The server picks an export's options by our address, which may differ from path to path. With no
/// other path to compare with, this one is taken as it is, unless it has failed a comparison.
Async<Result<void>> Lease::check_rights(const Caller& task, const ConnectionStatus& connection) {
  const std::string source = source_of(connection);
  if (trusted_sources_.contains(source)) {
    co_return {};
  }
  if (admitted_.empty() || !session_.id()) {
    co_return refused_sources_.contains(source) ? different_rights_error(connection)
                                                : Result<void>();
  }
  const Result<std::uint32_t> usual = co_await rights_on(task, *admitted_.begin());
  if (!usual) {
    co_return usual.error();
  }
  const Result<std::uint32_t> here = co_await rights_on(task, connection.id);
  if (!here) {
    co_return here.error();
  }
  if (*here != *usual) {
    remember_address(refused_sources_, source);
    co_return different_rights_error(connection);
  }
  remember_address(trusted_sources_, source);
  co_return {};
}

Async<Result<std::uint32_t>> Lease::rights_on(const Caller& task, ConnectionId connection) {
  Compound compound(wire::Opcode::access);
  compound.putfh(root_).add<wire::Access>({v3::access_to_ask(true)});
  const CallOptions options{.deadline = session_.scheduler().now() + kStepDeadline,
                            .connection = connection};
  FileResult<CompoundResult> answer = co_await session_.call(task, compound, options);
  if (!answer) {
    co_return Error{ErrorCode::unreachable, answer.error().number,
                    "its rights could not be compared with those of another path"};
  }
  const auto results = answer->take<wire::Access>();
  co_return results ? results->access : 0U;
}

/// BIND_CONN_TO_SESSION, which lets the server call back on a connection. It is also how an idle
/// mount learns at once that the server has restarted and is waiting for its reclaims.
Async<void> Lease::bind(const Caller& task, std::optional<ConnectionId> connection) {
  // Only a connection that is bound to the predecessor's session may destroy it.
  const std::optional<wire::SessionId> id = is_rejoining_ ? latest_session_ : session_.id();
  if (!id) {
    co_return;
  }
  const wire::ConnBinding binding{.sessionid = *id};
  const auto results = co_await session_.call_sessionless<wire::BindConnToSession>(
      task.interruption, binding, kStepDeadline, connection);
  if (results && session_.id() == id &&
      (results->status == Status::badsession || results->status == Status::deadsession)) {
    session_.lose();
  }
}

}  // namespace rpcrdma::client::v4
