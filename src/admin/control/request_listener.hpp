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

enum class Rights : std::uint8_t { look, change };

using OnReply = Function<void(std::string reply)>;

/// Serves a listening socket whose every connection carries one request and one reply. It never
/// blocks the loop, and bounds the number of visitors, their time and the size of their requests.
class Reception {
 public:
  /// For each kind of rights, so that other users cannot crowd out root.
  static constexpr std::ptrdiff_t kMaxVisitors = 16;
  static constexpr int kBacklog = 64;

  struct Rules {
    std::string_view request_end;  ///< A constant.
    std::size_t max_request_size = 0;
    Duration patience{};         ///< For the request, and then for each part of the reply,
    Duration answer_patience{};  ///< and this much more if the answer comes later.
    Function<Rights(int socket)> rights_of;
    /// Gets the request without its end, or as much as is allowed of one that has none.
    Function<void(std::string_view request, Rights rights, OnReply reply)> respond;
  };

  static Result<std::unique_ptr<Reception>> open(EventLoop& loop, UniqueFd listener, Rules rules);

 private:
  struct Visitor {
    Visitor(EventLoop& loop, UniqueFd accepted, Rights granted)
        : socket(std::move(accepted)), rights(granted), deadline(loop) {}

    /// A part of a request counts for nothing, or a trickle could hold a place for hours.
    std::size_t progress() const { return asked ? 1 + sent : 0; }

    UniqueFd socket;
    Rights rights;
    EventLoop::Watch watch;
    Timer deadline;
    std::string request;
    std::shared_ptr<Visitor*> asked;  ///< Set once the request is whole. A late reply watches it.
    std::string reply;
    std::size_t sent = 0;
  };

  Reception(EventLoop& loop, UniqueFd listener, Rules rules)
      : loop_(loop),
        rules_(std::move(rules)),
        listener_(std::move(listener)),
        accept_retry_(loop) {}

  void admit();
  bool make_room(Rights rights);
  void pass_on(Visitor& visitor, std::string_view request);
  void allow(Visitor& visitor, Duration time);
  /// Returns false when the visit is over.
  bool attend(Visitor& visitor);

  EventLoop& loop_;
  Rules rules_;
  UniqueFd listener_;
  EventLoop::Watch watch_;
  Timer accept_retry_;
  std::uint64_t visits_ = 0;
  std::map<std::uint64_t, Visitor> visitors_;  ///< In order of arrival.
};

}  // namespace rpcrdma::control
