#pragma once

#include <cerrno>

#include "rpcrdma/result.hpp"

namespace rpcrdma::storage {

/// Why a file operation failed, as a positive errno value.
struct Errno {
  int number = 0;

  bool operator==(const Errno&) const = default;
};

/// The result of a file operation. Setup code, whose failures need a message, uses Error instead.
template <typename Value>
using ErrnoOr = Result<Value, Errno>;

// Failures that have no errno of their own.
inline constexpr Errno kMalformedHandle{EBADF};
inline constexpr Errno kGuardMismatch{ECANCELED};
inline constexpr Errno kBadCookie{ESPIPE};

inline Errno last_errno() noexcept { return {errno}; }

/// For a system call that returns a negative number and sets errno.
inline ErrnoOr<void> checked(long returned) noexcept {
  return returned < 0 ? ErrnoOr<void>(last_errno()) : ErrnoOr<void>();
}

}  // namespace rpcrdma::storage
