// Opens and locks, and what becomes of them when the server loses them.

#include "mount.hpp"

namespace rpcrdma::client {
namespace {

struct StateTest : Version4Fixture {
  static constexpr LockOwner kOwner = 7;

  Caller open_and_lock(const FileHandle& file) {
    Caller caller = open(file);
    EXPECT_TRUE(run(remote.protocol->lock_ops().lock(caller, file, kOwner, {})));
    return caller;
  }

  void await_recoveries(std::size_t count) {
    await([&] { return log->records("session_replaced").size() >= count; });
  }

  Status call_back(nfs::v4::callback::Opcode opcode, const Message& arguments = {}) {
    std::optional<Status> status;
    server.call_back(opcode, arguments, status);
    await([&] { return status.has_value(); });
    return status.value();
  }
};

TEST_F(StateTest, ClosesShareACallAndOneFailureStopsNoOther) {
  Protocol& protocol = mount();
  const std::vector<Caller> callers{open(a), open(a), open(b), open(b)};
  const std::size_t before = server.calls;
  server.errors[Opcode::close] = {Status::stale};
  for (const Caller& caller : callers) {
    tasks.spawn(protocol.open_ops().close(caller, a));
  }
  await([this] { return server.count(false) == 1; });
  EXPECT_EQ(server.calls - before, 2U);
}

TEST_F(StateTest, AnInterruptedCreateLeavesNothingOpen) {
  Protocol& protocol = mount();
  server.holds = Opcode::open;
  Interruption signal;
  const Caller caller{.interruption = &signal};
  const NewFile file{.mode = S_IFREG, .open_for = kMayWrite};
  const auto made = begin(protocol.directory_ops().make(caller, root, "new", file));
  await([this] { return server.count(false) == 1; });
  signal.request();
  EXPECT_EQ(error_of(finish(made)), EINTR);
  server.release();
  await([this] { return server.count(false) == 0; });
}

TEST_F(StateTest, ADelegationThatWasNotAskedForIsGivenBack) {
  server.delegates = true;
  settings.max_delegations = 0;
  mount();
  open(a);
  await([this] { return server.runs[Opcode::delegreturn] == 1; });
}

TEST_F(StateTest, ANoticeEndsTheWaitEvenOnANewConnection) {
  using nfs::v4::callback::NotifyLock;
  Protocol& protocol = mount();
  const Caller caller = open(a);
  server.errors[Opcode::lock] = {Status::denied};
  EXPECT_EQ(error_of(run(protocol.lock_ops().lock(caller, a, kOwner, {}))), EAGAIN);
  remote.rpc_client->reconnect();
  ASSERT_TRUE(run(protocol.metadata_ops().get_attributes(me, a)));
  const NotifyLock::Arguments notice{nfs::v4::FileHandle(std::as_bytes(std::span(a))), {0, "7"}};
  EXPECT_EQ(call_back(NotifyLock::kNumber, nfs::encode(notice)), Status::ok);
  EXPECT_TRUE(
      run(ended(protocol.lock_ops().await_lock_notice(caller, a, kOwner, std::chrono::hours(1)))));
}

TEST_F(StateTest, OtherCallbacksAreRefused) {
  using Callback = nfs::v4::callback::Opcode;
  mount();
  EXPECT_EQ(call_back(Callback::offload), Status::notsupp);
  EXPECT_EQ(call_back(Callback::getattr), Status::badxdr);
  EXPECT_EQ(call_back(Callback::recall_any), Status::badxdr);
  EXPECT_EQ(call_back(Callback::sequence), Status::sequence_pos);
  EXPECT_EQ(call_back(Callback::notify_lock), Status::badxdr);
  EXPECT_EQ(call_back(Callback::illegal), Status::op_illegal);
}

TEST_F(StateTest, ANewSessionKeepsTheLocks) {
  mount();
  const Caller caller = open_and_lock(a);
  server.errors[Opcode::sequence] = {Status::seq_misordered};
  EXPECT_TRUE(run(write(caller, a)));
  EXPECT_EQ(server.runs[Opcode::create_session], 2);
  EXPECT_EQ(server.runs[Opcode::lock], 1);
  EXPECT_TRUE(lost.empty());
}

TEST_F(StateTest, AnIdleMountReclaimsJustWhatItHolds) {
  Protocol& protocol = mount();
  const Caller caller = open_and_lock(a);
  open(b);
  ASSERT_TRUE(run(protocol.lock_ops().unlock(caller, a, kOwner, {10, 19})));
  server.restart(true);
  remote.rpc_client->reconnect();
  await_recoveries(1);
  EXPECT_EQ(server.count(false), 2U);
  const auto& locks = std::ranges::find_if(server.state, [](const auto& entry) {
                        return entry.second.is_lock;
                      })->second.locks;
  ASSERT_EQ(locks.size(), 2U);
  EXPECT_EQ(locks[0].length, 10U);
  EXPECT_EQ(locks[1].offset, 20U);
  EXPECT_EQ(locks[1].length, nfs::v4::kToTheEnd);
  EXPECT_TRUE(run(write(caller, a)));
  run(ended(protocol.lock_ops().release_locks(caller, a, kOwner)));
  EXPECT_EQ(server.count(true), 0U);
}

TEST_F(StateTest, ReclaimsShareCallsThatRunAtOnceAndOneFailureStopsNoOther) {
  constexpr std::size_t kOpens = 100;
  mount();
  for (std::size_t count = 0; count < kOpens; ++count) {
    open(a);
  }
  server.restart(true);
  server.errors[Opcode::open] = {Status::reclaim_bad};
  server.holds = Opcode::open;
  const std::size_t before = server.calls;
  remote.rpc_client->reconnect();
  await([this] { return server.held.size() > 1; });
  server.release();
  await_recoveries(1);
  EXPECT_EQ(server.count(false), kOpens - 1);
  EXPECT_LT(server.calls - before, kOpens / 4);
}

TEST_F(StateTest, ASecondRestartDuringTheReclaimLosesNothing) {
  mount();
  const Caller caller = open_and_lock(a);
  server.restart(true);
  server.holds = Opcode::open;
  const auto written = begin(write(caller, a));
  await([this] { return !server.held.empty(); });
  server.restart(true);
  server.release();
  EXPECT_TRUE(finish(written));
  EXPECT_EQ(server.count(true), 1U);
  EXPECT_TRUE(lost.empty());
}

TEST_F(StateTest, ALostLockFailsWritesAndALostOpenDoesNot) {
  Protocol& protocol = mount();
  const Caller locker = open_and_lock(a);
  const Caller bystander = open(a);
  const Caller elsewhere = open(b);
  server.restart(false);
  EXPECT_EQ(error_of(run(write(locker, a))), EIO);
  EXPECT_EQ(error_of(run(write(bystander, a))), EIO);
  EXPECT_EQ(error_of(run(protocol.lock_ops().lock(locker, a, kOwner, {}))), EIO);
  EXPECT_EQ(server.runs[Opcode::write], 0);
  EXPECT_EQ(lost, std::vector<FileHandle>{a});

  EXPECT_TRUE(run(protocol.lock_ops().unlock(locker, a, kOwner, {})));
  EXPECT_TRUE(run(write(elsewhere, b)));
  EXPECT_EQ(server.count(false), 1U);
  EXPECT_TRUE(run(write(open_and_lock(a), a)));
  run(ended(protocol.open_ops().close(locker, a)));
  EXPECT_EQ(error_of(run(write(locker, a))), EIO);
}

TEST_F(StateTest, AFileThatCannotBeOpenedAgainIsStillWritten) {
  mount();
  const Caller caller = open(a);
  server.restart(false);
  server.errors[Opcode::open] = {Status::no_grace, Status::acces};
  EXPECT_TRUE(run(write(caller, a)));
  EXPECT_EQ(server.count(false), 0U);
}

TEST_F(StateTest, NothingIsReclaimedFromAnotherServer) {
  mount();
  const Caller caller = open_and_lock(a);
  server.name = "another";
  server.restart(true);
  EXPECT_EQ(error_of(run(write(caller, a))), EIO);
  EXPECT_EQ(server.count(true), 0U);
  EXPECT_EQ(server.co_verifiers.size(), 2U) << "or the first would keep our locks if we went back";
}

TEST_F(StateTest, AnUnlockThatIsTheFirstToLearnOfALossReportsIt) {
  Protocol& protocol = mount();
  const Caller revoked = open_and_lock(a);
  server.revoke_locks();
  EXPECT_EQ(error_of(run(protocol.lock_ops().unlock(revoked, a, kOwner, {}))), EIO);
  const Caller expired = open_and_lock(b);
  server.restart(false);
  EXPECT_EQ(error_of(run(protocol.lock_ops().unlock(expired, b, kOwner, {}))), EIO);
  EXPECT_EQ(lost, (std::vector{a, b}));

  const Caller restarted = open_and_lock(a);
  server.restart(true);
  EXPECT_TRUE(run(protocol.lock_ops().unlock(restarted, a, kOwner, {})));
  EXPECT_EQ(server.count(true), 0U);
}

TEST_F(StateTest, TheServerItselfRefusesAWriteUnderARevokedLock) {
  mount();
  const Caller caller = open_and_lock(a);
  server.revoke_locks();
  EXPECT_EQ(error_of(run(write(caller, a))), EIO);
  EXPECT_EQ(server.runs[Opcode::write], 0);
  EXPECT_EQ(lost, std::vector<FileHandle>{a});
}

TEST_F(StateTest, UnlocksThatOvertakeAWriteDoNotFailIt) {
  Protocol& protocol = mount();
  const Caller caller = open(a);
  constexpr LockOwner kOwners = 8;
  for (LockOwner owner = 0; owner < kOwners; ++owner) {
    ASSERT_TRUE(run(protocol.lock_ops().lock(caller, a, owner, {{owner, owner}})));
  }
  server.holds = Opcode::write;
  server.refuses_writes_under_locks = true;  // As if each release below had come first.
  const auto written = begin(write(caller, a));
  for (LockOwner owner = 0; owner < kOwners && !written->has_value(); ++owner) {
    await([&] { return !server.held.empty() || written->has_value(); });
    run(ended(protocol.lock_ops().release_locks(caller, a, owner)));
    server.release();
    server.holds = Opcode::write;
  }
  EXPECT_TRUE(finish(written));
  EXPECT_TRUE(lost.empty());
}

TEST_F(StateTest, AFlagTellsAnIdleHolderOfItsLoss) {
  Protocol& protocol = mount();
  open_and_lock(a);
  server.revoke_locks();
  open_and_lock(b);
  server.flags = nfs::v4::kSeqAdminStateRevoked;
  ASSERT_TRUE(run(protocol.metadata_ops().get_attributes(me, root)));
  await([this] { return server.runs[Opcode::free_stateid] == 1; });
  EXPECT_EQ(lost, std::vector<FileHandle>{a});
}

TEST_F(StateTest, OnlyACallThatTheOldServerMayHaveRunCountsAsRetransmitted) {
  Protocol& protocol = mount();
  server.holds = Opcode::remove;
  const auto removed = begin(protocol.directory_ops().remove(me, root, "a", false));
  await([this] { return !server.held.empty(); });
  server.holds.reset();
  server.restart(true);
  remote.rpc_client->reconnect();
  const FileError failure = finish(removed).error();
  EXPECT_EQ(failure.number, ENOENT);
  EXPECT_TRUE(failure.retransmitted);

  server.restart(true);
  EXPECT_FALSE(run(protocol.directory_ops().remove(me, root, "a", false)).error().retransmitted);
}

TEST_F(StateTest, AServerThatRejectsAllItsStateidsCausesAnError) {
  Protocol& protocol = mount();
  Interruption signal;
  Caller caller = open(a);
  caller.interruption = &signal;
  server.errors[Opcode::write].assign(100, Status::bad_stateid);
  server.errors[Opcode::lock].assign(100, Status::bad_stateid);
  EXPECT_EQ(error_of(run(write(caller, a))), EIO);
  EXPECT_EQ(error_of(run(protocol.lock_ops().lock(caller, a, kOwner, {}))), EIO);
}

TEST_F(StateTest, QueuedDataOutlastsAServerThatRejectsItsStateids) {
  mount();
  const Caller caller = open(a);
  server.errors[Opcode::write].assign(4, Status::bad_stateid);
  EXPECT_TRUE(run(write(caller, a)));
}

TEST_F(StateTest, QueuedDataOutlastsAServerThatTakesNoCalls) {
  Protocol& protocol = mount();
  const Caller caller = open(a);
  const auto refuse_for_a_while = [this](Opcode opcode) {
    server.refusals = {Refusal::server_fault, Refusal::weak_credentials};
    server.errors[Opcode::sequence] = {Status::serverfault, Status::acces};
    server.errors[opcode] = {Status::resource};
  };
  refuse_for_a_while(Opcode::write);
  EXPECT_TRUE(run(write(caller, a)));
  refuse_for_a_while(Opcode::commit);
  EXPECT_TRUE(run(protocol.data_ops().commit(caller, a)));

  server.errors[Opcode::write] = {Status::acces};
  EXPECT_EQ(error_of(run(write(caller, a))), EACCES) << "a verdict on the file stands";
}

TEST_F(StateTest, ASoftMountGivesUpDataThatTheServerTurnsAway) {
  settings.rpc.max_retries = 2;
  mount();
  const Caller caller = open(a);
  server.errors[Opcode::write] = {Status::resource};
  EXPECT_FALSE(run(write(caller, a)));
}

TEST_F(StateTest, AReclaimOutlastsAServerThatIsShortOfMemory) {
  mount();
  const Caller caller = open_and_lock(a);
  server.restart(true);
  server.errors[Opcode::open] = {Status::resource};
  server.errors[Opcode::lock] = {Status::resource};
  EXPECT_TRUE(run(write(caller, a)));
  EXPECT_TRUE(lost.empty());
}

TEST_F(StateTest, AWriteIsBuiltAgainForASmallerSession) {
  mount();
  const Caller caller = open(a);
  server.max_request_size = 16384;
  server.errors[Opcode::sequence] = {Status::badsession};
  server.errors[Opcode::write] = {Status::req_too_big};
  EXPECT_TRUE(run(write(caller, a)));
}

TEST_F(StateTest, APathToAnotherServerGetsNoCalls) {
  ScriptedV4Server other(*loop);
  other.name = "another";
  other.listen("127.0.0.3", *settings.port);
  server.listen("127.0.0.2", *settings.port);
  settings.rpc.hosts = {"127.0.0.1", "127.0.0.2", "127.0.0.3"};
  Protocol& protocol = mount();
  const bool kept_to_ours = server.runs[Opcode::create_session] == 1;
  ScriptedV4Server& chosen = kept_to_ours ? server : other;
  ScriptedV4Server& refused = kept_to_ours ? other : server;
  await([&] { return log->transcript().find("another server") != std::string::npos; });
  if (kept_to_ours) {
    await([&] { return server.runs[Opcode::bind_conn_to_session] > 0; });
  }
  const std::vector futures{begin(protocol.metadata_ops().get_attributes(me, a)),
                            begin(protocol.metadata_ops().get_attributes(me, a)),
                            begin(protocol.metadata_ops().get_attributes(me, a))};
  for (const auto& future : futures) {
    EXPECT_TRUE(finish(future));
  }
  unmount();
  EXPECT_EQ(chosen.runs[Opcode::create_session], 1);
  EXPECT_EQ(refused.calls, refused.client_names.size()) << "only EXCHANGE_ID may go there";
}

TEST_F(StateTest, APathWithOtherRightsIsRefused) {
  settings.port = server.rpc.listen({Transport::softrdma, "127.0.0.1", 0})->url.port;
  settings.transport = Transport::softrdma;
  settings.rpc.hosts = {"127.0.0.1", "::1"};
  ASSERT_TRUE(server.rpc.listen({Transport::softrdma, "::1", *settings.port}));
  server.errors[Opcode::access] = {Status::acces};
  mount();
  await([this] { return log->transcript().find("the same rights") != std::string::npos; });
}

TEST_F(StateTest, AnotherServerOnTheFallbacksPortIsNoSuccessor) {
  std::optional<ScriptedV4Server> ours(std::in_place, *loop);
  ours->name = "ours";
  settings.rpc.fallback_port = settings.port;
  settings.port = ours->rpc.listen({Transport::softrdma, "127.0.0.1", 0})->url.port;
  settings.transport = Transport::softrdma;
  Protocol& protocol = mount();
  const Caller caller = open_and_lock(a);
  ours.reset();
  const std::size_t asked = server.calls;
  const auto waiting = begin(protocol.metadata_ops().get_attributes(me, a));
  await([&] { return server.calls >= asked + 2; });
  ours.emplace(*loop).name = "ours";
  ours->restart(true);
  ASSERT_TRUE(ours->rpc.listen({Transport::softrdma, "127.0.0.1", *settings.port}));
  EXPECT_TRUE(finish(waiting));
  EXPECT_TRUE(run(write(caller, a)));
  EXPECT_EQ(server.runs[Opcode::create_session], 0);
  unmount();
}

struct StumblingRecovery : StateTest,
                           testing::WithParamInterface<std::pair<nfs::v4::Opcode, nfs::Status>> {};

TEST_P(StumblingRecovery, EndsWithTheLockHeldOrReportedLost) {
  mount();
  const Caller caller = open_and_lock(a);
  server.restart(true);
  server.errors[GetParam().first] = {GetParam().second};
  const int outcome = error_of(run(write(caller, a)));
  EXPECT_TRUE(server.errors[GetParam().first].empty());
  EXPECT_EQ(outcome, lost.empty() ? 0 : EIO);
  EXPECT_EQ(server.count(true), lost.empty() ? 1U : 0U);
  EXPECT_TRUE(run(write(open(b), b)));
}

INSTANTIATE_TEST_SUITE_P(
    , StumblingRecovery,
    testing::Values(std::pair(nfs::v4::Opcode::exchange_id, nfs::Status::serverfault),
                    std::pair(nfs::v4::Opcode::create_session, nfs::Status::stale_clientid),
                    std::pair(nfs::v4::Opcode::create_session, nfs::Status::seq_misordered),
                    std::pair(nfs::v4::Opcode::open, nfs::Status::reclaim_bad),
                    std::pair(nfs::v4::Opcode::lock, nfs::Status::reclaim_conflict),
                    std::pair(nfs::v4::Opcode::lock, nfs::Status::bad_stateid),
                    std::pair(nfs::v4::Opcode::reclaim_complete, nfs::Status::serverfault)),
    [](const auto& info) {
      return std::string(name_of(info.param.first)) + std::to_string(info.index);
    });

TEST_F(StateTest, ALockNeedsAnOpenThatTheServerWillWiden) {
  Protocol& protocol = mount();
  const RangeLock exclusive{.kind = LockKind::exclusive};
  EXPECT_EQ(error_of(run(protocol.lock_ops().lock(me, a, kOwner, exclusive))), EBADF);
  const Caller reader{.open_state = *run(protocol.open_ops().open(me, a, kMayRead))};
  server.errors[Opcode::open] = {Status::acces};
  EXPECT_EQ(error_of(run(protocol.lock_ops().lock(reader, a, kOwner, exclusive))), EBADF);
  EXPECT_EQ(server.count(true), 0U);
  EXPECT_TRUE(run(protocol.lock_ops().lock(reader, a, kOwner, exclusive)));
}

TEST_F(StateTest, AStuckLockYieldsToASignalAndOnASoftMountToTime) {
  settings.rpc.max_retries = 0;
  settings.rpc.reply_timeout = std::chrono::seconds(2);
  Protocol& protocol = mount();
  Caller caller = open(a);
  server.holds = Opcode::lock;
  EXPECT_EQ(error_of(run(protocol.lock_ops().lock(caller, a, kOwner, {}))), settings.timeout_error);
  Interruption signal;
  caller.interruption = &signal;
  const auto behind_it = begin(protocol.lock_ops().lock(caller, a, kOwner, {}));
  signal.request();
  EXPECT_EQ(error_of(finish(behind_it)), EINTR);
}

TEST_F(StateTest, AfterTheEndEveryCallFailsAtOnce) {
  Protocol& protocol = mount();
  const Caller caller = open_and_lock(a);
  const CopyEnd end{caller, a};
  const NewFile directory{.mode = S_IFDIR};
  protocol.shut_down();
  for (const int outcome : {
           error_of(run(protocol.data_ops().commit(caller, a))),
           error_of(run(protocol.extent_ops().seek(caller, a, 0, SeekTarget::data))),
           error_of(run(protocol.extent_ops().change_space(caller, a, SpaceChange::allocate, 0, 1,
                                                           nullptr))),
           error_of(run(protocol.extent_ops().copy(end, end, 1, nullptr))),
           error_of(run(protocol.directory_ops().lookup(me, root, "a"))),
           error_of(run(protocol.directory_ops().list(me, root, 2, 0, ListDetail::names))),
           error_of(run(protocol.directory_ops().make(me, root, "new", directory))),
           error_of(run(protocol.directory_ops().link(me, a, root, "new"))),
           error_of(run(protocol.directory_ops().rename(me, root, "a", root, "new"))),
           error_of(run(protocol.metadata_ops().read_link(me, a))),
           error_of(run(protocol.metadata_ops().space(me, a))),
           error_of(run(protocol.open_ops().open(me, b, kMayRead))),
           error_of(run(protocol.lock_ops().test_lock(caller, a, kOwner, {}))),
           error_of(run(protocol.lock_ops().unlock(caller, a, kOwner, {}))),
       }) {
    EXPECT_EQ(outcome, ESHUTDOWN);
  }
}

}  // namespace
}  // namespace rpcrdma::client
