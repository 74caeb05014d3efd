#include "client/fuse/kernel/caller_memory.hpp"

#include <fmt/core.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <bit>
#include <climits>
#include <fstream>
#include <span>

namespace rpcrdma::mount {
namespace {

/// An iovec of another process.
struct RemoteBuffer {
  std::uintptr_t address = 0;
  std::size_t size = 0;
};

bool copy_from(pid_t thread, std::uintptr_t address, std::span<std::byte> into) {
  const iovec ours{into.data(), into.size()};
  const iovec theirs{std::bit_cast<void*>(address), into.size()};
  return ::process_vm_readv(thread, &ours, 1, &theirs, 1, 0) == static_cast<ssize_t>(into.size());
}

std::vector<RemoteBuffer> buffers_of(pid_t thread, const BlockedCall& call) {
  const RemoteBuffer given{call.arguments[1], call.arguments[2]};
  if (call.number == SYS_write || call.number == SYS_pwrite64) {
    return {given};
  }
  const bool is_vector =
      call.number == SYS_writev || call.number == SYS_pwritev || call.number == SYS_pwritev2;
  std::vector<RemoteBuffer> buffers(is_vector && given.size <= IOV_MAX ? given.size : 0);
  if (!copy_from(thread, given.address, std::as_writable_bytes(std::span(buffers)))) {
    buffers.clear();
  }
  return buffers;
}

/// The file offset of the system call's first byte. A descriptor's position moves only when the
/// call ends, so it can be read from /proc.
std::optional<std::uint64_t> start_of(const Kernel::WrittenRange& written,
                                      const BlockedCall& call) {
  if (written.appends || (call.number == SYS_pwritev2 && (call.arguments[5] & RWF_APPEND) != 0)) {
    return written.range.begin;
  }
  if (call.number != SYS_write && call.number != SYS_writev && call.arguments[3] != UINT64_MAX) {
    return call.arguments[3];
  }
  std::ifstream info(fmt::format("/proc/{}/fdinfo/{}", written.thread,
                                 static_cast<std::uint32_t>(call.arguments[0])));
  std::string label;
  std::uint64_t position = 0;
  return info >> label >> position && label == "pos:" ? std::optional(position) : std::nullopt;
}

}  // namespace

std::vector<std::byte> read_written_from_memory(const Kernel::WrittenRange& written,
                                                const BlockedCall& call) {
  const std::optional<std::uint64_t> start = start_of(written, call);
  if (!start || *start > written.range.begin) {
    return {};
  }
  std::vector<std::byte> bytes(written.range.end - written.range.begin);
  std::span<std::byte> missing(bytes);
  std::uint64_t to_skip = written.range.begin - *start;
  for (const RemoteBuffer& buffer : buffers_of(written.thread, call)) {
    const std::size_t skipped = std::min<std::uint64_t>(to_skip, buffer.size);
    const std::size_t taken = std::min(buffer.size - skipped, missing.size());
    if (taken > 0 && !copy_from(written.thread, buffer.address + skipped, missing.first(taken))) {
      break;
    }
    to_skip -= skipped;
    missing = missing.subspan(taken);
  }
  return missing.empty() ? bytes : std::vector<std::byte>();
}

/// The string may end just before an unmapped page, so no piece crosses into the next.
std::string read_path_from_memory(pid_t thread, std::uint64_t address) {
  std::array<char, 256> block{};
  std::string path;
  while (path.size() < PATH_MAX) {
    const std::uint64_t next = address + path.size();
    const std::span piece(block.data(), block.size() - next % block.size());
    if (!copy_from(thread, next, std::as_writable_bytes(piece))) {
      break;
    }
    const auto end = std::ranges::find(piece, '\0');
    path.append(piece.begin(), end);
    if (end != piece.end()) {
      return path;
    }
  }
  return {};
}

}  // namespace rpcrdma::mount
