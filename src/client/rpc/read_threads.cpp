#include "client/rpc/read_threads.hpp"

#include <algorithm>
#include <tuple>

#include "client/rpc/mount_steps.hpp"
#include "client/rpc/remote_export.hpp"
#include "support/executor.hpp"

namespace rpcrdma::client {
namespace {

/// Tells the ids of large reads from those of the main client.
constexpr CallId kReadIds = CallId{1} << 63;

bool is_large_read(const Call& call) {
  return call.max_bulk_size >= ReadThreads::kLeastSize && call.may_move && !call.connection;
}

bool is_usable_socket(const ConnectionStatus& path) {
  return path.transport != Transport::rdma && path.state == ConnectionState::connected &&
         path.use == PathUse::active && path.answered > 0 && !path.outage;
}

Error cancellation() { return {ErrorCode::cancelled, ECANCELED, "the call was cancelled"}; }

void add_calls(ClientStatus& total, const ClientStatus& part) {
  const auto key = [](const ProcedureStatus& row) {
    return std::tuple(row.program, row.version, row.procedure);
  };
  for (const ProcedureStatus& row : part.procedures) {
    total.calls += row.calls;
    const auto sum = std::ranges::lower_bound(total.procedures, key(row), {}, key);
    if (sum == total.procedures.end() || key(*sum) != key(row)) {
      total.procedures.insert(sum, row);
      continue;
    }
    sum->calls += row.calls;
    sum->argument_bytes += row.argument_bytes;
    sum->result_bytes += row.result_bytes;
    sum->latency.sum += row.latency.sum;
    std::ranges::transform(sum->latency.counts, row.latency.counts, sum->latency.counts.begin(),
                           std::plus());
  }
}

}  // namespace

struct ReadThreads::Thread {
  Thread(std::unique_ptr<EventLoop> own_loop, const Url& server, ClientOptions options)
      : loop(std::move(own_loop)), client(std::in_place, *loop, server, std::move(options)) {}
  Thread(const Thread&) = delete;
  Thread& operator=(const Thread&) = delete;
  ~Thread() {
    loop->stop();
    job = {};
    client.reset();
  }

  std::weak_ptr<Thread> self;
  std::unique_ptr<EventLoop> loop;
  std::optional<Client> client;
  BackgroundJob job;

