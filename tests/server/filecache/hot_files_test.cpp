// The nowait calls must give the same answers as the blocking ones.

#include "server/filecache/hot_files.hpp"

#include <fcntl.h>
#include <sys/resource.h>

#include <algorithm>
#include <cstdlib>
#include <list>

#include "../vfs/fixture.hpp"

namespace rpcrdma::storage {
namespace {

class AtOnce : public StoreTest {
 protected:
  void SetUp() override {
    if (!can_act_as_others() || !mount("tmpfs", top_, "mode=777")) {
      GTEST_SKIP() << "kernel handles and a mount need root";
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

INSTANTIATE_TEST_SUITE_P(, AtOnce, testing::Values(false), handle_kind_name);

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

TEST_P(AtOnce, AFileOnADiskIsReadOnlyWhileAllOfItIsInMemory) {
  store_.reset();
  const std::string command =
      "cd '" + scratch_.path().string() +
      "' && mkfs.ext4 -qb 4096 disk 16M >/dev/null && mount -o loop disk top";
  if (std::system(command.c_str()) != 0) {  // NOLINT(cert-env33-c,concurrency-mt-unsafe)
    GTEST_SKIP() << "this needs mkfs.ext4 and a loop device";
  }
  mounts_.push_back(top_);
  fs::remove(state_ / "exports");  // Otherwise the export would wait for the tmpfs that it had.
  start();
  file_ = make(root_, "file", FileType::regular, 0644);
  ASSERT_EQ(write(me_, file_, std::string(200, 'a')), 0);
  ASSERT_TRUE(warms_to(me_, "aaaa"));

  fs::resize_file(top_ / "file", std::uintmax_t{1} << 30);  // Only its start has pages.
  EXPECT_EQ(read_nowait(me_), "later");
  start();
  for (int count = 0; count < 300; ++count) {
    ASSERT_EQ(read(me_, file_), std::string(100, 'a'));
    ASSERT_EQ(read_nowait(me_), "later");
  }
}

TEST_P(AtOnce, AllExportsTogetherHoldFewDescriptors) {
  store_.reset();
  const auto open_top = [&] { return *Inode::adopt(::open(top_.c_str(), O_PATH | O_CLOEXEC)); };
  const Inode root = open_top();
  rlimit usual{};
  ASSERT_EQ(::getrlimit(RLIMIT_NOFILE, &usual), 0);
  const rlimit low{160, usual.rlim_max};
  ASSERT_EQ(::setrlimit(RLIMIT_NOFILE, &low), 0);
  std::list<HotFiles> caches;
  for (int count = 0; count < 30; ++count) {
    caches.emplace_back(root).keep({HandleKind::kernel}, open_top());
  }
  ASSERT_EQ(::setrlimit(RLIMIT_NOFILE, &usual), 0);
  EXPECT_GE(std::ranges::count_if(caches, &HotFiles::empty), 20);
}

TEST_P(AtOnce, DirectoriesBelowTheRootAndOtherFileSystemsAreLeftAlone) {
  const Handle directory = make(root_, "directory", FileType::directory);
  ASSERT_TRUE(store_->attributes(me_, directory));
  EXPECT_FALSE(store_->attributes_nowait(me_, directory));

  const auto open_root = [] { return *Inode::adopt(::open("/proc", O_PATH | O_CLOEXEC)); };
  const Inode root = open_root();
  HotFiles files(root);
  files.keep({}, open_root());
  EXPECT_TRUE(files.empty());
}

}  // namespace
}  // namespace rpcrdma::storage
