// The NFSv4 state under many loops at once. Each thread stands for a loop with one connection.

#include <gtest/gtest.h>

#include <barrier>
#include <future>
#include <latch>
#include <thread>

#include "server/v4/operation_statistics.hpp"
#include "server/v4/recovery/slot_journal.hpp"
#include "server/v4/recovery/snapshot.hpp"
#include "server/v4/state/state_manager.hpp"
#include "testing/helpers.hpp"

namespace rpcrdma::server::v4::state {
namespace {

using namespace std::chrono_literals;
using Outcome = SequenceOutcome::Kind;

constexpr std::uint32_t kLoops = 16;

class V4Threads : public testing::Test {
 protected:
  struct Holder {
    SessionId session;
    Stateid open;
    Stateid lock;
  };

  /// A new client that has a lock on `file`.
  Holder hold(const std::string& file) {
    return manager_.change([&](Tables& tables) {
      const ClientId id = ++last_id_;
      const SessionCaller origin{0, *Address::parse("192.0.2.1", 700), 0, 2, now_};
      const wire::ChannelAttrs limits{0, 4096, 4096, 4096, 8, kLoops};
      exchange_id(tables, origin, {.co_ownerid = std::to_string(id)}, id);
      create_session(tables, origin, {id, 1, 0, limits, limits}, {id, 0});
      complete_reclaim(tables, id, now_);
      return open_and_lock(tables, id, file);
    });
  }

  static Holder open_and_lock(Tables& tables, ClientId id, const std::string& file) {
    const Stateid opened = *open(tables, {.owner = {id}, .access = 3, .file = file});
    const auto request =
        begin_lock(tables, id, file, {wire::LockType::write, false, id, 1, true, opened});
    return {{id, 0}, opened, *grant_lock(tables, *request)};
  }

  SequenceOutcome arrive(std::uint32_t loop, const wire::SequenceSlot& use,
                         Function<Task()> park = {}) {
    return manager_.acquire_slot(
        {.arguments = {use}, .connection = loop + 1, .now = now_, .park = std::move(park)});
  }

  void answer(const SlotRef& slot_ref, std::uint32_t word = 0) {
    if (const Task resume = release_slot(slot_ref, nfs::encode(word), now_)) {
      resume();
    }
  }

  Status write(const SlotRef& slot_ref, const Stateid& stateid, std::string_view file = "file") {
    const auto rights = manager_.check_io(slot_ref, file, stateid, storage::Access::write, {});
    return rights ? Status::ok : rights.error();
  }

  /// Runs `work` on every loop and `beside` on this thread, from the same moment.
  static void race(
      const std::function<void(std::uint32_t)>& work, const std::function<void()>& beside = [] {}) {
    std::latch start(kLoops + 1);
    std::vector<std::jthread> loops;
    loops.reserve(kLoops);
    for (std::uint32_t loop = 0; loop < kLoops; ++loop) {
      loops.emplace_back([&, loop] {
        start.arrive_and_wait();
        work(loop);
      });
    }
    start.arrive_and_wait();
    beside();
  }

  test::ScratchDirectory scratch_;
  WorkerPool workers_{{.waiting_per_queue = 65536}};
  storage::RefusalLog refusals_{nullptr};
  StateManager manager_{scratch_.path(), 90s, workers_, refusals_, nullptr, nullptr};
  std::atomic<TimePoint> now_;
  ClientId last_id_ = 0;

