#pragma once

#include <sys/types.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "client/fuse/kernel/kernel.hpp"

namespace rpcrdma::mount {

struct BlockedCall {
  long number = 0;
  std::array<std::uint64_t, 6> arguments{};
};

/// From the text of /proc/TID/syscall. None unless it is a call of a native program.
std::optional<BlockedCall> parse_blocked_call(std::string_view text);

SystemCall kind_of(const std::optional<BlockedCall>& call);

/// Asks /proc which system call a thread is blocked in.
class SystemCallReader {
 public:
  std::optional<BlockedCall> read(pid_t thread);

 private:
  bool refused_ = false;  ///< Yama logs each refusal, and an ordinary user would get many.
};

}  // namespace rpcrdma::mount
