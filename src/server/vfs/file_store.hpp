#pragma once

// This directory owns the operations on exported files, as nfsd's vfs.c does. FileStore is the file
// layer's interface to the protocols, and knows no NFS version. It runs on workers, with the
// caller's credentials, except for the methods that are marked as never blocking. It may call the
// kernel and the rest of the file layer: exports, fh, filecache, lease and restart.

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "rpcrdma/function.hpp"
#include "rpcrdma/log.hpp"
#include "server/exports/export_reports.hpp"
#include "server/filecache/held_file.hpp"
#include "server/filecache/lockable_file.hpp"
#include "server/lease/lease.hpp"
#include "server/vfs/errno.hpp"
#include "server/vfs/files.hpp"

namespace rpcrdma::storage {

struct StoreOptions {
  std::filesystem::path state_directory;
  std::shared_ptr<Logger> logger;  ///< None means no log.

  /// Use the index even where the kernel could open files by handle.
  bool always_index = false;

  /// Look each caller's groups up here, and ignore those that it sends.
  bool manage_gids = false;

  /// An export waits while it is not on the file system that it was last served from.
  bool awaits_file_systems = true;

  std::shared_ptr<NameService> names = system_name_service();
};

struct OpenedFile {
  FileStat attributes;
  std::shared_ptr<const HeldFile> hold;  ///< Null if the server holds too many.
  LeasePass pass;                        ///< Keep it until others can see the open.
  bool may_be_leased = false;
};

/// Changes when the exports give the caller other rights to a file.
using LeaseTerms = std::uint64_t;

struct GrantedLease {
  std::shared_ptr<Lease> lease;
  FileStat attributes;  ///< From after it came into force.
  LeaseTerms terms = 0;
};

/// The exported files. Any number of threads may call it at once, and every call may block.
///
/// On a `sync` export, whatever a call changes is on disk when it returns, apart from a write that
/// asks for less. A call that conflicts with another client's lease fails as LeaseTable::admit()
/// says.
class FileStore {
 public:
  struct State;

  /// Sets the process's umask to 0: a client has applied its own to the modes that it sends.
  static Result<std::unique_ptr<FileStore>> open(const ExportTable& exports,
                                                 const StoreOptions& options);
  ~FileStore();

  /// Installs another table, or changes nothing. It applies to every call that begins afterwards.
  Result<void> reload(const ExportTable& exports);

  /// Call it now and then while needs_rechecks(), to follow file systems that come and go.
  void recheck_exports();

  // These never block.
  bool needs_rechecks() const;
  std::vector<ExportStatus> exports() const;
  const std::filesystem::path& state_directory() const noexcept;
  QueueSelection select_queue(const NfsCaller& caller, HandleView file) const;
  QueueSelection select_mount_queue(const NfsCaller& caller, std::string_view path) const;
  LeaseTable& leases() noexcept;

  /// It may block, if it is the last to use an export that a reload has removed.
  ErrnoOr<LeaseTerms> lease_terms(const NfsCaller& caller, HandleView file) const;

  // The nowait calls never block either. They answer only for a file that is in use and whose data
  // is in memory, and never with a failure. If they return nullopt, call attributes() or read() on
  // a worker.
  std::optional<FileStat> attributes_nowait(const NfsCaller& caller, HandleView file);
  std::optional<BytesRead> read_nowait(const NfsCaller& caller, HandleView file,
                                       std::uint64_t offset, std::span<std::byte> destination);

  /// Resolves the query of a QueueSelection, and caches the answer. No other call waits for a name
  /// service, apart from explain().
  void resolve_query(const NssQuery& query);

  /// Whether the exports let the client mount the path, from a port that they accept.
  Explanation explain(const Address& client, std::string_view path);

  /// The handle of an export, or of a directory below one. Symlinks below the export are not
  /// followed, and no directory is passed that is closed to every identity which the caller may
  /// claim.
  ErrnoOr<Handle> mount(const NfsCaller& caller, std::string_view path);

  ErrnoOr<FileStat> attributes(const NfsCaller& caller, HandleView file);
  ErrnoOr<Permissions> permissions(const NfsCaller& caller, HandleView file);
  ErrnoOr<FileSystemInfo> file_system_info(const NfsCaller& caller, HandleView file);

  /// With a guard, it fails as kGuardMismatch unless that is the file's change time.
  ErrnoOr<Wcc> change_attributes(const NfsCaller& caller, HandleView file,
                                 const AttributeChanges& changes,
                                 std::optional<Timestamp> guard = {});

