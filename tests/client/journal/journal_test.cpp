#include <sys/stat.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <random>
#include <set>

#include "../fakes/test_journal.hpp"
#include "client/journal/receipt.hpp"
#include "testing/helpers.hpp"

namespace rpcrdma::client {
namespace {

constexpr RecordKind kAnyKind = RecordKind::extent;

std::size_t resident_bytes(const UniqueFd& file) {
  struct stat status{};
  EXPECT_EQ(::fstat(file.get(), &status), 0);
  return static_cast<std::size_t>(status.st_blocks) * S_BLKSIZE;
}

TEST(Journal, ASuccessorFindsTheLatestOfWhatWasNotErased) {
  TestJournal first;
  std::array<Record, 3> records;
  for (Record& record : records) {
    first.journal.save(record, kAnyKind, std::string("old"));
  }
  records[0].set_word(7);
  first.journal.save(records[0], kAnyKind, std::string(5000, 'n'));
  records[1].erase();

  TestJournal next(first.snapshot());
  const std::vector<Record> found = next.journal.inherit(kAnyKind);
  ASSERT_EQ(found.size(), 2U);
  std::string text;
  found[0].read(text);
  EXPECT_EQ(text, std::string(5000, 'n'));
  EXPECT_EQ(found[0].word(), 7U);
  EXPECT_EQ(found[1].id(), records[2].id());
  EXPECT_GT(next.journal.next_serial(), found[1].id());
}

TEST(Journal, FieldsMayBeAddedAtTheEnd) {
  TestJournal kept;
  Record record;
  const Credentials user{1, 2, {3, 4}};
  kept.journal.save(record, kAnyKind, user, std::optional(5), std::set<std::string>{"a", "b"});
  Credentials read_user;
  std::optional<int> number;
  std::set<std::string> names;
  int added = 9;
  record.read(read_user, number, names, added);
  EXPECT_EQ(read_user, user);
  EXPECT_EQ(number, 5);
  EXPECT_EQ(names, (std::set<std::string>{"a", "b"}));
  EXPECT_EQ(added, 9);
}

TEST(Journal, InheritedDataIsNotAllocatedAgain) {
  TestJournal first;
  const std::array<std::size_t, 4> sizes{100, 20000, 300000, CellPool::kLargestCell};
  std::vector<Record> records(2 * sizes.size());
  for (std::size_t index = 0; index < sizes.size(); ++index) {
    const Buffer unrecorded = first.journal.allocate(sizes.at(index));
    first.journal.save_with(records[2 * index], kAnyKind, test::patterned(sizes.at(index), index));
    first.journal.save_with(records[2 * index + 1], kAnyKind,
                            records[2 * index].data().slice(10, 50));
  }
  TestJournal next(first.snapshot());
  std::vector<Record> found = next.journal.inherit(kAnyKind);
  ASSERT_EQ(found.size(), records.size());
  std::vector<Buffer> others;
  for (std::size_t index = 0; index < sizes.size(); ++index) {
    EXPECT_TRUE(
        std::ranges::equal(found[2 * index].data().bytes(), records[2 * index].data().bytes()));
    found[2 * index].erase();  // The slice alone must keep the cell.
    for (int count = 0; count < 3; ++count) {
      std::ranges::fill(others.emplace_back(next.journal.allocate(sizes.at(index))).bytes(),
                        std::byte{0});
    }
  }
  for (std::size_t index = 1; index < found.size(); index += 2) {
    EXPECT_TRUE(std::ranges::equal(found[index].data().bytes(), records[index].data().bytes()));
  }
}

/// Each record is a number, and a text whose length and letters follow from it.
std::string text_for(std::uint32_t number) {
  return std::string(number * 37 % 900, static_cast<char>('a' + number % 26));
}

[[noreturn]] void save_until_killed(int arena, int began) {
  FakeClock clock;
  Journal journal(clock, arena);
  std::vector<Record> records = journal.inherit(kAnyKind);
  records.resize(8);
  for (std::uint32_t number = 0;; ++number) {
    journal.save(records[number % records.size()], kAnyKind, number, text_for(number));
    if (number == records.size()) {
      ::close(began);
    }
  }
}

TEST(Journal, ASaveIsAtomicWhereverTheProcessIsKilled) {
  const UniqueFd arena = *create_arena();
  for (int round = 0; round < 40; ++round) {
    std::array<int, 2> ends{};
    ASSERT_EQ(::pipe(ends.data()), 0);
    const pid_t child = ::fork();
    if (child == 0) {
      save_until_killed(arena.get(), ends[1]);
    }
    const UniqueFd began(ends[0]);
    ::close(ends[1]);
    EXPECT_EQ(::read(began.get(), ends.data(), 1), 0);
    ::kill(child, SIGKILL);
    ::waitpid(child, nullptr, 0);

    TestJournal next(TestJournal::snapshot_of(arena));
    const std::vector<Record> found = next.journal.inherit(kAnyKind);
    ASSERT_EQ(found.size(), 8U);
    for (const Record& record : found) {
      std::uint32_t number = 0;
      std::string text;
      record.read(number, text);
      ASSERT_EQ(text, text_for(number));
    }
  }
}

TEST(Journal, AReceiptOutlivesItsProcessAndKeepsASuccess) {
  TestJournal first;
  Receipt receipt(first.journal, 42);
  receipt.choose(1000);
  receipt.note(Receipt::Outcome::done);
  TestJournal next(first.snapshot());
  const std::shared_ptr<Receipt> found = next.journal.inherit_receipt(42);
  found->note(Receipt::Outcome::in_doubt);
  EXPECT_EQ(found->outcome(), Receipt::Outcome::done);
  EXPECT_EQ(found->choice(), 1000U);
  EXPECT_EQ(next.journal.inherit_receipt(44)->outcome(), Receipt::Outcome::none);
}

std::size_t mapped_bytes_of_snapshots() {
  constexpr int kHex = 16;
  std::size_t bytes = 0;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find("memfd:snapshot") != std::string::npos) {
      bytes += std::stoull(line.substr(line.find('-') + 1), nullptr, kHex) -
               std::stoull(line, nullptr, kHex);
    }
  }
  return bytes;
}

