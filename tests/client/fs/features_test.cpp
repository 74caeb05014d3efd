// The file system on a protocol that has the optional calls.

#include "../fakes/fake_mount.hpp"

namespace rpcrdma::client {
namespace {

struct FeatureTest : testing::Test, Mount {
  FeatureTest() {
    server.offered = {.checked_open = true,
                      .umask = true,
                      .seek = true,
                      .space_changes = true,
                      .copy = true,
                      .xattrs = true};
    me.umask = 027;
    file = create("f");
  }

  OpenFilePtr file;
};

TEST_F(FeatureTest, CreatingIsOneCallAndTheServerAppliesTheUmask) {
  EXPECT_EQ(server.calls, (std::map<std::string, int>{{"make", 1}}));
  EXPECT_EQ(server.file("f").attributes.mode, S_IFREG | 0640U);
  close(file);
  EXPECT_TRUE(server.opens.empty());
}

TEST_F(FeatureTest, AnOpenThatLacksARightIsClosedAgain) {
  EXPECT_EQ(error_of(run(files.opener.open(me, *file->inode, kMayExecute))), EACCES);
  EXPECT_EQ(server.calls["open"], 0);
  EXPECT_EQ(server.opens.size(), 1U);
}

TEST_F(FeatureTest, AFileThatOnlyAnotherClientsOpenKeepsIsStale) {
  server.file("f").attributes.links = 0;
  EXPECT_EQ(error_of(run(files.opener.open(me, *file->inode, kMayRead))), ESTALE);
  EXPECT_EQ(server.opens.size(), 1U);
}

TEST(NoCloseToOpen, AReaderTellsTheServerOfItsOpenOnlyToLock) {
  Mount mount({.close_to_open = false});
  mount.server.offered = {.checked_open = true, .locks = true};
  const OpenFilePtr made = mount.create("f");
  const OpenFilePtr file = *mount.run(mount.files.opener.open(mount.me, *made->inode, kMayRead));
  mount.close(made);
  EXPECT_TRUE(mount.server.opens.empty());
  const LockRequest shared{.lock = {.kind = LockKind::shared}};
  EXPECT_TRUE(mount.run(mount.files.locks.of(*file->inode).lock(nullptr, file, shared)));
  EXPECT_EQ(mount.server.opens.size(), 1U);
  mount.close(file);
  EXPECT_TRUE(mount.server.opens.empty());
}

TEST_F(FeatureTest, QueuedDataIsNoHole) {
  write(*file, 100, "data");
  EXPECT_EQ(*run(files.extents.seek(nullptr, *file, 0, SeekTarget::data)), 100U);
  server.errors["seek"] = EOPNOTSUPP;
  EXPECT_EQ(*run(files.extents.seek(nullptr, *file, 0, SeekTarget::hole)), 104U);
  EXPECT_EQ(error_of(run(files.extents.seek(nullptr, *file, 104, SeekTarget::data))), ENXIO);
}

TEST_F(FeatureTest, DataSentAgainAfterARestartDoesNotFillAHole) {
  write(*file, 0, std::string(2 * kBlock, 'x'));
  EXPECT_TRUE(run(files.extents.change_space(nullptr, *file, SpaceChange::deallocate, 0, kBlock)));
  server.restart();
  EXPECT_EQ(sync(*file), 0);
  EXPECT_EQ(server.file("f").stable, std::string(kBlock, '\0') + std::string(kBlock, 'x'));
}

TEST_F(FeatureTest, ACopyFollowsTheQueuedWritesOfBothFiles) {
  const OpenFilePtr target = create("g");
  write(*file, 0, "new");
  write(*target, 0, "older");
  EXPECT_EQ(*run(files.extents.copy(nullptr, *file, 0, *target, 3, 100)), 3U);
  EXPECT_EQ(target->inode->attributes().size, 6U);
  EXPECT_EQ(sync(*target), 0);
  EXPECT_EQ(server.file("g").stable, "oldnew");
}

TEST_F(FeatureTest, ThatAFileHasNoXattrsIsRememberedUntilItChanges) {
  Inode& inode = *file->inode;
  EXPECT_FALSE(files.xattrs.known_to_have_none(inode));
  EXPECT_TRUE(run(files.xattrs.list(me, inode))->empty());
  EXPECT_TRUE(files.xattrs.known_to_have_none(inode));
  EXPECT_TRUE(run(files.xattrs.set(me, inode, "colour", "blue", XattrMode::either)));
  EXPECT_TRUE(run(files.attributes.revalidate(me, inode)));
  EXPECT_FALSE(files.xattrs.known_to_have_none(inode));
  EXPECT_EQ(*run(files.xattrs.list(me, inode)), std::vector<std::string>{"colour"});
}

}  // namespace
}  // namespace rpcrdma::client
