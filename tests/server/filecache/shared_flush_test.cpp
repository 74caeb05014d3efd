// Which flush answers whom.

#include "server/filecache/shared_flush.hpp"

#include <future>
#include <semaphore>

#include "../vfs/fixture.hpp"

namespace rpcrdma::storage {
namespace {

class SharedFlushes : public testing::Test {
 protected:
  std::future<int> arrive(Durability durability = Durability::data) {
    return std::async(std::launch::async, [this, durability] {
      return errno_of(flushes_.await(durability, [this](Durability needed) -> ErrnoOr<void> {
        asked_.push_back(needed);
        begun_.release();
        may_end_.acquire();
        return failure_ == 0 ? ErrnoOr<void>() : Errno{std::exchange(failure_, 0)};
      }));
    });
  }

  /// Starts one flush, and has three callers arrive while it runs.
  void queue_three_behind_one() {
    first_ = arrive();
    begun_.acquire();
    later_ = {arrive(), arrive(Durability::data_and_metadata), arrive()};
    ASSERT_TRUE(eventually([&] { return flushes_.waiting() == 3; }));
  }

  void end_flush(int failure) {
    failure_ = failure;
    may_end_.release();
  }

  void expect_later(int failure) {
    for (std::future<int>& caller : later_) {
      EXPECT_EQ(caller.get(), failure);
    }
  }

  SharedFlush flushes_;
  std::counting_semaphore<> begun_{0};
  std::counting_semaphore<> may_end_{0};
  int failure_ = 0;
  std::vector<Durability> asked_;
  std::future<int> first_;
  std::array<std::future<int>, 3> later_;
};

TEST_F(SharedFlushes, AnswerOnlyThoseWhoCameBeforeTheyBeganAndAllOfThose) {
  queue_three_behind_one();
  end_flush(0);
  EXPECT_EQ(first_.get(), 0);
  begun_.acquire();
  for (const std::future<int>& caller : later_) {
    EXPECT_EQ(caller.wait_for(std::chrono::seconds(0)), std::future_status::timeout);
  }
  end_flush(0);
  expect_later(0);
  EXPECT_EQ(asked_, (std::vector{Durability::data, Durability::data_and_metadata}));
}

TEST_F(SharedFlushes, FailAllWhoShareThem) {
  queue_three_behind_one();
  end_flush(0);
  EXPECT_EQ(first_.get(), 0);
  begun_.acquire();
  end_flush(ENOSPC);
  expect_later(ENOSPC);
}

TEST_F(SharedFlushes, FailThoseWhoCameMeanwhileAndNobodyAfter) {
  queue_three_behind_one();
  end_flush(EIO);
  EXPECT_EQ(first_.get(), EIO);
  begun_.acquire();
  end_flush(0);
  expect_later(EIO);
  end_flush(0);
  EXPECT_EQ(arrive().get(), 0);
}

}  // namespace
}  // namespace rpcrdma::storage
