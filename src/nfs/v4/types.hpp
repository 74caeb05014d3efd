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
using v3::Device;
using v3::kMaxData;
using v3::kMaxEntries;
using v3::kMaxName;
using v3::kMaxPath;
using v3::kProgram;
using v3::Stability;
using v3::Verifier;

/// The protocol's bound on the names of owners and servers.
inline constexpr std::size_t kMaxOpaque = 1024;

/// As a length, the rest of the file however far it grows.
inline constexpr std::uint64_t kToTheEnd = ~std::uint64_t{0};

using FileHandle = SmallOpaque<128>;
using ClientId = std::uint64_t;

/// A peer may send a value that is not listed, since the answer to that is `badtype`.
enum class FileType : std::uint32_t {
  regular = 1,
  directory,
  block,
  character,
  symlink,
  socket,
  fifo
};

struct Time {
  std::int64_t seconds = 0;
  std::uint32_t nanoseconds = 0;

  bool operator==(const Time&) const = default;

  static void fields(auto& self, auto& wire) { wire(self.seconds, self.nanoseconds); }
};

/// Sixteen opaque bytes.
struct SessionId {
  std::uint64_t high = 0;
  std::uint64_t low = 0;

  auto operator<=>(const SessionId&) const = default;

  static void fields(auto& self, auto& wire) { wire(self.high, self.low); }
};

/// Names an open, or one owner's locks on a file, with twelve opaque bytes (RFC 8881 §8.2).
struct StateId {
  std::uint32_t sequence = 0;  ///< Grows as the state changes. From a client, 0 means the latest.
  std::uint64_t high = 0;
  std::uint32_t low = 0;

  auto operator<=>(const StateId&) const = default;

  static void fields(auto& self, auto& wire) { wire(self.sequence, self.high, self.low); }
};

// The special ones of RFC 8881 §8.2.3.
inline constexpr StateId kAnonymousState{};
inline constexpr StateId kBypassState{~0U, ~std::uint64_t{0}, ~0U};
inline constexpr StateId kCurrentState{1, 0, 0};
inline constexpr StateId kInvalidState{~0U, 0, 0};

/// Who holds an open or a lock. A server takes the client from the session, and not from here.
struct StateOwner {
  ClientId client = 0;
  std::string name;

  auto operator<=>(const StateOwner&) const = default;

  static void fields(auto& self, auto& wire) {
    wire(self.client);
    wire.text(self.name, kMaxOpaque);
  }
};

/// The `change` attribute on each side of an operation.
struct ChangeInfo {
  bool atomic = false;  ///< Nothing else changed the file in between.
  std::uint64_t before = 0;
  std::uint64_t after = 0;

  static void fields(auto& self, auto& wire) { wire(self.atomic, self.before, self.after); }
};

struct ChangeResults {
  Status status = Status::ok;
  ChangeInfo change;

  static void fields(auto& self, auto& wire) {
    wire(self.status);
    if (self.status == Status::ok) {
      wire(self.change);
    }
  }
};

/// A name as the peer sent it, which may hold any byte.
struct NameArguments {
  std::string name;

  static void fields(auto& self, auto& wire) { wire.text(self.name, kMaxName); }
};

/// RPC's flavours of credentials. A peer may send a value that is not listed.
enum class Flavor : std::uint32_t { none = 0, sys = 1, gss = 6 };

}  // namespace rpcrdma::nfs::v4
