#include "fake_mount.hpp"

namespace rpcrdma::client {
namespace {

struct WriteBehindTest : testing::Test, Mount {
  OpenFilePtr file = create("f");
  FakeServer::File& stored = server.file("f");
};

TEST_F(WriteBehindTest, SmallWritesAreCoalescedAndManyFlyAtOnce) {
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
  EXPECT_EQ(file->node->attributes().size, text.size());
  EXPECT_EQ(sync(*file), 0);
  EXPECT_EQ(stored.stable, text);
}

TEST_F(WriteBehindTest, ASetTimeOutlivesARestart) {
  write(*file, 0, pattern(2 * kBlock));
  EXPECT_TRUE(run(files.set_attributes(me, *file->node, {.modified = timespec{1234, 0}})));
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
  const auto closing = begin(files.sync(&closer, *file));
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
  const auto truncating = begin(files.set_attributes(caller, *file->node, empty));
  interruption.request();
  EXPECT_EQ(error_of(finish(truncating)), EINTR);
  write(*file, 0, "later");
  clock.run_for(1min);
  EXPECT_EQ(server.calls["write"], 0);
  server.stalled = "";
  EXPECT_EQ(sync(*file), 0);
  EXPECT_EQ(stored.stable, "later");
}

TEST_F(WriteBehindTest, ALateErrorReachesTheNextWriteAndTheNextSync) {
  for (const std::string call : {"write", "commit"}) {
    server.errors = {{call, ENOSPC}};
    write(*file, 0, pattern(2 * kBlock));
    clock.run_for(3s);
    EXPECT_EQ(error_of(FileSystem::check_earlier_writes(*file)), ENOSPC) << call;
    EXPECT_EQ(sync(*file), ENOSPC) << call;
    EXPECT_EQ(sync(*file), 0) << call;
  }
  EXPECT_EQ(log->records("write_failed").size(), 2U);
}

TEST_F(WriteBehindTest, TheEndOfAMountReportsWhatWasNotWritten) {
  server.stalled = "all";
  write(*file, 0, pattern(5000));
  files.release(std::move(file));
  files.limit_patience(10s);
  EXPECT_EQ(run(files.shut_down()), 5000U);
  EXPECT_EQ(test::field(log->records("unwritten_data").at(0), "bytes"), "5000");
}

TEST_F(WriteBehindTest, TheEndOfAMountWaitsForAServerThatAnswers) {
  write(*file, 0, "last words");
  files.release(std::move(file));
  files.limit_patience(10s);
  EXPECT_EQ(run(files.shut_down()), 0U);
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
  EXPECT_EQ(error_of(mount.run(mount.files.set_attributes(mount.me, *file->node, {.size = 0}))),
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
    EXPECT_TRUE(mount.run(mount.files.set_attributes(mount.me, *file.node, {.size = offset})));
    model.resize(offset);
  } else if (choice == 13) {
    EXPECT_EQ(mount.sync(file), 0);
    EXPECT_TRUE(mount.server.files.at(file.node->handle).stable == model);
  } else if (choice == 14) {
    mount.server.restart();
  } else if (choice == 15) {
    EXPECT_TRUE(mount.run(mount.files.refresh(mount.me, *file.node)));
  } else if (choice == 16) {
    mount.begin(mount.files.read(nullptr, file, offset, 1));  // Its attributes come late.
  } else {
    mount.clock.run_for(std::chrono::microseconds(random() % (choice == 17 ? 1500000 : 1000)));
  }
  EXPECT_EQ(file.node->attributes().size, model.size());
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

struct NamesTest : testing::Test, Mount {
  int make(std::string_view name, const NewFile& file) {
    return error_of(run(files.make(me, top, name, file)));
  }
  void run_next_twice() {
    server.between_two_runs = [] {};
  }
};

TEST_F(NamesTest, ACallThatRanTwiceSucceeds) {
  const std::array<NewFile, 4> kinds{
      {{S_IFDIR | 0755}, {S_IFREG | 0444}, {S_IFLNK, 0, "target"}, {S_IFCHR, 7}}};
  for (const NewFile& kind : kinds) {
    run_next_twice();
    EXPECT_EQ(make("a", kind), 0);
    run_next_twice();
    EXPECT_TRUE(run(files.rename(me, top, "a", top, "b")));
    run_next_twice();
    EXPECT_TRUE(run(files.link(me, **run(files.lookup(me, top, "b")), top, "c")));
    for (const char* name : {"b", "c"}) {
      run_next_twice();
      EXPECT_TRUE(run(files.unlink(me, top, name)));
    }
  }
  EXPECT_TRUE(server.top().names.empty());
  EXPECT_EQ(log->transcript(), "");
}

TEST_F(NamesTest, AResentCallStillFailsOnWhatAnotherMade) {
  server.add(server.top(), "taken", {S_IFLNK, 0, "theirs"});
  const OpenFilePtr file = create("mine");
  run_next_twice();
  EXPECT_EQ(make("taken", {S_IFLNK, 0, "ours"}), EEXIST);
  run_next_twice();
  EXPECT_EQ(make("taken", {S_IFDIR}), EEXIST);
  run_next_twice();
  EXPECT_EQ(error_of(run(files.link(me, *file->node, top, "taken"))), EEXIST);
  write(*file, 0, "in use");
  ASSERT_EQ(sync(*file), 0);
  run_next_twice();
  EXPECT_EQ(make("mine", {.mode = S_IFREG, .exclusive = true}), EEXIST);
  EXPECT_EQ(log->transcript(), "");
}

TEST_F(NamesTest, AResentCallNeverTakesALockThatAnotherMayHold) {
  server.add(server.top(), "directory", {S_IFDIR | 0755});
  server.add(server.top(), "file", {S_IFREG | 0644});
  run_next_twice();
  EXPECT_EQ(make("directory", {S_IFDIR | 0755}), EEXIST);
  run_next_twice();
  EXPECT_EQ(make("file", {.mode = S_IFREG | 0644, .exclusive = true}), EEXIST);
  EXPECT_EQ(test::field(log->records("in_doubt").at(0), "operation"), "mkdir");
  EXPECT_EQ(test::field(log->records("in_doubt").at(1), "operation"), "create");
}

TEST_F(NamesTest, WhatCannotBeSettledIsLogged) {
  ASSERT_EQ(make("a", {S_IFREG}), 0);
  server.between_two_runs = [this] { server.top().names.erase("b"); };
  EXPECT_EQ(error_of(run(files.rename(me, top, "a", top, "b"))), ENOENT);
  const LogRecord record = log->records("in_doubt").at(0);
  EXPECT_EQ(test::field(record, "operation"), "rename");
  EXPECT_EQ(test::field(record, "name"), "a");
}

TEST_F(NamesTest, AnOpenFileOutlivesItsNameAndLeavesNothing) {
  const NodePtr directory = *run(files.make(me, top, "directory", {S_IFDIR | 0755}));
  OpenFilePtr file = *run(files.create(me, *directory, "f", 0644, O_RDWR));
  EXPECT_TRUE(run(files.unlink(me, *directory, "f")));
  write(*file, 0, "still here");
  EXPECT_EQ(sync(*file), 0);
  EXPECT_EQ(read(*file, 0, 100), "still here");
  write(*file, 0, pattern(3 * kBlock));
  files.release(std::move(file));
  EXPECT_TRUE(run(files.remove_directory(me, top, "directory")));
  EXPECT_EQ(server.files.size(), 1U);
}

TEST_F(NamesTest, AnOpenFileOutlivesBeingReplacedWithOrWithoutHardLinks) {
  for (const bool has_links : {true, false}) {
    if (!has_links) {
      server.errors["link"] = EOPNOTSUPP;
    }
    OpenFilePtr file = create("f");
    write(*file, 0, "old");
    close(create("new"));
    EXPECT_TRUE(run(files.rename(me, top, "new", top, "f")));
    EXPECT_EQ(sync(*file), 0);
    EXPECT_EQ(read(*file, 0, 100), "old");
    close(std::move(file));
    EXPECT_EQ(server.top().names.size(), 1U);
    EXPECT_EQ(server.file("f").data, "");
  }
}

TEST_F(NamesTest, OpenSeesWhatAnotherClientClosed) {
  const OpenFilePtr first = create("f");
  const NodePtr node = first->node;
  server.file("f").data = "theirs";
  EXPECT_TRUE(run(files.open(me, *node, kMayRead)));
  EXPECT_EQ(node->attributes().size, 6U);
}

TEST_F(NamesTest, OneUsersCachedNameIsNotOpenToAnother) {
  const NodePtr file = create("secret")->node;
  const TimePoint shared_until = clock.now() + files.share_name(top, "secret", file.get());
  EXPECT_GT(shared_until, clock.now());
  EXPECT_TRUE(run(files.set_attributes(me, top, {.permissions = 0700})));
  EXPECT_GE(clock.now(), shared_until);
  EXPECT_EQ(files.share_name(top, "secret", file.get()), 0s);

  EXPECT_TRUE(run(files.lookup(me, top, "secret")));
  EXPECT_TRUE(run(files.lookup(me, top, "secret")));
  EXPECT_EQ(server.calls["lookup"], 1);
  const Caller other{.credentials = {.uid = 1000}};
  EXPECT_EQ(error_of(run(files.lookup(other, top, "secret"))), EACCES);
}

TEST_F(NamesTest, AListingGoesOnFromAnyCookieAndRefusesANameWithASlash) {
  for (const char* name : {"a", "b", "c", "d", "e", "f", "g"}) {
    server.add(server.top(), name, {S_IFREG});
  }
  const std::unique_ptr<Listing> listing = *run(files.open_directory(me, top));
  std::string seen;
  for (auto entries = *run(listing->read(nullptr, 0)); !entries.empty();
       entries = *run(listing->read(nullptr, entries[0].cookie))) {
    seen += entries[0].name;
  }
  EXPECT_EQ(seen, "abcdefg");
  EXPECT_EQ(server.calls["list"], 3);
  server.add(server.top(), "../escape", {S_IFREG});
  EXPECT_EQ(error_of(run(listing->read(nullptr, 0))), EIO);
}

}  // namespace
}  // namespace rpcrdma::client
