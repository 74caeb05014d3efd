// Choosing a version, and running calls once within a session.

#include "client/v4/conversions.hpp"
#include "client/v4/state/slots.hpp"
#include "mount.hpp"
#include "nfs/v3/mount.hpp"
#include "nfs/v3/procedures.hpp"

namespace rpcrdma::client {
namespace {

struct SlotTableTest : Version4Fixture {
  Future<std::optional<v4::Slot>> ask(Interruption* interruption = nullptr) {
    return begin(table.take(interruption, std::nullopt));
  }

  v4::SlotTable table{*loop, 2};
};

TEST_F(SlotTableTest, OnlyAUsedSlotMovesOn) {
  const v4::Slot first = *finish(ask());
  const v4::Slot second = *finish(ask());
  EXPECT_EQ(table.highest_in_use(), 1U);
  table.release_unused(second);
  table.release_used(first);
  EXPECT_EQ(finish(ask())->sequence, 2U);
  EXPECT_EQ(finish(ask())->sequence, 1U);
}

TEST_F(SlotTableTest, WaitersAreServedInOrderAndMayLeave) {
  table.limit_to(0);
  const v4::Slot only = *finish(ask());
  Interruption signal;
  const auto interrupted = ask(&signal);
  const auto next = ask();
  table.release_used(only);
  signal.request();
  const auto latecomer = ask();
  EXPECT_FALSE(finish(interrupted));
  EXPECT_EQ(finish(next)->index, 0U);
  EXPECT_FALSE(run(table.take(nullptr, loop->now() + std::chrono::milliseconds(1))));
  EXPECT_FALSE(latecomer->has_value());
  table.limit_to(UINT32_MAX);
  EXPECT_EQ(finish(latecomer)->index, 1U);
  const auto last = ask();
  table.retire();
  EXPECT_FALSE(finish(last));
}

struct NegotiationTest : Version4Fixture {
  template <typename Procedure>
  static void always(Program& program, const typename Procedure::Results& results) {
    program.procedures[Procedure::kNumber].handler = [results](Request request) {
      request.reply(nfs::encode(results));
    };
  }

  void offer_version3(const nfs::mount3::MountResults& answer = {}) {
    Program files{nfs::v3::kProgram, nfs::v3::kVersion};
    always<nfs::v3::Fsinfo>(files, {});
    always<nfs::v3::Getattr>(files, {.attributes = {.type = nfs::v3::FileType::directory}});
    server.rpc.serve(std::move(files));
    Program mountd{nfs::mount3::kProgram, nfs::mount3::kVersion};
    always<nfs::mount3::Mount>(mountd, answer);
    server.rpc.serve(std::move(mountd));
  }

