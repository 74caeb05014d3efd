#pragma once

#include <cerrno>
#include <chrono>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "nfs/xdr/procedure.hpp"
#include "rpcrdma/client.hpp"

namespace rpcrdma::diagnosis {

/// Lets straight-line code wait on an event loop, until it is interrupted.
class Driver {
 public:
  explicit Driver(EventLoop& loop) : loop_(loop) {}

  EventLoop& loop() const { return loop_; }

  /// Runs the loop until `done` holds. Whatever makes it hold must stop the loop.
  Result<void> run_until(const Function<bool()>& done);
  Result<void> sleep(Duration time);

  /// Ends this wait, and every later one until resume(), as `cancelled`.
  void interrupt();
  void resume() { interrupted_ = false; }
  bool interrupted() const { return interrupted_; }

 private:
  EventLoop& loop_;
  bool interrupted_ = false;
};

struct SessionOptions {
  /// For connecting, and for each call.
  Duration patience = std::chrono::seconds(10);
  MemoryRegistration memory_registration = MemoryRegistration::automatic;
};

/// What the connection log has said since the session was last renewed.
struct Evidence {
  std::size_t closes = 0;
  std::string reason;    ///< The log's word for the latest failure, unless a call has worked since.
  std::string message;   ///< Of the latest close or failed attempt.
  std::string fallback;  ///< The message of the latest `memreg_fallback`.
};

/// A client that connects as a mount would, and whose calls return their results.
class Session {
 public:
  Session(Driver& driver, Url url, SessionOptions options);

  /// Another session with the same machine.
  Session beside(Transport transport, std::uint16_t port) const;

  Result<void> connect();
  Result<Reply> call(Call call);

  /// Calls as this process's user.
  template <typename Procedure>
  Result<typename Procedure::Results> ask(const typename Procedure::Arguments& arguments) {
    return results_of<Procedure>(call(call_to<Procedure>(arguments)));
  }

  template <typename Procedure>
  Call call_to(const typename Procedure::Arguments& arguments) const {
    Call call = nfs::make_call<Procedure>(arguments);
    call.credentials = user_;
    return call;
  }

  template <typename Procedure>
  static Result<typename Procedure::Results> results_of(const Result<Reply>& reply) {
    if (!reply) {
      return reply.error();
    }
    auto results = nfs::decode<typename Procedure::Results>(reply->results);
    if (!results) {
      return Error{ErrorCode::bad_reply, EPROTO, "the server's answer makes no sense"};
    }
    return std::move(*results);
  }

  /// Cancels every call and starts afresh, so that one that failed cannot spoil the next.
  void renew();

  Driver& driver() const { return driver_; }
  Client& client() { return *client_; }
  const Url& url() const { return url_; }
  Duration patience() const { return options_.patience; }
  ConnectionStatus link() const;
  Evidence evidence() const;

  /// `SCHEME://HOST:PORT`
  std::string name() const;

 private:
  class Witness;

  Driver& driver_;
  Url url_;
  SessionOptions options_;
  Credentials user_;
  std::shared_ptr<Witness> witness_;
  std::optional<Client> client_;
};

/// `10 s`, `0.5 s`
std::string in_seconds(Duration time);

}  // namespace rpcrdma::diagnosis
