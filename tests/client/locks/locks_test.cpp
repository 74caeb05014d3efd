#include "../fakes/fake_mount.hpp"

namespace rpcrdma::client {
namespace {

constexpr LockOwner kOtherNode = 1'000'000;
constexpr RangeLock kWholeFile;
constexpr RangeLock kWholeFileShared{.kind = LockKind::shared};

struct CountingPages : PageCache {
  Async<void> write_back(Interruption* /*interruption*/, Inode& /*inode*/, InodeLock /*lock*/,
                         pid_t /*user*/) override {
    ++write_backs;
    co_return;
  }
  Async<void> revalidate(Inode& inode, pid_t /*user*/) override {
    size_told = inode.attributes().size;
    co_return;
  }
  void invalidate(Inode& /*inode*/) override { ++invalidations; }

  int write_backs = 0;
  int invalidations = 0;
  std::uint64_t size_told = 0;
};

struct LockTest : testing::Test, CountingPages, Mount {
  LockTest() {
    server.offered.locks = true;
    files.context.pages = &*this;
  }

  ~LockTest() override {
    if (file) {
      close(std::move(file));
    }
  }

  OpenFilePtr reopen(Rights rights = kMayRead | kMayWrite) {
    return *run(files.opener.open(me, *file->inode, rights));
  }
  int take(LocalLockOwner locker, RangeLock lock = kWholeFile) {
    return error_of(
        run(locks.lock(nullptr, file, {.locker = locker, .process = 77, .lock = lock})));
  }
  auto begin_waiting(LocalLockOwner locker, Interruption* interruption = nullptr) {
    return begin(locks.lock(interruption, file, {.locker = locker, .wait = true}));
  }
  int unlock(LocalLockOwner locker, LockRange range = {}) {
    return error_of(run(locks.unlock(nullptr, locker, range)));
  }

