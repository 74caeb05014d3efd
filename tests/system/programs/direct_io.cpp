// Many threads write and read files at once with O_DIRECT, and check every byte.
//
//   direct_io THREADS LENGTHS ACTION:DIRECTORY...
//
// LENGTHS is a list such as 0-8200,65537x20: a range, and one length twenty times. They are
// shuffled and dealt to the threads, each of which has a file in DIRECTORY, and makes one system
// call a length. Every ACTION has THREADS threads of its own, and all start together.
//
//   write, read   with O_DIRECT, for a mount
//   make, check   the same without it, for the server's own directory
//
// The files depend on THREADS and LENGTHS alone, so one machine can check what another wrote.

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <latch>
#include <memory>
#include <random>
#include <span>
#include <sstream>
#include <string>
#include <system_error>
#include <thread>
#include <vector>

namespace {

using Lengths = std::vector<std::size_t>;

constexpr std::size_t kPageSize = 4096;

[[noreturn]] void die(const std::string& why) {
  fmt::print(stderr, "direct_io: {}\n", why);
  std::_Exit(EXIT_FAILURE);
}

std::string last_error() { return std::generic_category().message(errno); }

/// Endless random bytes. The period is a prime, so that data in the wrong place never looks right.
class Noise {
 public:
  explicit Noise(std::size_t longest) : bytes_(kPeriod + longest) {
    std::minstd_rand
        random;  // NOLINT(cert-msc32-c,cert-msc51-cpp): every run needs the same bytes.
    for (std::size_t index = 0; index < bytes_.size(); ++index) {
      bytes_[index] = index < kPeriod ? static_cast<char>(random() >> 8) : bytes_[index - kPeriod];
    }
  }

  const char* at(std::size_t file, std::size_t offset) const {
    return &bytes_[((file << 40) + offset) % kPeriod];
  }

 private:
  static constexpr std::size_t kPeriod = 1'000'003;

  std::vector<char> bytes_;
};

struct Action {
  std::string directory;
  bool writes = false;
  bool direct = false;
};

Action parse_action(const std::string& text) {
  const std::string verb = text.substr(0, text.find(':'));
  if (verb == text || (verb != "write" && verb != "read" && verb != "make" && verb != "check")) {
    die(fmt::format("'{}' is not write:, read:, make: or check: and a directory", text));
  }
  return {.directory = text.substr(verb.size() + 1),
          .writes = verb == "write" || verb == "make",
          .direct = verb == "write" || verb == "read"};
}

Lengths parse_lengths(const std::string& text) {
  Lengths lengths;
  std::istringstream items(text);
  for (std::string item; std::getline(items, item, ',');) {
    std::size_t end = 0;
    const std::size_t first = std::stoul(item, &end);
    const std::size_t second = end < item.size() ? std::stoul(item.substr(end + 1)) : first;
    if (item[end] == 'x') {
      lengths.insert(lengths.end(), second, first);
      continue;
    }
    for (std::size_t length = first; length <= second; ++length) {
      lengths.push_back(length);
    }
  }
  return lengths;
}

std::vector<Lengths> deal(Lengths lengths, std::size_t threads) {
  std::ranges::shuffle(lengths, std::minstd_rand());  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  std::vector<Lengths> hands(threads);
  for (std::size_t index = 0; index < lengths.size(); ++index) {
    hands[index % threads].push_back(lengths[index]);
  }
  return hands;
}

void run_file(const Action& action, std::size_t file, const Lengths& lengths, const Noise& noise,
              std::latch& start) {
  const std::string path = fmt::format("{}/{}", action.directory, file);
  const int mode = action.writes ? O_WRONLY | O_CREAT | O_EXCL : O_RDONLY;
  const int descriptor = ::open(path.c_str(), mode | (action.direct ? O_DIRECT : 0), 0644);
  if (descriptor < 0) {
    die(fmt::format("cannot open {}: {}", path, last_error()));
  }
  // The kernel cuts a request by pages, so only an aligned buffer reaches the largest size whole.
  const std::size_t room = (std::ranges::max(lengths) / kPageSize + 1) * kPageSize;
  const std::unique_ptr<char, decltype(&std::free)> buffer(
      static_cast<char*>(std::aligned_alloc(kPageSize, room)), &std::free);
  start.arrive_and_wait();

  std::size_t offset = 0;
  for (const std::size_t length : lengths) {
    const char* expected = noise.at(file, offset);
    if (action.writes) {
      std::memcpy(buffer.get(), expected, length);
    }
    const ssize_t moved = action.writes ? ::write(descriptor, buffer.get(), length)
                                        : ::read(descriptor, buffer.get(), length);
    if (moved != static_cast<ssize_t>(length)) {
      die(fmt::format("{}: {} bytes at {}: {}", path, length, offset,
                      moved < 0 ? last_error() : fmt::format("only {} moved", moved)));
    }
    if (std::memcmp(buffer.get(), expected, length) != 0) {
      die(fmt::format("{}: the {} bytes at {} are wrong", path, length, offset));
    }
    offset += length;
  }
  if (!action.writes && ::read(descriptor, buffer.get(), 1) != 0) {
    die(fmt::format("{} does not end at {}", path, offset));
  }
  if (::close(descriptor) != 0) {
    die(fmt::format("cannot close {}: {}", path, last_error()));
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (arguments.size() < 3) {
    die("usage: direct_io THREADS LENGTHS ACTION:DIRECTORY...");
  }
  const std::size_t files = std::stoul(arguments[0]);
  const Lengths lengths = parse_lengths(arguments[1]);
  if (files == 0 || lengths.size() < files) {
    die("give at least one thread, and a length for each");
  }
  const std::vector<Lengths> hands = deal(lengths, files);
  const Noise noise(std::ranges::max(lengths));
  const std::span actions = std::span(arguments).subspan(2);

  std::latch start(static_cast<std::ptrdiff_t>(actions.size() * files));
  std::vector<std::jthread> threads;
  for (const std::string& text : actions) {
    const Action action = parse_action(text);
    if (action.writes && ::mkdir(action.directory.c_str(), 0755) != 0) {
      die(fmt::format("cannot make {}: {}", action.directory, last_error()));
    }
    for (std::size_t file = 0; file < files; ++file) {
      threads.emplace_back(
          [&, action, file] { run_file(action, file, hands[file], noise, start); });
    }
  }
} catch (const std::exception& error) {
  die(error.what());
}
