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

// The EXCHGID4_FLAG_ bits of EXCHANGE_ID.
inline constexpr std::uint32_t kExchgidSuppMovedRefer = 0x1;
inline constexpr std::uint32_t kExchgidSuppMovedMigr = 0x2;
inline constexpr std::uint32_t kExchgidSuppFenceOps = 0x4;
inline constexpr std::uint32_t kExchgidBindPrincStateid = 0x100;
inline constexpr std::uint32_t kExchgidUseNonPnfs = 0x1'0000;
inline constexpr std::uint32_t kExchgidMaskPnfs = 0x7'0000;
inline constexpr std::uint32_t kExchgidUpdConfirmedRecA = 0x4000'0000;
inline constexpr std::uint32_t kExchgidConfirmedR = 0x8000'0000;

/// `state_protect_how4`: SP4_NONE, SP4_MACH_CRED or SP4_SSV.
enum class StateProtectHow : std::uint32_t { none, mach_cred, ssv };
constexpr bool known(StateProtectHow protection) { return protection <= StateProtectHow::ssv; }

/// `state_protect4_a`. All but SP4_NONE need RPCSEC_GSS, so the other arms are decoded only to be
/// refused.
struct StateProtect {
  StateProtectHow how = StateProtectHow::none;
  Bitmap must_enforce;
  Bitmap must_allow;
  std::vector<Text<kMaxOpaque>> hash_algs;
  std::vector<Text<kMaxOpaque>> encr_algs;
  std::uint32_t window = 0;
  std::uint32_t num_gss_handles = 0;

  static void fields(auto& self, auto& wire) {
    wire(self.how);
    if (self.how != StateProtectHow::none) {
      wire(self.must_enforce, self.must_allow);
    }
    if (self.how == StateProtectHow::ssv) {
      wire.array(self.hash_algs, 16);
      wire.array(self.encr_algs, 16);
      wire(self.window, self.num_gss_handles);
    }
  }
};

/// `state_protect4_r`, of which SP4_NONE is the only valid answer to a client that asked for
/// SP4_NONE.
enum class StateProtectNone : std::uint32_t { none };
constexpr bool known(StateProtectNone protection) { return protection == StateProtectNone::none; }

/// `nfs_impl_id4`.
struct ImplId {
  std::string domain;
  std::string name;
  Time date;

  static void fields(auto& self, auto& wire) {
    wire.text(self.domain, kMaxOpaque);
    wire.text(self.name, kMaxOpaque);
    wire(self.date);
  }
};

/// `server_owner4` and `eir_server_scope`. Session trunking is allowed between two connections only
/// if all of this is the same (RFC 8881 §2.10.5).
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

/// EXCHANGE_ID (RFC 8881 §18.35). `co_verifier` and `co_ownerid` form the `client_owner4`.
struct ExchangeId : Operation<Opcode::exchange_id> {
  struct Arguments {
    Verifier co_verifier = 0;  ///< Changes when the client restarts.
    std::string co_ownerid;
    std::uint32_t flags = 0;
    StateProtect state_protect;
    std::optional<ImplId> impl_id;

    static void fields(auto& self, auto& wire) {
      wire(self.co_verifier);
      wire.text(self.co_ownerid, kMaxOpaque);
      wire(self.flags, self.state_protect, self.impl_id);
    }
  };

  struct Results {
    Status status = Status::ok;
    ClientId clientid = 0;
    std::uint32_t sequenceid = 0;  ///< For the first CREATE_SESSION.
    std::uint32_t flags = 0;
    StateProtectNone state_protect = StateProtectNone::none;
    ServerIdentity server;
    std::optional<ImplId> impl_id;

    static void fields(auto& self, auto& wire) {
      wire(self.status);
      if (self.status == Status::ok) {
        wire(self.clientid, self.sequenceid, self.flags, self.state_protect, self.server,
             self.impl_id);
      }
    }
  };
};

