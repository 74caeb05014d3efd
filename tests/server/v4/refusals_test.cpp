// The operations of version 4 that our own client never sends, and the mistakes that it never
// makes.

#include <fmt/core.h>

#include <fstream>

#include "../exports/fake_name_service.hpp"
#include "peer.hpp"
#include "server/service/file_service.hpp"
#include "server/v4/recovery/client_records.hpp"
#include "server/vfs/bytes.hpp"

namespace rpcrdma::server::test_v4 {
namespace {

/// An export that holds `file`, `other`, `directory` and the symbolic link `link`, and one client.
class V4Refusals : public testing::Test {
 protected:
  void SetUp() override {
    std::filesystem::create_directories(top_ / "directory");
    std::ofstream(top_ / "file") << "contents";
    std::ofstream(top_ / "other") << "contents";
    std::filesystem::create_symlink("file", top_ / "link");
    const auto names = std::make_shared<storage::FakeNameService>();
    const std::string line = top_.string() + " 127.0.0.1(rw,insecure,no_root_squash,fsid=0)";
    service_.emplace(
        *storage::FileStore::open(storage::parse_exports(line, "exports", names).table,
                                  {.state_directory = scratch_.path() / "state", .names = names}),
        ServiceOptions{.lease_time = std::chrono::hours(1)});
    server_.emplace(*loop_);
    permit_ = service_->serve_on(*server_);
    url_ = server_->listen({Transport::tcp, "127.0.0.1", 0})->url;
    peer_.emplace(*loop_, url_, "a");
    peer_->join();
    peer_->end_reclaims();
  }

  /// The status of that operation on the file of that name.
  template <typename Wire>
  Status status_on(const char* name, const typename Wire::Arguments& arguments = {}) {
    return peer_->run(at(peer_->find(name)).add<Wire>(arguments)).status();
  }

  /// For an operation that takes a saved file too.
  template <typename Wire>
  Status status_on(const char* saved, const char* name, const typename Wire::Arguments& arguments) {
    const Script locations = at(peer_->find(saved)).add<wire::Savefh>().then(at(peer_->find(name)));
    return peer_->run(Script(locations).add<Wire>(arguments)).status();
  }

  Peer::Opened open_file(std::uint32_t access, std::uint32_t deny = 0, const char* owner = "") {
    return peer_->open(
        peer_->find(""),
        {.share_access = access, .share_deny = deny, .owner = {0, owner}, .name = "file"});
  }

  static wire::ExchangeId::Results exchange(Peer& peer,
                                            const wire::ExchangeId::Arguments& arguments) {
    return peer.send(Script().add<wire::ExchangeId>(arguments)).take<wire::ExchangeId>();
  }

  static wire::CreateSession::Results make_session(Peer& peer, wire::ClientId id,
                                                   std::uint32_t sequence) {
    const wire::ChannelAttrs limits{0, 8192, 8192, 1024, 8, 1};
    return peer.send(Script().add<wire::CreateSession>({id, sequence, 0, limits, limits}))
        .take<wire::CreateSession>();
  }

  /// One that the server never gave out.
  static constexpr wire::Stateid kForged{1, {7, 7}};

