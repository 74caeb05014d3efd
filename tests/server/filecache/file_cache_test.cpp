// What the file cache saves, in system calls and flushes, and the bounds that it keeps to.

#include <fcntl.h>
#include <sys/fsuid.h>
#include <sys/resource.h>

#include <climits>

#include "../vfs/failing_calls.hpp"
#include "../vfs/fixture.hpp"
#include "../vfs/system_calls.hpp"
#include "server/filecache/file_cache.hpp"

namespace rpcrdma::storage {
namespace {

class Costs : public StoreTest {
 protected:
  void SetUp() override {
    if (!can_act_as_others() || !mount("tmpfs", top_, "mode=777")) {
      GTEST_SKIP() << "other users and a mount need root";
    }
    start_with_descriptors(8192);
  }

  /// A cache takes its budget from the limit that it finds.
  void start_with_descriptors(rlim_t most) {
    rlimit usual{};
    ASSERT_EQ(::getrlimit(RLIMIT_NOFILE, &usual), 0);
    const rlimit wanted{most, std::max(most, usual.rlim_max)};
    ASSERT_EQ(::setrlimit(RLIMIT_NOFILE, &wanted), 0);
    start();
    ASSERT_EQ(::setrlimit(RLIMIT_NOFILE, &usual), 0);
  }

  std::vector<Handle> make_files(int count) {
    for (int number = 0; number < count; ++number) {
      std::ofstream(top_ / std::to_string(number)) << "x";
    }
    std::vector<Handle> files;
    const auto all = store_->list(me_, root_, 0, ListDetail::files, [](auto) { return true; });
    for (const ListedName& entry : all->names) {
      if (entry.name > "..") {
        files.push_back(entry.file->handle);
      }
    }
    return files;
  }

  void write_unstably(const std::vector<Handle>& files) {
    for (const Handle& file : files) {
      EXPECT_TRUE(store_->write(me_, file, 0, std::as_bytes(std::span("y")), Durability::none));
    }
  }

  /// The fewest system calls that `work` makes on a worker that has just done the same. A pause can
  /// make the cache let go, so it is tried a few times.
  static int repeated_cost(const std::function<void()>& work) {
    int least = INT_MAX;
    for (int attempt = 0; attempt < 3; ++attempt) {
      const auto prepare = [&] {
        thread_local const IdentityKeeper keeper;
        work();
        work();
      };
      least = std::min(least, test::SystemCalls(prepare, work).all());
    }
    return least;
  }

