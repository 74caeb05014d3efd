#pragma once

#include <sys/stat.h>

#include <cerrno>
#include <cstdint>
#include <ctime>
#include <memory>
#include <optional>
#include <string>

#include "client/core/waiting.hpp"
#include "nfs/common/lock_set.hpp"
#include "nfs/common/posix_acl.hpp"
#include "nfs/common/ranges.hpp"
#include "rpcrdma/call.hpp"
#include "rpcrdma/result.hpp"

namespace rpcrdma::client {

using nfs::Acl;
using nfs::AclEntry;
using nfs::AclKind;
using nfs::Acls;
using nfs::AclTag;
using nfs::ByteRange;
using nfs::LockKind;
using nfs::LockRange;
using nfs::LockSet;
using nfs::RangeLock;

/// Why a file operation failed. It is the only error type of the client besides the public Error,
/// which is for connecting and mounting.
struct FileError {
  int number = EIO;  ///< An errno value.

  /// The server gave this error to a retransmission, so an earlier transmission may have run.
  bool retransmitted = false;

  /// The transport could not carry this call, though it may carry a smaller one.
  bool undeliverable = false;
};

template <typename Value>
using FileResult = Result<Value, FileError>;

/// What most operations return: a coroutine that gives a value or an errno.
template <typename Value>
using AsyncResult = Async<FileResult<Value>>;

/// The NFS filehandle: opaque bytes.
using FileHandle = std::string;

/// Identifies what a protocol keeps about an open file, such as its stateid. Zero means that none
/// is open.
using OpenState = std::uint64_t;

class Receipt;

/// On whose behalf an operation runs.
struct Caller {
  Credentials credentials;
  OpenState open_state = 0;
  Interruption* interruption = nullptr;  ///< Once requested, the operation ends with EINTR.
  mode_t umask = 0;

  /// If set, it learns the outcome of each non-idempotent call that is made as this caller.
  std::shared_ptr<Receipt> receipt;
};

struct Attributes {
  mode_t mode = 0;  ///< Type and permissions.
  std::uint32_t links = 0;
  uid_t uid = 0;
  gid_t gid = 0;
  std::uint64_t size = 0;
  std::uint64_t used = 0;
  dev_t device = 0;
  std::uint64_t file_id = 0;
  std::uint64_t file_system = 0;  ///< File ids are unique only within one.
  timespec accessed{};
  timespec modified{};
  timespec changed{};
  /// NFSv4's `change`, or NFSv3's ctime. It grows with each change.
  std::uint64_t change_attr = 0;

  /// Weak cache consistency (wcc) data: in the reply to a change, the change attribute just before
  /// it, if the server gives that.
  std::optional<std::uint64_t> wcc_before;
};

/// A server may leave the attributes out of a reply.
using MaybeAttributes = std::optional<Attributes>;

/// Goes with a call that later calls must not overtake. The protocol keeps a reference to the fence
/// for as long as the server could still run the call, which may be long after the caller gave up.
/// The fence's deleter then lets the later calls go. It has nothing to do with IBV_SEND_FENCE.
using Fence = std::shared_ptr<void>;

/// The arguments of a SETATTR. An absent field is left as it is, and a time of UTIME_NOW means the
/// server's time.
struct AttributeChanges {
  std::optional<mode_t> permissions;
  std::optional<uid_t> uid;
  std::optional<gid_t> gid;
  std::optional<std::uint64_t> size;
  std::optional<timespec> accessed;
  std::optional<timespec> modified;
};

/// A set of the rights below.
using Rights = std::uint8_t;
inline constexpr Rights kMayRead = 4;
inline constexpr Rights kMayWrite = 2;
inline constexpr Rights kMayExecute = 1;  ///< For a directory, to search it.

/// A file of any type, about to be made.
struct NewFile {
  mode_t mode = 0;  ///< Type and permissions.
  dev_t device = 0;
  std::string link_target;

  /// O_EXCL: the caller must know for certain whether its own call created the regular file.
  bool exclusive = false;

  /// The initial access time, if not the server's. After a retransmission the creator recognizes
  /// its file by this time, so the protocol then needs no create verifier.
  std::optional<timespec> accessed;

  /// If not zero, a protocol may open the regular file with these rights in the same call.
  Rights open_for = 0;

  /// Only with Features::umask: `mode` is not yet masked, and the server is to do that.
  std::optional<mode_t> umask;
};

/// An NFS lock owner. The locks of one owner never conflict: a new one replaces what it overlaps.
using LockOwner = std::uint64_t;

enum class SeekTarget : std::uint8_t { data, hole };

enum class SpaceChange : std::uint8_t {
  allocate,    ///< Extends the file if need be.
  deallocate,  ///< Leaves zeroes, and the size as it was.
};

/// The flags of setxattr(2).
enum class XattrMode : std::uint8_t { either, create, replace };

struct Space {
  std::uint64_t total_bytes = 0;
  std::uint64_t free_bytes = 0;
  std::uint64_t available_bytes = 0;
  std::uint64_t total_files = 0;
  std::uint64_t free_files = 0;
};

}  // namespace rpcrdma::client
