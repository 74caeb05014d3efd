#pragma once

// This directory owns the NFSv4 state: clients, sessions, stateids, opens, share reservations,
// locks and delegations. Any thread may use it, under the lock of the StateManager. SEQUENCE and
// the stateid check of I/O do without that lock: see slots.hpp and shared_client.hpp. The tables
// and their transitions call nothing outside. The manager and eviction.cpp may call the workers,
// the file layer, v4/recovery and the backchannel.

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <tuple>
#include <variant>
#include <vector>

#include "nfs/common/lock_set.hpp"
#include "nfs/v4/callbacks.hpp"
#include "nfs/v4/opens.hpp"
#include "rpcrdma/log.hpp"
#include "server/filecache/held_file.hpp"
#include "server/filecache/lockable_file.hpp"
#include "server/v4/compound.hpp"
#include "server/v4/state/delegation.hpp"
#include "server/v4/state/lock_index.hpp"
#include "server/v4/state/slots.hpp"
#include "support/state_report.hpp"

/// All that the server knows of its version 4 clients, as plain data. The functions of
/// transitions.hpp change it. They read no clock and do no I/O: what has to be done outside goes
/// into `DeferredActions`.
namespace rpcrdma::server::v4::state {

using wire::ClientId;
using wire::SessionId;
using wire::Stateid;
using wire::StateOwner;

/// The bytes of a handle. A file that two exports hold has two, and then only the kernel's locks
/// keep its owners apart.
using FileKey = std::string;

/// Identifies an open, a delegation, or a lock-owner's locks on a file. It is part of the stateid's
/// `other`.
using StateNumber = std::uint64_t;

/// The uid that a client's machine calls with. None stands for AUTH_NONE.
using Principal = std::optional<std::uint32_t>;

/// Clients cost nothing to make, so whatever they share has a limit for each address too.
struct Limits {
  std::size_t clients = 16384;
  std::size_t clients_per_host = 1024;
  std::size_t sessions_per_client = 8;
  std::size_t connections_per_session = 64;

  /// Past these a lock is denied all the same, and its owner gets no notification when it comes
  /// free.
  std::size_t waiters_per_client = 1024;
  std::size_t waiters_per_host = 4096;
  std::size_t notifications_per_client = 1024;

  /// Each slot may hold a reply. As either sum runs low sessions get fewer, down to `least_slots`.
  std::uint32_t slots = 256;
  std::uint32_t least_slots = 2;
  std::size_t slots_per_host = 32768;
  std::size_t slots_in_all = 262144;

  std::uint32_t operations = 1024;
  std::uint32_t message_size = (1024 + 16) * 1024;
  std::uint32_t cached_reply_size = 4096;

  /// For opens, locks, waits for locks and notifications.
  std::size_t bytes_per_client = std::size_t{64} << 20;
  std::size_t bytes_per_host = std::size_t{512} << 20;
  std::size_t bytes = std::size_t{2} << 30;

  /// The most OwnerLocks, since each may take a descriptor. One client gets half, and one host
  /// three quarters.
  std::size_t lock_owners = 65536;

  /// A host's opens beyond this hold no descriptor, so their files go stale when they are unlinked.
  std::size_t holding_opens_per_host = 65536;

  /// One client gets a quarter, and one host half. The file layer limits the files.
  std::size_t delegations = std::size_t{1} << 20;

  /// A write delegation that sees no call for this long is recalled. While it lasts, a local open
  /// with O_NONBLOCK fails once, and no local program hears that the file was closed.
  Duration idle_writer = std::chrono::minutes(5);

