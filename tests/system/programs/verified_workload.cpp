// Work on a mount that can be checked, for tests that break things around it.
//
//   verified_workload run DIRECTORY MODEL [SEED REST_MS]
//                                        works until SIGTERM, then describes in MODEL what it left
//   verified_workload describe DIRECTORY    describes what is there, in the same form
//
// Each thread changes files and names in a directory of its own and in a model, and compares all
// that it reads. Any error or difference ends the program with status 1, except the error that a
// call gets from running twice. Standard output has a JSON line for each of those (`ran_twice`),
// one whenever every thread has done some more work (`round`), and one with the totals (`done`).
//
// It rests for REST_MS after each round. SIGUSR1 ends a rest, and skips the next few.

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <barrier>
#include <chrono>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <map>
#include <random>
#include <set>
#include <string>
#include <system_error>
#include <thread>
#include <vector>

namespace {

namespace fs = std::filesystem;

constexpr unsigned kThreads = 4;
constexpr unsigned kStepsPerRound = 3;
constexpr unsigned kRoundsInAHurry = 5;
constexpr std::size_t kMostFiles = 12;
constexpr std::size_t kMostDirectories = 5;
constexpr std::size_t kLargestTransfer = 1300000;  // More than one WRITE holds.
constexpr std::size_t kLargestOffset = 1 << 20;

using Description = std::set<std::string>;

struct Totals {
  std::uint64_t written_bytes = 0;
  std::uint64_t read_bytes = 0;
  std::uint64_t name_changes = 0;
};

[[noreturn]] void die(const std::string& why) {
  fmt::print(stderr, "verified_workload: {}\n", why);
  std::_Exit(1);
}

template <typename Number>
Number must(Number result, std::string_view operation, const fs::path& path) {
  if (result < 0) {
    const std::string cause = std::generic_category().message(errno);
    die(fmt::format("{} of {}: {}", operation, path.string(), cause));
  }
  return result;
}

void announce(const std::string& record) {
  const std::string line = record + '\n';
  must(::write(STDOUT_FILENO, line.data(), line.size()), "write", "standard output");
}

/// Whether the call failed as its second run would. The model then takes it as done.
bool ran_twice(int result, int error, std::string_view operation, const fs::path& path) {
  if (result >= 0 || errno != error) {
    must(result, operation, path);
    return false;
  }
  announce(fmt::format(R"({{"event":"ran_twice","operation":"{}","name":"{}"}})", operation,
                       path.filename().string()));
  return true;
}

std::string describe_directory(const fs::path& path) { return path.string() + '/'; }

std::string describe_file(const fs::path& path, std::string_view bytes) {
  return fmt::format("{} {} {:x}", path.string(), bytes.size(),
                     std::hash<std::string_view>()(bytes));
}

std::string read_range(int file, const fs::path& path, std::size_t offset, std::size_t size) {
  std::string bytes(size, '\0');
  bytes.resize(static_cast<std::size_t>(
      must(::pread(file, bytes.data(), size, static_cast<off_t>(offset)), "read", path)));
  return bytes;
}

class Worker {
 public:
  Worker(unsigned number, std::uint64_t seed, std::string_view noise)
      : prefix_(fmt::format("t{}", number)), noise_(noise), random_(seed * kThreads + number + 1) {}

  void step() {
    if (directories_.empty()) {
      make_directory(prefix_);
    }
    const std::size_t choice = files_.empty() ? 0 : below(10);
    if (choice < 3) {
      files_.size() < kMostFiles ? create_file() : remove_file();
    } else if (choice < 6) {
      const fs::path path = any_file();
      use_and_close(must(::open(path.c_str(), O_RDWR), "open", path), path);
    } else if (choice < 8) {
      rename_file();
    } else if (directories_.size() < kMostDirectories) {
      make_directory(directories_.front() / new_name());
    } else {
      remove_directory();
    }
  }

  void describe(Description& description) const {
    for (const fs::path& directory : directories_) {
      description.insert(describe_directory(directory));
    }
    for (const auto& [path, bytes] : files_) {
      description.insert(describe_file(path, bytes));
    }
  }

