#include "server/lease/lease_marks.hpp"

#include <fcntl.h>

#include "server/restart/boot_stamp.hpp"
#include "server/vfs/identity.hpp"
#include "server/vfs/inode.hpp"

namespace rpcrdma::storage {

LeaseMarks::LeaseMarks(const std::filesystem::path& state_directory)
    : path_(state_directory / "leases"),
      stamp_(BootStamp{"rpcrdma-leases", 1, this_boot()}.line()) {
  const auto bytes = read_whole_file(AT_FDCWD, path_.c_str(), stamp_.size() + kMarks);
  if (bytes && bytes->size() == stamp_.size() + kMarks && bytes->starts_with(stamp_)) {
    earlier_.assign(bytes->begin() + std::ssize(stamp_), bytes->end());
  }
}

bool LeaseMarks::write_mark(std::size_t index, char value) const {
  return ::pwrite(file_.get(), &value, 1, static_cast<off_t>(stamp_.size() + index)) == 1;
}

/// A crash in the middle leaves old marks beside all of the current ones, which does no harm.
bool LeaseMarks::write_all() {
  return ::pwrite(file_.get(), counts_.data(), kMarks, std::ssize(stamp_)) == ssize_t{kMarks} &&
         ::pwrite(file_.get(), stamp_.data(), stamp_.size(), 0) == std::ssize(stamp_);
}

bool LeaseMarks::add(std::uint64_t ino, bool keeps_earlier) {
  const std::lock_guard lock(mutex_);
  if (!file_) {
    resume_own_identity();
    file_.reset(::open(path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
    counts_.resize(kMarks);
  }
  if (!keeps_earlier && !is_tidy_) {
    is_tidy_ = write_all();
  }
  std::uint8_t& count = counts_[ino % kMarks];
  if (count == 0 && !write_mark(ino % kMarks, 1)) {
    return false;
  }
  count = count == UINT8_MAX ? count : static_cast<std::uint8_t>(count + 1);
  return true;
}

void LeaseMarks::remove(std::uint64_t ino) {
  const std::lock_guard lock(mutex_);
  std::uint8_t& count = counts_[ino % kMarks];
  count = count == UINT8_MAX ? count : static_cast<std::uint8_t>(count - 1);
  if (count == 0 && is_tidy_) {
    write_mark(ino % kMarks, 0);
  }
}

}  // namespace rpcrdma::storage
