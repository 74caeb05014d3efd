#include "lib/rpc/server/server_loop.hpp"

#include <algorithm>
#include <cerrno>

namespace rpcrdma::rpc {
namespace {

std::vector<std::optional<int>> numa_nodes_of(const std::vector<Environment>& environments) {
  std::vector<std::optional<int>> nodes(environments.size());
  std::ranges::transform(environments, nodes.begin(), &Environment::numa_node);
  return nodes;
}

}  // namespace

SharedServer::SharedServer(ServerOptions chosen, const std::vector<Environment>& environments)
    : options(std::move(chosen)),
      tuning(environments.front().tuning),
      lockable_bytes(environments.front().lockable_bytes),
      instance_id(environments.front().instance_id),
      dispatch(
          std::make_shared<SharedDispatch>(environments.size(), tuning.orphan_bytes_per_address)),
      admission({.in_all = options.max_connections,
                 .per_address =
                     std::max(options.max_connections / 4, tuning.least_connections_per_address)}),
      balancer(numa_nodes_of(environments)) {
  for (const Environment& environment : environments) {
    loops.push_back({std::make_shared<Mailbox>(environment.scheduler, environment.own_loop)});
  }
}

std::size_t SharedServer::loops_for(Transport kind) const {
  std::size_t memory = options.memory_budget;
  if (kind == Transport::tcp) {
    memory = std::max(memory, tuning.least_tcp_budget);
  } else if (kind == Transport::rdma) {
    memory = std::min(memory, lockable_bytes);
  }
  return std::clamp<std::size_t>(memory / tuning.least_budget_per_loop, 1, loops.size());
}

void SharedServer::post(std::size_t index, Function<void(ServerLoop&)> task) const {
  const LoopAddress& address = loops[index];
  address.mailbox->post([&address, run = std::move(task)] { run(*address.loop); });
}

ServerLoop::ServerLoop(SharedServer& server, std::size_t index, Environment environment)
    : server_(server),
      index_(index),
      environment_(std::move(environment)),
      log_(environment_.scheduler, server.options.logger, transport::Role::server),
      watch_(environment_.scheduler),
      dispatcher_(std::make_shared<Dispatcher>(server.loops[index].mailbox, log_, server.dispatch)),
      context_{.scheduler = environment_.scheduler,
               .dispatcher = *dispatcher_,
               .log = [this](ServerConnection::LogWriter writer) { write_log(std::move(writer)); },
               .calls_log = log_,
               .watch = watch_,
               .admission = server.admission,
               .loop = index,
               .on_opened = [this](ConnectionId id) { on_opened(id); },
               .on_closed = [this](ConnectionId id) { on_closed(id); }},
      next_xid_(environment_.seed),
      deleter_(environment_.scheduler) {
  server.loops[index].loop = this;
  environment_.tuning.least_tcp_budget /= server.loops_for(Transport::tcp);
  dispatcher_->answer_introductions(server.instance_id, [this](ConnectionId id) {
    close(id, {Reason::peer_reset, ECONNRESET, "the client has given it up"});
  });
}

void ServerLoop::shut_down() {
  watch_.set({});
  stop_taking_calls();
  close_connections();
  server_.loops[index_].mailbox->close();
  context_.deferred_errors.run_all();
}

transport::ChannelFactory& ServerLoop::factory_for(Transport kind) {
  std::unique_ptr<transport::ChannelFactory>& factory = factories_[kind];
  if (!factory) {
    const ServerOptions& options = server_.options;
    const std::size_t shares = server_.loops_for(kind);
    factory = environment_.make_channel_factory(
        kind, {.path = {.traffic_class = options.traffic_class,
                        .silence_timeout = options.silence_timeout,
                        .relaxed_ordering = options.relaxed_ordering},
               .remote_invalidation = options.remote_invalidation,
               .memory_budget = options.memory_budget / shares,
               .lock_limit_shares = shares,
               .logger = options.logger});
  }
  return *factory;
}

void ServerLoop::adopt(Transport kind, fabric::DetachedConnection& connection,
                       Assignment assignment) {
  if (!is_taking_calls()) {
    return;
  }
  auto channel = factory_for(kind).adopt(connection);
  if (channel) {
    accept(kind, *std::move(channel), std::move(assignment));
  } else {
    write_log([failed = ConnectionStatus{.transport = kind, .peer = connection.peer},
               fault = channel.error()](ConnectionLog& log) { log.accept_failed(failed, fault); });
  }
}

void ServerLoop::accept(Transport kind, std::unique_ptr<transport::Channel> channel,
                        Assignment assignment) {
  const bool is_full = factory_for(kind).is_full();
  const Admission::Decision admitted = server_.admission.add(index_, kind, channel->status().peer,
                                                             is_full, environment_.scheduler.now());
  connections_[admitted.id] = {
      kind, std::move(assignment),
      std::make_unique<ServerConnection>(context_, admitted, kind, std::move(channel))};
  if (admitted.closure && admitted.closure->loop == index_) {
    close(admitted.closure->connection, admitted.closure->fault);
  } else if (admitted.closure) {
    server_.post(admitted.closure->loop, [closure = *admitted.closure](ServerLoop& other) {
      other.close(closure.connection, closure.fault);
    });
  }
}

void ServerLoop::on_opened(ConnectionId id) {
  if (const Member& member = connections_.at(id);
      member.assignment && factory_for(member.kind).is_full()) {
    member.assignment->note_full();
  }
}

void ServerLoop::on_closed(ConnectionId id) {
  Member closed = std::move(connections_.extract(id).mapped());
  transport::Channel& channel = closed.connection->channel();
  deleter_.delete_later(std::move(closed.connection), channel);
}

void ServerLoop::close(ConnectionId id, const Fault& fault) {
  if (const auto found = connections_.find(id); found != connections_.end()) {
    found->second.connection->close(fault);
  }
}

void ServerLoop::close_connections() {
  while (!connections_.empty()) {
    close(connections_.begin()->first, {Reason::shutdown, 0, "the server is stopping"});
  }
}

void ServerLoop::write_log(ServerConnection::LogWriter writer) {
  if (index_ == 0) {
    writer(log_);
  } else {
    server_.post(0, [write = std::move(writer)](ServerLoop& first) { write(first.log_); });
  }
}

bool ServerLoop::is_replying() const {
  return std::ranges::any_of(connections_,
                             [](const auto& entry) { return entry.second.connection->replying(); });
}

void ServerLoop::call(ConnectionId connection, const Call& call, ReplyHandler on_reply) {
  const auto found = connections_.find(connection);
  const Result<void> made =
      found == connections_.end() || !found->second.connection->is_open()
          ? connection_is_closed()
          : found->second.connection->call(next_xid_++, call, environment_.host_name, on_reply);
  if (!made && on_reply) {
    context_.deferred_errors.add(
        [handler = std::move(on_reply), error = made.error()] { handler(error); });
  }
}

void ServerLoop::add_to(ServerStatus& status) const {
  status.calls += dispatcher_->calls();
  status.duplicates += dispatcher_->duplicates();
  for (const auto& [id, member] : connections_) {
    if (member.connection->is_open()) {
      status.connections.push_back(member.connection->status());
    }
  }
  for (const auto& [kind, factory] : factories_) {
    const MemoryStatus memory = factory->memory();
    status.memory.registered += memory.registered;
    status.memory.in_use += memory.in_use;
    status.memory.in_place += memory.in_place;
  }
}

Error connection_is_closed() {
  return {ErrorCode::unreachable, ENOTCONN, "that connection is closed"};
}

}  // namespace rpcrdma::rpc
