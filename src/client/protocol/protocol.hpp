#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "client/core/types.hpp"
#include "rpcrdma/buffer.hpp"

namespace rpcrdma::client {

/// A server need not say what a file looks like after a call.
using MaybeAttributes = std::optional<Attributes>;

/// Goes with a call that later ones must not overtake. The protocol keeps a share of it for as long
/// as the server could still run the call, which may be long after the call was given up.
using Fence = std::shared_ptr<void>;

/// Changes whenever the server may have lost data that was not committed.
using WriteVerifier = std::uint64_t;

enum class Stability : std::uint8_t { unstable, stable };

struct LookupResult {
  FileHandle handle;
  Attributes attributes;
  MaybeAttributes directory;
  OpenState opened = 0;  ///< From make(), if it followed NewFile::open_for. It must be closed.
};

struct AccessResult {
  Rights rights = 0;
  MaybeAttributes attributes;
};

struct Opened {
  OpenState state = 0;
  AccessResult granted;  ///< What access() would have said.
};

struct OpenedByName {
  FileHandle handle;
  Opened opened;
};

/// One end of a copy.
struct CopyEnd {
  Caller caller;
  FileHandle file;
  std::uint64_t offset = 0;
};

struct Copied {
  std::uint64_t size = 0;      ///< No more than was asked, and zero only at the source's end.
  MaybeAttributes attributes;  ///< Of the target.
};

struct DataRead {
  Buffer data;  ///< No more than was asked for, and empty only at the end of the file.
  bool end_of_file = false;
  MaybeAttributes attributes;
};

struct DataWritten {
  std::size_t size = 0;  ///< At least one byte, and no more than was sent.
  Stability stability = Stability::unstable;
  WriteVerifier write_verifier = 0;
  MaybeAttributes attributes;
};

struct Committed {
  WriteVerifier write_verifier = 0;
  MaybeAttributes attributes;
};

/// The two files that a call changed, in the order of its arguments.
struct BothChanged {
  MaybeAttributes first;
  MaybeAttributes second;
};

struct DirectoryEntry {
  std::string name;
  std::uint64_t file_id = 0;
  std::uint64_t cookie = 0;  ///< Where the listing goes on after this entry.
  FileHandle handle;         ///< Empty if the server did not say.
  MaybeAttributes attributes;
};

struct DirectoryPage {
  std::vector<DirectoryEntry> entries;
  std::uint64_t cookie_verifier = 0;  ///< To be passed back with any of the cookies.
  bool last = false;
  MaybeAttributes directory;
};

enum class ListDetail : std::uint8_t { names, attributes };

struct AclsRead {
  Acls acls;
  MaybeAttributes attributes;
};

/// A file that has no ACL of either kind.
struct PlainFile {
  std::size_t index = 0;  ///< Among the names that were asked about.
  Attributes attributes;
};

inline constexpr std::size_t kMaxPlainFiles = 128;

struct Limits {
  std::size_t read_size = 0;
  std::size_t write_size = 0;
  std::uint64_t file_size = 0;
};

/// What a protocol offers beyond the calls that all have. It is fixed once the export is attached.
/// A call may still fail with EOPNOTSUPP, since one server can hold several file systems.
struct Features {
  bool checked_open = false;
  bool umask = false;  ///< See NewFile::umask.
  bool locks = false;
  bool seek = false;
  bool space_changes = false;
  bool copy = false;
  bool xattrs = false;
};

/// Takes the file, and the cause as a few words for the log. It must not call the protocol.
using LostLocksHandler = Function<void(const FileHandle&, std::string_view)>;

/// One NFS version, as the caches and write-behind see it. It caches nothing, waits out a server
/// that asks for patience, and turns a reply that contradicts itself into EIO.
class Protocol {
 public:
  virtual ~Protocol() = default;

  virtual Limits limits() const = 0;

  /// When the server last answered anything, other than by asking for patience.
  virtual TimePoint last_heard() const = 0;

  /// Whether it has long been answering some call only so.
  virtual bool is_server_busy() const { return false; }

  /// Fails every call, now and from now on, and lets go of every fence.
  virtual void shut_down() = 0;

  virtual AsyncResult<Attributes> get_attributes(const Caller& caller, const FileHandle& file) = 0;
  virtual AsyncResult<MaybeAttributes> set_attributes(const Caller& caller, const FileHandle& file,
                                                      const AttributeChanges& changes,
                                                      Fence fence) = 0;
  virtual AsyncResult<AccessResult> access(const Caller& caller, const FileHandle& file,
                                           bool is_directory) = 0;
  virtual AsyncResult<std::string> read_link(const Caller& caller, const FileHandle& link) = 0;
  virtual AsyncResult<Space> space(const Caller& caller, const FileHandle& file) = 0;

  /// All three fail with EOPNOTSUPP if the server or its file system cannot do that.
  virtual AsyncResult<AclsRead> get_acls(const Caller& caller, const FileHandle& file) = 0;
  virtual AsyncResult<MaybeAttributes> set_acls(const Caller& caller, const FileHandle& file,
                                                const Attributes& attributes, const Acls& acls) = 0;
  virtual AsyncResult<std::vector<PlainFile>> find_plain(const Caller& caller,
                                                         const FileHandle& directory,
                                                         std::span<const std::string> names) = 0;

  virtual AsyncResult<LookupResult> lookup(const Caller& caller, const FileHandle& directory,
                                           std::string_view name) = 0;
  virtual AsyncResult<DirectoryPage> list(const Caller& caller, const FileHandle& directory,
                                          std::uint64_t cookie, std::uint64_t cookie_verifier,
                                          ListDetail detail) = 0;

