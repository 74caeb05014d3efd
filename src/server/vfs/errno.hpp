#pragma once

#include <cerrno>

#include "rpcrdma/result.hpp"

namespace rpcrdma::storage {

/// Why a file operation failed, as a positive errno value.
struct Errno {
  int number = 0;

  bool operator==(const Errno&) const = default;
};

template <typename Value>
using Outcome = Result<Value, Errno>;

// Faults that no system call has a number for.
inline constexpr Errno kMalformedHandle{EBADF};
inline constexpr Errno kGuardMismatch{ECANCELED};
inline constexpr Errno kBadCookie{ESPIPE};

inline Errno last_errno() noexcept { return {errno}; }

/// For a system call that returns a negative number and sets errno.
inline Outcome<void> checked(long returned) noexcept {
  return returned < 0 ? Outcome<void>(last_errno()) : Outcome<void>();
}

}  // namespace rpcrdma::storage
