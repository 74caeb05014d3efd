#pragma once

#include <sys/types.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "client/fuse/kernel/kernel.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::mount {

struct BlockedCall {
  long number = 0;
  std::array<std::uint64_t, 6> arguments{};
};

bool is_truncating_open(const std::optional<BlockedCall>& call);

/// False if the thread's call is no write, or is one to a descriptor without O_APPEND.
bool may_append(pid_t thread, const std::optional<BlockedCall>& call);

/// From the text of /proc/TID/syscall. None unless it is a call of a native program.
std::optional<BlockedCall> parse_blocked_call(std::string_view text);

SystemCall kind_of(const std::optional<BlockedCall>& call);

/// The address of the path that the call is to create, if it has that path and no other.
std::optional<std::uint64_t> created_path_of(const std::optional<BlockedCall>& call);

NameUse use_in_created_path(std::string_view path, std::string_view name);

/// Asks /proc which system call a thread is blocked in.
class SystemCallReader {
 public:
  std::optional<BlockedCall> read(pid_t thread);

 private:
  /// The next request is most likely from the same thread, so its file stays open.
  pid_t thread_ = 0;
  UniqueFd file_;
  bool refused_ = false;  ///< Yama logs each refusal, and an ordinary user would get many.
};

}  // namespace rpcrdma::mount
