// What the mount finds out about the thread behind a request.

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <cstring>
#include <thread>

#include "client/fuse/kernel/caller_memory.hpp"
#include "client/fuse/kernel/group_cache.hpp"

namespace rpcrdma::mount {
namespace {

TEST(CreatedPath, IsKnownOnlyForACallThatCreatesItsOnePath) {
  EXPECT_EQ(created_path_of(BlockedCall{SYS_openat, {3, 77, O_CREAT}}), 77U);
  EXPECT_EQ(created_path_of(BlockedCall{SYS_mkdirat, {3, 77}}), 77U);
  EXPECT_EQ(created_path_of(BlockedCall{SYS_symlinkat, {66, 3, 77}}), 77U);
  EXPECT_FALSE(created_path_of(BlockedCall{SYS_openat, {3, 77, O_RDWR}}));
  EXPECT_FALSE(created_path_of(BlockedCall{SYS_openat, {3, 77, O_CREAT | O_PATH}}));
  EXPECT_FALSE(created_path_of(BlockedCall{SYS_linkat, {3, 66, 3, 77}}));
  EXPECT_FALSE(created_path_of(std::nullopt));
}

TEST(CreatedPath, ANameIsCreatedOnlyIfItIsTheLastAndNoOther) {
  for (const char* path : {"x", "/a/x", "a//x//", "xx/x"}) {
    EXPECT_EQ(use_in_created_path(path, "x"), NameUse::created) << path;
  }
  for (const char* path : {"x/a", "/a/x/xx", "x/x/a", "x/."}) {
    EXPECT_EQ(use_in_created_path(path, "x"), NameUse::on_the_way) << path;
  }
  for (const char* path : {"", "/", "a", "x/x", "x/a/x/"}) {
    EXPECT_EQ(use_in_created_path(path, "x"), NameUse::unknown) << path;
  }
}

TEST(CreatedPath, IsReadUpToTheEndOfItsMemory) {
  const auto page = static_cast<std::size_t>(::getpagesize());
  auto* const start = static_cast<char*>(
      ::mmap(nullptr, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  ASSERT_EQ(::mprotect(start + page, page, PROT_NONE), 0);
  const auto address = reinterpret_cast<std::uintptr_t>(start + page - 700);
  std::memset(start, 'p', page - 1);
  EXPECT_EQ(read_path_from_memory(::gettid(), address), std::string(699, 'p'));
  start[page - 1] = 'p';
  EXPECT_EQ(read_path_from_memory(::gettid(), address), "");
  ::munmap(start, 2 * page);
}

TEST(GroupCache, AnswersForTheSameRequesterUntilItsLifetimeEnds) {
  GroupCache cache;
  const TimePoint began{std::chrono::hours(1)};
  GroupCache::Requester gone{0, ::geteuid(), 7};
  std::thread([&] {
    gone.thread = ::gettid();
    EXPECT_TRUE(cache.recent(gone, began));
  }).join();
  while (::syscall(SYS_tgkill, ::getpid(), gone.thread, 0) == 0) {
    std::this_thread::yield();  // A thread is joined a moment before its id is free.
  }
  EXPECT_TRUE(cache.recent(gone, began + GroupCache::kLifetime / 2));
  EXPECT_FALSE(GroupCache(cache).recent({gone.thread, gone.uid, 8}, began));
  EXPECT_FALSE(GroupCache(cache).recent(gone, began + GroupCache::kLifetime));
  EXPECT_FALSE(cache.read(gone, began));
}

}  // namespace
}  // namespace rpcrdma::mount
