// What a successor's file system finds, wherever between two turns of the loop its predecessor
// died.

#include <random>

#include "../fakes/fake_mount.hpp"
#include "../fakes/test_journal.hpp"

namespace rpcrdma::client {
namespace {

struct JournaledMount : TestJournal, Mount {
  explicit JournaledMount(std::uint64_t seed, UniqueFd arena = *create_arena())
      : TestJournal(std::move(arena)),
        Mount({.write_behind_size = kBudget, .journal = &journal}, seed) {
    server.offered.locks = true;
  }
  using Mount::clock;
  using TestJournal::snapshot;
};

/// It has a copy of the arena and of the server, so its predecessor can go on.
struct Successor : JournaledMount {
  explicit Successor(const JournaledMount& predecessor)
      : JournaledMount(1, predecessor.snapshot()) {
    server.files = predecessor.server.files;
    server.opens = predecessor.server.opens;
    inherited = files.take_over();
  }
  Successor(const Successor&) = delete;
  Successor& operator=(const Successor&) = delete;
  ~Successor() {
    for (auto& [id, open] : inherited) {
      files.opener.release(std::move(open));
    }
    files.inodes.end_takeover();
  }

  OpenFile& only_file() { return *inherited.begin()->second; }

  InheritedFiles inherited;
};

void lay_over(std::string& text, std::uint64_t offset, const std::string& piece) {
  text.resize(std::max<std::size_t>(text.size(), offset + piece.size()));
  text.replace(offset, piece.size(), piece);
}

TEST(Takeover, TheServersDiskAndTheJournalTogetherHoldEveryWrite) {
  for (std::uint64_t seed = 1; seed <= 6; ++seed) {
    JournaledMount mount(seed);
    std::mt19937_64 random(seed);
    const OpenFilePtr file = mount.create("file");
    std::string truth;
    for (int step = 0; step < 60; ++step) {
      const std::uint64_t offset = random() % (6 * kBlock);
      const std::string piece =
          pattern(1 + random() % (random() % 2 == 0 ? 40 : 2 * kBlock), random());
      mount.write(*file, offset, piece);
      lay_over(truth, offset, piece);
      mount.clock.run_for(
          std::chrono::microseconds(random() % (step % 16 == 0 ? 3'000'000 : 4000)));
      if (step % 3 != 0) {
        continue;
      }
      std::string found = mount.server.file("file").stable;
      Successor next(mount);
      if (const auto& writes = next.only_file().inode->writes) {
        for (const Extent& extent : writes->held({})) {
          lay_over(found, extent.offset, text_of(extent.data));
        }
      }
      ASSERT_TRUE(found == truth) << "seed " << seed << ", step " << step;
    }
    mount.close(file);
    mount.clock.run_for(5s);
    EXPECT_TRUE(TestJournal(mount.snapshot()).journal.inherit(RecordKind::extent).empty());
  }
}

TEST(Takeover, AWritebackErrorIsReportedUntilItIsKnownToHaveBeen) {
  JournaledMount mount(1);
  const OpenFilePtr file = mount.create("file");
  mount.server.errors["write"] = ENOSPC;
  mount.write(*file, 0, "lost");
  ASSERT_EQ(mount.sync(*file), ENOSPC);
  {
    Successor next(mount);
    EXPECT_EQ(next.sync(next.only_file()), ENOSPC);
  }
  file->save_errors_seen();
  Successor next(mount);
  EXPECT_EQ(next.sync(next.only_file()), 0);
  mount.close(file);
}

TEST(Takeover, LocksComeBackInTheirWeakerForm) {
  JournaledMount mount(1);
  const OpenFilePtr file = mount.create("file");
  FileLocks& locks = mount.files.locks.of(*file->inode);
  ASSERT_TRUE(
      mount.run(locks.lock(nullptr, file, {.locker = 1, .process = 77, .lock = {{0, 99}}})));
  ASSERT_TRUE(mount.run(locks.unlock(nullptr, 1, {10, 19})));
  mount.server.stalled = "lock";
  const auto downgrade = mount.begin(locks.lock(
      nullptr, file, {.locker = 1, .process = 77, .lock = {{50, 199}, LockKind::shared}}));
  mount.clock.run_for(1s);
  {
    Successor next(mount);
    next.server.stalled = "lock";
    const auto holder_of = [&](std::uint64_t byte, LockKind kind) {
      OpenFile& open = next.only_file();
      const auto found = next.run(open.inode->locks->test(nullptr, open, 2, {{byte, byte}, kind}));
      return found && *found ? (*found)->process : 0;
    };
    EXPECT_EQ(holder_of(9, LockKind::shared), 77);
    EXPECT_EQ(holder_of(10, LockKind::exclusive), 0);
    EXPECT_EQ(holder_of(49, LockKind::shared), 77);
    EXPECT_EQ(holder_of(50, LockKind::shared), 0) << "the server may have downgraded it";
    EXPECT_EQ(holder_of(99, LockKind::exclusive), 77);
    EXPECT_EQ(holder_of(100, LockKind::exclusive), 0) << "the server may not have granted it";
    next.server.stalled.clear();
  }
  mount.server.stalled.clear();
  EXPECT_TRUE(mount.finish(downgrade));
  mount.close(file);
}

}  // namespace
}  // namespace rpcrdma::client
