#pragma once

// How the umount helper learns whether a mount's data was written. The helper is not the parent of
// the mount's process, so it gets no exit status, and the control socket is gone by the time that
// the result is known. The process therefore keeps a small file beside that socket. The helper
// opens the file before it unmounts, and reads it once the process has ended.
//
// The worker and the keeper share a lock on the file, which so tells whether the mount has any
// process left.

#include <cstdint>
#include <optional>
#include <string>

#include "admin/control/mount_table.hpp"
#include "admin/control/socket_location.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::mount {

/// The side of the mount's process. A mount works without the file, so a failure gives none.
UniqueFd create_result_file(const control::MountEntry& mount);

/// Also removes the file's name.
void record_result(const UniqueFd& file, const control::MountEntry& mount,
                   std::uint64_t lost_bytes);

/// The side of the helper.
class ResultReader {
 public:
  /// None if the mount's process keeps no result file.
  static std::optional<ResultReader> open(const control::MountEntry& mount);

  /// Whether the mount has a worker or a keeper.
  bool is_in_use() const { return control::is_locked_by_a_mount(file_.get()); }

  /// False once the file has lost its name, perhaps to a later mount with the same device number.
  bool is_current() const;

  /// None if the process has not recorded a result.
  std::optional<std::uint64_t> lost_bytes() const;

 private:
  explicit ResultReader(UniqueFd file) : file_(std::move(file)) {}

  UniqueFd file_;
};

}  // namespace rpcrdma::mount
