// What NFS promises to processes that share a file with one another and with a second client.
//
// A seed decides everything. --gtest_random_seed=N begins with seed N.

#include <fmt/core.h>

#include <vector>

#include "model_mount.hpp"

namespace rpcrdma::mount {
namespace {

constexpr std::uint64_t kSeeds = 100;
constexpr int kProcesses = 3;
constexpr int kRounds = 8;
const std::string kName = "file";
const std::size_t kLargest = 5 * kPage;

enum class Setting : std::uint8_t { usual, read_only, no_alias };

/// One file on one mount, and what every workload needs.
class Workload {
 public:
  Workload(std::uint64_t seed, Setting setting) : mount_(seed), random_(seed * 31 + 7) {
    kernel_.read_only = setting == Setting::read_only;
    kernel_.alias_is_reachable = setting != Setting::no_alias;
    kernel_.shows_system_calls = one_in(2);
    mount_.server.offered.checked_open = one_in(2);
    mount_.server.reads_omit_attributes = mount_.server.offered.checked_open;
    mount_.put(kName, "");
  }

 protected:
  std::uint64_t below(std::uint64_t limit) { return random_() % limit; }
  bool one_in(std::uint64_t count) { return below(count) == 0; }
  int access_mode() const { return kernel_.read_only ? O_RDONLY : O_RDWR; }

  /// The first failure of a run tells the most.
  bool expect(bool holds, const std::string& complaint) {
    if (!holds && !testing::Test::HasFailure()) {
      ADD_FAILURE() << complaint << mount_.device.history();
    }
    return holds;
  }

  template <typename Value>
  bool succeeded(const client::FileResult<Value>& outcome, const char* call) {
    return expect(static_cast<bool>(outcome),
                  fmt::format("{} fails with errno {}", call, error_of(outcome)));
  }

  /// Now and then for so long that attributes expire.
  Async<void> idle() {
    const Duration time = std::chrono::microseconds(below(one_in(40) ? 4'000'000 : 3000));
    client::Condition never(mount_.clock);
    co_await never.wait(nullptr, time);
  }

  Async<void> await_tick() {
    while (!mount_.has_ticked(kName)) {
      co_await mount_.device.preempt();
    }
  }

  AsyncResult<std::string> read_somehow(ModelFile file, std::uint64_t offset, std::size_t size) {
    return one_in(2) ? kernel_.read(file, offset, size) : kernel_.splice(file, offset, size);
  }

  void await_end() {
    const bool ended = mount_.clock.run_until([this] { return mount_.tasks.empty(); }, 10min);
    expect(ended, "deadlock");
  }

  ModelMount mount_;
  ModelKernel& kernel_ = mount_.kernel;
  std::mt19937_64 random_;
};

/// Processes and the other client take turns, each between an open and a close or under a lock. So
/// whoever has the turn must find exactly what the last one left. Bystanders use the file at will.
class Turns : Workload {
 public:
  using Workload::Workload;

  void run() {
    for (int process = 0; process < kProcesses; ++process) {
      const pid_t thread = kFirstThread + process;
      mount_.tasks.spawn(is_direct_ ? take_direct_turns(thread) : take_turns(thread));
    }
    mount_.tasks.spawn(other_client());
    for (auto count = static_cast<pid_t>(below(4)); count > 0; --count) {
      mount_.tasks.spawn(bystander(kFirstThread + 10 + count));
    }
    await_end();
  }

  /// The files stay open, so nothing but O_DIRECT tells the mount to ask the server.
  void run_directly() {
    is_direct_ = true;
    run();
  }

 private:
  Async<void> await_turn() {
    co_await idle();
    while (taken_) {
      co_await freed_.wait(nullptr);
    }
    taken_ = true;
  }

  void end_turn() {
    taken_ = false;
    freed_.notify_all();
  }

  std::uint64_t any_offset() { return one_in(3) ? below(4) * kPage : below(kLargest); }
  std::string any_data() {
    return pattern(one_in(3) ? kPage : 1 + below(one_in(2) ? 100 : 2 * kPage), random_());
  }

  void record_write(std::uint64_t offset, const std::string& data) {
    truth_.resize(std::max<std::size_t>(truth_.size(), offset + data.size()));
    truth_.replace(offset, data.size(), data);
  }

  void compare(const std::string& found, std::uint64_t offset, const std::string& source) {
    const std::string wanted = truth_.substr(offset);
    if (found != wanted) {
      const auto alike = std::ranges::mismatch(found, wanted).in1 - found.begin();
      expect(false, fmt::format("{} at {} has {} bytes for {}, and the first {} are right", source,
                                offset, found.size(), wanted.size(), alike));
    }
  }

