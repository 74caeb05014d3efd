#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "nfs/v4/sessions.hpp"

/// Calls from the server to the client (RFC 8881 §19 and §20). The client chooses the program's
/// number. The procedure is kCompoundProcedure, and its reply begins with a CompoundReply.
namespace rpcrdma::nfs::v4::callback {

inline constexpr std::uint32_t kVersion = 1;

/// `nfs_cb_opnum4`: CB_GETATTR, CB_RECALL and so on. A peer may send a value that is not listed.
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

/// The head of `CB_COMPOUND4args`. `count` operations follow it.
struct CompoundCall {
  std::string tag;
  std::uint32_t minorversion = 0;
  std::uint32_t callback_ident = 0;
  std::uint32_t count = 0;

  static void fields(auto& self, auto& wire) {
    wire.text(self.tag, kMaxTag);
    wire(self.minorversion, self.callback_ident, self.count);
  }
};

/// `referring_call4`.
struct ReferringCall {
  std::uint32_t sequenceid = 0;
  std::uint32_t slotid = 0;

  static void fields(auto& self, auto& wire) { wire(self.sequenceid, self.slotid); }
};

/// `referring_call_list4`: the client's calls that led to a callback, which may have overtaken
/// their replies (RFC 8881 §2.10.6.3).
struct ReferringCallList {
  SessionId sessionid;
  std::vector<ReferringCall> referring_calls;

  static void fields(auto& self, auto& wire) {
    wire(self.sessionid);
    wire.array(self.referring_calls, 64);
  }
};

/// CB_SEQUENCE (RFC 8881 §20.9). `cachethis` is `csa_cachethis`.
struct Sequence {
  static constexpr Opcode kNumber = Opcode::sequence;

  struct Arguments {
    SequenceSlot slot;
    bool cachethis = false;
    std::vector<ReferringCallList> referring_call_lists;

    static void fields(auto& self, auto& wire) {
      wire(self.slot, self.cachethis);
      wire.array(self.referring_call_lists, 16);
    }
  };

  struct Results {
    Status status = Status::ok;
    SequenceSlot slot;
    std::uint32_t target_highest_slotid = 0;

    static void fields(auto& self, auto& wire) {
      wire(self.status);
      if (self.status == Status::ok) {
        wire(self.slot, self.target_highest_slotid);
      }
    }
  };
};

/// CB_GETATTR (RFC 8881 §20.1): asks the holder of a write delegation for `change` and `size`.
struct Getattr {
  static constexpr Opcode kNumber = Opcode::getattr;

  struct Arguments {
    FileHandle file;
    Bitmap attr_request;

    static void fields(auto& self, auto& wire) { wire(self.file, self.attr_request); }
  };

  struct Results {
    Status status = Status::ok;
    Fattr attributes;

    static void fields(auto& self, auto& wire) {
      wire(self.status);
      if (self.status == Status::ok) {
        wire(self.attributes);
      }
    }
  };
};

/// CB_RECALL (RFC 8881 §20.2). The client answers at once, and sends DELEGRETURN later.
struct Recall {
  static constexpr Opcode kNumber = Opcode::recall;

  struct Arguments {
    Stateid stateid;
    bool truncate = false;  ///< The file is about to be emptied, so its data need not be flushed.
    FileHandle file;

    static void fields(auto& self, auto& wire) { wire(self.stateid, self.truncate, self.file); }
  };
  using Results = StatusOnly;
};

// The RCA4_TYPE_MASK_ bits for read and write delegations, in the first word of `type_mask`.
inline constexpr std::uint32_t kRecallAnyRead = 1U << 0;
inline constexpr std::uint32_t kRecallAnyWrite = 1U << 1;

/// CB_RECALL_ANY (RFC 8881 §20.6): the client chooses which delegations to return.
struct RecallAny {
  static constexpr Opcode kNumber = Opcode::recall_any;

  struct Arguments {
    std::uint32_t objects_to_keep = 0;
    std::vector<std::uint32_t> type_mask;

    static void fields(auto& self, auto& wire) {
      wire(self.objects_to_keep);
      wire.array(self.type_mask, 8);
    }
  };
  using Results = StatusOnly;
};

/// CB_NOTIFY_LOCK (RFC 8881 §20.11): a lock that this owner was denied may be free now. It is a
/// hint, and grants nothing.
struct NotifyLock {
  static constexpr Opcode kNumber = Opcode::notify_lock;

  struct Arguments {
    FileHandle file;
    StateOwner lock_owner;

    static void fields(auto& self, auto& wire) { wire(self.file, self.lock_owner); }
  };
  using Results = StatusOnly;
};

/// CB_RECALL_SLOT (RFC 8881 §20.8).
struct RecallSlot {
  static constexpr Opcode kNumber = Opcode::recall_slot;

  struct Arguments {
    std::uint32_t target_highest_slotid = 0;

    static void fields(auto& self, auto& wire) { wire(self.target_highest_slotid); }
  };
  using Results = StatusOnly;
};

}  // namespace rpcrdma::nfs::v4::callback
