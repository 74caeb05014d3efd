// File systems below an export.

#include <set>

#include "../vfs/fixture.hpp"
#include "server/exports/submounts.hpp"

namespace rpcrdma::storage {
namespace {

constexpr const char* kCrossing = "*(rw,no_root_squash,crossmnt)";

/// The export holds `directory/outer`, a file system, which holds `inner`, another.
class Crossmnt : public StoreTest {
 protected:
  void SetUp() override {
    if (!mount("tmpfs", top_ / "directory/outer", "") ||
        !mount("tmpfs", top_ / "directory/outer/inner", "")) {
      GTEST_SKIP() << "mounting file systems needs root";
    }
    start(kCrossing);
    directory_ = find(root_, "directory");
    outer_ = find(directory_, "outer");
    inner_ = find(outer_, "inner");
    file_ = make(inner_, "file");
  }

  Handle directory_;
  Handle outer_;
  Handle inner_;
  Handle file_;
};
INSTANTIATE_TEST_SUITE_P(, Crossmnt, testing::Bool(), handle_kind_name);

TEST_P(Crossmnt, NeitherLookupsNorOpensUseUpTheFileSystemsThatCanBeEntered) {
  store_.reset();
  ASSERT_TRUE(mount("tmpfs", state_, "mode=700"));  // On a disk, each would cost flushes.
  start(kCrossing);
  std::vector<OpenedFile> opens;
  for (std::size_t number = 0; number <= Submounts::kCapacity; ++number) {
    const std::string name = std::to_string(number);
    ASSERT_TRUE(mount("tmpfs", top_ / name, ""));
    const auto entered = store_->lookup(me_, root_, name);
    ASSERT_EQ(errno_of(entered), 0) << number;
    const Handle file = make(entered->file->handle, "file");
    opens.push_back(*store_->open_file(me_, file, Access::read, PermissionCheck::full));
  }
}

TEST_P(Crossmnt, EachFileSystemIsItsOwnAndLeadsBackUp) {
  ASSERT_EQ(write(me_, file_, "below"), 0);
  EXPECT_EQ(fs::file_size(top_ / "directory/outer/inner/file"), 5U);
  const auto fsid = [&](const Handle& file) { return store_->attributes(me_, file)->file_system; };
  EXPECT_EQ((std::set{fsid(root_), fsid(outer_), fsid(inner_)}.size()), 3U);
  EXPECT_EQ(fsid(file_), fsid(inner_));
  EXPECT_EQ(find(inner_, ".."), outer_);
  EXPECT_EQ(find(outer_, ".."), directory_);
  EXPECT_EQ(*store_->mount(me_, (top_ / "directory/outer/inner").string()), inner_);
  EXPECT_EQ(errno_of(store_->rename(me_, inner_, "file", outer_, "file")), EXDEV);
  EXPECT_EQ(errno_of(store_->link(me_, file_, root_, "file")), EXDEV);
  const auto listing = store_->list(me_, inner_, 0, ListDetail::files, [](auto) { return true; });
  for (const ListedName& entry : listing->names) {
    EXPECT_EQ(entry.file ? entry.file->handle : outer_, find(inner_, entry.name)) << entry.name;
  }
}

TEST_P(Crossmnt, HandlesSurviveARestartAndARenameAbove) {
  store_.reset();
  fs::rename(top_ / "directory", top_ / "renamed");
  start(kCrossing);
  EXPECT_EQ(probe(file_), 0);
  fs::rename(top_ / "renamed", scratch_.path() / "outside");
  EXPECT_EQ(probe(file_), ESTALE);
  fs::rename(scratch_.path() / "outside", top_ / "directory");
}

TEST_P(Crossmnt, HandlesLastOnlyWhileTheOptionDoes) {
  start();
  EXPECT_EQ(probe(file_), ESTALE);
  EXPECT_EQ(errno_of(store_->lookup(me_, directory_, "outer")), EACCES);
}

TEST_P(Crossmnt, AnExportOfItsOwnSetsTheOptions) {
  const std::string outer = (top_ / "directory/outer").string();
  const auto write_below = [&] {
    return write(me_, find(find(find(directory_, "outer"), "inner"), "file"), "x");
  };
  start(std::string(kCrossing) + "\n" + outer + " *(ro,crossmnt)");
  EXPECT_EQ(write(me_, file_, "x"), ESTALE);
  EXPECT_EQ(find(directory_, "outer"), *store_->mount(me_, outer));
  EXPECT_EQ(write_below(), EROFS);
  start("*(ro,crossmnt)\n" + outer + " " + kCrossing);
  EXPECT_EQ(write_below(), 0);
  start(std::string(kCrossing) + "\n" + outer + " 192.0.2.9(rw)");
  EXPECT_EQ(probe(find(directory_, "outer")), EACCES);
}

TEST_P(Crossmnt, AnIdleOneCanBeUnmountedAndIsThenStale) {
  const fs::path inner = top_ / "directory/outer/inner";
  ASSERT_EQ(write(me_, file_, "x"), 0);
  ASSERT_TRUE(eventually([&] { return ::umount(inner.c_str()) == 0; }));
  EXPECT_EQ(probe(inner_), ESTALE);
  ASSERT_TRUE(mount("tmpfs", inner, ""));
  EXPECT_NE(find(outer_, "inner"), inner_);
  EXPECT_EQ(probe(file_), ESTALE);
}

TEST_P(Crossmnt, EntersNeitherProcNorASecondMountNorAClosedDirectory) {
  ASSERT_TRUE(mount("proc", top_ / "directory/outer/proc", ""));
  EXPECT_EQ(errno_of(store_->lookup(me_, outer_, "proc")), EACCES);
  const fs::path again = top_ / "directory/outer/again";
  fs::create_directory(again);
  ASSERT_EQ(::mount((top_ / "directory/outer/inner").c_str(), again.c_str(), "", MS_BIND, ""), 0);
  EXPECT_EQ(errno_of(store_->lookup(me_, outer_, "again")), EACCES);
  fs::permissions(top_ / "directory/outer", fs::perms::owner_all);
  EXPECT_EQ(errno_of(store_->lookup(user(7), outer_, "inner")), EACCES);
  EXPECT_EQ(errno_of(store_->lookup(user(7), outer_, "..")), EACCES);
}

}  // namespace
}  // namespace rpcrdma::storage
