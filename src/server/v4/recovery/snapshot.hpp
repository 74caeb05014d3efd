#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "rpcrdma/result.hpp"
#include "server/v4/state/tables.hpp"

/// The tables as one daemon hands them to the next. The XDR of Snapshot is a stored format: a
/// change to any list of fields here needs a new version, and a way to read this one.
namespace rpcrdma::server::v4::snapshot {

/// Version 2 adds delegations. A snapshot that has none is written as version 1.
inline constexpr std::uint32_t kVersion = 2;

/// The size of the file is the real bound of every array.
inline constexpr std::size_t kMaxItems = std::size_t{1} << 24;

struct Peer {
  std::string host;
  std::uint32_t port = 0;

  static void fields(auto& self, auto& wire) {
    wire.text(self.host, wire::kMaxOpaque);
    wire(self.port);
  }
};

struct User {
  std::uint32_t uid = 0;
  std::uint32_t gid = 0;
  std::vector<std::uint32_t> groups;

  static void fields(auto& self, auto& wire) {
    wire(self.uid, self.gid);
    wire.array(self.groups, Credentials::kMaxGroups);
  }
};

struct Bulk {
  std::uint32_t position = 0;
  std::string data;

  static void fields(auto& self, auto& wire) {
    wire(self.position);
    wire.text(self.data, kMaxMessageSize);
  }
};

struct CachedReply {
  std::string stream;
  std::vector<Bulk> bulk;

  static void fields(auto& self, auto& wire) {
    wire.text(self.stream, kMaxMessageSize);
    wire.array(self.bulk, kMaxItems);
  }
};

/// A slot that has been used.
struct Slot {
  std::uint32_t number = 0;
  std::uint32_t seqid = 0;
  std::uint64_t fingerprint = 0;
  std::optional<CachedReply> reply;

  static void fields(auto& self, auto& wire) {
    wire(self.number, self.seqid, self.fingerprint, self.reply);
  }
};

struct Session {
  wire::SessionId id;
  std::uint32_t minor_version = 0;
  wire::ChannelAttrs fore;
  std::vector<Slot> slots;
  bool wants_callbacks = false;
  std::uint32_t callback_program = 0;
  bool has_callback_flavor = false;
  std::optional<User> callback_user;
  std::uint32_t callback_seqid = 0;

  static void fields(auto& self, auto& wire) {
    wire(self.id, self.minor_version, self.fore);
    wire.array(self.slots, kMaxItems);
    wire(self.wants_callbacks, self.callback_program, self.has_callback_flavor, self.callback_user,
         self.callback_seqid);
  }
};

struct Opener {
  Peer peer;
  std::optional<User> user;
  bool any_port = false;
  std::uint32_t allowed = 0;

  static void fields(auto& self, auto& wire) {
    wire(self.peer, self.user, self.any_port, self.allowed);
  }
};

struct Open {
  state::StateNumber number = 0;
  std::uint32_t file = 0;  ///< An index into the snapshot's files.
  std::string owner;
  std::uint32_t seqid = 0;
  std::uint32_t access = 0;
  std::uint32_t deny = 0;
  Opener opener;

  static void fields(auto& self, auto& wire) {
    wire(self.number, self.file);
    wire.text(self.owner, wire::kMaxOpaque);
    wire(self.seqid, self.access, self.deny, self.opener);
  }
};

struct Range {
  std::uint64_t first = 0;
  std::uint64_t last = 0;
  bool exclusive = false;

  static void fields(auto& self, auto& wire) { wire(self.first, self.last, self.exclusive); }
};

struct Locks {
  state::StateNumber number = 0;
  std::string owner;
  std::uint32_t seqid = 0;
  bool revoked = false;
  std::vector<state::StateNumber> opens;  ///< These also identify the file.
  std::vector<Range> ranges;

  static void fields(auto& self, auto& wire) {
    wire(self.number);
    wire.text(self.owner, wire::kMaxOpaque);
    wire(self.seqid, self.revoked);
    wire.array(self.opens, kMaxItems);
    wire.array(self.ranges, kMaxItems);
  }
};

struct Client {
  wire::ClientId id = 0;
  std::string owner;
  wire::Verifier co_verifier = 0;
  state::Principal principal;
  Peer peer;
  bool confirmed = false;
  bool reclaim_complete = false;
  bool lease_expired = false;
  std::uint32_t silent_seconds = 0;
  std::uint32_t recent_holdings = 0;
  std::uint32_t create_session_seqid = 0;
  std::optional<wire::CreateSession::Results> create_session_reply;
  std::vector<Session> sessions;
  std::vector<Open> opens;
  std::vector<Locks> locks;

