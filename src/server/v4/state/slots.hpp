#pragma once

// A session's slots, whose reply cache gives exactly-once semantics (RFC 8881 §2.10.6), and how a
// call finds them without the tables' lock. Locks are taken in this order: the tables', a client's
// stateids, a stripe of the Bindings, a slot.

#include <array>
#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "nfs/v4/sessions.hpp"
#include "server/v4/compound.hpp"
#include "server/v4/state/shared_client.hpp"

namespace rpcrdma::server::v4::state {

struct alignas(kCacheLineSize) Slot {
  enum class Phase : std::uint8_t { unused, running, answered };

  std::mutex mutex;
  Phase phase = Phase::unused;
  std::uint32_t seqid = 0;
  std::uint64_t fingerprint = 0;  ///< Tells a retransmission from a false retry.
  std::optional<Message> reply;   ///< The cached reply, if there is one.
  Task resume_retransmission;     ///< Resumes a retransmission once the original ends.
};

/// It outlives its session while calls hold its slots.
struct alignas(kCacheLineSize) SlotTable {
  SlotTable(wire::ClientId id, std::shared_ptr<SharedClient> shared, const wire::ChannelAttrs& fore)
      : client_id(id), client(std::move(shared)), limits(fore), slots(fore.maxrequests) {}

  const wire::ClientId client_id;
  const std::shared_ptr<SharedClient> client;
  const wire::ChannelAttrs limits;
  std::vector<Slot> slots;
  std::atomic<std::uint32_t> status_flags = 0;  ///< Written under the tables' lock.
};

/// One connection's way to a session. Calls count their references here and not in the SlotTable,
/// which all of the session's loops read.
struct alignas(kCacheLineSize) Binding {
  std::shared_ptr<SlotTable> table;
  std::size_t part = 0;  ///< For SharedClient::read().
};

/// What SEQUENCE checks of its COMPOUND. Sizes include the RPC header.
struct SequenceCall {
  wire::Sequence::Arguments arguments;
  ConnectionId connection = 0;
  std::uint32_t operations = 0;
  std::size_t size = 0;
  std::size_t least_reply_size = 0;
  std::uint64_t fingerprint = 0;
  TimePoint now;

  /// Gives the task that starts this call again, if it is to wait for its original. The task may
  /// run on another thread at once.
  Function<Task()> park;
};

struct SequenceOutcome {
  enum class Kind : std::uint8_t {
    refused,
    fresh,     ///< A new call, which holds `slot_ref` until release_slot().
    answered,  ///< A retransmission. `reply` is set if the reply was cached.
    parked,    ///< A retransmission that waits for its original.
    running,   ///< The same, except that it has no `park`, or that another waits already.
  };

  Kind kind = Kind::refused;
  wire::Sequence::Results results;
  std::optional<SlotRef> slot_ref;
  std::optional<Message> reply;
};

/// The rules of SEQUENCE. It renews the lease of a call that it does not refuse.
SequenceOutcome enter_slot(const std::shared_ptr<const Binding>& binding,
                           const SequenceCall& incoming);

/// Caches the reply and renews the lease. Run the task, if there is one, with no lock held.
[[nodiscard]] Task release_slot(const SlotRef& slot_ref, std::optional<Message> reply,
                                TimePoint now);

bool has_running_call(SlotTable& table);

/// Which connections are associated with which sessions (RFC 8881 §2.10.3.1). It is striped by
/// connection, so a loop seldom meets another here. Only acquire_slot() may be called without the
/// tables' lock.
class Bindings {
 public:
  /// None unless the call's connection has a Binding to its session.
  std::optional<SequenceOutcome> acquire_slot(const SequenceCall& incoming);

  /// With a null `binding` the connection stays associated, but its next call needs the tables.
  /// Once this returns, no call is on its way into a slot through the earlier binding.
  void set(ConnectionId connection, wire::SessionId session,
           std::shared_ptr<const Binding> binding);
  void erase(ConnectionId connection, wire::SessionId session);

  std::vector<wire::SessionId> sessions_of(ConnectionId connection);

 private:
  static constexpr unsigned kStripeBits = 8;

  struct alignas(kCacheLineSize) Stripe {
    std::mutex mutex;
    std::map<std::pair<ConnectionId, wire::SessionId>, std::shared_ptr<const Binding>> bindings;
  };

  Stripe& stripe_of(ConnectionId connection) {
    return stripes_[connection * kOddMixer >> (64 - kStripeBits)];
  }

  std::array<Stripe, std::size_t{1} << kStripeBits> stripes_;
};

}  // namespace rpcrdma::server::v4::state
