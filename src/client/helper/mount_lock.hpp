#pragma once

#include <optional>
#include <string>

#include "support/unique_fd.hpp"

namespace rpcrdma::mount {

/// The sole right to mount one source on one directory. An attempt may take days and is in no mount
/// table meanwhile, so without this a second `mount -a` would end in two stacked mounts.
class Claim {
 public:
  /// None if another process has it. Where there is no place for a lock, everyone gets it.
  static std::optional<Claim> take(const std::string& source, const std::string& mount_point);

  /// Claims nothing.
  Claim() = default;
  Claim(Claim&&) noexcept = default;
  ~Claim() { release(); }

  void release();

 private:
  std::string path_;
  UniqueFd file_;
};

}  // namespace rpcrdma::mount
