// What callers may do, and what happens on disk when they do it.

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <set>
#include <thread>

#include "fixture.hpp"
#include "server/exports/admission.hpp"
#include "server/vfs/identity.hpp"

namespace rpcrdma::storage {
namespace {

class Files : public StoreTest {};
INSTANTIATE_TEST_SUITE_P(, Files, testing::Bool(), handle_kind_name);

/// Runs `work` on a thread whose disk refuses every flush.
void with_failing_flushes(const std::function<void()>& work) {
  std::thread([&] {
    sock_filter filter[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                            BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_fsync, 2, 0),
                            BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_fdatasync, 1, 0),
                            BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
                            BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EIO)};
    const sock_fprog program{std::size(filter), filter};
    ASSERT_EQ(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
    ASSERT_EQ(::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
    work();
  }).join();
}

TEST_P(Files, NoNameLeadsOutOfTheExport) {
  std::ofstream(scratch_.path() / "secret") << "secret";
  fs::create_symlink(scratch_.path(), top_ / "out");
  fs::create_symlink(scratch_.path() / "secret", top_ / "link");
  const auto mode = fs::status(scratch_.path() / "secret").permissions();

  EXPECT_EQ(find(root_, ".."), root_);
  EXPECT_EQ(find(make(root_, "directory", FileType::directory), ".."), root_);
  EXPECT_EQ(errno_of(store_->lookup(me_, root_, "../secret")), EACCES);
  EXPECT_EQ(errno_of(store_->lookup(me_, root_, std::string_view("..\0x", 4))), EACCES);
  EXPECT_EQ(errno_of(store_->lookup(me_, root_, std::string(256, 'x'))), ENAMETOOLONG);
  EXPECT_EQ(errno_of(store_->lookup(me_, find(root_, "out"), "secret")), ENOTDIR);
  EXPECT_EQ(errno_of(store_->rename(me_, root_, "link", root_, "../moved")), EACCES);
  EXPECT_EQ(errno_of(store_->remove_directory(me_, root_, "..")), EINVAL);
  EXPECT_EQ(
      errno_of(store_->create(me_, root_, "link",
                              {.attributes = {.size = 0}, .if_exists = NewFile::IfExists::reuse})),
      EEXIST);

  const Handle link = find(root_, "link");
  EXPECT_EQ(read(me_, link), "EINVAL");
  const auto changed =
      store_->change_attributes(me_, link, {.mode = 0, .mtime = {TimeChange::To::given, {5, 0}}});
  EXPECT_EQ(changed->after.mtime.seconds, 5);
  EXPECT_EQ(store_->link(me_, link, root_, "hard")->file.type, FileType::symlink);
  EXPECT_EQ(fs::status(scratch_.path() / "secret").permissions(), mode);
  EXPECT_EQ(fs::file_size(scratch_.path() / "secret"), 6U);
}

TEST_P(Files, OnlyDirectoriesInsideAnExportCanBeMounted) {
  const Handle directory = make(root_, "directory", FileType::directory);
  fs::create_symlink(scratch_.path(), top_ / "out");
  fs::create_directory(top_.string() + "2");
  const std::string top = top_;
  EXPECT_EQ(*store_->mount(me_, top + "//directory/./"), directory);
  EXPECT_EQ(errno_of(store_->mount(me_, top + "/..")), EACCES);
  EXPECT_EQ(errno_of(store_->mount(me_, top + "2")), EACCES);
  EXPECT_EQ(errno_of(store_->mount(me_, top + "/out")), ENOTDIR);
  EXPECT_EQ(errno_of(store_->mount(me_, top + "/missing")), ENOENT);
  EXPECT_EQ(log_->records("refused").size(), 4U) << log_->transcript();

  ASSERT_TRUE(open(top + " *(ro)\n" + top + "/directory *(rw,no_root_squash)"));
  EXPECT_TRUE(store_->create(me_, *store_->mount(me_, top + "/directory"), "new", {}));
}

// Sites keep home directories below one that only root may enter, and mount each by its path.
TEST_P(Files, AMountPassesOnlyADirectoryThatSomeUserOfItsHostMaySearch) {
  if (!can_act_as_others()) {
    GTEST_SKIP() << "acting as other users needs root";
  }
  fs::create_directories(top_ / "closed/open");
  fs::permissions(top_ / "closed", fs::perms::owner_all);
  start("192.0.2.1(root_squash)");
  const auto closed = store_->mount(me_, (top_ / "closed").string());
  ASSERT_TRUE(closed);
  EXPECT_EQ(errno_of(store_->lookup(me_, *closed, "open")), EACCES);
  EXPECT_EQ(errno_of(store_->mount(me_, (top_ / "closed/open").string())), EACCES);
  ASSERT_EQ(::chown((top_ / "closed").c_str(), 1000, 1000), 0);
  EXPECT_TRUE(store_->mount(me_, (top_ / "closed/open").string()));
}

TEST_P(Files, EveryCallIsCheckedAgainstTheExports) {
  const Handle file = make(root_, "file");
  start("192.0.2.1(ro)");
  NfsCaller caller = me_;
  EXPECT_EQ(write(caller, file, "x"), EROFS);
  EXPECT_FALSE(store_->permissions(caller, file)->write);
  caller.peer = caller.peer.with_port(1024);
  EXPECT_EQ(read(caller, file), "EACCES");
  caller.any_port = true;
  EXPECT_EQ(read(caller, file), "");
  caller.peer = *Address::parse("192.0.2.2", 700);
  EXPECT_EQ(read(caller, file), "EACCES");

  std::vector<std::string> reasons;
  for (const LogRecord& record : log_->records("refused")) {
    reasons.push_back(test::field(record, "reason"));
  }
  EXPECT_EQ(reasons, (std::vector<std::string>{"read_only", "insecure_port", "not_listed"}));
}

TEST_P(Files, ACallIsJudgedOnceUnlessTheExportsChange) {
  const auto reload = [&](const std::string& clients) {
    return store_->reload(parse_exports(top_.string() + " " + clients, "exports").table);
  };
  const Handle file = make(root_, "file");
  Admission admission;
  NfsCaller caller = me_;
  caller.admission.attach(admission);
  ASSERT_NE(store_->select_queue(caller, file).queue_id, 0U);
  caller.peer = *Address::parse("192.0.2.2", 700);  // No real call does so, but it shows who looks.
  EXPECT_EQ(write(caller, file, "x"), 0);
  EXPECT_EQ(write(NfsCaller(caller), file, "x"), EACCES) << "a copy is judged afresh";
  Handle forged = file;
  forged.back() ^= std::byte{1};
  EXPECT_EQ(write(caller, forged, "x"), ESTALE);

  ASSERT_TRUE(reload("*(ro,no_root_squash)"));
  EXPECT_EQ(write(caller, file, "x"), EROFS);
  ASSERT_NE(store_->select_queue(caller, file).queue_id, 0U);
  EXPECT_EQ(write(caller, file, "x"), EROFS) << "though it has been admitted for reading";
  ASSERT_TRUE(reload("192.0.2.1(rw)"));
  EXPECT_FALSE(store_->attributes_nowait(caller, file));
  EXPECT_EQ(read(caller, file), "EACCES");
}

TEST_P(Files, TheFileSystemJudgesTheCaller) {
  if (!can_act_as_others()) {
    GTEST_SKIP() << "acting as other users needs root";
  }
  const auto made = store_->create(user(1000), root_, "file", {.attributes = {.mode = 0640}});
  const Handle file = made->file.handle;
  EXPECT_EQ(made->file.attributes.uid, 1000U);
  EXPECT_EQ(write(user(1000), file, "mine"), 0);
  EXPECT_EQ(read(user(1001), file), "EACCES");
  EXPECT_EQ(read(user(1001, {1000}), file), "mine");
  EXPECT_EQ(write(user(1001, {1000}), file, "x"), EACCES);
  EXPECT_TRUE(store_->permissions(user(1001, {1000}), file)->read);
  EXPECT_FALSE(store_->permissions(user(1001), file)->read);
  EXPECT_EQ(read(user(~0U), file), "EACCES");
  EXPECT_EQ(errno_of(store_->change_attributes(user(1001), file, {.mode = 0777})), EPERM);
  EXPECT_EQ(errno_of(store_->change_attributes(user(1000), file, {.uid = 1001})), EPERM);
  EXPECT_EQ(errno_of(store_->create(user(1000), root_, "null",
                                    {.type = FileType::character, .device = {1, 3}})),
            EPERM);
  EXPECT_EQ(errno_of(store_->lookup(user(1000), make(root_, "d", FileType::directory, 0700), "x")),
            EACCES);
  EXPECT_EQ(read(user(0), file), "mine");

  ASSERT_TRUE(store_->change_attributes(user(1000), file, {.mode = 04777}));
  EXPECT_EQ(write(user(1001), file, "x"), 0);
  EXPECT_EQ(store_->attributes(me_, file)->mode, 0777U) << "a write clears set-uid";

  const Handle secret = make(root_, "secret", FileType::regular, 0660);
  start("*(rw)");
  EXPECT_EQ(read(user(0), secret), "EACCES");
}

TEST_P(Files, AnOwnerCanWriteItsReadOnlyFile) {
  me_ = user(can_act_as_others() ? 1000 : ::geteuid());
  const Handle file = make(root_, "object", FileType::regular, 0444);
  EXPECT_EQ(write(me_, file, "packed"), 0);
  EXPECT_TRUE(store_->change_attributes(me_, file, {.size = 4}));
  EXPECT_EQ(read(me_, file), "pack");
  EXPECT_EQ(store_->attributes(me_, file)->mode, 0444U);
  EXPECT_FALSE(store_->permissions(me_, file)->write);
}

TEST_P(Files, TheFileSystemJudgesByAclsAndHandsThemDown) {
  if (!can_act_as_others()) {
    GTEST_SKIP() << "acting as other users needs root";
  }
  using enum AclTag;
  const Acl shared{{user_obj, 6}, {AclTag::user, 4, 7}, {group_obj}, {mask, 4}, {other}};
  const Handle directory = make(root_, "directory", FileType::directory, 0751);
  EXPECT_EQ(store_->acls(me_, directory)->access, (Acl{{user_obj, 7}, {group_obj, 5}, {other, 1}}));
  EXPECT_EQ(errno_of(store_->change_acls(storage::user(7), directory, {shared})), EPERM);
  ASSERT_TRUE(
      store_->change_acls(me_, directory, {.defaults = Acl(shared.rbegin(), shared.rend())}));
  EXPECT_EQ(errno_of(store_->change_acls(me_, directory, {Acl{{mask}}, Acl{}})), EINVAL);
  EXPECT_EQ(store_->acls(me_, directory)->defaults, shared) << "a refused change changes nothing";

  const Handle file = make(directory, "file", FileType::regular, 0666);
  ASSERT_EQ(write(me_, file, "text"), 0);
  EXPECT_EQ(store_->acls(me_, file)->access, shared);
  EXPECT_EQ(read(storage::user(7), file), "text");
  EXPECT_EQ(read(storage::user(8), file), "EACCES") << "though it is open by now";
  EXPECT_EQ(write(storage::user(7), file, "x"), EACCES) << "though it is open by now";
  EXPECT_EQ(errno_of(store_->change_acls(me_, file, {.defaults = shared})), EACCES);
  EXPECT_EQ(store_->change_acls(me_, file, {Acl{}})->mode, 0640U);
  EXPECT_EQ(read(storage::user(7), file), "EACCES");
  start("*(ro,no_root_squash)");
  EXPECT_EQ(errno_of(store_->change_acls(me_, file, {shared})), EROFS);
}

TEST_P(Files, OpenFilesAreLetGoWhenRemovedOrIdle) {
  for (const char* name : {"removed", "replaced"}) {
    const Handle file = make(root_, name);
    ASSERT_TRUE(store_->write(me_, file, 0, {}, Durability::none));
    ASSERT_EQ(read(me_, file), "");
  }
  make(root_, "other");
  ASSERT_TRUE(store_->remove_file(me_, root_, "removed"));
  ASSERT_TRUE(store_->rename(me_, root_, "other", root_, "replaced"));
  EXPECT_EQ(count_open_below(top_), 0U);

  const Handle idle = find(root_, "replaced");
  ASSERT_TRUE(store_->write(me_, idle, 0, {}, Durability::none));
  ASSERT_EQ(read(me_, idle), "");
  EXPECT_GT(count_open_below(top_), 0U);
  EXPECT_TRUE(eventually([&] { return count_open_below(top_) == 0; }));
}

TEST_P(Files, AFlushThatFailsOnClosingAFileIsNotForgotten) {
  std::ofstream(top_ / "file") << "x";
  const Handle file = find(root_, "file");
  start();
  WriteVerifier write_verifier = 0;
  // The thread that closes idle files starts here, and so has the failing disk too.
  with_failing_flushes(
      [&] { write_verifier = store_->write(me_, file, 0, {}, Durability::none)->write_verifier; });
  ASSERT_TRUE(eventually([&] { return count_open_below(top_) == 0; }));
  EXPECT_NE(store_->commit(me_, file)->write_verifier, write_verifier);
}

TEST_P(Files, NoChangeHidesBetweenBeforeAndAfter) {
  start("*(rw,async,no_root_squash)");
  const Handle file = make(root_, "file");
  std::atomic<bool> done = false;
  std::thread writer([&] {
    for (std::uint64_t offset = 0; offset < 3000; ++offset) {
      EXPECT_TRUE(
          store_->write(me_, file, offset, std::as_bytes(std::span("x")), Durability::none));
    }
    done = true;
  });
  int hidden = 0;
  while (!done) {
    const auto change = store_->change_attributes(me_, file, {.mode = 0644});
    hidden += change->before.size != change->after.size;
  }
  writer.join();
  EXPECT_EQ(hidden, 0);

  const FileStat before = *store_->attributes(me_, root_);
  const Wcc made = store_->create(me_, root_, "new", {FileType::directory})->directory;
  EXPECT_EQ(made.before.ctime, before.ctime);
  EXPECT_EQ(made.after.ctime, store_->attributes(me_, root_)->ctime);
  EXPECT_EQ(store_->remove_directory(me_, root_, "new")->before.ctime, made.after.ctime);
}

TEST_P(Files, ADeviceIsNeverOpened) {
  if (::mknod((top_ / "zero").c_str(), S_IFCHR | 0666, makedev(1, 5)) != 0) {
    GTEST_SKIP() << "making a device needs root";
  }
  const Handle device = find(root_, "zero");
  EXPECT_EQ(read(me_, device), "EINVAL");
  EXPECT_EQ(write(me_, device, "x"), EINVAL);
  EXPECT_EQ(errno_of(store_->create(me_, root_, "zero", {.if_exists = NewFile::IfExists::reuse})),
            EEXIST);
}

TEST_P(Files, AFifoIsNeverOpened) {
  const Handle fifo = make(root_, "fifo", FileType::fifo);
  EXPECT_EQ(read(me_, fifo), "EINVAL");
  EXPECT_EQ(write(me_, fifo, "x"), EINVAL);
  EXPECT_EQ(errno_of(store_->commit(me_, fifo)), EINVAL);
  EXPECT_EQ(errno_of(store_->change_attributes(me_, fifo, {.size = 0})), EINVAL);
  EXPECT_EQ(store_->change_attributes(me_, fifo, {.mode = 0600})->after.mode, 0600U);
}

TEST_P(Files, CreateKeepsItsModeAndRepeatsSafely) {
  ::umask(077);
  start();
  EXPECT_EQ(store_->attributes(me_, make(root_, "open", FileType::regular, 0666))->mode, 0666U);
  EXPECT_EQ(errno_of(store_->create(me_, root_, "open", {})), EEXIST);

  NewFile exclusive{.if_exists = NewFile::IfExists::match_verifier, .verifier = ~0ULL};
  const Handle first = store_->create(me_, root_, "once", exclusive)->file.handle;
  start();
  EXPECT_EQ(store_->create(me_, root_, "once", exclusive)->file.handle, first);
  exclusive.verifier = 1;
  EXPECT_EQ(errno_of(store_->create(me_, root_, "once", exclusive)), EEXIST);

  ASSERT_EQ(write(me_, first, "old"), 0);
  NewFile reuse{.attributes = {.mode = 0777}, .if_exists = NewFile::IfExists::reuse};
  EXPECT_EQ(store_->create(me_, root_, "once", reuse)->file.attributes.size, 3U);
  reuse.attributes.size = 0;
  const FileStat reused = store_->create(me_, root_, "once", reuse)->file.attributes;
  EXPECT_EQ(reused.size, 0U);
  EXPECT_EQ(reused.mode, 0600U);
}

TEST_P(Files, AListingGoesOnAcrossChangesAndRestarts) {
  std::multiset<std::string> expected{".", ".."};
  for (int number = 0; number < 300; ++number) {
    std::ofstream(top_ / *expected.insert("file" + std::to_string(number)));
  }
  std::multiset<std::string> seen;
  std::uint64_t cookie = 0;
  for (bool at_end = false; !at_end; start()) {
    int room = 40;
    const auto page =
        store_->list(me_, root_, cookie, ListDetail::files, [&](auto) { return room-- > 0; });
    for (const ListedName& entry : page->names) {
      const Handle file = entry.name == ".." ? root_ : entry.file.value().handle;
      EXPECT_EQ(store_->attributes(me_, file)->ino, entry.ino);
      if (*seen.insert(entry.name) > "..") {
        fs::remove(top_ / entry.name);
      }
      cookie = entry.cookie;
    }
    at_end = page->at_end;
  }
  EXPECT_EQ(seen, expected);
}

TEST_P(Files, AListingRepeatsNoNameWhenTheNextOneIsReplaced) {
  for (int number = 0; number < 10; ++number) {
    std::ofstream(top_ / ("file" + std::to_string(number)));
  }
  const auto names_after = [&](std::uint64_t cookie) {
    return store_->list(me_, root_, cookie, ListDetail::names, [](auto) { return true; })->names;
  };
  const auto before = names_after(0);
  const auto next = std::find_if(before.begin() + 6, before.end(),
                                 [](const ListedName& entry) { return entry.name > ".."; });
  std::ofstream(top_ / "draft") << "new";
  fs::rename(top_ / "draft", top_ / next->name);
  auto rest = names_after(std::prev(next)->cookie);
  std::erase_if(rest, [&](const ListedName& entry) { return entry.name == next->name; });
  EXPECT_TRUE(std::ranges::equal(rest, std::span(next + 1, before.end()), {}, &ListedName::name,
                                 &ListedName::name));
}

TEST_P(Files, AFailedFlushFailsTheCallAndChangesTheWriteVerifier) {
  const Handle file = make(root_, "file");
  const Handle directory = make(root_, "directory", FileType::directory);
  const WriteVerifier write_verifier = store_->commit(me_, file)->write_verifier;
  with_failing_flushes([&] {
    EXPECT_EQ(store_->write(me_, file, 0, {}, Durability::none)->write_verifier, write_verifier);
    EXPECT_EQ(errno_of(store_->commit(me_, file)), EIO);
    EXPECT_NE(store_->write(me_, file, 0, {}, Durability::none)->write_verifier, write_verifier);
    EXPECT_EQ(write(me_, file, "x"), EIO);
    EXPECT_EQ(errno_of(store_->change_attributes(me_, file, {.size = 0})), EIO);
    EXPECT_EQ(errno_of(store_->create(me_, root_, "new", {})), EIO);
    EXPECT_EQ(errno_of(store_->link(me_, file, root_, "link")), EIO);
    EXPECT_EQ(errno_of(store_->rename(me_, root_, "link", directory, "moved")), EIO);
    EXPECT_EQ(errno_of(store_->remove_file(me_, directory, "moved")), EIO);
  });
  EXPECT_FALSE(log_->records("flush_failed").empty());
  start("*(rw,async,no_root_squash)");
  with_failing_flushes([&] { EXPECT_EQ(write(me_, file, "x"), 0); });
}

TEST_P(Files, NoOtherWriteComesBetweenAWriteAndItsAttributes) {
  const Handle file = make(root_, "file");
  const Buffer byte = test::patterned(1, 1);
  std::atomic<std::uint64_t> next_offset = 0;
  const auto extend = [&] {
    for (int count = 0; count < 200; ++count) {
      const std::uint64_t offset = next_offset++;
      const BytesWritten written = *store_->write(me_, file, offset, byte.bytes(), Durability::data,
                                                  PreOpAttributes::wanted);
      ASSERT_EQ(written.attributes.size, std::max(written.before.value().size, offset + 1));
    }
  };
  const std::jthread other(extend);
  extend();
}

TEST_P(Files, AFullDiskGivesAShortWriteAndThenAnError) {
  const Handle outer = root_;
  if (!mount("tmpfs", top_ / "small", "size=128k")) {
    GTEST_SKIP() << "mounting a small file system needs root";
  }
  start();
  EXPECT_EQ(errno_of(store_->lookup(me_, outer, "small")), EACCES) << "another file system";
  top_ /= "small";
  start();
  const Handle file = make(root_, "file");
  const Buffer data = test::patterned(1 << 20, 1);
  const std::size_t taken = store_->write(me_, file, 0, data.bytes(), Durability::none)->size;
  EXPECT_EQ(taken, 128U << 10);
  EXPECT_EQ(errno_of(store_->write(me_, file, taken, data.bytes(), Durability::none)), ENOSPC);
  EXPECT_EQ(errno_of(store_->write(me_, file, ~0ULL, data.bytes(), Durability::none)), EFBIG);
}

}  // namespace
}  // namespace rpcrdma::storage
