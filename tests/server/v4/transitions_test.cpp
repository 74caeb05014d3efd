// The transitions of the NFSv4 state tables, with a clock that the tests move.

#include <gtest/gtest.h>

#include <array>
#include <random>

#include "server/v4/state/transitions.hpp"

namespace rpcrdma::server::v4::state {
namespace {

using namespace std::chrono_literals;

class StateTransitions : public testing::Test {
 protected:
  SessionCaller origin(const char* host = "192.0.2.1") const {
    return {0, *Address::parse(host, 700), 1, 2, now_};
  }

  wire::CreateSession::Results join(const std::string& name, const char* host = "192.0.2.1") {
    const auto known = exchange_id(tables_, origin(host), {.co_ownerid = name}, ++last_id_);
    if (known.status != Status::ok) {
      return {.status = known.status};
    }
    const wire::ChannelAttrs limits{0, 4096, 4096, 4096, 8, 1000};
    return create_session(tables_, origin(host),
                          {known.clientid, known.sequenceid, 0, limits, limits},
                          {known.clientid, ++last_id_});
  }

  ClientId ready(const std::string& name, const char* host = "192.0.2.1") {
    const ClientId id = join(name, host).sessionid.high;
    complete_reclaim(tables_, id, now_);
    return id;
  }

  StatusOr<Stateid> open_file(ClientId id, const std::string& file, std::uint32_t deny = 0,
                              bool reclaim = false, const std::string& owner = "") {
    return open(
        tables_,
        {.owner = {id, owner}, .access = 3, .deny = deny, .reclaim = reclaim, .file = file});
  }

  StatusOr<Stateid> lock(ClientId id, const std::string& file, Stateid opened, std::uint64_t offset,
                         std::uint64_t length = 1, const std::string& owner = "") {
    const auto request =
        begin_lock(tables_, id, file,
                   {wire::LockType::writew, false, offset, length, true, opened, {id, owner}});
    const Status status = request ? check_lock(tables_, *request).status : request.error();
    return status == Status::ok ? grant_lock(tables_, *request) : status;
  }

  /// Lets time pass while these clients keep their leases.
  void pass(Duration length, std::initializer_list<ClientId> alive = {}) {
    for (const TimePoint end = now_ + length; now_ < end;) {
      now_ += 1s;
      for (const ClientId id : alive) {
        renew_lease(tables_, tables_.clients.at(id), now_);
      }
      expire_state(tables_, now_);
    }
  }

  void crash() {
    Records saved = std::move(tables_.records);
    tables_ = {};
    begin_grace(tables_, std::move(saved), now_);
  }

  static Status status_of(const StatusOr<Stateid>& verdict) {
    return verdict ? Status::ok : verdict.error();
  }

