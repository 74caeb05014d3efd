#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "nfs/v4/attributes.hpp"
#include "nfs/v4/compound.hpp"

/// The operations on opens, delegations and byte-range locks (RFC 8881 §9, §10 and §18).
namespace rpcrdma::nfs::v4 {

/// `seqid4`: an owner's sequence number in version 4.0. Sessions replaced it, so it is sent as 0
/// and ignored.
using OwnerSeqid = std::uint32_t;

// The bits of `share_access` (OPEN4_SHARE_ACCESS_) and of `share_deny` (OPEN4_SHARE_DENY_).
inline constexpr std::uint32_t kShareRead = 1;
inline constexpr std::uint32_t kShareWrite = 2;
inline constexpr std::uint32_t kShareBoth = kShareRead | kShareWrite;

// The OPEN4_SHARE_ACCESS_WANT_ values, which ask about delegations in the rest of `share_access`.
inline constexpr std::uint32_t kWantMask = 0xff00;
inline constexpr std::uint32_t kWantNoPreference = 0x0000;
inline constexpr std::uint32_t kWantReadDeleg = 0x0100;
inline constexpr std::uint32_t kWantWriteDeleg = 0x0200;
inline constexpr std::uint32_t kWantAnyDeleg = 0x0300;
inline constexpr std::uint32_t kWantNoDeleg = 0x0400;
inline constexpr std::uint32_t kWantCancel = 0x0500;
inline constexpr std::uint32_t kWantLaterMask = 0x3'0000;

// The OPEN4_RESULT_ bits of `rflags`.
inline constexpr std::uint32_t kOpenResultLocktypePosix = 0x04;
inline constexpr std::uint32_t kOpenResultPreserveUnlinked = 0x08;
inline constexpr std::uint32_t kOpenResultMayNotifyLock = 0x20;

/// `createmode4`: UNCHECKED4, GUARDED4, EXCLUSIVE4 or EXCLUSIVE4_1.
enum class CreateMode : std::uint32_t { unchecked, guarded, exclusive, exclusive4_1 };
constexpr bool known(CreateMode mode) { return mode <= CreateMode::exclusive4_1; }

/// `createhow4`.
struct CreateHow {
  CreateMode mode = CreateMode::unchecked;
  Verifier createverf = 0;
  Fattr attributes;

  static void fields(auto& self, auto& wire) {
    wire(self.mode);
    if (self.mode >= CreateMode::exclusive) {
      wire(self.createverf);
    }
    if (self.mode != CreateMode::exclusive) {
      wire(self.attributes);
    }
  }
};

/// `open_delegation_type4`.
enum class DelegationType : std::uint32_t { none, read, write, none_ext };
constexpr bool known(DelegationType type) { return type <= DelegationType::none_ext; }

/// `open_claim_type4`: how an OPEN says which file it means. CLAIM_NULL gives a name, CLAIM_FH the
/// current filehandle, and CLAIM_PREVIOUS reclaims an open during the grace period.
enum class OpenClaimType : std::uint32_t {
  null,
  previous,
  delegate_cur,
  delegate_prev,
  fh,
  deleg_cur_fh,
  deleg_prev_fh
};
constexpr bool known(OpenClaimType claim) { return claim <= OpenClaimType::deleg_prev_fh; }

/// `why_no_delegation4`. A peer may send a value that is not listed.
enum class WhyNoDelegation : std::uint32_t {
  not_wanted = 0,
  contention = 1,
  resource = 2,
  not_supp_ftype = 3,
  not_supp_upgrade = 5,
  not_supp_downgrade = 6,
  cancelled = 7
};

/// `limit_by4`: NFS_LIMIT_SIZE. With NFS_LIMIT_BLOCKS, `space_limit` is a count of blocks in its
/// high half and their size in its low half.
inline constexpr std::uint32_t kLimitBySize = 1;

/// `open_delegation4` (RFC 8881 §10.4). The holder must flush at close a file that is larger than
/// `space_limit`, and may skip ACCESS only for those whom the entry in the `ace_` members allows.
struct OpenDelegation {
  DelegationType type = DelegationType::none;
  Stateid stateid;
  bool recall = false;  ///< It is recalled already, and no CB_RECALL need follow.
  std::uint32_t limitby = kLimitBySize;
  std::uint64_t space_limit = 0;
  std::uint32_t ace_type = 0;
  std::uint32_t ace_flags = 0;
  std::uint32_t ace_access_mask = 0;
  Principal ace_who;
  WhyNoDelegation why = WhyNoDelegation::not_wanted;
  bool server_will_notify = false;

