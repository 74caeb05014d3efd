// NFS and MOUNT as a client sees them, over real connections on loopback.

#include <gtest/gtest.h>

#include <fstream>
#include <set>
#include <thread>

#include "../v4/peer.hpp"
#include "nfs/v3/mount.hpp"
#include "nfs/v3/nfsacl.hpp"
#include "nfs/v3/procedures.hpp"
#include "rpcrdma/client.hpp"
#include "server/service/file_service.hpp"
#include "server/vfs/bytes.hpp"
#include "server/vfs/identity.hpp"
#include "testing/helpers.hpp"

namespace rpcrdma::server {
namespace {

namespace fs = std::filesystem;
namespace v3 = nfs::v3;
namespace mount3 = nfs::mount3;
using nfs::Status;

Buffer buffer_of(std::string_view text) { return Buffer::copy_of(std::as_bytes(std::span(text))); }

class Service : public testing::TestWithParam<Transport> {
 protected:
  void SetUp() override {
    fs::create_directory(top_);
    fs::permissions(top_, fs::perms::all);
    start("rw,insecure,no_root_squash");
    connect();
    root_ = ok<mount3::Mount>({top_}).fhandle;
  }

  /// Starts a new server on the same state.
  void start(const std::string& options, bool own_user_only = false) {
    client_.reset();
    permit_.reset();
    server_.reset();
    service_.reset();
    auto exports = storage::parse_exports(top_.string() + " 127.0.0.1(" + options + ")", "exports");
    auto store = storage::FileStore::open(exports.table, {scratch_.path() / "state", log_});
    service_.emplace(*std::move(store),
                     ServiceOptions{.logger = log_, .own_user_only = own_user_only});
    server_.emplace(*loop_);
    permit_ = service_->serve_on(*server_);
    url_ = server_->listen({GetParam(), "127.0.0.1", 0})->url;
    service_->add_listener(url_);
  }

  void connect(bool reserved_port = false) {
    client_.emplace(*loop_, url_, ClientOptions{.reserved_port = reserved_port});
    std::optional<bool> connected;
    client_->connect([&](const Result<void>& result) { connected = static_cast<bool>(result); });
    ASSERT_TRUE(test::run_until(*loop_, [&] { return connected.has_value(); }) && *connected);
  }

  Result<Reply> send(Call call) {
    call.credentials = me_;
    std::optional<Result<Reply>> reply;
    client_->call(std::move(call), [&](Result<Reply> result) { reply = std::move(result); });
    EXPECT_TRUE(test::run_until(*loop_, [&] { return reply.has_value(); }));
    return std::move(reply.value());
  }

  template <typename Wire>
  typename Wire::Results call(const typename Wire::Arguments& arguments) {
    const auto reply = send(nfs::make_call<Wire>(arguments));
    EXPECT_TRUE(reply) << Wire::kName << ": " << reply.error().message;
    return nfs::decode<typename Wire::Results>(reply->results).value();
  }

  template <typename Wire>
  typename Wire::Results ok(const typename Wire::Arguments& arguments) {
    auto results = call<Wire>(arguments);
    EXPECT_EQ(results.status, Status::ok) << Wire::kName << "\n" << log_->transcript();
    return results;
  }

  v3::FileHandle create(const std::string& name) {
    return ok<v3::Create>({{root_, name}, v3::CreateMode::guarded, {.mode = 0644}}).file.value();
  }

