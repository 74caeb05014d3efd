// Preloaded under a server, it makes each flush take 10 ms longer, as on a spinning disk.

#include <sys/syscall.h>
#include <unistd.h>

namespace {

int flush_slowly(long call, int file) {
  ::usleep(10'000);
  return static_cast<int>(::syscall(call, file));
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's are reserved names.
extern "C" int fsync(int file) { return flush_slowly(SYS_fsync, file); }
extern "C" int fdatasync(int file) { return flush_slowly(SYS_fdatasync, file); }
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
