// Sessions, opens, locks and restarts of version 4, over real connections on loopback.

#include <fcntl.h>

#include <fstream>

#include "../service/stoppable_file_system.hpp"
#include "served_fixture.hpp"
#include "server/service/dispatch.hpp"
#include "server/vfs/identity.hpp"

namespace rpcrdma::server::test_v4 {
namespace {

INSTANTIATE_TEST_SUITE_P(, V4State, testing::Values(Transport::tcp, Transport::softrdma),
                         [](const auto& test) { return std::string(to_string(test.param)); });

template <wire::Opcode Number>
Script bare() {
  return Script().add<wire::Operation<Number>>();
}

TEST_P(V4State, WhatIsNotOfferedGetsItsProperRefusal) {
  using enum wire::Opcode;
  Peer& peer = joined("a");
  EXPECT_EQ(peer.send(bare<putrootfh>(), 0).status(), Status::minor_vers_mismatch);
  EXPECT_EQ(peer.send(bare<putrootfh>(), 3).status(), Status::minor_vers_mismatch);
  EXPECT_EQ(peer.send(bare<putrootfh>()).status(), Status::op_not_in_session);
  EXPECT_EQ(peer.send(peer.in_next_slot(bare<seek>()), 1).status(), Status::op_illegal);
  EXPECT_EQ(peer.run(bare<layoutget>()).status(), Status::notsupp);
  EXPECT_EQ(peer.run(bare<setclientid>()).status(), Status::notsupp);
  EXPECT_EQ(peer.run(bare<sequence>()).status(), Status::sequence_pos);
  EXPECT_EQ(peer.run(bare<getfh>()).status(), Status::nofilehandle);
}

TEST_P(V4State, OnlyAHostThatAnExportAdmitsGetsAClientId) {
  for (const auto& [clients, reason] :
       {std::pair("127.0.0.2(insecure)", "not_listed"), {"127.0.0.1(secure)", "insecure_port"}}) {
    ASSERT_TRUE(service_->store().reload(table(clients)));
    EXPECT_EQ(new_peer("a").introduce().status, Status::acces);
    EXPECT_EQ(test::field(log_->records("refused").back(), "reason"), reason);
  }
}

TEST_P(V4State, AHostThatIsListedByAddressGetsAClientIdWhileDnsHangs) {
  fs::create_directory(top_ / "inner");
  const std::string lines = top_.string() + " *.example.org(insecure)\n" +
                            (top_ / "inner").string() + " 127.0.0.1(insecure)";
  ASSERT_TRUE(service_->store().reload(storage::parse_exports(lines, "exports", names_).table));
  names_->set(Health::stuck);
  EXPECT_EQ(new_peer("a").introduce().status, Status::ok);
}

TEST_P(V4State, CallsThatCrossIntoAHungExportHoldUpNoOther) {
  fs::create_directory(top_ / "hung");
  StoppableFileSystem hanging(top_ / "hung");
  if (!hanging.running()) {
    GTEST_SKIP() << "mounting a FUSE file system needs root";
  }
  start();
  const std::string lines =
      top_.string() + " *(insecure,fsid=0)\n" + (top_ / "hung").string() + " *(insecure)";
  ASSERT_TRUE(service_->store().reload(storage::parse_exports(lines, "exports").table));
  Peer& bystander = joined("bystander");
  const wire::FileHandle hung = bystander.find("hung");
  const Script crossing = at(root_).add<wire::Access>().then(at(hung)).add<wire::Access>();
  std::vector<Peer*> callers(kFileWorkers.running_per_lane + 1);
  std::ranges::generate(callers, [&] { return &joined(std::to_string(peers_.size())); });
  hanging.stop();

  std::vector<Peer::Pending> calls;
  calls.reserve(callers.size());
  for (Peer* caller : callers) {
    calls.push_back(caller->start(caller->in_next_slot(crossing).encode(2)));
  }
  const auto ended = [&] {
    return std::ranges::find_if(calls, [](auto& call) { return call->has_value(); });
  };
  ASSERT_TRUE(test::run_until(*loop_, [&] { return ended() != calls.end(); }));
  const Answer turned_away = bystander.answer_to(*ended());
  EXPECT_EQ(turned_away.status(), Status::delay);
  EXPECT_EQ(turned_away.count(), 5U);
  EXPECT_EQ(open(bystander, wire::kShareRead).status, Status::ok);
}

TEST_P(V4State, AHungExportLeavesASlotToASessionWithTwoConnections) {
  StoppableFileSystem hanging(top_);
  if (!hanging.running()) {
    GTEST_SKIP() << "mounting a FUSE file system needs root";
  }
  fs::remove_all(scratch_.path() / "state");
  start();
  Peer& first = new_peer("a");
  first.join();
  Peer& second = new_peer("a");
  ASSERT_EQ(second.introduce().status, Status::ok);
  hanging.stop();

  std::vector<Peer::Pending> calls;
  for (std::uint32_t slot = 0; slot < 4; ++slot) {
    const Script call = Script().add<wire::Sequence>({{first.session, 1, slot}});
    calls.push_back((slot < 2 ? first : second)
                        .start(Script(call).add<wire::Putrootfh>().add<wire::Access>().encode(2)));
  }
  const auto has_ended = [](const auto& call) { return call->has_value(); };
  ASSERT_TRUE(test::run_until(*loop_, [&] { return std::ranges::any_of(calls, has_ended); }));
  EXPECT_EQ(first.answer_to(*std::ranges::find_if(calls, has_ended)).status(), Status::delay);
}

TEST_P(V4State, ACallThatIsCutShortAnywhereIsAnsweredAndLeavesItsSlot) {
  Peer& peer = joined("a");
  const Script script =
      at(root_).add<wire::Open>({.share_access = 1, .name = "file"}).add<wire::Getfh>();
  const std::size_t whole = peer.in_next_slot(script).encode(2).size();
  --peer.sequence;
  constexpr std::size_t kHeaderSize = 12;
  constexpr std::size_t kSequenceSize = 36;
  for (std::size_t size = kHeaderSize; size < whole; size += 4) {
    const Message call = peer.in_next_slot(script).encode(2);
    EXPECT_EQ(peer.answer_to(peer.start({call.stream.slice(0, size)})).status(), Status::badxdr);
    peer.sequence -= size < kHeaderSize + kSequenceSize ? 1U : 0U;
  }
  EXPECT_EQ(peer.run(script).status(), Status::ok);
}

TEST_P(V4State, ARetransmittedCallRunsOnceEvenWhileItsFirstCopyRuns) {
  Peer& peer = joined("a");
  ASSERT_TRUE(service_->store().reload(table("*.example.org(insecure)")));
  names_->set(Health::stuck);
  const Script remove = peer.in_next_slot(at(root_).add<wire::Remove>({"file"}), true);
  const auto first = peer.start(remove.encode(2));
  const auto second = peer.start(remove.encode(2));
  EXPECT_EQ(peer.send(remove).status(), Status::delay) << "only one copy may wait";
  names_->set(Health::up);
  const Answer answer = peer.answer_to(first);
  EXPECT_EQ(answer.status(), Status::ok);
  EXPECT_TRUE(test::same_bytes(peer.answer_to(second).bytes(), answer.bytes()));

  peer.client().reconnect();
  EXPECT_TRUE(test::same_bytes(peer.send(remove).bytes(), answer.bytes()));
  const ServerStatus status = service_->amended(server_->status());
  EXPECT_GE(status.duplicates, 3U);
  const auto removals = std::ranges::find(status.procedures, std::uint32_t(wire::Opcode::remove),
                                          &ProcedureStatus::procedure);
  ASSERT_NE(removals, status.procedures.end());
  EXPECT_EQ(removals->calls, 1U);
  --peer.sequence;
  EXPECT_EQ(peer.run(Script().add<wire::Putrootfh>()).status(), Status::seq_false_retry);
}

TEST_P(V4State, ACallThatComesToSixteenLoopsAtOnceRunsOnce) {
  constexpr std::size_t kLoops = 16;
  start(std::chrono::hours(1), kLoops);
  Peer& first = joined("a");
  while (peers_.size() < kLoops) {
    ASSERT_EQ(new_peer("a").introduce().status, Status::ok);
  }
  for (int round = 0; round < 20; ++round) {
    const Script create =
        first.in_next_slot(at(root_).add<wire::Create>({.name = std::to_string(round)}), true);
    std::vector<Peer::Pending> copies(kLoops);
    std::ranges::transform(peers_, copies.begin(),
                           [&](Peer& peer) { return peer.start(create.encode(2)); });
    for (const Peer::Pending& copy : copies) {
      const Status status = first.answer_to(copy).status();
      EXPECT_TRUE(status == Status::ok || status == Status::delay) << "a second run gives EXIST";
    }
    EXPECT_EQ(first.send(create).status(), Status::ok);
  }
}

TEST_P(V4State, AReplyIsCachedOnlyWithinTheSessionsLimit) {
  fs::resize_file(top_ / "file", 1 << 20);
  Peer& peer = joined("a");
  const auto opened = open(peer);
  const auto read = [&](std::uint32_t count) {
    return at(opened.file).add<wire::Read>({opened.state, 0, count});
  };
  const Script small = peer.in_next_slot(read(8), true);
  EXPECT_EQ(peer.send(small).status(), Status::ok);
  EXPECT_EQ(peer.send(small).take<wire::Read>().data.size(), 8U);
  const Script large = peer.in_next_slot(read(8192));
  EXPECT_EQ(peer.send(large).status(), Status::ok);
  EXPECT_EQ(peer.send(large).status(), Status::retry_uncached_rep);
  EXPECT_EQ(peer.send(peer.in_next_slot(read(8192), true)).status(), Status::rep_too_big_to_cache);
  EXPECT_EQ(peer.run(read(65536)).status(), Status::rep_too_big);
}

TEST_P(V4State, ADeniedOpenNeitherTruncatesNorWrites) {
  Peer& holder = joined("a");
  Peer& other = joined("b");
  const auto held = open(holder, wire::kShareRead, wire::kShareWrite);
  const wire::Open::Arguments truncating{
      .share_access = wire::kShareRead, .create = {{.attributes = {.size = 0}}}, .name = "file"};
  EXPECT_EQ(other.open(root_, truncating).status, Status::share_denied);
  EXPECT_EQ(write(other, {.file = held.file}), Status::locked);
  EXPECT_EQ(write(other, held), Status::bad_stateid);
  EXPECT_EQ(write(holder, held), Status::openmode);
  EXPECT_EQ(fs::file_size(top_ / "file"), 8U);
  EXPECT_EQ(holder.run<wire::Close>(held.file, {.stateid = held.state}).status, Status::ok);
  EXPECT_EQ(other.open(root_, truncating).status, Status::ok);
  EXPECT_EQ(fs::file_size(top_ / "file"), 0U);
}

TEST_P(V4State, AnOpenOutlastsItsFilesModeAndName) {
  fs::permissions(top_ / "file", fs::perms::all);
  Peer& peer = joined("a");
  peer.user = {1000, 1000};
  const auto opened = open(peer);
  fs::permissions(top_ / "file", fs::perms::none);
  EXPECT_EQ(open(peer).status, Status::acces);
  if (storage::can_act_as_others()) {
    peer.user = {1001, 1001};
    EXPECT_EQ(write(peer, opened), Status::acces) << "it is not that user's open";
    peer.user = {1000, 1000};
  }
  fs::remove(top_ / "file");
  EXPECT_EQ(write(peer, opened), Status::ok);
  EXPECT_EQ(peer.open(opened.file, {.share_access = 1, .claim = wire::OpenClaimType::fh}).status,
            Status::stale);
  EXPECT_EQ(write(joined("b"), {.file = opened.file}), Status::stale);
  EXPECT_EQ(peer.run<wire::Close>(opened.file, {.stateid = opened.state}).status, Status::ok);
  EXPECT_EQ(peer.run<wire::Getattr>(opened.file, {wire::Attribute::size}).status, Status::stale);
}

TEST_P(V4State, AWaiterIsToldWhenALockComesFreeEvenAcrossAReconnect) {
  Peer& holder = joined("a");
  Peer& waiter = joined("b");
  const auto held = open(holder);
  const auto wanted = open(waiter);
  for (const std::uint32_t round : {1U, 2U}) {
    const auto lock = holder.lock(held, LockType::write, 10, 10);
    const auto denied = waiter.lock(wanted, LockType::readw, 0, wire::kToTheEnd);
    EXPECT_EQ(denied.status, Status::denied);
    EXPECT_EQ(denied.denied.offset, 10U);
    EXPECT_EQ(denied.denied.owner, (wire::StateOwner{0, "a"}));
    if (round == 2) {
      waiter.client().reconnect();
      while (waiter.run({}).take<wire::Sequence>().status_flags != wire::kSeqCbPathDownSession) {
      }
    }
    holder.run<wire::Locku>(held.file, {.stateid = lock.stateid, .length = wire::kToTheEnd});
    if (round == 2) {
      waiter.send(Script().add<wire::BindConnToSession>({waiter.session}));
    }
    await_notifications(waiter, round);
    EXPECT_EQ(waiter.notifications.back().first, round);
    EXPECT_EQ(waiter.notifications.back().second.lock_owner, (wire::StateOwner{waiter.id, "b"}));
    EXPECT_EQ(waiter.notifications.back().second.file, wanted.file);
  }
}

TEST_P(V4State, LocksAndThoseOfLocalProgramsExcludeEachOther) {
  Peer& reader = joined("a");
  Peer& writer = joined("b");
  const auto reading = open(reader, wire::kShareRead);
  const auto writing = open(writer);
  EXPECT_EQ(reader.lock(reading, LockType::write, 0, 1).status, Status::openmode);
  EXPECT_EQ(reader.lock(reading, LockType::read, 0, 20).status, Status::ok);
  const auto shared = writer.lock(writing, LockType::read, 10, 20);
  EXPECT_EQ(writer.lock(writing, LockType::write, 40, 10).status, Status::ok);
  EXPECT_TRUE(lock_locally(F_RDLCK, 0, 40));
  EXPECT_FALSE(lock_locally(F_WRLCK, 0, 1));
  EXPECT_FALSE(lock_locally(F_RDLCK, 49, 1));
  EXPECT_EQ(writer.run<wire::Lockt>(writing.file, {LockType::write, 40, 10, {0, "b"}}).status,
            Status::ok);

  reader.run<wire::Close>(reading.file, {.stateid = reading.state});
  EXPECT_TRUE(lock_locally(F_WRLCK, 0, 10));
  EXPECT_FALSE(lock_locally(F_WRLCK, 10, 1)) << "the other client still holds this";
  EXPECT_EQ(writer.run(Script().add<wire::FreeStateid>({0, shared.stateid.other})).status(),
            Status::locks_held);

  UniqueFd local = lock_locally(F_WRLCK, 100, 5);
  EXPECT_EQ(writer.run<wire::Lockt>(writing.file, {LockType::read, 0, 200, {0, "b"}}).denied.offset,
            100U);
  EXPECT_EQ(writer.lock(writing, LockType::writew, 90, 20).denied.length, 5U);
  local.reset();
  await_notifications(writer, 1);
  EXPECT_EQ(writer.lock(writing, LockType::write, 90, 20).status, Status::ok);
  EXPECT_EQ(service_->report().lock_count, 3U);
}

TEST_P(V4State, AReloadEndsTheLocksOfAHostThatItBars) {
  Peer& peer = joined("a");
  const auto opened = open(peer);
  const auto lock = peer.lock(opened, LockType::write, 0, 1);
  const auto reload = [&](const std::string& clients) {
    ASSERT_TRUE(service_->store().reload(table(clients)));
    service_->exports_changed();
  };
  reload("*.example.org(insecure)");
  EXPECT_EQ(write(peer, opened), Status::ok);
  reload("*.example.net(insecure)");
  ASSERT_TRUE(test::run_until(*loop_, [&] {
    return lock_locally(F_WRLCK, 0, 1) && !log_->records("lock_revoked").empty();
  }));
  reload("*.example.org(insecure)");
  EXPECT_EQ(peer.run({}).take<wire::Sequence>().status_flags, wire::kSeqAdminStateRevoked);
  EXPECT_EQ(write(peer, {.file = opened.file, .state = lock.stateid}), Status::admin_revoked);
  start();
  Peer& after = new_peer("a");
  after.join();
  EXPECT_EQ(after.lock(reclaim(after, opened), LockType::write, 0, 1, true).status,
            Status::reclaim_bad);
}

TEST_P(V4State, ASilentClientLosesItsLockAndTheRightToReclaimIt) {
  start(std::chrono::seconds(1));
  // On a busy machine the lease may run out before the lock is taken.
  for (Status status = Status::delay; status != Status::ok;) {
    Peer& peer = new_peer("a");
    const auto known = peer.introduce();
    const wire::ChannelAttrs limits{0, 4096, 4096, 4096, 8, 1};
    peer.session = peer.send(Script().add<wire::CreateSession>(
                                 {known.clientid, known.sequenceid, 0, limits, limits}))
                       .take<wire::CreateSession>()
                       .sessionid;
    peer.run(Script().add<wire::ReclaimComplete>());
    status =
        peer.run(Script()
                     .add<wire::Putrootfh>()
                     .add<wire::Open>({.share_access = wire::kShareBoth, .name = "file"})
                     .add<wire::Lock>({LockType::write, false, 0, 1, true, wire::kCurrentStateid}))
            .status();
  }
  ASSERT_TRUE(test::run_until(*loop_, [&] { return bool(lock_locally(F_WRLCK, 0, 1)); }));
  EXPECT_EQ(test::field(log_->records("lease_expired").back(), "locks"), "1");
  EXPECT_EQ(peers_.back().run({}).status(), Status::badsession);
  start();
  EXPECT_EQ(service_->report().awaited_clients, 0U);
}

TEST_P(V4State, AfterACrashOnlyNewLocksWaitAndOnlyUntilEveryoneIsBack) {
  Peer& before = joined("a");
  const auto identity = before.introduce().server;
  const auto lost = open(before);
  ASSERT_EQ(before.lock(lost, LockType::write, 0, 1).status, Status::ok);
  start();
  start();

  Peer& newcomer = new_peer("b");
  newcomer.join();
  EXPECT_EQ(reclaim(newcomer, lost).status, Status::reclaim_bad);
  newcomer.end_reclaims();
  const auto fresh = open(newcomer);
  EXPECT_EQ(write(newcomer, fresh), Status::ok);
  EXPECT_EQ(newcomer.lock(fresh, LockType::write, 5, 1).status, Status::grace);
  EXPECT_EQ(open(newcomer, wire::kShareRead, wire::kShareRead).status, Status::grace);

  Peer& after = new_peer("a");
  EXPECT_EQ(after.introduce().server, identity);
  after.join();
  EXPECT_EQ(after.lock(reclaim(after, lost), LockType::write, 0, 1, true).status, Status::ok);
  after.end_reclaims();
  EXPECT_EQ(test::field(log_->records("grace_ended").at(0), "clients"), "0");
  EXPECT_EQ(newcomer.lock(fresh, LockType::write, 0, 1).status, Status::denied);
  EXPECT_EQ(newcomer.lock(fresh, LockType::write, 5, 1).status, Status::ok);
}

TEST_P(V4State, ADenyModeOrADamagedRecordHoldsUpOpensToo) {
  const auto lost = open(joined("a"), wire::kShareBoth, wire::kShareWrite);
  start();
  EXPECT_EQ(open(joined("b")).status, Status::grace);
  EXPECT_EQ(write(peers_.back(), {.file = lost.file}), Status::grace);

  for (const auto& entry : fs::directory_iterator(scratch_.path() / "state/clients")) {
    if (entry.path().filename() != "server") {
      fs::resize_file(entry, entry.file_size() - 1);
    }
  }
  start();
  EXPECT_EQ(log_->records("records_failed").size(), 1U);
  start();
  EXPECT_EQ(open(joined("a")).status, Status::grace);
}

TEST_P(V4State, AClientThatLeavesProperlyCausesNoGrace) {
  Peer& peer = joined("a");
  const auto opened = open(peer);
  peer.run<wire::Close>(opened.file, {.stateid = opened.state});
  peer.send(Script().add<wire::DestroySession>(peer.session));
  EXPECT_EQ(peer.send(Script().add<wire::DestroyClientid>(peer.id)).status(), Status::ok);
  start();
  Peer& other = joined("b");
  EXPECT_EQ(other.lock(open(other), LockType::write, 0, 1).status, Status::ok);
  EXPECT_TRUE(log_->records("grace_began").empty());
}

}  // namespace
}  // namespace rpcrdma::server::test_v4