/// Otherwise a limit on address space that the predecessor was within would stop every successor.
TEST(Arena, ASuccessorMapsOnlyTheRangesInUse) {
  TestJournal first;
  std::vector<Buffer> slots(4 * CellPool::kSlotsPerRange);
  std::ranges::generate(slots, [&] { return first.journal.allocate(CellPool::kLargestCell); });
  slots.back().data()[0] = std::byte{7};
  Record record;
  first.journal.save_with(record, kAnyKind, slots.back());
  slots.clear();
  first.clock.run_for(3 * Arena::kTrimPeriod);

  TestJournal next(first.snapshot());
  EXPECT_EQ(mapped_bytes_of_snapshots() / CellPool::kRangeSize,
            2U);  // The record's and the data's.
  const Record found = next.journal.inherit_one(kAnyKind);
  std::ranges::fill(next.journal.allocate(CellPool::kLargestCell).bytes(), std::byte{1});
  ASSERT_EQ(found.data().size(), CellPool::kLargestCell);
  EXPECT_EQ(found.data().data()[0], std::byte{7});
}

TEST(Arena, RefusesAnotherLayout) {
  const UniqueFd file = *create_arena();
  ArenaHeader header = *check_arena(file.get());
  ++header.layout;
  ASSERT_GT(::pwrite(file.get(), &header, sizeof header, 0), 0);
  EXPECT_FALSE(check_arena(file.get()));
}

TEST(Arena, BuffersInUseNeverOverlapAndOnlyTheFirstAreRegistered) {
  TestJournal kept;
  Arena& arena = *kept.journal.arena();
  std::mt19937 random(1);
  std::array<Buffer, 24> held;
  std::size_t most_in_place = 0;
  for (int round = 0; round < 2000; ++round) {
    held.at(random() % held.size()) =
        arena.allocate(1 + (random() % CellPool::kLargestCell >> random() % 3 * 4));
    std::ranges::sort(held, {}, &Buffer::data);
    std::size_t in_place = 0;
    for (std::size_t index = 0; index < held.size(); ++index) {
      const Buffer& each = held.at(index);
      ASSERT_TRUE(index == 0 ||
                  held.at(index - 1).data() + held.at(index - 1).size() <= each.data());
      const Buffer marked = arena.in_place(each, 2 * CellPool::kRangeSize);
      ASSERT_TRUE(marked.empty() || (marked.data() == each.data() && marked.size() == each.size()));
      in_place += marked.size();
    }
    most_in_place = std::max(most_in_place, in_place);
  }
  EXPECT_GT(most_in_place, CellPool::kRangeSize / 2);
  EXPECT_LE(most_in_place, 2 * CellPool::kRangeSize);
}

TEST(Arena, IdleMemoryGoesBackUnlessADeviceMayHoldIt) {
  TestJournal kept;
  Arena& arena = *kept.journal.arena();
  std::vector<Buffer> slots(3 * CellPool::kSlotsPerRange);
  std::ranges::generate(slots, [&] { return arena.allocate(CellPool::kLargestCell); });
  Buffer pinned = arena.in_place(slots.front(), CellPool::kRangeSize);
  pinned.data()[0] = std::byte{1};
  slots.clear();
  kept.clock.run_for(3 * Arena::kTrimPeriod);
  EXPECT_LT(resident_bytes(kept.file), 2 * CellPool::kRangeSize);
  std::ranges::fill(arena.allocate(CellPool::kLargestCell).bytes(), std::byte{2});
  EXPECT_EQ(pinned.data()[0], std::byte{1});
  pinned = {};
  kept.clock.run_for(3 * Arena::kTrimPeriod);
  EXPECT_LT(resident_bytes(kept.file), CellPool::kSlotSize);
}

}  // namespace
}  // namespace rpcrdma::client