  /// Each lock waiter is saved as a pending CB_NOTIFY_LOCK, so that its owner retries.
  std::vector<wire::callback::NotifyLock::Arguments> notifications;

  static void fields(auto& self, auto& wire) {
    wire(self.id);
    wire.text(self.owner, wire::kMaxOpaque);
    wire(self.co_verifier, self.principal, self.peer, self.confirmed, self.reclaim_complete,
         self.lease_expired, self.silent_seconds, self.recent_holdings, self.create_session_seqid,
         self.create_session_reply);
    wire.array(self.sessions, kMaxItems);
    wire.array(self.opens, kMaxItems);
    wire.array(self.locks, kMaxItems);
    wire.array(self.notifications, kMaxItems);
  }
};

/// What shows that a file was written to.
struct Contents {
  wire::Time mtime;
  std::uint64_t size = 0;

  bool operator==(const Contents&) const = default;

  static void fields(auto& self, auto& wire) { wire(self.mtime, self.size); }
};

struct File {
  state::FileKey handle;
  std::uint64_t queue_id = 0;
  std::uint64_t ino = 0;
  std::string name;
  std::optional<std::uint32_t> descriptor;  ///< An index into HandoverState::descriptors.
  std::optional<Contents>
      contents;  ///< If it is locked: as they were before the locks were let go.

  static void fields(auto& self, auto& wire) {
    wire.text(self.handle, wire::FileHandle::kCapacity);
    wire(self.queue_id, self.ino);
    wire.text(self.name, kMaxMessageSize);
    wire(self.descriptor, self.contents);
  }
};

struct Delegation {
  wire::ClientId client = 0;
  state::StateNumber number = 0;
  state::FileKey file;
  bool writes = false;
  std::uint32_t phase = 0;
  Opener opener;
  std::uint64_t queue_id = 0;
  storage::LeaseTerms terms = 0;
  std::uint64_t ino = 0;
  std::uint64_t change = 0;

  // Its storage::ChangeStamp.
  std::uint64_t rights = 0;
  std::uint64_t contents = 0;

  static void fields(auto& self, auto& wire) {
    wire(self.client, self.number);
    wire.text(self.file, wire::FileHandle::kCapacity);
    wire(self.writes, self.phase, self.opener, self.queue_id, self.terms, self.ino, self.change,
         self.rights, self.contents);
  }
};

struct Snapshot {
  std::uint32_t version = 1;
  std::uint32_t lease_seconds = 0;
  state::StateNumber last_state = 0;
  std::vector<File> files;
  std::vector<Client> clients;

  /// The rest of a grace period: those who may still reclaim, and for how long.
  std::vector<nfs::Text<wire::kMaxOpaque>> awaited;
  std::uint32_t grace_seconds = 0;

  std::vector<Delegation> delegations;

  static void fields(auto& self, auto& wire) {
    wire(self.version, self.lease_seconds, self.last_state);
    wire.array(self.files, kMaxItems);
    wire.array(self.clients, kMaxItems);
    wire.array(self.awaited, kMaxItems);
    wire(self.grace_seconds);
    if (self.version >= 2) {
      wire.array(self.delegations, kMaxItems);
    }
  }
};

/// No call may be running. The files have no descriptors or contents yet.
Snapshot take(const state::Tables& tables, TimePoint now);

storage::NfsCaller opener_of(const Opener& kept);

// An error's message completes a sentence about the file, such as "is damaged".
Result<Snapshot> parse(std::span<const std::byte> bytes);

/// Fills tables that have only their limits and the records from disk, in place of the grace period
/// that those began, or changes nothing. The kernel knows nothing of the files, locks and leases
/// yet.
Result<void> restore(state::Tables& tables, const Snapshot& snapshot, TimePoint now);

}  // namespace rpcrdma::server::v4::snapshot
