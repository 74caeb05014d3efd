#pragma once

// Divides a server's memory for calls among its connections, so that none can keep the others out.
//
// A connection may hold as much as it leaves free, and an address three times as much. So one
// connection gets half at most, one address three quarters, and a crowd gets equal parts with one
// part to spare. Many addresses can still take it all: then those that do not move their data are
// evicted, as soon as somebody has to wait with nothing.

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <list>
#include <map>
#include <optional>

#include "lib/base/fault.hpp"
#include "rpcrdma/address.hpp"
#include "rpcrdma/scheduler.hpp"

namespace rpcrdma::transport {

class Shares {
 public:
  class Share;

  /// Of a connection that is waiting for its peer.
  struct Progress {
    std::uint64_t moved = 0;  ///< Bytes, since it opened.
    std::uint64_t step = 0;   ///< So many more may have to move before that count changes.
  };

  struct Supply {
    Function<std::size_t()> capacity;
    Function<bool()> has_own_queue;  ///< Whether somebody waits for it elsewhere. May be empty.
  };

  Shares(Scheduler& scheduler, Supply supply)
      : supply_(std::move(supply)), next_turn_(scheduler), review_(scheduler) {}

 private:
  struct Host {
    std::size_t held = 0;
    std::size_t members = 0;
  };
  using Hosts = std::map<Address, Host>;

  std::size_t unheld() const;
  bool is_promised_ahead_of(const Share& asker) const;
  void serve_soon();
  void serve();
  void review_soon();
  void review();

  Supply supply_;
  Hosts hosts_;
  std::list<Share*> members_;
  std::list<Share*> queue_;
  std::size_t held_ = 0;
  bool serving_ = false;
  const Share* turn_ = nullptr;
  Timer next_turn_;
  Timer review_;
};

/// One connection's part. Its callbacks come from the loop, and must not destroy any share.
class Shares::Share {
 public:
  struct Events {
    Task on_turn;  ///< Ask again.

    /// Twice a second while it holds memory. It gives none unless it is waiting for its peer.
    Function<std::optional<Progress>()> on_review;

    Function<void(Fault)> on_evicted;
  };

  Share(Shares& shares, const Address& peer, Events events);
  Share(const Share&) = delete;
  Share& operator=(const Share&) = delete;
  ~Share();

  /// Whether it may hold `size` more now. If not, it is in the queue.
  bool admits(std::size_t size);
  void leave_queue();

  /// Says what it holds in all, admitted or not.
  void hold(std::size_t total);

  /// No callback follows. What it holds counts until it is destroyed.
  void stop();

  /// It is in the queue, and not only because it has much itself.
  bool is_crowded_out() const { return place_ && shares_.held_ > held_; }

 private:
  friend class Shares;

  bool fits(std::size_t size, std::size_t free) const;
  bool is_lagging();

  Shares& shares_;
  Events events_;
  Hosts::iterator host_;
  std::list<Share*>::iterator membership_;
  std::optional<std::list<Share*>::iterator> place_;
  std::size_t held_ = 0;
  std::size_t wanted_ = 0;
  std::uint64_t moved_ = 0;  ///< When it last kept up.
  int lagging_reviews_ = 0;
  bool stopped_ = false;
};

}  // namespace rpcrdma::transport
