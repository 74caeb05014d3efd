#include <random>

#include "client/v3/conversions.hpp"
#include "fake_mount.hpp"

namespace rpcrdma::client {
namespace {

using Whom = AclEntry::Whom;

Acl acl_with_user(std::uint32_t uid, std::uint8_t rights) {
  return {{Whom::owner, 7},
          {Whom::user, rights, uid},
          {Whom::owning_group, 5},
          {Whom::mask, 7},
          {Whom::others, 5}};
}

Acl random_acl(std::mt19937& random) {
  const auto rights = [&] { return static_cast<std::uint8_t>(random() % 8); };
  Acl acl{{Whom::owner, rights()}};
  for (std::uint32_t id = 1; random() % 3 != 0; ++id) {
    acl.push_back({Whom::user, rights(), id});
  }
  acl.push_back({Whom::owning_group, rights()});
  acl.push_back({Whom::group, rights(), static_cast<std::uint32_t>(random())});
  acl.push_back({Whom::mask, rights()});
  acl.push_back({Whom::others, rights()});
  return acl;
}

TEST(AclCodec, AnyAclSurvivesTheKernelsFormAndTheWire) {
  std::mt19937 random(1);
  const Attributes directory{.mode = S_IFDIR | 0750, .uid = 5, .gid = 6};
  for (int round = 0; round < 500; ++round) {
    const Acls acls{round % 2 == 0 ? random_acl(random) : Acl(),
                    round % 3 == 0 ? random_acl(random) : acl_of_mode(random())};
    EXPECT_EQ(acl_from_xattr(acl_to_xattr(acls.defaults)), acls.defaults);
    const std::optional<Acls> back = v3::from_wire(v3::to_wire(acls, directory));
    ASSERT_TRUE(back);
    EXPECT_EQ(back->access, acls.access);
    EXPECT_EQ(back->defaults, acls.defaults);
  }
}

TEST(AclCodec, RefusesWhatIsNoAcl) {
  const std::string good = acl_to_xattr(acl_with_user(1, 7));
  EXPECT_FALSE(acl_from_xattr(good.substr(0, 3)));
  EXPECT_FALSE(acl_from_xattr(good.substr(0, good.size() - 1)));
  for (const std::size_t version_tag_or_rights : {0, 4, 6}) {
    std::string bad = good;
    bad[version_tag_or_rights] = 9;
    EXPECT_FALSE(acl_from_xattr(bad));
  }
  EXPECT_FALSE(v3::from_wire(nfs::acl3::Lists{.access = {1, {{.tag = 3}}}}));
}

struct AclsTest : testing::Test, Mount {
  mode_t mode_of_new(std::string_view name) {
    const Caller masked{.umask = 077};
    return (*run(files.make(masked, top, name, {S_IFREG | 0666})))->cache.get().mode & ALLPERMS;
  }
};

TEST_F(AclsTest, ADefaultAclOverridesTheUmask) {
  EXPECT_EQ(mode_of_new("masked"), 0600U);
  EXPECT_TRUE(run(files.set_acl(me, top, AclKind::defaults, acl_with_user(1000, 7))));
  EXPECT_EQ(mode_of_new("inherited"), 0664U);
}

TEST_F(AclsTest, SettingOneListKeepsTheOther) {
  server.top().acls.defaults = acl_with_user(1, 5);
  EXPECT_TRUE(run(files.set_acl(me, top, AclKind::access, acl_with_user(2, 7))));
  EXPECT_EQ(server.top().acls.defaults, acl_with_user(1, 5));
  EXPECT_EQ(run(files.get_acls(me, top))->access, acl_with_user(2, 7));
}

TEST_F(AclsTest, NamesAreNotSharedWhereAnAclBarsSomebody) {
  const NodePtr file = create("secret")->node;
  const TimePoint shared_until = clock.now() + files.share_name(top, "secret", file.get());
  EXPECT_GT(shared_until, clock.now());
  EXPECT_TRUE(run(files.set_acl(me, top, AclKind::access, acl_with_user(1000, 0))));
  EXPECT_GE(clock.now(), shared_until);
  EXPECT_TRUE(run(files.lookup(me, top, "secret")));
  EXPECT_EQ(files.share_name(top, "secret", file.get()), 0s);
  const Caller barred{.credentials = {.uid = 1000}};
  EXPECT_EQ(error_of(run(files.lookup(barred, top, "secret"))), EACCES);
}

TEST_F(AclsTest, NamesAreNotSharedIfTheServerWillNotShowAcls) {
  server.errors["getacl"] = EOPNOTSUPP;
  const NodePtr file = create("f")->node;
  EXPECT_EQ(files.share_name(top, "f", file.get()), 0s);
  EXPECT_EQ(mode_of_new("masked"), 0600U);
}

TEST_F(AclsTest, FilesWithoutOneAreFoundInBatches) {
  std::vector<NodePtr> nodes;
  for (int name = 0; name < 200; ++name) {
    server.add(server.top(), std::to_string(name), {S_IFREG});
  }
  server.file("7").acls.access = acl_with_user(1, 7);
  for (int name = 0; name < 200; ++name) {
    nodes.push_back(*run(files.lookup(me, top, std::to_string(name))));
  }
  server.calls.clear();
  for (std::size_t name = 0; name < nodes.size(); ++name) {
    EXPECT_EQ(run(files.get_acls(me, *nodes[name]))->access.empty(), name != 7);
  }
  EXPECT_EQ(server.calls["find_plain"], 2);
  EXPECT_EQ(server.calls["getacl"], 1);
}

}  // namespace
}  // namespace rpcrdma::client
