#include "server/restart/drc_file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <utility>

#include "server/vfs/identity.hpp"
#include "support/errors.hpp"

namespace rpcrdma::storage {
namespace {

constexpr std::chrono::seconds kStateDiskTimeout{3};

constexpr std::size_t kStripeUnit = 4096;

bool is_unused(std::string_view block) {
  return block.find_first_not_of('\0') == std::string_view::npos;
}

Result<std::string> read_at(int file, std::size_t offset, std::size_t most) {
  std::string bytes(most, '\0');
  const ssize_t size = ::pread(file, bytes.data(), bytes.size(), static_cast<off_t>(offset));
  if (size < 0) {
    return errno_error(errno, "cannot be read");
  }
  bytes.resize(static_cast<std::size_t>(size));
  return bytes;
}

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
    found.push_back(std::as_bytes(std::span(block.data(), is_unused(block) ? 0 : block.size())));
  }
  return found;
}

DrcFile::DrcFile(const std::filesystem::path& directory, std::shared_ptr<Logger> logger,
                 std::string boot, const Layout& layout)
    : layout_(layout), logger_(std::move(logger)), stamp_{layout.stamp, 1, std::move(boot)} {
  for (std::size_t number = 0; number < stripes_.size(); ++number) {
    stripes_[number].path =
        directory / (number == 0 ? layout.name : fmt::format("{}.{}", layout.name, number));
  }
}

DrcFile::Earlier DrcFile::open() {
  Earlier earlier{.block_size = layout_.block_size};
  for (std::size_t number = 0; number < stripes_.size(); ++number) {
    const Result<void> read = read_earlier(number, earlier.blocks);
    if (read) {
      continue;
    }
    log_ignored(stripes_[number], read.error());
    if (number == 0) {
      std::ranges::for_each(stripes_, [this](Stripe& stripe) { recreate(stripe); });
      return {};
    }
    recreate(stripes_[number]);
  }
  return earlier;
}

Result<void> DrcFile::read_earlier(std::size_t number, std::string& blocks) {
  UniqueFd& file = stripes_[number].file;
  file.reset(::open(stripes_[number].path.c_str(), O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  struct stat facts{};
  if (!file || ::fstat(file.get(), &facts) != 0) {
    return errno_error(errno, "cannot be opened");
  }
  const std::size_t size = std::min(static_cast<std::size_t>(facts.st_size),
                                    (1 + layout_.max_slots) * layout_.block_size);
  auto first = read_at(file.get(), 0, number == 0 ? size : layout_.block_size);
  if (const Result<void> stamped = first ? stamp_.check(*first) : first.error(); !stamped) {
    return stamped;
  }
  if (number == 0) {
    blocks = *std::move(first);
    return {};
  }
  for (std::size_t start = number * kStripeUnit; start < size;
       start += stripes_.size() * kStripeUnit) {
    const auto page = read_at(file.get(), start, std::min(kStripeUnit, size - start));
    if (!page) {
      return page.error();
    }
    blocks.resize(std::max(blocks.size(), start + page->size()));
    for (std::size_t offset = 0; offset < page->size(); offset += layout_.block_size) {
      const std::string_view block = std::string_view(*page).substr(offset, layout_.block_size);
      if (!is_unused(block)) {
        blocks.replace(start + offset, block.size(), block);
      }
    }
  }
  return {};
}

void DrcFile::log_ignored(const Stripe& stripe, const Error& error) const {
  if (error.number != ENOENT && logger_) {
    logger_->write({error.number == ESTALE ? LogLevel::info : LogLevel::warn,
                    "handover_ignored",
                    fmt::format("{} {}, and is not used; a call that was under way when the last "
                                "server ended may run again",
                                stripe.path.string(), error.message),
                    {{"file", stripe.path.string()}}});
  }
}

void DrcFile::recreate(Stripe& stripe) {
  ::unlink(stripe.path.c_str());
  stripe.file.reset(::open(stripe.path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  const std::string line = stamp_.line();
  if (const int failure = stripe.file ? write_block(stripe.file.get(), layout_.block_size, 0,
                                                    std::as_bytes(std::span(line)))
                                      : errno) {
    stripe.file.reset();
    log_failure(describe_errno(failure));
  }
}

void DrcFile::write(std::size_t slot, std::span<const std::byte> record) {
  Stripe& stripe = stripes_[(1 + slot) * layout_.block_size / kStripeUnit % stripes_.size()];
  if (!stripe.file) {
    return;
  }
  if (slot >= layout_.max_slots || record.size() > layout_.block_size) {
    return log_failure("it has no room for one");
  }
  if (!begin_write(stripe)) {
    return log_failure("its disk does not answer");
  }
  int failure = write_block(stripe.file.get(), layout_.block_size, 1 + slot, record);
  if (failure == ENOSPC || failure == EDQUOT) {
    resume_own_identity();  // The thread may have kept a caller's, which reserved blocks bind.
    failure = write_block(stripe.file.get(), layout_.block_size, 1 + slot, record);
  }
  end_write(stripe);
  if (failure != 0) {
    log_failure(describe_errno(failure));
  }
}

/// Waits for the right to write, with a timeout. The kernel serializes writes to a file too, but a
/// thread that waits there cannot time out.
bool DrcFile::begin_write(Stripe& stripe) {
  if (stalled_stripes_ > 0) {
    return false;  // They are all on one disk.
  }
  std::unique_lock lock(stripe.mutex);
  if (stripe.write_ended.wait_for(lock, kStateDiskTimeout, [&] { return !stripe.writing; })) {
    stripe.writing = true;
    return true;
  }
  stalled_stripes_ += std::exchange(stripe.stalled, true) ? 0 : 1;
  return false;
}

void DrcFile::end_write(Stripe& stripe) {
  const std::lock_guard lock(stripe.mutex);
  stripe.writing = false;
  if (std::exchange(stripe.stalled, false)) {
    --stalled_stripes_;
  }
  stripe.write_ended.notify_one();
}

void DrcFile::log_failure(std::string_view cause) {
  if (!logged_failure_.exchange(true) && logger_) {
    logger_->write({LogLevel::warn,
                    "handover_failed",
                    fmt::format("cannot keep replies in {}: {}; a call that is under way at a "
                                "restart may run twice; check that disk and its free space",
                                path().string(), cause),
                    {{"file", path().string()}}});
  }
}

}  // namespace rpcrdma::storage
