// The event loop, its timers and watches, and the resolver that answers on it.

#include "rpcrdma/event_loop.hpp"

#include <gtest/gtest.h>
#include <sys/socket.h>

#include <array>
#include <thread>

#include "lib/base/resolver.hpp"
#include "support/unique_fd.hpp"
#include "testing/helpers.hpp"

namespace rpcrdma {
namespace {

using namespace std::literals;
using test::run_until;

struct SocketPair {
  SocketPair() {
    std::array<int, 2> ends{};
    EXPECT_EQ(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()), 0);
    near.reset(ends[0]);
    far.reset(ends[1]);
  }

  void make_readable() const { EXPECT_EQ(::write(far.get(), "x", 1), 1); }

  UniqueFd near;
  UniqueFd far;
};

class Loop : public testing::Test {
 protected:
  /// Whatever is ready now has been handled when this returns.
  void turn() {
    loop.post([this] { loop.stop(); });
    loop.run();
  }

  Resolver::LookupResult resolve(const std::string& host, AddressFamily family) {
    std::optional<Resolver::LookupResult> outcome;
    const auto resolver = make_system_resolver(loop);
    resolver->resolve(host, 7, family,
                      [&](Resolver::LookupResult found) { outcome = std::move(found); });
    EXPECT_FALSE(outcome) << "it must answer later, on the loop";
    EXPECT_TRUE(run_until(loop, [&] { return outcome.has_value(); }));
    return outcome.value();
  }

  std::unique_ptr<EventLoop> owner = *EventLoop::create();
  EventLoop& loop = *owner;
};

TEST_F(Loop, RunsTasksFromEachThreadInOrder) {
  constexpr int kTasks = 5000;
  std::array<int, 3> next{};
  std::size_t finished = 0;
  std::vector<std::jthread> threads;
  threads.reserve(next.size());
  for (int& expected : next) {
    threads.emplace_back([&] {
      EXPECT_FALSE(loop.on_owner_thread());
      for (int task = 0; task < kTasks; ++task) {
        loop.post([&expected, task] { EXPECT_EQ(expected++, task); });
      }
      loop.post([&] {
        if (++finished == next.size()) {
          loop.stop();
        }
      });
    });
  }
  loop.run();  // With no timer to wake it, a lost wake-up is a hang.
  EXPECT_EQ(next, (std::array{kTasks, kTasks, kTasks}));
}

TEST_F(Loop, AStopBeforeRunEndsOnlyThatRun) {
  std::jthread([this] { loop.stop(); }).join();
  loop.run();
  bool ran = false;
  loop.post([&] { ran = true; });
  turn();
  EXPECT_TRUE(ran);
}

TEST_F(Loop, ReleasesTasksThatNeverRan) {
  const auto held = std::make_shared<int>();
  loop.post([held] { ADD_FAILURE() << "it ran"; });
  owner.reset();
  EXPECT_EQ(held.use_count(), 1);
}

TEST_F(Loop, TimersFireInOrderAndNeverEarly) {
  std::string order;
  Timer first(loop);
  Timer second(loop);
  Timer never(loop);
  const TimePoint start = loop.now();
  never.start(Duration::max(), [&] { order += '!'; });
  first.start(2ms, [&] { order += '1'; });
  second.start(0ms, [&] { order += '!'; });
  second.start(20ms, [&] {
    order += '2';
    EXPECT_GE(loop.now() - start, 20ms);
    loop.stop();
  });
  loop.run();
  EXPECT_EQ(order, "12");
  EXPECT_FALSE(first.armed());
  EXPECT_TRUE(never.armed());
}

TEST_F(Loop, ATimerMayDestroyItselfAndOthersThatAreDue) {
  std::array<std::optional<Timer>, 2> timers;
  int fired = 0;
  for (std::optional<Timer>& timer : timers) {
    timer.emplace(loop).start(0ms, [&] {
      timers[0].reset();
      timers[1].reset();
      ++fired;
    });
  }
  ASSERT_TRUE(run_until(loop, [&] { return fired > 0; }));
  turn();
  EXPECT_EQ(fired, 1);
}

TEST_F(Loop, EndlessTimersAndTasksStarveNoDescriptor) {
  const SocketPair sockets;
  Timer timer(loop);
  std::function<void()> again_by_timer = [&] { timer.start(0ms, again_by_timer); };
  std::function<void()> again_by_post = [&] { loop.post(again_by_post); };
  again_by_timer();
  again_by_post();
  loop.post([&] { sockets.make_readable(); });
  bool seen = false;
  const auto watch = loop.watch(sockets.near.get(), {.readable = true}, [&](Readiness) {
    seen = true;
    loop.stop();
  });
  loop.run();
  EXPECT_TRUE(seen);
}

TEST_F(Loop, AWatchReportsWhatItAskedForAndAnyHangUp) {
  SocketPair sockets;
  Readiness seen;
  auto watch =
      loop.watch(sockets.near.get(), {.readable = true}, [&](Readiness now) { seen = now; });
  const auto next = [&] {
    seen = {};
    turn();
    return seen;
  };
  EXPECT_EQ(next(), Readiness{});
  sockets.make_readable();
  EXPECT_EQ(next(), Readiness{.readable = true});
  EXPECT_EQ(next(), Readiness{.readable = true}) << "it is level-triggered";
  watch->set_interest({.writable = true});
  EXPECT_EQ(next(), Readiness{.writable = true});
  watch->set_interest({});
  sockets.far.reset();
  EXPECT_EQ(next(), Readiness{.broken = true});
}

TEST_F(Loop, AWatchThatHasEndedMissesAnEventAlreadyFetched) {
  const std::array<SocketPair, 2> sockets;
  std::vector<EventLoop::Watch> watches;
  int calls = 0;
  for (const SocketPair& pair : sockets) {
    pair.make_readable();
    watches.push_back(*loop.watch(pair.near.get(), {.readable = true}, [&](Readiness) {
      watches.clear();
      ++calls;
    }));
  }
  turn();
  EXPECT_EQ(calls, 1);
}

TEST_F(Loop, WatchingABadDescriptorIsAnError) {
  const auto watch = loop.watch(-1, {.readable = true}, [](Readiness) {});
  ASSERT_FALSE(watch);
  EXPECT_EQ(watch.error().number, EBADF);
}

TEST_F(Loop, ResolvesNumbersAndNames) {
  EXPECT_EQ(*resolve("::1", AddressFamily::any), std::vector{*Address::parse("::1", 7)});
  EXPECT_EQ(*resolve("localhost", AddressFamily::ipv4),
            std::vector{*Address::parse("127.0.0.1", 7)});
  EXPECT_EQ(resolve("127.0.0.1", AddressFamily::ipv6).error().reason, Reason::name_lookup);
}

TEST_F(Loop, AResolverMayEndDuringALookup) {
  const auto held = std::make_shared<int>();
  make_system_resolver(loop)->resolve("localhost", 7, AddressFamily::any,
                                      [held](const Resolver::LookupResult&) {});
  owner.reset();
  EXPECT_EQ(held.use_count(), 1);
}

}  // namespace
}  // namespace rpcrdma
