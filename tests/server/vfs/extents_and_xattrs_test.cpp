// What version 4.2 adds: holes, copies, extended attributes and the umask.

#include <sys/xattr.h>

#include "fixture.hpp"

namespace rpcrdma::storage {
namespace {

constexpr std::uint64_t kBlocks = 1 << 20;

class ExtentsAndXattrs : public StoreTest {
 protected:
  CopyRange range(const Handle& from, std::uint64_t from_offset, const Handle& to,
                  std::uint64_t to_offset, std::uint64_t length) {
    return {{me_, from, from_offset}, {me_, to, to_offset}, length};
  }
};
INSTANTIATE_TEST_SUITE_P(, ExtentsAndXattrs, testing::Values(false), handle_kind_name);

TEST_P(ExtentsAndXattrs, HolesArePunchedAndFound) {
  std::ofstream(top_ / "file") << std::string(3 * kBlocks, 'x');
  const Handle file = find(root_, "file");
  EXPECT_EQ(store_->make_extent(me_, file, kBlocks, kBlocks, Extent::hole)->size, 3 * kBlocks);
  EXPECT_EQ(store_->seek(me_, file, 0, Extent::hole)->offset, kBlocks);
  EXPECT_EQ(store_->seek(me_, file, kBlocks, Extent::data)->offset, 2 * kBlocks);
  EXPECT_TRUE(store_->seek(me_, file, 2 * kBlocks, Extent::hole)->at_end);
  EXPECT_EQ(errno_of(store_->seek(me_, file, ~0ULL, Extent::data)), ENXIO);
  EXPECT_EQ(store_->make_extent(me_, file, 0, 4 * kBlocks, Extent::data)->size, 4 * kBlocks);
  EXPECT_EQ(errno_of(store_->make_extent(me_, file, 1, ~0ULL, Extent::data)), EFBIG);
}

TEST_P(ExtentsAndXattrs, ACopyIsAnUncommittedWrite) {
  const Handle from = make(root_, "from");
  const Handle to = make(root_, "to");
  ASSERT_EQ(write(me_, from, "0123456789"), 0);
  const auto copied = store_->copy(range(from, 2, to, 0, 0));
  EXPECT_EQ(copied->size, 8U);
  EXPECT_EQ(copied->write_verifier, store_->commit(me_, to)->write_verifier);
  EXPECT_EQ(store_->copy(range(from, 8, to, 1, 100))->size, 2U);
  EXPECT_EQ(read(me_, to), "28956789");

  EXPECT_EQ(errno_of(store_->copy(range(from, 11, to, 0, 1))), EINVAL);
  EXPECT_EQ(errno_of(store_->copy(range(from, 0, from, 2, 4))), EINVAL);
  EXPECT_EQ(errno_of(store_->copy(range(from, 0, to, ~0ULL, 4))), EFBIG);
  EXPECT_EQ(errno_of(store_->copy(range(root_, 0, to, 0, 4))), EISDIR);
}

TEST_P(ExtentsAndXattrs, AReadOnlyExportRefusesEveryNewKindOfChange) {
  const Handle file = make(root_, "file");
  const Handle other = make(root_, "other");
  start("192.0.2.1(ro,no_root_squash)");
  EXPECT_EQ(errno_of(store_->make_extent(me_, file, 0, 1, Extent::data)), EROFS);
  EXPECT_EQ(errno_of(store_->copy(range(other, 0, file, 0, 0))), EROFS);
  EXPECT_EQ(errno_of(store_->clone(range(other, 0, file, 0, 0))), EROFS);
  EXPECT_EQ(errno_of(store_->set_xattr(me_, file, "a", "b", XattrMode::either)), EROFS);
  EXPECT_EQ(errno_of(store_->remove_xattr(me_, file, "a")), EROFS);
}

TEST_P(ExtentsAndXattrs, TheFileSystemJudgesCopiesAndXattrs) {
  if (!can_act_as_others()) {
    GTEST_SKIP() << "acting as other users needs root";
  }
  const Handle secret = make(root_, "secret", FileType::regular, 0600);
  const Handle open = make(root_, "open", FileType::regular, 0666);
  ASSERT_TRUE(store_->set_xattr(me_, secret, "a", "b", XattrMode::either));
  me_ = user(1000);
  EXPECT_EQ(errno_of(store_->copy(range(secret, 0, open, 0, 0))), EACCES);
  EXPECT_EQ(errno_of(store_->copy(range(open, 0, secret, 0, 0))), EACCES);
  EXPECT_EQ(errno_of(store_->seek(me_, secret, 0, Extent::data)), EACCES);
  EXPECT_EQ(errno_of(store_->make_extent(me_, secret, 0, 1, Extent::hole)), EACCES);
  EXPECT_EQ(errno_of(store_->xattr(me_, secret, "a")), EACCES);
  EXPECT_EQ(errno_of(store_->remove_xattr(me_, secret, "a")), EACCES);
}

TEST_P(ExtentsAndXattrs, OnlyTheUsersXattrsAreReached) {
  const Handle file = make(root_, "file");
  const Acl acl{{AclTag::user_obj, 6},
                {AclTag::user, 4, 7},
                {AclTag::group_obj, 4},
                {AclTag::mask, 4},
                {AclTag::other, 0}};
  ASSERT_TRUE(store_->change_acls(me_, file, {.access = acl}));
  const std::string value(2000, '\0');
  EXPECT_EQ(errno_of(store_->set_xattr(me_, file, "a", value, XattrMode::replace)), ENODATA);
  EXPECT_EQ(errno_of(store_->set_xattr(me_, file, "a", value, XattrMode::create)), 0);
  EXPECT_EQ(errno_of(store_->set_xattr(me_, file, "a", "", XattrMode::create)), EEXIST);
  EXPECT_EQ(::getxattr((top_ / "file").c_str(), "user.a", nullptr, 0), 2000);
  EXPECT_EQ(*store_->xattr(me_, file, "a"), value);
  EXPECT_EQ(*store_->xattr_names(me_, file), std::vector<std::string>{"a"});
  EXPECT_EQ(errno_of(store_->xattr(me_, file, "system.posix_acl_access")), ENODATA);
  EXPECT_EQ(errno_of(store_->xattr(me_, file, std::string_view("a\0b", 3))), EINVAL);
  EXPECT_EQ(errno_of(store_->remove_xattr(me_, file, "a")), 0);
  EXPECT_EQ(errno_of(store_->xattr(me_, file, "a")), ENODATA);
}

TEST_P(ExtentsAndXattrs, ADefaultAclTakesThePlaceOfTheUmask) {
  const Handle team = make(root_, "team", FileType::directory);
  const Acl acl{{AclTag::user_obj, 7}, {AclTag::group_obj, 7}, {AclTag::other, 0}};
  ASSERT_TRUE(store_->change_acls(me_, team, {.defaults = acl}));
  const NewFile wanted{.attributes = {.mode = 0666}, .umask = 022};
  EXPECT_EQ(store_->create(me_, root_, "file", wanted)->file.attributes.mode, 0644U);
  EXPECT_EQ(store_->create(me_, team, "file", wanted)->file.attributes.mode, 0660U);
}

}  // namespace
}  // namespace rpcrdma::storage
