#include "nfs/status.hpp"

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

}  // namespace

Status status_from_errno(int number) noexcept {
  const auto* found = std::ranges::find(kMeanings, number, &Meaning::number);
  return found != kMeanings.end() ? found->status : Status::io;
}

int errno_from_status(Status status) noexcept {
  const auto* found = std::ranges::find(kMeanings, status, &Meaning::status);
  return found != kMeanings.end() ? found->number : EIO;
}

}  // namespace rpcrdma::nfs
