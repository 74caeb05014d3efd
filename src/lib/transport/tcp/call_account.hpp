#pragma once

#include <cstddef>
#include <map>

#include "lib/transport/channel.hpp"
#include "lib/transport/memory/quotas.hpp"

namespace rpcrdma::transport {

/// What the calls of one stream hold of their server's memory, from first byte to last.
///
/// Nothing on a stream says how large a reply will be, so each call counts as at least a full READ
/// until it is answered. That lapses for one that runs for long: parked calls must block no others.
class CallAccount {
 public:
  CallAccount(Shares& shares, const Address& peer, Shares::Share::Events events)
      : share_(shares, peer, std::move(events)) {}

  /// Whether the next call, of at most `size`, may be read to its end and run. Asking again for the
  /// same call is free. After a refusal, the share's `on_turn` says when to ask.
  bool admits(std::size_t size);

  /// The record that was admitted turned out to be no call.
  void withdraw();

  /// The call that was admitted.
  void begin(Ticket ticket, std::size_t size);
  void end(Ticket ticket);

  /// A short reply may be a slice of a large buffer, which matters once it has to wait.
  void set_replies(std::size_t count, std::size_t bytes, bool are_waiting);

  /// Calls that were already running the last time now count for their own size alone.
  void lapse();
  void stop() { share_.stop(); }

 private:
  struct Running {
    std::size_t size = 0;
    std::size_t charge = 0;
  };

  void report() { share_.hold(for_next_ + for_running_ + for_replies_); }

  Shares::Share share_;
  std::map<Ticket, Running> running_;
  Ticket first_fresh_ = 0;
  std::size_t for_next_ = 0;
  std::size_t for_running_ = 0;
  std::size_t for_replies_ = 0;
};

}  // namespace rpcrdma::transport
