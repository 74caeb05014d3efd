#include "admin/doctor/sync_client.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <mutex>
#include <variant>

namespace rpcrdma::diagnosis {
namespace {

Credentials own_credentials() {
  Credentials user{.uid = ::geteuid(), .gid = ::getegid()};
  user.groups.resize(static_cast<std::size_t>(std::max(::getgroups(0, nullptr), 0)));
  const int count = ::getgroups(static_cast<int>(user.groups.size()), user.groups.data());
  user.groups.resize(std::min(user.groups.size(), static_cast<std::size_t>(std::max(count, 0))));
  return user;
}

/// The first outcome that is delivered to it. An interrupted wait leaves its handler behind, so the
/// two share the place for it.
template <typename Value>
class Awaited {
 public:
  explicit Awaited(Driver& driver) : driver_(driver) {}

  auto handler() const {
    return [&loop = driver_.loop(), place = outcome_](Result<Value> outcome) {
      if (!place->has_value()) {
        place->emplace(std::move(outcome));
        loop.stop();
      }
    };
  }

  Result<Value> wait() {
    if (const auto waited = driver_.run_until([this] { return outcome_->has_value(); }); !waited) {
      return waited.error();
    }
    return std::move(**outcome_);
  }

 private:
  Driver& driver_;
  std::shared_ptr<std::optional<Result<Value>>> outcome_ =
      std::make_shared<std::optional<Result<Value>>>();
};

}  // namespace

Result<void> Driver::run_until(const Function<bool()>& done) {
  while (!done()) {
    if (interrupted_) {
      return Error{ErrorCode::cancelled, EINTR, "interrupted"};
    }
    loop_.run();
  }
  return {};
}

Result<void> Driver::sleep(Duration time) {
  Awaited<void> woken(*this);
  Timer alarm(loop_);
  alarm.start(time, [wake = woken.handler()] { wake({}); });
  return woken.wait();
}

void Driver::interrupt() {
  interrupted_ = true;
  loop_.stop();
}

/// The library's errors say what went wrong in words. Its log also has names that a program can
/// use.
class Session::Witness final : public Logger {
 public:
  void write(LogRecord record) override {
    const std::lock_guard lock(mutex_);
    if (record.event == "memreg_fallback") {
      evidence_.fallback = std::move(record.message);
    } else if (record.event == "closed" || record.event == "connect_failed") {
      evidence_.closes += record.event == "closed" ? 1U : 0U;
      evidence_.message = std::move(record.message);
      const auto reason = std::ranges::find(record.fields, "reason", &LogField::name);
      evidence_.reason = reason == record.fields.end() ? "" : std::get<std::string>(reason->value);
    }
  }

  void note_recovery() {
    const std::lock_guard lock(mutex_);
    evidence_.reason.clear();
  }

  Evidence evidence() const {
    const std::lock_guard lock(mutex_);
    return evidence_;
  }

 private:
  mutable std::mutex mutex_;
  Evidence evidence_;
};

Session::Session(Driver& driver, Url url, SessionOptions options)
    : driver_(driver), url_(std::move(url)), options_(options), user_(own_credentials()) {
  renew();
}

Session Session::beside(Transport transport, std::uint16_t port) const {
  const Address peer = link().peer;
  const bool knows_address = peer.family() != AddressFamily::any;
  return {driver_, Url{transport, knows_address ? peer.host() : url_.host, port}, options_};
}

void Session::renew() {
  client_.reset();
  witness_ = std::make_shared<Witness>();
  client_.emplace(driver_.loop(), url_,
                  ClientOptions{.logger = witness_,
                                .reserved_port = ::geteuid() == 0,
                                .memory_registration = options_.memory_registration});
}

Result<void> Session::connect() {
  Awaited<void> connected(driver_);
  client_->connect(connected.handler());
  Timer deadline(driver_.loop());
  deadline.start(options_.patience, [this, end = connected.handler()] {
    end(Error{ErrorCode::timed_out, ETIMEDOUT,
              fmt::format("cannot connect to {}: no answer for {}", name(),
                          in_seconds(options_.patience))});
  });
  return connected.wait();
}

Result<Reply> Session::call(Call call) {
  Awaited<Reply> reply(driver_);
  call.deadline = call.deadline.value_or(options_.patience);
  client_->call(std::move(call), reply.handler());
  Result<Reply> outcome = reply.wait();
  if (outcome) {
    witness_->note_recovery();
  }
  return outcome;
}

ConnectionStatus Session::link() const {
  ClientStatus status = client_->status();
  return status.connections.empty() ? ConnectionStatus() : std::move(status.connections.front());
}

Evidence Session::evidence() const { return witness_->evidence(); }

std::string Session::name() const { return Url{url_.transport, url_.host, url_.port}.to_string(); }

std::string in_seconds(Duration time) {
  return fmt::format("{:g} s", std::chrono::duration<double>(time).count());
}

}  // namespace rpcrdma::diagnosis
