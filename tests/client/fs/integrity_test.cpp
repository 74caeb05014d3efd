// Ways to lose data silently: an unreported writeback error, an append in the wrong place, an
// unmount that gives up, a rename that stops halfway.

#include "../fakes/fake_mount.hpp"
#include "client/rpc/transfer_size.hpp"

namespace rpcrdma::client {
namespace {

struct IntegrityTest : testing::Test, Mount {
  explicit IntegrityTest(std::optional<Duration> soft_timeout = std::nullopt)
      : Mount(1, soft_timeout) {}

  OpenFilePtr reopen() { return *run(files.opener.open(me, *inode, kMayWrite)); }
  int flush(OpenFile& closed) { return error_of(run(flush_on_close(nullptr, closed))); }

  void lose_a_write(int number) {
    server.errors = {{"write", number}};
    write(*file, 0, "lost");
    clock.run_for(3s);
    server.errors.clear();
  }

  AsyncResult<std::uint64_t> appending(std::string_view text,
                                       Stability stability = Stability::unstable) {
    return files.writer.append(nullptr, *file, Buffer::copy_of(std::as_bytes(std::span(text))),
                               stability);
  }

  /// Begins to rename "new" over the open file, on a server that refuses LINK. Returns once that
  /// many RENAMEs have been sent.
  auto begin_replacing(const Caller& caller, int renames) {
    server.errors["link"] = EPERM;
    write(*file, 0, "old");
    EXPECT_EQ(sync(*file), 0);
    server.files.at(server.add(server.top(), "new", {S_IFREG})).data = "new";
    auto renaming = begin(files.remover.rename(caller, top, "new", top, "f"));
    EXPECT_TRUE(clock.run_until([&] { return server.calls["rename"] == renames; }));
    return renaming;
  }

