#include "server/restart/drc_file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <chrono>

#include "server/vfs/identity.hpp"
#include "support/errors.hpp"

namespace rpcrdma::storage {
namespace {

constexpr std::chrono::seconds kStateDiskTimeout{3};

/// Returns an errno value, or 0. A block lies within one page, so a killed process leaves it whole.
int write_block(int file, std::size_t size, std::size_t number,
                std::span<const std::byte> contents) {
  std::array<std::byte, DrcFile::kSessionSlots.block_size> room{};
  const std::span<std::byte> block = std::span(room).first(size);
  std::ranges::copy(contents, block.begin());
  const ssize_t written =
      ::pwrite(file, block.data(), block.size(), static_cast<off_t>(number * block.size()));
  if (written < 0) {
    return errno;
  }
  return written == std::ssize(block) ? 0 : ENOSPC;
}

}  // namespace

std::vector<std::span<const std::byte>> DrcFile::Earlier::records() const {
  std::vector<std::span<const std::byte>> found;
  for (std::size_t offset = block_size; offset < blocks.size(); offset += block_size) {
    const std::string_view block = std::string_view(blocks).substr(offset, block_size);
    const bool is_unused = block.find_first_not_of('\0') == std::string_view::npos;
    found.push_back(std::as_bytes(std::span(block.data(), is_unused ? 0 : block.size())));
  }
  return found;
}

DrcFile::DrcFile(const std::filesystem::path& directory, std::shared_ptr<Logger> logger,
                 std::string boot, const Layout& layout)
    : layout_(layout),
      path_(directory / layout.name),
      logger_(std::move(logger)),
      stamp_{layout.stamp, 1, std::move(boot)} {}

DrcFile::Earlier DrcFile::open() {
  Result<Earlier> earlier = read_earlier();
  if (earlier) {
    return std::move(*earlier);
  }
  if (const Error& error = earlier.error(); error.number != ENOENT && logger_) {
    const LogLevel level = error.number == ESTALE ? LogLevel::info : LogLevel::warn;
    logger_->write({level,
                    "handover_ignored",
                    fmt::format("{} {}, and is not used; a call that was under way when the last "
                                "server ended may run again",
                                path_.string(), error.message),
                    {{"file", path_.string()}}});
  }
  recreate();
  return {};
}

Result<DrcFile::Earlier> DrcFile::read_earlier() {
  file_.reset(::open(path_.c_str(), O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  struct stat facts{};
  if (!file_ || ::fstat(file_.get(), &facts) != 0) {
    return errno_error(errno, "cannot be opened");
  }
  Earlier earlier{.block_size = layout_.block_size};
  earlier.blocks.resize(std::min(static_cast<std::size_t>(facts.st_size),
                                 (1 + layout_.max_slots) * layout_.block_size));
  const ssize_t size = ::pread(file_.get(), earlier.blocks.data(), earlier.blocks.size(), 0);
  if (size < 0) {
    return errno_error(errno, "cannot be read");
  }
  earlier.blocks.resize(static_cast<std::size_t>(size));
  if (const Result<void> stamped = stamp_.check(earlier.blocks); !stamped) {
    return stamped.error();
  }
  return earlier;
}

void DrcFile::recreate() {
  ::unlink(path_.c_str());
  file_.reset(::open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  const std::string line = stamp_.line();
  if (const int failure =
          file_ ? write_block(file_.get(), layout_.block_size, 0, std::as_bytes(std::span(line)))
                : errno) {
    file_.reset();
    log_failure(describe_errno(failure));
  }
}

void DrcFile::write(std::size_t slot, std::span<const std::byte> record) {
  if (!file_) {
    return;
  }
  if (slot >= layout_.max_slots || record.size() > layout_.block_size) {
    return log_failure("it has no room for one");
  }
  if (!begin_write()) {
    return log_failure("its disk does not answer");
  }
  int failure = write_block(file_.get(), layout_.block_size, 1 + slot, record);
  if (failure == ENOSPC || failure == EDQUOT) {
    resume_own_identity();  // The thread may have kept a caller's, which reserved blocks bind.
    failure = write_block(file_.get(), layout_.block_size, 1 + slot, record);
  }
  end_write();
  if (failure != 0) {
    log_failure(describe_errno(failure));
  }
}

/// Waits for the right to write, with a timeout. The kernel serializes writes to a file too, but a
/// thread that waits there cannot time out.
bool DrcFile::begin_write() {
  std::unique_lock lock(mutex_);
  const auto timeout = stalled_ ? std::chrono::seconds(0) : kStateDiskTimeout;
  stalled_ = !write_ended_.wait_for(lock, timeout, [this] { return !writing_; });
  writing_ = true;
  return !stalled_;
}

void DrcFile::end_write() {
  const std::lock_guard lock(mutex_);
  writing_ = false;
  write_ended_.notify_one();
}

void DrcFile::log_failure(std::string_view cause) {
  if (!logged_failure_.exchange(true) && logger_) {
    logger_->write({LogLevel::warn,
                    "handover_failed",
                    fmt::format("cannot keep replies in {}: {}; a call that is under way at a "
                                "restart may run twice; check that disk and its free space",
                                path_.string(), cause),
                    {{"file", path_.string()}}});
  }
}

}  // namespace rpcrdma::storage
