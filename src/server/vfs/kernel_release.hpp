#pragma once

#include <sys/utsname.h>

#include <charconv>
#include <cstring>
#include <utility>

namespace rpcrdma::storage {

/// For behaviour that no system call can be asked about. A backport goes unnoticed, so use this
/// only where the older kernel's treatment is safe on a newer one.
inline bool kernel_is_at_least(unsigned major_number, unsigned minor_number) {
  static const std::pair<unsigned, unsigned> running = [] {
    utsname names{};
    ::uname(&names);
    std::pair<unsigned, unsigned> numbers;
    const char* const end = names.release + std::strlen(names.release);
    if (const char* dot = std::from_chars(names.release, end, numbers.first).ptr; dot != end) {
      std::from_chars(dot + 1, end, numbers.second);
    }
    return numbers;
  }();
  return running >= std::pair(major_number, minor_number);
}

}  // namespace rpcrdma::storage
