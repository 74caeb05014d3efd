#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "rpcrdma/event_loop.hpp"
#include "rpcrdma/function.hpp"
#include "rpcrdma/result.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::control {

/// What a caller may ask for.
enum class Privilege : std::uint8_t {
  status_only,  ///< Any local user.
  full,         ///< Root, and the user who runs the process.
};

using OnReply = Function<void(std::string reply)>;

/// Serves a listening socket on which each connection carries one request and one reply. It never
/// blocks the loop, and it bounds the number of connections, their idle time and the size of a
/// request.
class RequestListener {
 public:
  /// Counted for each privilege separately, so that other users cannot crowd out root.
  static constexpr std::ptrdiff_t kMaxConnections = 16;
  static constexpr int kBacklog = 64;

  struct Config {
    std::string_view request_end;  ///< The terminator of a request. It must be a string literal.
    std::size_t max_request_size = 0;
    Duration io_timeout{};      ///< For the whole request, and then for each part of the reply.
    Duration answer_timeout{};  ///< Added to io_timeout while `respond` has yet to answer.
    Function<Privilege(int socket)> privilege_of;
    /// Gets the request without its terminator, or the first max_request_size bytes of a request
    /// that has no terminator.
    Function<void(std::string_view request, Privilege privilege, OnReply reply)> respond;
  };

  static Result<std::unique_ptr<RequestListener>> open(EventLoop& loop, UniqueFd listener,
                                                       Config config);

 private:
  struct AcceptedConnection {
    AcceptedConnection(EventLoop& loop, UniqueFd accepted, Privilege granted)
        : socket(std::move(accepted)), privilege(granted), deadline(loop) {}

    /// A partial request is not progress, or a peer that trickles bytes could stay for hours.
    std::size_t progress() const { return reply_target ? 1 + sent : 0; }

    UniqueFd socket;
    Privilege privilege;
    EventLoop::Watch watch;
    Timer deadline;
    std::string request;
    /// Set once the request is complete. The reply callback holds a weak_ptr to this, so that a
    /// late reply to a closed connection is dropped.
    std::shared_ptr<AcceptedConnection*> reply_target;
    std::string reply;
    std::size_t sent = 0;
  };

  RequestListener(EventLoop& loop, UniqueFd listener, Config config)
      : loop_(loop),
        config_(std::move(config)),
        listener_(std::move(listener)),
        accept_retry_(loop) {}

  void accept_connection();
  bool make_room(Privilege privilege);
  void dispatch(AcceptedConnection& connection, std::string_view request);
  void start_timeout(AcceptedConnection& connection, Duration time);
  /// Receives or sends what it can. Returns false when the connection is to be closed.
  bool handle_io(AcceptedConnection& connection);

  EventLoop& loop_;
  Config config_;
  UniqueFd listener_;
  EventLoop::Watch watch_;
  Timer accept_retry_;
  std::uint64_t accepted_ = 0;
  std::map<std::uint64_t, AcceptedConnection> connections_;  ///< In order of arrival.
};

}  // namespace rpcrdma::control
