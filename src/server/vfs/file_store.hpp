#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "rpcrdma/function.hpp"
#include "rpcrdma/log.hpp"
#include "server/exports/export_reports.hpp"
#include "server/filecache/held_files.hpp"
#include "server/vfs/files.hpp"
#include "server/vfs/outcome.hpp"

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
  Attributes attributes;
  std::shared_ptr<const HeldFile> hold;  ///< Null if the server holds too many.
};

/// The exported files. Any number of threads may call it at once, and every call may block.
///
/// On a `sync` export, whatever a call changes is on disk when it returns, apart from a write that
/// asks for less.
class FileStore {
 public:
  struct State;

  /// Sets the process's umask to 0: a client has applied its own to the modes that it sends.
  static Result<std::unique_ptr<FileStore>> open(const ExportTable& exports,
                                                 const StoreOptions& options);
  ~FileStore();

  /// Puts another table in force, or changes nothing. It binds every call that begins afterwards.
  Result<void> reload(const ExportTable& exports);

  /// Call it now and then while needs_rechecks(), to follow file systems that come and go.
  void recheck_exports();

  // These never block.
  bool needs_rechecks() const;
  std::vector<ExportStatus> exports() const;
  const std::filesystem::path& state_directory() const noexcept;
  Route route(const Caller& caller, HandleView file) const;
  Route route_mount(const Caller& caller, std::string_view path) const;

  // Nor do these. They answer only for a file that is in use and whose data is in memory, and never
  // with a failure. With no answer, ask attributes() or read().
  std::optional<Attributes> attributes_at_once(const Caller& caller, HandleView file);
  std::optional<BytesRead> read_at_once(const Caller& caller, HandleView file, std::uint64_t offset,
                                        std::span<std::byte> destination);

  /// Answers a route's question. No other call waits for a name service, apart from explain().
  void learn(const Question& question);

  /// Whether the exports let the client mount the path, from a port that they accept.
  Explanation explain(const Address& client, std::string_view path);

  /// The handle of an export, or of a directory below one. Symlinks below the export are not
  /// followed, and no directory is passed that is closed to every identity which the caller may
  /// claim.
  Outcome<Handle> mount(const Caller& caller, std::string_view path);

  Outcome<Attributes> attributes(const Caller& caller, HandleView file);
  Outcome<Permissions> permissions(const Caller& caller, HandleView file);
  Outcome<FileSystemFacts> file_system(const Caller& caller, HandleView file);

  /// With a guard, it fails as kGuardMismatch unless that is the file's change time.
  Outcome<Transition> change_attributes(const Caller& caller, HandleView file,
                                        const AttributeChanges& changes,
                                        std::optional<Timestamp> guard = {});

  Outcome<IdMapping> id_mapping(const Caller& caller, HandleView file);
  Outcome<FileAcls> acls(const Caller& caller, HandleView file);
  Outcome<Attributes> change_acls(const Caller& caller, HandleView file, const AclChanges& changes);

  /// Judges an open of a regular file. Anything else gives EISDIR, ELOOP (a symlink) or EINVAL.
  Outcome<OpenedFile> open_file(const Caller& caller, HandleView file, Access access,
                                Scrutiny scrutiny);

  /// For locks that need this access. Only the exports are judged, and other types are as above.
  Outcome<LockableFile> open_for_locks(const Caller& caller, HandleView file, Access access);

  Outcome<LinkText> read_link(const Caller& caller, HandleView file);
  Outcome<BytesRead> read(const Caller& caller, HandleView file, std::uint64_t offset,
                          std::span<std::byte> destination);
  Outcome<BytesWritten> write(const Caller& caller, HandleView file, std::uint64_t offset,
                              std::span<const std::byte> data, Durability durability,
                              PriorAttributes prior = PriorAttributes::skipped);
  Outcome<Committed> commit(const Caller& caller, HandleView file);

  /// The next extent of that kind. ENXIO if there is none before the end of the file.
  Outcome<Sought> seek(const Caller& caller, HandleView file, std::uint64_t offset, Extent wanted);

  /// Reserves space for data, growing the file if need be, or punches a hole.
  Outcome<Attributes> make_extent(const Caller& caller, HandleView file, std::uint64_t offset,
                                  std::uint64_t length, Extent wanted);

  /// Both stay within one export, or fail with EXDEV. A copy is like a write that asks for no
  /// durability, and may be as short. A clone shares the blocks, where the file system can.
  Outcome<BytesWritten> copy(const CopyRange& range);
  Outcome<Attributes> clone(const CopyRange& range);

  // Extended attributes, named without their `user.` prefix. ENODATA if there is no such name.
  Outcome<std::string> xattr(const Caller& caller, HandleView file, std::string_view name);
  Outcome<std::vector<std::string>> xattr_names(const Caller& caller, HandleView file);
  Outcome<Transition> set_xattr(const Caller& caller, HandleView file, std::string_view name,
                                std::string_view value, XattrMode mode);
  Outcome<Transition> remove_xattr(const Caller& caller, HandleView file, std::string_view name);

  Outcome<Lookup> lookup(const Caller& caller, HandleView directory, std::string_view name);

  /// Lists from `cookie` (0 is the start) until `take` declines a name.
  Outcome<Listing> list(const Caller& caller, HandleView directory, std::uint64_t cookie,
                        ListDetail detail, const Function<bool(std::string_view name)>& take);

  Outcome<Created> create(const Caller& caller, HandleView directory, std::string_view name,
                          const NewFile& wanted);
  Outcome<Linked> link(const Caller& caller, HandleView file, HandleView directory,
                       std::string_view name);
  Outcome<Transition> remove_file(const Caller& caller, HandleView directory,
                                  std::string_view name);
  Outcome<Transition> remove_directory(const Caller& caller, HandleView directory,
                                       std::string_view name);
  Outcome<Renamed> rename(const Caller& caller, HandleView from_directory,
                          std::string_view from_name, HandleView to_directory,
                          std::string_view to_name);

 private:
  friend class NameSpace;

  explicit FileStore(std::shared_ptr<State> state);

  std::shared_ptr<State> state_;  ///< Shared with threads that are stuck opening an export.
};

}  // namespace rpcrdma::storage