  /// EEXIST if the name is taken.
  virtual AsyncResult<LookupResult> make(const Caller& caller, const FileHandle& directory,
                                         std::string_view name, const NewFile& file) = 0;
  virtual AsyncResult<BothChanged> link(const Caller& caller, const FileHandle& file,
                                        const FileHandle& directory, std::string_view name) = 0;
  virtual AsyncResult<MaybeAttributes> remove(const Caller& caller, const FileHandle& directory,
                                              std::string_view name, bool is_directory) = 0;
  virtual AsyncResult<BothChanged> rename(const Caller& caller, const FileHandle& from_directory,
                                          std::string_view from_name,
                                          const FileHandle& to_directory,
                                          std::string_view to_name) = 0;

  /// The state goes into the Caller of each read, write and commit, and at last of close().
  virtual AsyncResult<OpenState> open(const Caller& caller, const FileHandle& file,
                                      Rights rights) = 0;
  virtual Async<void> close(const Caller& caller, const FileHandle& file) = 0;

  /// Either may do less than it was asked. Sizes must be within limits(), and not zero.
  virtual AsyncResult<DataRead> read(const Caller& caller, const FileHandle& file,
                                     std::uint64_t offset, std::size_t size) = 0;
  virtual AsyncResult<DataWritten> write(const Caller& caller, const FileHandle& file,
                                         std::uint64_t offset, const Buffer& data,
                                         Stability stability, Fence fence) = 0;
  virtual AsyncResult<Committed> commit(const Caller& caller, const FileHandle& file) = 0;

  // The rest is optional. Each call fails with EOPNOTSUPP unless a protocol overrides it.

  virtual Features features() const { return {}; }

  /// Comes just before shut_down(), to free what the server keeps for this mount. It bounds its own
  /// wait.
  virtual Async<void> destroy_server_state();

  /// open() and access() in one round trip. The caller judges the rights, and closes if need be.
  /// A protocol that has this must also read and seek with no open state.
  virtual AsyncResult<Opened> open_checked(const Caller& caller, const FileHandle& file,
                                           Rights rights);

  /// lookup() and open_checked() at once, so that no rename can come between them. It always
  /// brings attributes.
  virtual AsyncResult<OpenedByName> open_by_name(const Caller& caller, const FileHandle& directory,
                                                 std::string_view name, Rights rights);

  // Locks. The Caller holds an open state of the file, and stays open until release_locks() has
  // ended for every owner that locked through it. One owner may use several opens of a file. For
  // one owner and file, lock(), unlock() and release_locks() come one at a time and are never
  // interrupted. The protocol remembers what is held, and reclaims it after a server's restart.

  /// One try: EAGAIN if another owner, here or elsewhere, is in the way. It waits out a grace
  /// period. After any other failure the owner may or may not have the lock.
  virtual AsyncResult<void> lock(const Caller& caller, const FileHandle& file, LockOwner owner,
                                 RangeLock lock);

  /// For a lock() that was refused: ends when the server says that it is worth another try, even
  /// if it said so between the refusal and this call; or after `limit`; or on an interruption.
  virtual Async<void> await_lock_notice(const Caller& caller, const FileHandle& file,
                                        LockOwner owner, Duration limit);

  /// The range may cover any part of what the owner holds, or nothing.
  virtual AsyncResult<void> unlock(const Caller& caller, const FileHandle& file, LockOwner owner,
                                   LockRange range);

  /// Unlocks all that the owner holds in the file, if anything, and forgets the owner.
  virtual Async<void> release_locks(const Caller& caller, const FileHandle& file, LockOwner owner);

  /// A lock of another owner that is in the way, if there is one.
  virtual AsyncResult<std::optional<RangeLock>> test_lock(const Caller& caller,
                                                          const FileHandle& file, LockOwner owner,
                                                          RangeLock lock);

  /// The handler hears of a file in which a lock was held and could not be kept or reclaimed. The
  /// protocol never takes such a lock again. From then on it fails with EIO each lock() and each
  /// change (write, new size, change_space, copy), waiting ones too, that comes with any open state
  /// that the file had at that moment. Reading, unlocking and closing go on working.
  virtual void on_lost_locks(LostLocksHandler handler);

  /// ENXIO at or past the end of the file, or if no data follows. The end counts as a hole.
  virtual AsyncResult<std::uint64_t> seek(const Caller& caller, const FileHandle& file,
                                          std::uint64_t offset, SeekTarget target);

  /// The effect of either is on stable storage when it ends. Sizes are not zero.
  virtual AsyncResult<MaybeAttributes> change_space(const Caller& caller, const FileHandle& file,
                                                    SpaceChange change, std::uint64_t offset,
                                                    std::uint64_t size, Fence fence);
  virtual AsyncResult<Copied> copy(const CopyEnd& source, const CopyEnd& target, std::uint64_t size,
                                   Fence fence);

  // Extended attributes of the `user.` namespace, named without that prefix. ENODATA if missing.

  virtual AsyncResult<std::string> get_xattr(const Caller& caller, const FileHandle& file,
                                             std::string_view name);
  virtual AsyncResult<std::vector<std::string>> list_xattrs(const Caller& caller,
                                                            const FileHandle& file);
  virtual AsyncResult<MaybeAttributes> set_xattr(const Caller& caller, const FileHandle& file,
                                                 std::string_view name, std::string_view value,
                                                 XattrMode mode);
  virtual AsyncResult<MaybeAttributes> remove_xattr(const Caller& caller, const FileHandle& file,
                                                    std::string_view name);
};

}  // namespace rpcrdma::client
