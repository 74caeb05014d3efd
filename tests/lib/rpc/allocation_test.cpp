// Once warm, neither end of a call may use malloc. This program replaces it, to count.

#include <gtest/gtest.h>

#include <atomic>
#include <cstdlib>

#include "rpcrdma/rpcrdma.hpp"

namespace {

std::atomic<std::uint64_t> allocations = 0;

}  // namespace

extern "C" {
void* __libc_malloc(std::size_t size);
void* __libc_calloc(std::size_t count, std::size_t size);
void* __libc_realloc(void* block, std::size_t size);
void* __libc_memalign(std::size_t alignment, std::size_t size);

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
void* malloc(std::size_t size) noexcept {
  ++allocations;
  return __libc_malloc(size);
}

void* calloc(std::size_t count, std::size_t size) noexcept {
  ++allocations;
  return __libc_calloc(count, size);
}

void* realloc(void* block, std::size_t size) noexcept {
  ++allocations;
  return __libc_realloc(block, size);
}

void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept {
  ++allocations;
  return __libc_memalign(alignment, size);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
}

namespace rpcrdma {
namespace {

constexpr std::uint32_t kProgram = 0x20004d54;
constexpr std::size_t kDepth = 32;
constexpr std::size_t kBulkSize = 16 * 1024;
constexpr std::size_t kCallsPerRound = 512;
enum Work : std::uint8_t { kEmpty, kFetch, kStore };

/// A client and a server on one loop. They use the stand-in device if there is one, and else
/// `softrdma`.
class Allocations : public testing::Test {
 protected:
  void SetUp() override {
    Program program{kProgram, 1};
    program.procedures[kFetch].handler = [](Request request) {
      XdrWriter results;
      results.put_bulk(request.bulk_buffer(kBulkSize));
      request.reply(results.finish());
    };
    program.procedures[kStore].handler = [](Request request) {
      EXPECT_EQ(XdrReader(request.arguments()).get_bulk(kBulkSize).size(), kBulkSize);
      request.reply({});
    };
    server_.serve(std::move(program));
    const char* url = std::getenv("RPCRDMA_STANDIN_FABRIC") != nullptr ? "rdma://192.0.2.1:0"
                                                                       : "softrdma://127.0.0.1:0";
    const auto listening = server_.listen(*Url::parse(url));
    ASSERT_TRUE(listening) << listening.error().message;
    client_.emplace(*loop_, listening->url);
  }

  /// Credits, pools and caches grow at moments that depend on timing, so rounds go on until one is
  /// clean. What every call allocates, or every hundredth, shows in each round.
  void expect_none_once_warm(Work work) {
    constexpr int kMostRounds = 40;
    const std::uint64_t when_cold = count_round(work);
    EXPECT_GT(when_cold, 0U) << "nothing is counted";
    std::uint64_t counted = when_cold;
    for (int round = 0; round < kMostRounds && counted > 0; ++round) {
      counted = count_round(work);
    }
    EXPECT_EQ(counted, 0U) << "in " << kCallsPerRound << " calls";
  }

  Buffer data = Buffer::copy_of(std::vector<std::byte>(kBulkSize));
  Call (*prototype)() = [] { return Call{}; };

 private:
  std::uint64_t count_round(Work work) {
    const std::uint64_t before = allocations;
    made_ = answered_ = 0;
    while (made_ < kDepth) {
      call(work);
    }
    loop_->run();
    return allocations - before;
  }

  void call(Work work) {
    Call next = prototype();
    next.program = kProgram;
    next.version = 1;
    next.procedure = work;
    next.max_bulk_size = work == kFetch ? kBulkSize : 0;
    if (work == kStore) {
      XdrWriter arguments;
      arguments.put_bulk(data.share());
      next.arguments = arguments.finish();
    }
    ++made_;
    client_->call(std::move(next), [this, work](const Result<Reply>& reply) {
      EXPECT_TRUE(reply && reply->results.size() == (work == kFetch ? 4 + kBulkSize : 0));
      if (++answered_ == kCallsPerRound) {
        loop_->stop();
      } else if (made_ < kCallsPerRound) {
        call(work);
      }
    });
  }

  std::unique_ptr<EventLoop> loop_ = *EventLoop::create();
  Server server_{*loop_};
  std::optional<Client> client_;
  std::size_t made_ = 0;
  std::size_t answered_ = 0;
};

TEST_F(Allocations, AnEmptyCallMakesNone) { expect_none_once_warm(kEmpty); }

TEST_F(Allocations, ACallWithCredentialsAndADeadlineMakesNone) {
  prototype = [] {
    return Call{.credentials = Credentials{1000, 100}, .deadline = std::chrono::minutes(1)};
  };
  expect_none_once_warm(kEmpty);
}

TEST_F(Allocations, ABulkResultMakesNone) { expect_none_once_warm(kFetch); }

TEST_F(Allocations, ABulkArgumentMakesNone) { expect_none_once_warm(kStore); }

TEST_F(Allocations, ARegisteredArgumentMakesNone) {
  data = registered(std::move(data));
  expect_none_once_warm(kStore);
}

}  // namespace
}  // namespace rpcrdma