/// `channel_attrs4`. Sizes include the RPC header, and `ca_maxrequests` is the number of slots.
struct ChannelAttrs {
  std::uint32_t headerpadsize = 0;
  std::uint32_t maxrequestsize = 0;
  std::uint32_t maxresponsesize = 0;
  std::uint32_t maxresponsesize_cached = 0;
  std::uint32_t maxoperations = 0;
  std::uint32_t maxrequests = 0;
  std::optional<std::uint32_t> rdma_ird;

  static void fields(auto& self, auto& wire) {
    wire(self.headerpadsize, self.maxrequestsize, self.maxresponsesize, self.maxresponsesize_cached,
         self.maxoperations, self.maxrequests, self.rdma_ird);
  }
};

/// `cb_secflavor`. An unknown flavor has an unknown length, so it fails the decoding.
enum class CallbackFlavor : std::uint32_t { none = 0, sys = 1, gss = 6 };
constexpr bool known(CallbackFlavor flavor) {
  return flavor <= CallbackFlavor::sys || flavor == CallbackFlavor::gss;
}

/// `callback_sec_parms4`: credentials that a client accepts on callbacks.
struct CallbackSecParms {
  CallbackFlavor flavor = CallbackFlavor::none;

  // With `sys` only.
  std::uint32_t stamp = 0;
  std::string machinename;
  std::uint32_t uid = 0;
  std::uint32_t gid = 0;
  std::vector<std::uint32_t> gids;

  // With `gss` only.
  std::uint32_t service = 0;
  std::string handle_from_server;
  std::string handle_from_client;

  static void fields(auto& self, auto& wire) {
    wire(self.flavor);
    if (self.flavor == CallbackFlavor::sys) {
      wire(self.stamp);
      wire.text(self.machinename, 255);
      wire(self.uid, self.gid);
      wire.array(self.gids, 16);
    } else if (self.flavor == CallbackFlavor::gss) {
      wire(self.service);
      wire.text(self.handle_from_server, kMaxOpaque);
      wire.text(self.handle_from_client, kMaxOpaque);
    }
  }
};

/// The callback program and its credentials, in CREATE_SESSION and BACKCHANNEL_CTL.
struct CallbackTarget {
  std::uint32_t cb_program = 0;
  std::vector<CallbackSecParms> sec_parms;

  static void fields(auto& self, auto& wire) {
    wire(self.cb_program);
    wire.array(self.sec_parms, 16);
  }
};

// The CREATE_SESSION4_FLAG_ bits.
inline constexpr std::uint32_t kCreateSessionPersist = 0x1;
inline constexpr std::uint32_t kCreateSessionConnBackChan = 0x2;
inline constexpr std::uint32_t kCreateSessionConnRdma = 0x4;

/// CREATE_SESSION (RFC 8881 §18.36).
struct CreateSession : Operation<Opcode::create_session> {
  struct Arguments {
    ClientId clientid = 0;
    std::uint32_t sequenceid = 0;
    std::uint32_t flags = 0;
    ChannelAttrs fore_chan_attrs;
    ChannelAttrs back_chan_attrs;
    CallbackTarget callbacks;

    static void fields(auto& self, auto& wire) {
      wire(self.clientid, self.sequenceid, self.flags, self.fore_chan_attrs, self.back_chan_attrs,
           self.callbacks);
    }
  };

  struct Results {
    Status status = Status::ok;
    SessionId sessionid;
    std::uint32_t sequenceid = 0;
    std::uint32_t flags = 0;
    ChannelAttrs fore_chan_attrs;
    ChannelAttrs back_chan_attrs;

    static void fields(auto& self, auto& wire) {
      wire(self.status);
      if (self.status == Status::ok) {
        wire(self.sessionid, self.sequenceid, self.flags, self.fore_chan_attrs,
             self.back_chan_attrs);
      }
    }
  };
};

/// BACKCHANNEL_CTL (RFC 8881 §18.33).
struct BackchannelCtl : Operation<Opcode::backchannel_ctl> {
  using Arguments = CallbackTarget;
};

