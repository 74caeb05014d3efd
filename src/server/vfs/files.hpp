#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "nfs/common/posix_acl.hpp"
#include "rpcrdma/address.hpp"
#include "rpcrdma/call.hpp"
#include "server/vfs/errno.hpp"

// What the file interface takes and gives. Nothing here belongs to one version of NFS.
namespace rpcrdma::storage {

inline constexpr std::size_t kMaxHandleSize = 64;
inline constexpr std::size_t kMaxNameSize = 255;

using Handle = std::vector<std::byte>;

/// A handle as a client sent it: any bytes at all.
using HandleView = std::span<const std::byte>;

/// Checks only the size.
bool could_be_handle(HandleView handle) noexcept;

enum class Access : std::uint8_t { none = 0, read = 1, write = 2, both = 3 };

constexpr bool includes(Access all, Access some) noexcept {
  return (static_cast<unsigned>(some) & ~static_cast<unsigned>(all)) == 0;
}

/// How the mode and ACL apply to an open. `owner_override` always admits the file's owner.
enum class PermissionCheck : std::uint8_t { full, owner_override, none };

struct Admission;

/// Points to a call's Admission, or to none. A copy points to none, since it may outlive the call
/// or be changed.
class AdmissionLink {
 public:
  AdmissionLink() = default;
  AdmissionLink(const AdmissionLink& /*other*/) noexcept {}
  AdmissionLink& operator=(const AdmissionLink& other) noexcept {
    if (this != &other) {
      admission_ = nullptr;
    }
    return *this;
  }

  void attach(Admission& admission) noexcept { admission_ = &admission; }
  Admission* get() const noexcept { return admission_; }

 private:
  Admission* admission_ = nullptr;
};

/// The sender of a call. Every operation checks it against the exports that are in force.
struct NfsCaller {
  Address peer;
  std::optional<Credentials> claimed;  ///< None acts as the export's anonymous user.
  bool any_port = false;               ///< The transport is exempt from `secure`.

  /// What this user has the file open for, in a protocol that has opens. As with a descriptor, the
  /// file's mode no longer bars that. The exports still do.
  Access open = Access::none;

  /// The caller's client has the file open, so the handle works after the last unlink. For all
  /// others it is stale.
  bool has_it_open = false;

  /// Whose leases the call does not conflict with. 0 is nobody's.
  std::uint64_t client = 0;

  /// The inode number of the file, if that client has a lease on it. It then counts as open.
  std::uint64_t leased_ino = 0;

  /// The call is made for the host, on the way to a mount's root, and not for a user.
  bool is_mounting = false;

  /// A nowait call may be answered from attributes that were read after this: see Request.
  TimePoint arrived_by = TimePoint::max();

  AdmissionLink admission;

  /// Whether an export with the `secure` option accepts the caller's port.
  bool passes_secure() const {
    constexpr std::uint16_t kFirstUnreservedPort = 1024;
    return any_port || peer.port() < kFirstUnreservedPort;
  }

  NfsCaller host() const { return {.peer = peer, .any_port = any_port, .is_mounting = true}; }
};

enum class FileType : std::uint8_t { regular, directory, block, character, symlink, socket, fifo };

struct Timestamp {
  std::int64_t seconds = 0;
  std::uint32_t nanoseconds = 0;

  bool operator==(const Timestamp&) const = default;
};

struct DeviceNumber {
  std::uint32_t major = 0;
  std::uint32_t minor = 0;

  bool operator==(const DeviceNumber&) const = default;
};

struct FileStat {
  FileType type = FileType::regular;
  std::uint32_t mode = 0;  ///< Permission bits only.
  std::uint32_t nlink = 0;
  std::uint32_t uid = 0;
  std::uint32_t gid = 0;
  std::uint64_t size = 0;
  std::uint64_t used = 0;
  DeviceNumber device;
  std::uint64_t file_system = 0;  ///< The same after a restart, unlike a device number.
  std::uint64_t ino = 0;
  Timestamp atime;
  Timestamp mtime;
  Timestamp ctime;
  Timestamp observed;        ///< The time just before these were read.
  std::uint64_t change = 0;  ///< Rises with every change to the file: see ChangeAttribute.

  /// Two changes within one tick of a file system's clock, which can be a second, leave the same
  /// change time. Only an older one is sure to move at the next change.
  bool is_settled() const noexcept { return ctime.seconds < observed.seconds - 2; }
};

struct TimeChange {
  enum class To : std::uint8_t { keep, now, given };

  To to = To::keep;
  Timestamp given;
};

struct AttributeChanges {
  std::optional<std::uint32_t> mode;
  std::optional<std::uint32_t> uid;
  std::optional<std::uint32_t> gid;
  std::optional<std::uint64_t> size;
  TimeChange atime;
  TimeChange mtime;

