#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "nfs/xdr/codec.hpp"
#include "nfs/xdr/status.hpp"

/// The types that NFS version 3's procedures share (RFC 1813 §2.5 and §2.6).
namespace rpcrdma::nfs::v3 {

inline constexpr std::uint32_t kProgram = 100003;
inline constexpr std::uint32_t kVersion = 3;

/// The protocol sets no bounds, so these are ours. A name may be longer than any file system
/// allows, so that the server can answer `nametoolong`.
inline constexpr std::size_t kMaxName = 4096;
inline constexpr std::size_t kMaxPath = 4096;
inline constexpr std::size_t kMaxData = std::size_t{4} << 20;
inline constexpr std::size_t kMaxEntries = 65536;

using FileHandle = SmallOpaque<64>;

/// Eight opaque bytes that are only ever compared.
using Verifier = std::uint64_t;

enum class FileType : std::uint32_t {
  regular = 1,
  directory,
  block,
  character,
  symlink,
  socket,
  fifo
};
constexpr bool known(FileType type) { return type >= FileType::regular && type <= FileType::fifo; }

enum class Stability : std::uint32_t { unstable, data_sync, file_sync };
constexpr bool known(Stability stability) { return stability <= Stability::file_sync; }

enum class CreateMode : std::uint32_t { unchecked, guarded, exclusive };
constexpr bool known(CreateMode mode) { return mode <= CreateMode::exclusive; }

enum class TimeSource : std::uint32_t { keep, server, client };
constexpr bool known(TimeSource source) { return source <= TimeSource::client; }

/// The rights that ACCESS asks about.
inline constexpr std::uint32_t kAccessRead = 0x01;
inline constexpr std::uint32_t kAccessLookup = 0x02;
inline constexpr std::uint32_t kAccessModify = 0x04;
inline constexpr std::uint32_t kAccessExtend = 0x08;
inline constexpr std::uint32_t kAccessDelete = 0x10;
inline constexpr std::uint32_t kAccessExecute = 0x20;

/// The properties that FSINFO reports.
inline constexpr std::uint32_t kFsHardLinks = 0x01;
inline constexpr std::uint32_t kFsSymlinks = 0x02;
inline constexpr std::uint32_t kFsHomogeneous = 0x08;
inline constexpr std::uint32_t kFsCanSetTime = 0x10;

struct Time {
  std::uint32_t seconds = 0;
  std::uint32_t nanoseconds = 0;

  bool operator==(const Time&) const = default;

  static void fields(auto& self, auto& wire) { wire(self.seconds, self.nanoseconds); }
};

struct Device {
  std::uint32_t major_number = 0;
  std::uint32_t minor_number = 0;

  static void fields(auto& self, auto& wire) { wire(self.major_number, self.minor_number); }
};

struct Attributes {
  FileType type = FileType::regular;
  std::uint32_t mode = 0;  ///< Permission bits only.
  std::uint32_t nlink = 0;
  std::uint32_t uid = 0;
  std::uint32_t gid = 0;
  std::uint64_t size = 0;
  std::uint64_t used = 0;  ///< Bytes of disk.
  Device rdev;
  std::uint64_t fsid = 0;
  std::uint64_t fileid = 0;
  Time atime;
  Time mtime;
  Time ctime;

  static void fields(auto& self, auto& wire) {
    wire(self.type, self.mode, self.nlink, self.uid, self.gid, self.size, self.used, self.rdev,
         self.fsid, self.fileid, self.atime, self.mtime, self.ctime);
  }
};

struct PriorAttributes {
  std::uint64_t size = 0;
  Time mtime;
  Time ctime;

  static void fields(auto& self, auto& wire) { wire(self.size, self.mtime, self.ctime); }
};

/// A file just before and after a call changed it: weak cache consistency data.
struct Change {
  std::optional<PriorAttributes> before;
  std::optional<Attributes> after;

  static void fields(auto& self, auto& wire) { wire(self.before, self.after); }
};

struct NewTime {
  TimeSource source = TimeSource::keep;
  Time time;  ///< With `client` only.

  static void fields(auto& self, auto& wire) {
    wire(self.source);
    if (self.source == TimeSource::client) {
      wire(self.time);
    }
  }
};

struct NewAttributes {
  std::optional<std::uint32_t> mode;
  std::optional<std::uint32_t> uid;
  std::optional<std::uint32_t> gid;
  std::optional<std::uint64_t> size;
  NewTime atime;
  NewTime mtime;

  static void fields(auto& self, auto& wire) {
    wire(self.mode, self.uid, self.gid, self.size, self.atime, self.mtime);
  }
};

/// A name in a directory. The name is as the peer sent it, and may hold any byte.
struct Place {
  FileHandle directory;
  std::string name;

  static void fields(auto& self, auto& wire) {
    wire(self.directory);
    wire.text(self.name, kMaxName);
  }
};

/// Encoded sizes, at their largest.
inline constexpr std::size_t kStatusSize = 4;
inline constexpr std::size_t kHandleSize = 4 + FileHandle::kCapacity;
inline constexpr std::size_t kAttributesSize = 84;
inline constexpr std::size_t kOptionalAttributesSize = 4 + kAttributesSize;
inline constexpr std::size_t kChangeSize = 4 + 24 + kOptionalAttributesSize;

}  // namespace rpcrdma::nfs::v3