  ErrnoOr<IdMapping> id_mapping(const NfsCaller& caller, HandleView file);
  ErrnoOr<FileAcls> acls(const NfsCaller& caller, HandleView file);
  ErrnoOr<FileStat> change_acls(const NfsCaller& caller, HandleView file,
                                const AclChanges& changes);

  /// Checks permission to open a regular file. Anything else gives EISDIR, ELOOP (a symlink) or
  /// EINVAL.
  ErrnoOr<OpenedFile> open_file(const NfsCaller& caller, HandleView file, Access access,
                                PermissionCheck permission_check, Use use = Use::reopen);

  /// See LeaseTable::grant(). EOPNOTSUPP where the export or its file system allows no lease.
  ErrnoOr<GrantedLease> lease(const NfsCaller& caller, HandleView file, LeaseHolder holder,
                              Access access, bool is_owed = false);

  /// Opens a regular file for locks that need this access. Only the export's rules are checked, and
  /// not the mode. Other types fail as in open_file().
  ErrnoOr<LockableFile> open_for_locks(const NfsCaller& caller, HandleView file, Access access);

  ErrnoOr<LinkText> read_link(const NfsCaller& caller, HandleView file);
  ErrnoOr<BytesRead> read(const NfsCaller& caller, HandleView file, std::uint64_t offset,
                          std::span<std::byte> destination);
  ErrnoOr<BytesWritten> write(const NfsCaller& caller, HandleView file, std::uint64_t offset,
                              std::span<const std::byte> data, Durability durability,
                              PreOpAttributes pre_op = PreOpAttributes::skipped);
  ErrnoOr<Committed> commit(const NfsCaller& caller, HandleView file);

  /// The next extent of that kind. ENXIO if there is none before the end of the file.
  ErrnoOr<SeekResult> seek(const NfsCaller& caller, HandleView file, std::uint64_t offset,
                           Extent wanted);

  /// Reserves space for data, growing the file if need be, or punches a hole.
  ErrnoOr<FileStat> make_extent(const NfsCaller& caller, HandleView file, std::uint64_t offset,
                                std::uint64_t length, Extent wanted);

  /// Both stay within one export, or fail with EXDEV. A copy is like a write that asks for no
  /// durability, and may be as short. A clone shares the blocks, where the file system can.
  ErrnoOr<BytesWritten> copy(const CopyRange& range);
  ErrnoOr<FileStat> clone(const CopyRange& range);

  // Extended attributes, named without their `user.` prefix. ENODATA if there is no such name.
  ErrnoOr<std::string> xattr(const NfsCaller& caller, HandleView file, std::string_view name);
  ErrnoOr<std::vector<std::string>> xattr_names(const NfsCaller& caller, HandleView file);
  ErrnoOr<Wcc> set_xattr(const NfsCaller& caller, HandleView file, std::string_view name,
                         std::string_view value, XattrMode mode);
  ErrnoOr<Wcc> remove_xattr(const NfsCaller& caller, HandleView file, std::string_view name);

  ErrnoOr<Lookup> lookup(const NfsCaller& caller, HandleView directory, std::string_view name);

  /// Lists from `cookie` (0 is the start) until `take` declines a name.
  ErrnoOr<DirectoryPage> list(const NfsCaller& caller, HandleView directory, std::uint64_t cookie,
                              ListDetail detail, const Function<bool(std::string_view name)>& take);

  ErrnoOr<Created> create(const NfsCaller& caller, HandleView directory, std::string_view name,
                          const NewFile& wanted);
  ErrnoOr<Linked> link(const NfsCaller& caller, HandleView file, HandleView directory,
                       std::string_view name);
  ErrnoOr<Wcc> remove_file(const NfsCaller& caller, HandleView directory, std::string_view name);
  ErrnoOr<Wcc> remove_directory(const NfsCaller& caller, HandleView directory,
                                std::string_view name);
  ErrnoOr<Renamed> rename(const NfsCaller& caller, HandleView from_directory,
                          std::string_view from_name, HandleView to_directory,
                          std::string_view to_name);

 private:
  friend class PseudoFs;

  explicit FileStore(std::shared_ptr<State> state);

  std::shared_ptr<State> state_;  ///< Shared with threads that are stuck opening an export.
};

}  // namespace rpcrdma::storage
