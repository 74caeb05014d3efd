#pragma once

// The file `exports` of the state directory, version 1: the line `rpcrdma-exports 1`, two XDR
// arrays, and a digest of all that. The first array has each `fsid=` that was ever served, with the
// directory that had it first. The second has each export's path, the members of its Placement, its
// id, and an array of its fsids.

#include <filesystem>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "rpcrdma/log.hpp"
#include "server/exports/table/exports.hpp"
#include "server/fh/handle.hpp"
#include "server/vfs/inode.hpp"

namespace rpcrdma::storage {

/// Where an export's directory was found.
struct Placement {
  static Placement of(const std::string& path, const Inode& root);

  std::uint64_t directory = 0;    ///< Identifies the directory, on any file system.
  std::uint64_t file_system = 0;  ///< Its persistent id, or only its type if it has none.
  std::string mount_point;
  std::string boot;  ///< For a tmpfs, which no reboot brings back. Otherwise empty.

  bool operator==(const Placement&) const = default;
};

/// The export id that handles carry, and what it was derived from.
struct ExportIdentity {
  ExportId id = 0;
  std::optional<std::string> fsid;  ///< The fsid that `id` was derived from, if it is new.
  std::set<std::string> fsids;
  std::uint64_t root = 0;  ///< See replica_id_of().
  Placement placement;
};

/// What earlier servers exported. It ensures that an `fsid=` which moves to another directory does
/// not make old handles valid there, and that the empty mount point of an absent file system is not
/// served as the export. Thread-safe. Only load() and remember() do I/O on the state directory.
class ExportHistory {
 public:
  using Served = std::map<std::string, ExportIdentity>;  ///< By path.

  /// A file that cannot be read is an error, since handles depend on it.
  Result<void> load(const std::filesystem::path& state_directory);

  ExportIdentity identify(const ExportEntry& entry, const Inode& root) const;

  /// Why an export with this placement must not be served yet, if so. A reload by the admin may
  /// accept the change.
  std::optional<std::string> reason_to_wait(const std::string& path, const Placement& found,
                                            const Inode& root, bool is_reload) const;

  /// A failure to save is logged, and the next call tries again.
  void remember(const Served& served, Logger* logger);
  void forget_all_but(const ExportTable& table);

  bool is_saved() const;

 private:
  struct Known {
    Placement placement;
    ExportId id = 0;
    std::set<std::string> fsids;
    bool was_served = false;  ///< By this process.
  };

  bool parse(std::string_view bytes);
  std::string encoded() const;

  std::filesystem::path directory_;
  std::mutex saving_mutex_;
  mutable std::mutex mutex_;  ///< Guards the rest, and is never held across I/O.
  std::map<std::string, std::uint64_t> first_roots_;  ///< By fsid.
  std::map<std::string, Known> known_;                ///< By path.
  bool is_saved_ = true;
  bool logged_failure_ = false;
};

}  // namespace rpcrdma::storage
