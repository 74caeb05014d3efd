// The NFSv4 pseudo file system.

#include "server/exports/pseudo_fs.hpp"

#include <set>

#include "../vfs/fixture.hpp"

namespace rpcrdma::storage {
namespace {

using Names = std::set<std::string>;

class PseudoFsWalk : public StoreTest {
 protected:
  /// `@` stands for the directory that holds all the exports.
  void serve(std::string exports) {
    for (std::size_t at = 0; (at = exports.find('@', at)) != std::string::npos;) {
      exports.replace(at, 1, top_.string());
    }
    ASSERT_TRUE(open(exports));
  }

  void make_directories(std::initializer_list<const char*> paths) {
    for (const char* path : paths) {
      fs::create_directories(top_ / path);
    }
  }

  PseudoFs names() { return {*store_, me_}; }

  ErrnoOr<File> walk(const fs::path& path) {
    auto file = names().root();
    for (const fs::path& name : path.relative_path()) {
      file = file ? names().lookup(file->handle, name.native()) : file;
    }
    return file;
  }

  /// One name a page, so that every cookie is used.
  Names list(const Handle& directory) {
    Names found;
    for (std::uint64_t cookie = 0;;) {
      int taken = 0;
      const auto page =
          names().list(directory, cookie, ListDetail::files, [&](auto) { return ++taken == 1; });
      for (const ListedName& entry : page->names) {
        EXPECT_TRUE(found.insert(entry.name).second);
        EXPECT_EQ(entry.file.value().handle, names().lookup(directory, entry.name)->handle);
        cookie = entry.cookie;
      }
      if (page->at_end) {
        return found;
      }
    }
  }
};
INSTANTIATE_TEST_SUITE_P(, PseudoFsWalk, testing::Bool(), handle_kind_name);

TEST_P(PseudoFsWalk, PseudoDirectoriesShowOnlyTheWayToTheCallersExports) {
  make_directories({"a/one", "a/two", "b/theirs", "unexported"});
  serve("@/a/one *(rw)\n@/a/two 192.0.2.1(ro)\n@/b/theirs 192.0.2.9(rw)");
  EXPECT_EQ(list(walk(top_)->handle), Names{"a"});
  EXPECT_EQ(list(walk(top_ / "a")->handle), (Names{"one", "two"}));
  EXPECT_EQ(walk(top_ / "a/one")->handle, *store_->mount(me_, (top_ / "a/one").string()));
  EXPECT_EQ(errno_of(walk(top_ / "unexported")), ENOENT);
  EXPECT_EQ(errno_of(walk(top_ / "b")), EACCES);
  EXPECT_EQ(log_->records("refused").size(), 2U);

  const Handle pseudo = walk(top_ / "a")->handle;
  EXPECT_EQ(errno_of(store_->create(me_, pseudo, "new", {})), EROFS);
  EXPECT_EQ(read(me_, pseudo), "EISDIR");
  EXPECT_FALSE(names().permissions(pseudo)->write);
}

TEST_P(PseudoFsWalk, AHostThatNoExportListsLearnsNothing) {
  const Handle pseudo = names().root()->handle;
  me_.peer = *Address::parse("192.0.2.9", 700);
  EXPECT_EQ(errno_of(names().root()), EACCES);
  EXPECT_EQ(errno_of(names().attributes(pseudo)), EACCES);
  EXPECT_EQ(errno_of(names().lookup_parent(pseudo)), EACCES);
}

TEST_P(PseudoFsWalk, APseudoHandleOutlivesARestartButNotItsExports) {
  make_directories({"a/one", "b"});
  serve("@/a/one *(rw)");
  const Handle pseudo = walk(top_ / "a")->handle;
  serve("@/b *(rw)\n@/a/one *(rw)");
  EXPECT_EQ(list(pseudo), Names{"one"});
  serve("@/b *(rw)");
  EXPECT_EQ(errno_of(names().attributes(pseudo)), ESTALE);
}

TEST_P(PseudoFsWalk, TheExportWithFsid0IsTheRootOfThoseThatItLists) {
  make_directories({"root/inside", "other"});
  serve("@/root 192.0.2.1(rw,fsid=0)\n@/other *(rw)");
  const Handle root = names().root()->handle;
  EXPECT_EQ(list(root), Names{"inside"});
  EXPECT_EQ(errno_of(names().lookup_parent(root)), ENOENT);
  me_.peer = *Address::parse("192.0.2.9", 700);
  EXPECT_EQ(list(walk(top_)->handle), Names{"other"});
}

TEST_P(PseudoFsWalk, AnInnerExportIsEnteredWithItsOwnOptions) {
  make_directories({"plain/inner", "plain/theirs", "inner"});
  serve("@ *(ro,no_root_squash)\n@/plain/inner *(rw,no_root_squash)\n@/plain/theirs 192.0.2.9(rw)");
  const Handle plain = walk(top_ / "plain")->handle;
  const Handle inner = walk(top_ / "plain/inner")->handle;
  EXPECT_EQ(errno_of(store_->create(me_, inner, "new", {})), 0);
  EXPECT_EQ(errno_of(store_->create(me_, walk(top_ / "inner")->handle, "new", {})), EROFS);
  EXPECT_EQ(errno_of(store_->create(me_, walk(top_ / "plain/theirs")->handle, "new", {})), EROFS);
  EXPECT_EQ(list(plain), (Names{"inner", "theirs"}));
  EXPECT_EQ(names().lookup_parent(inner)->handle, plain);
  EXPECT_EQ(names().lookup_parent(walk(top_)->handle)->handle, walk(top_.parent_path())->handle);
}

class CrossmntPseudoFsWalk : public PseudoFsWalk {};
INSTANTIATE_TEST_SUITE_P(Crossmnt, CrossmntPseudoFsWalk, testing::Bool(), handle_kind_name);

TEST_P(CrossmntPseudoFsWalk, AnExportBeyondAnUnexportedFileSystemIsReachedAndNoMoreOfIt) {
  if (!mount("tmpfs", top_ / "disk", "") || !mount("tmpfs", top_ / "closed", "")) {
    GTEST_SKIP() << "mounting file systems needs root";
  }
  make_directories({"disk/shared", "disk/secret"});
  serve("@ *(ro)\n@/disk/shared *(rw)");
  EXPECT_EQ(list(walk(top_ / "disk")->handle), Names{"shared"});
  EXPECT_EQ(errno_of(walk(top_ / "disk/secret")), ENOENT);
  EXPECT_EQ(errno_of(walk(top_ / "closed")), EACCES);
  EXPECT_EQ(names().lookup_parent(walk(top_ / "disk/shared")->handle)->handle,
            walk(top_ / "disk")->handle);
}

}  // namespace
}  // namespace rpcrdma::storage
