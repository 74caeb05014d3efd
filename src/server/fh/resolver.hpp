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

/// A file that was seen under a name, and is about to get a handle.
struct Sighting {
  std::string name;  ///< Empty if it was reached some other way.
  std::uint64_t inode = 0;
  Timestamp born;
  std::optional<FileId> id;  ///< The file system's, if any. Locator::identify makes it final.
  bool just_created = false;
};

/// One name in one directory.
struct Link {
  const Node& directory;
  const std::string& name;
};

/// Gives the files of one export ids that last, and finds the files again. Call it as the daemon,
/// except for observe(). The export's root must outlive it.
class Locator {
 public:
  virtual ~Locator() = default;

  virtual HandleKind kind() const noexcept = 0;

  /// Gives ESTALE for a file that is gone, or is seen to have left the export. Gives EAGAIN while
  /// it is still searching.
  virtual Outcome<Node> find(const FileId& id) = 0;

  virtual Sighting observe(std::string name, const Node& file) const = 0;

  /// Sets the id of each file, for good. A listing passes many at once, which share the cost.
  virtual Outcome<void> identify(const Node& directory, std::span<Sighting> files) = 0;

  /// Runs `change`, which takes away the name `from`, replaces the name `to` with it if there is
  /// one, and keeps every id leading to its file.
  virtual Outcome<void> move(Link from, std::optional<Link> to,
                             const Function<Outcome<void>()>& change) = 0;
};

/// The file system's own handle for a file, which takes no privilege to ask for.
std::optional<FileId> kernel_file_id(const Node& file, int flags = 0);

/// The magic number from statfs(2), or 0.
std::uint32_t file_system_type(const Node& file);

bool has_lasting_handles(std::uint32_t type) noexcept;

/// Null if this process cannot open this file system's files by handle, or its handles are longer
/// than `max_id_size`.
std::unique_ptr<Locator> make_kernel_locator(const Node& root,
                                             std::size_t max_id_size = FileId::kMaxSize);

std::unique_ptr<Locator> make_indexed_locator(const Node& root, ExportId export_id,
                                              HandleIndex& index);

}  // namespace rpcrdma::storage
