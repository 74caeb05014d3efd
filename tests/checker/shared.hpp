// The memory that all of a phase's processes share: what each file must hold, and what was done.
#pragma once

#include <sys/types.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <string_view>

namespace checker {

enum Promise {
  kOwnWrites,
  kSyncedStays,
  kOpenSeesClose,
  kLockSeesHolder,
  kLockExcludes,
  kCloseFreesFlock,
  kAppendsLand,
  kDirectSeesDirect,
  kNoForeignBytes,
  kNameOpens,
  kNameIsCurrent,
  kDataBeforeName,
  kUnlinkedStaysOpen,
  kExclusiveCreate,
  kListingIsWhole,
  kFailureKeepsData,
  kNoEintr,
  kCallsSucceed,
  kNoHang,
  kPromiseCount
};

std::string_view name_of(Promise promise);

inline constexpr size_t kBlock = 4096;
inline constexpr size_t kCapacity = 64 * kBlock;
inline constexpr size_t kMaxFiles = 48;
inline constexpr size_t kMaxProcesses = 512;

using Line = std::array<char, 136>;

void set_line(Line& line, std::string_view text);
int64_t monotonic_microseconds();

// A counter that processes can sleep on.
class Counter {
 public:
  uint32_t value() const { return value_; }
  uint32_t advance();
  void await(uint32_t least);

 private:
  std::atomic<uint32_t> value_;
};

// The latest calls on a file. It has no lock, because a process may be killed while it adds an
// entry.
struct History {
  struct Entry {
    int64_t time;
    Line text;
  };
  void add(std::string_view text);

  std::atomic<uint32_t> added;
  std::array<Entry, 32> entries;
};

enum class FileKind {
  kResized,   // It starts empty, and may have holes.
  kFixed,     // It is written whole at the start, and keeps its size.
  kReplaced,  // The name passes from file to file.
  kAbsent,    // The name comes and goes.
};

struct SharedFile {
  // A byte's top three bits follow from its file and offset, so that any reader can tell a byte
  // that nobody wrote there. The other five are the stamp of its write, which is never zero.
  uint8_t byte_at(size_t offset, uint8_t stamp) const;
  uint8_t next_stamp() { return 1 + stamps++ % 31; }
  static uint8_t stamp_of(uint8_t byte) { return byte & 31; }

  Line name;
  FileKind kind;
  uint32_t salt;
  size_t period;  // The top bits repeat after this many bytes.
  int actors;

  std::atomic<size_t> size;
  std::array<uint8_t, kCapacity> bytes;
  std::atomic<uint32_t> stamps;

  std::atomic<uint32_t> tickets;
  Counter turns_ended;
  Counter arrivals;
  // For each lockable range, the number of shared holders, or -1 for an exclusive one.
  std::array<std::atomic<int>, 8> holders;
  std::atomic<int> winners;
  std::atomic<bool> is_replaced_on_server;
  std::atomic<uint32_t> version_begun;
  std::atomic<uint32_t> version_published;
  Counter opens;

  std::atomic<int64_t> last_progress;
  History history;
  History bystander_history;
};

// What the watchdog knows of a process.
struct Activity {
  std::atomic<int64_t> since;
  std::atomic<SharedFile*> file;
  std::atomic<bool> waits_for_others;
  Line text;
};

struct Shared {
  std::atomic<bool> failed;
  std::atomic<Promise> broken;  // kPromiseCount until the failure has been printed.
  std::array<std::atomic<uint64_t>, kPromiseCount> checks;
  std::array<Activity, kMaxProcesses> activities;
  size_t file_count;
  std::array<SharedFile, kMaxFiles> files;
};

}  // namespace checker
