#include "nfs/xdr/status.hpp"

#include <algorithm>
#include <array>
#include <cerrno>

namespace rpcrdma::nfs {
namespace {

struct Meaning {
  Status status;
  int number;
};

/// In either direction the first match wins.
constexpr auto kMeanings = std::to_array<Meaning>({
    {Status::ok, 0},
    {Status::perm, EPERM},
    {Status::noent, ENOENT},
    {Status::io, EIO},
    {Status::nxio, ENXIO},
    {Status::acces, EACCES},
    {Status::exist, EEXIST},
    {Status::xdev, EXDEV},
    {Status::nodev, ENODEV},
    {Status::notdir, ENOTDIR},
    {Status::isdir, EISDIR},
    {Status::inval, EINVAL},
    {Status::fbig, EFBIG},
    {Status::nospc, ENOSPC},
    {Status::rofs, EROFS},
    {Status::mlink, EMLINK},
    {Status::nametoolong, ENAMETOOLONG},
    {Status::notempty, ENOTEMPTY},
    {Status::dquot, EDQUOT},
    {Status::stale, ESTALE},
    {Status::remote, EREMOTE},
    {Status::notsupp, EOPNOTSUPP},
    {Status::serverfault, EREMOTEIO},
    {Status::jukebox, EAGAIN},

    // Statuses with no errno of their own.
    {Status::badhandle, ESTALE},
    {Status::not_sync, EINVAL},
    {Status::bad_cookie, EINVAL},
    {Status::toosmall, EINVAL},
    {Status::badtype, EINVAL},

    // Errors with no status of their own.
    {Status::jukebox, ENOMEM},
    {Status::jukebox, EMFILE},
    {Status::jukebox, ENFILE},
    {Status::jukebox, ETIMEDOUT},
    {Status::notsupp, ENOSYS},
    {Status::fbig, E2BIG},
    {Status::inval, EOVERFLOW},
    {Status::inval, ELOOP},
    {Status::acces, EBUSY},
    {Status::acces, ETXTBSY},
});

/// Version 3 has none of these, so status_from_errno() never gives them.
constexpr auto kVersion4Meanings = std::to_array<Meaning>({
    {Status::denied, EAGAIN},
    {Status::locked, EACCES},
    {Status::share_denied, EACCES},
    {Status::wrongsec, EPERM},
    {Status::fhexpired, ESTALE},
    {Status::moved, EREMOTE},
    {Status::symlink, ELOOP},
    {Status::attrnotsupp, EOPNOTSUPP},
    {Status::union_notsupp, EOPNOTSUPP},
    {Status::op_illegal, EOPNOTSUPP},
    {Status::lock_notsupp, EOPNOTSUPP},
    {Status::openmode, EACCES},
    {Status::badowner, EINVAL},
    {Status::badchar, EINVAL},
    {Status::badname, EINVAL},
    {Status::bad_range, EINVAL},
    {Status::wrong_type, EINVAL},
    {Status::deadlock, EDEADLK},
    {Status::file_open, EBUSY},
    {Status::noxattr, ENODATA},
    {Status::xattr2big, E2BIG},
});

}  // namespace

Status status_from_errno(int number) noexcept {
  const auto* found = std::ranges::find(kMeanings, number, &Meaning::number);
  return found != kMeanings.end() ? found->status : Status::io;
}

int errno_from_status(Status status) noexcept {
  const auto* found = std::ranges::find(kMeanings, status, &Meaning::status);
  if (found != kMeanings.end()) {
    return found->number;
  }
  found = std::ranges::find(kVersion4Meanings, status, &Meaning::status);
  return found != kVersion4Meanings.end() ? found->number : EIO;
}

}  // namespace rpcrdma::nfs