  /// How long a courtesy client, which conflicts with no other, is kept after its lease has
  /// expired.
  Duration courtesy = std::chrono::hours(1);
};

/// Sums over the clients that first came from one address.
struct Host {
  std::size_t clients = 0;
  std::size_t slots = 0;
  std::size_t bytes = 0;
  std::size_t opens = 0;
  std::size_t lock_owners = 0;
  std::size_t waiters = 0;
  std::size_t delegations = 0;
};

struct Backchannel {
  bool wanted = false;
  std::uint32_t program = 0;
  bool has_flavor = false;  ///< The client accepts AUTH_NONE or AUTH_SYS.
  std::optional<Credentials> credentials;
  std::uint32_t seqid = 1;  ///< For the next call. Only slot 0 is used.
  bool busy = false;
};

struct Session {
  ClientId client = 0;
  std::uint32_t minor_version = 0;
  std::shared_ptr<SlotTable> fore;
  std::map<ConnectionId, bool> connections;  ///< With whether each carries callbacks.
  Backchannel back;
};

struct Open {
  FileKey file;
  std::string owner;
  std::uint32_t seqid = 0;
  std::uint32_t access = 0;
  std::uint32_t deny = 0;
  storage::NfsCaller opener;    ///< The latest opener. Its `open` is what that user was allowed.
  std::set<StateNumber> locks;  ///< The OwnerLocks that were taken through it.
};

struct OwnerLocks {
  FileKey file;
  std::string owner;
  std::uint32_t seqid = 0;
  std::set<StateNumber> opens;  ///< This state is freed with the last of these opens.
  LockSet ranges;
  bool revoked = false;  ///< Its locks were lost, and the client has yet to free it.
  StateNumber number = 0;
  ClientId client = 0;
};

/// What a client may have to reclaim, as bits. Stored in records: never renumber.
enum Holding : std::uint32_t {
  kOpens = 1,
  kLocks = 2,
  kDenyModes = 4,
  kDelegations = 8,  ///< With any locks that the client took under them.
  kRevokedDelegations = 16,
  kRevokedLocks = 32,  ///< Only beside kDelegations, which then allows no lock.
};

/// What must outlast a crash, for one client (RFC 8881 §8.4.3).
struct Record {
  Principal principal;
  std::uint32_t holdings = 0;
  std::uint32_t lease_seconds = 0;
  std::string host;  ///< Empty in a record of version 1, which any host may claim.
  wire::Verifier co_verifier = 0;

  bool operator==(const Record&) const = default;

  static void fields(auto& self, auto& wire) {
    wire(self.principal, self.holdings, self.lease_seconds);
    wire.text(self.host, wire::kMaxOpaque);
    wire(self.co_verifier);
  }
};

/// By co_ownerid.
using Records = std::map<std::string, Record>;

struct Client {
  ClientId id = 0;
  std::string owner;
  wire::Verifier co_verifier = 0;
  Principal principal;
  Address peer;                   ///< Where it first came from.
  std::set<Address> other_hosts;  ///< Other addresses that have shown its co_verifier.
  Host* host = nullptr;           ///< That of `peer`.
  std::uint64_t serial = 0;       ///< Shown in status, since the client id is a secret.

  bool confirmed = false;
  bool reclaim_complete = false;
  bool lease_expired = false;  ///< It is kept only as a courtesy client.
  std::shared_ptr<SharedClient> shared;
  std::size_t bindings_made = 0;
  TimePoint due;          ///< Its place in Tables::due.
  TimePoint next_review;  ///< Of its record.

  std::uint32_t create_session_seqid = 0;
  std::optional<wire::CreateSession::Results> create_session_reply;
  std::vector<SessionId> sessions;  ///< The oldest first.

  /// Those of dropped sessions that calls still held. A running call keeps the lease alive.
  std::vector<std::weak_ptr<SlotTable>> dropped_slots;

  // To change these five, lock `shared` too.
  std::map<StateNumber, Open> opens;
  std::set<std::pair<std::string_view, StateNumber>> open_files;  ///< Views of each Open::file.
  std::map<StateNumber, OwnerLocks> locks;
  std::map<StateNumber, Delegation> delegations;
  std::map<std::string_view, StateNumber> delegated_files;  ///< Without the revoked ones.

  std::shared_ptr<const Grantee> last_grantee;
  std::size_t revoked_delegations = 0;

  // Callbacks that wait for the backchannel.
  std::deque<StateNumber> recalls;
  std::deque<std::shared_ptr<HolderQuery>> queries;
  std::optional<std::uint32_t> keep_at_most;
  std::deque<wire::callback::NotifyLock::Arguments> notifications;

  // Sums over `opens` and `locks`.
  std::size_t bytes = 0;
  std::size_t deny_opens = 0;
  std::size_t ranges = 0;
  std::size_t revoked = 0;
  std::size_t waiters = 0;

  std::uint32_t recent_holdings = 0;  ///< Since its record was last reviewed.
  std::uint64_t record_change = 0;    ///< The number of the latest change to its record.
};

/// The kernel's copy of a file's locks: one descriptor that holds those of all owners together. The
/// state transitions only pass it on. Take its mutex before the tables', and never on the loop.
struct LockMirror {
  std::mutex mutex;
  std::optional<storage::LockableFile> descriptor;  ///< While there are locks.
  std::shared_ptr<const void> stored;               ///< Its claim on an entry of StoredLocks.
  bool has_earlier_locks = false;  ///< The descriptor also holds the previous server's locks.
};

struct LockWaiter {
  RangeLock wanted;
  StateNumber open = 0;
};

struct File {
  /// How many opens have each bit of a share word.
  struct Shares {
    std::size_t read = 0;
    std::size_t write = 0;

