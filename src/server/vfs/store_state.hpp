#pragma once

#include <atomic>
#include <limits>
#include <map>
#include <memory>
#include <mutex>

#include "server/exports/access/refusal_log.hpp"
#include "server/exports/export.hpp"
#include "server/exports/pseudo_tree.hpp"
#include "server/exports/served_exports.hpp"
#include "server/fh/handle_index.hpp"
#include "server/lease/lease_table.hpp"
#include "server/restart/state_directory.hpp"
#include "server/vfs/file_store.hpp"
#include "server/vfs/identity.hpp"

// The state and helpers that FileStore's operations share. The operations are in vfs/ops. They run
// on workers, and each begins with verify_handle().
namespace rpcrdma::storage {

inline constexpr std::uint64_t kMaxOffset = std::numeric_limits<off_t>::max();

/// Calls on pseudo directories may wait for the name service, so they have a queue of their own.
inline constexpr std::uint64_t kPseudoFsQueue = 1;

/// The result of verify_handle(): a file in an export that the caller may use. The kernel still
/// checks the file's own permissions.
struct VerifiedHandle {
  Export& exp;
  ExportOptions options;
  Credentials who;  ///< After squashing.
  Inode inode;
  std::shared_ptr<Export> parent_export;  ///< Keeps the export open, even if a reload removes it.
  std::shared_ptr<Export> submount;       ///< The same for `exp`, if that is a submount.
  Access opened = Access::none;           ///< See NfsCaller::open.
  FileCache::Ref cached;  ///< After the exports, so that it is released before them.
  LeasePass pass;         ///< If the handle was verified for a Use.

  /// Opens the file with O_RDONLY or O_WRONLY, on a descriptor that is cached for the next call.
  ErrnoOr<SharedFd> open_cached(int flags) const {
    auto file = exp.open_cached_for(who, *cached, inode, flags, opened);
    return file ? std::move(file) : exp.record_error(file.error());
  }

  /// Runs `work` as the caller, whose identity the thread may then keep.
  template <typename Work>
  auto as_caller(Work work) const {
    return act_as(who, work, exp.identity_afterwards());
  }

  /// Keeps the handle valid after the file's last link is removed: see FileCache::hold().
  std::shared_ptr<const HeldFile> hold() const;

  bool may_be_leased() const;

  /// Flushes a change to the file, if the export is `sync`.
  ErrnoOr<void> commit_metadata() const {
    return options.sync ? exp.flush(*cached, Durability::data_and_metadata) : ErrnoOr<void>();
  }

  /// Runs `work` as the caller, commits the change, and returns the file's wcc data.
  template <typename Work>
  ErrnoOr<Wcc> change(Work work) {
    auto changing = exp.change_lock(inode);
    const FileStat before = exp.current(inode);
    const ErrnoOr<void> done = act_as(who, work);
    const Wcc wcc{before, exp.changed(inode)};
    changing.unlock();
    pass.end_change();
    const auto committed = done ? commit_metadata() : exp.record_error(done.error());
    return committed ? ErrnoOr<Wcc>(wcc) : committed.error();
  }

  /// Runs `work` as the caller, to write to the cached descriptor and return the size. Then makes
  /// the data as durable as was asked, and returns the write verifier with the result.
  ErrnoOr<BytesWritten> write(const Address& peer, Durability durability, PreOpAttributes pre_op,
                              const Function<ErrnoOr<std::size_t>()>& work);
};

struct FileStore::State {
  State(StateDirectory opened, const StoreOptions& options);

  /// Opens the handle index, unless it is open already.
  Result<void> open_index();

  /// Each export has its own write verifier, so that a failing disk costs the others nothing. The
  /// verifier outlives the Export object.
  std::atomic<WriteVerifier>& write_verifier_of(ExportId id);

  /// Opening may hang on the file system, and the caller may discard the export unused.
  Result<std::shared_ptr<Export>> open_export(const ExportEntry& entry, bool is_reload);

  /// As HandleCodec::decode(), but once for each call. It never blocks.
  ErrnoOr<HandleContents> decode(const NfsCaller& caller, HandleView handle) const;

  /// The counterpart of nfsd's fh_verify, with which every blocking operation on a handle starts.
  /// It checks the handle's signature, applies the export's rules to the caller, squashes the
  /// credentials, and resolves the handle to an inode. With a `use`, it also passes the file's
  /// leases.
  ErrnoOr<VerifiedHandle> verify_handle(const NfsCaller& caller, HandleView handle, Intent intent,
                                        std::optional<Use> use = {});