  static void fields(auto& self, auto& wire) {
    wire(self.type);
    if (self.type == DelegationType::none_ext) {
      wire(self.why);
      if (self.why == WhyNoDelegation::contention || self.why == WhyNoDelegation::resource) {
        wire(self.server_will_notify);
      }
    } else if (self.type != DelegationType::none) {
      wire(self.stateid, self.recall);
      if (self.type == DelegationType::write) {
        wire(self.limitby, self.space_limit);
      }
      wire(self.ace_type, self.ace_flags, self.ace_access_mask, self.ace_who);
    }
  }
};

/// OPEN (RFC 8881 §18.16).
struct Open : Operation<Opcode::open> {
  struct Arguments {
    OwnerSeqid seqid = 0;
    std::uint32_t share_access = 0;
    std::uint32_t share_deny = 0;
    StateOwner owner;
    std::optional<CreateHow> create;
    OpenClaimType claim = OpenClaimType::null;
    std::string name;
    DelegationType delegate_type = DelegationType::none;
    Stateid delegate_stateid;

    static void fields(auto& self, auto& wire) {
      wire(self.seqid, self.share_access, self.share_deny, self.owner, self.create, self.claim);
      if (self.claim == OpenClaimType::previous) {
        wire(self.delegate_type);
      }
      if (self.claim == OpenClaimType::delegate_cur || self.claim == OpenClaimType::deleg_cur_fh) {
        wire(self.delegate_stateid);
      }
      if (self.claim != OpenClaimType::previous && self.claim < OpenClaimType::fh) {
        wire.text(self.name, kMaxName);
      }
    }
  };

  struct Results {
    Status status = Status::ok;
    Stateid stateid;
    ChangeInfo cinfo;
    std::uint32_t rflags = 0;
    Bitmap attrset;
    OpenDelegation delegation;

    static void fields(auto& self, auto& wire) {
      wire(self.status);
      if (self.status == Status::ok) {
        wire(self.stateid, self.cinfo, self.rflags, self.attrset, self.delegation);
      }
    }
  };
};

/// The results of the operations that return only a stateid.
struct StateidResults {
  Status status = Status::ok;
  Stateid stateid;

  static void fields(auto& self, auto& wire) {
    wire(self.status);
    if (self.status == Status::ok) {
      wire(self.stateid);
    }
  }
};

/// OPEN_DOWNGRADE (RFC 8881 §18.18).
struct OpenDowngrade : Operation<Opcode::open_downgrade> {
  struct Arguments {
    Stateid stateid;
    OwnerSeqid seqid = 0;
    std::uint32_t share_access = 0;
    std::uint32_t share_deny = 0;

    static void fields(auto& self, auto& wire) {
      wire(self.stateid, self.seqid, self.share_access, self.share_deny);
    }
  };
  using Results = StateidResults;
};

/// CLOSE (RFC 8881 §18.2).
struct Close : Operation<Opcode::close> {
  struct Arguments {
    OwnerSeqid seqid = 0;
    Stateid stateid;

