#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "nfs/v4/attributes.hpp"
#include "nfs/v4/compound.hpp"

/// The operations on opens and byte-range locks (RFC 8881 §9 and §18).
namespace rpcrdma::nfs::v4 {

/// A sequence number of version 4.0, which sessions replaced. It is sent as 0 and ignored.
using Unused = std::uint32_t;

// What an open may do, and what it denies to others.
inline constexpr std::uint32_t kShareRead = 1;
inline constexpr std::uint32_t kShareWrite = 2;
inline constexpr std::uint32_t kShareBoth = kShareRead | kShareWrite;

// Wishes about delegations, which share a word with the access.
inline constexpr std::uint32_t kWantMask = 0xff00;
inline constexpr std::uint32_t kWantNoDelegation = 0x0400;
inline constexpr std::uint32_t kWantCancel = 0x0500;
inline constexpr std::uint32_t kWantLaterMask = 0x3'0000;

// What OPEN says of the server.
inline constexpr std::uint32_t kOpenPosixLocks = 0x04;
inline constexpr std::uint32_t kOpenPreservesUnlinked = 0x08;
inline constexpr std::uint32_t kOpenMayNotifyLock = 0x20;

enum class CreateMode : std::uint32_t { unchecked, guarded, exclusive, exclusive_with_attributes };
constexpr bool known(CreateMode mode) { return mode <= CreateMode::exclusive_with_attributes; }

struct Creation {
  CreateMode mode = CreateMode::unchecked;
  Verifier verifier = 0;
  Attributes attributes;

  static void fields(auto& self, auto& wire) {
    wire(self.mode);
    if (self.mode >= CreateMode::exclusive) {
      wire(self.verifier);
    }
    if (self.mode != CreateMode::exclusive) {
      wire(self.attributes);
    }
  }
};

enum class DelegationType : std::uint32_t { none, read, write, none_with_reason };
constexpr bool known(DelegationType type) { return type <= DelegationType::none_with_reason; }

/// How an OPEN says which file it means.
enum class Claim : std::uint32_t {
  by_name,
  reclaim,
  delegated_by_name,
  once_delegated_by_name,
  by_handle,
  delegated_by_handle,
  once_delegated_by_handle
};
constexpr bool known(Claim claim) { return claim <= Claim::once_delegated_by_handle; }

/// A peer may send a value that is not listed.
enum class NoDelegationReason : std::uint32_t {
  not_wanted = 0,
  contention = 1,
  resource = 2,
  unsupported_type = 3,
  cancelled = 7
};

/// Neither end of ours uses one, but a client must get past it to give it back.
struct Delegation {
  DelegationType type = DelegationType::none;
  StateId state;
  bool recall = false;
  std::uint32_t limit_kind = 1;
  std::uint64_t limit = 0;
  std::uint32_t ace_type = 0;
  std::uint32_t ace_flags = 0;
  std::uint32_t ace_rights = 0;
  Principal ace_principal;
  NoDelegationReason reason = NoDelegationReason::not_wanted;
  bool may_come_later = false;

  static void fields(auto& self, auto& wire) {
    wire(self.type);
    if (self.type == DelegationType::none_with_reason) {
      wire(self.reason);
      if (self.reason == NoDelegationReason::contention ||
          self.reason == NoDelegationReason::resource) {
        wire(self.may_come_later);
      }
    } else if (self.type != DelegationType::none) {
      wire(self.state, self.recall);
      if (self.type == DelegationType::write) {
        wire(self.limit_kind, self.limit);
      }
      wire(self.ace_type, self.ace_flags, self.ace_rights, self.ace_principal);
    }
  }
};

struct Open : Operation<Opcode::open> {
  struct Arguments {
    Unused unused = 0;
    std::uint32_t access = 0;
    std::uint32_t deny = 0;
    StateOwner owner;
    std::optional<Creation> create;
    Claim claim = Claim::by_name;
    std::string name;
    DelegationType reclaimed_delegation = DelegationType::none;
    StateId delegation;

    static void fields(auto& self, auto& wire) {
      wire(self.unused, self.access, self.deny, self.owner, self.create, self.claim);
      if (self.claim == Claim::reclaim) {
        wire(self.reclaimed_delegation);
      }
      if (self.claim == Claim::delegated_by_name || self.claim == Claim::delegated_by_handle) {
        wire(self.delegation);
      }
      if (self.claim != Claim::reclaim && self.claim < Claim::by_handle) {
        wire.text(self.name, kMaxName);
      }
    }
  };