  test::ScratchDirectory scratch_;
  std::filesystem::path top_ = scratch_.path() / "top";
  std::unique_ptr<EventLoop> loop_ = *EventLoop::create();
  std::optional<FileService> service_;
  std::optional<Server> server_;
  CallbackPermit permit_;
  Url url_;
  std::optional<Peer> peer_;
};

TEST_F(V4Refusals, SecinfoOffersAuthSysAndConsumesTheCurrentFilehandle) {
  const wire::FileHandle root = peer_->find("");
  for (const auto& results : {peer_->run<wire::Secinfo>(root, {"file"}),
                              peer_->run<wire::SecinfoNoName>(peer_->find("directory"), {true})}) {
    ASSERT_EQ(results.flavors.size(), 1U);
    EXPECT_EQ(results.flavors[0].flavor, wire::Flavor::sys);
  }
  EXPECT_EQ(peer_->run(at(root).add<wire::SecinfoNoName>().add<wire::Getfh>()).status(),
            Status::nofilehandle);
  EXPECT_EQ(status_on<wire::Secinfo>("", {"missing"}), Status::noent);
  EXPECT_EQ(status_on<wire::SecinfoNoName>("", {true}), Status::noent);
}

TEST_F(V4Refusals, ADowngradeOnlyGivesUpWhatIsHeld) {
  const Peer::Opened opened = open_file(wire::kShareBoth, wire::kShareWrite);
  const auto downgrade = [&](wire::Stateid state, std::uint32_t access, std::uint32_t deny) {
    return peer_->run<wire::OpenDowngrade>(opened.file, {state, 0, access, deny});
  };
  EXPECT_EQ(open_file(wire::kShareWrite, 0, "second").status, Status::share_denied);
  EXPECT_EQ(downgrade(opened.state, 0, 0).status, Status::inval);
  EXPECT_EQ(downgrade(opened.state, wire::kShareRead, wire::kShareBoth).status, Status::inval);

  const wire::StateidResults less = downgrade(opened.state, wire::kShareRead, 0);
  ASSERT_EQ(less.status, Status::ok);
  EXPECT_EQ(open_file(wire::kShareWrite, 0, "second").status, Status::ok);
  EXPECT_EQ(
      status_on<wire::Write>("file", {.stateid = less.stateid, .data = test::patterned(4, 1)}),
      Status::openmode);
  EXPECT_EQ(downgrade(less.stateid, wire::kShareBoth, 0).status, Status::inval);
  EXPECT_EQ(downgrade(opened.state, wire::kShareRead, 0).status, Status::old_stateid);
}

TEST_F(V4Refusals, AnUpdateMustComeFromTheSameClient) {
  constexpr std::uint32_t kUpdate = wire::kExchgidUpdConfirmedRecA;
  EXPECT_EQ(exchange(*peer_, {0, "a", kUpdate}).clientid, peer_->id);
  EXPECT_EQ(exchange(*peer_, {0, "unknown", kUpdate}).status, Status::noent);
  EXPECT_EQ(exchange(*peer_, {1, "a", kUpdate}).status, Status::not_same);
  EXPECT_EQ(exchange(*peer_, {0, ""}).status, Status::inval);
  ++peer_->user.uid;
  EXPECT_EQ(exchange(*peer_, {0, "a", kUpdate}).status, Status::perm);
}

TEST_F(V4Refusals, AnotherUserCannotTakeTheNameOfAClientThatHoldsState) {
  const Peer::Opened opened = open_file(wire::kShareRead);
  Peer namesake(*loop_, url_, "a");
  ++namesake.user.uid;
  EXPECT_EQ(namesake.introduce().status, Status::clid_inuse);
  EXPECT_EQ(status_on<wire::Read>("file", {opened.state, 0, 1}), Status::ok);
}

TEST_F(V4Refusals, ARestartedClientLosesItsStateOnlyOnceItHasASession) {
  ASSERT_EQ(open_file(wire::kShareRead, wire::kShareWrite).status, Status::ok);
  const auto reborn = exchange(*peer_, {1, "a"});
  EXPECT_EQ(open_file(wire::kShareWrite, 0, "second").status, Status::share_denied);
  ASSERT_EQ(make_session(*peer_, reborn.clientid, reborn.sequenceid).status, Status::ok);
  EXPECT_EQ(peer_->run(Script()).status(), Status::badsession);
}

TEST_F(V4Refusals, ASessionIsMadeOnceAndAClientHasEightAtMost) {
  const auto known = exchange(*peer_, {0, "b"});
  EXPECT_EQ(make_session(*peer_, ~known.clientid, known.sequenceid).status, Status::stale_clientid);
  EXPECT_EQ(make_session(*peer_, known.clientid, known.sequenceid + 5).status,
            Status::seq_misordered);
  for (std::uint32_t made = 0; made < 8; ++made) {
    const auto first = make_session(*peer_, known.clientid, known.sequenceid + made);
    ASSERT_EQ(first.status, Status::ok);
    EXPECT_EQ(make_session(*peer_, known.clientid, known.sequenceid + made).sessionid,
              first.sessionid);
  }
  EXPECT_EQ(make_session(*peer_, known.clientid, known.sequenceid + 8).status, Status::nospc);
}

TEST_F(V4Refusals, OperationsOnTheSessionItself) {
  EXPECT_EQ(status_on<wire::BackchannelCtl>("", {1, {{}}}), Status::ok);
  EXPECT_EQ(status_on<wire::BackchannelCtl>("", {1, {{wire::CallbackFlavor::gss}}}), Status::noent);
  EXPECT_EQ(status_on<wire::Operation<wire::Opcode::set_ssv>>(""), Status::inval);
  EXPECT_EQ(status_on<wire::ReclaimComplete>("", {true}), Status::ok);
  EXPECT_EQ(peer_->run(Script().add<wire::ReclaimComplete>({true})).status(), Status::nofilehandle);
  EXPECT_EQ(peer_->run(Script().add<wire::Restorefh>()).status(), Status::nofilehandle);
  EXPECT_EQ(peer_->run(at(wire::FileHandle())).status(), Status::badhandle);
  const Script early_end =
      Script().add<wire::DestroySession>(peer_->session).add<wire::Putrootfh>();
  EXPECT_EQ(peer_->run(early_end).status(), Status::not_only_op);
  EXPECT_EQ(peer_->run(Script()).status(), Status::ok);
}

TEST_F(V4Refusals, AForgedStateidChangesNothing) {
  const Status refusal = status_on<wire::Read>("file", {kForged, 0, 1});
  EXPECT_EQ(refusal, Status::bad_stateid);
  EXPECT_EQ(status_on<wire::Seek>("file", {kForged}), refusal);
  EXPECT_EQ(status_on<wire::Deallocate>("file", {kForged, 0, 8}), refusal);
  EXPECT_EQ(status_on<wire::Setattr>("file", {kForged, {.size = 0}}), refusal);
  EXPECT_EQ(status_on<wire::OpenDowngrade>("file", {kForged, 0, wire::kShareRead}), refusal);
  EXPECT_EQ(status_on<wire::Copy>("other", "file", {{.src_stateid = kForged, .dst_offset = 1}}),
            refusal);
  EXPECT_EQ(status_on<wire::Clone>("other", "file", {.dst_stateid = kForged}), refusal);
  std::string contents;
  std::ifstream(top_ / "file") >> contents;
  EXPECT_EQ(contents, "contents");
}

TEST_F(V4Refusals, EachWrongKindOfFileIsNamed) {
  EXPECT_EQ(status_on<wire::Read>("directory", {.count = 1}), Status::isdir);
  EXPECT_EQ(status_on<wire::Read>("link", {.count = 1}), Status::symlink);
  EXPECT_EQ(status_on<wire::Commit>("link"), Status::symlink);
  EXPECT_EQ(status_on<wire::Allocate>("link", {.length = 1}), Status::symlink);
  EXPECT_EQ(status_on<wire::Lockt>("directory", {.length = 1}), Status::isdir);
  EXPECT_EQ(status_on<wire::Readlink>("file"), Status::wrong_type);
  EXPECT_EQ(status_on<wire::Lookup>("link", {"name"}), Status::symlink);
  EXPECT_EQ(status_on<wire::Readdir>("file", {.maxcount = 4096}), Status::notdir);
  EXPECT_EQ(status_on<wire::Open>("file", {.share_access = wire::kShareRead, .name = "name"}),
            Status::notdir);
  EXPECT_EQ(status_on<wire::Link>("directory", "", {"name"}), Status::isdir);
  EXPECT_EQ(status_on<wire::Link>("file", "other", {"name"}), Status::notdir);
  EXPECT_EQ(status_on<wire::Copy>("link", "file", {}), Status::symlink);
  EXPECT_EQ(status_on<wire::Copy>("file", "link", {}), Status::symlink);
  EXPECT_EQ(status_on<wire::Clone>("file", "link", {}), Status::symlink);
}

TEST_F(V4Refusals, APathIsNoName) {
  for (const char* name : {"..", "../file"}) {
    EXPECT_EQ(status_on<wire::Lookup>("directory", {name}), Status::badname);
    EXPECT_EQ(status_on<wire::Remove>("directory", {name}), Status::badname);
    EXPECT_EQ(status_on<wire::Create>("directory", {.name = name}), Status::badname);
    EXPECT_EQ(status_on<wire::Open>("directory", {.share_access = wire::kShareRead, .name = name}),
              Status::badname);
    EXPECT_EQ(status_on<wire::Link>("other", "directory", {name}), Status::badname);
    EXPECT_EQ(status_on<wire::Rename>("", "directory", {"other", name}), Status::badname);
  }
}

TEST_F(V4Refusals, ListingsRefuseCookiesAndSizesThatCannotWork) {
  EXPECT_EQ(status_on<wire::Readdir>("", {.cookie = 2, .maxcount = 4096}), Status::bad_cookie);
  EXPECT_EQ(status_on<wire::Readdir>("", {.maxcount = 20}), Status::toosmall);
  EXPECT_EQ(status_on<wire::Listxattrs>("file", {9, 4096}), Status::bad_cookie);
  EXPECT_EQ(status_on<wire::Listxattrs>("file", {0, 1}), Status::toosmall);
}

TEST_F(V4Refusals, ArgumentsThatMeanNothing) {
  const wire::Bitmap write_only{wire::Attribute::mode_umask};
  EXPECT_EQ(status_on<wire::Getattr>("file", write_only), Status::inval);
  EXPECT_EQ(status_on<wire::Readdir>("", {.maxcount = 4096, .attr_request = write_only}),
            Status::inval);
  EXPECT_EQ(status_on<wire::Setattr>("file", {.attributes = {.fileid = 1}}), Status::inval);
  EXPECT_EQ(status_on<wire::Lockt>("file", {.length = 0}), Status::inval);
  EXPECT_EQ(status_on<wire::Copy>("file", "other", {.source_servers = {{}}}), Status::notsupp);
  const auto claiming = [&](wire::OpenClaimType claim) {
    return status_on<wire::Open>("file", {.share_access = wire::kShareRead, .claim = claim});
  };
  EXPECT_EQ(claiming(wire::OpenClaimType::deleg_cur_fh), Status::bad_stateid);
  EXPECT_EQ(claiming(wire::OpenClaimType::deleg_prev_fh), Status::notsupp);
}

TEST_F(V4Refusals, AFileThatIsGoneIsStaleToEveryOperation) {
  const wire::FileHandle file = peer_->find("other");
  ASSERT_EQ(status_on<wire::Remove>("", {"other"}), Status::ok);
  for (const Script& script : {
           at(file).add<wire::Getattr>({wire::Attribute::space_free}),
           at(file).add<wire::Commit>(),
           at(file).add<wire::Lockt>({.length = 1}),
           at(file).add<wire::Listxattrs>({0, 4096}),
           at(file).add<wire::Open>(
               {.share_access = wire::kShareRead, .claim = wire::OpenClaimType::fh}),
       }) {
    EXPECT_EQ(peer_->run(script).status(), Status::stale);
  }
}

TEST_F(V4Refusals, ADirectoryThatCannotBeSearchedTellsItsNamesToThoseWhoAskWhy) {
  std::ofstream(top_ / "directory/inner") << "contents";
  const wire::FileHandle directory = peer_->find("directory");
  std::filesystem::permissions(top_ / "directory", std::filesystem::perms{0444});
  peer_->user.uid = ::geteuid() == 0 ? 1000 : ::geteuid();
  const auto list = [&](const wire::Bitmap& wanted) {
    return peer_->run<wire::Readdir>(directory, {.maxcount = 4096, .attr_request = wanted});
  };
  EXPECT_EQ(list({wire::Attribute::size}).status, Status::acces);
  const auto listed = list({wire::Attribute::size, wire::Attribute::rdattr_error});
  std::filesystem::permissions(top_ / "directory", std::filesystem::perms::owner_all);
  ASSERT_EQ(listed.entries.size(), 1U);
  EXPECT_EQ(listed.entries[0].attributes.rdattr_error, Status::acces);
  EXPECT_FALSE(listed.entries[0].attributes.size);
}

TEST_F(V4Refusals, ACreateThatAsksForTheImpossibleMakesNothing) {
  const wire::CreateHow creation{.attributes = {.fileid = 1}};
  EXPECT_EQ(status_on<wire::Open>(
                "", {.share_access = wire::kShareRead, .create = creation, .name = "new"}),
            Status::inval);
  EXPECT_FALSE(std::filesystem::exists(top_ / "new"));
}

TEST(ClientRecords, ADiskThatFailsIsLoggedOnceAndStopsNothing) {
  const test::ScratchDirectory state;
  std::ofstream(state.path() / "clients") << "in the way";
  const auto log = std::make_shared<test::RecordingLogger>();
  v4::RecordDirectory directory(state.path(), log);
  EXPECT_EQ(directory.load_server_name().size(), 32U);
  EXPECT_FALSE(directory.save({{"client", v4::state::Record()}}));
  EXPECT_EQ(directory.load().size(), 1U) << "an unknown client, who may have held anything";
  EXPECT_EQ(log->records("records_failed").size(), 1U);
}

TEST(ClientRecords, OneOfVersion1IsReadAndNamesNoHost) {
  const test::ScratchDirectory state;
  v4::RecordDirectory directory(state.path(), nullptr);
  XdrWriter fields;
  fields.put_string("client");
  for (const std::uint32_t word : {1U, 1000U, 3U, 90U}) {
    fields.put_u32(word);
  }
  std::string bytes = "rpcrdma-client 1\n";
  bytes += storage::as_text(fields.finish().stream.bytes());
  storage::append_u64(bytes, storage::digest(bytes));
  std::ofstream(state.path() / "clients" / fmt::format("{:016x}", storage::digest("client")))
      << bytes;
  EXPECT_EQ(directory.load(), (v4::state::Records{{"client", {1000, 3, 90}}}));
}

TEST(ClientRecords, ACutOffRecordAndADraftAreClearedAway) {
  const test::ScratchDirectory state;
  v4::RecordDirectory directory(state.path(), nullptr);
  std::ofstream(state.path() / "clients/0123456789abcdef") << "rpc";
  std::ofstream(state.path() / "clients/0123456789abcdef.new") << "rpc";
  EXPECT_NE(directory.load().begin()->second.holdings, 0U);
  EXPECT_FALSE(std::filesystem::exists(state.path() / "clients/0123456789abcdef"));
  EXPECT_FALSE(std::filesystem::exists(state.path() / "clients/0123456789abcdef.new"));
}

}  // namespace
}  // namespace rpcrdma::server::test_v4
