// Write-behind: coalescing, COMMIT, the write verifier, and the bound on memory.

#include "../fakes/fake_mount.hpp"

namespace rpcrdma::client {
namespace {

struct WriteBehindTest : testing::Test, Mount {
  OpenFilePtr file = create("f");
  FakeServer::File& stored = server.file("f");
};

TEST_F(WriteBehindTest, SmallWritesAreCoalescedAndManyAreInFlight) {
  const std::string text = pattern(8 * kBlock);
  for (std::size_t offset = 0; offset < text.size(); offset += 256) {
    write(*file, offset, text.substr(offset, 256));
  }
  EXPECT_EQ(sync(*file), 0);
  EXPECT_EQ(stored.stable, text);
  EXPECT_EQ(server.calls["write"], 8);
  EXPECT_EQ(server.most_in_flight, 8U);
}

TEST_F(WriteBehindTest, ASmallFileTakesOneCall) {
  write(*file, 0, "small");
  EXPECT_EQ(sync(*file), 0);
  EXPECT_EQ(stored.stable, "small");
  EXPECT_EQ(server.calls["write"] + server.calls["commit"], 1);
}

TEST_F(WriteBehindTest, DataBecomesStableWithoutASync) {
  write(*file, 0, "left open");
  clock.run_for(3s);
  EXPECT_EQ(stored.stable, "left open");
}

TEST_F(WriteBehindTest, WhatARestartLostIsStillReadAndIsSentAgain) {
  const std::string text = pattern(2 * kBlock);
  write(*file, 0, text);
  clock.run_for(100ms);
  ASSERT_EQ(stored.data, text);
  server.restart();
  EXPECT_EQ(read(*file, 0, 3 * kBlock), text);
  EXPECT_EQ(file->inode->attributes().size, text.size());
  EXPECT_EQ(sync(*file), 0);
  EXPECT_EQ(stored.stable, text);
}

TEST_F(WriteBehindTest, ASetTimeOutlivesARestart) {
  write(*file, 0, pattern(2 * kBlock));
  EXPECT_TRUE(run(
      files.attribute_writer.set_attributes(me, *file->inode, {.modified = timespec{1234, 0}})));
  server.restart();
  EXPECT_EQ(sync(*file), 0);
  EXPECT_EQ(stored.attributes.modified.tv_sec, 1234);
}

TEST_F(WriteBehindTest, MemoryIsBoundedAndAnInterruptLosesNothing) {
  server.stalled = "all";
  const std::string text = pattern(kBudget);
  write(*file, 0, text);
  Interruption writer;
  Interruption closer;
  const auto blocked = begin(writing(*file, kBudget, "more", &writer));
  const auto closing = begin(fsync_file(&closer, *file));
  clock.run_for(1min);
  EXPECT_FALSE(*blocked || *closing);
  writer.request();
  closer.request();
  EXPECT_TRUE(finish(blocked)) << "its data was queued when it came";
  EXPECT_EQ(error_of(finish(closing)), EINTR);
  server.stalled = "";
  close(std::move(file));
  EXPECT_EQ(stored.stable, text + "more");
}

TEST_F(WriteBehindTest, AnAbandonedTruncateCannotCutLaterData) {
  server.stalled = "setattr";
  Interruption interruption;
  const Caller caller{.interruption = &interruption};
  const AttributeChanges empty{.size = 0};
  const auto truncating = begin(files.attribute_writer.set_attributes(caller, *file->inode, empty));
  interruption.request();
  EXPECT_EQ(error_of(finish(truncating)), EINTR);
  write(*file, 0, "later");
  clock.run_for(1min);
  EXPECT_EQ(server.calls["write"], 0);
  server.stalled = "";
  EXPECT_EQ(sync(*file), 0);
  EXPECT_EQ(stored.stable, "later");
}

TEST_F(WriteBehindTest, AWritebackErrorReachesTheNextWriteAndTheNextSync) {
  for (const std::string call : {"write", "commit"}) {
    server.errors = {{call, ENOSPC}};
    write(*file, 0, pattern(2 * kBlock));
    clock.run_for(3s);
    EXPECT_EQ(error_of(check_writeback_error(*file)), ENOSPC) << call;
    EXPECT_EQ(sync(*file), ENOSPC) << call;
    EXPECT_EQ(sync(*file), 0) << call;
  }
  EXPECT_EQ(log->records("write_failed").size(), 2U);
}

TEST_F(WriteBehindTest, TheEndOfAMountReportsWhatWasNotWritten) {
  server.stalled = "all";
  write(*file, 0, pattern(5000));
  files.opener.release(std::move(file));
  files.shutdown.limit_wait(10s);
  EXPECT_EQ(run(files.shutdown.run()), 5000U);
  EXPECT_EQ(test::field(log->records("unwritten_data").at(0), "bytes"), "5000");
}

TEST_F(WriteBehindTest, TheEndOfAMountWaitsForAServerThatAnswers) {
  write(*file, 0, "last words");
  files.opener.release(std::move(file));
  files.shutdown.limit_wait(10s);
  EXPECT_EQ(run(files.shutdown.run()), 0U);
  EXPECT_EQ(stored.stable, "last words");
  EXPECT_EQ(server.calls["close"], server.calls["open"]);
}

TEST(SoftMount, NothingOvertakesOrWaitsForEverBehindACallThatTimedOut) {
  Mount mount(1, 3s);
  const OpenFilePtr file = mount.create("f");
  mount.server.timeout = 3s;
  mount.server.stalled = "write";
  mount.write(*file, 0, "old");
  EXPECT_EQ(mount.sync(*file), ETIMEDOUT);
  mount.write(*file, 0, "new");
  EXPECT_EQ(mount.sync(*file), EIO);
  EXPECT_EQ(error_of(mount.run(
                mount.files.attribute_writer.set_attributes(mount.me, *file->inode, {.size = 0}))),
            EIO);
  EXPECT_EQ(mount.server.calls["write"] + mount.server.calls["setattr"], 1);
}

/// Does one random thing to the file and to its model.
void step(Mount& mount, OpenFile& file, std::string& model, std::mt19937_64& random) {
  const std::size_t offset = random() % (12 * kBlock);
  const std::size_t size = 1 + random() % (random() % 2 == 0 ? 100 : 3 * kBlock);
  const std::uint64_t choice = random() % 20;
  if (choice < 9) {
    const std::string text = pattern(size, random());
    EXPECT_TRUE(mount.run(mount.writing(file, offset, text, nullptr,
                                        choice == 0 ? Stability::stable : Stability::unstable)));
    model.resize(std::max(model.size(), offset + size));
    model.replace(offset, size, text);
  } else if (choice < 12) {
    EXPECT_TRUE(mount.read(file, offset, size) ==
                model.substr(std::min(offset, model.size()), size));
  } else if (choice == 12) {
    EXPECT_TRUE(mount.run(
        mount.files.attribute_writer.set_attributes(mount.me, *file.inode, {.size = offset})));
    model.resize(offset);
  } else if (choice == 13) {
    EXPECT_EQ(mount.sync(file), 0);
    EXPECT_TRUE(mount.server.files.at(file.inode->handle).stable == model);
  } else if (choice == 14) {
    mount.server.restart();
  } else if (choice == 15) {
    EXPECT_TRUE(mount.run(mount.files.attributes.revalidate(mount.me, *file.inode)));
  } else if (choice == 16) {
    mount.begin(mount.files.reader.read(nullptr, file, offset, 1));  // Its attributes come late.
  } else {
    mount.clock.run_for(std::chrono::microseconds(random() % (choice == 17 ? 1500000 : 1000)));
  }
  EXPECT_EQ(file.inode->attributes().size, model.size());
}

TEST(Model, RandomWorkOnTwoFilesSurvivesReorderingAndRestarts) {
  for (std::uint64_t seed = 0; seed < 150 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    Mount mount(seed);
    mount.server.short_transfers = seed % 2 == 0;
    mount.server.omits_attributes = seed % 3 == 0;
    const std::array files{mount.create("a"), mount.create("b")};
    std::array<std::string, 2> models;
    for (int count = 0; count < 200 && !HasFailure(); ++count) {
      const std::size_t which = random() % 2;
      step(mount, *files[which], models[which], random);
    }
    mount.clock.run_for(10s);
    EXPECT_TRUE(mount.server.file("a").stable == models[0] &&
                mount.server.file("b").stable == models[1]);
  }
}

}  // namespace
}  // namespace rpcrdma::client
