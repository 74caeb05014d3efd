#include "client/fuse/write_throttle.hpp"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <fstream>
#include <string>

#include "client/fuse/kernel/process_state.hpp"

namespace rpcrdma::mount {
namespace {

/// A process that two scans in a row find ending is stuck.
constexpr Duration kScanInterval = std::chrono::milliseconds(500);

}  // namespace

void WriteThrottle::add(std::size_t bytes) {
  bytes_ += bytes;
  update();
}

void WriteThrottle::remove(std::size_t bytes) {
  bytes_ -= bytes;
  update();
}

void WriteThrottle::set_limit(std::size_t bytes) {
  limit_ = bytes;
  update();
}

void WriteThrottle::note_drained() {
  if (std::exchange(draining_, false)) {
    update();
  }
}

void WriteThrottle::update() {
  const bool open = bytes_ < limit_ || draining_;
  if (std::exchange(open_, open) == open) {
    return;
  }
  if (open) {
    timer_.cancel();
    ending_.clear();
  } else {
    timer_.start(kScanInterval, [this] { scan_for_stuck(); });
  }
  on_change_();
}

void WriteThrottle::scan_for_stuck() {
  const Processes before = std::exchange(ending_, find_ending_());
  draining_ = std::ranges::any_of(ending_, [&](pid_t process) { return before.contains(process); });
  timer_.start(kScanInterval, [this] { scan_for_stuck(); });
  update();
}

WriteThrottle::Processes find_ending_processes() {
  WriteThrottle::Processes ending;
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc", error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    pid_t process = 0;
    if (std::from_chars(name.data(), name.data() + name.size(), process).ec != std::errc()) {
      continue;
    }
    std::string status;
    std::getline(std::ifstream(entry->path() / "status"), status, '\0');
    const bool is_over = status.find("\nState:\tZ") != std::string::npos &&
                         status.find("\nThreads:\t1\n") != std::string::npos;
    const ProcessState state = parse_process_state(status);
    if (!is_over && (state == ProcessState::killed || state == ProcessState::exiting)) {
      ending.insert(process);
    }
  }
  return ending;
}

}  // namespace rpcrdma::mount
