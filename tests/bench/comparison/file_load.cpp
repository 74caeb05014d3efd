// Load on a file, where fio will not do.

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstring>
#include <thread>
#include <vector>

#include "load.hpp"

namespace rpcrdma::comparison {
namespace {

/// Returns when all have ended.
void on_threads(const std::string& count, const auto& work) {
  std::vector<std::jthread> threads(std::stoul(count));
  for (std::jthread& thread : threads) {
    thread = std::jthread(work);
  }
}

}  // namespace

/// Direct reads or writes for the lab, where fio takes longer to start than to run. Threads take
/// the file's blocks in turn, and start again at its end. Writes end with an fsync.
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
  on_threads(arguments[3], keep_moving);
  if (writes && ::fsync(file) != 0) {
    die("fsync failed");
  }
  trial.report(next);
}

/// Copies each MiB out of a file whose cached pages are dropped before every pass. fio drops those
/// of a mapping only once.
void scan_file(Arguments arguments) {
  const int file = ::open(arguments[0].c_str(), O_RDONLY);
  const off_t end = ::lseek(file, 0, SEEK_END);
  if (end < static_cast<off_t>(kMebibyte)) {
    die("cannot open " + arguments[0] + ", or it is too short");
  }
  const std::size_t size = static_cast<std::size_t>(end) / kMebibyte * kMebibyte;
  const bool maps = arguments[1] == "mmap";
  std::vector<char> block(kMebibyte);
  std::uint64_t done = 0;
  const Trial trial(arguments[2]);
  for (; !trial.is_over(); done += size / kMebibyte) {
    void* view = maps ? ::mmap(nullptr, size, PROT_READ, MAP_SHARED, file, 0) : nullptr;
    if (view == MAP_FAILED || ::posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED) != 0) {
      die("cannot map the file, or drop its pages");
    }
    for (std::size_t offset = 0; offset < size; offset += kMebibyte) {
      if (maps) {
        std::memcpy(block.data(), static_cast<const char*>(view) + offset, kMebibyte);
        asm volatile("" : : "r"(block.data()) : "memory");  // Or the copy may be left out.
      } else if (::pread(file, block.data(), kMebibyte, static_cast<off_t>(offset)) !=
                 static_cast<ssize_t>(kMebibyte)) {
        die("a read failed or was short");
      }
    }
    if (maps) {
      ::munmap(view, size);
    }
  }
  trial.report(done);
}

/// One small step at a time: on the file at that path, or on a new one beside it.
void load_names(Arguments arguments) {
  const std::string& work = arguments[1];
  const std::string path = arguments[0] + (work == "create" ? ".new" : "");
  const auto step = [&] {
    if (struct stat facts{}; work == "stat") {
      return ::stat(path.c_str(), &facts) == 0;
    }
    if (work == "create") {
      return ::close(::creat(path.c_str(), 0644)) == 0 && ::unlink(path.c_str()) == 0;
    }
    std::array<char, 4096> block;
    const int file = ::open(path.c_str(), O_RDONLY);
    return ::read(file, block.data(), block.size()) > 0 && ::close(file) == 0;
  };
  std::uint64_t done = 0;
  const Trial trial(arguments[2]);
  for (; !trial.is_over(); ++done) {
    if (!step()) {
      die("cannot " + work + " " + path);
    }
  }
  trial.report(done);
}

/// Creates and removes files with the flushes that a `sync` export needs: of the new file, and of
/// the directory after each change.
void load_flushed_names(Arguments arguments) {
  const int directory = ::open(arguments[0].c_str(), O_RDONLY | O_DIRECTORY);
  std::atomic<std::uint64_t> next = 0;
  const Trial trial(arguments[2]);
  const auto keep_creating = [&] {
    while (!trial.is_over()) {
      const std::string name = fmt::format("local-{}", next++);
      const int file = ::openat(directory, name.c_str(), O_WRONLY | O_CREAT | O_EXCL, 0644);
      if (::fsync(file) != 0 || ::fsync(directory) != 0 || ::close(file) != 0 ||
          ::unlinkat(directory, name.c_str(), 0) != 0 || ::fsync(directory) != 0) {
        die("cannot create, flush and remove a file in " + arguments[0]);
      }
    }
  };
  on_threads(arguments[1], keep_creating);
  trial.report(next);
}

}  // namespace rpcrdma::comparison
