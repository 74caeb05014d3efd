#pragma once

#include "server/v4/state/tables.hpp"
#include "support/state_report.hpp"

// Every state transition of the NFSv4 tables, grouped by the file that implements it. Call them
// through StateManager::change(). A ClientId may belong to a client that was dropped after its call
// began; the status is then `badsession`, or `expired` for a stateid.
namespace rpcrdma::server::v4::state {

template <typename Value>
using StatusOr = Result<Value, Status>;

/// Where a call on client ids and sessions came from, and when.
struct SessionCaller {
  Principal principal;
  Address peer;
  ConnectionId connection = 0;
  std::uint32_t minor_version = 1;
  TimePoint now;
};

// clients.cpp (RFC 8881 §2.4)

Client* find_client(Tables& tables, ClientId id);

/// Enters a client that has no sessions and no state yet.
Client& add_client(Tables& tables, Client added, TimePoint renewed);

/// Removes the client with all of its state and its record.
void drop_client(Tables& tables, Client& client);

/// `fresh` is random, and names the client if it is new. The server's identity is left out.
wire::ExchangeId::Results exchange_id(Tables& tables, const SessionCaller& origin,
                                      const wire::ExchangeId::Arguments& arguments, ClientId fresh);
Status destroy_client(Tables& tables, ClientId id);

/// Whether a different host is presenting the co_ownerid of this client or record. A co_ownerid is
/// no secret but a co_verifier is, so the verifier is how a client with several addresses proves
/// that it is the same one.
bool is_ownerid_conflict(const Tables& tables, const std::string& owner, wire::Verifier co_verifier,
                         const Address& peer);

/// Confirms a client, in place of any other with the same co_ownerid.
void confirm_client(Tables& tables, Client& client);

// sessions.cpp (RFC 8881 §2.10)

wire::CreateSession::Results create_session(Tables& tables, const SessionCaller& origin,
                                            const wire::CreateSession::Arguments& arguments,
                                            SessionId fresh);
Status destroy_session(Tables& tables, SessionId id, ConnectionId connection);
void drop_session(Tables& tables, SessionId id);

/// Enters a session of a client that is there, and gives it its slots.
Session& add_session(Tables& tables, SessionId id, Session added, const wire::ChannelAttrs& fore);

wire::BindConnToSession::Results bind_connection(Tables& tables, ConnectionId connection,
                                                 const wire::ConnBinding& binding);
void forget_connection(Tables& tables, ConnectionId connection);

/// SEQUENCE, for a call that Bindings::acquire_slot() could not take. The connection's next calls
/// will not need the tables.
SequenceOutcome acquire_slot(Tables& tables, const SequenceCall& incoming);

/// Call it after a change to a backchannel, or to the number of revoked stateids.
void update_status_flags(Tables& tables, const Client& client);

/// Makes every call that has yet to take a slot wait for the tables. Returns whether any has one.
bool hold_back_calls(Tables& tables, const Client& client);

// backchannel.cpp (RFC 8881 §2.10.3.1, §20)

enum class CallbackOutcome : std::uint8_t {
  delivered,  ///< Or seen as a retransmission. Either way the seqid is used.
  refused,
  lost,
};

struct CallbackReply {
  CallbackOutcome outcome = CallbackOutcome::lost;
  std::optional<Status> status;  ///< Of the operation, if it ran.
  wire::Fattr attributes;        ///< From CB_GETATTR.
};

void set_callback_target(Backchannel& channel, const wire::CallbackTarget& target);
std::optional<ConnectionId> callback_connection(const Session& session);

/// Drops the notification if there are too many: clients also ask again by themselves.
void queue_notify_lock(Tables& tables, Client& client,
                       wire::callback::NotifyLock::Arguments notification);

/// Queues a CB_NOTIFY_LOCK, and sends it if the backchannel is free.
void send_notify_lock(Tables& tables, const FileKey& file, const StateOwner& owner);

/// Starts as many callbacks as the client's sessions have room for.
void start_callbacks(Tables& tables, Client& client);
void end_callback(Tables& tables, const Callback& callback, const CallbackReply& reply,
                  TimePoint now);

// stateids.cpp (RFC 8881 §8.2)

Stateid stateid_of(const Client& client, StateNumber number, std::uint32_t seqid);

/// The next seqid, which is never 0.
std::uint32_t next_seqid(std::uint32_t seqid);

/// The state that a stateid identifies. Exactly one of the last three is set.
struct FoundStateid {
  Client* client = nullptr;
  StateNumber number = 0;
  Open* open = nullptr;
  OwnerLocks* locks = nullptr;
  Delegation* delegation = nullptr;
};

/// Validates a stateid (RFC 8881 §8.2.4) and returns its state. If `file` is given, the state must
/// be on that file.
StatusOr<FoundStateid> find_stateid(Tables& tables, ClientId id, const Stateid& stateid,
                                    std::optional<std::string_view> file);

struct IoRights {
  storage::Access of_user = storage::Access::none;  ///< What this user has the file open for.
  bool is_reserved = false;  ///< An open covers the access, so no deny mode can bar it.
};

/// The stateid check for READ, WRITE and their like: validity and open mode. It does not need the
/// tables' lock.
StatusOr<IoRights> check_io_stateid(const Binding& binding, std::string_view file,
                                    const Stateid& stateid, storage::Access access,
                                    const storage::NfsCaller& caller);

/// Checks deny modes, for access that is not reserved. It passes unless has_deny_modes().
Status check_share_reservations(const Tables& tables, std::string_view file,
                                storage::Access access);
bool has_deny_modes(const Tables& tables);

Status free_state(Tables& tables, ClientId id, const Stateid& stateid);

/// The approximate memory that an open, a lock-owner, a waiter or a notification takes. kSmallCost
/// is that of a locked range with its entry in the file's index, or of the link between an open and
/// a lock-owner.
std::size_t cost_of(std::string_view owner);
inline constexpr std::size_t kSmallCost = 160;

bool can_afford(const Tables& tables, const Client& client, std::size_t bytes);
void charge(Tables& tables, Client& client, std::size_t bytes);
void refund(Tables& tables, Client& client, std::size_t bytes);

// opens.cpp (RFC 8881 §9.7 to §9.11)

struct OpenRequest {
  StateOwner owner;
  std::uint32_t access = 0;
  std::uint32_t deny = 0;
  bool reclaim = false;
  storage::NfsCaller caller;