  void TearDown() override { EXPECT_TRUE(workers_.drain(1min)); }
};

TEST_F(V4Threads, IoGoesOnWhileTheTablesAreLocked) {
  const Holder holder = hold("file");
  const auto call = [&](std::uint32_t loop, std::uint32_t seqid) {
    const SlotRef slot_ref = arrive(loop, {holder.session, seqid, loop}).slot_ref.value();
    EXPECT_TRUE(state_on(*slot_ref.binding, "file").is_open);
    for (const Stateid& stateid : {holder.open, holder.lock, wire::kAnonymousStateid}) {
      EXPECT_EQ(write(slot_ref, stateid), Status::ok);
    }
    answer(slot_ref);
  };
  race([&](std::uint32_t loop) { call(loop, 1); });
  std::future<void> calls;
  manager_.change([&](const Tables& /*locked*/) {
    calls =
        std::async(std::launch::async, [&] { race([&](std::uint32_t loop) { call(loop, 2); }); });
    EXPECT_EQ(calls.wait_for(1min), std::future_status::ready);
  });
}

TEST_F(V4Threads, ACallThatEveryLoopGetsRunsOnceAndEachCopyHasItsReply) {
  constexpr std::uint32_t kCalls = 200;
  const Holder holder = hold("file");
  std::vector<int> runs(kCalls + 1);  // The slot alone orders the changes to this.
  std::barrier answered(kLoops);
  race([&](std::uint32_t loop) {
    for (std::uint32_t seqid = 1; seqid <= kCalls; ++seqid) {
      for (Outcome kind = Outcome::running; kind == Outcome::running || kind == Outcome::parked;) {
        const auto resumed = std::make_shared<std::latch>(1);
        const SequenceOutcome outcome = arrive(loop, {holder.session, seqid}, [&]() -> Task {
          return [resumed] { resumed->count_down(); };
        });
        kind = outcome.kind;
        if (kind == Outcome::fresh) {
          ++runs[seqid];
          std::this_thread::yield();
          answer(*outcome.slot_ref, seqid);
        } else if (kind == Outcome::parked) {
          resumed->wait();
        } else if (kind == Outcome::running) {
          std::this_thread::yield();
        } else {
          EXPECT_EQ(nfs::decode<std::uint32_t>(outcome.reply.value()), seqid);
        }
      }
      answered.arrive_and_wait();
    }
  });
  EXPECT_EQ(std::ranges::count(runs, 1), kCalls);
}

TEST_F(V4Threads, ALeaseEitherEndsBeforeACallBeginsOrOutlastsIt) {
  for (std::uint32_t round = 0; round < 40; ++round) {
    const Holder holder = hold("file");
    for (std::uint32_t loop = 0; loop < kLoops; ++loop) {
      answer(arrive(loop, {holder.session, 1, loop}).slot_ref.value());
    }
    // The calls carry the old time, so only their slots show that the client is alive.
    const TimePoint later = now_.load() + 91s;
    std::array<std::optional<SlotRef>, kLoops> running;
    std::latch held_back(1);
    const auto expire = [&](Tables& tables) {
      const Client& client = tables.clients.at(holder.session.high);
      const bool was_running = hold_back_calls(tables, client);
      held_back.count_down();
      std::this_thread::yield();
      EXPECT_EQ(hold_back_calls(tables, client), was_running);
      expire_state(tables, later);
    };
    const auto call = [&](std::uint32_t loop) {
      if (loop >= round % 4) {
        held_back.wait();
      }
      running[loop] = arrive(loop, {holder.session, 2, loop}).slot_ref;
    };
    race(call, [&] { manager_.change(expire); });
    for (const std::optional<SlotRef>& slot_ref : running) {
      ASSERT_EQ(slot_ref.has_value(), running[0].has_value());
      if (slot_ref) {
        EXPECT_EQ(write(*slot_ref, holder.lock), Status::ok);
        answer(*slot_ref);
      }
    }
    now_ = later + 91s;
    manager_.change([&](Tables& tables) { expire_state(tables, now_); });
    ASSERT_EQ(arrive(0, {holder.session, 3}).results.status, Status::badsession);
  }
}

TEST_F(V4Threads, DestroyingASessionResumesEveryRetransmissionThatWaits) {
  for (int round = 0; round < 20; ++round) {
    const Holder holder = hold("file");
    std::vector<SlotRef> running;
    running.reserve(kLoops);
    for (std::uint32_t loop = 0; loop < kLoops; ++loop) {
      running.push_back(arrive(loop, {holder.session, 1, loop}).slot_ref.value());
    }
    std::atomic<int> waiting = 0;
    const auto park = [&]() -> Task {
      ++waiting;
      return [&] { --waiting; };
    };
    race([&](std::uint32_t loop) { arrive(loop, {holder.session, 1, (loop + 1) % kLoops}, park); },
         [&] { manager_.change([&](Tables& tables) { drop_session(tables, holder.session); }); });
    ASSERT_EQ(waiting, 0);
    race([&](std::uint32_t loop) {
      EXPECT_EQ(write(running[loop], holder.lock), Status::ok);
      answer(running[loop]);
      EXPECT_EQ(arrive(loop, {holder.session, 2, loop}).results.status, Status::badsession);
    });
  }
}

TEST_F(V4Threads, IoSeesOpensRevocationsAndADroppedClientInOrder) {
  const Holder holder = hold("file");
  const ClientId id = holder.session.high;
  std::latch running(kLoops);
  std::latch revoked(kLoops);
  const auto work = [&](std::uint32_t loop) {
    Status last = Status::ok;
    for (std::uint32_t seqid = 1;; ++seqid) {
      const SequenceOutcome outcome = arrive(loop, {holder.session, seqid, loop});
      if (!outcome.slot_ref) {
        EXPECT_EQ(outcome.results.status, Status::badsession);
        return;
      }
      EXPECT_TRUE(last == Status::ok ||
                  outcome.results.status_flags == wire::kSeqAdminStateRevoked);
      const Status status = write(*outcome.slot_ref, {0, holder.lock.other});
      (void)state_on(*outcome.slot_ref->binding, "other");
      answer(*outcome.slot_ref, seqid);
      EXPECT_TRUE(status == last ||
                  status == (last == Status::ok ? Status::admin_revoked : Status::expired));
      running.count_down(seqid == 1 ? 1 : 0);
      revoked.count_down(last == Status::ok && status != Status::ok ? 1 : 0);
      last = status;
      std::this_thread::yield();
    }
  };
  race(work, [&] {
    running.wait();
    for (std::uint32_t round = 0; round < 200; ++round) {
      manager_.change([&](Tables& tables) {
        open_and_lock(tables, id, "file");
        const Stateid other = open_and_lock(tables, id, "other").open;
        EXPECT_TRUE(downgrade(tables, id, "file", {{0, holder.open.other}, 0, 3}));
        EXPECT_EQ(close(tables, id, "other", other), Status::ok);
        forget_connection(tables, 1 + round % kLoops);
        EXPECT_EQ(report(tables, now_).lock_count, 1U);
        const snapshot::Snapshot taken = snapshot::take(tables, now_);
        for (const snapshot::Slot& slot : taken.clients.at(0).sessions.at(0).slots) {
          EXPECT_TRUE(!slot.reply ||
                      XdrReader(std::as_bytes(std::span(slot.reply->stream))).get_u32() ==
                          slot.seqid);
        }
      });
    }
    manager_.change(
        [&](Tables& tables) { evict_open(tables, tables.clients.at(id), holder.open.other.high); });
    revoked.wait();
    manager_.change([&](Tables& tables) { drop_client(tables, tables.clients.at(id)); });
  });
}

TEST_F(V4Threads, EveryThreadsCallsAreCountedAndItsLastReplyIsJournaled) {
  constexpr std::uint32_t kCalls = 50;
  OperationStatistics statistics;
  std::optional<SlotJournal> journal(std::in_place, scratch_.path(), nullptr);
  ServerStatus status;
  race(
      [&](std::uint32_t loop) {
        for (std::uint32_t seqid = 1; seqid <= kCalls; ++seqid) {
          statistics.count_call(wire::Opcode::write, 2, 3, 1us);
          journal->record({{1, 2}, seqid, loop}, 7, nfs::encode(loop));
        }
      },
      [&] { statistics.amend(status); });
  statistics.amend(status = {});
  EXPECT_EQ(status.procedures.at(0).calls, kLoops * kCalls);
  EXPECT_EQ(status.procedures.at(0).result_bytes, 3 * kLoops * kCalls);
  EXPECT_EQ(status.procedures.at(0).latency.counts[0], kLoops * kCalls);
  journal.emplace(scratch_.path(), nullptr);
  for (std::uint32_t loop = 0; loop < kLoops; ++loop) {
    EXPECT_EQ(nfs::decode<std::uint32_t>(journal->lookup({{1, 2}, kCalls, loop}, 7).value()), loop);
  }
}

}  // namespace
}  // namespace rpcrdma::server::v4::state
