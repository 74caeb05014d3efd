#pragma once

#include <sys/types.h>

#include <string_view>

#include "mount/kernel.hpp"

namespace rpcrdma::mount {

/// From the text of /proc/TID/syscall.
SystemCall parse_system_call(std::string_view text);

/// Asks /proc which system call a thread is blocked in.
class SystemCallReader {
 public:
  SystemCall read(pid_t thread);

 private:
  bool refused_ = false;  ///< Yama logs each refusal, and an ordinary user would get many.
};

}  // namespace rpcrdma::mount