    static void fields(auto& self, auto& wire) { wire(self.seqid, self.stateid); }
  };
  using Results = StateidResults;
};

/// DELEGRETURN (RFC 8881 §18.6).
struct Delegreturn : Operation<Opcode::delegreturn> {
  using Arguments = Stateid;
};

/// `nfs_lock_type4`: READ_LT, WRITE_LT, READW_LT or WRITEW_LT. With the last two, a client says
/// that it will ask again if it is denied.
enum class LockType : std::uint32_t { read = 1, write, readw, writew };
constexpr bool known(LockType type) { return type >= LockType::read && type <= LockType::writew; }

/// `LOCK4denied`: the lock that conflicts with the one requested.
struct LockDenied {
  std::uint64_t offset = 0;
  std::uint64_t length = 0;
  LockType locktype = LockType::read;
  StateOwner owner;

  static void fields(auto& self, auto& wire) {
    wire(self.offset, self.length, self.locktype, self.owner);
  }
};

/// LOCK (RFC 8881 §18.10).
struct Lock : Operation<Opcode::lock> {
  struct Arguments {
    LockType locktype = LockType::read;
    bool reclaim = false;
    std::uint64_t offset = 0;
    std::uint64_t length = 0;
    bool new_lock_owner = false;
    Stateid stateid;   ///< `open_stateid` for a new lock-owner, otherwise `lock_stateid`.
    StateOwner owner;  ///< Only with `new_lock_owner`.
    OwnerSeqid open_seqid = 0;
    OwnerSeqid lock_seqid = 0;

    static void fields(auto& self, auto& wire) {
      wire(self.locktype, self.reclaim, self.offset, self.length, self.new_lock_owner);
      if (self.new_lock_owner) {
        wire(self.open_seqid, self.stateid, self.lock_seqid, self.owner);
      } else {
        wire(self.stateid, self.lock_seqid);
      }
    }
  };

  struct Results {
    Status status = Status::ok;
    Stateid stateid;
    LockDenied denied;

    static void fields(auto& self, auto& wire) {
      wire(self.status);
      if (self.status == Status::ok) {
        wire(self.stateid);
      } else if (self.status == Status::denied) {
        wire(self.denied);
      }
    }
  };
};

/// LOCKT (RFC 8881 §18.11).
struct Lockt : Operation<Opcode::lockt> {
  struct Arguments {
    LockType locktype = LockType::read;
    std::uint64_t offset = 0;
    std::uint64_t length = 0;
    StateOwner owner;

    static void fields(auto& self, auto& wire) {
      wire(self.locktype, self.offset, self.length, self.owner);
    }
  };

  struct Results {
    Status status = Status::ok;
    LockDenied denied;

    static void fields(auto& self, auto& wire) {
      wire(self.status);
      if (self.status == Status::denied) {
        wire(self.denied);
      }
    }
  };
};

/// LOCKU (RFC 8881 §18.12).
struct Locku : Operation<Opcode::locku> {
  struct Arguments {
    LockType locktype = LockType::write;  ///< Ignored.
    OwnerSeqid seqid = 0;
    Stateid stateid;
    std::uint64_t offset = 0;
    std::uint64_t length = 0;

    static void fields(auto& self, auto& wire) {
      wire(self.locktype, self.seqid, self.stateid, self.offset, self.length);
    }
  };
  using Results = StateidResults;
};

inline constexpr std::size_t kMaxTestedStateids = 1024;

/// TEST_STATEID (RFC 8881 §18.48).
struct TestStateid : Operation<Opcode::test_stateid> {
  struct Arguments {
    std::vector<Stateid> stateids;

    static void fields(auto& self, auto& wire) { wire.array(self.stateids, kMaxTestedStateids); }
  };

  struct Results {
    Status status = Status::ok;
    std::vector<Status> status_codes;

    static void fields(auto& self, auto& wire) {
      wire(self.status);
      if (self.status == Status::ok) {
        wire.array(self.status_codes, kMaxTestedStateids);
      }
    }
  };
};

/// FREE_STATEID (RFC 8881 §18.38).
struct FreeStateid : Operation<Opcode::free_stateid> {
  using Arguments = Stateid;
};

}  // namespace rpcrdma::nfs::v4
