#include "nfs/common/posix_acl.hpp"

#include <gtest/gtest.h>

#include <random>

#include "nfs/v3/nfsacl.hpp"
#include "sample_acls.hpp"

namespace rpcrdma::nfs {
namespace {

TEST(PosixAcl, AnyAclSurvivesTheXattrAndNfsacl) {
  std::mt19937 random(1);
  for (int round = 0; round < 500; ++round) {
    const Acl acl = round % 3 == 0 ? random_acl(random) : acl_of_mode(random());
    EXPECT_EQ(acl_from_xattr(acl_to_xattr(acl)), acl);
    EXPECT_EQ(acl3::from_list(acl3::to_list(acl, 5, 6, acl3::kDefaultTag)), acl);
  }
}

TEST(PosixAcl, RefusesAMalformedXattr) {
  const std::string good = acl_to_xattr(acl_with_user(1, 7));
  EXPECT_FALSE(acl_from_xattr(good.substr(0, 3)));
  EXPECT_FALSE(acl_from_xattr(good.substr(0, good.size() - 1)));
  for (const std::size_t version_tag_or_rights : {0, 4, 6}) {
    std::string bad = good;
    bad[version_tag_or_rights] = 9;
    EXPECT_FALSE(acl_from_xattr(bad));
  }
}

}  // namespace
}  // namespace rpcrdma::nfs
