#include "client/fuse/kernel/system_call.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sched.h>
#include <sys/syscall.h>

#include <array>
#include <cerrno>
#include <charconv>
#include <ctime>
#include <fstream>
#include <string>
#include <utility>

namespace rpcrdma::mount {
namespace {

/// The thread that sent a request may not have gone to sleep yet, and /proc then shows only
/// "running". If we have preempted it, a yield need not let it run, so the last few waits are naps.
constexpr int kMaxReadsOfARunningThread = 28;
constexpr int kMaxYields = 24;
constexpr timespec kNap{.tv_nsec = 20'000};

/// RWF_NOAPPEND, of Linux 6.9.
constexpr std::uint64_t kNoAppend = 0x20;

using Arguments = std::array<std::uint64_t, 6>;

SystemCall classify_open(std::uint64_t flags) {
  if ((flags & O_EXCL) != 0) {
    return SystemCall::needs_server;
  }
  if ((flags & O_CREAT) != 0) {
    return SystemCall::create;
  }
  constexpr std::uint64_t kOtherUses = O_ACCMODE | O_TRUNC | O_DIRECT | O_DIRECTORY | O_PATH;
  return (flags & kOtherUses) == 0 ? SystemCall::open_to_read : SystemCall::open;
}

SystemCall classify(long number, const Arguments& arguments) {
  switch (number) {
#ifdef SYS_open  // Newer architectures have only the calls that end in `at`.
    case SYS_open:
      return classify_open(arguments[1]);
    case SYS_creat:
      return SystemCall::create;
    case SYS_stat:
    case SYS_lstat:
      return SystemCall::stat;
    case SYS_mkdir:
    case SYS_mknod:
    case SYS_link:
    case SYS_symlink:
#endif
    case SYS_mkdirat:
    case SYS_mknodat:
    case SYS_linkat:
    case SYS_symlinkat:
    case SYS_bind:
    case SYS_renameat2:
    case SYS_openat2:
      return SystemCall::needs_server;
    case SYS_openat:
      return classify_open(arguments[2]);
    case SYS_execve:
    case SYS_execveat:
      return SystemCall::open;
    case SYS_statx:
      return (arguments[2] & AT_STATX_FORCE_SYNC) != 0 ? SystemCall::forced_stat : SystemCall::stat;
    case SYS_fstat:
    case SYS_newfstatat:
      return SystemCall::stat;
    case SYS_connect:
    case SYS_sendto:
    case SYS_sendmsg:
      return SystemCall::connect;
    case SYS_lseek:
      return SystemCall::seek;
    case SYS_truncate:
    case SYS_ftruncate:
      return SystemCall::truncate;
    case SYS_pwritev2:
      return (arguments[5] & kNoAppend) != 0 ? SystemCall::write_at : SystemCall::write;
    case SYS_write:
    case SYS_writev:
    case SYS_pwrite64:
    case SYS_pwritev:
    case SYS_sendfile:
    case SYS_splice:
    case SYS_copy_file_range:
    case SYS_io_submit:
      return SystemCall::write;
    case SYS_io_uring_enter:  // io_uring's workers show this call whatever they do.
      return SystemCall::unknown;
    default:
      return number < 0 ? SystemCall::unknown : SystemCall::ordinary;
  }
}

}  // namespace

bool is_truncating_open(const std::optional<BlockedCall>& call) {
  return call && call->number == SYS_openat && (call->arguments[2] & O_TRUNC) != 0;
}

bool may_append(pid_t thread, const std::optional<BlockedCall>& call) {
  if (!call || (call->number != SYS_write && call->number != SYS_writev)) {
    return kind_of(call) == SystemCall::write || kind_of(call) == SystemCall::unknown;
  }
  std::ifstream info(fmt::format("/proc/{}/fdinfo/{}", thread, call->arguments[0]));
  unsigned flags = 0;
  for (std::string word; info >> word;) {
    if (word == "flags:" && info >> std::oct >> flags) {
      return (flags & O_APPEND) != 0;
    }
  }
  return true;
}

std::optional<BlockedCall> parse_blocked_call(std::string_view text) {
  const char* const end = text.end();
  long number = 0;
  std::from_chars_result read = std::from_chars(text.begin(), end, number);
  const auto next = [&] {
    constexpr std::string_view kPrefix = " 0x";
    std::uint64_t value = 0;
    if (read.ec == std::errc() && std::string_view(read.ptr, end).starts_with(kPrefix)) {
      read = std::from_chars(read.ptr + kPrefix.size(), end, value, 16);
    } else {
      read.ec = std::errc::invalid_argument;
    }
    return value;
  };
  Arguments arguments{};
  for (std::uint64_t& argument : arguments) {
    argument = next();
  }
  const std::uint64_t stack = next();
  const std::uint64_t instruction = next();
  // A 32-bit program numbers its calls differently, and a kernel thread has no addresses at all.
  const bool is_native = (stack | instruction) > UINT32_MAX;
  return read.ec == std::errc() && is_native ? std::optional(BlockedCall{number, arguments})
                                             : std::nullopt;
}

SystemCall kind_of(const std::optional<BlockedCall>& call) {
  return call ? classify(call->number, call->arguments) : SystemCall::unknown;
}

std::optional<std::uint64_t> created_path_of(const std::optional<BlockedCall>& call) {
  const auto if_creating = [](std::uint64_t path, std::uint64_t flags) {
    return (flags & (O_CREAT | O_PATH)) == O_CREAT ? std::optional(path) : std::nullopt;
  };
  switch (call ? call->number : -1) {
#ifdef SYS_open
    case SYS_open:
      return if_creating(call->arguments[0], call->arguments[1]);
    case SYS_creat:
    case SYS_mkdir:
    case SYS_mknod:
      return call->arguments[0];
    case SYS_symlink:
#endif
    case SYS_mkdirat:
    case SYS_mknodat:
      return call->arguments[1];
    case SYS_symlinkat:
      return call->arguments[2];
    case SYS_openat:
      return if_creating(call->arguments[1], call->arguments[2]);
    default:
      return std::nullopt;
  }
}

/// A name that the path lacks is from a symbolic link's target.
NameUse use_in_created_path(std::string_view path, std::string_view name) {
  bool is_on_the_way = false;
  bool is_last = false;
  while (!path.empty()) {
    const std::string_view component = path.substr(0, path.find('/'));
    path.remove_prefix(std::min(component.size() + 1, path.size()));
    if (!component.empty()) {
      is_on_the_way |= std::exchange(is_last, component == name);
    }
  }
  if (is_last == is_on_the_way) {
    return NameUse::unknown;
  }
  return is_last ? NameUse::created : NameUse::on_the_way;
}

std::optional<BlockedCall> SystemCallReader::read(pid_t thread) {
  if (thread == 0 || refused_) {
    return std::nullopt;
  }
  if (std::exchange(thread_, thread) != thread || !file_) {
    file_.reset(::open(fmt::format("/proc/{}/syscall", thread).c_str(), O_RDONLY | O_CLOEXEC));
  }
  std::array<char, 256> text{};
  for (int look = 0; file_ && look < kMaxReadsOfARunningThread; ++look) {
    const ssize_t size = ::pread(file_.get(), text.data(), text.size(), 0);
    if (size < 0) {
      refused_ = errno == EPERM && ::geteuid() != 0;
      file_.reset();  // The thread's id may have gone to another.
      break;
    }
    if (const std::string_view line(text.data(), static_cast<std::size_t>(size));
        !line.starts_with("running")) {
      return parse_blocked_call(line);
    }
    if (look < kMaxYields) {
      ::sched_yield();
    } else {
      ::nanosleep(&kNap, nullptr);
    }
  }
  return std::nullopt;
}

}  // namespace rpcrdma::mount
