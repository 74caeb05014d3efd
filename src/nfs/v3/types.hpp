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

/// `nfs_fh3`.
using FileHandle = SmallOpaque<64>;

/// `writeverf3`, `createverf3` or `cookieverf3`: eight opaque bytes that are only ever compared.
using Verifier = std::uint64_t;

/// `ftype3`: NF3REG, NF3DIR, NF3BLK, NF3CHR, NF3LNK, NF3SOCK and NF3FIFO.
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

/// `stable_how`: UNSTABLE, DATA_SYNC or FILE_SYNC.
enum class StableHow : std::uint32_t { unstable, data_sync, file_sync };
constexpr bool known(StableHow stability) { return stability <= StableHow::file_sync; }

/// `createmode3`: UNCHECKED, GUARDED or EXCLUSIVE.
enum class CreateMode : std::uint32_t { unchecked, guarded, exclusive };
constexpr bool known(CreateMode mode) { return mode <= CreateMode::exclusive; }

/// `time_how`.
enum class TimeHow : std::uint32_t { dont_change, set_to_server_time, set_to_client_time };
constexpr bool known(TimeHow source) { return source <= TimeHow::set_to_client_time; }

/// The bits of ACCESS, from ACCESS3_READ to ACCESS3_EXECUTE.
inline constexpr std::uint32_t kAccessRead = 0x01;
inline constexpr std::uint32_t kAccessLookup = 0x02;
inline constexpr std::uint32_t kAccessModify = 0x04;
inline constexpr std::uint32_t kAccessExtend = 0x08;
inline constexpr std::uint32_t kAccessDelete = 0x10;
inline constexpr std::uint32_t kAccessExecute = 0x20;

/// The properties that FSINFO reports: FSF3_LINK, FSF3_SYMLINK, FSF3_HOMOGENEOUS and
/// FSF3_CANSETTIME.
inline constexpr std::uint32_t kFsfLink = 0x01;
inline constexpr std::uint32_t kFsfSymlink = 0x02;
inline constexpr std::uint32_t kFsfHomogeneous = 0x08;
inline constexpr std::uint32_t kFsfCanSetTime = 0x10;

/// `nfstime3`.
struct Time {
  std::uint32_t seconds = 0;
  std::uint32_t nanoseconds = 0;

  bool operator==(const Time&) const = default;

  static void fields(auto& self, auto& wire) { wire(self.seconds, self.nanoseconds); }
};

/// `specdata3`, and `specdata4` in version 4: a device number.
struct SpecData {
  std::uint32_t major_number = 0;
  std::uint32_t minor_number = 0;

  static void fields(auto& self, auto& wire) { wire(self.major_number, self.minor_number); }
};

/// `fattr3`. A std::optional<Fattr> is a `post_op_attr`.
struct Fattr {
  FileType type = FileType::regular;
  std::uint32_t mode = 0;  ///< Permission bits only.
  std::uint32_t nlink = 0;
  std::uint32_t uid = 0;
  std::uint32_t gid = 0;
  std::uint64_t size = 0;
  std::uint64_t used = 0;  ///< Bytes of disk.
  SpecData rdev;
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

/// `wcc_attr`. A std::optional<WccAttr> is a `pre_op_attr`.
struct WccAttr {
  std::uint64_t size = 0;
  Time mtime;
  Time ctime;

  static void fields(auto& self, auto& wire) { wire(self.size, self.mtime, self.ctime); }
};

/// `wcc_data`, for weak cache consistency: a file's attributes just before and just after a call
/// changed it.
struct WccData {
  std::optional<WccAttr> before;
  std::optional<Fattr> after;

  static void fields(auto& self, auto& wire) { wire(self.before, self.after); }
};

/// `set_atime` and `set_mtime`.
struct SetTime {
  TimeHow set_it = TimeHow::dont_change;
  Time time;  ///< With `set_to_client_time` only.

  static void fields(auto& self, auto& wire) {
    wire(self.set_it);
    if (self.set_it == TimeHow::set_to_client_time) {
      wire(self.time);
    }
  }
};

/// `sattr3`. An attribute that is absent stays as it is.
struct Sattr {
  std::optional<std::uint32_t> mode;
  std::optional<std::uint32_t> uid;
  std::optional<std::uint32_t> gid;
  std::optional<std::uint64_t> size;
  SetTime atime;
  SetTime mtime;

  static void fields(auto& self, auto& wire) {
    wire(self.mode, self.uid, self.gid, self.size, self.atime, self.mtime);
  }
};

/// `diropargs3`: a name in a directory. The name is as the peer sent it, and may hold any byte.
struct DirOpArgs {
  FileHandle dir;
  std::string name;

  static void fields(auto& self, auto& wire) {
    wire(self.dir);
    wire.text(self.name, kMaxName);
  }
};

/// Encoded sizes, at their largest.
inline constexpr std::size_t kStatusSize = 4;
inline constexpr std::size_t kHandleSize = 4 + FileHandle::kCapacity;
inline constexpr std::size_t kFattrSize = 84;
inline constexpr std::size_t kPostOpAttrSize = 4 + kFattrSize;
inline constexpr std::size_t kWccDataSize = 4 + 24 + kPostOpAttrSize;

}  // namespace rpcrdma::nfs::v3
