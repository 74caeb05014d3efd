#pragma once

#include "server/v4/state/tables.hpp"
#include "support/state_report.hpp"

// The ways in which the tables change. A ClientId may be that of a client which has gone since its
// call began; the answer is then `badsession`, or `expired` for a stateid.
namespace rpcrdma::server::v4::state {

template <typename Value>
using Verdict = Result<Value, Status>;

/// Where a call on client ids and sessions came from, and when.
struct Origin {
  Principal principal;
  Address peer;
  ConnectionId connection = 0;
  std::uint32_t minor_version = 1;
  TimePoint now;
};

// clients.cpp (RFC 8881 §2.4)

Client* find_client(Tables& tables, ClientId id);

/// Enters a client that has no sessions and no state yet.
Client& add_client(Tables& tables, Client client);

/// Ends all of its state, and its record.
void drop_client(Tables& tables, Client& client);

/// `fresh` is random, and names the client if it is new. The server's identity is left out.
wire::ExchangeId::Results exchange_id(Tables& tables, const Origin& origin,
                                      const wire::ExchangeId::Arguments& arguments, ClientId fresh);
Status destroy_client(Tables& tables, ClientId id);

/// Whether it is another host that gives the name of this client or record. A name is no secret,
/// but an incarnation is, and it is all that a client with several addresses has to show.
bool is_impostor(const Tables& tables, const std::string& owner, wire::Verifier incarnation,
                 const Address& peer);

/// Makes a client the confirmed one of its name, in place of any other.
void confirm_client(Tables& tables, Client& client);

// sessions.cpp (RFC 8881 §2.10)

wire::CreateSession::Results create_session(Tables& tables, const Origin& origin,
                                            const wire::CreateSession::Arguments& arguments,
                                            SessionId fresh);
Status destroy_session(Tables& tables, SessionId id, ConnectionId connection);
void drop_session(Tables& tables, SessionId id);

/// Enters a session of a client that is there, and gives it its slots.
Session& add_session(Tables& tables, SessionId id, Session added);

wire::BindConnToSession::Results bind_connection(Tables& tables, ConnectionId connection,
                                                 const wire::ConnBinding& binding);
void forget_connection(Tables& tables, ConnectionId connection);

/// What a COMPOUND shows of itself at its SEQUENCE. Sizes include the RPC header.
struct Arrival {
  wire::Sequence::Arguments arguments;
  ConnectionId connection = 0;
  std::uint32_t operations = 0;
  std::size_t size = 0;
  std::size_t least_reply_size = 0;
  std::uint64_t fingerprint = 0;
  TimePoint now;
};

struct SlotGrant {
  enum class Kind : std::uint8_t {
    refused,
    fresh,     ///< It holds the slot until leave_slot().
    answered,  ///< It has run before. `reply` is there if that was kept.
    running,   ///< An earlier copy holds the slot.
  };

  Kind kind = Kind::refused;
  wire::Sequence::Results results;
  ClientId client = 0;
  wire::ChannelAttrs limits;
  std::optional<Message> reply;
  Task* resume_copy = nullptr;  ///< If `running`: the slot's, to be set before the tables change.
};

SlotGrant take_slot(Tables& tables, const Arrival& arrival);
void leave_slot(Tables& tables, const Seat& seat, std::optional<Message> reply, TimePoint now);

// backchannel.cpp (RFC 8881 §2.10.3.1, §20.11)

enum class CallbackOutcome : std::uint8_t {
  delivered,  ///< Or taken for a copy of one that seemed lost. Either way its number is used.
  refused,
  lost,
};

void aim_backchannel(Backchannel& channel, const wire::CallbackTarget& target);
std::optional<ConnectionId> callback_connection(const Session& session);

/// Drops the notice if there are too many: clients also ask again by themselves.
void queue_notice(Tables& tables, Client& client, wire::callback::NotifyLock::Arguments notice);

/// Queues one, and sends it if it can.
void send_notice(Tables& tables, const FileKey& file, const StateOwner& owner);

/// Starts as many callbacks as the client's sessions have room for.
void start_callbacks(Tables& tables, Client& client);
void end_callback(Tables& tables, const Callback& callback, CallbackOutcome outcome);

// stateids.cpp (RFC 8881 §8.2)

Stateid stateid_of(const Client& client, StateNumber number, std::uint32_t sequence);

/// The next after `sequence`, which is never 0.
std::uint32_t next_sequence(std::uint32_t sequence);

/// What a stateid names. Exactly one of `open` and `locks` is set.
struct Named {
  Client* client = nullptr;
  StateNumber number = 0;
  Open* open = nullptr;
  OwnerLocks* locks = nullptr;
};

/// With a file, it must be state on that file.
Verdict<Named> find_state(Tables& tables, ClientId id, const Stateid& state,
                          std::optional<std::string_view> file);

/// Gives what the caller has the file open for, if it may go on.
Verdict<storage::Access> check_io(Tables& tables, ClientId id, std::string_view file,
                                  const Stateid& state, storage::Access access,
                                  const storage::Caller& caller);
Status free_state(Tables& tables, ClientId id, const Stateid& state);

/// About the memory that an open, an owner's locks, a wait or a notice takes; and a range or a
/// link.
std::size_t cost_of(std::string_view owner);
inline constexpr std::size_t kSmallCost = 96;

bool can_afford(const Tables& tables, const Client& client, std::size_t bytes);
void charge(Tables& tables, Client& client, std::size_t bytes);
void refund(Tables& tables, Client& client, std::size_t bytes);

// opens.cpp (RFC 8881 §9.7 to §9.11)

struct OpenRequest {
  StateOwner owner;
  std::uint32_t access = 0;
  std::uint32_t deny = 0;
  bool reclaim = false;
  storage::Caller caller;