  // These belong to the mount's loop.
  std::optional<ConnectionId> connection;
  std::size_t load = 0;
  ClientStatus status;  ///< As of its last reply.
};

ReadThreads::ReadThreads(Scheduler& scheduler, std::unique_ptr<RpcClient> main,
                         ClientOptions options, std::size_t limit)
    : scheduler_(scheduler),
      main_(std::move(main)),
      options_(std::move(options)),
      limit_(limit),
      last_id_(kReadIds),
      idle_timer_(scheduler),
      cancel_timer_(scheduler) {}

ReadThreads::~ReadThreads() {
  next_start_ = TimePoint::max();
  end_threads();
  main_.reset();
}

CallId ReadThreads::call(Call call, ReplyHandler on_reply) {
  if (!is_large_read(call)) {
    return main_->call(std::move(call), std::move(on_reply));
  }
  // A lone read would only be delayed.
  Thread* const thread = reads_.empty() ? nullptr : choose_thread();
  const CallId id = ++last_id_;
  Read& read = reads_[id] = {std::move(call), std::move(on_reply), scheduler_.now()};
  if (thread != nullptr) {
    send_on_thread(id, read, *thread);
  } else {
    send_on_main(id, read);
  }
  return id;
}

ReadThreads::Thread* ReadThreads::choose_thread() {
  Thread* best = nullptr;
  bool is_one_connecting = false;
  for (const std::shared_ptr<Thread>& thread : threads_) {
    is_one_connecting = is_one_connecting || !thread->connection;
    if (thread->connection && (best == nullptr || thread->load < best->load)) {
      best = thread.get();
    }
  }
  if ((best == nullptr || best->load > 0) && !is_one_connecting && threads_.size() < limit_ &&
      scheduler_.now() >= next_start_) {
    add_thread();
  }
  return best;
}

void ReadThreads::add_thread() {
  std::vector<ConnectionStatus> paths = main_->status().connections;
  std::erase_if(paths, std::not_fn(is_usable_socket));
  const TimePoint earliest = std::exchange(next_start_, scheduler_.now() + kRest);
  if (paths.empty()) {
    return;
  }
  Result<std::unique_ptr<EventLoop>> loop = EventLoop::create();
  if (!loop) {
    return;
  }
  const ConnectionStatus& path = paths[threads_.size() % paths.size()];
  const auto added = std::make_shared<Thread>(
      std::move(*loop), Url{path.transport, path.peer.host(), path.peer.port()},
      one_path_like(options_));
  Thread& thread = *added;
  thread.self = added;
  thread.client->connect([this, &thread](const Result<void>& connected) {
    if (!connected) {
      report(thread, [this, &thread] { end_thread(thread); });
      return;
    }
    report(thread, [&thread, id = thread.client->status().connections.front().id] {
      thread.connection = id;
    });
  });
  if (auto job = BackgroundJob::start("read", [&thread] { thread.loop->run(); })) {
    thread.job = std::move(*job);
    threads_.push_back(added);
    next_start_ = earliest;
  }
}

void ReadThreads::report(Thread& thread, Task task) {
  scheduler_.post([alive = thread.self, work = std::move(task)] {
    if (!alive.expired()) {
      work();
    }
  });
}

void ReadThreads::send_on_thread(CallId id, Read& read, Thread& thread) {
  read.thread = &thread;
  ++thread.load;
  const Call& model = read.call;
  Call copy{model.program,           model.version,          model.procedure,     model.credentials,
            model.arguments.share(), model.max_results_size, model.max_bulk_size, model.deadline};
  copy.connection = thread.connection;
  copy.counted_as = model.counted_as;
  thread.loop->post([this, id, &thread, call = std::move(copy)]() mutable {
    thread.client->call(std::move(call), [this, id, &thread](Result<Reply> reply) {
      if (!reply) {
        report(thread, [this, &thread] { end_thread(thread); });
        return;
      }
      report(thread, [this, id, &thread, results = std::move(reply->results),
                      status = thread.client->status()]() mutable {
        --thread.load;
        thread.status = std::move(status);
        finish(id, Reply{std::move(results)});
      });
    });
  });
}

void ReadThreads::send_on_main(CallId id, Read& read) {
  const bool is_resent = std::exchange(read.thread, nullptr) != nullptr;
  if (const auto limit = read.call.deadline ? read.call.deadline : total_timeout_of(options_);
      limit && is_resent) {
    read.call.deadline = std::max(read.began + *limit - scheduler_.now(), Duration(1));
  }
  read.main_id = main_->call(std::exchange(read.call, {}), [this, id, is_resent](auto reply) {
    if (reply) {
      reply->resent = reply->resent || is_resent;
    }
    finish(id, std::move(reply));
  });
  if (!read.on_reply || std::ranges::count(cancelled_, id) > 0) {
    main_->cancel(*read.main_id);
  }
}

/// The handler may destroy this object.
void ReadThreads::finish(CallId id, Result<Reply> reply) {
  const Read read = std::move(reads_.extract(id).mapped());
  if (reads_.empty() && !threads_.empty()) {
    idle_timer_.start(kRest, [this] {
      if (reads_.empty()) {
        const TimePoint earliest = next_start_;
        end_threads();
        next_start_ = earliest;
      }
    });
  }
  if (read.on_reply) {
    read.on_reply(std::move(reply));
  }
  if (read.call.on_settled) {
    read.call.on_settled();
  }
}

void ReadThreads::end_thread(Thread& thread) {
  next_start_ = std::max(next_start_, scheduler_.now() + kRest);
  add_calls(ended_, thread.status);
  for (auto& [id, read] : reads_) {
    if (read.thread == &thread) {
      send_on_main(id, read);
    }
  }
  std::erase_if(threads_, [&](const auto& held) { return held.get() == &thread; });
}

void ReadThreads::end_threads() {
  while (!threads_.empty()) {
    end_thread(*threads_.front());
  }
}

/// A thread's call runs on, so that it is settled only once the server is done with it.
void ReadThreads::cancel(CallId id) {
  const auto found = reads_.find(id);
  if (id < kReadIds || (found != reads_.end() && found->second.main_id)) {
    main_->cancel(id < kReadIds ? id : found->second.main_id.value_or(0));
    return;
  }
  cancelled_.push_back(id);
  cancel_timer_.start(Duration::zero(), [this] {
    std::vector<ReplyHandler> handlers;
    for (const CallId cancelled : std::exchange(cancelled_, {})) {
      if (const auto read = reads_.find(cancelled); read != reads_.end() && read->second.on_reply) {
        handlers.push_back(std::exchange(read->second.on_reply, {}));
      }
    }
    for (const ReplyHandler& handler : handlers) {
      handler(cancellation());
    }
  });
}

void ReadThreads::reconnect() {
  end_threads();
  main_->reconnect();
}

ClientStatus ReadThreads::status() const {
  ClientStatus total = main_->status();
  add_calls(total, ended_);
  for (const std::shared_ptr<Thread>& thread : threads_) {
    add_calls(total, thread->status);
    total.waiting += thread->load;
    total.memory.registered += thread->status.memory.registered;
  }
  return total;
}

}  // namespace rpcrdma::client
