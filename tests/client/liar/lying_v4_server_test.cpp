// The client against lies about sessions, leases, xattrs and callbacks, which only NFSv4 has.

#include "liar/mounted_test.hpp"

namespace rpcrdma::liar {
namespace {

class LyingVersion4Test : public MountedTest {
 protected:
  LyingVersion4Test() : MountedTest(NfsVersion::v4_2, Transport::rdma) {}

  static Lie always(Status status) {
    return {Kind::status, number(Opcode::sequence), number(status), Lie::kForEver};
  }
};

TEST_F(LyingVersion4Test, SessionsThatAreAlwaysBad) {
  expect_paced_retries(always(Status::badsession));
}
TEST_F(LyingVersion4Test, ASlotThatIsAlwaysBusy) { expect_paced_retries(always(Status::delay)); }
TEST_F(LyingVersion4Test, RepliesThatAreAlwaysForgotten) {
  expect_paced_retries(always(Status::retry_uncached_rep));
}

TEST_F(LyingVersion4Test, ANewSessionThatIsAlwaysDelayed) {
  server->model.restart();
  expect_paced_retries(
      {Kind::status, number(Opcode::exchange_id), number(Status::delay), Lie::kForEver});
}

TEST_F(LyingVersion4Test, AServerThatAlwaysWantsAReclaimGetsOneASecond) {
  claims.session_flags = nfs::v4::kSeqRestartReclaimNeeded;
  EXPECT_TRUE(read(10));
  world.run_for(30s);
  EXPECT_GT(log->records("session_replaced").size(), 10U);
  EXPECT_LT(log->records("session_replaced").size(), 40U);
}

TEST_F(LyingVersion4Test, ALeaseOfNoTimeIsRenewedWithBackoff) {
  claims.lease_seconds = 0;
  world.run_for(60s);
  EXPECT_GT(server->calls, 60U);
  EXPECT_LT(server->calls, 120U);
}

TEST_F(LyingVersion4Test, ASessionOfNoSlotsIsRefusedAndOneOfBillionsIsCutDown) {
  claims.slots = 0;
  server->model.restart();
  EXPECT_EQ(error_of(read(10)), EIO);
  EXPECT_EQ(log->records("session_refused").size(), 1U);
  claims.slots = UINT32_MAX;
  world.run_for(2s);
  EXPECT_TRUE(read(10));
}

TEST_F(LyingVersion4Test, QueuedDataWaitsWhileSessionsAreRefused) {
  ASSERT_TRUE(write(100));
  ASSERT_TRUE(run(file->inode->writes->flush(nullptr, client::Stability::unstable)));
  claims.slots = 0;
  server->model.restart();
  EXPECT_EQ(error_of(read(6000)), EIO);
  ASSERT_TRUE(run(files->writer.write(nullptr, *file, 100, test::patterned(50, 1),
                                      client::Stability::unstable)));

  client::Interruption signal;
  const auto killed = begin(client::fsync_file(&signal, *file));
  const auto waiting = begin(client::fsync_file(nullptr, *file));
  world.run_for(100s);
  signal.request();
  EXPECT_EQ(error_of(finish(killed)), EINTR);
  EXPECT_EQ(files->write_behind.unwritten_bytes(), 150U);
  claims.slots = 4;
  EXPECT_TRUE(finish(waiting));
  EXPECT_TRUE(log->records("write_failed").empty());
}

TEST_F(LyingVersion4Test, AListOfXattrsIsBoundedAndHoldsOnlyNames) {
  const auto listing = [this] { return error_of(run(files->xattrs.list(me, *file->inode))); };
  claims.names.assign(64, std::string(1023, 'n'));
  EXPECT_EQ(listing(), 0);
  claims.names.emplace_back("n");
  EXPECT_EQ(listing(), E2BIG);
  claims.ending = Claims::Ending::circle;
  EXPECT_EQ(listing(), E2BIG);
  claims = {.ending = Claims::Ending::stall};
  EXPECT_EQ(listing(), EIO);
  claims = {.names = {std::string("a\0b", 3)}};
  EXPECT_EQ(listing(), EIO);
}

TEST_F(LyingVersion4Test, ACallbackThatIsCutAnywhereGetsAnError) {
  namespace callback = nfs::v4::callback;
  XdrWriter writer;
  nfs::Encoder{writer}(callback::CompoundCall{.minorversion = 2, .count = 2},
                       callback::Opcode::sequence,
                       callback::Sequence::Arguments{.slot = {{server->model.session}, 1}},
                       callback::Opcode::notify_lock, callback::NotifyLock::Arguments{});
  const Buffer whole = writer.finish().stream;
  for (std::size_t size = 0; size <= whole.size(); size += 4) {
    server->callback_results.clear();
    server->call_back({whole.slice(0, size)});
    await([this] { return !server->callback_results.empty(); }, "a callback");
    const Result<Message>& reply = server->callback_results[0];
    EXPECT_EQ(reply && XdrReader(*reply).get_u32() == 0, size == whole.size()) << size;
  }
}

TEST_F(LyingVersion4Test, CallbacksThatMakeNoSenseAreRefused) {
  namespace callback = nfs::v4::callback;
  const nfs::v4::SequenceSlot proper{{server->model.session}, 1};
  const auto status_of = [this](const callback::CompoundCall& header,
                                const nfs::v4::SequenceSlot& use, callback::Opcode opcode) {
    XdrWriter writer;
    nfs::Encoder{writer}(header, callback::Opcode::sequence, callback::Sequence::Arguments{use},
                         opcode, std::uint64_t{0});
    server->callback_results.clear();
    server->call_back(writer.finish());
    await([this] { return !server->callback_results.empty(); }, "a callback");
    return static_cast<Status>(XdrReader(*server->callback_results[0]).get_u32());
  };
  using enum callback::Opcode;
  const callback::CompoundCall two{.minorversion = 2, .count = 2};
  EXPECT_EQ(status_of({.minorversion = 9, .count = 2}, proper, recall_any),
            Status::minor_vers_mismatch);
  EXPECT_EQ(status_of({.minorversion = 2, .count = UINT32_MAX}, proper, recall_any),
            Status::too_many_ops);
  EXPECT_EQ(status_of(two, {{999}, 1}, recall_any), Status::badsession);
  EXPECT_EQ(status_of(two, {proper.sessionid, 1, 7}, recall_any), Status::badslot);
  EXPECT_EQ(status_of(two, proper, illegal), Status::op_illegal);
  EXPECT_EQ(status_of(two, proper, sequence), Status::sequence_pos);
  EXPECT_EQ(status_of(two, proper, recall), Status::badxdr);
  EXPECT_EQ(status_of(two, proper, recall_slot), Status::ok) << "down to slot 0, which stays";
}

}  // namespace
}  // namespace rpcrdma::liar
