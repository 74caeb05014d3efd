#pragma once

#include <string>
#include <string_view>

#include "rpcrdma/result.hpp"

// Some state files are never flushed, and describe changes that may not be on disk either. They are
// valid only until the machine reboots, so each begins with the line `NAME VERSION BOOT`.
namespace rpcrdma::storage {

/// The kernel's boot id. If that cannot be read, a random one, which matches no other process's.
std::string this_boot();

struct BootStamp {
  std::string_view name;
  unsigned version = 0;
  std::string boot;

  std::string line() const;

  /// Checks that a file's contents begin with this stamp. An error's message completes a sentence
  /// that begins with the file's name. Its number is ESTALE for another boot, which is not a fault.
  Result<void> check(std::string_view contents) const;
};

}  // namespace rpcrdma::storage