  struct Results {
    Status status = Status::ok;
    StateId state;
    ChangeInfo change;
    std::uint32_t flags = 0;
    Bitmap set;
    Delegation delegation;

    static void fields(auto& self, auto& wire) {
      wire(self.status);
      if (self.status == Status::ok) {
        wire(self.state, self.change, self.flags, self.set, self.delegation);
      }
    }
  };
};

struct StateResults {
  Status status = Status::ok;
  StateId state;

  static void fields(auto& self, auto& wire) {
    wire(self.status);
    if (self.status == Status::ok) {
      wire(self.state);
    }
  }
};

struct OpenDowngrade : Operation<Opcode::open_downgrade> {
  struct Arguments {
    StateId state;
    Unused unused = 0;
    std::uint32_t access = 0;
    std::uint32_t deny = 0;

    static void fields(auto& self, auto& wire) {
      wire(self.state, self.unused, self.access, self.deny);
    }
  };
  using Results = StateResults;
};

struct Close : Operation<Opcode::close> {
  struct Arguments {
    Unused unused = 0;
    StateId state;

    static void fields(auto& self, auto& wire) { wire(self.unused, self.state); }
  };
  using Results = StateResults;
};

struct Delegreturn : Operation<Opcode::delegreturn> {
  using Arguments = StateId;
};

/// With the last two, a client says that it will ask again if it is denied.
enum class LockType : std::uint32_t { read = 1, write, read_waiting, write_waiting };
constexpr bool known(LockType type) {
  return type >= LockType::read && type <= LockType::write_waiting;
}

/// The lock that is in the way.
struct Conflict {
  std::uint64_t offset = 0;
  std::uint64_t length = 0;
  LockType type = LockType::read;
  StateOwner owner;

  static void fields(auto& self, auto& wire) {
    wire(self.offset, self.length, self.type, self.owner);
  }
};

struct Lock : Operation<Opcode::lock> {
  struct Arguments {
    LockType type = LockType::read;
    bool reclaim = false;
    std::uint64_t offset = 0;
    std::uint64_t length = 0;
    bool new_owner = false;
    StateId state;     ///< The open's for a new owner, and otherwise that of its locks.
    StateOwner owner;  ///< If it is new.
    Unused unused_of_open = 0;
    Unused unused = 0;

    static void fields(auto& self, auto& wire) {
      wire(self.type, self.reclaim, self.offset, self.length, self.new_owner);
      if (self.new_owner) {
        wire(self.unused_of_open, self.state, self.unused, self.owner);
      } else {
        wire(self.state, self.unused);
      }
    }
  };

  struct Results {
    Status status = Status::ok;
    StateId state;
    Conflict conflict;

    static void fields(auto& self, auto& wire) {
      wire(self.status);
      if (self.status == Status::ok) {
        wire(self.state);
      } else if (self.status == Status::denied) {
        wire(self.conflict);
      }
    }
  };
};

struct Lockt : Operation<Opcode::lockt> {
  struct Arguments {
    LockType type = LockType::read;
    std::uint64_t offset = 0;
    std::uint64_t length = 0;
    StateOwner owner;

    static void fields(auto& self, auto& wire) {
      wire(self.type, self.offset, self.length, self.owner);
    }
  };

  struct Results {
    Status status = Status::ok;
    Conflict conflict;

    static void fields(auto& self, auto& wire) {
      wire(self.status);
      if (self.status == Status::denied) {
        wire(self.conflict);
      }
    }
  };
};

struct Locku : Operation<Opcode::locku> {
  struct Arguments {
    LockType type = LockType::write;  ///< Ignored.
    Unused unused = 0;
    StateId state;
    std::uint64_t offset = 0;
    std::uint64_t length = 0;

    static void fields(auto& self, auto& wire) {
      wire(self.type, self.unused, self.state, self.offset, self.length);
    }
  };
  using Results = StateResults;
};

inline constexpr std::size_t kMaxTestedStates = 1024;

struct TestStateid : Operation<Opcode::test_stateid> {
  struct Arguments {
    std::vector<StateId> states;

    static void fields(auto& self, auto& wire) { wire.array(self.states, kMaxTestedStates); }
  };

  struct Results {
    Status status = Status::ok;
    std::vector<Status> verdicts;

    static void fields(auto& self, auto& wire) {
      wire(self.status);
      if (self.status == Status::ok) {
        wire.array(self.verdicts, kMaxTestedStates);
      }
    }
  };
};

struct FreeStateid : Operation<Opcode::free_stateid> {
  using Arguments = StateId;
};

}  // namespace rpcrdma::nfs::v4
