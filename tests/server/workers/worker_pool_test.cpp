// A job or a queue that is stuck holds up no other.

#include "server/workers/worker_pool.hpp"

#include <gtest/gtest.h>
#include <sys/fsuid.h>

#include <atomic>
#include <future>
#include <latch>
#include <thread>

#include "server/vfs/identity.hpp"

namespace rpcrdma::server {
namespace {

constexpr auto kData = WorkerPool::Lane::data;
constexpr auto kMetadata = WorkerPool::Lane::metadata;

TEST(Workers, NoJobOfABurstWaitsBehindOneThatBlocks) {
  constexpr std::size_t kJobs = 8;
  WorkerPool pool(
      {.running_per_lane = kJobs, .running = kJobs, .threads = kJobs, .waiting_per_queue = kJobs});
  for (int round = 0; round < 50; ++round) {
    // It passes with no pause too, but then the threads are seldom asleep when the burst comes.
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    const auto all_begun = std::make_shared<std::latch>(kJobs + 1);
    for (std::size_t job = 0; job < kJobs; ++job) {
      pool.submit(1, WorkerPool::OnStall::wait,
                  [all_begun](auto) { all_begun->arrive_and_wait(); });
    }
    all_begun->arrive_and_wait();
  }
  EXPECT_TRUE(pool.drain(std::chrono::seconds(60)));
}

TEST(Workers, AConnectionsStuckCallsLeaveItCreditsAndHoldUpNoOtherConnection) {
  using Disposition = WorkerPool::Disposition;
  std::promise<void> release;
  std::promise<Disposition> same_connection;
  std::promise<Disposition> other_connection;
  WorkerPool::Limits limits{
      .running_per_lane = 4, .running = 4, .threads = 4, .waiting_per_queue = 4};
  limits.stall = std::chrono::milliseconds(10);
  WorkerPool pool(limits);
  const auto on_stall = WorkerPool::OnStall::cancel;
  pool.submit(1, on_stall, [&](auto) { release.get_future().wait(); }, {7, 1, kData});
  pool.submit(1, on_stall, [&](Disposition disposition) { same_connection.set_value(disposition); },
              {7, 1, kData});
  pool.submit(1, on_stall,
              [&](Disposition disposition) { other_connection.set_value(disposition); },
              {8, 1, kData});
  EXPECT_EQ(other_connection.get_future().get(), Disposition::run);
  EXPECT_EQ(same_connection.get_future().get(), Disposition::cancel);
  release.set_value();
  EXPECT_TRUE(pool.drain(std::chrono::seconds(60)));
}

TEST(Workers, AJobThatCameWithFewCreditsHoldsUpNoneOnceThereAreMore) {
  std::promise<void> release;
  std::promise<void> waiting;
  WorkerPool pool({.running_per_lane = 8, .running = 8, .threads = 8, .waiting_per_queue = 8});
  const auto on_stall = WorkerPool::OnStall::wait;
  const auto block = [released = release.get_future().share()](auto) { released.wait(); };
  pool.submit(1, on_stall, block, {7, 6, kData});
  pool.submit(1, on_stall, [&](auto) { waiting.set_value(); }, {7, 1, kData});
  pool.submit(1, on_stall, block, {7, 6, kMetadata});
  EXPECT_EQ(waiting.get_future().wait_for(std::chrono::seconds(60)), std::future_status::ready);
  release.set_value();
  EXPECT_TRUE(pool.drain(std::chrono::seconds(60)));
}

TEST(Workers, MetadataOvertakesDataAndConnectionsTakeTurns) {
  std::promise<void> release;
  std::promise<void> metadata;
  std::latch all_ran(6);
  std::string order;
  WorkerPool pool({.running_per_lane = 1, .running = 4, .threads = 4, .waiting_per_queue = 9});
  const auto on_stall = WorkerPool::OnStall::wait;
  pool.submit(1, on_stall, [&](auto) { release.get_future().wait(); }, {'a', 9, kData});
  for (const char connection : std::string_view("aaabbc")) {
    const auto note = [&, connection](auto) {
      order += connection;
      all_ran.count_down();
    };
    pool.submit(1, on_stall, note, {static_cast<std::uint64_t>(connection), 9, kData});
  }
  pool.submit(1, on_stall, [&](auto) { metadata.set_value(); }, {'a', 9, kMetadata});
  EXPECT_EQ(metadata.get_future().wait_for(std::chrono::seconds(60)), std::future_status::ready);
  release.set_value();
  all_ran.wait();
  EXPECT_EQ(order, "bcabaa");
}

TEST(Workers, KeepACallersIdentityOnlyForJobsThatTakeItAndPassItToNoNewThread) {
  if (!storage::can_act_as_others()) {
    GTEST_SKIP() << "acting as other users needs root";
  }
  const WorkerPool::Limits one{};
  WorkerPool pool(one);
  WorkerPool unstarted(one);
  const auto uid_in = [](
                          WorkerPool& workers, WorkerPool::Lane lane, const Task& first = [] {}) {
    const auto uid = std::make_shared<std::promise<int>>();
    const auto job = [uid, &first](auto) {
      first();
      uid->set_value(::setfsuid(storage::kNoId));
    };
    workers.submit(1, WorkerPool::OnStall::wait, job, {0, 1, lane, lane == kData});
    return uid->get_future().get();
  };
  const Task act = [] { const storage::ActingAs user({1000, 1000}, storage::Afterwards::keep); };
  EXPECT_EQ(uid_in(pool, kData, act), 1000);
  EXPECT_EQ(uid_in(pool, kData), 1000);
  EXPECT_EQ(uid_in(pool, kMetadata), 0);
  uid_in(pool, kData, act);
  uid_in(pool, kData, [&] { EXPECT_EQ(uid_in(unstarted, kMetadata), 0); });
}

TEST(Workers, AreBoundedAndAStuckQueueHoldsUpNeitherAnotherNorADrain) {
  std::promise<void> started;
  std::promise<void> release;
  std::promise<WorkerPool::Disposition> other_queue;
  std::vector<WorkerPool::Disposition> same_queue;
  WorkerPool pool({.running_per_lane = 2, .running = 1, .threads = 2, .waiting_per_queue = 1});
  const auto on_stall = WorkerPool::OnStall::wait;
  pool.submit(1, on_stall, [&](auto) {
    started.set_value();
    release.get_future().wait();
  });
  started.get_future().wait();
  pool.submit(1, on_stall, [&](auto disposition) { same_queue.push_back(disposition); });
  pool.submit(1, on_stall, [&](auto disposition) { same_queue.push_back(disposition); });
  pool.submit(2, on_stall, [&](auto disposition) { other_queue.set_value(disposition); });
  EXPECT_EQ(other_queue.get_future().get(), WorkerPool::Disposition::run);
  EXPECT_FALSE(pool.drain(Duration::zero()));
  release.set_value();
  EXPECT_TRUE(pool.drain(std::chrono::seconds(60)));
  EXPECT_EQ(same_queue, std::vector{WorkerPool::Disposition::cancel});
}

/// Jobs that hang until it is destroyed, on the shards of a pool.
class ShardedWorkers : public testing::Test {
 protected:
  static constexpr std::size_t kShards = 4;
  static constexpr std::size_t kPlaces = 24;