  /// These two do the same, but if the file is cached the thread stays with any identity that it
  /// has kept. So what follows must act as the caller, need no rights, or resume the daemon's.
  ErrnoOr<VerifiedHandle> verify_as_anyone(const NfsCaller& caller, HandleView handle,
                                           Intent intent, std::optional<Use> use = {});
  ErrnoOr<VerifiedHandle> verify_directory(const NfsCaller& caller, HandleView handle,
                                           Intent intent);

  /// LeaseTable::admit(). The first also gives the lease's descriptor to the file cache, so that
  /// the call opens none. The second is for a file that was found by its name, and will not be
  /// opened.
  ErrnoOr<void> pass_leases(const NfsCaller& caller, VerifiedHandle& file, Use use);
  ErrnoOr<LeasePass> pass_leases(const NfsCaller& caller, Export& exp, Inode& file, Use use);

  /// Call it before verifying a second handle, since that handle's export may be hung.
  bool in_different_exports(HandleView one, HandleView other) const;

  /// Installs a table of exports, or changes nothing.
  Result<void> serve(const ExportTable& table, const ServedExports::Opener& open, bool is_reload);

  /// The nowait form of verify_handle(). `use` gets the export, the squashed credentials, the
  /// FileCache::NowaitFile and its current attributes, and returns an optional.
  template <typename Use>
  auto verify_handle_nowait(const NfsCaller& caller, HandleView handle, Use use) const {
    const auto contents = decode(caller, handle);
    const auto use_file = [&](Export& exp, const Credentials& who) {
      const TimePoint began =
          caller.arrived_by != TimePoint::max() ? caller.arrived_by : CachedFile::Clock::now();
      return exp.files().with_file_nowait(
          contents->file, began, [&](FileCache::NowaitFile& cached) {
            if (cached.looked <= caller.arrived_by) {
              cached.looked = CachedFile::Clock::now();
              cached.attributes = exp.current_nowait(*cached.file);
            }
            return cached.attributes ? use(exp, who, cached, *cached.attributes) : std::nullopt;
          });
    };
    return contents && !contents->submount
               ? exports.with_export_nowait(caller, contents->export_id, use_file)
               : std::nullopt;
  }

  /// Makes the handle of `file`, which is `name` in `parent`, as nfsd's fh_compose does.
  ErrnoOr<File> compose_handle(Export& exp, const Inode& parent, const std::string& name,
                               const Inode& file, bool just_created = false) const;

  ErrnoOr<File> compose_root_handle(Export& exp) const;

  /// The Export of a handle's submount, if the parent export's options allow access to it.
  ErrnoOr<std::shared_ptr<Export>> verify_submount(const NfsCaller& caller,
                                                   const ExportAccess& grant, SubmountId id);

  /// Gives a handle to the root of the other file system that is `name` in `parent`.
  ErrnoOr<File> cross_down(const NfsCaller& caller, const VerifiedHandle& parent,
                           const std::string& name);

  /// Gives a handle to the directory that holds the root of a submount.
  ErrnoOr<File> cross_up(const NfsCaller& caller, const VerifiedHandle& root);

  StateDirectory directory;
  std::shared_ptr<Logger> logger;
  HandleCodec codec;
  RefusalLog refusals;
  std::mutex write_verifiers_mutex;
  std::map<ExportId, std::atomic<WriteVerifier>> write_verifiers;
  ExportHistory history;
  bool awaits_file_systems;

  bool always_index;
  std::mutex index_mutex;              ///< Held to open `index`.
  std::unique_ptr<HandleIndex> index;  ///< Only if an export needs it.
  std::mutex tree_mutex;
  std::shared_ptr<const PseudoTree> tree;
  NssCache nss_cache;
  LeaseTable leases;
  ServedExports exports;  ///< Last, since each open Export uses the rest.
};

/// Empty if the file has none.
ErrnoOr<Acl> read_acl(const Inode& file, const char* name);

/// Applies changes to a file as the target's caller.
ErrnoOr<void> apply_changes(const VerifiedHandle& target, const Inode& file,
                            const AttributeChanges& changes);

}  // namespace rpcrdma::storage
