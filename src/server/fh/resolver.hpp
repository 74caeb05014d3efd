#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "rpcrdma/function.hpp"
#include "server/fh/handle.hpp"
#include "server/vfs/inode.hpp"

namespace rpcrdma::storage {

class HandleIndex;

/// A file that a lookup, a listing or a create has found, and that is about to get a handle.
struct ObservedFile {
  std::string name;  ///< Empty if it was reached some other way.
  std::uint64_t ino = 0;
  Timestamp btime;
  std::optional<FileId> id;  ///< The kernel's id, if any, until identify() sets the final one.
  bool just_created = false;
};

/// One name in one directory.
struct NameInDirectory {
  const Inode& directory;
  const std::string& name;
};

/// Gives the files of one export persistent ids, and resolves an id to its file. Call find() with
/// the daemon's own credentials. The others resume them if they need to. The export's root must
/// outlive it.
class HandleResolver {
 public:
  virtual ~HandleResolver() = default;

  virtual HandleKind kind() const noexcept = 0;

  /// Returns ESTALE for a file that is gone, or is seen to have left the export. Returns EAGAIN
  /// while it is still searching.
  virtual ErrnoOr<Inode> find(const FileId& id) = 0;

  /// Whether find() would still accept a file that it returned, given fresh attributes. In doubt it
  /// is false. Only for a local file system, where it never blocks.
  virtual bool is_still_inside(const Inode& file) const = 0;

  /// The id that the file's handles have, if it has been given one.
  virtual std::optional<FileId> known_id(const Inode& file) const = 0;

  virtual ObservedFile observe(std::string name, const Inode& file) const = 0;

  /// Sets the persistent id of each file. A listing passes many at once, so that they share one
  /// index transaction.
  virtual ErrnoOr<void> identify(const Inode& directory, std::span<ObservedFile> files) = 0;

  /// Runs `change`, which unlinks `from`, or renames it to `to` if that is given. Every id keeps
  /// resolving to its file.
  virtual ErrnoOr<void> move(NameInDirectory from, std::optional<NameInDirectory> to,
                             const Function<ErrnoOr<void>()>& change) = 0;
};

/// The file system's own handle for a file, which takes no privilege to ask for.
std::optional<FileId> kernel_file_id(const Inode& file, int flags = 0);

/// The magic number from statfs(2), or 0.
std::uint32_t file_system_type(const Inode& file);

bool has_lasting_handles(std::uint32_t type) noexcept;

/// See FileCache::is_local().
bool is_local_file_system(std::uint32_t type) noexcept;

/// Null if this process cannot open this file system's files by handle, or its handles are longer
/// than `max_id_size`.
std::unique_ptr<HandleResolver> make_kernel_resolver(const Inode& root,
                                                     std::size_t max_id_size = FileId::kMaxSize);

std::unique_ptr<HandleResolver> make_indexed_resolver(const Inode& root, ExportId export_id,
                                                      HandleIndex& index);

}  // namespace rpcrdma::storage
