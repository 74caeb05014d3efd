#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "nfs/v4/sessions.hpp"

/// Calls from the server to the client (RFC 8881 §19 and §20). The client chooses the program's
/// number. The procedure is kCompoundProcedure, and its reply begins with a CompoundReply.
namespace rpcrdma::nfs::v4::callback {

inline constexpr std::uint32_t kVersion = 1;

/// A peer may send a value that is not listed.
enum class Opcode : std::uint32_t {
  getattr = 3,
  recall = 4,
  recall_any = 8,
  recall_slot = 10,
  sequence = 11,
  notify_lock = 13,
  offload = 15,  ///< The last that 4.2 defines.
  illegal = 10044,
};

struct CompoundCall {
  std::string tag;
  std::uint32_t minor_version = 0;
  std::uint32_t unused = 0;
  std::uint32_t count = 0;

  static void fields(auto& self, auto& wire) {
    wire.text(self.tag, kMaxTag);
    wire(self.minor_version, self.unused, self.count);
  }
};

/// The client's calls that a callback follows from.
struct ReferringCalls {
  SessionId session;
  std::vector<std::uint64_t> calls;  ///< A sequence number and a slot each.

  static void fields(auto& self, auto& wire) {
    wire(self.session);
    wire.array(self.calls, 64);
  }
};

struct Sequence {
  static constexpr Opcode kNumber = Opcode::sequence;

  struct Arguments {
    SlotUse use;
    bool cache_reply = false;
    std::vector<ReferringCalls> referring;

    static void fields(auto& self, auto& wire) {
      wire(self.use, self.cache_reply);
      wire.array(self.referring, 16);
    }
  };

  struct Results {
    Status status = Status::ok;
    SlotUse use;
    std::uint32_t target_highest_slot = 0;

    static void fields(auto& self, auto& wire) {
      wire(self.status);
      if (self.status == Status::ok) {
        wire(self.use, self.target_highest_slot);
      }
    }
  };
};

/// A lock that this owner was denied may be free now. It is a hint, and grants nothing.
struct NotifyLock {
  static constexpr Opcode kNumber = Opcode::notify_lock;

  struct Arguments {
    FileHandle file;
    StateOwner owner;

    static void fields(auto& self, auto& wire) { wire(self.file, self.owner); }
  };
  using Results = StatusOnly;
};

struct RecallSlot {
  static constexpr Opcode kNumber = Opcode::recall_slot;

  struct Arguments {
    std::uint32_t target_highest_slot = 0;

    static void fields(auto& self, auto& wire) { wire(self.target_highest_slot); }
  };
  using Results = StatusOnly;
};

}  // namespace rpcrdma::nfs::v4::callback
