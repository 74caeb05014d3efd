#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "nfs/v4/types.hpp"

/// The one procedure of NFS version 4 (RFC 8881 §16.2). A header is followed by that many
/// operations, each an Opcode and then its arguments or its results.
namespace rpcrdma::nfs::v4 {

inline constexpr std::uint32_t kCompoundProcedure = 1;
inline constexpr std::size_t kMaxTag = 1024;

/// `nfs_opnum4`: OP_ACCESS, OP_CLOSE and so on. A peer may send a value that is not listed.
enum class Opcode : std::uint32_t {
  access = 3,
  close = 4,
  commit = 5,
  create = 6,
  delegpurge = 7,
  delegreturn = 8,
  getattr = 9,
  getfh = 10,
  link = 11,
  lock = 12,
  lockt = 13,
  locku = 14,
  lookup = 15,
  lookupp = 16,
  nverify = 17,
  open = 18,
  openattr = 19,
  open_confirm = 20,
  open_downgrade = 21,
  putfh = 22,
  putpubfh = 23,
  putrootfh = 24,
  read = 25,
  readdir = 26,
  readlink = 27,
  remove = 28,
  rename = 29,
  renew = 30,
  restorefh = 31,
  savefh = 32,
  secinfo = 33,
  setattr = 34,
  setclientid = 35,
  setclientid_confirm = 36,
  verify = 37,
  write = 38,
  release_lockowner = 39,
  backchannel_ctl = 40,
  bind_conn_to_session = 41,
  exchange_id = 42,
  create_session = 43,
  destroy_session = 44,
  free_stateid = 45,
  get_dir_delegation = 46,
  getdeviceinfo = 47,
  getdevicelist = 48,
  layoutcommit = 49,
  layoutget = 50,
  layoutreturn = 51,
  secinfo_no_name = 52,
  sequence = 53,
  set_ssv = 54,
  test_stateid = 55,
  want_delegation = 56,
  destroy_clientid = 57,
  reclaim_complete = 58,
  allocate = 59,
  copy = 60,
  copy_notify = 61,
  deallocate = 62,
  io_advise = 63,
  layouterror = 64,
  layoutstats = 65,
  offload_cancel = 66,
  offload_status = 67,
  read_plus = 68,
  seek = 69,
  write_same = 70,
  clone = 71,
  getxattr = 72,
  setxattr = 73,
  listxattrs = 74,
  removexattr = 75,
  illegal = 10044,
};

inline constexpr Opcode kFirstOpcode = Opcode::access;

constexpr Opcode last_opcode(std::uint32_t minor_version) noexcept {
  return minor_version >= 2 ? Opcode::removexattr : Opcode::reclaim_complete;
}

// clang-format off
inline constexpr auto kOpcodeNames = std::to_array<std::string_view>({
    "ACCESS", "CLOSE", "COMMIT", "CREATE", "DELEGPURGE", "DELEGRETURN", "GETATTR", "GETFH", "LINK",
    "LOCK", "LOCKT", "LOCKU", "LOOKUP", "LOOKUPP", "NVERIFY", "OPEN", "OPENATTR", "OPEN_CONFIRM",
    "OPEN_DOWNGRADE", "PUTFH", "PUTPUBFH", "PUTROOTFH", "READ", "READDIR", "READLINK", "REMOVE",
    "RENAME", "RENEW", "RESTOREFH", "SAVEFH", "SECINFO", "SETATTR", "SETCLIENTID",
    "SETCLIENTID_CONFIRM", "VERIFY", "WRITE", "RELEASE_LOCKOWNER", "BACKCHANNEL_CTL",
    "BIND_CONN_TO_SESSION", "EXCHANGE_ID", "CREATE_SESSION", "DESTROY_SESSION", "FREE_STATEID",
    "GET_DIR_DELEGATION", "GETDEVICEINFO", "GETDEVICELIST", "LAYOUTCOMMIT", "LAYOUTGET",
    "LAYOUTRETURN", "SECINFO_NO_NAME", "SEQUENCE", "SET_SSV", "TEST_STATEID", "WANT_DELEGATION",
    "DESTROY_CLIENTID", "RECLAIM_COMPLETE", "ALLOCATE", "COPY", "COPY_NOTIFY", "DEALLOCATE",
    "IO_ADVISE", "LAYOUTERROR", "LAYOUTSTATS", "OFFLOAD_CANCEL", "OFFLOAD_STATUS", "READ_PLUS",
    "SEEK", "WRITE_SAME", "CLONE", "GETXATTR", "SETXATTR", "LISTXATTRS", "REMOVEXATTR",
});
// clang-format on

constexpr std::string_view name_of(Opcode opcode) noexcept {
  const std::size_t index =
      static_cast<std::uint32_t>(opcode) - static_cast<std::uint32_t>(kFirstOpcode);
  return index < kOpcodeNames.size() ? kOpcodeNames[index] : "ILLEGAL";
}
static_assert(name_of(last_opcode(2)) == "REMOVEXATTR");

/// The head of `COMPOUND4args`. `count` operations follow it.
struct CompoundCall {
  std::string tag;
  std::uint32_t minorversion = 0;
  std::uint32_t count = 0;

  static void fields(auto& self, auto& wire) {
    wire.text(self.tag, kMaxTag);
    wire(self.minorversion, self.count);
  }
};

/// The head of `COMPOUND4res`. The results of `count` operations follow it.
struct CompoundReply {
  Status status = Status::ok;  ///< That of the last operation.
  std::string tag;
  std::uint32_t count = 0;

  static void fields(auto& self, auto& wire) {
    wire(self.status);
    wire.text(self.tag, kMaxTag);
    wire(self.count);
  }
};

struct StatusOnly {
  Status status = Status::ok;

  static void fields(auto& self, auto& wire) { wire(self.status); }
};

/// The base of each operation's type. An operation with arguments, or with more results than a
/// status, declares its own Arguments or Results.
template <Opcode Number>
struct Operation {
  static constexpr Opcode kNumber = Number;
  static constexpr std::string_view kName = name_of(Number);
  using Arguments = Void;
  using Results = StatusOnly;
};

}  // namespace rpcrdma::nfs::v4
