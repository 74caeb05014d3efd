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
#include "server/vfs/outcome.hpp"

// What the file interface takes and gives. Nothing here belongs to one version of NFS.
namespace rpcrdma::storage {

inline constexpr std::size_t kMaxHandleSize = 64;
inline constexpr std::size_t kMaxNameSize = 255;

using Handle = std::vector<std::byte>;

/// A handle as a client sent it: any bytes at all.
using HandleView = std::span<const std::byte>;

/// By its size alone.
bool could_be_handle(HandleView handle) noexcept;

enum class Access : std::uint8_t { none = 0, read = 1, write = 2, both = 3 };

constexpr bool includes(Access all, Access some) noexcept {
  return (static_cast<unsigned>(some) & ~static_cast<unsigned>(all)) == 0;
}

/// How far a file's mode and ACL bind one who opens it.
enum class Scrutiny : std::uint8_t { full, owner_passes, none };

/// Who asks. Every operation judges this afresh against the exports.
struct Caller {
  Address peer;
  std::optional<Credentials> claimed;  ///< None acts as the export's anonymous user.
  bool any_port = false;               ///< The transport is exempt from `secure`.

  /// What this user has the file open for, in a protocol that has opens. As with a descriptor, the
  /// file's mode no longer bars that. The exports still do.
  Access open = Access::none;

  /// Its client has the file open, and so may reach it with no name. To all others it is stale.
  bool has_it_open = false;

  /// It is the host that asks, on the way to a mount's root, and no user of it.
  bool is_mounting = false;

  Caller host() const { return {.peer = peer, .any_port = any_port, .is_mounting = true}; }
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

struct Attributes {
  FileType type = FileType::regular;
  std::uint32_t mode = 0;  ///< Permission bits only.
  std::uint32_t links = 0;
  std::uint32_t uid = 0;
  std::uint32_t gid = 0;
  std::uint64_t size = 0;
  std::uint64_t used = 0;
  DeviceNumber device;
  std::uint64_t file_system = 0;  ///< The same after a restart, unlike a device number.
  std::uint64_t inode = 0;
  Timestamp accessed;
  Timestamp modified;
  Timestamp changed;
  Timestamp observed;        ///< The time just before these were read.
  std::uint64_t change = 0;  ///< Rises with every change to the file: see ChangeAttribute.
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
  TimeChange accessed;
  TimeChange modified;
};

/// A file on each side of one change, with no other change by this server in between.
struct Transition {
  Attributes before;
  Attributes after;
};

struct File {
  Handle handle;
  Attributes attributes;
};

struct Lookup {
  Attributes directory;
  std::optional<File> file;  ///< None if the directory has no such name.
};

struct Permissions {
  Attributes attributes;
  bool read = false;
  bool write = false;
  bool execute = false;
};

using nfs::Acl;
using nfs::AclEntry;
using nfs::AclTag;

struct FileAcls {
  Attributes attributes;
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
  Attributes attributes;
  std::string text;
};

struct BytesRead {
  Attributes attributes;
  std::size_t size = 0;
  bool at_end = false;
};

enum class Durability : std::uint8_t { none, data, data_and_metadata };

/// Writes that are not yet durable are safe only if a later commit reports the same epoch.
using WriteEpoch = std::uint64_t;

/// Attributes from just before a write cost a system call, and only some callers have a use for
/// them.
enum class PriorAttributes : std::uint8_t { skipped, wanted };

struct BytesWritten {
  /// No change made through this export comes between the write and either of these.
  std::optional<Attributes> before;
  Attributes attributes;
  std::size_t size = 0;  ///< May be short. Writing the rest then gives the reason.
  WriteEpoch epoch = 0;
};

struct Committed {
  Attributes attributes;
  WriteEpoch epoch = 0;
};

enum class Extent : std::uint8_t { data, hole };

struct Sought {
  std::uint64_t offset = 0;
  bool at_end = false;
};

struct CopyRange {
  struct End {
    Caller caller;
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
};

struct Created {
  File file;
  Transition directory;
  bool is_new = false;
};

struct Renamed {
  Transition from;
  Transition to;
};

struct Linked {
  Attributes file;
  Transition directory;
};

struct ListedName {
  std::string name;
  std::uint64_t inode = 0;
  std::uint64_t cookie = 0;  ///< Where the listing goes on after this name.
  std::optional<File> file;  ///< If asked for, and the caller may look the name up.
  Errno failure;             ///< From a NameSpace: why there is no `file`, if one was asked for.
};

enum class ListDetail : std::uint8_t {
  names,
  files,
  files_if_offered,  ///< EOPNOTSUPP on a `nordirplus` export.
};

struct Listing {
  Attributes directory;
  std::vector<ListedName> names;
  bool at_end = false;
};

struct FileSystemFacts {
  Attributes attributes;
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
