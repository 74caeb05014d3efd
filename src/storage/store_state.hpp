#pragma once

#include <atomic>
#include <map>
#include <memory>

#include "storage/file_store.hpp"
#include "storage/handle_index.hpp"
#include "storage/refusal_log.hpp"
#include "storage/state_folder.hpp"
#include "storage/volume.hpp"

// What the files that implement FileStore share.
namespace rpcrdma::storage {

enum class Intent : std::uint8_t { look, change };

/// A file that the exports let a caller reach. What it may do there is the file system's to say.
struct Target {
  Volume& volume;
  ExportOptions options;
  Credentials who;  ///< After squashing.
  Node node;

  /// Flushes a change, if the export promises to.
  Outcome<void> settle(const Node& changed) const {
    return options.sync ? volume.flush(changed) : Outcome<void>();
  }
};

struct FileStore::State {
  State(ExportTable table, StateFolder opened, std::shared_ptr<Logger> log);

  Result<void> add_volume(const Export& entry, bool always_index);

  /// The one way from a handle to a file, and so the one place that enforces the exports.
  Outcome<Target> reach(const Caller& caller, HandleView handle, Intent intent);
  Outcome<Target> reach_folder(const Caller& caller, HandleView handle, Intent intent);
  Outcome<ExportOptions> admit(const Caller& caller, const Export& entry, Intent intent);

  /// Gives a handle to `file`, which is `name` in `parent`.
  Outcome<File> publish(Volume& volume, const Node& parent, const std::string& name,
                        const Node& file, bool just_created = false) const;

  /// Logs and hides a failure to enter another file system. Passes other failures on.
  Errno explain_crossing(const Caller& caller, const Volume& volume, std::string_view name,
                         Errno failure);

  ExportTable exports;
  StateFolder folder;
  std::shared_ptr<Logger> logger;
  HandleCodec codec;
  RefusalLog refusals;
  std::atomic<WriteEpoch> epoch;
  std::unique_ptr<HandleIndex> index;  ///< Only if a volume needs it.
  std::map<ExportId, std::unique_ptr<Volume>> volumes;
};

/// Applies changes to a file as the target's caller.
Outcome<void> apply_changes(const Target& target, const Node& file,
                            const AttributeChanges& changes);

}  // namespace rpcrdma::storage
