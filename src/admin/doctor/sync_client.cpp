#include "admin/doctor/sync_client.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <mutex>
#include <variant>

#include "admin/process/credentials.hpp"

namespace rpcrdma::diagnosis {
namespace {

/// Holds the first result that its handlers receive. A handler can outlive an interrupted wait, so
/// the storage is shared with it.
template <typename Value>
class PendingResult {
 public:
  explicit PendingResult(LoopRunner& runner) : runner_(runner) {}

  auto handler() const {
    return [&loop = runner_.loop(), shared = result_](Result<Value> result) {
      if (!shared->has_value()) {
        shared->emplace(std::move(result));
        loop.stop();
      }
    };
  }

  Result<Value> wait() {
    if (const auto waited = runner_.run_until([this] { return result_->has_value(); }); !waited) {
      return waited.error();
    }
    return std::move(**result_);
  }

 private:
  LoopRunner& runner_;
  std::shared_ptr<std::optional<Result<Value>>> result_ =
      std::make_shared<std::optional<Result<Value>>>();
};

}  // namespace

Result<void> LoopRunner::run_until(const Function<bool()>& done) {
  while (!done()) {
    if (interrupted_) {
      return Error{ErrorCode::cancelled, EINTR, "interrupted"};
    }
    loop_.run();
  }
  return {};
}

Result<void> LoopRunner::sleep(Duration time) {
  PendingResult<void> woken(*this);
  Timer alarm(loop_);
  alarm.start(time, [wake = woken.handler()] { wake({}); });
  return woken.wait();
}

void LoopRunner::interrupt() {
  interrupted_ = true;
  loop_.stop();
}

/// Records the library's connection log. Its errors have only a message for people, whereas its log
/// records carry a `reason` that a program can compare.
class SyncClient::EventRecorder final : public Logger {
 public:
  explicit EventRecorder(std::shared_ptr<Logger> next) : next_(std::move(next)) {}

  void write(LogRecord record) override {
    if (next_) {
      next_->write(record);
    }
    const std::lock_guard lock(mutex_);
    if (record.event == "memreg_fallback") {
      events_.fallback = std::move(record.message);
    } else if (record.event == "probe_refused") {
      events_.probe_refused = true;
    } else if (record.event == "closed" || record.event == "connect_failed") {
      events_.closes += record.event == "closed" ? 1U : 0U;
      events_.message = std::move(record.message);
      const auto reason = std::ranges::find(record.fields, "reason", &LogField::name);
      events_.reason = reason == record.fields.end() ? "" : std::get<std::string>(reason->value);
    }
  }

  void note_recovery() {
    const std::lock_guard lock(mutex_);
    events_.reason.clear();
  }

  ConnectionEvents events() const {
    const std::lock_guard lock(mutex_);
    return events_;
  }

 private:
  std::shared_ptr<Logger> next_;
  mutable std::mutex mutex_;
  ConnectionEvents events_;
};

SyncClient::SyncClient(LoopRunner& runner, Url url, SyncClientOptions options)
    : runner_(runner),
      url_(std::move(url)),
      options_(std::move(options)),
      user_(control::own_credentials()) {
  reset();
}

SyncClient SyncClient::to_same_host(Transport transport, std::uint16_t port) const {
  const Address peer = connection().peer;
  const bool knows_address = peer.family() != AddressFamily::any;
  return {runner_, Url{transport, knows_address ? peer.host() : url_.host, port}, options_};
}

void SyncClient::reset() {
  rpc_.reset();
  recorder_ = std::make_shared<EventRecorder>(options_.logger);
  rpc_.emplace(runner_.loop(), url_,
               ClientOptions{.logger = recorder_,
                             .reserved_port = ::geteuid() == 0,
                             .memory_registration = options_.memory_registration});
}

Result<void> SyncClient::connect() {
  PendingResult<void> connected(runner_);
  rpc_->connect(connected.handler());
  Timer deadline(runner_.loop());
  deadline.start(options_.timeout, [this, end = connected.handler()] {
    end(Error{ErrorCode::timed_out, ETIMEDOUT,
              fmt::format("cannot connect to {}: no answer for {}", name(),
                          in_seconds(options_.timeout))});
  });
  return connected.wait();
}

Result<Reply> SyncClient::call(Call call) {
  PendingResult<Reply> reply(runner_);
  call.deadline = call.deadline.value_or(options_.timeout);
  rpc_->call(std::move(call), reply.handler());
  Result<Reply> result = reply.wait();
  if (result) {
    recorder_->note_recovery();
  }
  return result;
}

ConnectionStatus SyncClient::connection() const {
  ClientStatus status = rpc_->status();
  return status.connections.empty() ? ConnectionStatus() : std::move(status.connections.front());
}

ConnectionEvents SyncClient::events() const { return recorder_->events(); }

std::string SyncClient::name() const {
  return Url{url_.transport, url_.host, url_.port}.to_string();
}

std::string in_seconds(Duration time) {
  return fmt::format("{:g} s", std::chrono::duration<double>(time).count());
}

}  // namespace rpcrdma::diagnosis
