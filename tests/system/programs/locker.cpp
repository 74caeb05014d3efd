// Opens a file, and takes the steps on its command line. It prints each with its outcome.
//
//   locker flock|fcntl|ofd FILE STEP...
//
//   range=START+LENGTH   the bytes that later steps mean; at first, all
//   shared, exclusive    the kind of lock that they mean; at first, exclusive
//   lock, try, timed     wait for the lock; do not wait; wait until an alarm rings
//   unlock, test
//   read, write=TEXT, sync
//   close-another        open the file again, and close that
//   stop                 until SIGCONT
//   count, count-mapped  add one to the file's number under the lock, and print a line each time,
//                        until SIGUSR1
//   count-by-size        the same, but it writes one byte at the end of the file
//   rest=MILLISECONDS    a further pause after each addition; at first, none

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <string>
#include <string_view>
#include <thread>

namespace {

constexpr std::size_t kDigits = 10;
constexpr std::chrono::seconds kLongestRest{2};

volatile std::sig_atomic_t told_to_finish = 0;

void handle(int signal, int flags) {
  struct sigaction action{};
  action.sa_handler = [](int number) { told_to_finish = number == SIGUSR1 ? 1 : told_to_finish; };
  action.sa_flags = flags;
  ::sigaction(signal, &action, nullptr);
}

std::string outcome(bool worked) { return worked ? "ok" : ::strerrorname_np(errno); }

class Locker {
 public:
  Locker(std::string_view method, const char* path)
      : method_(method), path_(path), file_(::open(path, O_RDWR | O_CREAT, 0666)) {}

  std::string take(std::string_view step) {
    const std::string value(step.substr(step.find('=') + 1));
    if (step.starts_with("range=")) {
      start_ = std::stol(value);
      length_ = std::stol(value.substr(value.find('+') + 1));
    } else if (step.starts_with("rest=")) {
      least_rest_ = std::chrono::milliseconds(std::stol(value));
    } else if (step == "shared" || step == "exclusive") {
      kind_ = step == "shared" ? F_RDLCK : F_WRLCK;
    } else if (step == "lock" || step == "try") {
      return outcome(set(kind_, step == "lock"));
    } else if (step == "timed") {
      return lock_until_alarm();
    } else if (step == "unlock") {
      return outcome(set(F_UNLCK, false));
    } else if (step == "test") {
      return test();
    } else if (step == "read") {
      std::array<char, 100> text{};
      return ::pread(file_, text.data(), text.size() - 1, 0) < 0 ? outcome(false) : text.data();
    } else if (step.starts_with("write=")) {
      return outcome(::pwrite(file_, value.data(), value.size(), 0) >= 0);
    } else if (step == "sync") {
      return outcome(::fsync(file_) == 0);
    } else if (step == "close-another") {
      return outcome(::close(::open(path_, O_RDONLY)) == 0);
    } else if (step == "stop") {
      return outcome(std::raise(SIGSTOP) == 0);
    } else if (step.starts_with("count")) {
      return outcome(count(step));
    } else {
      return "no such step";
    }
    return "ok";
  }

 private:
  struct flock described(short type) const {
    return {.l_type = type, .l_whence = SEEK_SET, .l_start = start_, .l_len = length_, .l_pid = 0};
  }

  bool set(short type, bool wait) const {
    if (method_ == "flock") {
      const int operation = type == F_UNLCK ? LOCK_UN : type == F_RDLCK ? LOCK_SH : LOCK_EX;
      return ::flock(file_, operation | (wait ? 0 : LOCK_NB)) == 0;
    }
    struct flock lock = described(type);
    const bool ofd = method_ == "ofd";
    const int waiting = ofd ? F_OFD_SETLKW : F_SETLKW;
    const int trying = ofd ? F_OFD_SETLK : F_SETLK;
    return ::fcntl(file_, wait ? waiting : trying, &lock) == 0;
  }

  /// It rings again and again, since the first may come before the wait.
  std::string lock_until_alarm() const {
    const itimerval often{{0, 200'000}, {0, 200'000}};
    const itimerval never{};
    ::setitimer(ITIMER_REAL, &often, nullptr);
    std::string result = outcome(set(kind_, true));
    ::setitimer(ITIMER_REAL, &never, nullptr);
    return result;
  }

  std::string test() const {
    struct flock lock = described(kind_);
    if (::fcntl(file_, method_ == "ofd" ? F_OFD_GETLK : F_GETLK, &lock) != 0) {
      return outcome(false);
    }
    return lock.l_type == F_UNLCK
               ? "free"
               : fmt::format("{} {}+{}", lock.l_type == F_RDLCK ? "shared" : "exclusive",
                             lock.l_start, lock.l_len);
  }

  bool add_one(char* mapping) const {
    std::array<char, kDigits + 1> text{};
    if (mapping != nullptr) {
      std::memcpy(text.data(), mapping, kDigits);
    } else if (::pread(file_, text.data(), kDigits, 0) < 0) {
      return false;
    }
    const std::string next =
        fmt::format("{:{}}", std::strtol(text.data(), nullptr, 10) + 1, kDigits);
    if (mapping != nullptr) {
      next.copy(mapping, kDigits);
      return true;
    }
    return ::pwrite(file_, next.data(), kDigits, 0) == kDigits;
  }

  bool add_byte() const { return ::pwrite(file_, "+", 1, ::lseek(file_, 0, SEEK_END)) == 1; }

  /// The file stays open, so nothing but the lock keeps the caches true.
  bool count(std::string_view how) const {
    const bool mapped = how == "count-mapped";
    void* const mapping =
        mapped ? ::mmap(nullptr, kDigits, PROT_READ | PROT_WRITE, MAP_SHARED, file_, 0) : nullptr;
    if (mapping == MAP_FAILED) {
      return false;
    }
    while (told_to_finish == 0) {
      if (!set(F_WRLCK, true)) {
        return false;
      }
      const auto taken = std::chrono::steady_clock::now();
      if (!(how == "count-by-size" ? add_byte() : add_one(static_cast<char*>(mapping))) ||
          !set(F_UNLCK, false)) {
        return false;
      }
      fmt::print("added\n");
      // Locks are not fair, and the others need their turns however slow the machine is.
      const auto held = std::chrono::steady_clock::now() - taken;
      std::this_thread::sleep_for(least_rest_ +
                                  std::min<std::chrono::nanoseconds>(3 * held, kLongestRest));
    }
    return ::fsync(file_) == 0;
  }

  std::string_view method_;
  const char* path_;
  int file_;
  short kind_ = F_WRLCK;
  off_t start_ = 0;
  off_t length_ = 0;
  std::chrono::milliseconds least_rest_{0};
};

}  // namespace

int main(int count, char** arguments) {
  if (count < 4) {
    fmt::print(stderr, "usage: locker flock|fcntl|ofd FILE STEP...\n");
    return 2;
  }
  (void)std::setvbuf(stdout, nullptr, _IOLBF, 0);
  handle(SIGALRM, 0);
  handle(SIGUSR1, SA_RESTART);
  Locker locker(arguments[1], arguments[2]);
  for (int index = 3; index < count; ++index) {
    fmt::print("{}: {}\n", arguments[index], locker.take(arguments[index]));
  }
}