  Tables tables_;
  TimePoint now_;
  std::uint64_t last_id_ = 0;
};

TEST_F(StateTransitions, AConnectionThatEndsLeavesJustItsOwnSessions) {
  const wire::SessionId one = join("one").sessionid;
  const wire::SessionId other = join("other").sessionid;
  const auto bind = [&](wire::SessionId id, ConnectionId connection) {
    EXPECT_EQ(bind_connection(tables_, connection, {id, wire::ChannelDir::fore}).status,
              Status::ok);
  };
  // More than a session keeps, so it forgets the oldest.
  for (ConnectionId connection = 2; connection < 100; ++connection) {
    bind(one, connection);
  }
  bind(other, 99);
  bind(other, 100);
  forget_connection(tables_, 99);
  EXPECT_EQ(destroy_session(tables_, one, 99), Status::conn_not_bound_to_session);
  EXPECT_EQ(destroy_session(tables_, other, 99), Status::conn_not_bound_to_session);
  EXPECT_EQ(destroy_session(tables_, one, 98), Status::ok);
  EXPECT_EQ(destroy_session(tables_, other, 100), Status::ok);
  for (ConnectionId connection = 1; connection <= 100; ++connection) {
    EXPECT_TRUE(tables_.bindings->sessions_of(connection).empty());
  }
}

TEST_F(StateTransitions, AnotherHostCannotTakeAClientsName) {
  const auto claim = [this](const char* host, wire::Verifier co_verifier) {
    return exchange_id(tables_, origin(host), {.co_verifier = co_verifier, .co_ownerid = "victim"},
                       ++last_id_)
        .status;
  };
  const ClientId victim = ready("victim");
  ASSERT_TRUE(lock(victim, "file", *open_file(victim, "file"), 0));
  EXPECT_EQ(claim("192.0.2.9", 77), Status::clid_inuse);
  EXPECT_EQ(claim("192.0.2.2", 0), Status::ok) << "its own second address";
  EXPECT_EQ(claim("192.0.2.1", 77), Status::ok) << "its own reboot";
  crash();
  EXPECT_EQ(claim("192.0.2.9", 77), Status::clid_inuse) << "during grace";
}

TEST_F(StateTransitions, ALockGoesWithItsLeaseAndPlainOpensOnlyWhenTheyAreInTheWay) {
  const ClientId locker = ready("locker");
  const ClientId idle = ready("idle");
  const ClientId forgotten = ready("forgotten");
  const ClientId alive = ready("alive");
  ASSERT_TRUE(lock(locker, "a", *open_file(locker, "a"), 0));
  ASSERT_TRUE(open_file(idle, "b"));
  const Stateid waiting = *open_file(alive, "a");
  pass(90s, {alive});
  EXPECT_EQ(status_of(lock(alive, "a", waiting, 0)), Status::denied);
  EXPECT_EQ(status_of(open_file(alive, "b", wire::kShareWrite)), Status::share_denied);

  pass(1s, {alive});
  EXPECT_EQ(tables_.clients.at(alive).notifications.size(), 1U);
  EXPECT_FALSE(tables_.records.contains("locker") || tables_.records.contains("idle"));
  EXPECT_TRUE(lock(alive, "a", waiting, 0));
  EXPECT_TRUE(find_client(tables_, idle));
  EXPECT_TRUE(open_file(alive, "b", wire::kShareWrite));
  EXPECT_FALSE(find_client(tables_, idle));

  EXPECT_TRUE(find_client(tables_, forgotten));
  pass(1h, {alive});
  EXPECT_FALSE(find_client(tables_, forgotten));
}

TEST_F(StateTransitions, NeitherARunningCallNorAStoppedServerCostsALease) {
  const SessionId session = join("a").sessionid;
  const ClientId id = session.high;
  complete_reclaim(tables_, id, now_);
  ASSERT_TRUE(lock(id, "a", *open_file(id, "a"), 0));
  const auto call = acquire_slot(tables_, {.arguments = {{session, 1}}, .now = now_});
  pass(200s);
  drop_session(tables_, session);
  pass(200s);
  EXPECT_FALSE(release_slot(call.slot_ref.value(), {}, now_));
  now_ += 200s;
  discount_pause(tables_, 200s, now_);
  pass(90s);
  EXPECT_TRUE(find_client(tables_, id));
  pass(1s);
  EXPECT_FALSE(find_client(tables_, id));
}

TEST_F(StateTransitions, ACourtesyClientsNextCallGoesThroughTheTablesAndRenewsItsRecord) {
  const SessionId session = join("a").sessionid;
  complete_reclaim(tables_, session.high, now_);
  ASSERT_TRUE(open_file(session.high, "a"));
  const auto call = [&](std::uint32_t seqid) {
    return SequenceCall{.arguments = {{session, seqid}}, .now = now_};
  };
  (void)release_slot(acquire_slot(tables_, call(1)).slot_ref.value(), {}, now_);
  pass(60s);
  (void)release_slot(tables_.bindings->acquire_slot(call(2)).value().slot_ref.value(), {}, now_);
  pass(90s);
  EXPECT_TRUE(tables_.records.contains("a"));
  pass(1s);
  EXPECT_FALSE(tables_.records.contains("a"));
  EXPECT_FALSE(tables_.bindings->acquire_slot(call(3)));
  EXPECT_EQ(acquire_slot(tables_, call(3)).kind, SequenceOutcome::Kind::fresh);
  EXPECT_TRUE(tables_.records.contains("a"));
}

TEST_F(StateTransitions, TheLeaseTimerLooksAtAClientOnlyTwiceInALease) {
  constexpr std::size_t kClients = 200;
  for (std::size_t count = 0; count < kClients; ++count) {
    ready(std::to_string(count));
  }
  EXPECT_EQ(expire_state(tables_, now_), kClients);
  std::size_t looks = 0;
  for (int second = 0; second < 180; ++second) {
    now_ += 1s;
    for (auto& [id, client] : tables_.clients) {
      renew_lease(tables_, client, now_);
    }
    looks += expire_state(tables_, now_);
  }
  EXPECT_LE(looks, 4 * kClients);
}

TEST_F(StateTransitions, ALockIsComparedOnlyWithItsNeighboursHoweverManyOwnersThereAre) {
  const ClientId id = ready("a");
  const Stateid opened = *open_file(id, "a");
  for (std::uint64_t owner = 0; owner < 2000; ++owner) {
    ASSERT_TRUE(lock(id, "a", opened, 100 * owner, 1 + owner % 99, std::to_string(owner)));
  }
  std::size_t compared = 0;
  tables_.files.at("a").ranges.search({{100'000, 100'000}}, [&](const auto&, const auto&) {
    ++compared;
    return false;
  });
  EXPECT_LE(compared, 2U);
  const StateReport told = report(tables_, now_);
  EXPECT_EQ(told.lock_count, 2000U);
  EXPECT_EQ(told.locks.size(), StateReport::kMaxListed);
}

TEST_F(StateTransitions, TheIndexOfAFilesLocksAgreesWithEachOwnersOwn) {
  const ClientId id = ready("a");
  const Stateid opened = *open_file(id, "a");
  const File& file = tables_.files.at("a");
  std::mt19937 random(1);
  for (int step = 0; step < 5000; ++step) {
    const StateOwner owner{id, std::to_string(random() % 5)};
    const std::uint64_t first = random() % 200;
    const std::uint64_t length = random() % 50 == 0 ? wire::kToTheEnd : 1 + random() % 20;
    const auto type = random() % 3 == 0 ? wire::LockType::write : wire::LockType::read;
    const auto request =
        *begin_lock(tables_, id, "a", {type, false, first, length, true, opened, owner});
    const bool conflicts = std::ranges::any_of(file.locks, [&](const auto& other) {
      return other.first != owner && other.second->ranges.conflict_with(request.wanted);
    });
    ASSERT_EQ(find_conflict(tables_, "a", owner, request.wanted).has_value(), conflicts) << step;
    if (!conflicts) {
      const Stateid held = *grant_lock(tables_, request);
      ASSERT_TRUE(
          unlock(tables_, id, "a", {.stateid = held, .offset = random() % 220, .length = 40}));
    }
    ASSERT_EQ(file.ranges.size(), tables_.ranges);
  }
}

TEST_F(StateTransitions, ARecordFollowsWhatItsClientHolds) {
  const ClientId id = ready("a");
  EXPECT_TRUE(tables_.records.empty());
  const Stateid opened = *open_file(id, "a", wire::kShareWrite);
  ASSERT_TRUE(lock(id, "a", opened, 0));
  pass(200s, {id});
  EXPECT_EQ(tables_.records.at("a").holdings, kOpens | kLocks | kDenyModes);
  ASSERT_EQ(close(tables_, id, "a", opened), Status::ok);
  pass(1s, {id});
  EXPECT_EQ(tables_.records.at("a").holdings, kOpens | kLocks);
  pass(180s, {id});
  EXPECT_TRUE(tables_.records.empty());
}

TEST_F(StateTransitions, NoLockIsOnRecordUntilARevokedOneIsFreed) {
  const ClientId id = ready("a");
  const Stateid opened = *open_file(id, "barred");
  const Stateid lost = *lock(id, "barred", opened, 0);
  EXPECT_TRUE(evict_open(tables_, tables_.clients.at(id), opened.other.high));
  ASSERT_TRUE(lock(id, "other", *open_file(id, "other"), 0));
  pass(200s, {id});
  EXPECT_EQ(tables_.records.at("a").holdings, kOpens);
  EXPECT_EQ(free_state(tables_, id, lost), Status::ok);
  EXPECT_EQ(tables_.records.at("a").holdings, kOpens | kLocks);
}

TEST_F(StateTransitions, WhoeverMissesOneGraceCannotReclaimInTheNext) {
  for (const char* name : {"absent", "slow", "prompt"}) {
    ASSERT_TRUE(open_file(ready(name), name));
  }
  crash();
  const ClientId slow = join("slow").sessionid.high;
  const ClientId prompt = join("prompt").sessionid.high;
  EXPECT_TRUE(open_file(slow, "slow", 0, true));
  EXPECT_EQ(status_of(open_file(prompt, "prompt", wire::kShareRead, true)), Status::reclaim_bad);
  EXPECT_TRUE(open_file(prompt, "prompt", 0, true));
  complete_reclaim(tables_, prompt, now_);
  pass(89s, {slow, prompt});
  EXPECT_TRUE(in_grace(tables_));
  pass(200s, {slow, prompt});
  EXPECT_EQ(status_of(open_file(slow, "more", 0, true)), Status::no_grace);
  crash();
  EXPECT_EQ(tables_.awaited.size(), 1U);
  EXPECT_TRUE(tables_.awaited.contains("prompt"));
}

TEST_F(StateTransitions, NewLocksWaitOnlyForClientsThatHeldLocks) {
  ASSERT_TRUE(open_file(ready("reader"), "a"));
  const ClientId before = ready("locker");
  ASSERT_TRUE(lock(before, "a", *open_file(before, "a"), 0));
  crash();
  const ClientId reader = join("reader").sessionid.high;
  const ClientId newcomer = ready("newcomer");
  const Stateid opened = *open_file(newcomer, "a");
  EXPECT_EQ(status_of(lock(newcomer, "a", opened, 0)), Status::grace);
  ready("locker");
  EXPECT_TRUE(lock(newcomer, "a", opened, 0));
  EXPECT_EQ(status_of(open_file(newcomer, "b", wire::kShareWrite)), Status::grace);
  const Stateid reclaimed = *open_file(reader, "a", 0, true);
  EXPECT_EQ(begin_lock(tables_, reader, "a", {wire::LockType::write, true, 0, 1, true, reclaimed})
                .error(),
            Status::reclaim_bad);
}

TEST_F(StateTransitions, ReclaimsProlongGraceByOneLeaseAtMost) {
  ASSERT_TRUE(open_file(ready("a"), "a"));
  crash();
  const TimePoint began = now_;
  const ClientId id = join("a").sessionid.high;
  while (open_file(id, "a", 0, true) && now_ < began + 1h) {
    pass(1s, {id});
  }
  EXPECT_EQ(now_ - began, 180s);
}

TEST_F(StateTransitions, OneClientOrHostCannotTakeEverything) {
  tables_.limits = {
      .clients_per_host = 40, .slots_per_host = 4096, .bytes_per_client = 8192, .lock_owners = 4};
  const ClientId greedy = ready("greedy");
  const Stateid opened = *open_file(greedy, "a");
  EXPECT_TRUE(lock(greedy, "a", opened, 1000, 1, "other"));
  const Stateid locks = *lock(greedy, "a", opened, 2000, 1000);
  EXPECT_EQ(status_of(lock(greedy, "a", opened, 1002, 1, "third")), Status::nospc);
  std::uint64_t offset = 2001;
  const auto punch = [&] {
    return unlock(tables_, greedy, "a",
                  {.stateid = {0, locks.other}, .offset = offset += 2, .length = 1});
  };
  while (offset < 2900 && punch()) {
  }
  EXPECT_EQ(status_of(punch()), Status::nospc);
  EXPECT_EQ(status_of(open_file(greedy, "b")), Status::nospc);
  EXPECT_TRUE(open_file(ready("modest"), "b"));

  std::uint32_t slots = 0;
  for (int count = 2; count < 40; ++count) {
    slots = join(std::to_string(count)).fore_chan_attrs.maxrequests;
  }
  EXPECT_LT(slots, 32U);
  EXPECT_EQ(join("one too many").status, Status::delay);
  EXPECT_EQ(join("elsewhere", "192.0.2.2").fore_chan_attrs.maxrequests, 256U);
  pass(91s);
  EXPECT_EQ(join("one too many").status, Status::ok);
}

TEST_F(StateTransitions, AHostGainsNothingByMakingMoreClients) {
  tables_.limits = {
      .bytes_per_client = 1 << 14, .bytes_per_host = 1 << 15, .bytes = 1 << 16, .lock_owners = 8};
  for (int count = 0; count < 8; ++count) {
    const ClientId id = ready(std::to_string(count));
    const auto opened = open_file(id, "a");
    for (int owner = 0;
         opened && lock(id, "a", *opened, 10 * count + owner, 1, std::to_string(owner));) {
      ++owner;
    }
    for (int file = 0; open_file(id, std::to_string(file));) {
      ++file;
    }
  }
  EXPECT_EQ(status_of(open_file(ready("one more"), "a")), Status::nospc);
  const ClientId other = ready("elsewhere", "192.0.2.2");
  const auto opened = open_file(other, "b");
  ASSERT_TRUE(opened);
  EXPECT_TRUE(lock(other, "b", *opened, 0));
}

TEST_F(StateTransitions, AFloodOfUnconfirmedClientsPushesOutOnlyItsOwn) {
  tables_.limits.clients_per_host = 4;
  const ClientId pending =
      exchange_id(tables_, origin("192.0.2.2"), {.co_ownerid = "b"}, 1000).clientid;
  const ClientId settled = ready("a");
  for (ClientId fresh = 2000; fresh < 2100; ++fresh) {
    now_ += 1ms;
    EXPECT_EQ(exchange_id(tables_, origin(), {.co_ownerid = std::to_string(fresh)}, fresh).clientid,
              fresh);
  }
  EXPECT_EQ(tables_.clients.size(), 5U);
  EXPECT_TRUE(tables_.clients.contains(pending) && tables_.clients.contains(settled));
}

TEST_F(StateTransitions, AHostsClientsShareItsLockOwners) {
  tables_.limits.lock_owners = 8;
  for (std::uint64_t count = 0; count < 8; ++count) {
    const ClientId id = ready(std::to_string(count));
    EXPECT_EQ(status_of(lock(id, "a", *open_file(id, "a"), count)),
              count < 6 ? Status::ok : Status::nospc);
  }
  const ClientId other = ready("elsewhere", "192.0.2.2");
  EXPECT_TRUE(lock(other, "b", *open_file(other, "b"), 0));
}

TEST_F(StateTransitions, WaitsAndNotificationsAreBoundedAndPaidFor) {
  tables_.limits = {.waiters_per_client = 3, .waiters_per_host = 5};
  const ClientId holder = ready("holder");
  const Stateid held = *lock(holder, "a", *open_file(holder, "a"), 0);
  const std::array waiting{ready("first"), ready("second"), ready("elsewhere", "192.0.2.2")};
  for (const ClientId id : waiting) {
    const Stateid opened = *open_file(id, "a");
    for (int owner = 0; owner < 10; ++owner) {
      EXPECT_EQ(status_of(lock(id, "a", opened, 0, 1, std::to_string(owner))), Status::denied);
    }
  }
  const std::size_t while_waiting = tables_.clients.at(waiting[0]).bytes;
  ASSERT_TRUE(unlock(tables_, holder, "a", {.stateid = held, .length = 1}));
  EXPECT_EQ(tables_.clients.at(waiting[0]).notifications.size(), 3U);
  EXPECT_EQ(tables_.clients.at(waiting[1]).notifications.size(), 2U);
  EXPECT_EQ(tables_.clients.at(waiting[2]).notifications.size(), 3U);
  EXPECT_EQ(tables_.clients.at(waiting[0]).bytes, while_waiting);
}

TEST_F(StateTransitions, WhereWaitersAndLocksAreManyAReleaseDoesNotCompareThemAll) {
  const ClientId holder = ready("holder");
  const Stateid opened = *open_file(holder, "a");
  const ClientId waiter = ready("waiter");
  const Stateid waiters_open = *open_file(waiter, "a");
  const auto notices_after_a_release = [&](std::uint64_t count) {
    Stateid held;
    for (std::uint64_t index = 0; index < count; ++index) {
      held = *lock(holder, "a", opened, 2 * index);
      (void)lock(waiter, "a", waiters_open, 0, wire::kToTheEnd, std::to_string(index));
    }
    EXPECT_TRUE(unlock(tables_, holder, "a", {.stateid = held, .length = 1}));
    return tables_.clients.at(waiter).notifications.size();
  };
  EXPECT_EQ(notices_after_a_release(10), 0U);
  EXPECT_EQ(notices_after_a_release(300), 300U);
}

TEST_F(StateTransitions, OneHostsOpensLeaveDescriptorsForOthers) {
  tables_.limits.holding_opens_per_host = 2;
  // The tables never dereference a held file, so any address stands for one.
  const std::shared_ptr<const storage::HeldFile> hold(
      std::make_shared<int>(), reinterpret_cast<const storage::HeldFile*>(this));
  const auto is_held = [&](ClientId id, const char* file) {
    EXPECT_TRUE(open(tables_, {.owner = {id}, .access = 1, .file = file, .hold = hold}));
    return tables_.files.at(file).hold != nullptr;
  };
  EXPECT_TRUE(is_held(ready("first"), "a"));
  EXPECT_TRUE(is_held(ready("second"), "b"));
  EXPECT_FALSE(is_held(ready("third"), "c"));
  EXPECT_TRUE(is_held(ready("elsewhere", "192.0.2.2"), "d"));
}

TEST_F(StateTransitions, NothingIsLeftOfAnyMixOfOpensAndLocks) {
  std::mt19937 random(1);
  const auto pick = [&] { return std::to_string(random() % 3); };
  std::vector<std::tuple<ClientId, std::string, Stateid>> states;
  const std::array ids{ready("a"), ready("b"), ready("c")};
  for (int step = 0; step < 20000; ++step) {
    if (states.size() < 20 || random() % 4 == 0) {
      const ClientId id = ids.at(random() % ids.size());
      const std::string file = pick();
      states.emplace_back(id, file, *open_file(id, file, 0, false, pick()));
    }
    auto [id, file, state] =
        states[states.size() - 1 - random() % std::min<std::size_t>(states.size(), 20)];
    state.seqid = 0;
    if (const auto choice = random() % 10; choice == 0) {
      close(tables_, id, file, state);
    } else if (choice == 1) {
      free_state(tables_, id, state);
    } else if (choice < 5) {
      (void)unlock(tables_, id, file, {.stateid = state, .offset = random() % 16, .length = 5});
    } else if (const auto locks = lock(id, file, state, random() % 16, 1 + random() % 3, pick())) {
      states.emplace_back(id, file, *locks);
    }
  }
  EXPECT_GT(report(tables_, now_).lock_count, 0U);
  pass(2h);
  EXPECT_TRUE(tables_.files.empty() && tables_.sessions.empty() && tables_.hosts.empty());
  EXPECT_EQ(tables_.slots, 0U);
  EXPECT_EQ(tables_.bytes, 0U);
  EXPECT_EQ(tables_.lock_owners + tables_.opens + tables_.ranges + tables_.due.size(), 0U);
}

}  // namespace
}  // namespace rpcrdma::server::v4::state
