// Handles and the state directory: what must stay valid, and what must go stale.

#include <fcntl.h>

#include <atomic>
#include <future>
#include <thread>

#include "../vfs/fixture.hpp"
#include "server/fh/handle.hpp"
#include "server/fh/handle_index.hpp"
#include "server/fh/search_queue.hpp"
#include "server/vfs/bytes.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::storage {
namespace {

class Handles : public StoreTest {};
INSTANTIATE_TEST_SUITE_P(, Handles, testing::Bool(), handle_kind_name);

std::string hex(const Handle& handle) {
  std::string text;
  for (const std::byte byte : handle) {
    text += {"0123456789abcdef"[int(byte) >> 4], "0123456789abcdef"[int(byte) & 15]};
  }
  return text;
}

// Clients hold handles made by earlier releases. The expected bytes were worked out from the format
// with another implementation of BLAKE2b and SipHash.
TEST(HandleFormat, NeverChanges) {
  SecretKey key{};
  key.fill(7);
  const Handle handle =
      HandleCodec(key).encode(digest("fsid 17"), {HandleKind::kernel, 1, "abcdefgh"});
  EXPECT_EQ(hex(handle),
            "01010100097e98d58b2d527f61626364656667681f08193252984bff8398f155d4ce0d61");
}

TEST_P(Handles, SurviveRenamesLinksAndARestart) {
  const Handle directory = make(root_, "directory", FileType::directory);
  const Handle file = make(directory, "file");
  ASSERT_EQ(write(me_, file, "kept"), 0);
  ASSERT_TRUE(store_->rename(me_, directory, "file", directory, "moved"));
  ASSERT_TRUE(store_->link(me_, file, directory, "linked"));
  ASSERT_TRUE(store_->remove_file(me_, directory, "moved"));
  ASSERT_TRUE(
      store_->rename(me_, root_, "directory", make(root_, "above", FileType::directory), "new"));
  const WriteVerifier write_verifier = store_->commit(me_, file)->write_verifier;
  const Handle old_root = root_;

  start();
  EXPECT_EQ(root_, old_root);
  EXPECT_EQ(read(me_, file), "kept");
  EXPECT_EQ(find(directory, "linked"), file);
  EXPECT_NE(store_->commit(me_, file)->write_verifier, write_verifier);
}

TEST_P(Handles, SurviveRenamesBehindTheServersBack) {
  const Handle file = make(make(root_, "directory", FileType::directory), "file");
  fs::create_directories(top_ / "x/y");
  fs::rename(top_ / "directory", top_ / "x/y/z");
  EXPECT_EQ(probe(file), 0);
}

TEST(Searches, TellCallersToRetryAndAreShared) {
  using namespace std::chrono_literals;
  std::promise<void> begun;
  std::promise<void> may_end;
  std::vector<SearchQueue::Inodes> searches;
  SearchQueue queue([&](const SearchQueue::Inodes& inodes) -> ErrnoOr<void> {
    searches.push_back(inodes);
    if (searches.size() > 1) {
      return Errno{EIO};
    }
    begun.set_value();
    may_end.get_future().wait();
    return {};
  });
  EXPECT_EQ(errno_of(queue.await(1, 0ms)), EAGAIN);
  begun.get_future().wait();
  for (const std::uint64_t ino : {1, 2, 3}) {
    EXPECT_EQ(errno_of(queue.await(ino, 1ms)), EAGAIN);
  }
  may_end.set_value();
  EXPECT_EQ(errno_of(queue.await(2, 1min)), EIO);
  EXPECT_EQ(errno_of(queue.await(3, 0ms)), EIO) << "a failure waits for its caller";
  EXPECT_EQ(searches, (std::vector<SearchQueue::Inodes>{{1}, {2, 3}}));
}

TEST(Index, ALazyErasureShowsAtOnceAndSparesALaterRecord) {
  const test::ScratchDirectory scratch;
  auto index = *HandleIndex::open(scratch.path() / "index");
  const auto put = [&](std::uint64_t ino, std::uint64_t stamp) {
    return index->update([=](auto& in) { in.put({1, ino}, IndexRecord{stamp}); });
  };
  const auto stamp_of = [&](std::uint64_t ino) {
    return index->get({1, ino})->value_or(IndexRecord{}).stamp;
  };
  ASSERT_TRUE(put(1, 10) && put(2, 20));
  index->erase_lazily({1, 1});
  EXPECT_EQ(stamp_of(1), 0U);
  ASSERT_TRUE(put(1, 11));
  index->erase_lazily({1, 2});
  index.reset();
  index = *HandleIndex::open(scratch.path() / "index");
  EXPECT_EQ(stamp_of(1), 11U);
  EXPECT_EQ(stamp_of(2), 0U);
}

TEST(Index, UpdatesFromManyThreadsAreEachStoredWhenTheyReturn) {
  const test::ScratchDirectory scratch;
  const auto index = *HandleIndex::open(scratch.path() / "index");
  std::vector<std::jthread> threads(16);
  for (std::uint64_t ino = 0; ino < threads.size(); ++ino) {
    threads[ino] = std::jthread([&, ino] {
      for (std::uint64_t stamp = 1; stamp < 5; ++stamp) {
        ASSERT_TRUE(index->update([=](auto& in) { in.put({1, ino}, IndexRecord{stamp}); }));
        EXPECT_EQ(*index->get({1, ino}), IndexRecord{stamp});
        index->erase_lazily({1, ino});
      }
    });
  }
}

TEST_P(Handles, StayValidWhileTheirDirectoryIsBeingRenamed) {
  start("*(rw,async,no_root_squash)");
  const Handle file = make(make(root_, "0", FileType::directory), "file");
  std::atomic<bool> done = false;
  std::thread renamer([&] {
    for (int name = 0; name < 50; ++name) {
      EXPECT_TRUE(
          store_->rename(me_, root_, std::to_string(name), root_, std::to_string(name + 1)));
    }
    done = true;
  });
  int failures = 0;
  while (!done) {
    failures += probe(file) != 0;
  }
  renamer.join();
  EXPECT_EQ(failures, 0);
}

TEST_P(Handles, SurviveReorderedExportsAndTellThemApart) {
  fs::create_directory(scratch_.path() / "other");
  const std::string other = (scratch_.path() / "other").string();
  const Handle file = make(root_, "file");
  ASSERT_TRUE(open(other + " *(rw)\n" + top_.string() + " *(rw)"));
  EXPECT_EQ(probe(file), 0);
  const Handle elsewhere = *store_->mount(me_, other);
  EXPECT_EQ(errno_of(store_->link(me_, file, elsewhere, "x")), EXDEV);
  EXPECT_EQ(errno_of(store_->rename(me_, root_, "file", elsewhere, "x")), EXDEV);
  ASSERT_TRUE(open(other + " *(rw)"));
  EXPECT_EQ(probe(file), ESTALE);
}

TEST_P(Handles, GoStaleWithTheirFileEvenIfItsInodeIsReused) {
  const Handle held = make(root_, "held");
  const UniqueFd holder(::open((top_ / "held").c_str(), O_RDONLY));
  ASSERT_TRUE(store_->remove_file(me_, root_, "held"));
  EXPECT_EQ(probe(held), ESTALE);

  const Handle replaced = make(root_, "name");
  fs::remove(top_ / "name");
  std::ofstream(top_ / "name") << "another";
  EXPECT_EQ(probe(replaced), ESTALE);
  EXPECT_NE(find(root_, "name"), replaced);
  EXPECT_EQ(probe(replaced), ESTALE);
}

TEST_P(Handles, GoStaleWhenTheirDirectoryLeavesTheExport) {
  Handle deep = make(root_, "directory", FileType::directory);
  for (int level = 0; level < 70; ++level) {
    deep = make(deep, "d", FileType::directory);
  }
  EXPECT_EQ(probe(deep), 0);
  fs::rename(top_ / "directory", scratch_.path() / "outside");
  EXPECT_EQ(probe(deep), ESTALE);
  EXPECT_EQ(errno_of(store_->lookup(me_, deep, "..")), ESTALE);
}

TEST_P(Handles, AreRefusedWithAnyBitChangedOrAnotherKey) {
  for (std::size_t bit = 0; bit < root_.size() * 8; ++bit) {
    Handle altered = root_;
    altered[bit / 8] ^= std::byte(1 << bit % 8);
    ASSERT_EQ(probe(altered), ESTALE) << bit;
  }
  EXPECT_EQ(probe({}), kMalformedHandle.number);
  EXPECT_EQ(log_->records("refused").size(), 1U) << "repeats are not logged";
  const Handle old_root = root_;
  state_ += "2";
  start();
  EXPECT_EQ(probe(old_root), ESTALE);
}

TEST_P(Handles, WorkOnAnOverlayAndWhereTheFileSystemHasNone) {
  const std::string base = scratch_.path();
  for (const char* name : {"lower/directory", "upper", "work"}) {
    fs::create_directories(scratch_.path() / name);
  }
  std::ofstream(base + "/lower/directory/file") << "low";
  if (!mount("overlay", base + "/overlay",
             "lowerdir=" + base + "/lower,upperdir=" + base + "/upper,workdir=" + base + "/work") ||
      !mount("ramfs", base + "/ramfs", "")) {
    GTEST_SKIP() << "mounting an overlay needs root";
  }
  fs::copy(base + "/lower", base + "/ramfs", fs::copy_options::recursive);
  for (const char* name : {"overlay", "ramfs"}) {
    top_ = scratch_.path() / name;
    start();
    const Handle directory = find(root_, "directory");
    const Handle file = find(directory, "file");
    ASSERT_EQ(write(me_, file, "new"), 0) << name;
    ASSERT_TRUE(store_->rename(me_, directory, "file", root_, "moved")) << name;
    start();
    EXPECT_EQ(read(me_, file), "new") << name;
    ASSERT_TRUE(store_->remove_file(me_, root_, "moved"));
    make(root_, "moved");
    EXPECT_EQ(probe(file), ESTALE) << name;
  }
}

TEST_P(Handles, FollowACopiedKey) {
  const Handle old_root = root_;
  fs::create_directory(scratch_.path() / "second");
  fs::copy(state_ / "key", scratch_.path() / "second");
  state_ = scratch_.path() / "second";
  start();
  EXPECT_EQ(root_, old_root);
}

TEST_P(Handles, StateIsPrivateAndHeldByOneServer) {
  EXPECT_EQ(fs::status(state_).permissions(), fs::perms::owner_all);
  EXPECT_EQ(fs::status(state_ / "key").permissions(), fs::perms(0600));
  const auto second = FileStore::open({}, {state_});
  ASSERT_FALSE(second);
  EXPECT_NE(second.error().message.find("another server"), std::string::npos);
}

TEST_P(Handles, DamagedStateIsReportedAndLeftAlone) {
  const auto contents = [](const fs::path& path) {
    std::ifstream file(path);
    return std::string(std::istreambuf_iterator<char>(file), {});
  };
  store_.reset();
  const std::string exports = top_.string() + " *";
  for (const char* name : {"key", "format", "index"}) {
    const fs::path path = state_ / name;
    if (!fs::exists(path)) {
      continue;
    }
    const std::string good = contents(path);
    std::string flipped = good;
    flipped[name == std::string("format") ? 14 : 17] ^= 1;
    for (const std::string& bad : {flipped, good.substr(0, good.size() * 2 / 3), std::string()}) {
      std::ofstream(path) << bad;
      const auto opened = open(exports);
      ASSERT_FALSE(opened) << name << " of " << bad.size() << " bytes";
      EXPECT_NE(opened.error().message.find(path), std::string::npos) << opened.error().message;
      EXPECT_TRUE(contents(path) == bad);
    }
    std::ofstream(path) << good;
  }
  fs::remove(state_ / "key");
  EXPECT_FALSE(open(exports));
}

}  // namespace
}  // namespace rpcrdma::storage
