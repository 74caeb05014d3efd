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
class LoopRunner {
 public:
  explicit LoopRunner(EventLoop& loop) : loop_(loop) {}

  EventLoop& loop() const { return loop_; }

  /// Runs the loop until `done` returns true. The code that makes it true must stop the loop.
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

struct SyncClientOptions {
  /// For connecting, and for each call.
  Duration timeout = std::chrono::seconds(10);
  MemoryRegistration memory_registration = MemoryRegistration::automatic;
  std::shared_ptr<Logger> logger;  ///< Gets a copy of each record of the library.
};

/// What the connection log has reported since the client was last reset.
struct ConnectionEvents {
  std::size_t closes = 0;
  std::string reason;    ///< The log's word for the latest failure, unless a call has worked since.
  std::string message;   ///< The message of the latest close or failed attempt.
  std::string fallback;  ///< The message of the latest `memreg_fallback`.
  bool probe_refused = false;
};

/// A blocking RPC client that connects as a mount would.
class SyncClient {
 public:
  SyncClient(LoopRunner& runner, Url url, SyncClientOptions options);

  /// A new client for another transport or port of the same server address.
  SyncClient to_same_host(Transport transport, std::uint16_t port) const;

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

  /// Cancels every call and drops the connection, so that a failed call cannot affect the next.
  void reset();

  LoopRunner& runner() const { return runner_; }
  Client& rpc_client() { return *rpc_; }
  const Url& url() const { return url_; }
  Duration timeout() const { return options_.timeout; }
  ConnectionStatus connection() const;
  ConnectionEvents events() const;

  /// `SCHEME://HOST:PORT`
  std::string name() const;

 private:
  class EventRecorder;

  LoopRunner& runner_;
  Url url_;
  SyncClientOptions options_;
  Credentials user_;
  std::shared_ptr<EventRecorder> recorder_;
  std::optional<Client> rpc_;
};

/// `10 s`, `0.5 s`
std::string in_seconds(Duration time);

}  // namespace rpcrdma::diagnosis
