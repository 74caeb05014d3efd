// What cached data and attributes are worth when replies overtake each other, and when writes and
// closes come at awkward moments.

#include "../fakes/fake_mount.hpp"
#include "support/closing_mark.hpp"

namespace rpcrdma::client {
namespace {

using CoherenceLevel = DataValidity::CoherenceLevel;

struct DataValidityTest : testing::Test, Mount {
  /// The file as the server describes it, `microseconds` into a second of long ago.
  static Attributes at(std::uint64_t change_attr, long microseconds, std::uint64_t size = 8192) {
    return {.mode = S_IFREG,
            .size = size,
            .changed = {1, microseconds * 1000},
            .change_attr = change_attr};
  }

  void own_change(std::optional<std::uint64_t> before, Attributes after) {
    after.wcc_before = before;
    data.end_change(after);
    cache.wrote(after, context.next_time(), 0);
  }

  Context context{clock, server, {}, nullptr, [this] { return time_of_day; }};
  AttributeCache cache{context, at(1, 1)};
  DataValidity data{cache};
};

TEST_F(DataValidityTest, OwnWritesKeepTheDataInWhateverOrderTheirRepliesCome) {
  data.written({0, 8192}, 4096);
  data.begin_change();
  data.begin_change();
  own_change(2, at(3, 3));
  EXPECT_FALSE(data.stale_range(CoherenceLevel::relaxed));
  EXPECT_EQ(data.stale_range(CoherenceLevel::close_to_open), ByteRange());
  data.end_change(Attributes{.change_attr = 2, .wcc_before = 1});
  EXPECT_FALSE(data.stale_range(CoherenceLevel::close_to_open));
  EXPECT_EQ(data.stale_range(CoherenceLevel::lock), ByteRange());
}

TEST_F(DataValidityTest, AnotherClientsChangeBeforeOursIsNotTakenForOurs) {
  data.written({0, 8192}, 4096);
  data.begin_change();
  own_change(2, at(3, 3));
  EXPECT_EQ(data.stale_range(CoherenceLevel::relaxed), ByteRange());
}

TEST_F(DataValidityTest, AReplyWithoutWccDataProvesNothing) {
  data.written({0, 8192}, 4096);
  data.begin_change();
  own_change(std::nullopt, at(2, 2));
  EXPECT_FALSE(data.stale_range(CoherenceLevel::relaxed));
  EXPECT_EQ(data.stale_range(CoherenceLevel::close_to_open), ByteRange());
}

TEST_F(DataValidityTest, ACoarseClockProvesNothing) {
  data.written({0, 8192}, 4096);
  data.begin_change();
  own_change(1, at(2, 4001));
  EXPECT_EQ(data.stale_range(CoherenceLevel::close_to_open), ByteRange());
}

TEST_F(DataValidityTest, WhatWasFetchedBeforeAWriteOfOursIsFetchedAgain) {
  data.fetched({0, 8192});
  EXPECT_FALSE(data.stale_range(CoherenceLevel::lock));
  data.written({100, 8192}, 4096);
  data.begin_change();
  own_change(1, at(2, 2));
  const ByteRange first_page{0, 4096};
  ASSERT_EQ(data.stale_range(CoherenceLevel::close_to_open), first_page);
  data.dropped(first_page);
  EXPECT_FALSE(data.stale_range(CoherenceLevel::close_to_open));
}

TEST_F(DataValidityTest, DataIsNotKeptIfTheNextChangeCouldShareItsVersion) {
  time_of_day = WallTime(1s + 5ms);
  data.fetched({0, 8192});
  EXPECT_TRUE(data.stale_range(CoherenceLevel::close_to_open));
  data.dropped({});

  time_of_day = WallTime(24h);  // The clocks disagree, but the change was seen to happen.
  cache.observe(at(2, 4001), context.next_time());
  data.fetched({0, 8192});
  EXPECT_TRUE(data.stale_range(CoherenceLevel::close_to_open));
  data.dropped({});

  clock.run_for(11ms);
  data.fetched({0, 8192});
  EXPECT_FALSE(data.stale_range(CoherenceLevel::lock));
}

TEST_F(DataValidityTest, ALateReplyToAChangeOfOursDoesNotUndoANewerSize) {
  const LogicalTime asked = context.next_time();
  cache.observe(at(5, 5, 100), context.next_time());
  cache.changed(at(2, 2), asked);
  cache.wrote(at(3, 3), asked, 8192);
  EXPECT_EQ(cache.get().size, 100U);
}

TEST_F(DataValidityTest, TwoSizesWithOneChangeAttributeConfirmNothing) {
  const LogicalTime asked = context.next_time();
  cache.observe(at(1, 1), asked - 1);
  cache.observe(at(1, 1, 100), asked);
  EXPECT_FALSE(cache.confirmed_since(asked) || cache.fresh());
}

struct VisibilityTest : testing::Test, Mount {
  ~VisibilityTest() override {
    server.stalled = "";
    if (file) {
      close(std::move(file));
    }
  }

