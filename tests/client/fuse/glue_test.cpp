// Single cases of the mount's handlers, above all what each costs in calls to the server.

#include "model_mount.hpp"

namespace rpcrdma::mount {
namespace {

using Calls = std::map<std::string, int>;

constexpr pid_t kThread = kFirstThread;
constexpr std::uint64_t kHasSyncfs = std::uint64_t{1} << 44;

struct Glue : testing::Test, ModelMount {
  ModelFile open(int flags) { return *run(kernel.open(kThread, "file", flags)); }
  int pwrite(const ModelFile& file, std::uint64_t offset, const std::string& data) {
    return error_of(run(kernel.write(file, offset, data)));
  }
  std::string contents(const ModelFile& file) { return *run(kernel.read(file, 0, 16 * kPage)); }
  void close(const ModelFile& file) { EXPECT_TRUE(run(kernel.close(file))); }
  std::uint64_t size(bool forced) { return *run(kernel.stat_size(kThread, "file", forced)); }

  /// The kernel believes in 10 bytes, and the other client has added to them.
  void fail_a_direct_write(const ModelFile& file) {
    clock.run_for(100ms);
    change("file", 10, "theirs");
    server.errors["write"] = ENOSPC;
    EXPECT_EQ(pwrite(file, kPage, pattern(kPage)), ENOSPC);
    server.errors.clear();
  }
};

TEST_F(Glue, OwnWholePagesAreReadBackFromTheKernel) {
  put("file", "");
  ModelFile file = open(O_RDWR);
  const std::string data = pattern(3 * kPage);
  ASSERT_EQ(pwrite(file, 0, data), 0);
  EXPECT_TRUE(contents(file) == data);
  close(file);
  file = open(O_RDONLY);
  EXPECT_TRUE(contents(file) == data);
  EXPECT_EQ(device.sent(FUSE_READ), 0);
}

TEST_F(Glue, OwnPartialPagesAreReadBackWithNoCall) {
  put("file", "");
  ModelFile file = open(O_RDWR);
  const std::string data = pattern(2 * kPage + 100);
  for (std::size_t offset = 0; offset < data.size(); offset += 1000) {
    ASSERT_EQ(pwrite(file, offset, data.substr(offset, 1000)), 0);
  }
  close(file);
  file = open(O_RDONLY);
  EXPECT_TRUE(contents(file) == data);
  EXPECT_GT(device.sent(FUSE_READ), 0);
  EXPECT_EQ(server.calls["read"], 0);
}

TEST_F(Glue, ALockCostsNoReadUntilTheFileChanges) {
  put("file", pattern(2 * kPage));
  const ModelFile file = open(O_RDWR);
  const auto read_under_a_lock = [&] {
    EXPECT_TRUE(run(kernel.lock(file, F_WRLCK)));
    EXPECT_TRUE(contents(file) == server.file("file").data);
    EXPECT_TRUE(run(kernel.lock(file, F_UNLCK)));
    clock.run_for(5s);
    return std::exchange(server.calls["read"], 0);
  };
  EXPECT_GT(read_under_a_lock(), 0);
  EXPECT_EQ(read_under_a_lock(), 0);
  EXPECT_EQ(read_under_a_lock(), 0);
  change("file", 5, "theirs");
  EXPECT_GT(read_under_a_lock(), 0);
}

TEST_F(Glue, WhoeverKeepsAFileOpenSeesAChangeOnceItsAttributesExpire) {
  put("file", "before");
  const ModelFile file = open(O_RDONLY);
  EXPECT_EQ(contents(file), "before");
  clock.run_for(100ms);
  change("file", 0, "later on");
  clock.run_for(5s);
  EXPECT_EQ(*run(kernel.splice(file, 0, kPage)), "later on");
}

/// A write(2) holds that lock while its bytes are only in a page.
TEST_F(Glue, AnOpenDropsAWritersPagesOnlyUnderTheInodesLock) {
  put("file", "before");
  const ModelFile writer = open(O_RDWR);
  EXPECT_EQ(contents(writer), "before");
  clock.run_for(100ms);
  change("file", 0, "theirs");
  writer.inode->locked = true;
  const auto opening = begin(kernel.open(kThread + 1, "file", O_RDONLY));
  clock.run_for(500ms);
  EXPECT_EQ(*run(kernel.splice(writer, 0, kPage)), "before");
  writer.inode->unlock(writer.inode->locked);
  EXPECT_EQ(contents(*finish(opening)), "theirs");
}

/// Or a reader could find zeroes past the old end of the last page.
TEST_F(Glue, ALookupDoesNotMoveTheSizeOfAFileWhosePagesAreInUse) {
  put("file", "four");
  const ModelFile file = open(O_RDONLY);
  EXPECT_EQ(contents(file), "four");
  clock.run_for(100ms);
  change("file", 4, "more");
  EXPECT_EQ(error_of(run(kernel.open(kThread, "file", O_CREAT | O_EXCL))), EEXIST);
  EXPECT_EQ(file.inode->size, 4U);
}

TEST_F(Glue, ANameThatChangesHandsWithinItsLookupIsNotBelieved) {
  put("file", "old");
  FakeServer::File& old = server.file("file");
  ++old.attributes.links;
  clock.run_for(100ms);
  server.within_a_lookup = [&] {
    put("file", "new");
    server.touch(old);
    old.attributes.changed = {.tv_sec = std::chrono::system_clock::to_time_t(time_of_day) - 2};
  };
  size(false);
  EXPECT_EQ(contents(open(O_RDONLY)), "new");
}

TEST_F(Glue, AnOpenThatIsSlowToTryAgainStillSucceeds) {
  put("file", "any");
  kernel.pause_before_open = 20s;
  const auto opening = begin(kernel.open(kThread, "file", O_RDONLY));
  for (int round = 0; round < 5; ++round) {
    clock.run_for(9s);
    put("file", "any");
    const auto& opened = *opening;
    ASSERT_TRUE(!opened || *opened) << "errno " << error_of(*opened);
  }
  EXPECT_TRUE(*opening);
}

TEST_F(Glue, ThePermissionCheckOfAReplacedFileFailsNoOpen) {
  kernel.checks_permission = true;
  kernel.pause_before_open = 1s;
  for (const bool shown : {true, false}) {
    SCOPED_TRACE(shown ? "the system call is known" : "the system call is unknown");
    kernel.shows_system_calls = shown;
    put("file", "any");
    const auto opening = begin(kernel.open(kThread, "file", O_RDONLY));
    for (int round = 0; round < 10; ++round) {
      clock.run_for(400ms);
      kernel.expire_attributes((*run(files.lookups.lookup(me, top, "file")))->nodeid);
      put("file", "any");
    }
    EXPECT_EQ(error_of(finish(opening)), 0);
  }
}

TEST_F(Glue, TheTruncationAfterAFailedDirectWriteIsNotSentOn) {
  for (const bool shown : {true, false}) {
    SCOPED_TRACE(shown ? "the system call is known" : "the system call is unknown");
    kernel.shows_system_calls = shown;
    put("file", pattern(10));
    const ModelFile file = open(O_RDWR | O_DIRECT);
    const int before = device.sent(FUSE_SETATTR);
    fail_a_direct_write(file);
    EXPECT_GT(device.sent(FUSE_SETATTR), before);
    EXPECT_EQ(server.calls["setattr"], 0);
    EXPECT_EQ(server.file("file").data, pattern(10) + "theirs");
    close(file);
  }
}

TEST_F(Glue, ADirectReadEndsWithTheFileThoughTheKernelIsSlowToTakeTheSize) {
  put("file", pattern(4 * kPage));
  const ModelFile file = open(O_RDWR | O_DIRECT);
  ASSERT_TRUE(run(kernel.splice(file, 0, 4 * kPage)));
  clock.run_for(100ms);
  server.file("file").data.resize(kPage);
  server.touch(server.file("file"));

  file.inode->locked = true;
  Timer slow_holder(clock);
  slow_holder.start(20s, [&] { file.inode->unlock(file.inode->locked); });
  EXPECT_EQ(run(kernel.read(file, 0, 2 * kPage))->size(), kPage);
  clock.run_for(20s);
}

/// The open's revalidation gives the kernel a size that the server no longer has.
TEST(DirectRead, EndsWithTheFileThoughAnOpenIsSettingAnOlderSize) {
  for (std::uint64_t seed = 1; seed <= 300 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    ModelMount mount(seed);
    mount.server.reads_omit_attributes = true;
    mount.put("file", pattern(4 * kPage));
    const ModelFile file = *mount.run(mount.kernel.open(kThread, "file", O_RDWR | O_DIRECT));
    mount.clock.run_for(100ms);
    mount.change("file", 4 * kPage, pattern(kPage));
    mount.clock.run_for(100ms);

    const auto opening = mount.begin(mount.kernel.open(kThread + 1, "file", O_RDONLY));
    mount.clock.run_for(std::chrono::microseconds(seed * seed / 20));
    mount.server.file("file").data.resize(kPage);
    mount.server.touch(mount.server.file("file"));
    EXPECT_EQ(mount.run(mount.kernel.read(file, 0, 2 * kPage))->size(), kPage);
    EXPECT_EQ(mount.device.sent(FUSE_READ), 1) << "the kernel read on from its pages";
    EXPECT_TRUE(mount.finish(opening));
  }
}

/// The writer keeps the lock of a page that it fills only in part, and a drop needs that lock.
TEST_F(Glue, AWriteOfThePagesEndIsAnsweredBeforeThatPageIsDropped) {
  put("file", pattern(2 * kPage));
  const ModelFile file = open(O_RDWR);
  std::string expected = contents(file);
  tasks.spawn(file.inode->invalidate());
  clock.run_for(100ms);
  state.fuse_inodes.find(file.inode->id)->dropped_unlocked = true;

  const std::string data(kPage / 2, 'x');
  const auto writing = begin(kernel.write(file, kPage / 2, data));
  clock.run_for(500ms);
  EXPECT_TRUE(*writing);
  EXPECT_TRUE(finish(writing));
  EXPECT_TRUE(contents(file) == expected.replace(kPage / 2, data.size(), data));
}

TEST(LastPage, AnAppendSurvivesAWritebackOfItsPageAtAnyMoment) {
  for (std::uint64_t seed = 1; seed <= 200 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    ModelMount mount(seed);
    ModelKernel& kernel = mount.kernel;
    kernel.has_iomap = true;
    mount.put("file", "head");
    const ModelFile file = *mount.run(kernel.open(kThread, "file", O_RDWR));
    ASSERT_TRUE(mount.run(kernel.store(file, 0, "H")));

    const std::string tail(seed % 2 == 0 ? 100 : 2 * kPage, 't');
    const auto writing = mount.begin(kernel.write(file, 4, tail));
    mount.clock.run_for(std::chrono::microseconds(seed * seed / 20));
    mount.tasks.spawn(file.inode->write_dirty_pages());
    ASSERT_TRUE(mount.finish(writing));
    EXPECT_TRUE(*mount.run(kernel.splice(file, 0, 4 * kPage)) == "Head" + tail);
    ASSERT_TRUE(mount.run(kernel.close(file)));
    EXPECT_TRUE(mount.server.file("file").stable == "Head" + tail);
  }
}

TEST_F(Glue, AnFtruncateIsSentOnEvenToTheKernelsOwnSize) {
  put("file", pattern(10));
  const ModelFile file = open(O_RDWR | O_DIRECT);
  change("file", 10, "theirs");
  ASSERT_TRUE(run(kernel.ftruncate(file, 10)));
  EXPECT_EQ(server.file("file").data, pattern(10));

  fail_a_direct_write(file);
  ASSERT_TRUE(run(kernel.ftruncate(file, 10)));
  EXPECT_EQ(server.file("file").data, pattern(10));
}

TEST_F(Glue, AnOpenIsRetriedAndGetsTheFileThatHasTheNameNow) {
  put("file", "old");
  close(open(O_RDONLY));
  put("file", "the new one");
  EXPECT_EQ(contents(open(O_RDONLY)), "the new one");
  EXPECT_EQ(device.sent(FUSE_OPEN), 3);
}

/// The kernel tries only twice. Like a real server, this one keeps a file that is open.
TEST_F(Glue, ARetriedOpenSucceedsThoughTheNameChangesHandsAgain) {
  server.offered.checked_open = true;
  put("file", "first");
  close(open(O_RDONLY));
  put("file", "second");
  const auto opening = begin(kernel.open(kThread, "file", O_RDONLY));
  ASSERT_TRUE(clock.run_until([&] { return device.sent(FUSE_OPEN) == 3; }));
  server.file("file").attributes.links = 0;
  server.top().names.erase("file");
  put("file", "third");
  const auto file = finish(opening);
  ASSERT_EQ(error_of(file), 0);
  EXPECT_EQ(contents(*file), "second");
}

TEST_F(Glue, AnExclusiveCreateAsksTheServerWhetherTheNameExists) {
  put("file", "");
  const auto kept = run(files.lookups.lookup(me, top, "file"));
  ASSERT_TRUE(files.dentry_policy.has_positive_dentry(top, "file"));
  server.drop_name(server.top(), "file");
  EXPECT_EQ(error_of(run(kernel.open(kThread, "file", O_CREAT | O_EXCL))), ENOENT);
}

TEST_F(Glue, AnOrdinaryLookupOfACachedNameCostsNoCall) {
  put("file", "");
  const auto kept = run(files.lookups.lookup(me, top, "file"));
  server.calls.clear();
  EXPECT_EQ(size(false), 0U);
  EXPECT_EQ(device.sent(FUSE_LOOKUP), 1);
  EXPECT_EQ(server.calls, Calls());
}

TEST_F(Glue, OnlyAForcedStatxReachesTheServer) {
  put("file", "four");
  const ModelFile file = open(O_RDONLY);
  clock.run_for(100ms);
  change("file", 4, "more");
  server.calls.clear();
  kernel.expire_attributes(file.inode->id);
  EXPECT_EQ(size(false), 4U);
  EXPECT_EQ(device.sent(FUSE_GETATTR), 1);
  EXPECT_EQ(server.calls, Calls());
  EXPECT_EQ(size(true), 8U);
}

TEST_F(Glue, AGetattrOfAnUnknownSystemCallCountsAsForced) {
  kernel.shows_system_calls = false;
  put("file", "four");
  EXPECT_EQ(size(false), 4U);
  clock.run_for(100ms);
  change("file", 4, "more");
  EXPECT_EQ(size(true), 8U);
}

TEST_F(Glue, SyncfsWaitsForQueuedData) {
  put("file", "");
  const ModelFile file = open(O_WRONLY);
  server.stalled = "write";
  ASSERT_EQ(pwrite(file, 0, "queued"), 0);
  const auto syncing = begin(kernel.syncfs(kThread));
  clock.run_for(10s);
  EXPECT_FALSE(syncing->has_value());
  server.stalled.clear();
  EXPECT_EQ(error_of(finish(syncing)), 0);
  EXPECT_EQ(server.file("file").stable, "queued");
}

TEST(Handshake, TakesSyncfsOnlyIfItIsOffered) {
  EXPECT_EQ(ModelMount(1).agreed_flags & kHasSyncfs, 0U);
  EXPECT_NE(ModelMount(1, ModelMount::kUsualOffer | kHasSyncfs).agreed_flags & kHasSyncfs, 0U);
}

TEST(Handshake, RefusesWhatTheModelKernelLacks) {
  const ModelMount mount(1, ModelMount::kUsualOffer | FUSE_WRITEBACK_CACHE);
  EXPECT_EQ(
      mount.agreed_flags & (FUSE_WRITEBACK_CACHE | FUSE_AUTO_INVAL_DATA | FUSE_ATOMIC_O_TRUNC), 0U);
}

/// The mount's own readahead, which glue_parts_test.cpp tests alone.
TEST_F(Glue, AWriteDiscardsWhatWasFetchedAhead) {
  constexpr std::size_t kRun = 256 << 10;
  put("file", pattern(2 * kRun));
  const ModelFile file = open(O_RDWR);
  ASSERT_TRUE(run(kernel.read(file, 0, kRun)));
  clock.run_for(100ms);
  ASSERT_GT(server.calls["read"], static_cast<int>(kRun / FakeServer::kTransferSize));
  ASSERT_EQ(pwrite(file, kRun + 10, "ours"), 0);
  EXPECT_EQ(*run(kernel.read(file, kRun + 10, 4)), "ours");
}

}  // namespace
}  // namespace rpcrdma::mount
