// Direct reads or writes of a file, for the lab, where fio takes longer to start than to run.
// Threads take the file's blocks in turn, and start again at its end. Writes end with an fsync.

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <thread>
#include <vector>

#include "load.hpp"

namespace rpcrdma::comparison {

void load_file(Arguments arguments) {
  const bool writes = arguments[1] == "write";
  const std::size_t size = std::stoul(arguments[2]);
  const int file = ::open(arguments[0].c_str(), (writes ? O_WRONLY : O_RDONLY) | O_DIRECT);
  const off_t end = ::lseek(file, 0, SEEK_END);
  if (size == 0 || end < static_cast<off_t>(size)) {
    die("cannot open " + arguments[0] + ", or it is too short");
  }
  const std::uint64_t blocks = static_cast<std::uint64_t>(end) / size;
  std::atomic<std::uint64_t> next = 0;
  const Trial trial(arguments[4]);
  const auto keep_moving = [&] {
    void* block = ::mmap(nullptr, size, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    while (!trial.is_over()) {
      const auto offset = static_cast<off_t>(next++ % blocks * size);
      if ((writes ? ::pwrite(file, block, size, offset) : ::pread(file, block, size, offset)) !=
          static_cast<ssize_t>(size)) {
        die("a transfer failed or was short");
      }
    }
  };
  std::vector<std::jthread> threads(std::stoul(arguments[3]));
  for (std::jthread& thread : threads) {
    thread = std::jthread(keep_moving);
  }
  threads.clear();
  if (writes && ::fsync(file) != 0) {
    die("fsync failed");
  }
  trial.report(next);
}

}  // namespace rpcrdma::comparison
