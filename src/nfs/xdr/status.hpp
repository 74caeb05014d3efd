#pragma once

#include <cstdint>

namespace rpcrdma::nfs {

/// `nfsstat3` (RFC 1813 §2.6) and `nfsstat4`. MOUNT's `mountstat3` uses the same numbers, with the
/// prefix MNT3ERR_ (RFC 1813 §5.1.5). A peer may send a value that is not listed.
enum class Status : std::uint32_t {
  ok = 0,               ///< NFS3_OK, NFS4_OK
  perm = 1,             ///< NFS3ERR_PERM, NFS4ERR_PERM
  noent = 2,            ///< NFS3ERR_NOENT, NFS4ERR_NOENT
  io = 5,               ///< NFS3ERR_IO, NFS4ERR_IO
  nxio = 6,             ///< NFS3ERR_NXIO, NFS4ERR_NXIO
  acces = 13,           ///< NFS3ERR_ACCES, NFS4ERR_ACCESS
  exist = 17,           ///< NFS3ERR_EXIST, NFS4ERR_EXIST
  xdev = 18,            ///< NFS3ERR_XDEV, NFS4ERR_XDEV
  nodev = 19,           ///< NFS3ERR_NODEV
  notdir = 20,          ///< NFS3ERR_NOTDIR, NFS4ERR_NOTDIR
  isdir = 21,           ///< NFS3ERR_ISDIR, NFS4ERR_ISDIR
  inval = 22,           ///< NFS3ERR_INVAL, NFS4ERR_INVAL
  fbig = 27,            ///< NFS3ERR_FBIG, NFS4ERR_FBIG
  nospc = 28,           ///< NFS3ERR_NOSPC, NFS4ERR_NOSPC
  rofs = 30,            ///< NFS3ERR_ROFS, NFS4ERR_ROFS
  mlink = 31,           ///< NFS3ERR_MLINK, NFS4ERR_MLINK
  nametoolong = 63,     ///< NFS3ERR_NAMETOOLONG, NFS4ERR_NAMETOOLONG
  notempty = 66,        ///< NFS3ERR_NOTEMPTY, NFS4ERR_NOTEMPTY
  dquot = 69,           ///< NFS3ERR_DQUOT, NFS4ERR_DQUOT
  stale = 70,           ///< NFS3ERR_STALE, NFS4ERR_STALE
  remote = 71,          ///< NFS3ERR_REMOTE
  badhandle = 10001,    ///< NFS3ERR_BADHANDLE, NFS4ERR_BADHANDLE
  not_sync = 10002,     ///< NFS3ERR_NOT_SYNC
  bad_cookie = 10003,   ///< NFS3ERR_BAD_COOKIE, NFS4ERR_BAD_COOKIE
  notsupp = 10004,      ///< NFS3ERR_NOTSUPP, NFS4ERR_NOTSUPP
  toosmall = 10005,     ///< NFS3ERR_TOOSMALL, NFS4ERR_TOOSMALL
  serverfault = 10006,  ///< NFS3ERR_SERVERFAULT, NFS4ERR_SERVERFAULT
  badtype = 10007,      ///< NFS3ERR_BADTYPE, NFS4ERR_BADTYPE
  jukebox = 10008,      ///< NFS3ERR_JUKEBOX