/// `channel_dir_from_client4` and `channel_dir_from_server4`. From a client, `both` is
/// CDFC4_FORE_OR_BOTH, and only a client sends `back_or_both`.
enum class ChannelDir : std::uint32_t { fore = 1, back = 2, both = 3, back_or_both = 7 };
constexpr bool known(ChannelDir direction) {
  return (direction >= ChannelDir::fore && direction <= ChannelDir::both) ||
         direction == ChannelDir::back_or_both;
}

/// What BIND_CONN_TO_SESSION asks for, and what the server granted.
struct ConnBinding {
  SessionId sessionid;
  ChannelDir direction = ChannelDir::both;
  bool use_conn_in_rdma_mode = false;

  static void fields(auto& self, auto& wire) {
    wire(self.sessionid, self.direction, self.use_conn_in_rdma_mode);
  }
};

/// BIND_CONN_TO_SESSION (RFC 8881 §18.34).
struct BindConnToSession : Operation<Opcode::bind_conn_to_session> {
  using Arguments = ConnBinding;

  struct Results {
    Status status = Status::ok;
    ConnBinding binding;

    static void fields(auto& self, auto& wire) {
      wire(self.status);
      if (self.status == Status::ok) {
        wire(self.binding);
      }
    }
  };
};

/// DESTROY_SESSION (RFC 8881 §18.37).
struct DestroySession : Operation<Opcode::destroy_session> {
  using Arguments = SessionId;
};

/// DESTROY_CLIENTID (RFC 8881 §18.50).
struct DestroyClientid : Operation<Opcode::destroy_clientid> {
  using Arguments = ClientId;
};

/// RECLAIM_COMPLETE (RFC 8881 §18.51).
struct ReclaimComplete : Operation<Opcode::reclaim_complete> {
  struct Arguments {
    bool one_fs = false;

    static void fields(auto& self, auto& wire) { wire(self.one_fs); }
  };
};

/// The fields that begin the arguments and the results of SEQUENCE and CB_SEQUENCE: `sa_sessionid`,
/// `sa_sequenceid`, `sa_slotid` and `sa_highest_slotid`.
struct SequenceSlot {
  SessionId sessionid;
  std::uint32_t sequenceid = 0;
  std::uint32_t slotid = 0;
  std::uint32_t highest_slotid = 0;

  static void fields(auto& self, auto& wire) {
    wire(self.sessionid, self.sequenceid, self.slotid, self.highest_slotid);
  }
};

// The SEQ4_STATUS_ bits, by which SEQUENCE tells a client about its state.
inline constexpr std::uint32_t kSeqCbPathDown = 0x1;
inline constexpr std::uint32_t kSeqExpiredAllStateRevoked = 0x8;
inline constexpr std::uint32_t kSeqExpiredSomeStateRevoked = 0x10;
inline constexpr std::uint32_t kSeqAdminStateRevoked = 0x20;
inline constexpr std::uint32_t kSeqRecallableStateRevoked = 0x40;
inline constexpr std::uint32_t kSeqRestartReclaimNeeded = 0x100;
inline constexpr std::uint32_t kSeqCbPathDownSession = 0x200;
inline constexpr std::uint32_t kSeqBackchannelFault = 0x400;

/// SEQUENCE (RFC 8881 §18.46). `cachethis` is `sa_cachethis`, and `status_flags` is
/// `sr_status_flags`.
struct Sequence : Operation<Opcode::sequence> {
  struct Arguments {
    SequenceSlot slot;
    bool cachethis = false;

    static void fields(auto& self, auto& wire) { wire(self.slot, self.cachethis); }
  };

  struct Results {
    Status status = Status::ok;
    SequenceSlot slot;
    std::uint32_t target_highest_slotid = 0;
    std::uint32_t status_flags = 0;

    static void fields(auto& self, auto& wire) {
      wire(self.status);
      if (self.status == Status::ok) {
        wire(self.slot, self.target_highest_slotid, self.status_flags);
      }
    }
  };
};

}  // namespace rpcrdma::nfs::v4