    std::uint32_t bits() const noexcept {
      return (read > 0 ? wire::kShareRead : 0) | (write > 0 ? wire::kShareWrite : 0);
    }
  };

  std::shared_ptr<const storage::HeldFile> hold;
  std::shared_ptr<LockMirror> mirror;  ///< From the first attempt to lock it.
  std::uint64_t queue_id = 0;
  std::uint64_t ino = 0;
  std::string name;  ///< A name that it was opened by, if any. Only for status.

  std::map<StateOwner, StateNumber> opens;
  std::map<StateOwner, OwnerLocks*> locks;  ///< Without the revoked ones.
  LockIndex ranges;                         ///< Those of `locks`.
  std::map<StateOwner, LockWaiter> waiters;
  Shares access;
  Shares deny;
};

/// A lock range, an open file or a lease that is gone from the tables, and has yet to be released
/// in the kernel.
struct Release {
  std::uint64_t queue_id = 0;
  FileKey file;
  std::shared_ptr<LockMirror> mirror;
  LockRange range;
  std::shared_ptr<const storage::HeldFile> hold;
  std::shared_ptr<storage::Lease> lease;
};

struct Callback {
  using Operation =
      std::variant<wire::callback::NotifyLock::Arguments, wire::callback::Recall::Arguments,
                   wire::callback::Getattr::Arguments, wire::callback::RecallAny::Arguments>;

  ClientId client = 0;
  ConnectionId connection = 0;
  SessionId session;
  std::uint32_t minor_version = 0;
  Backchannel channel;
  Operation operation;
  std::vector<wire::callback::ReferringCallList> referring;
  std::shared_ptr<HolderQuery> query;  ///< With CB_GETATTR.
};

/// A CB_RECALL_ANY that a client has time to obey.
struct Trim {
  ClientId client = 0;
  std::size_t keep = 0;
  StateNumber last_state = 0;  ///< Later delegations do not count against it.
  TimePoint ends;
};

/// Actions that must wait until the tables are unlocked.
struct DeferredActions {
  std::vector<Release> releases;
  std::vector<Callback> callbacks;
  std::vector<Task> tasks;
  std::vector<LogRecord> log;

  bool empty() const noexcept {
    return releases.empty() && callbacks.empty() && tasks.empty() && log.empty();
  }
};

struct Tables {
  Limits limits;
  std::chrono::seconds lease_time{90};

  std::map<ClientId, Client> clients;
  std::map<std::string, ClientId> confirmed;  ///< By owner, as is the next.
  std::map<std::string, ClientId> unconfirmed;
  std::map<Address, Host> hosts;  ///< By address with port 0.
  std::map<SessionId, Session> sessions;
  /// Every session's `connections`. The StateManager keeps this pointer too.
  std::shared_ptr<Bindings> bindings = std::make_shared<Bindings>();
  std::set<std::pair<TimePoint, ClientId>> due;  ///< When expire_state() must look at each client.
  std::size_t slots = 0;
  std::uint64_t last_serial = 0;

  std::map<FileKey, File, std::less<>> files;  ///< The files that are open.
  std::set<FileKey> polled;  ///< Files with a waiter that a local program's lock keeps out.
  StateNumber last_state = 0;
  std::size_t bytes = 0;
  std::size_t opens = 0;
  std::size_t deny_opens = 0;
  std::size_t lock_owners = 0;
  std::size_t ranges = 0;

  std::size_t delegations = 0;
  std::size_t write_delegations = 0;
  StateReport::DelegationCounts delegation_counts;
  std::set<std::tuple<TimePoint, ClientId, StateNumber>> delegations_due;
  std::chrono::seconds break_time{};  ///< How long the kernel holds up a local open. 0 is for ever.
  bool lacks_delegations = false;     ///< There was no room for one.
  std::optional<Trim> trim;

  Records records;                ///< As they should be on disk.
  std::set<std::string> unsaved;  ///< The records that are not yet on disk.
  std::uint64_t record_changes = 0;
  std::uint64_t saved_record_changes = 0;

  /// The clients from before the restart that may still reclaim. It is grace while there are any.
  Records awaited;
  std::size_t awaited_locks = 0;  ///< How many of them held any, as are the next two.
  std::size_t awaited_deny_modes = 0;
  std::size_t awaited_delegations = 0;
  std::optional<TimePoint> grace_began;  ///< Until its end has been logged.
  TimePoint grace_ends;
  bool is_reclaiming = false;  ///< Something was reclaimed since the last tick.
  Duration grace_extension{};

  DeferredActions deferred;
};

}  // namespace rpcrdma::server::v4::state
