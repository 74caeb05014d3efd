#pragma once

#include <string>
#include <string_view>

#include "rpcrdma/result.hpp"

// Files that are never flushed, and that tell of changes which may not be on disk either, are true
// only until the machine restarts. Each begins with the line `NAME VERSION BOOT`.
namespace rpcrdma::storage {

/// The kernel's id of this boot. If it does not say, one that no other process has.
std::string this_boot();

struct BootStamp {
  std::string_view name;
  unsigned version = 0;
  std::string boot;

  std::string line() const;

  /// Whether a file with these contents has this stamp. An error says why not, as a predicate. Its
  /// number is ESTALE for another boot, which is nobody's fault.
  Result<void> check(std::string_view contents) const;
};

}  // namespace rpcrdma::storage