  ~ShardedWorkers() override { release_.set_value(); }

  static std::uint64_t key_on(std::size_t shard) {
    std::uint64_t key = 0;
    while (WorkerPool::shard_of(key, kShards) != shard) {
      ++key;
    }
    return key;
  }

  /// Fills the lane from one shard, and returns how many of its jobs ran and were not cancelled.
  std::size_t places_for(std::uint64_t queue_id, std::size_t shard) {
    constexpr std::size_t kJobs = 2 * kPlaces;
    const auto decided = std::make_shared<std::latch>(kJobs);
    const auto begun = std::make_shared<std::atomic<std::size_t>>(0);
    for (std::size_t job = 0; job < kJobs; ++job) {
      const auto hang = [=, released = released_](WorkerPool::Disposition disposition) {
        const bool runs = disposition == WorkerPool::Disposition::run;
        *begun += runs ? 1 : 0;
        decided->count_down();
        if (runs) {
          released.wait();
        }
      };
      pool_.submit(queue_id, WorkerPool::OnStall::cancel, hang, {key_on(shard), kJobs, kData});
    }
    decided->wait();
    return *begun;
  }

  std::promise<void> release_;
  std::shared_future<void> released_ = release_.get_future();
  WorkerPool pool_{{.running_per_lane = kPlaces,
                    .running = 512,
                    .threads = 512,
                    .waiting_per_queue = 512,
                    .stall = std::chrono::milliseconds(20)},
                   kShards};
};

TEST_F(ShardedWorkers, DivideALanesPlacesAndAHungQueueTakesNoneOfAnothers) {
  EXPECT_EQ(places_for(1, 0), kPlaces);
  EXPECT_EQ(places_for(1, 1), kPlaces / 2);
  EXPECT_EQ(places_for(1, 2), kPlaces / 3);
  EXPECT_EQ(places_for(2, 2), kPlaces);
}

TEST(Workers, RunEachKeysJobsOnceAndInOrderWhateverThreadsSubmitThem) {
  constexpr std::size_t kLoops = 16;
  constexpr int kJobs = 200;
  std::array<int, kLoops> next{};
  std::latch all_ran(kLoops * kJobs);
  WorkerPool pool({.running_per_lane = 8, .running = 64, .threads = 64, .waiting_per_queue = 65536},
                  kLoops / 2);
  std::vector<std::jthread> loops;
  loops.reserve(kLoops);
  for (std::size_t key = 0; key < kLoops; ++key) {
    loops.emplace_back([&, key] {
      for (int job = 0; job < kJobs; ++job) {
        const auto check = [&, key, job](auto) {
          EXPECT_EQ(next[key]++, job);
          all_ran.count_down();
        };
        pool.submit(1, WorkerPool::OnStall::wait, check, {key, 1, kData});
      }
    });
  }
  all_ran.wait();
}

}  // namespace
}  // namespace rpcrdma::server
