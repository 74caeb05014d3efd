#pragma once

#include <array>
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
#include "server/filecache/hot_files.hpp"
#include "server/filecache/open_files.hpp"
#include "server/vfs/change_attribute.hpp"

namespace rpcrdma::storage {

class Branches;

/// An export that is being served, or a branch of one: a file system below it.
/// Thread-safe; call it as the daemon.
class Volume {
 public:
  Volume(const Export& entry, Node root, ExportIdentity identity, std::atomic<WriteEpoch>& epoch,
         Logger* logger);
  ~Volume();

  /// Call it once, before the volume is used.
  void use(std::unique_ptr<Locator> locator) { locator_ = std::move(locator); }

  const Export& entry() const noexcept { return entry_; }
  const Node& root() const noexcept { return root_; }
  ExportId id() const noexcept { return identity_.id; }
  const ExportIdentity& identity() const noexcept { return identity_; }
  Locator& locator() const noexcept { return *locator_; }
  WriteEpoch epoch() const noexcept { return epoch_; }

  /// A branch's id() is its own. These two are what its handles hold.
  ExportId export_id() const noexcept { return trunk_id_.value_or(id()); }
  std::optional<BranchId> branch() const noexcept {
    return trunk_id_ ? std::optional(id()) : std::nullopt;
  }

  /// Only for an export.
  Branches& branches() noexcept { return *branches_; }
  std::shared_ptr<Volume> make_branch(Node root) const;

  /// The attributes that the node holds, as a client must see them.
  Attributes seen(const Node& node) const { return seen(node.attributes); }
  Attributes seen(Attributes attributes) const;

  /// The same, read afresh. If that fails they are the old ones, since it follows changes that
  /// must be reported as done.
  Attributes current(Node& node);

  /// The same, just after a change that was made under change_mutex().
  Attributes changed(Node& node);

  Timestamp time_delta() const noexcept { return change_attribute_.time_delta(); }
  std::uint64_t max_file_size();

  /// As read_names(), with cookies that hold while the directory changes. Call it as the caller.
  Outcome<bool> list(const Node& directory, std::uint64_t cookie,
                     const Function<bool(ListedName)>& visit);

  /// Gives the error back. One that is the file system's fault is counted and logged.
  Errno noted(Errno error) {
    errors_->note(error);
    return error;
  }
  ErrorCounts error_counts() const noexcept { return errors_->counts(); }

  /// Held around a change to a file or directory, so that its attributes before and after are
  /// exact. A directory's may be held while a file's is taken, and never the other way round.
  std::mutex& change_mutex(const Node& node) {
    return (node.is_directory() ? directory_mutexes_
                                : file_mutexes_)[node.attributes.inode % kStripes];
  }

  /// Opens a regular file for `who` with O_RDONLY or O_WRONLY. The client judged access when its
  /// program opened the file, and the mode may have changed since, so an owner is never refused.
  /// Nor is reading a file that one may execute: the client cannot run it otherwise. Nor is
  /// what `who` has the file `open` for.
  Outcome<UniqueFd> open_for(const Credentials& who, const Node& file, int flags, Access open);

  /// The same judgement, on a descriptor that is kept for the next call.
  Outcome<OpenFiles::Held> share_for(const Credentials& who, const Node& file, int flags,
                                     Access open);

  /// As the daemon, with no judgement at all.
  Outcome<UniqueFd> open_despite_mode(const Node& node, int flags);

  OpenFiles& open_files() noexcept { return open_files_; }
  HotFiles& hot_files() noexcept { return hot_files_; }

  /// Held to change a mode, so that open_for does not put the old one back.
  std::shared_mutex& mode_mutex() noexcept { return mode_mutex_; }

  /// Makes a regular file or a directory durable. Other types cannot be opened to do so.
  Outcome<void> flush(const Node& node);

  /// A failure starts a new write epoch, which makes every client send its uncommitted writes
  /// again.
  Outcome<void> flush(OpenFile& file, Durability durability);

 private:
  static constexpr std::size_t kStripes = 64;

  Outcome<void> flush_directory(const Node& directory, int descriptor);

  /// Starts a new write epoch, logs why, and gives `why` back.
  Errno flush_failed(std::uint64_t inode, Errno why);

  const Export entry_;  ///< Its rules may be outdated.
  Node root_;
  const ExportIdentity identity_;
  std::optional<ExportId> trunk_id_;
  std::atomic<WriteEpoch>& epoch_;
  Logger* logger_;
  std::shared_ptr<ExportErrors> errors_;  ///< A branch has its export's.
  std::unique_ptr<Locator> locator_;
  ChangeAttribute change_attribute_{ChangeAttribute::granularity_of(root_)};
  std::atomic<std::uint64_t> max_file_size_ = 0;   ///< Once it is known.
  std::unique_ptr<DirectorySnapshots> snapshots_;  ///< Only where offsets are unstable.
  std::array<std::mutex, kStripes> directory_mutexes_;
  std::array<std::mutex, kStripes> file_mutexes_;
  std::array<std::mutex, kStripes> flush_mutexes_;
  std::shared_mutex mode_mutex_;
  OpenFiles open_files_{[this](OpenFile& file) { (void)flush(file, Durability::data); }};
  HotFiles hot_files_{root_};
  std::unique_ptr<Branches> branches_;
};

}  // namespace rpcrdma::storage
