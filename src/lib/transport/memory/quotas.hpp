#pragma once

// Divides a server's memory for calls among its connections, so that none can keep the others out.
//
// A connection may hold no more than the memory that is still free, and all the connections of one
// address no more than three times that. So one connection gets half at most, one address three
// quarters, and N busy connections get 1/(N+1) each. Many addresses together can still take it all.
// Then connections that do not move their data are evicted, as soon as a connection that holds
// nothing has to wait.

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

class QuotaTable {
 public:
  class Quota;

  /// The progress of a connection that is waiting for its peer.
  struct Progress {
    std::uint64_t moved = 0;  ///< Bytes, since it opened.
    std::uint64_t step = 0;   ///< This many more bytes may have to move before `moved` changes.
  };

  struct Supply {
    Function<std::size_t()> capacity;
    Function<bool()> has_own_queue;  ///< Whether the pool has waiters too. May be empty.
  };

  QuotaTable(Scheduler& scheduler, Supply supply)
      : supply_(std::move(supply)), next_turn_(scheduler), review_(scheduler) {}

 private:
  struct Host {
    std::size_t held = 0;
    std::size_t members = 0;
  };
  using Hosts = std::map<Address, Host>;

  std::size_t unheld() const;
  bool is_promised_ahead_of(const Quota& asker) const;
  void serve_soon();
  void serve();
  void review_soon();
  void review();

  Supply supply_;
  Hosts hosts_;
  std::list<Quota*> members_;
  std::list<Quota*> queue_;
  std::size_t held_ = 0;
  bool serving_ = false;
  const Quota* turn_ = nullptr;
  Timer next_turn_;
  Timer review_;
};

/// One connection's quota. Its callbacks come from the loop, and must not destroy any quota.
class QuotaTable::Quota {
 public:
  struct Events {
    Task on_turn;  ///< Call admits() again.

    /// Runs twice a second while the connection holds memory. Returns nothing unless the connection
    /// is waiting for its peer.
    Function<std::optional<Progress>()> on_review;

    Function<void(Fault)> on_evicted;
  };

  Quota(QuotaTable& quotas, const Address& peer, Events events);
  Quota(const Quota&) = delete;
  Quota& operator=(const Quota&) = delete;
  ~Quota();

  /// Whether the connection may hold `size` more now. If not, it joins the queue.
  bool admits(std::size_t size);
  void leave_queue();

  /// Reports all that the connection holds, whether or not it was admitted.
  void hold(std::size_t total);

  /// No callback follows. The memory that is held still counts until the quota is destroyed.
  void stop();

  /// Whether the connection is queued while other connections hold memory too.
  bool is_crowded_out() const { return queue_position_ && quotas_.held_ > held_; }

 private:
  friend class QuotaTable;

  bool fits(std::size_t size, std::size_t free) const;
  bool is_lagging();

  QuotaTable& quotas_;
  Events events_;
  Hosts::iterator host_;
  std::list<Quota*>::iterator membership_;
  std::optional<std::list<Quota*>::iterator> queue_position_;
  std::size_t held_ = 0;
  std::size_t wanted_ = 0;
  std::uint64_t moved_ = 0;  ///< Progress::moved at the last review that found enough progress.
  int lagging_reviews_ = 0;
  bool stopped_ = false;
};

}  // namespace rpcrdma::transport
