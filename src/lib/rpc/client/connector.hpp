#pragma once

// Makes attempts to connect until one succeeds.
//
// From start() to success, the timer for the next attempt is always armed, whatever the attempts
// under way are doing. So no lost event can end the retrying, and an attempt that is stuck in a
// black hole delays nothing. Attempts overlap, and the first to open wins.

#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <random>
#include <vector>

#include "lib/base/resolver.hpp"
#include "lib/rpc/deferred_deleter.hpp"
#include "lib/transport/channel.hpp"

namespace rpcrdma::rpc {

class Connector {
 public:
  /// How soon attempts follow one another.
  enum class Pace : std::uint8_t {
    urgent,   ///< Calls are waiting on a connection that was lost.
    first,    ///< There is no sign of trouble yet, so a slow attempt is left to finish alone.
    relaxed,  ///< Nothing is waiting.
  };

  class Owner {
   public:
    virtual ~Owner() = default;
    virtual Pace pace() const = 0;

    /// The Connector has stopped. The channel needs a new observer.
    virtual void on_channel_opened(std::unique_ptr<transport::Channel> channel) = 0;

    /// The address is empty if the name did not resolve.
    virtual void on_attempt_failed(const Address& peer, const Fault& fault) = 0;
  };

  struct Target {
    Url url;
    AddressFamily family = AddressFamily::any;
    Address last_good;  ///< Of an earlier client, if any.
  };

  Connector(Scheduler& scheduler, Resolver& resolver, transport::ChannelFactory& factory,
            Target target, std::uint32_t seed, Owner& owner);
  ~Connector();

  /// The first attempt is immediate, unless the last connection died before it was any use. `loss`
  /// is why that one closed.
  void start(std::optional<Reason> loss);
  void stop();

  /// Reschedules the next attempt, because calls are now waiting.
  void reschedule();

  /// Skips what is left of the pause.
  void try_now() {
    hold_off_until_ = {};
    next_.start({}, [this] { launch(); });
  }

  /// Until an attempt succeeds, attempts go round all the name's addresses, and not just to the one
  /// that worked last.
  void try_all_addresses() { tries_all_addresses_ = true; }

  /// No attempt starts for this long, unless try_now() says so.
  void hold_off(Duration length);
  bool is_held_off() const { return scheduler_.now() < hold_off_until_; }

  /// Until an attempt has succeeded, attempts go to the address that comes `step` after `leader`
  /// among the name's addresses of that family.
  void follow(const Address& leader, std::uint32_t step) {
    leader_ = leader;
    step_ = step;
  }

  /// The last connection was of use, so its loss is no reason to back off.
  void reset_backoff() { backoff_steps_ = 0; }

  std::uint64_t attempts() const { return attempts_; }  ///< Since start().
  std::size_t address_count() const { return address_count_; }
  std::optional<Duration> time_to_next_attempt() const;

 private:
  class Attempt;

  void launch();
  std::vector<Address> candidates(std::vector<Address> addresses) const;
  void on_resolved(Attempt& attempt, const Resolver::LookupResult& addresses);
  void on_opened(Attempt& attempt);
  void on_failed(Attempt& attempt, const Fault& fault);
  void abandon(Attempt& attempt);
  void schedule();
  void note_outcome(Reason reason);
  Duration pause() const;

  Scheduler& scheduler_;
  Resolver& resolver_;
  transport::ChannelFactory& factory_;
  Target target_;
  Owner& owner_;
  std::minstd_rand random_;

  Timer next_;
  TimePoint pause_began_;
  TimePoint hold_off_until_;
  Pace scheduled_pace_ = Pace::urgent;
  std::uint32_t backoff_steps_ = 0;
  /// Of the newest attempt; none while that attempt is under way.
  std::optional<Reason> last_failure_;
  std::uint64_t attempts_ = 0;
  std::uint32_t unanswered_ = 0;  ///< Attempts since the last that failed.
  TimePoint path_trusted_until_;

  std::size_t address_count_ = 1;
  Address last_good_;
  Address leader_;
  std::uint32_t step_ = 0;
  bool tries_all_addresses_ = false;

  DeferredDeleter deleter_;
  std::list<std::shared_ptr<Attempt>> under_way_;  ///< Oldest first.
};

}  // namespace rpcrdma::rpc
