// How a new connection joins the session.

#include <algorithm>

#include "client/attaching.hpp"
#include "client/v4/lease.hpp"

namespace rpcrdma::client::v4 {
namespace {

/// Addresses are remembered only to allow a server's replacement, so the rest may be forgotten.
constexpr std::size_t kMostHosts = 256;

}  // namespace

void Lease::admit_connections(bool several_paths) {
  several_paths_ = several_paths;
  if (const std::optional<ConnectionStatus> first = channel_.first_connection()) {
    hosts_of_server_.insert(first->peer.host());
    admitted_.insert(first->id);
  }
  // The channel outlives us, and the callbacks' targets do not.
  channel_.vet_connections([this, alive = std::weak_ptr(callback_targets_)](
                               const ConnectionStatus& connection, Channel::Verdict verdict) {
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
                         Channel::Verdict verdict) {
  Result<void> fit;
  if (several_paths_) {
    fit = co_await check_server(task, connection);
  }
  if (fit) {
    co_await bind(task, connection.id);
    renew_now();
  }
  verdict(std::move(fit));
}

/// Another server may take over an address of ours once no path leads to the old one, as after a
/// failover. At any other address it is a mistake in the mount's options, and gets no calls.
Async<Result<void>> Lease::check_server(const Caller& task, const ConnectionStatus& connection) {
  const wire::ExchangeId::Arguments arguments = introduction();
  const auto results = co_await session_.call_alone<wire::ExchangeId>(task.interruption, arguments,
                                                                      kStepDeadline, connection.id);
  if (!results) {
    co_return results.error();
  }
  if (results->status != Status::ok) {
    co_return Error{ErrorCode::server_fault, EIO,
                    "the server there will not say who it is; see its log"};
  }
  const std::vector<ConnectionStatus> connections = channel_.status().connections;
  std::erase_if(admitted_, [&](ConnectionId id) {
    const auto found = std::ranges::find(connections, id, &ConnectionStatus::id);
    return found == connections.end() || found->state != ConnectionState::connected;
  });
  if (results->server != server_) {
    if (!admitted_.empty() || !hosts_of_server_.contains(connection.peer.host())) {
      co_return Error{ErrorCode::denied, EXDEV,
                      "it leads to another server than this mount's; check remoteports= and the "
                      "addresses of the server's name"};
    }
    server_ = results->server;
  }
  if (hosts_of_server_.size() < kMostHosts) {
    hosts_of_server_.insert(connection.peer.host());
  }
  admitted_.insert(connection.id);
  co_return {};
}

/// Lets the server call back on a connection. It is also how an idle mount learns at once that the
/// server has restarted, and waits for it to reclaim.
Async<void> Lease::bind(const Caller& task, std::optional<ConnectionId> connection) {
  const std::optional<wire::SessionId> id = session_.id();
  if (!id) {
    co_return;
  }
  const wire::Binding binding{.session = *id};
  const auto results = co_await session_.call_alone<wire::BindConnToSession>(
      task.interruption, binding, kStepDeadline, connection);
  if (results && session_.id() == id &&
      (results->status == Status::badsession || results->status == Status::deadsession)) {
    session_.lose();
  }
}

}  // namespace rpcrdma::client::v4