  Async<void> verify(ModelFile file, const char* when) {
    const auto wrong_size = [&](const char* source, std::uint64_t size) {
      return fmt::format("{}, {} gives size {} for {}", when, source, size, truth_.size());
    };
    expect(file.inode->size == truth_.size(), wrong_size("i_size", file.inode->size));
    if (one_in(3)) {
      const auto size = co_await kernel_.fstat_size(file);
      if (succeeded(size, "fstat")) {
        expect(*size == truth_.size(), wrong_size("fstat", *size));
      }
    }
    const std::uint64_t offset = one_in(2) ? 0 : below(truth_.size() + 1);
    const auto data = co_await read_somehow(file, offset, truth_.size() + kPage);
    if (succeeded(data, "read")) {
      compare(*data, offset, fmt::format("{}, a read", when));
    }
  }

  Async<void> modify(ModelFile file) {
    std::uint64_t offset = any_offset();
    std::string data = any_data();
    const std::uint64_t choice = below(6);
    client::FileResult<void> done;
    if (choice == 0) {
      mount_.device.note(fmt::format("ftruncate to {}", offset));
      truth_.resize(offset);
      done = co_await kernel_.ftruncate(file, offset);
    } else if (choice == 1 && offset < truth_.size()) {
      data.resize(std::min<std::size_t>(data.size(), truth_.size() - offset));
      mount_.device.note(fmt::format("store {}+{}", offset, data.size()));
      record_write(offset, data);
      done = co_await kernel_.store(file, offset, data);
    } else {
      file.flags |= choice == 2 ? O_APPEND : choice == 3 ? O_DIRECT : 0;
      offset = choice == 2 ? truth_.size() : offset;
      mount_.device.note(fmt::format("write {}+{}, flags {:o}", offset, data.size(), file.flags));
      record_write(offset, data);
      done = co_await kernel_.write(file, offset, data);
    }
    succeeded(done, "a change");
  }

  Async<void> use(ModelFile file, const char* when) {
    mount_.device.note(fmt::format("process {} has its turn {}", file.thread % 100, when));
    co_await verify(file, when);
    for (std::uint64_t count = kernel_.read_only ? 0 : below(4); count > 0; --count) {
      co_await modify(file);
      if (one_in(2)) {
        co_await verify(file, "after its own change");
      }
    }
  }

  /// One that locks has opened the file earlier. Its last lock ends with the close.
  Async<void> take_turns(pid_t thread) {
    for (int round = 0; round < kRounds; ++round) {
      const std::uint64_t locks = one_in(2) ? 0 : 1 + below(2);
      if (locks == 0) {
        co_await await_turn();
      }
      const auto file = co_await kernel_.open(thread, kName, access_mode());
      if (!succeeded(file, "open")) {
        break;
      }
      if (locks == 0) {
        co_await use(*file, "after an open");
      }
      for (std::uint64_t left = locks; left > 0; --left) {
        co_await await_turn();
        const auto locked = co_await kernel_.lock(*file, kernel_.read_only ? F_RDLCK : F_WRLCK);
        succeeded(locked, "lock");
        co_await use(*file, "under a lock");
        if (left > 1) {
          const auto unlocked = co_await kernel_.lock(*file, F_UNLCK);
          succeeded(unlocked, "unlock");
          compare(mount_.server.file(kName).stable, 0, "after unlock, the server");
          end_turn();
        }
      }
      const auto closed = co_await kernel_.close(*file);
      succeeded(closed, "close");
      compare(mount_.server.file(kName).stable, 0, "after close, the server");
      end_turn();
    }
    --processes_left_;
  }

  Async<void> take_direct_turns(pid_t thread) {
    const auto file = co_await kernel_.open(thread, kName, access_mode() | O_DIRECT);
    for (int round = 0; round < 2 * kRounds && succeeded(file, "open"); ++round) {
      co_await await_turn();
      const auto data = co_await kernel_.read(*file, 0, truth_.size() + 1 + below(kPage));
      if (succeeded(data, "read")) {
        compare(*data, 0, "a direct read");
      }
      if (!kernel_.read_only && one_in(2)) {
        const std::uint64_t offset = any_offset();
        const std::string written = any_data();
        record_write(offset, written);
        const auto done = co_await kernel_.write(*file, offset, written);
        succeeded(done, "write");
      }
      end_turn();
    }
    if (file) {
      (void)co_await kernel_.close(*file);
    }
    --processes_left_;
  }

