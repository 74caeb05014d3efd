#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <shared_mutex>

#include "rpcrdma/log.hpp"
#include "server/exports/export_errors.hpp"
#include "server/exports/export_history.hpp"
#include "server/exports/table/exports.hpp"
#include "server/fh/resolver.hpp"
#include "server/filecache/directory_snapshots.hpp"
#include "server/filecache/file_cache.hpp"
#include "server/vfs/change_attribute.hpp"
#include "server/vfs/change_locks.hpp"
#include "server/vfs/identity.hpp"

namespace rpcrdma::storage {

class Submounts;

/// An export that is being served, or a submount of one: a file system below it that `crossmnt`
/// enters. It holds the root, the handle resolver, the file cache and the write verifier.
/// Thread-safe. What needs the daemon's own credentials resumes them.
class Export {
 public:
  Export(const ExportEntry& entry, Inode root, ExportIdentity identity,
         std::atomic<WriteVerifier>& write_verifier, Logger* logger);
  ~Export();

  /// Call it once, before the export is used.
  void use(std::unique_ptr<HandleResolver> resolver) { resolver_ = std::move(resolver); }

  const ExportEntry& entry() const noexcept { return entry_; }
  const Inode& root() const noexcept { return root_; }
  ExportId id() const noexcept { return identity_.id; }
  const ExportIdentity& identity() const noexcept { return identity_; }
  HandleResolver& resolver() const noexcept { return *resolver_; }
  WriteVerifier write_verifier() const noexcept { return write_verifier_; }

  /// A submount has its own id(). Its handles hold these two: the parent export's id, and its own.
  ExportId export_id() const noexcept { return parent_id_.value_or(id()); }
  std::optional<SubmountId> submount() const noexcept {
    return parent_id_ ? std::optional(id()) : std::nullopt;
  }

  /// Only for an export that is not itself a submount.
  Submounts& submounts() noexcept { return *submounts_; }
  std::shared_ptr<Export> make_submount(Inode root) const;

  /// The inode's cached attributes, with the fsid and change attribute that a client must see.
  FileStat seen(const Inode& inode) const { return seen(inode.attributes); }
  FileStat seen(FileStat attributes) const;

  /// The same after a new statx. If that fails the old attributes are returned, because this
  /// follows changes that must be reported as done.
  FileStat current(Inode& inode);

  /// The same for a cached file, on a thread that must not block. None if the file may be stale.
  std::optional<FileStat> current_nowait(const CachedFile& file);

  /// The same, just after a change that was made under change_lock().
  FileStat changed(Inode& inode);

  /// The same for a file that has just been made, and whose attributes are as it was left.
  void note_made(const Inode& inode) { (void)change_attribute_.after_own_change(seen(inode)); }

  Timestamp time_delta() const noexcept { return change_attribute_.time_delta(); }
  std::uint64_t max_file_size();

  /// As read_names(), with cookies that hold while the directory changes. Call it as the caller.
  ErrnoOr<bool> list(const Inode& directory, std::uint64_t cookie,
                     const Function<bool(ListedName)>& visit);

  /// Returns `error`, after counting and logging it if it is the file system's fault.
  Errno record_error(Errno error) {
    errors_->note(error);
    return error;
  }
  ErrorCounts error_counts() const noexcept { return errors_->counts(); }

  ChangeLocks& change_locks() noexcept { return change_locks_; }
  ChangeLocks::Guard change_lock(const Inode& inode, const Address* sharer = nullptr) {
    return {change_locks_, inode.attributes.ino, sharer};
  }

  /// Opens a regular file for `who` with O_RDONLY or O_WRONLY. The mode is overridden in three
  /// cases, as in nfsd. The owner is never refused, because the client checked access at open(2)
  /// and the mode may have changed since. A file that `who` may execute can be read, because the
  /// client cannot run it otherwise. And access that `who` has the file `open` for is allowed.
  ErrnoOr<UniqueFd> open_for(const Credentials& who, const Inode& file, int flags, Access open);

  /// The same permission check, for a descriptor that is cached for the next call. `file` has fresh
  /// attributes, and `cached` is its entry.
  ErrnoOr<SharedFd> open_cached_for(const Credentials& who, CachedFile& cached, const Inode& file,
                                    int flags, Access open);

  /// Opens as the daemon, with no permission check.
  ErrnoOr<UniqueFd> open_despite_mode(const Inode& inode, int flags);

  /// On a local file system, a cached descriptor can be used without privilege, so the thread may
  /// go on as the caller.
  Afterwards identity_afterwards() const noexcept {
    return files_.is_local() ? Afterwards::keep : Afterwards::resume;
  }

  /// Whether the kernel shows us every use of the file, which a lease depends on. Without privilege
  /// we could lease only our own files, and open some of them only by changing their mode.
  bool can_lease(const Inode& file) const {
    return file.attributes.type == FileType::regular && files_.is_local() && can_act_as_others();
  }

  FileCache& files() noexcept { return files_; }

  /// Held shared around a chmod, so that open_despite_mode() does not restore the old mode.
  std::shared_mutex& mode_mutex() noexcept { return mode_mutex_; }

  /// Makes a regular file or a directory durable, by a flush that other callers may share. Other
  /// types cannot be opened to do so. A failure changes the write verifier, which makes every
  /// client send its uncommitted writes again.
  ErrnoOr<void> flush(CachedFile& file, Durability durability);

  /// The same by a flush of its own, for a new file only: on any other it could take the report of
  /// a lost write from a COMMIT. `is_open` means that its descriptor is not an O_PATH one.
  ErrnoOr<void> flush_new(const Inode& inode, bool is_open);

 private:
  ErrnoOr<void> flush_uncached(const Inode& inode);

  /// Returns false if the mode that it saw may be one that open_despite_mode() set for a moment.
  bool refresh_with_true_mode(Inode& inode) const;

  ErrnoOr<void> flush_now(CachedFile& file, Durability durability);
  ErrnoOr<void> sync(const Inode& inode, int descriptor, Durability durability);

  /// Changes the write verifier, logs the failure, and returns `why`.
  Errno flush_failed(std::uint64_t ino, Errno why);

  const ExportEntry entry_;  ///< Its rules may be outdated.
  Inode root_;
  const ExportIdentity identity_;
  std::optional<ExportId> parent_id_;
  std::atomic<WriteVerifier>& write_verifier_;
  Logger* logger_;
  std::shared_ptr<ExportErrors> errors_;  ///< A submount shares its parent export's.
  std::unique_ptr<HandleResolver> resolver_;
  ChangeAttribute change_attribute_{ChangeAttribute::granularity_of(root_)};
  std::atomic<std::uint64_t> max_file_size_ = 0;   ///< 0 until it is first needed.
  std::unique_ptr<DirectorySnapshots> snapshots_;  ///< Only where offsets are unstable.
  ChangeLocks change_locks_;
  std::shared_mutex mode_mutex_;
  std::atomic<std::uint64_t> mode_sequence_ = 0;  ///< Odd while a mode is changed for a moment.
  FileCache files_{root_, [this](CachedFile& file) { (void)flush(file, Durability::data); }};
  std::unique_ptr<Submounts> submounts_;
};

}  // namespace rpcrdma::storage