  std::string complaint() { return run(connect_export(*loop, settings)).error().message; }
  std::string logged_version() {
    return test::field(log->records("version_fallback").at(0), "version");
  }
};

TEST_F(NegotiationTest, TheNewestVersionWinsAndEachMountHasItsOwnName) {
  EXPECT_EQ(mount().limits().read_size, 8192U);
  EXPECT_EQ(remote.version, NfsVersion::v4_2);
  EXPECT_EQ(remote.root.attributes.uid, 1000U);
  EXPECT_TRUE(log->records("version_fallback").empty());
  unmount();
  server.newest_minor_version = 1;
  EXPECT_FALSE(mount().features().copy);
  EXPECT_EQ(logged_version(), "4.1");
  EXPECT_NE(server.client_names.front(), server.client_names.back());
}

TEST_F(NegotiationTest, APathThatOnlyVersion3HasIsMountedWithIt) {
  offer_version3();
  settings.path = "/srv/data";
  mount();
  EXPECT_EQ(remote.version, NfsVersion::v3);
  EXPECT_EQ(logged_version(), "3");
  EXPECT_EQ(server.runs[Opcode::destroy_clientid], 1);
}

TEST_F(NegotiationTest, WithNoVersionNamedAPathMeansWhatItDoesToMount) {
  offer_version3({.fhandle = nfs::v3::FileHandle(std::as_bytes(std::span("/", 1)))});
  mount();
  EXPECT_EQ(remote.version, NfsVersion::v4_2);
  EXPECT_EQ(remote.root.handle, "/");
  unmount();
  server.errors[Opcode::putfh] = {Status::badhandle};
  mount();
  EXPECT_EQ(remote.root.handle, "data");
  unmount();
  settings.versions.pop_back();
  mount();
  EXPECT_EQ(remote.root.handle, "data");
}

TEST_F(NegotiationTest, OwnersByNameAreALastResort) {
  server.owner_of_files = "ada@example.org";
  settings.mount_port = settings.port;
  mount();
  EXPECT_EQ(remote.root.attributes.uid, 65534U);
  unmount();
  offer_version3();
  mount();
  EXPECT_EQ(logged_version(), "3");
  EXPECT_EQ(v4::id_from_wire("12@example.org"), 12U);
  EXPECT_FALSE(v4::id_from_wire("12a"));
  EXPECT_FALSE(v4::id_from_wire("4294967296"));
}

TEST_F(NegotiationTest, EachRefusalHasItsOwnWords) {
  settings.mount_port = settings.port;
  server.errors[Opcode::lookup] = {Status::noent, Status::acces, Status::wrongsec};
  EXPECT_NE(complaint().find("no exported directory /data"), std::string::npos);
  EXPECT_NE(complaint().find("denies access"), std::string::npos);
  EXPECT_NE(complaint().find("Kerberos"), std::string::npos);
  offer_version3();
  settings.versions = {NfsVersion::v4_2};
  server.newest_minor_version = 1;
  EXPECT_NE(complaint().find("does not offer NFS version 4.2"), std::string::npos);
}

TEST_F(NegotiationTest, ABusyServerIsNoReasonToSettleForVersion3) {
  offer_version3();
  server.errors[Opcode::create_session] = {Status::delay};
  EXPECT_EQ(run(connect_export(*loop, settings)).error().code, ErrorCode::timed_out);
}

struct SessionTest : Version4Fixture {
  void await_held() {
    await([this] { return !server.held.empty(); });
  }
};

TEST_F(SessionTest, AnUnmountLeavesNothingAtTheServer) {
  mount();
  open(a);
  unmount();
  EXPECT_EQ(server.runs[Opcode::destroy_clientid], 1);
}

TEST_F(SessionTest, AnUnmountDoesNotWaitForASilentServer) {
  mount();
  server.holds = Opcode::destroy_session;
  unmount();
  EXPECT_EQ(server.held.size(), 1U);
}

TEST_F(SessionTest, ACallRunsOnceAcrossAReconnect) {
  Protocol& protocol = mount();
  server.holds = Opcode::remove;
  const auto removed = begin(protocol.directory_ops().remove(me, root, "a", false));
  await_held();
  remote.rpc_client->reconnect();
  EXPECT_EQ(finish(removed)->value().wcc_before, 2U);
  EXPECT_EQ(server.runs[Opcode::bind_conn_to_session], 1);
}

TEST_F(SessionTest, ACallWhoseReplyWasNotKeptIsMadeAgain) {
  Protocol& protocol = mount();
  server.holds = Opcode::read;
  const auto read = begin(protocol.data_ops().read(me, a, 0, 10));
  await_held();
  server.holds.reset();
  remote.rpc_client->reconnect();
  EXPECT_TRUE(finish(read));
  EXPECT_EQ(server.runs[Opcode::create_session], 1);
}

TEST_F(SessionTest, AnInterruptedCallKeepsItsFenceAndSlotUntilItIsSettled) {
  server.slots = 1;
  Protocol& protocol = mount();
  server.holds = Opcode::write;
  Interruption signal;
  const Caller caller{.interruption = &signal};
  auto fence = std::make_shared<int>();
  const std::weak_ptr<int> watched = fence;
  const auto written = begin(write(caller, a, std::move(fence)));
  await_held();
  signal.request();
  EXPECT_EQ(error_of(finish(written)), EINTR);
  const auto removed = begin(protocol.directory_ops().remove(me, root, "a", false));
  EXPECT_FALSE(watched.expired());
  server.release();
  EXPECT_TRUE(finish(removed));
  EXPECT_TRUE(watched.expired());
  EXPECT_EQ(server.runs[Opcode::remove], 1) << "it got the reply of the call before it";
  EXPECT_EQ(server.runs[Opcode::create_session], 1);
}

TEST_F(SessionTest, ACallThatWasNeverSentLeavesItsSlotInStep) {
  server.slots = 1;
  Protocol& protocol = mount();
  Interruption signal;
  const Caller caller{.interruption = &signal};
  remote.rpc_client->reconnect();
  const auto withdrawn = begin(protocol.directory_ops().remove(caller, root, "a", false));
  signal.request();
  EXPECT_EQ(error_of(finish(withdrawn)), EINTR);
  EXPECT_TRUE(run(protocol.directory_ops().remove(me, root, "b", false)));
  EXPECT_EQ(server.files, std::set<std::string>{"a"});
  EXPECT_EQ(server.runs[Opcode::create_session], 1);
}

TEST_F(SessionTest, OnASoftMountTheWaitForASlotEndsToo) {
  server.slots = 1;
  settings.rpc.max_retries = 0;
  settings.rpc.reply_timeout = std::chrono::seconds(1);
  settings.timeout_error = ETIMEDOUT;
  Protocol& protocol = mount();
  server.holds = Opcode::sequence;
  const auto first = begin(protocol.metadata_ops().get_attributes(me, a));
  EXPECT_EQ(error_of(run(protocol.metadata_ops().get_attributes(me, b))), ETIMEDOUT);
  EXPECT_EQ(error_of(finish(first)), ETIMEDOUT);
}

TEST_F(SessionTest, DelayRepeatsOnlyWhatHasNotRun) {
  Protocol& protocol = mount();
  server.errors[Opcode::sequence] = {Status::delay};
  server.errors[Opcode::remove] = {Status::delay, Status::grace, Status::grace};
  server.errors[Opcode::getattr] = {Status::delay};
  const auto removed = run(protocol.directory_ops().remove(me, root, "a", false));
  ASSERT_TRUE(removed);
  EXPECT_FALSE(*removed);
  EXPECT_EQ(log->records("server_grace").size(), 1U);
}

TEST_F(SessionTest, AnIdleMountRenewsItsLease) {
  server.lease_seconds = 1;
  mount();
  const int before = server.runs[Opcode::sequence];
  await([&] { return server.runs[Opcode::sequence] >= before + 2; });
}

TEST_F(SessionTest, AShorterLeaseIsLearntOnANewConnection) {
  server.lease_seconds = 3600;
  mount();
  server.lease_seconds = 1;
  const int before = server.runs[Opcode::sequence];
  remote.rpc_client->reconnect();
  await([&] { return server.runs[Opcode::sequence] >= before + 2; });
}

TEST_F(SessionTest, ACopyBetweenTwoUsersOpensIsLeftToTheKernel) {
  const CopyEnd source{{.credentials = {.uid = 1}}, a};
  const CopyEnd target{{.credentials = {.uid = 2}}, b};
  EXPECT_EQ(error_of(run(mount().extent_ops().copy(source, target, 1, nullptr))), EOPNOTSUPP);
}

TEST_F(SessionTest, AListingBeginsWithTheDots) {
  Protocol& protocol = mount();
  const auto names_after = [&](std::uint64_t cookie) {
    const auto page =
        run(protocol.directory_ops().list(me, root, cookie, 0, ListDetail::attributes));
    std::string names;
    for (const DirectoryEntry& entry : page->entries) {
      names += entry.name + static_cast<char>(entry.file_id) + " ";
    }
    return names;
  };
  EXPECT_EQ(names_after(0), ".d ../ aa bb ");
  EXPECT_EQ(names_after(1), "../ aa bb ");
  EXPECT_EQ(names_after(2), "aa bb ");
}

TEST_F(SessionTest, ShortRepliesAreErrors) {
  Protocol& protocol = mount();
  for (std::size_t size = 56; size < 84; size += 4) {
    server.garble = [size](Buffer& reply) { reply = reply.slice(0, size); };
    EXPECT_EQ(error_of(run(protocol.data_ops().read(me, a, 0, 10))), EIO) << size;
    EXPECT_EQ(error_of(run(protocol.directory_ops().lookup(me, root, "a"))), EIO) << size;
  }
  server.garble = {};
  EXPECT_EQ(error_of(run(protocol.data_ops().read(me, a, 0, 2))), EIO) << "more than was asked for";
}

TEST_F(SessionTest, NoWrongWordLeavesTheMountUnusable) {
  Protocol& protocol = mount();
  for (std::size_t offset = 0; offset < 200; offset += 4) {
    server.garble = [offset, done = false](Buffer& reply) mutable {
      if (!std::exchange(done, true) && offset < reply.size()) {
        std::ranges::fill(reply.bytes().subspan(offset, 4), std::byte{0xff});
      }
    };
    (void)run(protocol.open_ops().open_checked(me, a, kMayRead));
    ASSERT_TRUE(run(protocol.metadata_ops().get_attributes(me, a))) << offset;
  }
}

}  // namespace
}  // namespace rpcrdma::client