  // Once the file is known.
  FileKey file;
  std::shared_ptr<const storage::HeldFile> hold;
  std::uint64_t lane = 0;
  std::uint64_t inode = 0;
  std::string name;
};

bool has_open(const Tables& tables, ClientId id, std::string_view file);

/// Whether open() would succeed, as far as the request tells yet.
Status may_open(Tables& tables, const OpenRequest& request);

/// Save the records before the client hears of it.
Verdict<Stateid> open(Tables& tables, const OpenRequest& request);
Verdict<Stateid> downgrade(Tables& tables, ClientId id, std::string_view file,
                           const wire::OpenDowngrade::Arguments& arguments);

/// The locks that were taken through it alone end with it.
Status close(Tables& tables, ClientId id, std::string_view file, const Stateid& state);

/// Enters an open that has no locks, and its file if need be.
Open& add_open(Tables& tables, Client& client, StateNumber number, Open added);
void drop_open(Tables& tables, Client& client, StateNumber number);

/// Ends an open against its client's will, and gives whether that cost it a lock. If so the open
/// stays, denying nothing, so that the revoked stateid can tell the client.
bool evict_open(Tables& tables, Client& client, StateNumber number);

// locks.cpp (RFC 8881 §9.1 to §9.6)

struct LockRequest {
  StateOwner owner;
  FileKey file;
  StateNumber open = 0;
  RangeLock wanted;
  bool reclaim = false;
  bool waits = false;
  std::shared_ptr<LockMirror> mirror;
};

Verdict<LockRange> range_of(std::uint64_t offset, std::uint64_t length);
RangeLock lock_of(const LockRange& range, wire::LockType type);
wire::LockDenied conflict_of(const RangeLock& lock, StateOwner owner);

/// The lock of another owner that is in the way.
std::optional<wire::LockDenied> find_conflict(const Tables& tables, std::string_view file,
                                              const StateOwner& owner, const RangeLock& wanted);

/// A lock is taken in steps. After this one, hold the request's mirror throughout: check_lock(),
/// save the records, ask the kernel, and then grant_lock() or wait_for_stranger().
Verdict<LockRequest> begin_lock(Tables& tables, ClientId id, std::string_view file,
                                const wire::Lock::Arguments& arguments);
wire::Lock::Results check_lock(Tables& tables, const LockRequest& request);
Verdict<Stateid> grant_lock(Tables& tables, const LockRequest& request);
void wait_for_stranger(Tables& tables, const LockRequest& request);

Verdict<Stateid> unlock(Tables& tables, ClientId id, std::string_view file,
                        const wire::Locku::Arguments& arguments);

/// The locks of all owners that overlap the range. None if the mirror should hold nothing at all.
std::optional<LockSet> mirrored_locks(const Tables& tables, const Release& release);

/// Has the kernel let go of every range that no owner holds, as one that was not reclaimed.
void release_all_unheld(Tables& tables);

/// Enters an owner's locks, whose opens must be there.
OwnerLocks& add_locks(Tables& tables, Client& client, StateNumber number, OwnerLocks added);
void drop_locks(Tables& tables, Client& client, StateNumber number);

/// Takes the locks away. The stateid stays, to tell the client so.
void revoke_locks(Tables& tables, Client& client, OwnerLocks& locks);

/// Ends the waits that were begun through this open.
void drop_waiters(Tables& tables, File& file, StateNumber open);

/// Tells those who wait for another program's lock to try again: the kernel gives no notice.
void poll_waiters(Tables& tables);

// recovery.cpp (RFC 8881 §8.3, §8.4)

void begin_grace(Tables& tables, Records found, TimePoint now);
bool in_grace(const Tables& tables);

/// Whether the client may take or reclaim such state just now.
Status may_take(const Tables& tables, const Client& client, std::uint32_t holdings, bool reclaim);
Status complete_reclaim(Tables& tables, ClientId id, TimePoint now);

void record_holdings(Tables& tables, Client& client, std::uint32_t holdings);

/// For a client with revoked locks: it can reclaim none until it has freed those.
void unrecord_locks(Tables& tables, Client& client);
void forget_record(Tables& tables, const std::string& owner);

void renew_lease(Tables& tables, Client& client, TimePoint now);

/// Ends grace and leases, and prunes records. Call it a few times a second.
void pass_time(Tables& tables, TimePoint now);

/// The server was not running for this long, which must not count against any client.
void excuse_pause(Tables& tables, Duration pause, TimePoint now);

// report.cpp

StateReport report(const Tables& tables, TimePoint now);

}  // namespace rpcrdma::server::v4::state