  bool empty() const noexcept {
    return !mode && !uid && !gid && !size && atime.to == TimeChange::To::keep &&
           mtime.to == TimeChange::To::keep;
  }
};

/// Weak cache consistency (wcc) data: a file's attributes before and after one change, with no
/// other change by this server in between. It becomes wcc_data in NFSv3 and change_info4 in NFSv4.
struct Wcc {
  FileStat before;
  FileStat after;
};

struct File {
  Handle handle;
  FileStat attributes;
};

struct Lookup {
  FileStat directory;
  std::optional<File> file;  ///< None if the directory has no such name.
};

struct Permissions {
  FileStat attributes;
  bool read = false;
  bool write = false;
  bool execute = false;
};

using nfs::Acl;
using nfs::AclEntry;
using nfs::AclTag;

struct FileAcls {
  FileStat attributes;
  Acl access;    ///< Made from the mode if the file has none.
  Acl defaults;  ///< What new files in a directory inherit. May be empty.
};

/// An empty ACL removes the one that is there.
struct AclChanges {
  std::optional<Acl> access;
  std::optional<Acl> defaults;
};

/// How far the owners, modes and ACLs that a client sees tell it what the server will allow.
enum class IdMapping : std::uint8_t {
  none,
  hidden_rights,  ///< Callers get groups here, or ACLs are not shown.
  all_squashed,   ///< Every caller acts as one user.
};

struct LinkText {
  FileStat attributes;
  std::string text;
};

struct BytesRead {
  FileStat attributes;
  std::size_t size = 0;
  bool at_end = false;
};

enum class Durability : std::uint8_t { none, data, data_and_metadata };

/// The write verifier (RFC 1813 §3.3.7). Unstable writes are safe only if a later COMMIT returns
/// the same verifier. Each export starts with a random one, which changes whenever writes may have
/// been lost: see Export::flush_failed().
using WriteVerifier = std::uint64_t;

/// Whether a write returns the attributes from just before it, for wcc data. They cost a system
/// call, and only NFSv3 uses them.
enum class PreOpAttributes : std::uint8_t { skipped, wanted };

struct BytesWritten {
  /// No change made through this export comes between the write and either of these.
  std::optional<FileStat> before;
  FileStat attributes;
  std::size_t size = 0;  ///< May be short. Writing the rest then gives the reason.
  WriteVerifier write_verifier = 0;
};

struct Committed {
  FileStat attributes;
  WriteVerifier write_verifier = 0;
};

enum class Extent : std::uint8_t { data, hole };

struct SeekResult {
  std::uint64_t offset = 0;
  bool at_end = false;
};

struct CopyRange {
  struct End {
    NfsCaller caller;
    HandleView file;
    std::uint64_t offset = 0;
  };

  End from;
  End to;
  std::uint64_t length = 0;  ///< 0 means the rest of the source.
};

enum class XattrMode : std::uint8_t { either, create, replace };

struct NewFile {
  /// What to do about a regular file that has the name already.
  enum class IfExists : std::uint8_t {
    fail,
    reuse,          ///< Only a change of size is applied to it.
    match_verifier  ///< Succeed if a create with this verifier made it. It is kept in the times.
  };

  FileType type = FileType::regular;
  AttributeChanges attributes;
  std::uint32_t umask = 0;  ///< Taken from the mode, unless the directory has a default ACL.
  IfExists if_exists = IfExists::fail;
  std::uint64_t verifier = 0;
  std::string link_text;
  DeviceNumber device;
  bool is_for_open = false;  ///< FileStore::open_file() follows, so the file is worth caching.
};

struct Created {
  File file;
  Wcc directory;
  bool is_new = false;
};

struct Renamed {
  Wcc from;
  Wcc to;
};

struct Linked {
  FileStat file;
  Wcc directory;
};

struct ListedName {
  std::string name;
  std::uint64_t ino = 0;
  std::uint64_t cookie = 0;  ///< Where the listing goes on after this name.
  std::optional<File> file;  ///< If asked for, and the caller may look the name up.
  Errno failure;             ///< From a PseudoFs: why there is no `file`, if one was asked for.
};

enum class ListDetail : std::uint8_t {
  names,
  files,
  files_if_offered,  ///< EOPNOTSUPP on a `nordirplus` export.
};

struct DirectoryPage {
  FileStat directory;
  std::vector<ListedName> names;
  bool at_end = false;
};

struct FileSystemInfo {
  FileStat attributes;
  std::uint64_t total_bytes = 0;
  std::uint64_t free_bytes = 0;
  std::uint64_t available_bytes = 0;
  std::uint64_t total_files = 0;
  std::uint64_t free_files = 0;
  std::uint32_t max_name_size = 0;
  std::uint32_t max_links = 0;
  std::uint32_t block_size = 0;
  bool has_xattrs = false;
  std::uint64_t max_file_size = 0;
  Timestamp time_delta{0, 1};
};

}  // namespace rpcrdma::storage
