// What a client gets that asks for too much, or for what is not its own.

#include <sys/xattr.h>

#include <fstream>

#include "../v4/peer.hpp"
#include "nfs/v3/mount.hpp"
#include "nfs/v3/procedures.hpp"
#include "server/exports/access/refusal_log.hpp"
#include "server/service/file_service.hpp"
#include "server/vfs/bytes.hpp"
#include "server/vfs/identity.hpp"

namespace rpcrdma::server::test_v4 {
namespace {

class HostileClient : public testing::TestWithParam<Transport> {
 protected:
  static constexpr std::uint32_t kLargest = 1U << 20;

  void SetUp() override {
    std::filesystem::create_directory(top_);
    std::ofstream(top_ / "file") << "short";
    std::ofstream(top_ / "theirs").flush();
    auto exports = storage::parse_exports(
        top_.string() + " 127.0.0.1(rw,insecure,no_root_squash,fsid=0)", "exports");
    service_.emplace(*storage::FileStore::open(exports.table, {scratch_.path() / "state", log_}),
                     ServiceOptions{.logger = log_});
    server_.emplace(*loop_);
    permit_ = service_->serve_on(*server_);
    const Url url = server_->listen({GetParam(), "127.0.0.1", 0})->url;
    other_.emplace(*loop_, url, "other");
    peer_.emplace(*loop_, url, "peer");
    peer_->join();
    peer_->end_reclaims();
    theirs_ = handle_of("theirs");
  }

  template <typename Wire>
  Result<Reply> call(Peer& peer, const typename Wire::Arguments& arguments) {
    Call made = nfs::make_call<Wire>(arguments);
    made.credentials = peer.user;
    const auto pending = std::make_shared<Peer::Pending::element_type>();
    peer.client().call(std::move(made),
                       [pending](Result<Reply> got) { *pending = std::move(got); });
    return peer.await(pending);
  }

  nfs::v3::FileHandle handle_of(const char* name) {
    return nfs::v3::FileHandle(peer_->find(name).bytes());
  }

  static std::string plain(const Message& message) {
    std::string bytes(message.size(), '\0');
    message.copy_to(std::as_writable_bytes(std::span(bytes)));
    return bytes;
  }

  /// Has another client's bytes pass through the server's buffers of every size, both ways.
  void soil_buffers() {
    for (const std::uint32_t size : {kLargest, 65536U, 8192U, 200U}) {
      Buffer data = Buffer::allocate(size);
      std::ranges::fill(data.bytes(), std::byte{'#'});
      ASSERT_TRUE(call<nfs::v3::Write>(*other_, {theirs_, 0, size, {}, std::move(data)}));
      ASSERT_TRUE(call<nfs::v3::Read>(*other_, {theirs_, 0, size}));
    }
  }

  /// Encoding what was decoded gives zeros as padding, and nothing after the last field.
  template <typename Wire>
  typename Wire::Results clean_results(const typename Wire::Arguments& arguments) {
    soil_buffers();
    const Result<Reply> reply = call<Wire>(*peer_, arguments);
    auto results = nfs::decode<typename Wire::Results>(reply->results).value();
    EXPECT_EQ(plain(nfs::encode(results)), plain(reply->results)) << Wire::kName;
    return results;
  }

  /// The same for NFSv4, where the slot must also give the same reply again.
  template <typename Wire>
  typename Wire::Results clean_results(const char* name,
                                       const typename Wire::Arguments& arguments) {
    const wire::FileHandle file = peer_->find(name);
    soil_buffers();
    const Script script = peer_->in_next_slot(at(file).add<Wire>(arguments), true);
    Message first = std::move(peer_->await(peer_->start(script.encode(2)))->results);
    const std::string bytes = plain(first);
    soil_buffers();
    EXPECT_EQ(plain(peer_->await(peer_->start(script.encode(2)))->results), bytes) << Wire::kName;
    auto results = Answer(std::move(first)).take<Wire>();
    EXPECT_TRUE(bytes.ends_with(plain(nfs::encode(results)))) << Wire::kName;
    return results;
  }

  std::size_t refusals(std::string_view reason) const {
    return std::ranges::count(log_->records("refused"), reason, [](const LogRecord& record) {
      return test::field(record, "reason");
    });
  }

