// Changes to names: retransmitted calls, silly rename, and what an open or a listing then sees.

#include "../fakes/fake_mount.hpp"

namespace rpcrdma::client {
namespace {

struct NamesTest : testing::Test, Mount {
  int make(std::string_view name, const NewFile& file) {
    return error_of(run(files.creator.make(me, top, name, file)));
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
    EXPECT_TRUE(run(files.remover.rename(me, top, "a", top, "b")));
    run_next_twice();
    EXPECT_TRUE(run(files.editor.link(me, **run(files.lookups.lookup(me, top, "b")), top, "c")));
    for (const char* name : {"b", "c"}) {
      run_next_twice();
      EXPECT_TRUE(run(files.remover.unlink(me, top, name)));
    }
  }
  EXPECT_TRUE(server.top().names.empty());
  EXPECT_EQ(log->transcript(), "");
}

TEST_F(NamesTest, ARetransmittedCallStillFailsOnWhatAnotherMade) {
  server.add(server.top(), "taken", {S_IFLNK, 0, "theirs"});
  const OpenFilePtr file = create("mine");
  run_next_twice();
  EXPECT_EQ(make("taken", {S_IFLNK, 0, "ours"}), EEXIST);
  run_next_twice();
  EXPECT_EQ(make("taken", {S_IFDIR}), EEXIST);
  run_next_twice();
  EXPECT_EQ(error_of(run(files.editor.link(me, *file->inode, top, "taken"))), EEXIST);
  write(*file, 0, "in use");
  ASSERT_EQ(sync(*file), 0);
  run_next_twice();
  EXPECT_EQ(make("mine", {.mode = S_IFREG, .exclusive = true}), EEXIST);
  EXPECT_EQ(log->transcript(), "");
}

TEST_F(NamesTest, ARetransmittedCallNeverTakesALockThatAnotherMayHold) {
  server.add(server.top(), "directory", {S_IFDIR | 0755});
  server.add(server.top(), "file", {S_IFREG | 0644});
  run_next_twice();
  EXPECT_EQ(make("directory", {S_IFDIR | 0755}), EEXIST);
  run_next_twice();
  EXPECT_EQ(make("file", {.mode = S_IFREG | 0644, .exclusive = true}), EEXIST);
  EXPECT_EQ(test::field(log->records("in_doubt").at(0), "operation"), "mkdir");
  EXPECT_EQ(test::field(log->records("in_doubt").at(1), "operation"), "create");
}

TEST_F(NamesTest, AnUndecidableRetransmissionIsLogged) {
  ASSERT_EQ(make("a", {S_IFREG}), 0);
  server.between_two_runs = [this] { server.top().names.erase("b"); };
  EXPECT_EQ(error_of(run(files.remover.rename(me, top, "a", top, "b"))), ENOENT);
  const LogRecord record = log->records("in_doubt").at(0);
  EXPECT_EQ(test::field(record, "operation"), "rename");
  EXPECT_EQ(test::field(record, "name"), "a");
}

TEST_F(NamesTest, AnOpenFileOutlivesItsNameAndLeavesNothing) {
  const InodePtr directory = *run(files.creator.make(me, top, "directory", {S_IFDIR | 0755}));
  OpenFilePtr file = *run(files.opener.create(me, *directory, "f", 0644, O_RDWR));
  EXPECT_TRUE(run(files.remover.unlink(me, *directory, "f")));
  write(*file, 0, "still here");
  EXPECT_EQ(sync(*file), 0);
  EXPECT_EQ(read(*file, 0, 100), "still here");
  write(*file, 0, pattern(3 * kBlock));
  files.opener.release(std::move(file));
  EXPECT_TRUE(run(files.remover.remove_directory(me, top, "directory")));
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
    EXPECT_TRUE(run(files.remover.rename(me, top, "new", top, "f")));
    EXPECT_EQ(sync(*file), 0);
    EXPECT_EQ(read(*file, 0, 100), "old");
    close(std::move(file));
    EXPECT_EQ(server.top().names.size(), 1U);
    EXPECT_EQ(server.file("f").data, "");
  }
}

TEST_F(NamesTest, OpenSeesWhatAnotherClientClosed) {
  const OpenFilePtr first = create("f");
  const InodePtr inode = first->inode;
  server.file("f").data = "theirs";
  EXPECT_TRUE(run(files.opener.open(me, *inode, kMayRead)));
  EXPECT_EQ(inode->attributes().size, 6U);
}

TEST_F(NamesTest, OneUsersCachedNameIsNotOpenToAnother) {
  const InodePtr file = create("secret")->inode;
  const TimePoint kernel_expires =
      clock.now() + files.entry_timeouts.grant(top, "secret", file.get());
  EXPECT_GT(kernel_expires, clock.now());
  EXPECT_TRUE(run(files.attribute_writer.set_attributes(me, top, {.permissions = 0700})));
  EXPECT_GE(clock.now(), kernel_expires);
  EXPECT_EQ(files.entry_timeouts.grant(top, "secret", file.get()), 0s);

  EXPECT_TRUE(run(files.lookups.lookup(me, top, "secret")));
  EXPECT_TRUE(run(files.lookups.lookup(me, top, "secret")));
  EXPECT_EQ(server.calls["lookup"], 1);
  const Caller other{.credentials = {.uid = 1000}};
  EXPECT_EQ(error_of(run(files.lookups.lookup(other, top, "secret"))), EACCES);
}

TEST_F(NamesTest, AListingGoesOnFromAnyCookieAndRefusesANameWithASlash) {
  for (const char* name : {"a", "b", "c", "d", "e", "f", "g"}) {
    server.add(server.top(), name, {S_IFREG});
  }
  const std::unique_ptr<Listing> listing = *run(files.directory_reader.open(me, top));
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
