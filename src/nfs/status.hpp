#pragma once

#include <cstdint>

namespace rpcrdma::nfs {

/// The outcome of an NFS procedure (RFC 1813 §2.6). MOUNT uses the same numbers (§5.1.5).
/// A peer may send a value that is not listed.
enum class Status : std::uint32_t {
  ok = 0,
  perm = 1,
  noent = 2,
  io = 5,
  nxio = 6,
  acces = 13,
  exist = 17,
  xdev = 18,
  nodev = 19,
  notdir = 20,
  isdir = 21,
  inval = 22,
  fbig = 27,
  nospc = 28,
  rofs = 30,
  mlink = 31,
  nametoolong = 63,
  notempty = 66,
  dquot = 69,
  stale = 70,
  remote = 71,
  badhandle = 10001,
  not_sync = 10002,
  bad_cookie = 10003,
  notsupp = 10004,
  toosmall = 10005,
  serverfault = 10006,
  badtype = 10007,
  jukebox = 10008,
};

/// 0 gives `ok`. A passing shortage gives `jukebox`, so that the client tries again, and an errno
/// that NFS has no word for gives `io`.
Status status_from_errno(int number) noexcept;

/// `ok` gives 0, and an unknown status EIO.
int errno_from_status(Status status) noexcept;

}  // namespace rpcrdma::nfs