  void add_to(Totals& totals) const {
    totals.written_bytes += totals_.written_bytes;
    totals.read_bytes += totals_.read_bytes;
    totals.name_changes += totals_.name_changes;
  }

 private:
  std::size_t below(std::size_t limit) { return random_() % limit; }
  std::size_t any_size() { return 1 + below(below(6) == 0 ? kLargestTransfer : 9000); }

  /// No name is made twice, so a name tells which call a record of the mount's log is about.
  std::string new_name() { return fmt::format("{}-{}", prefix_, ++names_); }
  fs::path new_path() { return directories_[below(directories_.size())] / new_name(); }

  fs::path any_file() {
    return std::next(files_.begin(), static_cast<std::ptrdiff_t>(below(files_.size())))->first;
  }

  /// Counts the call, and returns whether it ran twice.
  bool change_name(int result, int error, std::string_view operation, const fs::path& path) {
    ++totals_.name_changes;
    return ran_twice(result, error, operation, path);
  }

  void create_file() {
    const fs::path path = new_path();
    int file = ::open(path.c_str(), O_RDWR | O_CREAT | (below(2) == 0 ? O_EXCL : 0), 0644);
    if (change_name(file, EEXIST, "create", path)) {
      file = must(::open(path.c_str(), O_RDWR), "open", path);
    }
    use_and_close(file, path);
  }

  /// Writes overlap each other and the truncations, so any that land out of order show.
  void use_and_close(int file, const fs::path& path) {
    std::string& model = files_[path];
    for (std::size_t left = 1 + below(8); left > 0; --left) {
      const std::size_t offset = below(std::min(model.size() + 100, kLargestOffset));
      const std::size_t choice = below(10);
      if (choice < 6) {
        write(file, path, offset, model);
      } else if (choice < 9) {
        read_back(file, path, offset, model);
      } else {
        must(::ftruncate(file, static_cast<off_t>(offset)), "truncate", path);
        model.resize(offset);
      }
    }
    must(::close(file), "close", path);
  }

  void write(int file, const fs::path& path, std::size_t offset, std::string& model) {
    const std::string_view bytes = noise_.substr(below(kLargestTransfer), any_size());
    const ssize_t size = ::pwrite(file, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (must(size, "write", path) != std::ssize(bytes)) {
      die("a write to " + path.string() + " was cut short");
    }
    model.resize(std::max(model.size(), offset + bytes.size()));
    model.replace(offset, bytes.size(), bytes);
    totals_.written_bytes += bytes.size();
  }

  void read_back(int file, const fs::path& path, std::size_t offset, std::string_view model) {
    const std::size_t size = any_size();
    ::posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
    const std::string_view expected = model.substr(std::min(offset, model.size()), size);
    if (read_range(file, path, offset, size) != expected) {
      die(fmt::format("{} bytes at {} of {} are not those written", size, offset, path.string()));
    }
    totals_.read_bytes += expected.size();
  }

  void rename_file() {
    const fs::path from = any_file();
    const fs::path to = below(4) == 0 ? any_file() : new_path();
    change_name(::rename(from.c_str(), to.c_str()), ENOENT, "rename", from);
    std::string bytes = std::move(files_.extract(from).mapped());
    files_[to] = std::move(bytes);
  }

  void remove_file() {
    const fs::path path = any_file();
    change_name(::unlink(path.c_str()), ENOENT, "remove", path);
    files_.erase(path);
  }

  void make_directory(const fs::path& path) {
    change_name(::mkdir(path.c_str(), 0755), EEXIST, "mkdir", path);
    directories_.push_back(path);
  }

  void remove_directory() {
    const fs::path directory = directories_.back();
    directories_.pop_back();
    std::erase_if(files_, [&](const auto& file) {
      const bool is_inside = file.first.parent_path() == directory;
      if (is_inside) {
        change_name(::unlink(file.first.c_str()), ENOENT, "remove", file.first);
      }
      return is_inside;
    });
    change_name(::rmdir(directory.c_str()), ENOENT, "rmdir", directory);
  }

  std::string prefix_;
  std::string_view noise_;
  std::mt19937 random_;
  std::uint64_t names_ = 0;
  Totals totals_;
  std::vector<fs::path> directories_;  ///< The first holds the others.
  std::map<fs::path, std::string> files_;
};

std::string make_noise() {
  std::string noise(2 * kLargestTransfer, '\0');
  std::ranges::generate(noise, [random = std::minstd_rand(std::random_device()())]() mutable {
    return static_cast<char>(random() >> 8);
  });
  return noise;
}

/// Takes the program's signals between rounds. They stay blocked, so none interrupts a call.
class Pace {
 public:
  explicit Pace(std::chrono::milliseconds rest)
      : rest_{.tv_sec = rest.count() / 1000, .tv_nsec = rest.count() % 1000 * 1'000'000} {
    ::sigemptyset(&signals_);
    ::sigaddset(&signals_, SIGTERM);
    ::sigaddset(&signals_, SIGUSR1);
    ::pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
  }