  Async<void> other_client() {
    while (processes_left_ > 0) {
      co_await await_turn();
      co_await await_tick();
      // Without the alias, nothing can make the kernel's size smaller before it is used.
      if (one_in(3)) {
        truth_.resize(std::max(any_offset(), kernel_.alias_is_reachable ? 0 : truth_.size()));
      }
      if (!one_in(4)) {
        const std::uint64_t offset = any_offset();
        record_write(offset, any_data());
      }
      FakeServer::File& file = mount_.server.file(kName);
      file.data = file.stable = truth_;
      mount_.server.touch(file);
      mount_.device.note(fmt::format("the other client leaves {} bytes", truth_.size()));
      end_turn();
    }
  }

  Async<void> bystander(pid_t thread) {
    while (processes_left_ > 0) {
      const auto file = co_await kernel_.open(thread, kName, one_in(2) ? O_RDONLY : access_mode());
      if (!succeeded(file, "open")) {
        break;
      }
      for (std::uint64_t count = below(8); count > 0; --count) {
        if (one_in(3)) {
          (void)co_await kernel_.stat_size(thread, kName, one_in(2));
        } else {
          const auto data = co_await read_somehow(*file, any_offset(), 2 * kPage);
          succeeded(data, "read");
        }
        co_await idle();
      }
      (void)co_await kernel_.close(*file);
    }
  }

  std::string truth_;
  bool is_direct_ = false;
  bool taken_ = false;
  client::Condition freed_{mount_.clock};
  int processes_left_ = kProcesses;
};

/// All write at once, each to slots of its own, and fill a slot with a number that only grows. A
/// reader must find at least what was closed before its open, and all that it wrote itself.
class Slots : Workload {
 public:
  using Workload::Workload;

  void run() {
    for (std::uint64_t offset = 0; offset < kLargest; offset = slots_.back().range.end) {
      const bool is_foreign = kernel_.read_only || one_in(3);
      slots_.push_back(
          {{offset, offset + (has_holes_ || one_in(4) ? 1 + below(12) : 1) * kPage / 8},
           is_foreign ? kOtherClient : static_cast<int>(below(kProcesses))});
    }
    for (int process = 0; process < kProcesses; ++process) {
      mount_.tasks.spawn(work(process));
    }
    mount_.tasks.spawn(other_client());
    await_end();
    const std::string& stored = mount_.server.file(kName).stable;
    for (const Slot& slot : slots_) {
      const std::uint64_t begin = std::min<std::uint64_t>(slot.range.begin, stored.size());
      check(slot, slot.begun, stored.substr(begin, slot.size()), "the server");
    }
  }

 private:
  static constexpr int kOtherClient = -1;
  static constexpr char kLastNumber = 127;

  struct Slot {
    std::size_t size() const { return range.end - range.begin; }

    nfs::ByteRange range;
    int owner = 0;
    char begun = 0;
    char written = 0;
    char closed = 0;
    bool may_be_a_hole = false;  ///< If not, a zero in it is a byte that nobody wrote.
  };

  /// The file grows by degrees, since a new size is what is hardest to get right.
  Slot* pick(int owner) {
    for (Slot& slot : slots_) {
      if (slot.owner == owner && slot.begun < kLastNumber &&
          (slot.begun == 0 || one_in(has_holes_ ? 2 : 8))) {
        return &slot;
      }
      if (!has_holes_ && slot.written == 0) {
        break;
      }
    }
    return nullptr;
  }

  /// Mostly one near the end of the file.
  const Slot& any_slot() {
    const auto unwritten = std::ranges::find(slots_, 0, &Slot::begun) - slots_.begin();
    const auto end = one_in(3) ? below(slots_.size() + 1) : static_cast<std::size_t>(unwritten);
    return slots_[end - std::min<std::size_t>(end, 1 + below(2))];
  }

  /// A page is written back whole, so it cannot be shared with another client.
  bool may_map(const Slot& slot) const {
    const nfs::ByteRange pages{slot.range.begin / kPage * kPage,
                               (slot.range.end + kPage - 1) / kPage * kPage};
    return slot.begun > 0 && std::ranges::none_of(slots_, [&](const Slot& other) {
             return other.owner == kOtherClient && other.range.overlaps(pages);
           });
  }

  void check(const Slot& slot, char least, const std::string& data, const std::string& reader) {
    const auto wrong = std::ranges::find_if(data, [&](char number) {
      return number < std::max<int>(least, has_holes_ || slot.may_be_a_hole ? 0 : 1) ||
             number > slot.begun;
    });
    expect(wrong == data.end() && (least == 0 || data.size() == slot.size()),
           fmt::format("{} finds {} of {} bytes at {}, which {} writes, and number {} for {} to {}",
                       reader, data.size(), slot.size(), slot.range.begin, slot.owner,
                       wrong != data.end() ? +*wrong : +least, +least, +slot.begun));
  }

