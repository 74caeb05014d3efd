// Which names and listings are remembered, for how long, and at what cost in calls.

#include "caching_mount.hpp"

namespace rpcrdma::client {
namespace {

TEST(DentryCache, OneCallRenewsEveryNameOfAnUnchangedDirectory) {
  CachingMount mount;
  mount.add_elsewhere("a");
  mount.add_elsewhere("b");
  const auto look_at_all = [&] {
    for (const char* name : {"x", "y", "a", "b"}) {
      EXPECT_EQ(mount.look_up(name), name[0] < 'x' ? 0 : ENOENT);
    }
    return mount.calls_since_last_asked();
  };
  look_at_all();
  EXPECT_EQ(look_at_all(), 0);
  mount.clock.run_for(1500ms);
  EXPECT_EQ(look_at_all(), 1);
}

TEST(DentryCache, AnotherClientsChangeIsSeenWithinASecond) {
  CachingMount mount;
  mount.add_elsewhere("old");
  EXPECT_EQ(mount.look_up("old"), 0);
  EXPECT_EQ(mount.look_up("new"), ENOENT);
  mount.server.drop_name(mount.server.top(), "old");
  mount.add_elsewhere("new");
  mount.clock.run_for(1s);
  EXPECT_EQ(mount.look_up("new"), 0);
  EXPECT_EQ(mount.look_up("old"), ENOENT);
}

TEST(DentryCache, ANameThatWasNeverLookedForIsSeenAtOnce) {
  CachingMount mount;
  mount.add_elsewhere("a");
  EXPECT_EQ(mount.list(), "a");
  mount.add_elsewhere("b");
  EXPECT_EQ(mount.look_up("b"), 0);
}

TEST(DentryCache, OurOwnChangesKeepTheOtherNamesButNotOneThatFollowedAnothers) {
  CachingMount mount;
  const OpenFilePtr first = mount.create("first");
  EXPECT_EQ(mount.look_up("theirs"), ENOENT);
  mount.clock.run_for(5ms);
  const OpenFilePtr second = mount.create("second");
  EXPECT_TRUE(
      mount.run(mount.files.remover.rename(mount.me, mount.top, "second", mount.top, "moved")));
  mount.calls_since_last_asked();
  EXPECT_EQ(mount.look_up("first"), 0);
  EXPECT_EQ(mount.look_up("theirs"), ENOENT);
  EXPECT_EQ(mount.calls_since_last_asked(), 0);

  mount.add_elsewhere("theirs");
  mount.clock.run_for(5ms);
  const OpenFilePtr third = mount.create("third");
  EXPECT_EQ(mount.look_up("theirs"), 0);
}

TEST(DentryCache, LookupcacheChoosesWhatIsRemembered) {
  for (const auto& [choice, expected] :
       {std::pair(LookupCache::all, 0), {LookupCache::positive, 1}, {LookupCache::none, 2}}) {
    CachingMount mount({.lookups = choice});
    mount.add_elsewhere("there");
    for (int round = 0; round < 2; ++round) {
      mount.calls_since_last_asked();
      mount.look_up("there");
      mount.look_up("missing");
    }
    EXPECT_EQ(mount.calls_since_last_asked(), expected);
  }
}

TEST(DentryCache, WithoutCloseToOpenANameLastsAsLongAsItsDirectorysAttributes) {
  CachingMount mount({.files{600s, 600s}, .directories{600s, 600s}, .close_to_open = false});
  mount.add_elsewhere("a");
  mount.look_up("a");
  mount.calls_since_last_asked();
  mount.clock.run_for(590s);
  mount.look_up("a");
  EXPECT_EQ(mount.calls_since_last_asked(), 0);
  mount.clock.run_for(20s);
  mount.look_up("a");
  EXPECT_EQ(mount.calls_since_last_asked(), 1);
}

TEST(DentryCache, ALookupOfADentryThatTheKernelHasGoesToTheServer) {
  CachingMount mount;
  mount.add_elsewhere("lock");
  const InodePtr inode = *mount.run(mount.files.lookups.lookup(mount.me, mount.top, "lock"));
  EXPECT_GT(mount.files.entry_timeouts.grant(mount.top, "lock", inode.get()), 0s);
  mount.server.drop_name(mount.server.top(), "lock");
  EXPECT_EQ(mount.look_up("lock"), ENOENT);
}

TEST(DentryCache, AfterAStaleHandleEveryNameIsAskedForAgain) {
  CachingMount mount;
  mount.add_elsewhere("a");
  mount.add_elsewhere("b");
  mount.look_up("a");
  mount.look_up("b");
  mount.server.drop_name(mount.server.top(), "a");
  mount.server.drop_name(mount.server.top(), "b");
  EXPECT_EQ(error_of(mount.run(mount.files.opener.open(mount.me, *mount.held[0], kMayRead))),
            ESTALE);
  EXPECT_EQ(mount.look_up("b"), ENOENT);
}

TEST(DentryCache, NegativeDentriesAreBounded) {
  CachingMount mount;
  const TimePoint now = mount.clock.now();
  for (std::size_t name = 0; name < DentryCache::kMaxNegative + 10; ++name) {
    mount.top.dentries().remember(std::to_string(name), nullptr, now, now + 1s);
  }
  EXPECT_EQ(mount.top.dentries().all().size(), DentryCache::kMaxNegative);
  EXPECT_EQ(mount.top.dentries().find("9", now), nullptr);
  EXPECT_NE(mount.top.dentries().find("10", now), nullptr);
}

TEST(DentryCache, ADirectoryIsKnownWholeUntilOneOfItsNamesIsInDoubt) {
  CachingMount mount;
  const DentryPolicy& policy = mount.files.dentry_policy;
  mount.add_elsewhere("a");
  mount.add_elsewhere("b");
  EXPECT_FALSE(policy.expects_missing(mount.top, "new"));
  mount.list();
  EXPECT_FALSE(policy.expects_missing(mount.top, "a"));
  const InodePtr made = *mount.run(mount.files.creator.make(mount.me, mount.top, "d", {S_IFDIR}));
  EXPECT_TRUE(mount.run(mount.files.remover.rename(mount.me, mount.top, "a", *made, "moved")));
  EXPECT_TRUE(policy.expects_missing(mount.top, "a"));
  EXPECT_TRUE(policy.expects_missing(*made, "new"));
  EXPECT_FALSE(policy.expects_missing(*made, "moved"));

  mount.held.pop_back();
  EXPECT_FALSE(policy.expects_missing(mount.top, "b"));
  mount.clock.run_for(1s);
  EXPECT_FALSE(policy.expects_missing(*made, "new"));
}

TEST(DentryCache, TheKernelKeepsNamesInAClosedDirectoryOnlyIfTheServerLetsRootSearchIt) {
  CachingMount mount({.list_with_attributes = false, .kernel_checks_access = true});
  mount.server.top().attributes.mode = S_IFDIR | 0700;
  const auto timeout_after_lookup = [&](uid_t user, const char* name) {
    const Caller caller{.credentials = {.uid = user}};
    const InodePtr file = *mount.run(mount.files.lookups.lookup(caller, mount.top, name));
    return mount.files.entry_timeouts.grant(mount.top, name, file.get());
  };
  for (const char* name : {"a", "b", "c"}) {
    mount.add_elsewhere(name);
  }
  EXPECT_EQ(timeout_after_lookup(1000, "a"), 0s);
  EXPECT_GT(timeout_after_lookup(0, "b"), 0s);
  EXPECT_TRUE(mount.run(
      mount.files.attribute_writer.set_attributes(mount.me, mount.top, {.permissions = 0500})));
  EXPECT_EQ(timeout_after_lookup(1000, "c"), 0s);
}

TEST(ListingCacheBudget, IsTheLimitOnInodes) {
  for (const auto& [limit, pages] : {std::pair(5000U, 0), {4999U, 5}}) {
    CachingMount mount({.max_inodes = limit});
    mount.server.page_entries = 1000;
    for (int name = 0; name < 5000; ++name) {
      mount.server.add(mount.server.top(), std::to_string(name), {S_IFREG});
    }
    const std::string first = mount.list();
    mount.calls_since_last_asked();
    EXPECT_TRUE(mount.list() == first);
    EXPECT_EQ(mount.server.calls["list"], pages);
  }
}

struct OpenDirectory : testing::Test, CachingMount {
  OpenDirectory() {
    add_elsewhere("a");
    add_elsewhere("b");
    look_up("missing");
    calls_since_last_asked();
  }
  std::unique_ptr<Listing> open() { return *run(files.directory_reader.open(me, top)); }
};

TEST_F(OpenDirectory, CostsNoCallBesidesTheListing) {
  EXPECT_EQ(list(), "ab");
  EXPECT_EQ(calls_since_last_asked(), 1);
}

TEST_F(OpenDirectory, AFirstReadShowsWhatHasHappenedSinceTheOpen) {
  const auto first = open();
  const OpenFilePtr ours = create("c");
  EXPECT_EQ(run(first->read(nullptr, 0))->size(), 3U);
  const auto second = open();
  server.drop_name(server.top(), "a");
  clock.run_for(1s);
  EXPECT_EQ(run(second->read(nullptr, 0))->size(), 2U);
}

TEST_F(OpenDirectory, APageThatWasOnlyGlancedAtServesTheNextOpener) {
  const auto glance = open();
  ASSERT_TRUE(run(glance->read(nullptr, 0)));
  files.directory_reader.close(*glance);
  EXPECT_EQ(list(), "ab");
  EXPECT_EQ(server.calls["list"], 1);
}

TEST_F(OpenDirectory, OneThatIsNeverReadIsListedOnlyOnce) {
  for (int round = 0; round < 3; ++round) {
    files.directory_reader.close(*open());
  }
  EXPECT_EQ(server.calls["list"], 1);
}

struct ListingCache : testing::Test, CachingMount {
  ListingCache() {
    for (const char* name : {"a", "b", "c", "d"}) {
      add_elsewhere(name);
    }
    list();
    calls_since_last_asked();
  }
};

TEST_F(ListingCache, AnUnchangedDirectoryCostsOnlyItsOpen) {
  EXPECT_EQ(list(), "abcd");
  EXPECT_EQ(look_up("c"), 0);
  EXPECT_EQ(calls_since_last_asked(), 1);
}

TEST_F(ListingCache, AnyChangeIsSeenAtTheNextOpen) {
  add_elsewhere("e");
  EXPECT_EQ(list(), "abcde");
  const OpenFilePtr ours = create("f");
  EXPECT_EQ(list(), "abcdef");
  EXPECT_TRUE(run(files.remover.unlink(me, top, "a")));
  EXPECT_EQ(list(), "bcdef");
}

TEST_F(ListingCache, OurOwnRenameIsListedEvenIfItsNameIsNotRemembered) {
  const InodePtr spool = *run(files.creator.make(me, top, "spool", {.mode = S_IFDIR | 0755}));
  EXPECT_TRUE(run(files.remover.rename(me, top, "b", *spool, "b")));
  clock.run_for(20ms);
  EXPECT_EQ(list(spool.get()), "b");
  add_elsewhere("e");
  EXPECT_TRUE(run(files.remover.rename(me, top, "a", *spool, "a")));
  EXPECT_EQ(list(spool.get()), "ab");
}

TEST_F(ListingCache, AgedAttributesAreFetchedByThePageAndNotByTheFile) {
  clock.run_for(10s);
  list();
  for (const char* name : {"a", "b", "c", "d"}) {
    look_up(name);
  }
  EXPECT_EQ(server.calls["list"], 2);
  EXPECT_EQ(server.calls["lookup"], 0);
}

TEST_F(ListingCache, IsDroppedWithTheFirstOfItsInodes) {
  held.pop_back();
  EXPECT_EQ(top.dentries().listing.page, nullptr);
}

TEST(InodeNumbers, AreTheServersExceptOnItsOtherFileSystems) {
  const CachingMount mount;
  EXPECT_EQ(mount.files.inodes.inode_number(42, 0), 42U);
  EXPECT_NE(mount.files.inodes.inode_number(42, 1), 42U);
  EXPECT_NE(mount.files.inodes.inode_number(42, 1), mount.files.inodes.inode_number(42, 2));
}

}  // namespace
}  // namespace rpcrdma::client