  OpenFilePtr file = create("f");
  InodePtr inode = file->inode;
};

TEST_F(VisibilityTest, AWriteThatWaitsForAFlushOrForRoomIsSeenByReads) {
  server.stalled = "write";
  write(*file, 0, "old");
  const auto flush = begin(fsync_file(nullptr, *file));
  const auto behind_the_flush = begin(writing(*file, 0, pattern(kBudget)));
  const auto without_room = begin(writing(*file, 0, "new"));
  EXPECT_EQ(read(*file, 0, 5), "new" + pattern(kBudget).substr(3, 2));
  EXPECT_FALSE(*behind_the_flush || *without_room);

  server.stalled = "";
  EXPECT_TRUE(finish(flush) && finish(behind_the_flush) && finish(without_room));
}

TEST_F(VisibilityTest, AReadSeesAWriteThatCameWhileItWasAtTheServer) {
  server.file("f").stable = server.file("f").data = "old";
  const auto reading = begin(files.reader.read(nullptr, *file, 0, 10));
  server.stalled = "write";
  write(*file, 1, "newer");
  EXPECT_EQ(text_of(*finish(reading)), "onewer");
}

TEST_F(VisibilityTest, QueuedDataLeavesWithinTenMilliseconds) {
  write(*file, 0, "x");
  EXPECT_TRUE(clock.run_until([&] { return server.calls["write"] > 0; }, 10ms));
}

TEST_F(VisibilityTest, AnOpenThatMeetsAnUnlinkEitherFailsOrStaysUsable) {
  write(*file, 0, "kept");
  close(std::move(file));
  const auto opening = begin(files.opener.open(me, *inode, kMayRead));
  EXPECT_TRUE(run(files.remover.unlink(me, top, "f")));
  file = *finish(opening);
  EXPECT_EQ(read(*file, 0, 10), "kept");

  OpenFilePtr other = create("g");
  const InodePtr removed = other->inode;
  close(std::move(other));
  server.stalled = "remove";
  const int removes = server.calls["remove"];
  begin(files.remover.unlink(me, top, "g"));
  clock.run_until([&] { return server.calls["remove"] > removes; });
  const auto late = begin(files.opener.open(me, *removed, kMayRead));
  clock.run_for(1s);
  EXPECT_FALSE(*late);
  server.errors["access"] = ESTALE;
  server.stalled = "";
  EXPECT_EQ(error_of(finish(late)), ESTALE);
}

struct ClosingLockTest : VisibilityTest {
  static constexpr LockOwner kOtherNode = 1'000'000;

  ClosingLockTest() { server.offered.locks = true; }

  auto begin_trying() { return begin(locks.lock(nullptr, file, {.locker = 1})); }

  FileLocks& locks = files.locks.of(*inode);
  std::map<LockOwner, LockSet>& held = server.file("f").locks;
};

TEST_F(ClosingLockTest, ACloseMarksTheLockUntilItTurnsOutNotToBeTheLast) {
  ASSERT_TRUE(finish(begin_trying()));
  EXPECT_TRUE(run(locks.announce_close(nullptr, *file)));
  EXPECT_EQ(held.begin()->second.all().front().range.last, kClosingMark - 1);
  clock.run_for(2s);
  EXPECT_EQ(held.begin()->second.all(), std::vector<RangeLock>{RangeLock()});
}

TEST_F(ClosingLockTest, OnlyAMarkedLockIsWaitedForAndNotForLong) {
  held[kOtherNode].add({});
  EXPECT_EQ(error_of(finish(begin_trying())), EAGAIN);
  EXPECT_EQ(server.calls["lock"], 1);

  held[kOtherNode].remove({kClosingMark});
  EXPECT_EQ(error_of(finish(begin_trying())), EAGAIN);

  const auto trying = begin_trying();
  clock.run_for(500ms);
  held.erase(kOtherNode);
  EXPECT_TRUE(finish(trying));
}

TEST_F(ClosingLockTest, ASlowServerMakesTheMarkLastLonger) {
  ASSERT_TRUE(finish(begin_trying()));
  server.stalled = "unlock";
  const auto closing = begin(locks.announce_close(nullptr, *file));
  clock.run_for(1s);
  server.stalled = "";
  EXPECT_TRUE(finish(closing));
  clock.run_for(5s);
  EXPECT_EQ(held.begin()->second.all().front().range.last, kClosingMark - 1);
  clock.run_for(30s);
  EXPECT_EQ(held.begin()->second.all(), std::vector<RangeLock>{RangeLock()});
}

TEST_F(ClosingLockTest, ASlowServerMakesAContenderWaitLonger) {
  held[kOtherNode].add({});
  held[kOtherNode].remove({kClosingMark});
  const auto trying = begin_trying();
  clock.run_until([&] { return server.calls["lock"] > 1; });
  server.stalled = "all";
  clock.run_for(5s);
  server.stalled = "";
  clock.run_for(200ms);
  held.erase(kOtherNode);
  EXPECT_TRUE(finish(trying));
}

}  // namespace
}  // namespace rpcrdma::client
