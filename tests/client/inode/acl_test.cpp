#include <random>

#include "../../nfs/sample_acls.hpp"
#include "../fakes/fake_mount.hpp"
#include "client/v3/conversions.hpp"

namespace rpcrdma::client {
namespace {

using nfs::acl_with_user;
using nfs::random_acl;

TEST(AclCodec, AnyAclSurvivesTheWire) {
  std::mt19937 random(1);
  const Attributes directory{.mode = S_IFDIR | 0750, .uid = 5, .gid = 6};
  for (int round = 0; round < 500; ++round) {
    const Acls acls{round % 2 == 0 ? random_acl(random) : Acl(),
                    round % 3 == 0 ? random_acl(random) : nfs::acl_of_mode(random())};
    const std::optional<Acls> back = v3::from_wire(v3::to_wire(acls, directory));
    ASSERT_TRUE(back);
    EXPECT_EQ(back->access, acls.access);
    EXPECT_EQ(back->defaults, acls.defaults);
  }
}

TEST(AclCodec, RefusesWhatIsNoAcl) {
  EXPECT_FALSE(v3::from_wire(nfs::acl3::Secattr{.access = {1, {{.tag = 3}}}}));
}

struct AclsTest : testing::Test, Mount {
  mode_t mode_of_new(std::string_view name) {
    const Caller masked{.umask = 077};
    return (*run(files.creator.make(masked, top, name, {S_IFREG | 0666})))->cache.get().mode &
           ALLPERMS;
  }
};

TEST_F(AclsTest, ADefaultAclOverridesTheUmask) {
  EXPECT_EQ(mode_of_new("masked"), 0600U);
  EXPECT_TRUE(
      run(files.attribute_writer.set_acl(me, top, AclKind::defaults, acl_with_user(1000, 7))));
  EXPECT_EQ(mode_of_new("inherited"), 0664U);
}

TEST_F(AclsTest, SettingOneListKeepsTheOther) {
  server.top().acls.defaults = acl_with_user(1, 5);
  EXPECT_TRUE(run(files.attribute_writer.set_acl(me, top, AclKind::access, acl_with_user(2, 7))));
  EXPECT_EQ(server.top().acls.defaults, acl_with_user(1, 5));
  EXPECT_EQ(run(files.acls.get(me, top))->access, acl_with_user(2, 7));
}

TEST_F(AclsTest, TheKernelCachesNoDentryWhereAnAclBarsSomebody) {
  const InodePtr file = create("secret")->inode;
  const TimePoint kernel_expires =
      clock.now() + files.entry_timeouts.grant(top, "secret", file.get());
  EXPECT_GT(kernel_expires, clock.now());
  EXPECT_TRUE(
      run(files.attribute_writer.set_acl(me, top, AclKind::access, acl_with_user(1000, 0))));
  EXPECT_GE(clock.now(), kernel_expires);
  EXPECT_TRUE(run(files.lookups.lookup(me, top, "secret")));
  EXPECT_EQ(files.entry_timeouts.grant(top, "secret", file.get()), 0s);
  const Caller barred{.credentials = {.uid = 1000}};
  EXPECT_EQ(error_of(run(files.lookups.lookup(barred, top, "secret"))), EACCES);
}

TEST_F(AclsTest, TheKernelCachesNoDentryIfTheServerWithholdsAcls) {
  server.errors["getacl"] = EOPNOTSUPP;
  const InodePtr file = create("f")->inode;
  EXPECT_EQ(files.entry_timeouts.grant(top, "f", file.get()), 0s);
  EXPECT_EQ(mode_of_new("masked"), 0600U);
}

TEST_F(AclsTest, FilesWithoutOneAreFoundInBatches) {
  std::vector<InodePtr> inodes;
  for (int name = 0; name < 200; ++name) {
    server.add(server.top(), std::to_string(name), {S_IFREG});
  }
  server.file("7").acls.access = acl_with_user(1, 7);
  for (int name = 0; name < 200; ++name) {
    inodes.push_back(*run(files.lookups.lookup(me, top, std::to_string(name))));
  }
  server.calls.clear();
  for (std::size_t name = 0; name < inodes.size(); ++name) {
    EXPECT_EQ(run(files.acls.get(me, *inodes[name]))->access.empty(), name != 7);
  }
  EXPECT_EQ(server.calls["find_plain"], 2);
  EXPECT_EQ(server.calls["getacl"], 1);
}

}  // namespace
}  // namespace rpcrdma::client
