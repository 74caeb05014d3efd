// The nowait calls must give the same answers as the blocking ones.

#include <fcntl.h>
#include <sys/fsuid.h>
#include <sys/xattr.h>

#include "../vfs/fixture.hpp"
#include "server/filecache/file_cache.hpp"
#include "server/filecache/residency.hpp"
#include "server/vfs/inode.hpp"
#include "server/vfs/read_mostly_mutex.hpp"

namespace rpcrdma::storage {
namespace {

class AtOnce : public StoreTest {
 protected:
  void SetUp() override {
    if (!can_act_as_others() || !mount("tmpfs", top_, "mode=777")) {
      GTEST_SKIP() << "other users and a mount need root";
    }
    start();
    file_ = make(root_, "file", FileType::regular, 0644);
    ASSERT_EQ(write(me_, file_, std::string(200, 'a')), 0);
  }

  /// The first bytes, or "later".
  std::string read_nowait(const NfsCaller& caller, std::uint64_t offset = 0) {
    std::string text(4, '\0');
    const auto got =
        store_->read_nowait(caller, file_, offset, std::as_writable_bytes(std::span(text)));
    return got ? text.substr(0, got->size) + (got->at_end ? "$" : "") : "later";
  }

  /// Makes blocking reads until a nowait read works. A sweep may undo that at any time, so a test
  /// checks here what must be answered nowait, and afterwards what must not.
  bool warms_to(const NfsCaller& caller, std::string_view expected, std::uint64_t offset = 0) {
    return eventually([&] {
      read(caller, file_);
      return read_nowait(caller, offset) == expected;
    });
  }