  OpenFilePtr file = create("f");
  FakeServer::File& stored = server.file("f");
  FileLocks& locks = files.locks.of(*file->inode);
};

TEST_F(LockTest, NothingCachedBeforeALockIsBelievedAfterIt) {
  stored.stable = stored.data = "from another node";
  ASSERT_TRUE(file->inode->cache.fresh());
  EXPECT_EQ(take(1), 0);
  EXPECT_EQ(size_told, stored.data.size());
}

TEST_F(LockTest, AnotherLockMeanwhileDoesNotSpoilTheAttributes) {
  file->inode->cache.expire();
  stored.stable = stored.data = "grown";
  const auto refreshed = begin(files.attributes.revalidate(me, *file->inode));
  file->inode->cache.expire();
  EXPECT_TRUE(finish(refreshed));
  EXPECT_EQ(file->inode->attributes().size, 5U);
  EXPECT_FALSE(file->inode->cache.fresh());
}

TEST_F(LockTest, AFileThatInheritsALockersNumberKeepsItsOwnLocks) {
  const OpenFilePtr earlier = reopen();
  ASSERT_TRUE(run(locks.lock(nullptr, earlier, {.locker = 1})));
  const RangeLock later{{10, 19}};
  ASSERT_EQ(take(1, later), 0);
  close(earlier);
  ASSERT_EQ(stored.locks.size(), 1U);
  EXPECT_EQ(stored.locks.begin()->second.all(), std::vector<RangeLock>{later});
  close(std::move(file));
  EXPECT_TRUE(stored.locks.empty() && server.opens.empty());
}

TEST_F(LockTest, DataIsStableBeforeItsLockGoesInAnyWay) {
  const std::array<std::function<void()>, 4> ways{
      [&] { EXPECT_EQ(unlock(1), 0); }, [&] { EXPECT_TRUE(run(locks.release(nullptr, 1))); },
      [&] { EXPECT_EQ(take(1, kWholeFileShared), 0); },
      [&] {
        files.opener.release(std::move(file));
        clock.run_until([&] { return stored.locks.empty(); });
      }};
  std::uint64_t seed = 0;
  for (const auto& let_go : ways) {
    ASSERT_EQ(take(1), 0);
    const std::string text = pattern(2 * kBlock + 1, ++seed);
    write(*file, 0, text);
    const int before = write_backs;
    let_go();
    EXPECT_EQ(stored.stable, text) << seed;
    // Every second way follows a close, at which the kernel writes pages back by itself.
    EXPECT_EQ(write_backs > before, seed % 2 == 1) << "a mapping may have been changed";
  }
}

TEST_F(LockTest, LockersOnOneMountWaitForEachOtherWithNoCall) {
  ASSERT_EQ(take(1), 0);
  EXPECT_EQ(take(2, kWholeFileShared), EAGAIN);
  const auto waiter = begin_waiting(2);
  clock.run_for(1min);
  EXPECT_FALSE(waiter->has_value());
  EXPECT_EQ(server.calls["lock"], 1);
  EXPECT_EQ(unlock(1), 0);
  EXPECT_TRUE(finish(waiter));
}

TEST_F(LockTest, AWaiterGetsTheLockWithoutANotice) {
  stored.locks[kOtherNode].add(kWholeFile);
  EXPECT_EQ(take(1), EAGAIN);
  const auto waiter = begin_waiting(1);
  clock.run_for(1min);
  EXPECT_LT(server.calls["lock"], 40);
  stored.locks.clear();
  clock.run_for(FileLocks::kLastPoll + 100ms);
  EXPECT_TRUE(waiter->has_value() && **waiter);
}

TEST_F(LockTest, AnInterruptedRequestLeavesJustWhatWasHeld) {
  const RangeLock held{{10, 19}, LockKind::shared};
  ASSERT_EQ(take(1, held), 0);
  server.stalled = "lock";
  Interruption signal;
  const auto waiter = begin_waiting(1, &signal);
  clock.run_for(1s);
  signal.request();
  EXPECT_EQ(error_of(finish(waiter)), EINTR);
  server.stalled.clear();
  clock.run_for(1s);
  ASSERT_EQ(stored.locks.size(), 1U);
  EXPECT_EQ(stored.locks.begin()->second.all(), std::vector<RangeLock>{held});
}

TEST_F(LockTest, AHandledSignalEndsTheWaitForAHolderAndNotATry) {
  Interruption signal;
  const auto wait_as = [&](LocalLockOwner locker) {
    return begin(locks.lock(nullptr, file, {.locker = locker, .wait = true, .signal = &signal}));
  };
  server.stalled = "lock";
  const auto first = wait_as(1);
  clock.run_for(1s);
  signal.request();
  clock.run_for(1s);
  server.stalled.clear();
  EXPECT_TRUE(finish(first));
  EXPECT_EQ(error_of(finish(wait_as(2))), EINTR) << "held on this mount";
  ASSERT_EQ(unlock(1), 0);
  stored.locks[kOtherNode].add(kWholeFile);
  EXPECT_EQ(error_of(finish(wait_as(2))), EINTR) << "held by another node";
}

TEST_F(LockTest, ALockThatTimedOutIsNotLeftAtTheServer) {
  server.timeout = 1s;
  server.stalled = "lock";
  EXPECT_EQ(take(1), ETIMEDOUT);
  server.stalled = "unlock";
  clock.run_for(200ms);
  ASSERT_FALSE(stored.locks.empty());
  server.stalled.clear();
  clock.run_for(1s);
  EXPECT_TRUE(stored.locks.empty());
}

TEST_F(LockTest, AKilledHoldersLockStillGoes) {
  ASSERT_EQ(take(1), 0);
  write(*file, 0, "last words");
  Interruption killed;
  killed.request();
  EXPECT_EQ(error_of(run(locks.release(&killed, 1))), EINTR);
  EXPECT_EQ(take(2), 0) << "a lock that is leaving is waited for";
  EXPECT_EQ(stored.stable, "last words");
}

TEST_F(LockTest, ALateReleaseSparesTheSameProcesssNextLock) {
  const OpenFilePtr first = reopen();
  ASSERT_TRUE(run(locks.lock(nullptr, first, {.locker = 1})));
  ASSERT_TRUE(run(locks.release(nullptr, 1)));
  ASSERT_EQ(take(1), 0);
  close(first);
  EXPECT_EQ(stored.locks.size(), 1U);
}

TEST_F(LockTest, TwoWhoConvertAtOnceDoNotWaitForEver) {
  ASSERT_EQ(take(1, kWholeFileShared), 0);
  ASSERT_EQ(take(2, kWholeFileShared), 0);
  const auto one =
      begin(locks.lock(nullptr, file, {.locker = 1, .wait = true, .unlocks_before_waiting = true}));
  const auto two =
      begin(locks.lock(nullptr, file, {.locker = 2, .wait = true, .unlocks_before_waiting = true}));
  clock.run_for(1min);
  ASSERT_NE(one->has_value(), two->has_value());
  EXPECT_EQ(unlock(one->has_value() ? 1 : 2), 0);
  EXPECT_TRUE(finish(one) && finish(two));
}

TEST_F(LockTest, AReadOnlyOpenBorrowsTheRightToLockAlone) {
  const OpenFilePtr reader = reopen(kMayRead);
  server.errors["open"] = EACCES;
  EXPECT_EQ(error_of(run(locks.lock(nullptr, reader, {.locker = 1}))), EBADF);
  server.errors.clear();
  EXPECT_TRUE(run(locks.lock(nullptr, reader, {.locker = 1})));
  close(reader);
  EXPECT_TRUE(stored.locks.empty());
  EXPECT_EQ(server.opens.size(), 1U);
}

TEST_F(LockTest, ATestNamesTheProcessOnlyIfItIsOnThisMount) {
  const RangeLock ours{{0, 9}};
  const RangeLock theirs{{10, 19}};
  ASSERT_EQ(take(1, ours), 0);
  stored.locks[kOtherNode].add(theirs);
  EXPECT_FALSE(*run(locks.test(nullptr, *file, 1, ours)));
  EXPECT_EQ((*run(locks.test(nullptr, *file, 2, ours)))->process, 77);
  const LockConflict remote = **run(locks.test(nullptr, *file, 1, kWholeFile));
  EXPECT_EQ(remote.lock, theirs);
  EXPECT_EQ(remote.process, 0);
}

TEST_F(LockTest, ALostLockStopsEveryWriteUntilItsHolderLetsGo) {
  ASSERT_EQ(take(1), 0);
  server.revoke_locks("f");
  EXPECT_EQ(invalidations, 1);
  EXPECT_EQ(log->records("lock_lost").size(), 1U);
  EXPECT_EQ(error_of(run(writing(*file, 0, "late"))), EIO);
  EXPECT_EQ(error_of(run(files.reader.read(nullptr, *file, 0, 1))), EIO);
  EXPECT_EQ(sync(*file), EIO);

  const OpenFilePtr childs = reopen();
  EXPECT_EQ(error_of(run(writing(*childs, 0, "late"))), EIO);
  EXPECT_EQ(error_of(run(files.attribute_writer.set_attributes(me, *file->inode, {.size = 1}))),
            EIO);
  EXPECT_EQ(unlock(1), EIO);
  EXPECT_EQ(take(1), EIO);
  EXPECT_EQ(stored.data, "");

  EXPECT_TRUE(run(locks.lock(nullptr, childs, {.locker = 1})));
  write(*childs, 0, "anew");
  EXPECT_EQ(sync(*childs), 0);
  close(childs);
}

}  // namespace
}  // namespace rpcrdma::client
