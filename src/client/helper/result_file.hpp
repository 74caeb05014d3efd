#pragma once

// How the umount helper learns whether a mount's data was written. The helper is not the parent of
// the mount's process, so it gets no exit status, and the control socket is gone by the time that
// the result is known. The process therefore keeps a small file beside that socket. The helper
// opens the file before it unmounts, and reads it once the process has ended.

#include <cstdint>
#include <optional>
#include <string>

#include "admin/control/mount_table.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::mount {

/// The side of the mount's process. A mount works without the file, so failures are not reported.
class ResultWriter {
 public:
  explicit ResultWriter(const control::MountEntry& mount);
  ResultWriter(const ResultWriter&) = delete;
  ResultWriter& operator=(const ResultWriter&) = delete;
  ~ResultWriter() { remove(); }

  void record(std::uint64_t lost_bytes) const;

 private:
  void remove();

  std::string path_;
  UniqueFd file_;
};

/// The side of the helper.
class ResultReader {
 public:
  /// None if the mount's process keeps no result file.
  static std::optional<ResultReader> open(const control::MountEntry& mount);

  /// None if the process has not recorded a result.
  std::optional<std::uint64_t> lost_bytes() const;

 private:
  explicit ResultReader(UniqueFd file) : file_(std::move(file)) {}

  UniqueFd file_;
};

}  // namespace rpcrdma::mount