  Handle file_;
};

INSTANTIATE_TEST_SUITE_P(, AtOnce, testing::Bool(), handle_kind_name);

TEST_P(AtOnce, ReadsSeeEveryChangeAndTheEnd) {
  EXPECT_EQ(read_nowait(me_), "later");
  ASSERT_TRUE(warms_to(me_, "aaaa"));
  std::fstream(top_ / "file") << "bb";
  EXPECT_NE(read_nowait(me_), "aaaa");
  EXPECT_TRUE(warms_to(me_, "bbaa"));
  EXPECT_TRUE(warms_to(me_, "aa$", 198));
  EXPECT_EQ(read_nowait(me_, 200), "later");
  EXPECT_EQ(read_nowait(me_, ~std::uint64_t{0}), "later");
}

TEST_P(AtOnce, AttributesAreFreshAndEndWithTheLastName) {
  std::optional<FileStat> quick;
  ASSERT_TRUE(eventually([&] {
    const std::uint64_t size = store_->attributes(me_, file_)->size + 1;
    fs::resize_file(top_ / "file", size);
    quick = store_->attributes_nowait(me_, file_);
    EXPECT_TRUE(!quick || quick->size == size);
    return quick.has_value();
  }));
  EXPECT_EQ(quick->file_system, store_->attributes(me_, file_)->file_system);
  fs::remove(top_ / "file");
  EXPECT_FALSE(store_->attributes_nowait(me_, file_));
}

TEST_P(AtOnce, CallsShareAStatxOnlyIfTheyHadArrivedBeforeIt) {
  const auto arriving_now = [&] {
    NfsCaller caller = me_;
    caller.arrived_by = std::chrono::steady_clock::now();
    return caller;
  };
  ASSERT_TRUE(eventually([&] {
    const std::uint64_t size = store_->attributes(me_, file_)->size;
    const NfsCaller early = arriving_now();
    (void)store_->attributes_nowait(early, file_);
    fs::resize_file(top_ / "file", size + 1);
    const auto shared = store_->attributes_nowait(early, file_);
    const auto fresh = store_->attributes_nowait(arriving_now(), file_);
    EXPECT_TRUE(!fresh || fresh->size == size + 1);
    return fresh && shared && shared->size == size;
  }));
}

TEST_P(AtOnce, OneUsersRightToReadIsNobodyElsesAndEndsWithAChange) {
  ASSERT_EQ(::chown((top_ / "file").c_str(), 1000, 50), 0);
  fs::permissions(top_ / "file", fs::perms::owner_all | fs::perms::group_read);
  const NfsCaller member = user(1001, {50});
  ASSERT_TRUE(warms_to(member, "aaaa"));
  EXPECT_EQ(read_nowait(user(1001)), "later");
  EXPECT_EQ(read_nowait(user(1002)), "later");
  fs::permissions(top_ / "file", fs::perms::owner_all);
  EXPECT_EQ(read_nowait(member), "later");

  ASSERT_TRUE(warms_to(user(1000), "aaaa"));
  ASSERT_EQ(::chown((top_ / "file").c_str(), 1003, 50), 0);
  EXPECT_EQ(read_nowait(user(1000)), "later");
}

TEST_P(AtOnce, TheExportsBindItToo) {
  const auto reload = [&](const std::string& clients) {
    return store_->reload(parse_exports(top_.string() + " " + clients, "exports").table);
  };
  fs::permissions(top_ / "file", fs::perms::owner_all);
  ASSERT_TRUE(warms_to(me_, "aaaa"));
  ASSERT_TRUE(reload("192.0.2.1(rw,root_squash)"));
  EXPECT_EQ(read_nowait(me_), "later");
  ASSERT_TRUE(reload("192.0.2.9(rw)"));
  EXPECT_FALSE(store_->attributes_nowait(me_, file_));
}

TEST_P(AtOnce, RemovingAFileFreesItsSpace) {
  ASSERT_TRUE(warms_to(me_, "aaaa"));
  const std::uintmax_t before = fs::space(top_).free;
  ASSERT_TRUE(store_->remove_file(me_, root_, "file"));
  EXPECT_GT(fs::space(top_).free, before);
}

TEST_P(AtOnce, AFileOnADiskIsReadOnlyWhereNoReadAheadWouldStart) {
  if (!start_on_a_disk()) {
    GTEST_SKIP() << "this needs mkfs.ext4 and a loop device";
  }
  file_ = make(root_, "file", FileType::regular, 0644);
  ASSERT_EQ(write(me_, file_, std::string(200, 'a')), 0);
  ASSERT_TRUE(warms_to(me_, "aaaa"));

  const std::size_t cached = (Residency::kPartsAhead + 1) * Residency::kPartSize;
  std::ofstream(top_ / "file") << std::string(cached, 'a');
  fs::resize_file(top_ / "file", cached + 4 * Residency::kPartSize);
  ASSERT_TRUE(warms_to(me_, "aaaa"));
  EXPECT_EQ(read_nowait(me_, cached - Residency::kPartSize), "later");

  constexpr std::size_t kLargestPage = 65536;
  fs::resize_file(top_ / "file", 2 * kLargestPage);
  fs::resize_file(top_ / "file", std::uintmax_t{1} << 30);  // Only its start has pages.
  EXPECT_EQ(read_nowait(me_), "later");
  start();
  ASSERT_TRUE(eventually([&] {
    for (int count = 0; count < 300; ++count) {
      EXPECT_EQ(read(me_, file_), std::string(100, 'a'));
      EXPECT_EQ(read_nowait(me_, kLargestPage), "later");
    }
    return read_nowait(me_) == "aaaa";
  }));
}

TEST_P(AtOnce, APageThatWasReadCountsForAsLongAsItStaysCached) {
  constexpr std::uint64_t kSize = 2 * Residency::kPartSize;
  constexpr std::uint64_t kHole = Residency::kPartSize;
  fs::resize_file(top_ / "file", kSize);
  const UniqueFd file(::open((top_ / "file").c_str(), O_RDONLY | O_CLOEXEC));
  const Residency first = Residency::examine(file.get(), kSize);
  EXPECT_FALSE(first.covers(0, 1, kSize));
  first.note_read(0, 1);
  first.note_read(kHole, 1);
  EXPECT_TRUE(first.covers(kHole, 1, kSize));
  EXPECT_FALSE(first.covers(kHole - 1, 2, kSize));
  const Residency second = Residency::examine(file.get(), kSize, &first);
  EXPECT_TRUE(second.covers(0, 1, kSize));
  EXPECT_FALSE(second.covers(kHole, 1, kSize));
}

TEST_P(AtOnce, SixteenLoopsGetRightAnswersWhileExportsAndFilesChange) {
  const auto reload = [&](const std::string& line) {
    return store_->reload(parse_exports(line, "exports").table);
  };
  const std::string line = top_.string() + " 192.0.2.1(rw,no_root_squash)";
  std::atomic<int> answers = 0;
  std::vector<std::jthread> loops(16);
  for (std::jthread& loop : loops) {
    loop = std::jthread([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        const std::string text = read_nowait(me_);
        const auto attributes = store_->attributes_nowait(me_, file_);
        ASSERT_TRUE(text == "aaaa" || text == "later") << text;
        ASSERT_TRUE(!attributes || attributes->size == 200);
        answers += text == "aaaa" ? 1 : 0;
        std::this_thread::yield();
      }
    });
  }
  for (int round = 0; round < 5; ++round) {
    ASSERT_TRUE(reload(line));
    const int enough = answers + 100;
    ASSERT_TRUE(eventually([&] { return read(me_, file_)[0] == 'a' && answers > enough; }));
    ASSERT_TRUE(reload(""));  // This closes the export, and its cache.
    EXPECT_EQ(read_nowait(me_), "later");
  }
}

TEST(ReadMostly, AWriterExcludesReadersAndOtherWriters) {
  ReadMostlyMutex mutex;
  std::atomic<int> readers = 0;
  std::atomic<int> writers = 0;
  std::vector<std::jthread> threads(8);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int round = 0; round < 100; ++round) {
        const bool writes = round % 10 == 0;
        const auto reading = writes ? ReadMostlyMutex::ReadLock() : mutex.read();
        const auto writing = writes ? std::unique_lock(mutex) : std::unique_lock<ReadMostlyMutex>();
        ++(writes ? writers : readers);
        std::this_thread::yield();
        ASSERT_EQ(writers, writes ? 1 : 0);
        ASSERT_TRUE(!writes || readers == 0);
        --(writes ? writers : readers);
      }
    });
  }
}

