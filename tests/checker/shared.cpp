#include "shared.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <climits>

namespace checker {

std::string_view name_of(Promise promise) {
  static constexpr std::array<std::string_view, kPromiseCount> kNames = {"own-writes",
                                                                         "synced-stays",
                                                                         "open-sees-close",
                                                                         "lock-sees-holder",
                                                                         "lock-excludes",
                                                                         "close-frees-flock",
                                                                         "appends-land",
                                                                         "direct-sees-direct",
                                                                         "no-foreign-bytes",
                                                                         "name-opens",
                                                                         "name-is-current",
                                                                         "data-before-name",
                                                                         "unlinked-stays-open",
                                                                         "exclusive-create",
                                                                         "listing-is-whole",
                                                                         "failure-keeps-data",
                                                                         "no-eintr",
                                                                         "calls-succeed",
                                                                         "no-hang"};
  return kNames.at(promise);
}

void set_line(Line& line, std::string_view text) {
  line.at(text.copy(line.data(), line.size() - 1)) = '\0';
}

int64_t monotonic_microseconds() {
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::microseconds>(now).count();
}

uint32_t Counter::advance() {
  const uint32_t before = value_++;
  syscall(SYS_futex, &value_, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
  return before;
}

void Counter::await(uint32_t least) {
  for (uint32_t seen = value_; seen < least; seen = value_) {
    syscall(SYS_futex, &value_, FUTEX_WAIT, seen, nullptr, nullptr, 0);
  }
}

void History::add(std::string_view text) {
  Entry& entry = entries.at(added++ % entries.size());
  entry.time = monotonic_microseconds();
  set_line(entry.text, text);
}

uint8_t SharedFile::byte_at(size_t offset, uint8_t stamp) const {
  uint32_t mixed = (static_cast<uint32_t>(offset % period) + salt) * 0x9e3779b1U;
  mixed = (mixed ^ (mixed >> 15)) * 0x85ebca6bU;
  return static_cast<uint8_t>((mixed >> 29) << 5 | stamp);
}

}  // namespace checker
