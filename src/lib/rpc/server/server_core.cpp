#include "lib/rpc/server/server_core.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "support/errors.hpp"
#include "support/invariant.hpp"
#include "support/wording.hpp"

namespace rpcrdma::rpc {
namespace {

constexpr Duration kStopPollPeriod = std::chrono::milliseconds(2);

/// With a DRC journal, the next server repeats any reply that did not get out, so one client that
/// is cut off need not keep all the others waiting.
constexpr Duration kRecordedRepliesTimeout = std::chrono::milliseconds(200);

}  // namespace

ServerCore::ServerCore(Environment first, ServerOptions options, std::vector<Environment> others)
    : scheduler_(first.scheduler), stopping_(scheduler_) {
  std::vector<Environment> all;
  all.push_back(std::move(first));
  for (Environment& other : others) {
    all.push_back(std::move(other));
  }
  shared_ = std::make_unique<SharedServer>(std::move(options), all);
  for (std::size_t index = 0; index < all.size(); ++index) {
    own_loops_.push_back(all[index].own_loop.get());
    run_on(index, [&] {
      loops_.push_back(std::make_unique<ServerLoop>(*shared_, index, std::move(all[index])));
    });
  }
}

void ServerCore::run_on(std::size_t index, Task task) const {
  own_loops_[index] != nullptr ? own_loops_[index]->run_and_wait(std::move(task)) : task();
}

void ServerCore::for_each_loop(const Function<void(ServerLoop&)>& task) const {
  for (std::size_t index = 0; index < loops_.size(); ++index) {
    run_on(index, [&] { task(*loops_[index]); });
  }
}

void ServerCore::dispose(std::unique_ptr<ServerCore> core) {
  core->listeners_.clear();
  // The first loop is last, since the others leave their log records to it.
  for (std::size_t index = core->loops_.size(); index-- > 0;) {
    core->run_on(index, [&] { core->loops_[index]->shut_down(); });
  }
  while (core->loops_.size() > 1) {
    core->run_on(core->loops_.size() - 1, [&] { core->loops_.pop_back(); });
  }
  core->stopping_.cancel();
  core->on_stopped_.clear();
  Scheduler& scheduler = core->scheduler_;
  scheduler.post([remains = std::move(core)] {});
}

void ServerCore::serve(Program program) {
  const auto shared = std::make_shared<const Program>(std::move(program));
  for_each_loop([&](ServerLoop& loop) { loop.dispatcher().add(shared); });
}

void ServerCore::serve_others(Procedure procedure) {
  const auto shared = std::make_shared<const Procedure>(std::move(procedure));
  for_each_loop([&](ServerLoop& loop) { loop.dispatcher().add_for_others(shared); });
}

void ServerCore::watch(ConnectionWatcher watcher) {
  const auto shared = watcher ? std::make_shared<ConnectionWatcher>(std::move(watcher)) : nullptr;
  for_each_loop([&](ServerLoop& loop) {
    loop.watch().set(shared ? [shared](const ConnectionEvent& event) { (*shared)(event); }
                            : ConnectionWatcher());
  });
}

RestoredReplies ServerCore::record_replies(std::span<const std::span<const std::byte>> earlier,
                                           ReplyRecorder recorder) {
  SharedDispatch& dispatch = *shared_->dispatch;
  invariant(recorder && !dispatch.journal && status().calls == 0,
            "replies get one recorder, before any call");
  dispatch.journal = std::make_unique<DrcJournal>(std::move(recorder));
  return dispatch.journal->restore(earlier, dispatch.drc, scheduler_.now());
}

Result<ListenerStatus> ServerCore::listen(const Url& url) {
  ServerLoop& first = *loops_.front();
  if (!first.is_taking_calls()) {
    return invalid_argument(fmt::format(
        "cannot listen on {}: the server was stopped; make a new one", url.to_string()));
  }
  const std::optional<Address> address = Address::parse(url.host, url.port);
  if (!address) {
    return invalid_argument(
        fmt::format("cannot listen on {}: give a numeric address, such as 0.0.0.0 or [::] for all",
                    url.to_string()));
  }
  const Transport kind = url.transport;
  PersistentListener::Receiver receiver{[&first, kind](std::unique_ptr<transport::Channel> made) {
    first.accept(kind, std::move(made), nullptr);
  }};
  if (loops_.size() > 1) {
    receiver.on_detached = [this, kind](std::unique_ptr<fabric::DetachedConnection> connection) {
      hand_over(kind, std::move(connection));
    };
  }
  auto listener = std::make_unique<PersistentListener>(
      scheduler_, first.factory_for(kind), first.log(), url, *address, std::move(receiver));
  if (const Result<void> started = listener->start(); !started) {
    return started.error();
  }
  if (listener->status().listening) {
    log_unused_loops(kind);
  }
  return listeners_.emplace_back(std::move(listener))->status();
}

void ServerCore::log_unused_loops(Transport kind) const {
  const std::size_t used = shared_->loops_for(kind);
  const bool is_first = std::ranges::none_of(listeners_, [kind](const auto& listener) {
    return listener->status().listening && listener->status().url.transport == kind;
  });
  if (used < loops_.size() && is_first && shared_->options.logger) {
    shared_->options.logger->write(
        {LogLevel::info,
         "threads_limited",
         fmt::format("{} uses {} of the {} threads, since each needs {} of the memory budget{}",
                     to_string(kind), used, loops_.size(),
                     format_bytes(shared_->tuning.least_budget_per_loop),
                     kind == Transport::rdma ? " and of the locked-memory limit" : ""),
         {{"transport", std::string(to_string(kind))},
          {"threads", static_cast<std::int64_t>(used)}}});
  }
}

void ServerCore::hand_over(Transport kind, std::unique_ptr<fabric::DetachedConnection> connection) {
  ServerLoop::Assignment assignment =
      shared_->balancer.assign(kind, *connection, shared_->loops_for(kind));
  const std::size_t index = assignment->loop();
  shared_->post(
      index, [kind, detached = std::move(connection), assigned = std::move(assignment)](
                 ServerLoop& loop) mutable { loop.adopt(kind, *detached, std::move(assigned)); });
}

void ServerCore::stop(Duration timeout, Task on_stopped) {
  listeners_.clear();
  for_each_loop(&ServerLoop::stop_taking_calls);
  on_stopped_.push_back(std::move(on_stopped));
  const TimePoint now = scheduler_.now();
  const TimePoint give_up = now + std::min(timeout, TimePoint::max() - now);
  stopping_.start({}, [this, give_up] { finish_stopping(give_up); });
}

void ServerCore::finish_stopping(TimePoint give_up) {
  std::size_t running = 0;
  for_each_loop([&](ServerLoop& loop) { running += loop.dispatcher().running(); });
  if (running == 0 && shared_->dispatch->journal) {
    give_up = std::min(give_up, scheduler_.now() + kRecordedRepliesTimeout);
  }
  // A second pass, since the end of a call on one loop may answer a duplicate on another.
  bool is_busy = running > 0;
  if (!is_busy) {
    for_each_loop([&](const ServerLoop& loop) { is_busy = is_busy || loop.is_replying(); });
  }
  if (is_busy && scheduler_.now() < give_up) {
    stopping_.start(kStopPollPeriod, [this, give_up] { finish_stopping(give_up); });
    return;
  }
  for_each_loop(&ServerLoop::close_connections);
  for (const Task& task : std::exchange(on_stopped_, {})) {
    if (task) {
      task();
    }
  }
}

void ServerCore::call(ConnectionId connection, Call call, ReplyHandler on_reply) {
  const SharedServer::LoopAddress& address =
      shared_->loops[shared_->admission.loop_of(connection).value_or(0)];
  if (address.mailbox->loop().on_owner_thread()) {
    address.loop->call(connection, call, std::move(on_reply));
    return;
  }
  const auto handler = std::make_shared<ReplyHandler>(std::move(on_reply));
  const bool is_posted =
      address.mailbox->post([&address, connection, made = std::move(call), handler] {
        address.loop->call(connection, made, std::move(*handler));
      });
  if (!is_posted && *handler) {
    (*handler)(connection_is_closed());  // The server is being destroyed.
  }
}

ServerStatus ServerCore::status() const {
  ServerStatus status{.threads = loops_.size()};
  for (const auto& listener : listeners_) {
    status.listeners.push_back(listener->status());
  }
  CallStatistics statistics;
  for_each_loop([&](ServerLoop& loop) {
    loop.add_to(status);
    statistics.add(loop.dispatcher().statistics().rows());
  });
  std::ranges::sort(status.connections, {}, &ConnectionStatus::id);
  status.procedures = statistics.rows();
  return status;
}

}  // namespace rpcrdma::rpc