TEST_P(AtOnce, NothingCountsAsResidentWhereTheKernelWillNotTell) {
  const UniqueFd file(::open((top_ / "file").c_str(), O_RDONLY | O_CLOEXEC));
  EXPECT_TRUE(Residency::examine(file.get(), 200).covers(0, 1, 200));
  const ActingAs reader(Credentials{7, 7});
  EXPECT_FALSE(Residency::examine(file.get(), 200).covers(0, 1, 200));
}

TEST_P(AtOnce, AFileIsAlwaysExaminedWithTheDaemonsIdentity) {
  const Inode inode = *Inode::adopt(::open((top_ / "file").c_str(), O_PATH | O_CLOEXEC));
  const FileCache cache(inode, [](CachedFile&) {});
  CachedFile file({}, inode);
  file.keep(CachedFile::Purpose::read_nowait, *inode.reopen(O_RDONLY));
  const IdentityKeeper keeper;
  ASSERT_TRUE(ActingAs(Credentials{7, 7}, Afterwards::keep).succeeded());
  cache.prepare_nowait_reads(file, inode);
  EXPECT_EQ(::setfsuid(kNoId), 0);
}

TEST_P(AtOnce, ARightToReadEndsWithAnAclThatLeavesTheModeAlone) {
  const auto set_locally = [&](std::uint32_t reader) {
    using enum AclTag;
    const std::string acl = nfs::acl_to_xattr(
        {{user_obj, 6}, {AclTag::user, 4, reader}, {group_obj}, {mask, 4}, {other}});
    return ::setxattr((top_ / "file").c_str(), kAccessAclName, acl.data(), acl.size(), 0);
  };
  ASSERT_EQ(set_locally(7), 0);
  ASSERT_TRUE(warms_to(user(7), "aaaa"));
  ASSERT_EQ(set_locally(8), 0);
  EXPECT_EQ(read_nowait(user(7)), "later");
  EXPECT_EQ(read(user(7), file_), "EACCES");
}

TEST_P(AtOnce, WhatAnOpenAllowsIsNotRememberedForItsUser) {
  ASSERT_EQ(::chmod((top_ / "file").c_str(), 0604), 0);
  ASSERT_TRUE(warms_to(user(7), "aaaa"));  // By now a verdict on the file would be kept.
  start();                                 // So that it is the opener for whom the file is opened.
  NfsCaller opener = user(8, {0});
  opener.open = Access::read;
  ASSERT_TRUE(warms_to(opener, "aaaa"));
  EXPECT_EQ(read_nowait(user(8, {0})), "later");
  EXPECT_EQ(read(user(8, {0}), file_), "EACCES");
}

TEST_P(AtOnce, ADirectoryIsAnsweredUntilItLeavesTheExport) {
  const fs::path outside = top_;
  fs::create_directory(top_ /= "inner");
  start();
  const Handle directory = make(root_, "directory", FileType::directory);
  ASSERT_TRUE(eventually([&] {
    return store_->attributes(me_, directory) && store_->attributes_nowait(me_, directory);
  }));
  fs::rename(top_ / "directory", outside / "inner2");
  EXPECT_FALSE(store_->attributes_nowait(me_, directory));
  EXPECT_EQ(probe(directory), ESTALE);
}

TEST_P(AtOnce, SubtreeChecksAndOtherFileSystemsAreLeftAlone) {
  start("*(rw,no_root_squash,subtree_check)");
  const Handle checked = find(root_, "file");
  ASSERT_TRUE(store_->attributes(me_, checked));
  EXPECT_FALSE(store_->attributes_nowait(me_, checked));

  ASSERT_TRUE(mount("ramfs", top_ = scratch_.path() / "ramfs", ""));
  start();
  const Handle file = make(root_, "file");
  ASSERT_EQ(write(me_, file, "a"), 0);
  EXPECT_FALSE(store_->attributes_nowait(me_, file));
}

}  // namespace
}  // namespace rpcrdma::storage
