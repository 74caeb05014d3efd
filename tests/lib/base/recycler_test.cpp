#include "rpcrdma/recycler.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <thread>
#include <vector>

#include "rpcrdma/event_loop.hpp"
#include "rpcrdma/xdr.hpp"

namespace rpcrdma {
namespace {

TEST(Recycler, BlocksOfEverySizeAreDisjointWhenReused) {
  for (int round = 0; round < 2; ++round) {
    std::vector<Buffer> buffers;
    for (std::size_t size = 1; size < 9000; size += 7) {
      buffers.push_back(Buffer::allocate(size));
      std::ranges::fill(buffers.back().bytes(), static_cast<std::byte>(size));
    }
    for (const Buffer& buffer : buffers) {
      ASSERT_EQ(std::ranges::count(buffer.bytes(), static_cast<std::byte>(buffer.size())),
                std::ssize(buffer.bytes()));
    }
  }
}

TEST(Recycler, ABlockMayBeFreedAfterItsThreadsCacheIsGone) {
  bool released = false;
  std::thread([&] {
    static thread_local Buffer held;  // Made before the cache opens, so destroyed after it.
    held = Buffer::wrap({}, [&] { released = true; });
    Buffer::allocate(1);
  }).join();
  EXPECT_TRUE(released);
}

TEST(Recycler, AnOverAlignedCallableKeepsItsAlignment) {
  struct alignas(256) Aligned {
    std::uintptr_t operator()() const { return reinterpret_cast<std::uintptr_t>(this); }
  };
  const Function<std::uintptr_t()> first = Aligned{};
  const Function<std::uintptr_t()> second = Aligned{};
  EXPECT_EQ((first() | second()) % alignof(Aligned), 0U);
}

TEST(Timer, AnEmptyTaskLeavesNothingQueued) {
  const auto loop = EventLoop::create();
  ASSERT_TRUE(loop);
  Timer empty(**loop);
  empty.start({}, {});
  EXPECT_FALSE(empty.armed());
  Timer last(**loop);
  last.start({}, [&] { (*loop)->stop(); });
  (*loop)->run();
}

}  // namespace
}  // namespace rpcrdma
