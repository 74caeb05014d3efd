// Which small files are fetched before they are opened.

#include <algorithm>
#include <random>

#include "caching_mount.hpp"

namespace rpcrdma::client {
namespace {

struct LastingDelegation final : Delegation {
  Duration trusted_for() const override { return 1min; }
  bool is_write() const override { return false; }
  bool came_with(OpenState /*state*/) const override { return true; }
  OpenState open_locally(const Caller& /*caller*/, Rights /*rights*/) override { return 0; }
  void give_back() override {}
};

/// Fetches the fake server's files, nine in a call.
struct FakeDelegations final : DelegationOps {
  explicit FakeDelegations(FakeServer& served_by) : server(served_by) {}

  DelegationPtr find(const FileHandle& /*file*/) const override {
    return grants ? std::make_shared<LastingDelegation>() : nullptr;
  }
  bool are_wanted() const override { return true; }

  AsyncResult<std::vector<FetchedFile>> fetch(const Caller& caller, const FileHandle& directory,
                                              std::span<const FileToFetch> files,
                                              std::size_t& tried) override {
    (void)co_await server.space(caller, directory);  // Takes a call's time.
    ++calls;
    tried = std::min<std::size_t>(files.size(), 9);
    fetched += tried;
    const auto& names = server.files.at(directory).names;
    std::vector<FetchedFile> found;
    for (std::size_t index = 0; index < tried; ++index) {
      if (const auto name = names.find(files[index].name); name != names.end()) {
        const Attributes attributes = server.files.at(name->second).attributes;
        found.push_back({index, {name->second, {1, {kMayRead, attributes}}}});
      }
    }
    co_return found;
  }

  FakeServer& server;
  bool grants = true;
  std::size_t calls = 0;
  std::size_t fetched = 0;
};

/// Its server lists names backwards, so the two orders differ.
struct FetchAheadTest : testing::Test, CachingMount {
  FetchAheadTest() {
    server.page_entries = 100;
    server.lists_backwards = true;
  }

  /// Gives the files of a new directory, in the order of its listing.
  std::vector<InodePtr> list_new_directory(int count) {
    const std::string name = std::to_string(server.files.size());
    const FileHandle handle = server.add(server.top(), name, {S_IFDIR | 0755});
    for (int number = 0; number < count; ++number) {
      server.add(server.files.at(handle), std::to_string(1000 + number), {S_IFREG | 0644});
    }
    EXPECT_EQ(look_up(name), 0);
    list(held.back().get());
    return {held.end() - count, held.end()};
  }

  /// Gives how many needed a call of their own.
  int read_files(const std::vector<InodePtr>& in_order) {
    int missed = 0;
    for (const InodePtr& file : in_order) {
      ahead.note_open(me, *file);
      EXPECT_TRUE(clock.run_until([&] { return !small_files.is_being_fetched(*file); }));
      missed += file->cache.is_vouched_for() ? 0 : 1;
    }
    clock.run_for(1s);
    return missed;
  }

  FakeDelegations delegations{server};
  DelegatedFiles delegated{files.context, delegations, files.inodes};
  SmallFiles small_files{files.context, delegations, files.inodes, files.dentry_policy, delegated};
  FetchAhead ahead{files.context, small_files, files.stat_ahead};
};

TEST_F(FetchAheadTest, FollowsTheListingOrTheNames) {
  for (const bool by_name : {false, true}) {
    std::vector<InodePtr> in_order = list_new_directory(500);
    if (by_name) {
      std::ranges::reverse(in_order);
    }
    EXPECT_EQ(read_files(in_order), 2);
    EXPECT_LT(std::exchange(delegations.calls, 0), 70U);
    EXPECT_EQ(std::exchange(delegations.fetched, 0), 498U);
  }
}

TEST_F(FetchAheadTest, AWalkGoesOnIntoTheNextDirectoryAtOnce) {
  read_files(list_new_directory(60));
  delegations.calls = 0;
  EXPECT_EQ(read_files(list_new_directory(30)), 0);
  EXPECT_EQ(delegations.calls, 4U);
}

TEST_F(FetchAheadTest, LeavesAShuffledPassAlone) {
  std::vector<InodePtr> shuffled = list_new_directory(500);
  std::ranges::shuffle(shuffled, std::mt19937(1));
  read_files(shuffled);
  EXPECT_LE(delegations.calls, 1U);
}

TEST_F(FetchAheadTest, StopsIfTheFilesGoUnread) {
  for (int round = 0; round < 40; ++round) {
    const std::vector<InodePtr> listed = list_new_directory(30);
    read_files({listed.begin() + 10, listed.begin() + 13});
  }
  EXPECT_LT(delegations.calls, 8U);
}

TEST_F(FetchAheadTest, StopsWithoutDelegationsAndStartsAgainWithThem) {
  delegations.grants = false;
  read_files(list_new_directory(500));
  EXPECT_LT(delegations.fetched, 80U);
  delegations.grants = true;
  EXPECT_LT(read_files(list_new_directory(500)), 80);
}

TEST_F(FetchAheadTest, TakesALookupsPlaceOnlyWhereThatFindsSmallFiles) {
  add_elsewhere("a");
  add_elsewhere("b");
  EXPECT_FALSE(ahead.expects_small_file(top, "b"));
  FetchAhead::note_lookup(top, run(files.lookups.ask_server(me, top, "a"))->get());
  ASSERT_TRUE(ahead.expects_small_file(top, "b"));
  const InodePtr fetched = *run(ahead.fetch_named(me, top, "b"));
  ASSERT_TRUE(fetched);
  EXPECT_EQ(fetched->handle, server.top().names.at("b"));

  EXPECT_EQ(*run(ahead.fetch_named(me, top, "missing")), nullptr);
  delegations.grants = false;
  EXPECT_EQ(*run(ahead.fetch_named(me, top, "a")), nullptr);
  FetchAhead::note_lookup(top, nullptr);
  EXPECT_FALSE(ahead.expects_small_file(top, "other"));
}

}  // namespace
}  // namespace rpcrdma::client
