// Every operation, with each of the calls that it makes failing or stuck in turn.

#include "../fakes/fake_mount.hpp"

namespace rpcrdma::client {
namespace {

/// A mount that has data queued for the open file `open`, and has yet to see `file` and
/// `directory`.
struct PreparedMount : Mount {
  explicit PreparedMount(bool stateful) {
    if (stateful) {
      server.offered = {
          .checked_open = true, .seek = true, .space_changes = true, .copy = true, .xattrs = true};
    }
    target = create("target");
    open = create("open");
    server.add(server.top(), "file", {.mode = S_IFREG | 0666});
    server.add(server.top(), "directory", {.mode = S_IFDIR | 0777});
    server.file("file").data = "kept";
    clock.run_for(2min);
    write(*open, 0, "queued");
    server.calls.clear();
    me.interruption = &signal;
  }

  Interruption signal;
  OpenFilePtr open;
  OpenFilePtr target;
};

template <typename Value>
Async<int> errno_from(AsyncResult<Value> operation) {
  const FileResult<Value> outcome = co_await operation;
  co_return error_of(outcome);
}

Async<int> open_and_close(PreparedMount& mount, AsyncResult<OpenFilePtr> opening) {
  FileResult<OpenFilePtr> file = co_await opening;
  if (file) {
    mount.files.opener.release(*file);
  }
  co_return error_of(file);
}

using Operation = std::function<Async<int>(PreparedMount&)>;

std::map<std::string, Operation> operations() {
  static const AttributeChanges shorter{.size = 1};
  static const NewFile directory{.mode = S_IFDIR | 0755};
  static const Acl acl{{AclTag::user_obj, 7}, {AclTag::group_obj}, {}};
  const auto plain = [](auto start) -> Operation {
    return [start](PreparedMount& mount) { return errno_from(start(mount, mount.files)); };
  };
  using S = PreparedMount&;
  using F = FileSystem&;
  return {
      {"refresh", plain([](S s, F f) { return f.attributes.revalidate(s.me, *s.target->inode); })},
      {"resize", plain([](S s, F f) {
         return f.attribute_writer.set_attributes(s.me, *s.open->inode, shorter);
       })},
      {"get_acls", plain([](S s, F f) { return f.acls.get(s.me, s.top); })},
      {"set_acl", plain([](S s, F f) {
         return f.attribute_writer.set_acl(s.me, s.top, AclKind::access, acl);
       })},
      {"space", plain([](S s, F f) { return f.queries.space(s.me, s.top); })},
      {"make", plain([](S s, F f) { return f.creator.make(s.me, s.top, "new", directory); })},
      {"link", plain([](S s, F f) { return f.editor.link(s.me, *s.open->inode, s.top, "new"); })},
      {"unlink", plain([](S s, F f) { return f.remover.unlink(s.me, s.top, "file"); })},
      {"unlink_open", plain([](S s, F f) { return f.remover.unlink(s.me, s.top, "open"); })},
      {"rmdir",
       plain([](S s, F f) { return f.remover.remove_directory(s.me, s.top, "directory"); })},
      {"rename",
       plain([](S s, F f) { return f.remover.rename(s.me, s.top, "file", s.top, "new"); })},
      {"replace",
       plain([](S s, F f) { return f.remover.rename(s.me, s.top, "open", s.top, "file"); })},
      {"seek",
       plain([](S s, F f) { return f.extents.seek(&s.signal, *s.open, 0, SeekTarget::hole); })},
      {"allocate", plain([](S s, F f) {
         return f.extents.change_space(&s.signal, *s.open, SpaceChange::allocate, 0, 9);
       })},
      {"copy",
       plain([](S s, F f) { return f.extents.copy(&s.signal, *s.open, 0, *s.target, 0, 6); })},
      {"open",
       [](S s) { return open_and_close(s, s.files.opener.open(s.me, *s.open->inode, kMayRead)); }},
      {"create_over",
       [](S s) {
         return open_and_close(s,
                               s.files.opener.create(s.me, s.top, "file", 0644, O_RDWR | O_TRUNC));
       }},
  };
}

/// Runs `check` on a new mount for each call that each operation makes when all goes well.
void for_each_call(
    const std::function<void(PreparedMount&, const Operation&, const std::string&)>& check) {
  for (const bool stateful : {false, true}) {
    for (const auto& [name, operation] : operations()) {
      SCOPED_TRACE(name + (stateful ? " with state" : ""));
      PreparedMount healthy(stateful);
      ASSERT_EQ(healthy.run(operation(healthy)), 0);
      auto calls = healthy.server.calls;
      calls.erase("open");  // The fake server does these two on the spot.
      calls.erase("close");
      for (const auto& [call, count] : calls) {
        SCOPED_TRACE(call);
        PreparedMount mount(stateful);
        check(mount, operation, call);
        mount.close(std::move(mount.open));
        mount.close(std::move(mount.target));
        EXPECT_TRUE(mount.server.opens.empty());
      }
    }
  }
}

/// These carry the queued data, whose errors belong to its writer.
bool is_write_behind(const std::string& call) { return call == "write" || call == "commit"; }

TEST(EachCall, ThatFailsIsReportedAndLeavesNothingOpen) {
  for_each_call([](PreparedMount& mount, const Operation& operation, const std::string& call) {
    mount.server.errors[call] = EIO;
    const int outcome = mount.run(operation(mount));
    EXPECT_EQ(is_write_behind(call) ? mount.sync(*mount.open) : outcome, EIO);
    mount.server.errors.clear();
  });
}

TEST(EachCall, ThatIsStuckYieldsToASignalAndLosesNoData) {
  for_each_call([](PreparedMount& mount, const Operation& operation, const std::string& call) {
    mount.server.stalled = call;
    const auto outcome = mount.begin(operation(mount));
    mount.clock.run_for(10s);
    const bool waited = !outcome->has_value();
    EXPECT_TRUE(waited || is_write_behind(call));
    mount.signal.request();
    EXPECT_EQ(mount.finish(outcome), waited ? EINTR : 0);
    mount.server.stalled.clear();
    EXPECT_EQ(mount.sync(*mount.open), 0);
    EXPECT_TRUE(mount.server.files.at(mount.open->inode->handle).stable.starts_with("q"));
  });
}

TEST(TooLarge, NothingIsSentForWhatNoFileCanHold) {
  PreparedMount mount(true);
  FileSystem& files = mount.files;
  OpenFile& file = *mount.target;
  const std::uint64_t most = files.context.server.limits().file_size;
  EXPECT_EQ(error_of(mount.run(mount.writing(file, most - 1, "xy"))), EFBIG);
  EXPECT_EQ(error_of(mount.run(
                files.extents.change_space(nullptr, file, SpaceChange::allocate, most, 1))),
            EFBIG);
  EXPECT_EQ(error_of(mount.run(files.extents.copy(nullptr, file, 0, file, most, 1))), EFBIG);
  const AttributeChanges longer{.size = most + 1};
  EXPECT_EQ(
      error_of(mount.run(files.attribute_writer.set_attributes(mount.me, *file.inode, longer))),
      EFBIG);
  const Acl acl(nfs::kMaxAclEntries + 1);
  EXPECT_EQ(error_of(mount.run(
                files.attribute_writer.set_acl(mount.me, *file.inode, AclKind::access, acl))),
            E2BIG);
  EXPECT_TRUE(mount.server.calls.empty());
}

TEST(SillyRename, TheSillyNameStaysWhileTheFileIsOpen) {
  Mount mount;
  const OpenFilePtr file = mount.create("file");
  ASSERT_TRUE(mount.run(mount.files.remover.unlink(mount.me, mount.top, "file")));
  const std::string silly_name = mount.server.top().names.begin()->first;
  EXPECT_EQ(error_of(mount.run(mount.files.remover.unlink(mount.me, mount.top, silly_name))),
            EBUSY);
  EXPECT_EQ(error_of(mount.run(
                mount.files.remover.rename(mount.me, mount.top, silly_name, mount.top, "new"))),
            EBUSY);
}

}  // namespace
}  // namespace rpcrdma::client
