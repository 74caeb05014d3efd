#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "nfs/v4/attributes.hpp"
#include "nfs/v4/compound.hpp"

/// The operations on client ids and sessions (RFC 8881 §2.4, §2.10 and §18).
namespace rpcrdma::nfs::v4 {

// The flags of EXCHANGE_ID.
inline constexpr std::uint32_t kExchangeReferrals = 0x1;
inline constexpr std::uint32_t kExchangeMigration = 0x2;
inline constexpr std::uint32_t kExchangeFencing = 0x4;
inline constexpr std::uint32_t kExchangeBindPrincipal = 0x100;
inline constexpr std::uint32_t kExchangeNoPnfs = 0x1'0000;
inline constexpr std::uint32_t kExchangePnfsMask = 0x7'0000;
inline constexpr std::uint32_t kExchangeUpdate = 0x4000'0000;
inline constexpr std::uint32_t kExchangeConfirmed = 0x8000'0000;

enum class Protection : std::uint32_t { none, machine_credential, secret };
constexpr bool known(Protection protection) { return protection <= Protection::secret; }

/// All but `none` need RPCSEC_GSS, so the rest is read only to be refused.
struct StateProtection {
  Protection kind = Protection::none;
  Bitmap enforced;
  Bitmap allowed;
  std::vector<Text<kMaxOpaque>> hashes;
  std::vector<Text<kMaxOpaque>> ciphers;
  std::uint32_t window = 0;
  std::uint32_t handles = 0;

  static void fields(auto& self, auto& wire) {
    wire(self.kind);
    if (self.kind != Protection::none) {
      wire(self.enforced, self.allowed);
    }
    if (self.kind == Protection::secret) {
      wire.array(self.hashes, 16);
      wire.array(self.ciphers, 16);
      wire(self.window, self.handles);
    }
  }
};

/// The only answer to a client that asks for no protection.
enum class NoProtection : std::uint32_t { none };
constexpr bool known(NoProtection protection) { return protection == NoProtection::none; }

struct Implementation {
  std::string domain;
  std::string name;
  Time built;

  static void fields(auto& self, auto& wire) {
    wire.text(self.domain, kMaxOpaque);
    wire.text(self.name, kMaxOpaque);
    wire(self.built);
  }
};

/// Two connections may share a session if all of this is the same (RFC 8881 §2.10.5).
struct ServerIdentity {
  std::uint64_t minor_id = 0;
  std::string major_id;
  std::string scope;

  bool operator==(const ServerIdentity&) const = default;

  static void fields(auto& self, auto& wire) {
    wire(self.minor_id);
    wire.text(self.major_id, kMaxOpaque);
    wire.text(self.scope, kMaxOpaque);
  }
};

struct ExchangeId : Operation<Opcode::exchange_id> {
  struct Arguments {
    Verifier incarnation = 0;  ///< Changes when the client starts again.
    std::string owner;
    std::uint32_t flags = 0;
    StateProtection protection;
    std::optional<Implementation> implementation;

    static void fields(auto& self, auto& wire) {
      wire(self.incarnation);
      wire.text(self.owner, kMaxOpaque);
      wire(self.flags, self.protection, self.implementation);
    }
  };

  struct Results {
    Status status = Status::ok;
    ClientId client = 0;
    std::uint32_t sequence = 0;  ///< For the first CREATE_SESSION.
    std::uint32_t flags = 0;
    NoProtection protection = NoProtection::none;
    ServerIdentity server;
    std::optional<Implementation> implementation;

    static void fields(auto& self, auto& wire) {
      wire(self.status);
      if (self.status == Status::ok) {
        wire(self.client, self.sequence, self.flags, self.protection, self.server,
             self.implementation);
      }
    }
  };
};

/// Sizes include the RPC header.
struct ChannelLimits {
  std::uint32_t header_padding = 0;
  std::uint32_t max_request_size = 0;
  std::uint32_t max_reply_size = 0;
  std::uint32_t max_cached_reply_size = 0;
  std::uint32_t max_operations = 0;
  std::uint32_t slots = 0;
  std::optional<std::uint32_t> read_depth;

  static void fields(auto& self, auto& wire) {
    wire(self.header_padding, self.max_request_size, self.max_reply_size,
         self.max_cached_reply_size, self.max_operations, self.slots, self.read_depth);
  }
};

/// A peer's list of these cannot be read past an unknown one.
enum class CallbackFlavor : std::uint32_t { none = 0, sys = 1, gss = 6 };
constexpr bool known(CallbackFlavor flavor) {
  return flavor <= CallbackFlavor::sys || flavor == CallbackFlavor::gss;
}

/// Credentials that a client accepts on callbacks.
struct CallbackSecurity {
  CallbackFlavor flavor = CallbackFlavor::none;

  // With `sys` only.
  std::uint32_t stamp = 0;
  std::string machine;
  std::uint32_t uid = 0;
  std::uint32_t gid = 0;
  std::vector<std::uint32_t> groups;

