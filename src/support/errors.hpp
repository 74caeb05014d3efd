#pragma once

// src/support holds small helpers that the library and the programs share. None is public. They
// belong to no thread, and call only the C and C++ libraries, fmt and the public headers.

#include <cerrno>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "rpcrdma/result.hpp"

namespace rpcrdma {

/// strerror for any thread.
inline std::string describe_errno(int number) { return std::generic_category().message(number); }

/// "`what`: No such file or directory"
inline Error errno_error(int number, std::string_view what) {
  return {ErrorCode::system, number, std::string(what) + ": " + describe_errno(number)};
}

inline Error invalid_argument(std::string message) {
  return {ErrorCode::invalid_argument, EINVAL, std::move(message)};
}

}  // namespace rpcrdma