  Async<void> fill(ModelFile file, Slot& slot) {
    const bool maps = may_map(slot) && one_in(3);
    const std::string data(slot.size(), ++slot.begun);
    // A write past the size that the kernel knows leaves zeroes in its pages, as on any client.
    for (Slot& other : slots_) {
      other.may_be_a_hole |= &other < &slot && other.range.end > file.inode->size;
    }
    mount_.device.note(fmt::format("process {} {} number {} at {}+{}", slot.owner,
                                   maps ? "stores" : "writes", +slot.begun, slot.range.begin,
                                   slot.size()));
    client::FileResult<void> done;
    if (maps) {
      done = co_await kernel_.store(file, slot.range.begin, data);
    } else {
      done = co_await kernel_.write(file, slot.range.begin, data);
    }
    succeeded(done, "write");
    slot.written = slot.begun;
  }

  Async<void> work(int process) {
    for (int round = 0; round < kRounds; ++round) {
      const std::vector<Slot> at_open = slots_;
      const int mode = one_in(4) ? O_RDONLY : access_mode();
      const auto file = co_await kernel_.open(kFirstThread + process, kName, mode);
      if (!succeeded(file, "open")) {
        break;
      }
      for (std::uint64_t count = below(8); count > 0; --count) {
        Slot* const own = mode == O_RDWR && one_in(2) ? pick(process) : nullptr;
        if (own != nullptr) {
          co_await fill(*file, *own);
        }
        const Slot& slot = own != nullptr && one_in(2) ? *own : any_slot();
        const Slot& then = at_open[static_cast<std::size_t>(&slot - slots_.data())];
        const auto data = co_await read_somehow(*file, slot.range.begin, slot.size());
        if (succeeded(data, "read")) {
          check(slot, slot.owner == process ? slot.begun : then.closed, *data,
                fmt::format("process {}", process));
        }
        if (one_in(4)) {
          (void)co_await kernel_.stat_size(file->thread, kName, true);
        }
        co_await idle();
      }
      const auto closed = co_await kernel_.close(*file);
      succeeded(closed, "close");
      for (Slot& slot : slots_) {
        slot.closed = slot.owner == process ? slot.begun : slot.closed;
      }
    }
    --processes_left_;
  }

  Async<void> other_client() {
    while (processes_left_ > 0) {
      for (std::uint64_t count = 1 + below(8); count > 0; --count) {
        co_await idle();
      }
      co_await await_tick();
      if (Slot* const slot = pick(kOtherClient)) {
        slot->closed = slot->written = ++slot->begun;
        mount_.change(kName, slot->range.begin, std::string(slot->size(), slot->begun));
        mount_.device.note(fmt::format("the other client writes number {} at {}+{}", +slot->begun,
                                       slot->range.begin, slot->size()));
      }
    }
  }

  const bool has_holes_ = one_in(2);  ///< Whether slots are first written in any order.
  std::vector<Slot> slots_;
  int processes_left_ = kProcesses;
};

template <typename Kind>
void run_seeds(Setting setting, void (Kind::*run)() = &Kind::run) {
  const auto first = static_cast<std::uint64_t>(GTEST_FLAG_GET(random_seed));
  for (std::uint64_t seed = first; seed < first + kSeeds && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    (Kind(seed, setting).*run)();
  }
}

TEST(Coherence, AnOpenOrALockFindsWhatTheLastUserLeft) { run_seeds<Turns>(Setting::usual); }
TEST(Coherence, TurnsOnAReadOnlyMount) { run_seeds<Turns>(Setting::read_only); }
TEST(Coherence, TurnsWithNoAlias) { run_seeds<Turns>(Setting::no_alias); }

TEST(Coherence, ADirectReadFindsWhatTheLastUserLeft) {
  run_seeds<Turns>(Setting::usual, &Turns::run_directly);
}
TEST(Coherence, DirectTurnsOnAReadOnlyMount) {
  run_seeds<Turns>(Setting::read_only, &Turns::run_directly);
}

TEST(Coherence, WritersAtOnceReadTheirOwnWritesAndAllThatWasClosed) {
  run_seeds<Slots>(Setting::usual);
}
TEST(Coherence, SlotsOnAReadOnlyMount) { run_seeds<Slots>(Setting::read_only); }
TEST(Coherence, SlotsWithNoAlias) { run_seeds<Slots>(Setting::no_alias); }

}  // namespace
}  // namespace rpcrdma::mount
