// When a directory is listed for a program that looks its files up one by one.

#include "caching_mount.hpp"

namespace rpcrdma::client {
namespace {

struct WalkedMount : CachingMount {
  explicit WalkedMount(const CacheSettings& settings = {}) : CachingMount(settings) {
    server.page_entries = 100;
    for (int number = 0; number < 300; ++number) {
      server.add(server.top(), name_of(number), {S_IFREG | 0644});
    }
    clock.run_for(20ms);
  }

  static std::string name_of(int number) { return std::to_string(1000 + number); }

  void look_up_all(Duration pause = {}) {
    for (int number = 0; number < 300; ++number) {
      ASSERT_EQ(look_up(name_of(number)), 0);
      ASSERT_EQ(held.back()->handle, server.top().names.at(name_of(number)));
      clock.run_for(pause);
    }
  }
};

TEST(StatAhead, AWalkCostsACallForEachPage) {
  WalkedMount mount;
  for (int walks = 1; walks <= 2; ++walks) {
    mount.look_up_all();
    EXPECT_EQ(mount.server.calls["lookup"], walks);
    EXPECT_EQ(mount.server.calls["list"], 3 * walks);
    mount.clock.run_for(2min);
  }
}

TEST(StatAhead, NothingIsListedForOccasionalLookupsOrAgainstAnOption) {
  WalkedMount occasional;
  occasional.look_up_all(2s);
  EXPECT_EQ(occasional.server.calls["list"], 0);
  for (const CacheSettings& settings : {CacheSettings{.list_with_attributes = false},
                                        {.lookups = LookupCache::none},
                                        {.files{0s, 0s}}}) {
    WalkedMount mount(settings);
    mount.look_up_all();
    EXPECT_EQ(mount.server.calls["list"], 0);
  }
}

TEST(StatAhead, StopsWhileItsPagesGoUnused) {
  WalkedMount mount;
  for (int round = 0; round < 10; ++round) {
    EXPECT_EQ(mount.look_up("1000"), 0);
    EXPECT_EQ(mount.look_up("1001"), 0);
    mount.clock.run_for(2min);
  }
  EXPECT_EQ(mount.server.calls["list"], 1);
}

TEST(StatAhead, ADirectoryThatMayNotBeListedIsTriedOnce) {
  WalkedMount mount;
  mount.server.errors["list"] = EACCES;
  mount.look_up_all();
  EXPECT_EQ(mount.server.calls["list"], 1);
}

TEST(StatAhead, ShowsNoFileToAUserWhoMayOnlyReadTheDirectory) {
  WalkedMount mount;
  mount.server.top().attributes.mode = S_IFDIR | 0744;
  EXPECT_EQ(mount.look_up("1000"), 0);
  const Caller other{.credentials = {.uid = 1000}};
  EXPECT_EQ(error_of(mount.run(mount.files.lookups.lookup(other, mount.top, "1001"))), EACCES);
  EXPECT_EQ(mount.server.calls["list"], 1);
}

TEST(StatAhead, FilesThatNobodyAsksForAreBoundedAndDropped) {
  WalkedMount mount({.max_inodes = 40});
  EXPECT_EQ(mount.look_up("1000"), 0);
  EXPECT_EQ(mount.look_up("1001"), 0);
  EXPECT_EQ(mount.top.dentries().all().size(), 2U + 10U);
  mount.clock.run_for(2 * RecentInodes::kLifetime);
  EXPECT_EQ(mount.top.dentries().all().size(), 2U);
}

}  // namespace
}  // namespace rpcrdma::client
