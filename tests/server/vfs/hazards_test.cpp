// What local users and failing disks can do to an export.

#include "fixture.hpp"

namespace rpcrdma::storage {
namespace {

class Hazards : public StoreTest {
 protected:
  void SetUp() override {
    if (!mount("tmpfs", top_, "size=8m")) {
      GTEST_SKIP() << "mounting file systems needs root";
    }
  }
};
INSTANTIATE_TEST_SUITE_P(, Hazards, testing::Bool(), handle_kind_name);

TEST_P(Hazards, AUsersSymlinkCannotRedirectAnExport) {
  const fs::path share = top_ / "share";
  const fs::path secret = scratch_.path() / "secret";
  const std::string line = share.string() + " *(rw,mountpoint=" + top_.string() + ")";
  fs::create_directory(share);
  fs::create_directory(secret);
  ASSERT_TRUE(open(line));
  fs::remove(share);
  fs::create_directory_symlink(secret, share);
  ASSERT_EQ(::lchown(share.c_str(), 1000, 1000), 0);
  store_->recheck_exports();
  EXPECT_EQ(errno_of(store_->mount(me_, share.string())), EAGAIN);

  const ParsedExports refused = parse_exports(line, "exports");
  ASSERT_EQ(refused.errors.size(), 1U);
  EXPECT_NE(refused.errors[0].find("another user's symlink"), std::string::npos);
  ASSERT_EQ(::lchown(share.c_str(), 0, 0), 0);
  EXPECT_EQ(parse_exports(line, "exports").table.at(0).path, fs::canonical(secret));
}

TEST_P(Hazards, TheStateDirectoryIsShutEvenInsideAnExport) {
  state_ = top_ / "state";
  start();
  const Handle directory = find(root_, "state");
  EXPECT_EQ(probe(directory), 0);
  EXPECT_EQ(errno_of(store_->lookup(me_, directory, "key")), EACCES);
  EXPECT_EQ(errno_of(store_->remove_file(me_, directory, "key")), EACCES);
  EXPECT_EQ(errno_of(store_->rename(me_, directory, "key", root_, "key")), EACCES);
  EXPECT_EQ(errno_of(store_->list(me_, directory, 0, ListDetail::files, [](auto) { return true; })),
            EACCES);
}

TEST_P(Hazards, ADiskThatIsFullCanBeClearedThoughTheIndexIsOnIt) {
  state_ = top_ / "state";
  start();
  for (int number = 0; number < 200; ++number) {
    std::ofstream(top_ / std::to_string(number));
  }
  std::ofstream(top_ / "large") << std::string(9 << 20, 'x');
  ASSERT_EQ(fs::space(top_).available, 0U);
  for (int number = 0; number < 200; ++number) {
    ASSERT_EQ(errno_of(store_->lookup(me_, root_, std::to_string(number))), 0);
  }
  EXPECT_EQ(errno_of(store_->remove_file(me_, root_, "large")), 0);
}

TEST_P(Hazards, LosingOneExportsWritesLeavesAnothersWriteVerifierAlone) {
  const fs::path other = scratch_.path() / "other";
  const std::string kept = other.string() + " *(rw,no_root_squash)\n";
  const std::string both = kept + top_.string() + " *(rw,no_root_squash)";
  fs::create_directory(other);
  ASSERT_TRUE(open(both));
  const Handle lost = make(*store_->mount(me_, top_.string()), "file");
  const Handle safe = make(*store_->mount(me_, other.string()), "file");
  const WriteVerifier before = store_->commit(me_, safe)->write_verifier;
  const WriteVerifier unflushed =
      store_->write(me_, lost, 0, std::as_bytes(std::span("x")), Durability::none)->write_verifier;
  ASSERT_TRUE(store_->reload(parse_exports(kept, "exports").table));
  ASSERT_TRUE(store_->reload(parse_exports(both, "exports").table));
  EXPECT_NE(store_->commit(me_, lost)->write_verifier, unflushed);
  EXPECT_EQ(store_->commit(me_, safe)->write_verifier, before);
}

}  // namespace
}  // namespace rpcrdma::storage
