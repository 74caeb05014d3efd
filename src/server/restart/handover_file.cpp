#include "server/restart/handover_file.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <cstdio>
#include <ctime>

#include "server/vfs/bytes.hpp"
#include "server/vfs/inode.hpp"
#include "support/errors.hpp"

namespace rpcrdma::storage {

std::chrono::seconds time_since_boot() {
  timespec now{};
  ::clock_gettime(CLOCK_BOOTTIME, &now);
  return std::chrono::seconds(now.tv_sec);
}

HandoverFile::HandoverFile(const std::filesystem::path& directory, std::string boot)
    : path_(directory / "handover"), stamp_{"rpcrdma-handover", 1, std::move(boot)} {}

Result<void> HandoverFile::put(const Handover& handover, std::chrono::seconds now) const {
  std::string bytes = stamp_.line();
  append_u64(bytes, static_cast<std::uint64_t>(now.count()));
  append_u64(bytes, handover.serial);
  append_u64(bytes, handover.descriptors);
  bytes += as_text(handover.state);
  append_u64(bytes, digest(bytes));
  if (bytes.size() > kMaxSize) {
    return errno_error(EFBIG, "cannot be written");
  }
  const std::string draft = path_.string() + ".new";
  ::unlink(draft.c_str());
  const UniqueFd file(::open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  const ssize_t written = file ? ::write(file.get(), bytes.data(), bytes.size()) : -1;
  if (written == std::ssize(bytes) && ::rename(draft.c_str(), path_.c_str()) == 0) {
    return {};
  }
  const int failure = written >= 0 && written < std::ssize(bytes) ? ENOSPC : errno;
  ::unlink(draft.c_str());
  return errno_error(failure, "cannot be written");
}

Result<Handover> HandoverFile::take(std::chrono::seconds now) const {
  constexpr std::size_t kWord = 8;
  const auto contents = read_whole_file(AT_FDCWD, path_.c_str(), kMaxSize);
  if (::unlink(path_.c_str()) != 0) {
    return errno_error(errno, "cannot be removed");
  }
  if (!contents) {
    return errno_error(contents.error().number, "cannot be read");
  }
  const std::string_view bytes = *contents;
  if (const Result<void> stamped = stamp_.check(bytes); !stamped) {
    return stamped.error();
  }
  const std::string_view body = bytes.substr(stamp_.line().size());
  if (body.size() < 4 * kWord ||
      read_u64(bytes.substr(bytes.size() - kWord)) !=
          digest(bytes.substr(0, bytes.size() - kWord)) ||
      read_u64(body.substr(2 * kWord)) > kMaxDescriptors) {
    return Error{ErrorCode::system, EIO, "is damaged"};
  }
  // A time in the future wraps round to a great age.
  if (static_cast<std::uint64_t>(now.count()) - read_u64(body) > std::uint64_t{kMaxAge.count()}) {
    return Error{ErrorCode::system, ESTALE, fmt::format("is over {} s old", kMaxAge.count())};
  }
  const auto state = std::as_bytes(std::span(body.substr(3 * kWord, body.size() - 4 * kWord)));
  return Handover{.serial = read_u64(body.substr(kWord)),
                  .descriptors = read_u64(body.substr(2 * kWord)),
                  .state = {state.begin(), state.end()}};
}

}  // namespace rpcrdma::storage