  // Version 4 only (RFC 8881 §15.1, RFC 7862 §11.1, RFC 8276 §8.3).
  delay = jukebox,                    ///< NFS4ERR_DELAY
  same = 10009,                       ///< NFS4ERR_SAME
  denied = 10010,                     ///< NFS4ERR_DENIED
  expired = 10011,                    ///< NFS4ERR_EXPIRED
  locked = 10012,                     ///< NFS4ERR_LOCKED
  grace = 10013,                      ///< NFS4ERR_GRACE
  fhexpired = 10014,                  ///< NFS4ERR_FHEXPIRED
  share_denied = 10015,               ///< NFS4ERR_SHARE_DENIED
  wrongsec = 10016,                   ///< NFS4ERR_WRONGSEC
  clid_inuse = 10017,                 ///< NFS4ERR_CLID_INUSE
  resource = 10018,                   ///< NFS4ERR_RESOURCE
  moved = 10019,                      ///< NFS4ERR_MOVED
  nofilehandle = 10020,               ///< NFS4ERR_NOFILEHANDLE
  minor_vers_mismatch = 10021,        ///< NFS4ERR_MINOR_VERS_MISMATCH
  stale_clientid = 10022,             ///< NFS4ERR_STALE_CLIENTID
  stale_stateid = 10023,              ///< NFS4ERR_STALE_STATEID
  old_stateid = 10024,                ///< NFS4ERR_OLD_STATEID
  bad_stateid = 10025,                ///< NFS4ERR_BAD_STATEID
  bad_seqid = 10026,                  ///< NFS4ERR_BAD_SEQID
  not_same = 10027,                   ///< NFS4ERR_NOT_SAME
  lock_range = 10028,                 ///< NFS4ERR_LOCK_RANGE
  symlink = 10029,                    ///< NFS4ERR_SYMLINK
  restorefh = 10030,                  ///< NFS4ERR_RESTOREFH
  lease_moved = 10031,                ///< NFS4ERR_LEASE_MOVED
  attrnotsupp = 10032,                ///< NFS4ERR_ATTRNOTSUPP
  no_grace = 10033,                   ///< NFS4ERR_NO_GRACE
  reclaim_bad = 10034,                ///< NFS4ERR_RECLAIM_BAD
  reclaim_conflict = 10035,           ///< NFS4ERR_RECLAIM_CONFLICT
  badxdr = 10036,                     ///< NFS4ERR_BADXDR
  locks_held = 10037,                 ///< NFS4ERR_LOCKS_HELD
  openmode = 10038,                   ///< NFS4ERR_OPENMODE
  badowner = 10039,                   ///< NFS4ERR_BADOWNER
  badchar = 10040,                    ///< NFS4ERR_BADCHAR
  badname = 10041,                    ///< NFS4ERR_BADNAME
  bad_range = 10042,                  ///< NFS4ERR_BAD_RANGE
  lock_notsupp = 10043,               ///< NFS4ERR_LOCK_NOTSUPP
  op_illegal = 10044,                 ///< NFS4ERR_OP_ILLEGAL
  deadlock = 10045,                   ///< NFS4ERR_DEADLOCK
  file_open = 10046,                  ///< NFS4ERR_FILE_OPEN
  admin_revoked = 10047,              ///< NFS4ERR_ADMIN_REVOKED
  cb_path_down = 10048,               ///< NFS4ERR_CB_PATH_DOWN
  badsession = 10052,                 ///< NFS4ERR_BADSESSION
  badslot = 10053,                    ///< NFS4ERR_BADSLOT
  complete_already = 10054,           ///< NFS4ERR_COMPLETE_ALREADY
  conn_not_bound_to_session = 10055,  ///< NFS4ERR_CONN_NOT_BOUND_TO_SESSION
  back_chan_busy = 10057,             ///< NFS4ERR_BACK_CHAN_BUSY
  seq_misordered = 10063,             ///< NFS4ERR_SEQ_MISORDERED
  sequence_pos = 10064,               ///< NFS4ERR_SEQUENCE_POS
  req_too_big = 10065,                ///< NFS4ERR_REQ_TOO_BIG
  rep_too_big = 10066,                ///< NFS4ERR_REP_TOO_BIG
  rep_too_big_to_cache = 10067,       ///< NFS4ERR_REP_TOO_BIG_TO_CACHE
  retry_uncached_rep = 10068,         ///< NFS4ERR_RETRY_UNCACHED_REP
  unsafe_compound = 10069,            ///< NFS4ERR_UNSAFE_COMPOUND
  too_many_ops = 10070,               ///< NFS4ERR_TOO_MANY_OPS
  op_not_in_session = 10071,          ///< NFS4ERR_OP_NOT_IN_SESSION
  hash_alg_unsupp = 10072,            ///< NFS4ERR_HASH_ALG_UNSUPP
  clientid_busy = 10074,              ///< NFS4ERR_CLIENTID_BUSY
  seq_false_retry = 10076,            ///< NFS4ERR_SEQ_FALSE_RETRY
  bad_high_slot = 10077,              ///< NFS4ERR_BAD_HIGH_SLOT
  deadsession = 10078,                ///< NFS4ERR_DEADSESSION
  encr_alg_unsupp = 10079,            ///< NFS4ERR_ENCR_ALG_UNSUPP
  not_only_op = 10081,                ///< NFS4ERR_NOT_ONLY_OP
  wrong_cred = 10082,                 ///< NFS4ERR_WRONG_CRED
  wrong_type = 10083,                 ///< NFS4ERR_WRONG_TYPE
  deleg_revoked = 10087,              ///< NFS4ERR_DELEG_REVOKED
  union_notsupp = 10090,              ///< NFS4ERR_UNION_NOTSUPP
  offload_no_reqs = 10094,            ///< NFS4ERR_OFFLOAD_NO_REQS
  noxattr = 10095,                    ///< NFS4ERR_NOXATTR
  xattr2big = 10096,                  ///< NFS4ERR_XATTR2BIG
};

/// 0 gives `ok`. A temporary shortage gives `jukebox`, so that the client tries again, and an errno
/// that NFS has no status for gives `io`.
Status status_from_errno(int number) noexcept;

/// `ok` gives 0, and an unknown status EIO.
int errno_from_status(Status status) noexcept;

}  // namespace rpcrdma::nfs
