// The calls to the file system and to LMDB that a test can make fail.

#include "failing_calls.hpp"

#include <fcntl.h>
#include <lmdb.h>
#include <sys/stat.h>
#include <sys/statfs.h>

#include "testing/failing_call.hpp"

RPCRDMA_CAN_FAIL(int, -1, fstat, (int a, struct stat* b), (a, b))
RPCRDMA_CAN_FAIL(int, -1, statx, (int a, const char* b, int c, unsigned d, struct statx* e),
                 (a, b, c, d, e))
RPCRDMA_CAN_FAIL(int, -1, fstatfs, (int a, struct statfs* b), (a, b))
RPCRDMA_CAN_FAIL(ssize_t, -1, readlinkat, (int a, const char* b, char* c, size_t d), (a, b, c, d))
RPCRDMA_CAN_FAIL(ssize_t, -1, getdents64, (int a, void* b, size_t c), (a, b, c))
RPCRDMA_CAN_FAIL(ssize_t, -1, getxattr, (const char* a, const char* b, void* c, size_t d),
                 (a, b, c, d))
RPCRDMA_CAN_FAIL(ssize_t, -1, listxattr, (const char* a, char* b, size_t c), (a, b, c))
RPCRDMA_CAN_FAIL(int, -1, setxattr, (const char* a, const char* b, const void* c, size_t d, int e),
                 (a, b, c, d, e))
RPCRDMA_CAN_FAIL(int, -1, removexattr, (const char* a, const char* b), (a, b))
RPCRDMA_CAN_FAIL(int, -1, chmod, (const char* a, mode_t b), (a, b))
RPCRDMA_CAN_FAIL(ssize_t, -1, pread, (int a, void* b, size_t c, off_t d), (a, b, c, d))
RPCRDMA_CAN_FAIL(ssize_t, -1, pwrite, (int a, const void* b, size_t c, off_t d), (a, b, c, d))
RPCRDMA_CAN_FAIL(ssize_t, -1, write, (int a, const void* b, size_t c), (a, b, c))
RPCRDMA_CAN_FAIL(ssize_t, -1, copy_file_range,
                 (int a, off_t* b, int c, off_t* d, size_t e, unsigned f), (a, b, c, d, e, f))
RPCRDMA_CAN_FAIL(int, -1, fsync, (int a), (rpcrdma::test::FlushWatcher::notice(a)))
RPCRDMA_CAN_FAIL(int, -1, fdatasync, (int a), (rpcrdma::test::FlushWatcher::notice(a)))
RPCRDMA_CAN_FAIL(int, -1, rename, (const char* a, const char* b), (a, b))
RPCRDMA_CAN_FAIL(int, -1, renameat, (int a, const char* b, int c, const char* d), (a, b, c, d))

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)
extern "C" int __real_open_by_handle_at(int mount, file_handle* handle, int flags);
extern "C" int __wrap_open_by_handle_at(int mount, file_handle* handle, int flags) {
  if (int& left = rpcrdma::test::open_by_handle_enomem_count; left > 0) {
    --left;
    errno = ENOMEM;
    return -1;
  }
  return rpcrdma::test::FailingCall::strikes("open_by_handle_at")
             ? -1
             : __real_open_by_handle_at(mount, handle, flags);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)

RPCRDMA_CAN_FAIL(int, errno, mdb_txn_begin, (MDB_env * a, MDB_txn* b, unsigned c, MDB_txn** d),
                 (a, b, c, d))
RPCRDMA_CAN_FAIL(int, errno, mdb_get, (MDB_txn * a, MDB_dbi b, MDB_val* c, MDB_val* d),
                 (a, b, c, d))
RPCRDMA_CAN_FAIL(int, errno, mdb_put, (MDB_txn * a, MDB_dbi b, MDB_val* c, MDB_val* d, unsigned e),
                 (a, b, c, d, e))
