// Waits for a mount in one particular way: waiter WAY FILE
//
// It opens FILE, gets ready, and stops itself with SIGSTOP so that the test can take the server
// away. After SIGCONT it makes one call that needs the server, and prints `done` or the name of the
// error. It handles SIGINT and SIGUSR1, by doing nothing.

#include <fcntl.h>
#include <linux/aio_abi.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
#include <thread>

namespace {

constexpr std::size_t kBlockSize = 4096;
alignas(kBlockSize) std::array<char, kBlockSize> block;

template <typename Number>
Number must(Number result) {
  if (result < 0) {
    std::perror("waiter: cannot get ready");
    std::_Exit(2);
  }
  return result;
}

void await_outage() { must(::raise(SIGSTOP)); }

int open_and_await(const char* path, int flags) {
  const int file = must(::open(path, flags));
  await_outage();
  return file;
}

/// Leaves a block in the mount's queue.
int queue_write(const char* path) {
  const int file = open_and_await(path, O_WRONLY);
  must(::write(file, block.data(), block.size()));
  return file;
}

char* map_block(int file) {
  void* mapping = ::mmap(nullptr, kBlockSize, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  must(mapping == MAP_FAILED ? -1 : 0);
  return static_cast<char*>(mapping);
}

long look_up(const char* path) {
  await_outage();
  struct statx status{};
  return ::statx(AT_FDCWD, path, 0, STATX_SIZE, &status);
}

long read_buffered(const char* path) {
  return ::read(open_and_await(path, O_RDONLY), block.data(), block.size());
}

long read_direct(const char* path) {
  return ::read(open_and_await(path, O_RDONLY | O_DIRECT), block.data(), block.size());
}

long write_direct(const char* path) {
  return ::write(open_and_await(path, O_WRONLY | O_DIRECT), block.data(), block.size());
}

long write_synchronously(const char* path) {
  return ::write(open_and_await(path, O_WRONLY | O_SYNC), block.data(), block.size());
}

long sync_file(const char* path) { return ::fsync(queue_write(path)); }
long close_file(const char* path) { return ::close(queue_write(path)); }

long exit_with_file_open(const char* path) {
  queue_write(path);
  return 0;
}

long fault_page(const char* path) {
  const volatile char* mapping = map_block(open_and_await(path, O_RDWR));
  return *mapping == 0 ? 0 : 1;
}

long sync_mapping(const char* path) {
  char* mapping = map_block(must(::open(path, O_RDWR)));
  std::memcpy(mapping, block.data(), block.size());
  await_outage();
  return ::msync(mapping, kBlockSize, MS_SYNC);
}

long unmap(const char* path) {
  const int file = must(::open(path, O_RDWR));
  char* mapping = map_block(file);
  std::memcpy(mapping, block.data(), block.size());
  await_outage();
  must(::munmap(mapping, kBlockSize));
  return ::close(file);
}

/// As libaio does it. The thread that submits the write is gone while the process waits for it.
long write_asynchronously(const char* path) {
  aio_context_t context = 0;
  must(::syscall(SYS_io_setup, 1, &context));
  const int marker = must(::open(path, O_RDONLY));
  iocb request{};
  request.aio_fildes = static_cast<std::uint32_t>(open_and_await(path, O_WRONLY | O_DIRECT));
  request.aio_lio_opcode = IOCB_CMD_PWRITE;
  request.aio_buf = reinterpret_cast<std::uintptr_t>(block.data());
  request.aio_nbytes = block.size();
  std::thread([&] {
    iocb* requests = &request;
    must(::syscall(SYS_io_submit, context, 1, &requests));
    // The mount answers this by itself, and so only after it has seen the write.
    (void)::fgetxattr(marker, "user.absent", nullptr, 0);
  }).join();

  io_event event{};
  while (::syscall(SYS_io_getevents, context, 1, 1, &event, nullptr) != 1) {
    must(errno == EINTR ? 0 : -1);
  }
  errno = event.res < 0 ? static_cast<int>(-event.res) : 0;
  return event.res;
}

long make_directory_beside(const char* path) {
  await_outage();
  return ::mkdir((std::string(path) + ".directory").c_str(), 0755);
}

}  // namespace

int main(int count, char** values) {
  const std::map<std::string, long (*)(const char*)> ways{
      {"stat", look_up},
      {"read", read_buffered},
      {"direct_read", read_direct},
      {"direct_write", write_direct},
      {"sync_write", write_synchronously},
      {"aio_write", write_asynchronously},
      {"fsync", sync_file},
      {"close", close_file},
      {"exit", exit_with_file_open},
      {"fault", fault_page},
      {"msync", sync_mapping},
      {"munmap", unmap},
      {"mkdir", make_directory_beside},
  };
  if (count != 3 || !ways.contains(values[1])) {
    (void)std::fputs("usage: waiter WAY FILE\n", stderr);
    return 2;
  }
  struct sigaction ignore{};
  ignore.sa_handler = [](int) {};
  ::sigaction(SIGINT, &ignore, nullptr);
  ::sigaction(SIGUSR1, &ignore, nullptr);
  block.fill('w');

  const bool failed = ways.at(values[1])(values[2]) < 0;
  (void)std::puts(failed ? ::strerrorname_np(errno) : "done");
  return 0;
}
