#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <string>

#include "nfs/v3/types.hpp"
#include "nfs/xdr/codec.hpp"
#include "nfs/xdr/status.hpp"

/// The types that the operations of NFS version 4 share (RFC 8881 §3).
namespace rpcrdma::nfs::v4 {

inline constexpr std::uint32_t kVersion = 4;

// As in version 3, on the wire and in our bounds.
using v3::kMaxData;
using v3::kMaxEntries;
using v3::kMaxName;
using v3::kMaxPath;
using v3::kProgram;
using v3::SpecData;
using v3::StableHow;
using v3::Verifier;

/// NFS4_OPAQUE_LIMIT, the protocol's bound on the names of owners and servers.
inline constexpr std::size_t kMaxOpaque = 1024;

/// NFS4_UINT64_MAX. As a length, it means the rest of the file however far that grows.
inline constexpr std::uint64_t kToTheEnd = ~std::uint64_t{0};

/// `nfs_fh4`.
using FileHandle = SmallOpaque<128>;
/// `clientid4`.
using ClientId = std::uint64_t;

/// `nfs_ftype4`, from NF4REG to NF4FIFO. A peer may send a value that is not listed, which is
/// answered with NFS4ERR_BADTYPE.
enum class FileType : std::uint32_t {
  regular = 1,
  directory,
  block,
  character,
  symlink,
  socket,
  fifo
};

/// `nfstime4`.
struct Time {
  std::int64_t seconds = 0;
  std::uint32_t nanoseconds = 0;

  bool operator==(const Time&) const = default;

  static void fields(auto& self, auto& wire) { wire(self.seconds, self.nanoseconds); }
};

/// `sessionid4`: sixteen opaque bytes.
struct SessionId {
  std::uint64_t high = 0;
  std::uint64_t low = 0;

  auto operator<=>(const SessionId&) const = default;

  static void fields(auto& self, auto& wire) { wire(self.high, self.low); }
};

/// The `other` field of a stateid: twelve opaque bytes that only the server interprets.
struct StateidOther {
  std::uint64_t high = 0;
  std::uint32_t low = 0;

  auto operator<=>(const StateidOther&) const = default;

  static void fields(auto& self, auto& wire) { wire(self.high, self.low); }
};

/// `stateid4`: names an open, a delegation, or one owner's locks on a file (RFC 8881 §8.2).
struct Stateid {
  std::uint32_t seqid = 0;  ///< Grows as the state changes. From a client, 0 means the latest.
  StateidOther other;

  auto operator<=>(const Stateid&) const = default;

  static void fields(auto& self, auto& wire) { wire(self.seqid, self.other); }
};

// The special stateids of RFC 8881 §8.2.3.
inline constexpr Stateid kAnonymousStateid{};
inline constexpr Stateid kReadBypassStateid{~0U, {~std::uint64_t{0}, ~0U}};
inline constexpr Stateid kCurrentStateid{1, {}};
inline constexpr Stateid kInvalidStateid{~0U, {}};

/// `state_owner4`, which is an `open_owner4` or a `lock_owner4`. A server takes the client id from
/// the session, and ignores the one here.
struct StateOwner {
  ClientId clientid = 0;
  std::string name;

  auto operator<=>(const StateOwner&) const = default;

  static void fields(auto& self, auto& wire) {
    wire(self.clientid);
    wire.text(self.name, kMaxOpaque);
  }
};

/// `change_info4`: the `change` attribute before and after an operation.
struct ChangeInfo {
  bool atomic = false;  ///< Nothing else changed the file in between.
  std::uint64_t before = 0;
  std::uint64_t after = 0;

  static void fields(auto& self, auto& wire) { wire(self.atomic, self.before, self.after); }
};

/// The results of the operations that return only a `change_info4`.
struct ChangeResults {
  Status status = Status::ok;
  ChangeInfo cinfo;

  static void fields(auto& self, auto& wire) {
    wire(self.status);
    if (self.status == Status::ok) {
      wire(self.cinfo);
    }
  }
};

/// `component4`: a name as the peer sent it, which may hold any byte.
struct NameArguments {
  std::string name;

  static void fields(auto& self, auto& wire) { wire.text(self.name, kMaxName); }
};

/// RPC's `auth_flavor`: AUTH_NONE, AUTH_SYS or RPCSEC_GSS. A peer may send a value that is not
/// listed.
enum class Flavor : std::uint32_t { none = 0, sys = 1, gss = 6 };

}  // namespace rpcrdma::nfs::v4