  // Once the file is known.
  FileKey file;
  std::shared_ptr<const storage::HeldFile> hold;
  std::uint64_t queue_id = 0;
  std::uint64_t ino = 0;
  std::string name;
};

bool has_open(const Client& client, std::string_view file);

struct StateOnFile {
  bool is_open = false;
  std::uint64_t delegated_ino = 0;
};

/// What a call's client holds of a file. It does not need the tables' lock.
StateOnFile state_on(const Binding& binding, std::string_view file);

/// Whether open() would succeed, as far as the request tells yet.
Status may_open(Tables& tables, const OpenRequest& request);

/// The caller must save the client records before it replies.
StatusOr<Stateid> open(Tables& tables, const OpenRequest& request);
StatusOr<Stateid> downgrade(Tables& tables, ClientId id, std::string_view file,
                            const wire::OpenDowngrade::Arguments& arguments);

/// Also frees the locks that were taken through this open alone.
Status close(Tables& tables, ClientId id, std::string_view file, const Stateid& stateid);

/// Enters an open that has no locks, and its file if need be.
Open& add_open(Tables& tables, Client& client, StateNumber number, Open added);
void drop_open(Tables& tables, Client& client, StateNumber number);

/// Revokes an open, and returns whether that cost its client a lock. If so the open stays, with no
/// deny mode, so that the revoked lock stateid can inform the client.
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

StatusOr<LockRange> range_of(std::uint64_t offset, std::uint64_t length);
RangeLock lock_of(const LockRange& range, wire::LockType type);
wire::LockDenied conflict_of(const RangeLock& lock, StateOwner owner);

/// A conflicting lock of another lock-owner, if there is one.
std::optional<wire::LockDenied> find_conflict(const Tables& tables, std::string_view file,
                                              const StateOwner& owner, const RangeLock& wanted);

/// A lock is taken in steps. After this one, hold the request's mirror throughout: check_lock(),
/// save the records, ask the kernel, and then grant_lock() or wait_for_local_lock().
StatusOr<LockRequest> begin_lock(Tables& tables, ClientId id, std::string_view file,
                                 const wire::Lock::Arguments& arguments);
wire::Lock::Results check_lock(Tables& tables, const LockRequest& request);
StatusOr<Stateid> grant_lock(Tables& tables, const LockRequest& request);
void wait_for_local_lock(Tables& tables, const LockRequest& request);

StatusOr<Stateid> unlock(Tables& tables, ClientId id, std::string_view file,
                         const wire::Locku::Arguments& arguments);

/// Locks that cover whatever any owner holds of the range. None if the mirror should hold nothing
/// at all.
std::optional<LockSet> mirrored_locks(const Tables& tables, const Release& release);

/// Releases each kernel lock that no lock-owner holds, such as one that was not reclaimed.
void release_all_unheld(Tables& tables);

/// Enters an owner's locks, whose opens must be there.
OwnerLocks& add_locks(Tables& tables, Client& client, StateNumber number, OwnerLocks added);
void drop_locks(Tables& tables, Client& client, StateNumber number);

/// Revokes the locks. The stateid stays until FREE_STATEID, to inform the client.
void revoke_locks(Tables& tables, Client& client, OwnerLocks& locks);

/// Ends the waits that were begun through this open.
void drop_waiters(Tables& tables, File& file, StateNumber open);

/// Notifies the waiters that a local program's lock keeps out, so that they retry. The kernel does
/// not report when such a lock is released.
void poll_waiters(Tables& tables);

// delegations.cpp (RFC 8881 §10.2, §10.4)

/// A delegation never changes.
inline constexpr std::uint32_t kDelegationSeqid = 1;

struct DelegationRequest {
  ClientId client = 0;
  std::string_view file;
  bool writes = false;
  bool reclaim = false;
  storage::NfsCaller opener;
  SessionId session;
  wire::callback::ReferringCall granted_by;
  TimePoint now;
  StateNumber number = 0;  ///< A new one, which its lease has too.
};

/// Whether another client has the file open in a way that rules out such a delegation.
bool conflicts_with_opens(const Tables& tables, ClientId id, std::string_view file, bool writes);

/// A delegation is granted in steps: this one, the file layer's lease, and delegate(). Then the
/// caller must save the client's record before it replies.
std::optional<wire::WhyNoDelegation> why_not_delegate(Tables& tables,
                                                      const DelegationRequest& request);
Result<Stateid, wire::WhyNoDelegation> delegate(Tables& tables, const DelegationRequest& request,
                                                const storage::GrantedLease& granted);

Status return_delegation(Tables& tables, ClientId id, std::string_view file,
                         const Stateid& stateid);

Delegation& add_delegation(Tables& tables, Client& client, StateNumber number, Delegation added,
                           const Grantee& grantee);
void drop_delegation(Tables& tables, Client& client, StateNumber number);

/// Lets others at the file. Needs the lock on the client's stateids.
void end_protection(Tables& tables, Client& client, Delegation& delegation);

/// Has expire_delegations() look at it then, or never if that is TimePoint::max().
void set_delegation_due(Tables& tables, Client& client, StateNumber number, TimePoint due);

// recalls.cpp (RFC 8881 §10.4.3 to §10.4.6)

/// It is revoked unless it is returned within `timeout`.
void recall_delegation(Tables& tables, Client& client, StateNumber number, Duration timeout,
                       TimePoint now);
void recall_lease(Tables& tables, storage::LeaseHolder holder, storage::RecallCause cause,
                  TimePoint now);
void end_recall(Tables& tables, Client& client, StateNumber number, std::optional<Status> answer,
                TimePoint now);

/// The stateid stays until FREE_STATEID, to inform the client.
void revoke_delegation(Tables& tables, Client& client, StateNumber number, std::string_view why,
                       TimePoint now);

/// Queues a CB_GETATTR. Null if no answer is to be expected.
std::shared_ptr<HolderQuery> ask_holder(Tables& tables, storage::LeaseHolder holder,
                                        std::uint64_t our_change);
void end_query(Tables& tables, Client& client, HolderQuery& query, const wire::Fattr& told);

/// Repeats recalls, revokes what is overdue, and makes room. It is part of expire_state().
void expire_delegations(Tables& tables, TimePoint now);

// recovery/grace.cpp (RFC 8881 §8.3, §8.4)

void begin_grace(Tables& tables, Records found, TimePoint now);
bool in_grace(const Tables& tables);

/// Whether a lock may yet be reclaimed. Clients that held only opens hold up nobody's locks.
bool awaits_locks(const Tables& tables);

/// Whether the grace period lets the client acquire or reclaim such state now.
Status check_grace(const Tables& tables, const Client& client, std::uint32_t holdings,
                   bool reclaim);
Status complete_reclaim(Tables& tables, ClientId id, TimePoint now);

void record_holdings(Tables& tables, Client& client, std::uint32_t holdings);

/// For a client that has lost locks or delegations: it can reclaim none until it has freed those.
void rewrite_record(Tables& tables, Client& client);
void forget_record(Tables& tables, const std::string& owner);

void renew_lease(Tables& tables, Client& client, TimePoint now);

/// Has expire_state() look at the client from this time on, and not before.
void set_due(Tables& tables, Client& client, TimePoint due);

/// Ends grace, expires leases and prunes records, as nfsd's laundromat does. Call it a few times a
/// second. Returns how many clients it looked at, which are only those that were due.
std::size_t expire_state(Tables& tables, TimePoint now);

/// The server was not running for this long, which must not count against any client.
void discount_pause(Tables& tables, Duration pause, TimePoint now);

// report.cpp

StateReport report(const Tables& tables, TimePoint now);

}  // namespace rpcrdma::server::v4::state