  test::ScratchDirectory scratch_;
  fs::path top_ = scratch_.path() / "top";
  std::shared_ptr<test::RecordingLogger> log_ = std::make_shared<test::RecordingLogger>();
  std::unique_ptr<EventLoop> loop_ = *EventLoop::create();
  std::optional<FileService> service_;
  std::optional<Server> server_;
  CallbackPermit permit_;
  std::optional<Client> client_;
  Url url_;
  std::optional<Credentials> me_ = Credentials{::geteuid(), ::getegid()};
  v3::FileHandle root_;
};

INSTANTIATE_TEST_SUITE_P(, Service, testing::Values(Transport::tcp, Transport::softrdma),
                         [](const auto& test) { return std::string(to_string(test.param)); });

TEST_P(Service, ListsExportsAndMounts) {
  call<mount3::Null>({});
  const auto exports = call<mount3::Export>({}).exports;
  ASSERT_EQ(exports.size(), 1U);
  EXPECT_EQ(exports[0].dir, top_);
  EXPECT_EQ(exports[0].groups.at(0).name, "127.0.0.1");
  EXPECT_EQ(call<mount3::Mount>({"/not/exported"}).status, Status::acces);
  EXPECT_EQ(call<mount3::Mount>({top_ / "below"}).status, Status::noent);

  fs::create_directory(top_ / "below");
  EXPECT_EQ(ok<mount3::Mount>({top_ / "below"}).auth_flavors, std::vector{mount3::kAuthSys});
  call<mount3::Unmount>({top_});
  const auto mounts = call<mount3::Dump>({}).mounts;
  ASSERT_EQ(mounts.size(), 1U);
  EXPECT_EQ(mounts[0].directory, top_ / "below");
  call<mount3::UnmountAll>({});
  EXPECT_TRUE(call<mount3::Dump>({}).mounts.empty());
}

TEST_P(Service, DescribesTheFileSystem) {
  call<v3::Null>({});
  EXPECT_EQ(ok<v3::Getattr>(root_).attributes.type, v3::FileType::directory);
  EXPECT_EQ(ok<v3::Fsinfo>(root_).wtmax, 1U << 20);
  EXPECT_EQ(ok<v3::Fsstat>(root_).tbytes, fs::space(top_).capacity);
  EXPECT_EQ(ok<v3::Pathconf>(root_).name_max, 255U);
  EXPECT_EQ(ok<v3::Access>({root_, 0x3f}).access, 0x3f & ~v3::kAccessExecute);
  EXPECT_EQ(ok<v3::Access>({create("file"), 0x3f}).access,
            v3::kAccessRead | v3::kAccessModify | v3::kAccessExtend);
}

TEST_P(Service, EachCallSeesALocalChangeThatCameBeforeIt) {
  const v3::FileHandle file = create("file");
  for (std::uint64_t size = 1; size < 100; ++size) {
    fs::resize_file(top_ / "file", size);
    ASSERT_EQ(ok<v3::Getattr>(file).attributes.size, size);
  }
}

TEST_P(Service, SendsLargeReadsWholeAndOutlivesAClientThatLeaves) {
  constexpr std::uint32_t kMebibyte = 1 << 20;
  const Buffer data = test::patterned(2 * kMebibyte + 3, 1);
  const v3::FileHandle file = create("file");
  std::ofstream(top_ / "file")
      .write(reinterpret_cast<char*>(data.data()), std::ssize(data.bytes()));
  int answered = 0;
  const auto send_reads = [&] {
    for (int round = 0; round < 8; ++round) {
      for (const std::uint32_t offset :
           {0U, 1U, kMebibyte + 4096, kMebibyte + 4099, 2 * kMebibyte}) {
        Call call = nfs::make_call<v3::Read>({file, offset, kMebibyte});
        call.credentials = me_;
        client_->call(std::move(call), [&, offset](Result<Reply> reply) {
          if (reply) {
            const Buffer got = nfs::decode<v3::ReadResults>(reply->results).value().data;
            const Buffer wanted = data.slice(offset, kMebibyte);
            EXPECT_EQ(storage::as_text(got.bytes()).compare(storage::as_text(wanted.bytes())), 0);
            ++answered;
          }
        });
      }
    }
  };
  send_reads();
  ASSERT_TRUE(test::run_until(*loop_, [&] { return answered == 40; }));
  send_reads();
  ASSERT_TRUE(test::run_until(*loop_, [&] { return answered > 40; }));
  connect();
  EXPECT_EQ(ok<v3::Read>({file, 0, kMebibyte}).count, kMebibyte);
  if (GetParam() != Transport::tcp) {
    return;
  }
  // A version 4 READ must not show what a later operation of its COMPOUND writes.
  namespace v4 = nfs::v4;
  test_v4::Peer peer(*loop_, url_, "reader");
  peer.join(kMebibyte);
  peer.end_reclaims();
  const auto read =
      test_v4::at(peer.find((top_ / "file").relative_path())).add<v4::Read>({{}, 0, kMebibyte / 2});
  for (const auto& script :
       {read, test_v4::Script(read).add<v4::Write>({.data = buffer_of("later")})}) {
    test_v4::Answer answer = peer.run(script);
    EXPECT_EQ(answer.status(), Status::ok);
    const Buffer got = answer.take<v4::Read>().data;
    EXPECT_TRUE(std::ranges::equal(got.bytes(), data.bytes().first(kMebibyte / 2)));
  }
}

// A socket that was lent the file's pages would send whatever they hold when the client reads.
TEST_P(Service, ASlowReaderGetsTheBytesThatTheFileHeldWhenItWasRead) {
  constexpr std::uint32_t kSize = 256 * 1024;
  const Buffer data = test::patterned(kSize, 2);
  const v3::FileHandle file = create("file");
  ok<v3::Write>({file, 0, kSize, v3::StableHow::file_sync, data.share()});
  const auto as_me = [&](Call call) {
    call.credentials = me_;
    return call;
  };
  const auto own_loop = *EventLoop::create();
  Client slow(*own_loop, server_->listen({Transport::tcp, "127.0.0.1", 0})->url);
  const auto while_serving = [&](const std::function<bool()>& done) {
    const std::jthread serving([&] { loop_->run(); });
    EXPECT_TRUE(test::run_until(*own_loop, done));
    loop_->stop();
  };
  std::optional<Result<Reply>> reply;
  const auto keep = [&](Result<Reply> result) { reply = std::move(result); };
  slow.call(as_me(nfs::make_call<v3::Commit>({file})), keep);
  while_serving([&] { return reply.has_value(); });

  reply.reset();
  slow.call(as_me(nfs::make_call<v3::Read>({file, 0, kSize})), keep);
  own_loop->post([&] { own_loop->stop(); });
  own_loop->run();
  ASSERT_TRUE(test::run_until(*loop_, [&] {
    return std::ranges::any_of(server_->status().procedures,
                               [](const ProcedureStatus& row) { return row.result_bytes > kSize; });
  }));
  fs::resize_file(top_ / "file", 20000);
  std::fstream(top_ / "file") << "a secret";
  while_serving([&] { return reply.has_value(); });
  ASSERT_TRUE(reply && *reply);
  const Buffer got = nfs::decode<v3::ReadResults>((*reply)->results).value().data;
  EXPECT_TRUE(test::same_bytes(got.bytes(), data.bytes()));
}

TEST_P(Service, MovesDataOfAwkwardSizes) {
  for (const std::uint32_t size : {0U, 1U, 3U, 1021U, 4097U, 65537U, (1U << 20) - 1, 1U << 20}) {
    const v3::FileHandle file = create(std::to_string(size));
    const Buffer data = test::patterned(size, size);
    const auto stability = static_cast<v3::StableHow>(size % 3);
    const auto written = ok<v3::Write>({file, 0, size, stability, data.share()});
    EXPECT_EQ(written.count, size);
    EXPECT_EQ(written.committed, stability);
    EXPECT_EQ(ok<v3::Commit>({file}).writeverf, written.writeverf);
    EXPECT_EQ(fs::file_size(top_ / std::to_string(size)), size);

    const auto read = ok<v3::Read>({file, 0, 1 << 20});
    EXPECT_TRUE(read.eof && read.count == size &&
                test::same_bytes(read.data.bytes(), data.bytes()));
    EXPECT_EQ(ok<v3::Read>({file, 0, size / 2}).eof, size == 0);
    EXPECT_TRUE(ok<v3::Read>({file, ~0ULL, 10}).eof);
  }
}

TEST_P(Service, ShortensTransfersOverTheLimit) {
  const v3::FileHandle file = create("file");
  EXPECT_EQ(ok<v3::Write>({file, 5, 2 << 20, {}, test::patterned(2 << 20, 1)}).count, 1U << 20);
  const auto read = ok<v3::Read>({file, 0, 2 << 20});
  EXPECT_TRUE(read.count == 1 << 20 && !read.eof);
  EXPECT_EQ(call<v3::Write>({file, 0, 9, {}, buffer_of("short")}).status, Status::inval);
}

TEST_P(Service, AWriteGivesWccData) {
  const v3::FileHandle file = create("file");
  const auto first = ok<v3::Write>({file, 0, 5, {}, buffer_of("first")}).file_wcc;
  const auto second = ok<v3::Write>({file, 5, 6, {}, buffer_of("second")}).file_wcc;
  EXPECT_EQ(first.before.value().size, 0U);
  EXPECT_EQ(second.before.value().size, 5U);
  EXPECT_EQ(second.before->mtime, first.after.value().mtime);
  EXPECT_EQ(second.before->ctime, first.after->ctime);
  EXPECT_EQ(second.after.value().size, 11U);
}

TEST_P(Service, ChangesAttributesUnderAGuard) {
  const v3::FileHandle file = create("file");
  const v3::Sattr wanted{
      .mode = 0600, .size = 9, .mtime = {v3::TimeHow::set_to_client_time, {7, 8}}};
  EXPECT_EQ(call<v3::Setattr>({file, wanted, v3::Time{1, 1}}).status, Status::not_sync);
  const auto change = ok<v3::Setattr>({file, wanted, ok<v3::Getattr>(file).attributes.ctime}).wcc;
  EXPECT_EQ(change.before.value().size, 0U);
  EXPECT_EQ(change.after.value().size, 9U);
  EXPECT_EQ(change.after->mode, 0600U);
  EXPECT_EQ(change.after->mtime, (v3::Time{7, 8}));
}

TEST_P(Service, CarriesAclsInTheFormOfTheWire) {
  namespace acl3 = nfs::acl3;
  using Entries = std::vector<acl3::Entry>;
  const v3::FileHandle file = create("file");
  const Entries plain{{1, me_->uid, 6}, {4, me_->gid, 4}, {0x10, 0, 4}, {0x20, 0, 4}};
  EXPECT_EQ(ok<acl3::Getacl>({file, acl3::kFullMask}).secattr.access.entries, plain);
  const acl3::List counted = ok<acl3::Getacl>({file, acl3::kAccessCount}).secattr.access;
  EXPECT_EQ(counted.count, 4U);
  EXPECT_TRUE(counted.entries.empty());

  const auto set = [&](std::uint32_t count, const Entries& entries) {
    return call<acl3::Setacl>({file, {acl3::kAccessEntries, {count, entries}}}).status;
  };
  EXPECT_EQ(set(4, plain), Status::ok);
  EXPECT_EQ(set(5, plain), Status::inval);
  EXPECT_EQ(set(3, {{1, 0, 6}, {4, 0, 4}, {0x10020, 0, 4}}), Status::inval);
  EXPECT_EQ(set(3, {{1, 0, 6}, {4, 0, 4}, {0x20, 0, 0x10004}}), Status::inval);
  EXPECT_EQ(set(1, {{2, 7, 6}}), Status::inval);
  EXPECT_EQ(call<acl3::Getacl>({file, 0x10}).status, Status::inval);
}

TEST_P(Service, MakesMovesAndRemovesNames) {
  const v3::FileHandle file = create("file");
  const v3::FileHandle directory =
      ok<v3::Mkdir>({{root_, "directory"}, {.mode = 0755}}).file.value();
  EXPECT_EQ(call<v3::Create>({{root_, "file"}, v3::CreateMode::guarded}).status, Status::exist);
  EXPECT_EQ(ok<v3::Create>({{root_, "file"}, v3::CreateMode::unchecked}).file, file);
  const v3::CreateArguments once{{root_, "once"}, v3::CreateMode::exclusive, {}, 42};
  EXPECT_EQ(ok<v3::Create>(once).file, ok<v3::Create>(once).file);

  const std::string text(4001, 'x');
  const auto link = ok<v3::Symlink>({{root_, "link"}, {}, buffer_of(text)}).file.value();
  EXPECT_EQ(fs::read_symlink(top_ / "link"), text);
  EXPECT_TRUE(test::same_bytes(ok<v3::Readlink>(link).target.bytes(), buffer_of(text).bytes()));
  EXPECT_EQ(call<v3::Readlink>(file).status, Status::inval);
  ok<v3::Mknod>({{root_, "fifo"}, v3::FileType::fifo});
  EXPECT_TRUE(fs::is_fifo(top_ / "fifo"));
  EXPECT_EQ(call<v3::Mknod>({{root_, "x"}, v3::FileType::regular}).status, Status::badtype);

  EXPECT_EQ(ok<v3::Link>({file, {root_, "hard"}}).attributes.value().nlink, 2U);
  EXPECT_EQ(ok<v3::Rename>({{root_, "hard"}, {directory, "moved"}}).todir_wcc.after.value().fileid,
            ok<v3::Getattr>(directory).attributes.fileid);
  EXPECT_EQ(ok<v3::Lookup>({directory, "moved"}).file, file);
  EXPECT_EQ(call<v3::Lookup>({root_, "hard"}).status, Status::noent);
  EXPECT_EQ(call<v3::Lookup>({root_, std::string(256, 'x')}).status, Status::nametoolong);
  EXPECT_EQ(call<v3::Rmdir>({root_, "directory"}).status, Status::notempty);
  ok<v3::Remove>({directory, "moved"});
  ok<v3::Rmdir>({root_, "directory"});
  EXPECT_EQ(call<v3::Getattr>(directory).status, Status::stale);
}

TEST_P(Service, ListsInPagesThatFit) {
  std::multiset<std::string> expected{".", ".."};
  for (int number = 0; number < 200; ++number) {
    std::ofstream(top_ / *expected.insert(std::string(number + 1, 'n')));
  }
  std::multiset<std::string> plain;
  for (v3::ReaddirResults page; !page.eof && page.status == Status::ok;) {
    page = ok<v3::Readdir>({root_, plain.empty() ? 0 : page.entries.back().cookie, 0, 1000});
    EXPECT_LE(nfs::encode(page).size(), 1004U);
    for (const v3::Entry& entry : page.entries) {
      plain.insert(entry.name);
    }
  }
  std::multiset<std::string> plus;
  for (v3::ReaddirplusResults page; !page.eof && page.status == Status::ok;) {
    const std::uint64_t cookie = plus.empty() ? 0 : page.entries.back().entry.cookie;
    page = ok<v3::Readdirplus>({root_, cookie, 0, 8192, 8192});
    EXPECT_LE(nfs::encode(page).size(), 8196U);
    for (const v3::EntryPlus& item : page.entries) {
      plus.insert(item.entry.name);
      const std::optional looked_up = ok<v3::Lookup>({root_, item.entry.name}).file;
      EXPECT_EQ(item.file, item.entry.name == ".." ? std::nullopt : looked_up);
    }
  }
  EXPECT_EQ(plain, expected);
  EXPECT_EQ(plus, expected);
  EXPECT_EQ(call<v3::Readdir>({root_, 0, 0, 110}).status, Status::toosmall);
  EXPECT_EQ(call<v3::Readdir>({root_, ~0ULL, 0, 1000}).status, Status::bad_cookie);
}

TEST_P(Service, RefusesBadArgumentsAndForgedHandles) {
  for (std::uint32_t procedure = 1; procedure < 22; ++procedure) {
    const auto reply = send({v3::kProgram, v3::kVersion, procedure, {}, nfs::encode(~0U)});
    EXPECT_TRUE(!reply && reply.error().code == ErrorCode::bad_arguments) << procedure;
  }
  std::vector forged(root_.bytes().begin(), root_.bytes().end());
  forged[13] ^= std::byte{1};
  EXPECT_EQ(call<v3::Getattr>(v3::FileHandle(forged)).status, Status::stale);
  EXPECT_EQ(call<v3::Getattr>({}).status, Status::badhandle);
}

TEST_P(Service, KeepsHandlesAndChangesTheWriteVerifierAcrossARestart) {
  const v3::FileHandle file = create("file");
  const v3::Verifier before = ok<v3::Write>({file, 0, 4, {}, buffer_of("data")}).writeverf;
  start("ro,insecure");
  connect();
  EXPECT_NE(ok<v3::Commit>({file}).writeverf, before);
  EXPECT_EQ(ok<v3::Read>({file, 0, 100}).count, 4U);
  EXPECT_EQ(call<v3::Remove>({root_, "file"}).status, Status::rofs);
}

TEST_P(Service, WantsAReservedPortAndSquashesRoot) {
  start("rw,anonuid=77");
  connect();
  EXPECT_EQ(call<mount3::Mount>({top_}).status, Status::acces);
  EXPECT_EQ(call<v3::Getattr>(root_).status, Status::acces);
  EXPECT_EQ(test::field(log_->records("refused").at(0), "reason"), "insecure_port");
  if (!storage::can_act_as_others()) {
    GTEST_SKIP() << "a reserved port and other users' identities need root";
  }
  connect(true);
  EXPECT_EQ(ok<v3::Getattr>(create("root")).attributes.uid, 77U);
  me_ = Credentials{1000, 1000};
  EXPECT_EQ(ok<v3::Getattr>(create("user")).attributes.uid, 1000U);
  me_.reset();
  EXPECT_EQ(ok<v3::Getattr>(create("nobody")).attributes.uid, 77U);
}

TEST_P(Service, ALocalShareKeepsOtherUsersOut) {
  start("rw,insecure,no_root_squash", true);
  connect();
  EXPECT_EQ(ok<v3::Getattr>(create("mine")).attributes.uid, ::geteuid());
  if (!storage::can_act_as_others()) {
    GTEST_SKIP() << "connecting as another user needs root";
  }
  {
    const storage::ActingAs other({1000, 1000});
    connect();
  }
  EXPECT_EQ(call<v3::Getattr>(root_).status, Status::acces) << "though it claims to be root";
  EXPECT_EQ(test::field(log_->records("refused").at(0), "reason"), "other_user");
}

}  // namespace
}  // namespace rpcrdma::server
