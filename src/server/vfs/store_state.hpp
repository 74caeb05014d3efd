#pragma once

#include <atomic>
#include <limits>
#include <map>
#include <memory>
#include <mutex>

#include "server/exports/access/refusal_log.hpp"
#include "server/exports/export_volume.hpp"
#include "server/exports/pseudo_tree.hpp"
#include "server/exports/served_exports.hpp"
#include "server/fh/handle_index.hpp"
#include "server/restart/state_directory.hpp"
#include "server/vfs/file_store.hpp"
#include "server/vfs/identity.hpp"

// What the files that implement FileStore share.
namespace rpcrdma::storage {

inline constexpr std::uint64_t kMaxOffset = std::numeric_limits<off_t>::max();

/// Calls on pseudo directories may wait for the name service, and so share a lane with no export.
inline constexpr std::uint64_t kPseudoLane = 1;

/// A file that the exports let a caller reach. What it may do there is the file system's to say.
struct Target {
  Volume& volume;
  ExportOptions options;
  Credentials who;  ///< After squashing.
  FileId id;
  Node node;
  std::shared_ptr<Volume> pin;     ///< Keeps the export open, though a reload removes it.
  std::shared_ptr<Volume> branch;  ///< The same for `volume`, if that is below the export.
  Access opened = Access::none;    ///< See Caller::open.

  /// The file itself, with O_RDONLY or O_WRONLY, on a descriptor that is kept for the next call.
  Outcome<OpenFiles::Held> share(int flags) const {
    auto shared = volume.share_for(who, node, flags, opened);
    return shared ? std::move(shared) : volume.noted(shared.error());
  }

  /// Flushes a change, if the export promises to.
  Outcome<void> settle(const Node& changed) const {
    return options.sync ? volume.flush(changed) : Outcome<void>();
  }

  /// Runs `work` as the caller between two looks at the file, and settles it.
  template <typename Work>
  Outcome<Transition> change(Work work) {
    std::unique_lock changing(volume.change_mutex(node));
    const Attributes before = volume.current(node);
    const Outcome<void> done = act_as(who, work);
    const Transition transition{before, volume.changed(node)};
    changing.unlock();
    const auto settled = done ? settle(node) : volume.noted(done.error());
    return settled ? Outcome<Transition>(transition) : settled.error();
  }

  /// Runs `work` as the caller, which writes to `file` and gives the size, and makes that as
  /// durable as was asked.
  Outcome<BytesWritten> write(OpenFile& file, Durability durability, PriorAttributes prior,
                              const Function<Outcome<std::size_t>()>& work);
};

struct FileStore::State {
  State(StateDirectory opened, const StoreOptions& options);

  /// Does nothing if it is open already.
  Result<void> open_index();

  /// Each export has its own, so that a failing disk costs the others nothing. It outlives volumes.
  std::atomic<WriteEpoch>& epoch_of(ExportId id);

  /// It may hang, and the volume may be thrown away unused.
  Result<std::shared_ptr<Volume>> open_volume(const Export& entry, bool is_reload);

  /// The one way from a handle to a file that is not held already. It enforces the exports.
  Outcome<Target> reach(const Caller& caller, HandleView handle, Intent intent);
  Outcome<Target> reach_directory(const Caller& caller, HandleView handle, Intent intent);

  /// Asked before a second handle is reached, since its export may be hung.
  bool in_different_exports(HandleView one, HandleView other) const;

  /// Puts a table in force, or changes nothing.
  Result<void> serve(const ExportTable& table, const ServedExports::Opener& open, bool is_reload);

  /// The way that never blocks: `use` gets the export's volume, the squashed caller and the file's
  /// id, and returns an optional.
  template <typename Use>
  auto glance(const Caller& caller, HandleView handle, Use use) const {
    const auto contents = codec.decode(handle);
    const auto use_file = [&](Volume& volume, const Credentials& who) {
      return use(volume, who, contents->file);
    };
    return contents && !contents->branch ? exports.glance(caller, contents->export_id, use_file)
                                         : std::nullopt;
  }

  /// Gives a handle to `file`, which is `name` in `parent`.
  Outcome<File> publish(Volume& volume, const Node& parent, const std::string& name,
                        const Node& file, bool just_created = false) const;

  Outcome<File> publish_root(Volume& volume) const;

  /// The volume of a handle's branch, if the export's options let it be reached.
  Outcome<std::shared_ptr<Volume>> reach_branch(const Caller& caller, const Grant& grant,
                                                BranchId id);

  /// Gives a handle to the root of the other file system that is `name` in `parent`.
  Outcome<File> cross_down(const Caller& caller, const Target& parent, const std::string& name);

  /// Gives a handle to the directory that holds the root of a branch.
  Outcome<File> cross_up(const Caller& caller, const Target& root);

  StateDirectory directory;
  std::shared_ptr<Logger> logger;
  HandleCodec codec;
  RefusalLog refusals;
  std::mutex epochs_mutex;
  std::map<ExportId, std::atomic<WriteEpoch>> epochs;
  ExportHistory history;
  bool awaits_file_systems;

  bool always_index;
  std::mutex index_mutex;              ///< Held to open it.
  std::unique_ptr<HandleIndex> index;  ///< Only if a volume needs it.
  std::shared_ptr<HeldFiles> held = std::make_shared<HeldFiles>();
  std::mutex tree_mutex;
  std::shared_ptr<const PseudoTree> tree;
  NameCache names;
  ServedExports exports;  ///< Last, since its volumes use the rest.
};

/// Empty if the file has none.
Outcome<Acl> read_acl(const Node& file, const char* name);

/// Applies changes to a file as the target's caller.
Outcome<void> apply_changes(const Target& target, const Node& file,
                            const AttributeChanges& changes);

}  // namespace rpcrdma::storage
