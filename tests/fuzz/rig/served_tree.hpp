#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "fuzz/rig/fuzz.hpp"
#include "server/exports/table/exports.hpp"

namespace rpcrdma::fuzz {

/// The files that a server under test exports, and a secret in each place that no client may see:
///
///     canary      beside the exports
///     rw/         root may do anything; some of its symlinks lead out
///     squashed/   `root_squash`; `canary` and `closed/` are root's alone
///     ro/         read-only; holds the state directory, and another file system
///     unlisted/   exported to another host
class ServedTree {
 public:
  static constexpr const char* kTop = "/run/scratch/top";
  static constexpr const char* kStateDirectory = "/run/scratch/top/ro/state";
  static constexpr const char* kOtherHost = "127.0.0.100";

  ServedTree();

  /// Undoes what the last input did. No server may be running.
  void reset();

  /// The hosts are 127.0.0.1 and 127.0.0.2. The narrow table takes `rw` from the second.
  storage::ExportTable exports(bool narrow, bool crossmnt) const;

  bool holds_secret(Bytes bytes) const;
  void require_guarded_files_unchanged() const;

  /// Whether an exported file has these bytes at this offset.
  static bool some_file_has(std::uint64_t offset, Bytes data);

 private:
  void hide_secret_in(const std::string& directory) const;
  static std::string describe_guarded_files();

  std::string secret_;
  std::string guarded_;
  storage::ExportTable table_;
};

}  // namespace rpcrdma::fuzz
