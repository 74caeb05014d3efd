#pragma once

#include <cstdio>
#include <string>
#include <string_view>

#include "rpcrdma/result.hpp"
#include "support/printable.hpp"

namespace rpcrdma::mount {

/// mount(8)'s exit codes.
inline constexpr int kExitSuccess = 0;
inline constexpr int kExitMisuse = 1;
inline constexpr int kExitSystemError = 2;
inline constexpr int kExitInterrupted = 8;
inline constexpr int kExitMountFailed = 32;

inline void print_message(std::string_view message) {
  (void)std::fputs(("mount.rpcrdma: " + printable(message) + "\n").c_str(), stderr);
}

inline int fail(const Error& error, int exit_code) {
  print_message(error.message);
  return exit_code;
}

}  // namespace rpcrdma::mount