  /// Returns whether another round is wanted.
  bool rest() {
    timespec length = rest_;
    if (hurried_rounds_ > 0) {
      --hurried_rounds_;
      length = {};
    }
    const int signal = ::sigtimedwait(&signals_, nullptr, &length);
    if (signal == SIGUSR1) {
      hurried_rounds_ = kRoundsInAHurry;
    }
    return signal != SIGTERM;
  }

 private:
  timespec rest_;
  sigset_t signals_{};
  unsigned hurried_rounds_ = 0;
};

Description work_until_stopped(std::uint64_t seed, std::chrono::milliseconds rest) {
  Pace pace(rest);
  const std::string noise = make_noise();
  std::vector<Worker> workers;
  workers.reserve(kThreads);
  bool stopping = false;
  std::barrier round(kThreads, [&]() noexcept {
    announce(R"({"event":"round"})");
    stopping = !pace.rest();
  });
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (unsigned number = 0; number < kThreads; ++number) {
    threads.emplace_back([&, worker = &workers.emplace_back(number, seed, noise)] {
      while (!stopping) {
        for (unsigned step = 0; step < kStepsPerRound; ++step) {
          worker->step();
        }
        round.arrive_and_wait();
      }
    });
  }
  threads.clear();

  Description description;
  Totals totals;
  for (const Worker& worker : workers) {
    worker.describe(description);
    worker.add_to(totals);
  }
  announce(fmt::format(R"({{"event":"done","written_bytes":{},"read_bytes":{},"name_changes":{}}})",
                       totals.written_bytes, totals.read_bytes, totals.name_changes));
  return description;
}

Description describe_disk() {
  Description description;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(".")) {
    const fs::path path = entry.path().lexically_relative(".");
    if (entry.is_directory()) {
      description.insert(describe_directory(path));
      continue;
    }
    const int file = must(::open(path.c_str(), O_RDONLY), "open", path);
    description.insert(describe_file(path, read_range(file, path, 0, entry.file_size())));
    ::close(file);
  }
  return description;
}

}  // namespace

int main(int count, char** values) {
  const std::vector<std::string> arguments(values + 1, values + count);
  const bool paced = arguments.size() == 5;
  const bool runs = (arguments.size() == 3 || paced) && arguments[0] == "run";
  if (!runs && (arguments.size() != 2 || arguments[0] != "describe")) {
    die("usage: verified_workload run DIRECTORY MODEL [SEED REST_MS], or ... describe DIRECTORY");
  }
  const std::uint64_t seed = paced ? std::stoull(arguments[3]) : 0;
  const std::chrono::milliseconds rest(paced ? std::stol(arguments[4]) : 0);
  std::ofstream output(runs ? arguments[2] : "/dev/stdout");
  must(::chdir(arguments[1].c_str()), "chdir", arguments[1]);
  for (const std::string& line : runs ? work_until_stopped(seed, rest) : describe_disk()) {
    output << line << '\n';
  }
  return output.flush() ? 0 : 1;
}