  // With `gss` only.
  std::uint32_t service = 0;
  std::string server_handle;
  std::string client_handle;

  static void fields(auto& self, auto& wire) {
    wire(self.flavor);
    if (self.flavor == CallbackFlavor::sys) {
      wire(self.stamp);
      wire.text(self.machine, 255);
      wire(self.uid, self.gid);
      wire.array(self.groups, 16);
    } else if (self.flavor == CallbackFlavor::gss) {
      wire(self.service);
      wire.text(self.server_handle, kMaxOpaque);
      wire.text(self.client_handle, kMaxOpaque);
    }
  }
};

struct CallbackTarget {
  std::uint32_t program = 0;
  std::vector<CallbackSecurity> security;

  static void fields(auto& self, auto& wire) {
    wire(self.program);
    wire.array(self.security, 16);
  }
};

// The flags of CREATE_SESSION.
inline constexpr std::uint32_t kSessionPersistent = 0x1;
inline constexpr std::uint32_t kSessionBackchannel = 0x2;
inline constexpr std::uint32_t kSessionRdma = 0x4;

struct CreateSession : Operation<Opcode::create_session> {
  struct Arguments {
    ClientId client = 0;
    std::uint32_t sequence = 0;
    std::uint32_t flags = 0;
    ChannelLimits fore;
    ChannelLimits back;
    CallbackTarget callbacks;

    static void fields(auto& self, auto& wire) {
      wire(self.client, self.sequence, self.flags, self.fore, self.back, self.callbacks);
    }
  };

  struct Results {
    Status status = Status::ok;
    SessionId session;
    std::uint32_t sequence = 0;
    std::uint32_t flags = 0;
    ChannelLimits fore;
    ChannelLimits back;

    static void fields(auto& self, auto& wire) {
      wire(self.status);
      if (self.status == Status::ok) {
        wire(self.session, self.sequence, self.flags, self.fore, self.back);
      }
    }
  };
};

struct BackchannelCtl : Operation<Opcode::backchannel_ctl> {
  using Arguments = CallbackTarget;
};

/// From a client, `both` lets the server choose `fore`, and only a client sends `back_or_both`.
enum class Direction : std::uint32_t { fore = 1, back = 2, both = 3, back_or_both = 7 };
constexpr bool known(Direction direction) {
  return (direction >= Direction::fore && direction <= Direction::both) ||
         direction == Direction::back_or_both;
}

struct Binding {
  SessionId session;
  Direction direction = Direction::both;
  bool rdma_mode = false;

  static void fields(auto& self, auto& wire) { wire(self.session, self.direction, self.rdma_mode); }
};

struct BindConnToSession : Operation<Opcode::bind_conn_to_session> {
  using Arguments = Binding;

  struct Results {
    Status status = Status::ok;
    Binding binding;

    static void fields(auto& self, auto& wire) {
      wire(self.status);
      if (self.status == Status::ok) {
        wire(self.binding);
      }
    }
  };
};

struct DestroySession : Operation<Opcode::destroy_session> {
  using Arguments = SessionId;
};

struct DestroyClientid : Operation<Opcode::destroy_clientid> {
  using Arguments = ClientId;
};

struct ReclaimComplete : Operation<Opcode::reclaim_complete> {
  struct Arguments {
    bool one_file_system = false;

    static void fields(auto& self, auto& wire) { wire(self.one_file_system); }
  };
};

/// One use of a slot, in either direction.
struct SlotUse {
  SessionId session;
  std::uint32_t sequence = 0;
  std::uint32_t slot = 0;
  std::uint32_t highest_slot = 0;

  static void fields(auto& self, auto& wire) {
    wire(self.session, self.sequence, self.slot, self.highest_slot);
  }
};

// What SEQUENCE tells a client of its state.
inline constexpr std::uint32_t kCallbackPathDown = 0x1;
inline constexpr std::uint32_t kAllStateRevoked = 0x8;
inline constexpr std::uint32_t kSomeStateRevoked = 0x10;
inline constexpr std::uint32_t kStateRevokedByAdmin = 0x20;
inline constexpr std::uint32_t kRecallableStateRevoked = 0x40;
inline constexpr std::uint32_t kReclaimNeeded = 0x100;
inline constexpr std::uint32_t kSessionCallbackPathDown = 0x200;
inline constexpr std::uint32_t kBackchannelFault = 0x400;

struct Sequence : Operation<Opcode::sequence> {
  struct Arguments {
    SlotUse use;
    bool cache_reply = false;

    static void fields(auto& self, auto& wire) { wire(self.use, self.cache_reply); }
  };

  struct Results {
    Status status = Status::ok;
    SlotUse use;
    std::uint32_t target_highest_slot = 0;
    std::uint32_t flags = 0;

    static void fields(auto& self, auto& wire) {
      wire(self.status);
      if (self.status == Status::ok) {
        wire(self.use, self.target_highest_slot, self.flags);
      }
    }
  };
};

}  // namespace rpcrdma::nfs::v4