  test::ScratchDirectory scratch_;
  std::filesystem::path top_ = scratch_.path() / "top";
  std::shared_ptr<test::RecordingLogger> log_ = std::make_shared<test::RecordingLogger>();
  std::unique_ptr<EventLoop> loop_ = *EventLoop::create();
  std::optional<FileService> service_;
  std::optional<Server> server_;
  CallbackPermit permit_;
  std::optional<Peer> other_;
  std::optional<Peer> peer_;
  nfs::v3::FileHandle theirs_;
};

INSTANTIATE_TEST_SUITE_P(, HostileClient, testing::Values(Transport::tcp, Transport::softrdma),
                         [](const auto& test) { return std::string(to_string(test.param)); });

TEST_P(HostileClient, NoReplyOfVersion3HoldsBytesOfAnEarlierOne) {
  namespace v3 = nfs::v3;
  const v3::FileHandle file = handle_of("file");
  const auto read = [&](std::uint64_t offset, std::uint32_t count) {
    return std::string(
        storage::as_text(clean_results<v3::Read>({file, offset, count}).data.bytes()));
  };
  for (const std::uint32_t count : {7U, 8192U, kLargest}) {
    EXPECT_EQ(read(0, count), "short");
    EXPECT_EQ(read(6, count), "");
  }
  std::filesystem::resize_file(top_ / "file", 20001);
  EXPECT_EQ(read(2, kLargest), "ort" + std::string(19996, '\0'));

  std::filesystem::create_symlink("odd", top_ / "link");
  EXPECT_EQ(storage::as_text(clean_results<v3::Readlink>(handle_of("link")).target.bytes()), "odd");
  EXPECT_EQ(clean_results<v3::Readdirplus>({handle_of(""), 0, 0, 0, 65536}).entries.size(), 5U);
  EXPECT_EQ(clean_results<v3::Read>({handle_of(""), 0, kLargest}).status, Status::isdir);
}

TEST_P(HostileClient, NorDoesOneOfVersion4OrItsReplay) {
  std::filesystem::create_symlink("odd", top_ / "link");
  const auto read = clean_results<wire::Read>("file", {.offset = 2, .count = 8192});
  EXPECT_EQ(storage::as_text(read.data.bytes()), "ort");
  EXPECT_TRUE(clean_results<wire::Read>("file", {.offset = 9, .count = 8192}).data.empty());
  EXPECT_EQ(clean_results<wire::Read>("", {.count = 8192}).status, Status::isdir);
  EXPECT_EQ(storage::as_text(clean_results<wire::Readlink>("link", {}).target.bytes()), "odd");
  const wire::Bitmap wanted{wire::Attribute::owner, wire::Attribute::filehandle};
  EXPECT_EQ(
      clean_results<wire::Readdir>("", {.maxcount = 2048, .attr_request = wanted}).entries.size(),
      3U);

  const bool has_xattrs = ::setxattr((top_ / "file").c_str(), "user.a", "odd", 3, 0) == 0;
  EXPECT_EQ(clean_results<wire::Getxattr>("file", {"a"}).value, has_xattrs ? "odd" : "");
  EXPECT_EQ(clean_results<wire::Listxattrs>("file", {0, 2048}).names.size(), has_xattrs ? 1U : 0U);
}

TEST_P(HostileClient, EachReadOfACompoundGivesItsOwnBytes) {
  Answer answer = peer_->run(at(peer_->find("file"))
                                 .add<wire::Read>({.offset = 0, .count = kLargest})
                                 .add<wire::Read>({.offset = 3, .count = kLargest}));
  EXPECT_EQ(storage::as_text(answer.take<wire::Read>().data.bytes()), "short");
  EXPECT_EQ(storage::as_text(answer.take<wire::Read>().data.bytes()), "rt");
}

TEST_P(HostileClient, WhatIsOverALimitIsRefusedAndLoggedOnce) {
  const wire::FileHandle root = peer_->find("");
  const std::string too_long(wire::kMaxName + 1, 'n');
  Script too_many;
  for (int count = 0; count < 100; ++count) {
    too_many = Script().add<wire::Putrootfh>().then(too_many);
  }
  for (int round = 0; round < 2; ++round) {
    EXPECT_FALSE(call<nfs::v3::Lookup>(*peer_, {handle_of(""), too_long}));
    EXPECT_FALSE(call<nfs::mount3::Mount>(*peer_, {too_long}));
    EXPECT_FALSE(peer_->await(peer_->start(nfs::encode(wire::CompoundCall{too_long, 2}))));
    EXPECT_EQ(peer_->run<wire::Lookup>(root, {too_long}).status, Status::badxdr);
    EXPECT_EQ(peer_->run(too_many).status(), Status::too_many_ops);
    --peer_->sequence;
    const Script too_large = at(root).add<wire::Write>({.data = test::patterned(70000, 1)});
    EXPECT_EQ(peer_->run(too_large).status(), Status::req_too_big);
    --peer_->sequence;
  }
  EXPECT_EQ(refusals("bad_arguments"), 3U) << log_->transcript();  // Both LOOKUPs read alike.
  EXPECT_EQ(refusals("over_session_limit"), 2U) << log_->transcript();
}

TEST_P(HostileClient, OnlyOneWhoCouldOpenAFileMayTestItsLocks) {
  if (!storage::can_act_as_others()) {
    GTEST_SKIP() << "acting as other users needs root";
  }
  const wire::FileHandle file = peer_->find("file");
  peer_->user = {1000, 1000};
  const auto test_with_mode = [&](mode_t mode) {
    std::filesystem::permissions(top_ / "file", std::filesystem::perms(mode));
    return peer_->run<wire::Lockt>(file, {.length = 1}).status;
  };
  EXPECT_EQ(test_with_mode(0600), Status::acces);
  EXPECT_EQ(test_with_mode(0602), Status::ok);
  EXPECT_EQ(test_with_mode(0604), Status::ok);
  ASSERT_EQ(peer_->open(file, {.share_access = wire::kShareRead, .claim = wire::OpenClaimType::fh})
                .status,
            Status::ok);
  EXPECT_EQ(test_with_mode(0600), Status::ok);
}

TEST(Refusals, OfOneHostLeaveRoomInTheLogForOthers) {
  const auto log = std::make_shared<test::RecordingLogger>();
  storage::RefusalLog refusals(log);
  for (std::uint16_t port = 1; port <= 200; ++port) {
    refusals.write(*Address::parse("192.0.2.1", port), "not_exported", std::to_string(port));
  }
  refusals.write(*Address::parse("192.0.2.2", 1), "not_listed", "it is not listed");
  const auto records = log->records("refused");
  EXPECT_EQ(test::field(records.back(), "reason"), "not_listed");
  EXPECT_EQ(test::field(records.back(), "suppressed"), "175");
}

}  // namespace
}  // namespace rpcrdma::server::test_v4
