#include "lib/rpc/server/server_core.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>

#include "support/errors.hpp"

namespace rpcrdma::rpc {
namespace {

constexpr Duration kStopPollPeriod = std::chrono::milliseconds(2);

/// With a DRC journal, the next server repeats any reply that did not get out, so one client that
/// is cut off need not keep all the others waiting.
constexpr Duration kRecordedRepliesTimeout = std::chrono::milliseconds(200);

}  // namespace

ServerCore::ServerCore(Environment environment, ServerOptions options)
    : environment_(std::move(environment)),
      options_(std::move(options)),
      log_(environment_.scheduler, options_.logger, transport::Role::server),
      watch_(environment_.scheduler),
      dispatcher_(std::make_shared<Dispatcher>(environment_.scheduler, log_)),
      admission_({.in_all = options_.max_connections,
                  .per_address = std::max(options_.max_connections / 4,
                                          environment_.tuning.least_connections_per_address)}),
      context_{environment_.scheduler,
               *dispatcher_,
               log_,
               watch_,
               admission_,
               environment_.tuning.orphan_bytes_per_address,
               [this](ConnectionId id) {
                 auto closed = connections_.extract(id);
                 transport::Channel& channel = closed.mapped()->channel();
                 deleter_.delete_later(std::move(closed.mapped()), channel);
               }},
      next_xid_(environment_.seed),
      stopping_(environment_.scheduler),
      deleter_(environment_.scheduler) {
  dispatcher_->answer_introductions(environment_.instance_id, [this](ConnectionId id) {
    if (const auto found = connections_.find(id); found != connections_.end()) {
      found->second->close({Reason::peer_reset, ECONNRESET, "the client has given it up"});
    }
  });
}

void ServerCore::dispose(std::unique_ptr<ServerCore> core) {
  core->watch_.set({});
  core->listeners_.clear();
  core->close_connections();
  core->context_.deferred_errors.run_all();
  core->stopping_.cancel();
  core->on_stopped_.clear();
  Scheduler& scheduler = core->environment_.scheduler;
  scheduler.post([remains = std::move(core)] {});
}

transport::ChannelFactory& ServerCore::factory_for(Transport kind) {
  std::unique_ptr<transport::ChannelFactory>& factory = factories_[kind];
  if (!factory) {
    factory = environment_.make_channel_factory(
        kind, {.path = {.traffic_class = options_.traffic_class,
                        .silence_timeout = options_.silence_timeout,
                        .relaxed_ordering = options_.relaxed_ordering},
               .remote_invalidation = options_.remote_invalidation,
               .memory_budget = options_.memory_budget,
               .logger = options_.logger});
  }
  return *factory;
}

Result<ListenerStatus> ServerCore::listen(const Url& url) {
  if (!context_.taking_calls) {
    return invalid_argument(fmt::format(
        "cannot listen on {}: the server was stopped; make a new one", url.to_string()));
  }
  const std::optional<Address> address = Address::parse(url.host, url.port);
  if (!address) {
    return invalid_argument(
        fmt::format("cannot listen on {}: give a numeric address, such as 0.0.0.0 or [::] for all",
                    url.to_string()));
  }
  auto listener = std::make_unique<PersistentListener>(
      environment_.scheduler, factory_for(url.transport), log_, url, *address,
      [this, kind = url.transport](std::unique_ptr<transport::Channel> channel) {
        accept(kind, std::move(channel));
      });
  if (const Result<void> started = listener->start(); !started) {
    return started.error();
  }
  return listeners_.emplace_back(std::move(listener))->status();
}

void ServerCore::accept(Transport kind, std::unique_ptr<transport::Channel> channel) {
  const ConnectionId id = ++last_connection_;
  const std::optional<Admission::Closure> closure = admission_.add(
      id, kind, channel->status().peer, factory_for(kind).is_full(), environment_.scheduler.now());
  connections_[id] = std::make_unique<ServerConnection>(context_, id, kind, std::move(channel));
  if (closure) {
    connections_.at(closure->connection)->close(closure->fault);
  }
}

void ServerCore::stop(Duration timeout, Task on_stopped) {
  listeners_.clear();
  context_.taking_calls = false;
  on_stopped_.push_back(std::move(on_stopped));
  const TimePoint now = environment_.scheduler.now();
  const TimePoint give_up = now + std::min(timeout, TimePoint::max() - now);
  stopping_.start({}, [this, give_up] { finish_stopping(give_up); });
}

void ServerCore::finish_stopping(TimePoint give_up) {
  if (dispatcher_->running() == 0 && dispatcher_->records_replies()) {
    give_up = std::min(give_up, environment_.scheduler.now() + kRecordedRepliesTimeout);
  }
  const bool is_busy =
      dispatcher_->running() > 0 ||
      std::ranges::any_of(connections_, [](const auto& entry) { return entry.second->replying(); });
  if (is_busy && environment_.scheduler.now() < give_up) {
    stopping_.start(kStopPollPeriod, [this, give_up] { finish_stopping(give_up); });
    return;
  }
  close_connections();
  for (const Task& task : std::exchange(on_stopped_, {})) {
    if (task) {
      task();
    }
  }
}

void ServerCore::close_connections() {
  while (!connections_.empty()) {
    connections_.begin()->second->close({Reason::shutdown, 0, "the server is stopping"});
  }
}

void ServerCore::call(ConnectionId connection, const Call& call, ReplyHandler on_reply) {
  const auto found = connections_.find(connection);
  const Result<void> made =
      found == connections_.end() || !found->second->is_open()
          ? Error{ErrorCode::unreachable, ENOTCONN, "that connection is closed"}
          : found->second->call(next_xid_++, call, environment_.host_name, on_reply);
  if (!made && on_reply) {
    context_.deferred_errors.add(
        [handler = std::move(on_reply), error = made.error()] { handler(error); });
  }
}

ServerStatus ServerCore::status() const {
  ServerStatus status{.calls = dispatcher_->calls(),
                      .duplicates = dispatcher_->duplicates(),
                      .procedures = dispatcher_->statistics().rows()};
  for (const auto& listener : listeners_) {
    status.listeners.push_back(listener->status());
  }
  for (const auto& [id, connection] : connections_) {
    if (connection->is_open()) {
      status.connections.push_back(connection->status());
    }
  }
  for (const auto& [kind, factory] : factories_) {
    const MemoryStatus memory = factory->memory();
    status.memory.registered += memory.registered;
    status.memory.in_use += memory.in_use;
    status.memory.in_place += memory.in_place;
  }
  return status;
}

}  // namespace rpcrdma::rpc
