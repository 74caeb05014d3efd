// A job or a queue that is stuck holds up no other.

#include "server/workers/worker_pool.hpp"

#include <gtest/gtest.h>

#include <future>
#include <latch>
#include <thread>

namespace rpcrdma::server {
namespace {

TEST(Workers, NoJobOfABurstWaitsBehindOneThatBlocks) {
  constexpr std::size_t kJobs = 8;
  WorkerPool pool(
      {.running_per_queue = kJobs, .running = kJobs, .threads = kJobs, .waiting_per_queue = kJobs});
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
      .running_per_queue = 4, .running = 4, .threads = 4, .waiting_per_queue = 4};
  limits.stall = std::chrono::milliseconds(10);
  WorkerPool pool(limits);
  const auto on_stall = WorkerPool::OnStall::cancel;
  pool.submit(1, on_stall, [&](auto) { release.get_future().wait(); }, {7, 1});
  pool.submit(1, on_stall, [&](Disposition disposition) { same_connection.set_value(disposition); },
              {7, 1});
  pool.submit(1, on_stall,
              [&](Disposition disposition) { other_connection.set_value(disposition); }, {8, 1});
  EXPECT_EQ(other_connection.get_future().get(), Disposition::run);
  EXPECT_EQ(same_connection.get_future().get(), Disposition::cancel);
  release.set_value();
  EXPECT_TRUE(pool.drain(std::chrono::seconds(60)));
}

TEST(Workers, AreBoundedAndAStuckQueueHoldsUpNeitherAnotherNorADrain) {
  std::promise<void> started;
  std::promise<void> release;
  std::promise<WorkerPool::Disposition> other_queue;
  std::vector<WorkerPool::Disposition> same_queue;
  WorkerPool pool({.running_per_queue = 2, .running = 1, .threads = 2, .waiting_per_queue = 1});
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

}  // namespace
}  // namespace rpcrdma::server
