// The parts of the mount that need no kernel.

#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "../fakes/fake_mount.hpp"
#include "client/fuse/cache/partial_pages.hpp"
#include "client/fuse/cache/readahead.hpp"
#include "client/fuse/kernel/caller_memory.hpp"
#include "client/fuse/kernel/system_call.hpp"
#include "client/fuse/write_throttle.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::mount {
namespace {

using namespace std::chrono_literals;
using client::kBlock;

constexpr std::size_t kWindow = 128 << 10;

struct ReadaheadTest : testing::Test, client::Mount {
  ~ReadaheadTest() override {
    server.stalled.clear();
    tasks.spawn(background.join());
    EXPECT_TRUE(clock.run_until([this] { return tasks.empty(); }));
  }

  void open(std::string data) {
    server.add(server.top(), "file", {.mode = S_IFREG | 0644});
    server.file("file").data = std::move(data);
    file =
        *run(files.opener.open(me, **run(files.lookups.lookup(me, top, "file")), client::kMayRead));
  }

  /// Checks the data, and gives the number of READs that it cost.
  std::size_t read_window(std::uint64_t offset, std::size_t size = kWindow) {
    server.calls.clear();
    const auto data = run(ahead.read(nullptr, file, {offset, offset + size}));
    EXPECT_TRUE(client::text_of(*data) == server.file("file").data.substr(offset, size))
        << "wrong data at " << offset << ": " << data->size() << " bytes";
    clock.run_for(100ms);
    return static_cast<std::size_t>(server.calls["read"]);
  }

  BackgroundTasks background{clock};
  Readahead ahead{clock, server, files.reader, background};
  client::OpenFilePtr file;
};

TEST_F(ReadaheadTest, ReadingInOrderIsFetchedAheadAndNothingTwice) {
  open(client::pattern(4 * kWindow + 100));
  std::size_t calls = read_window(0) + read_window(kWindow);
  EXPECT_EQ(calls, 2 * kWindow / kBlock + Readahead::kMaxReadsAhead);
  for (std::uint64_t offset = 2 * kWindow; offset <= 4 * kWindow; offset += kWindow) {
    calls += read_window(offset);
  }
  EXPECT_EQ(calls, 4 * kWindow / kBlock + 1);
}

TEST_F(ReadaheadTest, ARandomReadIsNot) {
  open(client::pattern(8 * kWindow));
  for (const std::uint64_t window : {5U, 0U, 3U}) {
    EXPECT_EQ(read_window(window * kWindow), kWindow / kBlock);
  }
}

TEST_F(ReadaheadTest, WhatIsDiscardedOrOldIsFetchedAgain) {
  open(client::pattern(4 * kWindow));
  read_window(0, 2 * kWindow);
  server.file("file").data[2 * kWindow + 1] ^= 1;
  ahead.discard(file->inode->nodeid, {2 * kWindow + 1, 2 * kWindow + 2});
  read_window(2 * kWindow, kBlock);

  server.file("file").data[2 * kWindow + kBlock] ^= 1;
  clock.run_for(3s);
  read_window(2 * kWindow + kBlock, kBlock);
}

TEST_F(ReadaheadTest, ManyReadersStayWithinTheBound) {
  constexpr std::size_t kEach = Readahead::kMaxReadsAhead * kBlock;
  constexpr std::size_t kReaders = Readahead::kMaxBytes / kEach + 10;
  open(std::string(kReaders * kEach + 2 * kWindow, 'x'));
  server.stalled = "read";
  // From the end backwards, so that none finds what another has fetched.
  for (std::size_t reader = kReaders; reader-- > 0;) {
    begin(ahead.read(nullptr, file, {reader * kEach, reader * kEach + kWindow + kBlock}));
  }
  EXPECT_EQ(server.calls["read"], static_cast<int>(kReaders + Readahead::kMaxBytes / kBlock));
  server.errors["read"] = EIO;
}

std::span<const std::byte> as_bytes(const std::string& text) {
  return std::as_bytes(std::span(text));
}

/// A file's bytes, and for each page how many of its first were written in pieces.
struct ByteModel {
  void write(std::size_t offset, const std::string& data) {
    bytes.replace(offset, data.size(), data);
    for (std::size_t index = 0; index < known.size(); ++index) {
      const std::size_t begin = std::max(offset, index * page);
      const std::size_t end = std::min(offset + data.size(), (index + 1) * page);
      if (begin < end && begin % page <= known[index]) {
        known[index] = end - begin == page ? 0 : std::max(known[index], end - index * page);
      }
    }
  }