  OpenFilePtr file = create("f");
  InodePtr inode = file->inode;
};

TEST_F(IntegrityTest, ClosingACopyReportsAWritebackErrorAndLeavesItForTheOwner) {
  lose_a_write(ESTALE);
  EXPECT_EQ(flush(*file), ESTALE);
  EXPECT_EQ(flush(*file), ESTALE);
  EXPECT_EQ(error_of(check_writeback_error(*file)), ESTALE);
  EXPECT_EQ(sync(*file), ESTALE);
  EXPECT_EQ(flush(*file), 0);
}

TEST_F(IntegrityTest, AnErrorThatNobodyHasSeenReachesTheNextOpenersSync) {
  lose_a_write(ENOSPC);
  close(std::move(file));
  const OpenFilePtr next = reopen();
  EXPECT_EQ(flush(*next), 0);
  EXPECT_EQ(sync(*next), ENOSPC);
  EXPECT_EQ(sync(*reopen()), 0);
}

TEST_F(IntegrityTest, AnAppendFollowsAnotherClientsOnceTheAttributesAreOld) {
  EXPECT_TRUE(run(appending("A1 ", Stability::stable)));
  server.file("f").stable = server.file("f").data += "B1 ";
  clock.run_for(61s);
  EXPECT_TRUE(run(appending("A2")));
  EXPECT_EQ(sync(*file), 0);
  EXPECT_EQ(server.file("f").stable, "A1 B1 A2");
}

TEST_F(IntegrityTest, AnAppendBehindHeldDataNeedsNoServer) {
  server.stalled = "all";
  EXPECT_TRUE(run(appending("one ")));
  clock.run_for(61s);
  EXPECT_TRUE(run(appending("two")));
  server.stalled = "";
  EXPECT_EQ(sync(*file), 0);
  EXPECT_EQ(server.file("f").stable, "one two");
}

TEST_F(IntegrityTest, AnAppendWaitsForAnAbandonedTruncate) {
  EXPECT_TRUE(run(appending("old", Stability::stable)));
  server.stalled = "setattr";
  Interruption interruption;
  const Caller caller{.interruption = &interruption};
  const AttributeChanges empty{.size = 0};
  const auto truncating = begin(files.attribute_writer.set_attributes(caller, *inode, empty));
  interruption.request();
  EXPECT_EQ(error_of(finish(truncating)), EINTR);
  EXPECT_TRUE(
      run(files.attributes.revalidate(me, *inode)));  // It learns a size that is about to be wrong.
  const auto appended = begin(appending("new"));
  clock.run_for(1s);
  server.stalled = "";
  EXPECT_TRUE(finish(appended));
  EXPECT_EQ(sync(*file), 0);
  EXPECT_EQ(server.file("f").stable, "new");
}

TEST_F(IntegrityTest, ThePiecesOfADirectAppendLandInOrderAndLeaveNoGap) {
  clock.run_for(61s);
  begin(appending("a", Stability::stable));
  begin(appending("b", Stability::stable));
  EXPECT_TRUE(run(appending("c", Stability::stable)));
  EXPECT_EQ(server.file("f").stable, "abc");

  server.errors = {{"write", ENOSPC}};
  begin(appending("d", Stability::stable));
  EXPECT_EQ(error_of(run(appending("e", Stability::stable))), ENOSPC);
  EXPECT_EQ(server.calls["write"], 4);
}

TEST_F(IntegrityTest, TheEndOfAMountOutwaitsAnOutageAndSaysSo) {
  server.stalled = "all";
  write(*file, 0, "last words");
  files.opener.release(std::move(file));
  const auto ending = begin(files.shutdown.run());
  clock.run_for(5min);
  EXPECT_EQ(files.write_behind.unwritten_bytes(), 10U);
  EXPECT_EQ(log->records("draining").size(), 5U);
  server.stalled = "";
  EXPECT_EQ(finish(ending), 0U);
  EXPECT_EQ(server.file("f").stable, "last words");
}

TEST_F(IntegrityTest, AMountThatIsToldToStopGivesTheServerOneMoreChance) {
  server.stalled = "all";
  write(*file, 0, "last words");
  files.opener.release(std::move(file));
  const auto ending = begin(files.shutdown.run());
  clock.run_for(1min);
  files.shutdown.limit_wait(15s);
  clock.run_for(14s);
  EXPECT_FALSE(*ending);
  files.shutdown.limit_wait(15s);
  clock.run_for(2s);
  ASSERT_TRUE(*ending);
  EXPECT_EQ(finish(ending), 10U);
}

struct InterruptedRenameTest : IntegrityTest, testing::WithParamInterface<int> {};

TEST_P(InterruptedRenameTest, IsFinishedBeforeTheNameIsLookedUpAgain) {
  Interruption interruption;
  const Caller caller{.interruption = &interruption};
  const auto renaming = begin_replacing(caller, GetParam());
  interruption.request();
  EXPECT_EQ(error_of(finish(renaming)), EINTR);
  const auto found = run(files.lookups.lookup(me, top, "f"));
  ASSERT_TRUE(found);
  EXPECT_EQ((*found)->attributes().file_id, inode->attributes().file_id + 1);
  EXPECT_EQ(read(*file, 0, 100), "old");
  close(std::move(file));
  ASSERT_EQ(server.top().names.size(), 1U);
  EXPECT_EQ(server.file("f").data, "new");
}

INSTANTIATE_TEST_SUITE_P(AtEachStep, InterruptedRenameTest, testing::Values(1, 2));

TEST_F(IntegrityTest, AnInterruptedRenameThatFailsRestoresItsTarget) {
  Interruption interruption;
  const Caller caller{.interruption = &interruption};
  const auto renaming = begin_replacing(caller, 1);
  server.top().names.erase("new");
  interruption.request();
  EXPECT_EQ(error_of(finish(renaming)), EINTR);
  close(std::move(file));
  ASSERT_TRUE(server.top().names.contains("f"));
  EXPECT_EQ(server.file("f").data, "old");
}

struct SoftIntegrityTest : IntegrityTest {
  SoftIntegrityTest() : IntegrityTest(3s) { server.timeout = 3s; }
};

TEST_F(SoftIntegrityTest, ARenameThatTimedOutIsNotUndoneOverItsSource) {
  const auto renaming = begin_replacing(me, 2);
  server.stalled = "rename";
  EXPECT_EQ(error_of(finish(renaming)), ETIMEDOUT);
  EXPECT_EQ(server.calls["rename"], 2);
  EXPECT_EQ(log->records("in_doubt").size(), 1U);
  server.stalled = "";
  close(std::move(file));
  EXPECT_EQ(server.file("f").data, "new");
  EXPECT_EQ(server.top().names.size(), 2U);
}

TEST_F(SoftIntegrityTest, WritesThatTimedOutCountAgainstTheLimitUntilTheyAreSettled) {
  server.stalled = "write";
  write(*file, 0, pattern(kBudget));
  EXPECT_EQ(error_of(run(writing(*file, kBudget, "more"))), EIO);
  EXPECT_EQ(error_of(run(writing(*file, 2 * kBudget, "more", nullptr, Stability::stable))), EIO);
  EXPECT_EQ(sync(*file), ETIMEDOUT);
  server.stalled = "";
  write(*file, 3 * kBudget, "room");
  EXPECT_EQ(sync(*file), 0);
}

TEST(TransferSize, TheFullSizeReturnsAfterAMinute) {
  FakeClock clock;
  TransferSize size(clock, TransferSize::Direction::read, 65536, nullptr);
  EXPECT_TRUE(size.fall_back_from(65536, 4096));
  clock.run_for(59s);
  EXPECT_EQ(size.get(), 3584U);
  clock.run_for(1s);
  EXPECT_EQ(size.get(), 65536U);
}

TEST(TransferSize, AnInlineSizeThatFailsGivesWayToOneThatFitsAnyMtu) {
  FakeClock clock;
  TransferSize size(clock, TransferSize::Direction::read, 65536, nullptr);
  EXPECT_TRUE(size.fall_back_from(3584, 4096));
  EXPECT_EQ(size.get(), 512U);
  EXPECT_FALSE(size.fall_back_from(512, 4096));
}

}  // namespace
}  // namespace rpcrdma::client