  /// What it takes an indexed handle to prove that its file is inside the export.
  static int place_check() { return GetParam() ? 2 : 0; }
};
INSTANTIATE_TEST_SUITE_P(, Costs, testing::Bool(), handle_kind_name);

TEST_P(Costs, OfARepeatedCallIncludeNoOpenNoSwitchOfIdentityAndNoWalk) {
  Handle directory = root_;
  for (int depth = 0; depth < 10; ++depth) {
    directory = make(directory, "d", FileType::directory, 0777);
  }
  const NfsCaller owner = user(1000, {50});
  const Handle file = store_->create(owner, directory, "file", {})->file.handle;
  // statx, pwrite, statx and fdatasync.
  EXPECT_EQ(repeated_cost([&] { EXPECT_EQ(write(owner, file, "text"), 0); }), 4 + place_check());
  // statx, two preads to find the end, and statx.
  EXPECT_EQ(repeated_cost([&] { EXPECT_EQ(read(owner, file), "text"); }), 4 + place_check());
  EXPECT_EQ(repeated_cost([&] { EXPECT_TRUE(store_->commit(owner, file)); }), 3 + place_check());
  EXPECT_EQ(repeated_cost([&] { EXPECT_TRUE(store_->attributes(owner, directory)); }), 3);
}

TEST_P(Costs, OfRepeatedChangesOfNamesIncludeNoSwitchOfIdentityAndOnTmpfsNoFlush) {
  const NfsCaller owner = user(1000, {50});
  const auto work = [&] {
    const auto made = store_->create(owner, root_, "new", {.attributes = {.mode = 0644}});
    EXPECT_EQ(made->file.attributes.uid, 1000U);
    EXPECT_EQ(store_->lookup(owner, root_, "new")->file->handle, made->file.handle);
    EXPECT_TRUE(store_->remove_file(owner, root_, "new"));
  };
  if (GetParam()) {  // The index is written as the daemon, and flushed through LMDB.
    std::atomic<int> flushes = 0;
    const test::FlushWatcher watcher([&] { ++flushes; });
    work();
    EXPECT_EQ(flushes, 0);
  } else {
    EXPECT_EQ(repeated_cost(work), 7 + 5 + 4);
  }
}

TEST_P(Costs, OfAFirstCallDoNotGrowWithTheDepth) {
  std::vector<Handle> directories{root_};
  while (directories.size() < 20) {
    directories.push_back(make(directories.back(), "d", FileType::directory));
  }
  const auto cost_at = [&](std::size_t depth) {
    start();
    const auto warm_up = [&] { EXPECT_EQ(probe(root_), 0); };
    const test::SystemCalls calls(warm_up, [&] { EXPECT_EQ(probe(directories[depth]), 0); });
    return calls.of(SYS_statx) + calls.of(SYS_newfstatat) + calls.of(SYS_openat2);
  };
  EXPECT_EQ(cost_at(19), cost_at(1));
}

TEST_P(Costs, AHeldFileOutlastsItsNameItsEntryAndItsStore) {
  const Handle file = make(root_, "file");
  ASSERT_EQ(write(me_, file, "kept"), 0);
  auto hold = store_->open_file(me_, file, Access::read, PermissionCheck::full)->hold;
  ASSERT_TRUE(store_->remove_file(me_, root_, "file"));
  EXPECT_EQ(count_open_below(top_), 1U);
  NfsCaller opener = me_;
  opener.has_it_open = true;
  EXPECT_EQ(read(opener, file), "kept");
  EXPECT_EQ(read(me_, file), "ESTALE");
  store_.reset();
  EXPECT_EQ(count_open_below(top_), 1U);
  hold.reset();
  EXPECT_EQ(count_open_below(top_), 0U);
}

TEST_P(Costs, AKeptIdentityServesNoOtherCaller) {
  const Handle own = store_->create(user(1000), root_, "own", {})->file.handle;
  const Handle roots = make(root_, "roots", FileType::regular, 0600);
  const IdentityKeeper keeper;
  const auto keep_owner = [&] {
    ASSERT_EQ(write(user(1000), own, "text"), 0);
    ASSERT_EQ(write(user(1000), own, "text"), 0);
    ASSERT_EQ(::setfsuid(kNoId), 1000);
  };
  keep_owner();
  EXPECT_EQ(write(user(1001), own, "x"), EACCES);
  keep_owner();
  EXPECT_EQ(read(user(1001), own), "EACCES");
  keep_owner();
  EXPECT_EQ(write(me_, roots, "x"), 0);
  keep_owner();
  EXPECT_EQ(store_->create(me_, root_, "new", {})->file.attributes.uid, 0U);
  const Handle closed = make(root_, "closed", FileType::directory, 0700);
  make(closed, "inside");
  keep_owner();
  EXPECT_TRUE(store_->lookup(me_, closed, "inside")->file);
  EXPECT_EQ(errno_of(store_->lookup(user(1000), closed, "inside")), EACCES);
  EXPECT_EQ(errno_of(store_->remove_file(user(1000), closed, "inside")), EACCES);
  EXPECT_FALSE(store_->permissions(user(1001), own)->read);
  EXPECT_TRUE(store_->remove_file(me_, closed, "inside"));
  keep_owner();
  resume_own_identity();
  ASSERT_EQ(::chown((top_ / "own").c_str(), 1002, 1002), 0);
  EXPECT_EQ(write(user(1000), own, "x"), EACCES);
}

TEST_P(Costs, OfUnstableWritesToManyFilesIncludeNoFlush) {
  const std::vector<Handle> files = make_files(300);
  EXPECT_EQ(
      test::SystemCalls([&] { write_unstably(files); }, [&] { write_unstably(files); }).flushes(),
      0);
}

TEST_P(Costs, AFullCacheFlushesWhatItCannotKeepAndLeavesWritersRoom) {
  constexpr std::size_t kBudget = 80;
  start_with_descriptors(8 * kBudget);
  const std::vector<Handle> files = make_files(100);
  const auto read_all = [&] {
    for (const Handle& file : files) {
      EXPECT_EQ(read(me_, file).at(0), 'x');
    }
    EXPECT_LE(count_open_below(top_), kBudget / 2);
  };
  const std::vector<Handle> few(files.end() - 15, files.end());
  EXPECT_EQ(test::SystemCalls(read_all, [&] { write_unstably(few); }).flushes(), 0);

  // Each file is flushed, by its writer or in the background, before it is closed.
  const std::vector<Handle> rest(files.begin(), files.end() - 15);
  std::atomic<std::size_t> flushes = 0;
  start_with_descriptors(8 * kBudget);
  const test::FlushWatcher watcher([&] { ++flushes; });
  write_unstably(rest);
  EXPECT_LE(count_open_below(top_), kBudget);
  EXPECT_TRUE(eventually([&] { return count_open_below(top_) == 0; }));
  EXPECT_EQ(flushes, rest.size());
}

TEST_P(Costs, AStuckExportLeavesOthersRoomForEveryKindOfFile) {
  using enum CachedFile::Purpose;
  const Inode inode = *Inode::adopt(::open(top_.c_str(), O_PATH | O_CLOEXEC));
  const auto id = [](int number) { return FileId{HandleKind::kernel, 1, std::to_string(number)}; };
  FileCache stuck(inode, [](CachedFile&) {});
  for (int number = 0;; ++number) {
    const FileCache::Ref dirty = stuck.enter(id(number), inode);
    dirty->keep(write, UniqueFd());
    if (!stuck.has_room_for(*dirty)) {
      break;
    }
    dirty->mark_unflushed();
  }
  FileCache healthy(inode, [](CachedFile&) {});
  const FileCache::Ref file = healthy.enter(id(0), inode);
  EXPECT_TRUE(healthy.has_room_for(*file));
  for (const auto purpose : {read, read_nowait, write}) {
    file->keep(purpose, UniqueFd());
    EXPECT_TRUE(healthy.has_room_for(*file));
  }
}

TEST(Verdicts, ExpireEvenForTheOwner) {
  CachedFile file({}, {});
  const Credentials owner{::geteuid(), ::getegid()};
  FileStat unchanged;
  unchanged.uid = owner.uid;
  const auto is_allowed = [&] { return file.is_allowed(owner, Access::write, unchanged); };
  ASSERT_TRUE(eventually([&] {
    file.remember_verdict(owner, Access::write, unchanged);
    return is_allowed();
  }));
  EXPECT_TRUE(eventually([&] { return !is_allowed(); }));
}

TEST_P(Costs, AFileThatIsStillReadIsFlushedAndClosedForWriting) {
  const Handle file = make(root_, "file");
  std::atomic<int> flushes = 0;
  const test::FlushWatcher watcher([&] { ++flushes; });
  write_unstably({file});
  // Its inode and the descriptor for reading remain.
  EXPECT_TRUE(eventually([&] { return read(me_, file)[0] == 'y' && count_open_below(top_) == 2; }));
  EXPECT_EQ(flushes, 1);
}

bool is_asleep(pid_t thread) {
  std::string stat;
  std::getline(std::ifstream("/proc/self/task/" + std::to_string(thread) + "/stat"), stat);
  return stat.find(") S ") != std::string::npos;
}

TEST_P(Costs, ACommitWaitsForTheFlushOfACreateThatFoundItsFile) {
  const Handle file = make(root_, "file");
  std::atomic<int> flushes = 0;
  std::atomic<pid_t> committing = 0;
  std::jthread committer;
  const test::FlushWatcher watcher([&] {
    if (flushes++ == 0) {
      committer = std::jthread([&] {
        committing = ::gettid();
        EXPECT_TRUE(store_->commit(me_, file));
      });
      EXPECT_TRUE(eventually([&] { return flushes > 1 || is_asleep(committing); }));
      EXPECT_EQ(flushes, 1);
    }
  });
  EXPECT_TRUE(store_->create(me_, root_, "file", {.if_exists = NewFile::IfExists::reuse}));
  ASSERT_TRUE(committer.joinable());
  committer.join();
}

TEST_P(Costs, CallsThatArriveDuringAFlushShareTheNext) {
  constexpr std::size_t kCallers = 16;
  if (!start_on_a_disk()) {
    GTEST_SKIP() << "this needs mkfs.ext4 and a loop device";
  }
  const Handle file = make(root_, "file");
  make_files(kCallers);
  const auto flushes_for = [&](const std::function<void(std::size_t)>& call) {
    std::array<std::atomic<pid_t>, kCallers> threads{};
    std::atomic<std::size_t> flushes = 0;
    const auto waits = [](pid_t thread) { return thread == ::gettid() || is_asleep(thread); };
    const test::FlushWatcher watcher([&] {
      EXPECT_TRUE(flushes++ > 0 || eventually([&] { return std::ranges::all_of(threads, waits); }));
    });
    std::vector<std::jthread> callers;
    callers.reserve(kCallers);
    for (std::size_t number = 0; number < kCallers; ++number) {
      callers.emplace_back([&, number] {
        threads[number] = ::gettid();
        call(number);
      });
    }
    callers.clear();
    return flushes.load();
  };
  EXPECT_LT(flushes_for([&](std::size_t) { EXPECT_EQ(write(me_, file, "x"), 0); }), kCallers / 2);
  const auto remove = [&](std::size_t number) {
    EXPECT_TRUE(store_->remove_file(me_, root_, std::to_string(number)));
  };
  const std::size_t flushes = flushes_for(remove);
  EXPECT_TRUE(flushes > 0 && flushes < kCallers / 2) << flushes;
}

}  // namespace
}  // namespace rpcrdma::storage