  std::size_t page;
  std::string bytes = std::string(6 * page, '\0');
  std::array<std::size_t, 6> known{};
};

TEST(PartialPages, AgreeWithAByteModel) {
  for (std::uint64_t seed = 0; seed < 20 && !HasFailure(); ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    std::mt19937_64 random(seed);
    PartialPages pages;
    const std::size_t page = pages.page_size();
    std::array<ByteModel, 2> models{{{page}, {page}}};
    for (int step = 0; step < 200; ++step) {
      const client::NodeId nodeid = random() % 2;
      const std::size_t offset = random() % 16 * page / 4 + random() % 3 / 2;
      const std::size_t size = (1 + random() % 6) * page / 4 - random() % 3 / 2;
      if (random() % 8 == 0) {
        pages.discard(nodeid, {offset, offset + size});
        for (std::size_t index = offset / page; index * page < offset + size; ++index) {
          models.at(nodeid).known.at(index) = 0;
        }
      } else {
        const std::string data = client::pattern(size, random());
        pages.write(nodeid, offset, as_bytes(data));
        models.at(nodeid).write(offset, data);
      }
      const client::NodeId other = random() % 2;
      const std::size_t start = random() % 6 * page;
      const std::size_t known = models.at(other).known.at(start / page);
      const auto found = pages.read(other, {start, start + known});
      ASSERT_EQ(found.has_value(), known > 0);
      ASSERT_TRUE(!found || std::ranges::equal(
                                *found, as_bytes(models.at(other).bytes).subspan(start, known)));
      ASSERT_FALSE(pages.read(other, {start, start + known + 1}));
    }
  }
}

TEST(PartialPages, TheOneWrittenLongestAgoGoesFirst) {
  PartialPages pages;
  const std::string byte = "x";
  for (client::NodeId nodeid = 0; nodeid < PartialPages::kMaxPages; ++nodeid) {
    pages.write(nodeid, 0, as_bytes(byte));
  }
  pages.write(0, 1, as_bytes(byte));
  pages.write(PartialPages::kMaxPages, 0, as_bytes(byte));
  EXPECT_TRUE(pages.read(0, {0, 2}));
  EXPECT_FALSE(pages.read(1, {0, 1}));
  EXPECT_TRUE(pages.read(2, {0, 1}));
}

struct Throttle : testing::Test {
  client::FakeClock clock;
  int changes = 0;
  WriteThrottle::Processes ending;
  WriteThrottle throttle{clock, [this] { ++changes; }, [this] { return ending; }};
};

TEST_F(Throttle, ClosesAtItsLimitAndTellsOfEachChange) {
  throttle.add(WriteThrottle::kLimit - 1);
  EXPECT_TRUE(throttle.is_open());
  throttle.add(1);
  EXPECT_FALSE(throttle.is_open());
  throttle.add(1);
  throttle.remove(2);
  EXPECT_TRUE(throttle.is_open());
  throttle.set_limit(1);
  EXPECT_FALSE(throttle.is_open());
  EXPECT_EQ(changes, 3);
}

TEST_F(Throttle, OpensUntilTheQueueIsDrainedForAProcessThatIsStuckEnding) {
  throttle.add(WriteThrottle::kLimit);
  for (pid_t passing = 1; passing < 5; ++passing) {
    ending = {passing};
    clock.run_for(500ms);
    EXPECT_FALSE(throttle.is_open());
  }
  clock.run_for(500ms);
  EXPECT_TRUE(throttle.is_open());
  throttle.add(1);
  EXPECT_TRUE(throttle.is_open());
  throttle.note_drained();
  EXPECT_FALSE(throttle.is_open());
}

/// As /proc/TID/syscall has it.
std::string blocked_in(long number, int third_argument = 0) {
  return fmt::format("{} 0x3 0x7ffc1000 {:#x} 0x0 0x0 0x0 0x7ffc12345678 0x7f0012345678\n", number,
                     third_argument);
}

SystemCall parse_system_call(std::string_view text) { return kind_of(parse_blocked_call(text)); }

TEST(MayAppend, IsFalseForAWriteToADescriptorThatDoesNotAppend) {
  const UniqueFd file(::memfd_create("file", MFD_CLOEXEC));
  const BlockedCall write{SYS_write, {static_cast<std::uint64_t>(file.get())}};
  EXPECT_FALSE(may_append(::gettid(), write));
  ASSERT_EQ(::fcntl(file.get(), F_SETFL, O_APPEND), 0);
  EXPECT_TRUE(may_append(::gettid(), write));
  EXPECT_FALSE(may_append(::gettid(), BlockedCall{SYS_read, write.arguments}));
  EXPECT_TRUE(may_append(::gettid(), std::nullopt));
}

TEST(WriterMemory, GivesTheBytesThatEachKindOfWriteHasForARange) {
  std::string first = "0123";
  std::string second = "456789";
  const std::array<iovec, 3> parts{{{first.data(), 4}, {nullptr, 0}, {second.data(), 6}}};
  const UniqueFd file(::memfd_create("file", MFD_CLOEXEC));
  ASSERT_EQ(::lseek(file.get(), 100, SEEK_SET), 100);
  const auto bytes = [&](long number, const void* address, std::uint64_t count,
                         std::uint64_t offset, nfs::ByteRange range, bool appends = false) {
    const BlockedCall call{number,
                           {static_cast<std::uint64_t>(file.get()),
                            reinterpret_cast<std::uintptr_t>(address), count, offset}};
    const auto found = read_written_from_memory({::gettid(), range, appends}, call);
    return std::string(reinterpret_cast<const char*>(found.data()), found.size());
  };
  EXPECT_EQ(bytes(SYS_write, second.data(), 6, 0, {102, 105}), "678");
  EXPECT_EQ(bytes(SYS_write, second.data(), 6, 0, {7, 9}, true), "45");
  EXPECT_EQ(bytes(SYS_pwrite64, second.data(), 6, 10, {11, 13}), "56");
  EXPECT_EQ(bytes(SYS_writev, parts.data(), 3, 0, {102, 107}), "23456");
  EXPECT_EQ(bytes(SYS_pwritev, parts.data(), 3, 10, {15, 20}), "56789");
  EXPECT_EQ(bytes(SYS_pwritev2, parts.data(), 3, UINT64_MAX, {100, 101}), "0");

  EXPECT_EQ(bytes(SYS_pwrite64, second.data(), 6, 10, {9, 13}), "");
  EXPECT_EQ(bytes(SYS_pwrite64, second.data(), 6, 10, {11, 17}), "");
  EXPECT_EQ(bytes(SYS_pwrite64, nullptr, 6, 10, {11, 13}), "");
  EXPECT_EQ(bytes(SYS_splice, second.data(), 6, 10, {11, 13}), "");
}

TEST(ParseSystemCall, GoesByTheNumberAndTheFlags) {
  EXPECT_EQ(parse_system_call(blocked_in(SYS_openat, O_CREAT)), SystemCall::create);
  EXPECT_EQ(parse_system_call(blocked_in(SYS_openat, O_RDWR)), SystemCall::open);
  EXPECT_EQ(parse_system_call(blocked_in(SYS_openat, O_CLOEXEC)), SystemCall::open_to_read);
  EXPECT_EQ(parse_system_call(blocked_in(SYS_openat, O_PATH)), SystemCall::open);
  EXPECT_EQ(parse_system_call(blocked_in(SYS_connect)), SystemCall::connect);
  EXPECT_EQ(parse_system_call(blocked_in(SYS_openat, O_CREAT | O_EXCL)), SystemCall::needs_server);
  EXPECT_EQ(parse_system_call(blocked_in(SYS_statx)), SystemCall::stat);
  EXPECT_EQ(parse_system_call(blocked_in(SYS_statx, AT_STATX_FORCE_SYNC)), SystemCall::forced_stat);
  EXPECT_EQ(parse_system_call(blocked_in(SYS_mkdirat)), SystemCall::needs_server);
  EXPECT_EQ(parse_system_call(blocked_in(SYS_ftruncate)), SystemCall::truncate);
  EXPECT_EQ(parse_system_call(blocked_in(SYS_pwrite64)), SystemCall::write);
  EXPECT_EQ(parse_system_call(blocked_in(SYS_io_uring_enter)), SystemCall::unknown);
}

TEST(ParseSystemCall, KnowsNothingOfThreadsThatAreNotInANativeCall) {
  for (const char* text : {"", "running\n", "-1 0x7ffc12345678 0x7f0012345678\n",
                           "5 0x1 0x2 0x3 0x0 0x0 0x0 0xffd01234 0xf7f01234\n",
                           "0 0x0 0x0 0x0 0x0 0x0 0x0 0x0 0x0\n"}) {
    EXPECT_EQ(parse_system_call(text), SystemCall::unknown) << text;
  }
}

/// A line that lacks a field is unknown, whatever else is wrong with it. Each is in a block of just
/// its size, so that a sanitizer sees any read past its end.
TEST(ParseSystemCall, SurvivesGarbage) {
  std::mt19937_64 random(1);
  constexpr std::string_view kAlphabet = "0123456789abcdefx -\n\xff";
  for (int round = 0; round < 20000; ++round) {
    std::string text = blocked_in(static_cast<long>(random() % 500));
    for (std::uint64_t edits = random() % 4; edits > 0; --edits) {
      const std::size_t place = random() % text.size();
      const std::size_t removed = random() % 3;
      const std::size_t added = random() % 20;
      text.replace(place, removed, added, kAlphabet[random() % kAlphabet.size()]);
    }
    text.resize(std::min<std::size_t>(text.size(), random() % 120));
    const std::vector<char> exact(text.begin(), text.end());
    const SystemCall call = parse_system_call({exact.data(), exact.size()});
    ASSERT_TRUE(std::ranges::count(text, 'x') >= 8 || call == SystemCall::unknown) << text;
  }
}

TEST(BackwardReads, ADescentIsHelpedAndScatteredOrForwardReadsAreNot) {
  constexpr std::uint64_t kMiB = 1 << 20;
  constexpr std::uint64_t kStep = 64 << 10;
  BackwardReads reads;
  for (std::uint64_t step = 0; step < 100; ++step) {
    EXPECT_FALSE(reads.note({step * kStep, (step + 1) * kStep}));
  }
  for (std::uint64_t step = 0; step < 100; ++step) {
    const std::uint64_t begin = step * 37 % 100 * kMiB;
    EXPECT_FALSE(reads.note({begin, begin + kStep}));
  }
  std::optional<nfs::ByteRange> first;
  for (std::uint64_t end = 200 * kMiB; !first && end > 199 * kMiB; end -= kStep) {
    first = reads.note({end - kStep, end});
  }
  ASSERT_TRUE(first && first->begin <= 199 * kMiB && first->end >= 200 * kMiB);
  EXPECT_FALSE(reads.note({first->begin, first->begin + kStep}));
  const auto second = reads.note({first->end + kMiB, first->end + kMiB + kStep});
  ASSERT_TRUE(second);
  EXPECT_EQ(second->begin, first->end);
}

}  // namespace
}  // namespace rpcrdma::mount
