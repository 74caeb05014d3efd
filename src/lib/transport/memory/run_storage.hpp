#pragma once

// The part of a BufferPool that other threads touch, and that outlives it.

#include <memory>
#include <mutex>
#include <vector>

#include "lib/transport/memory/buffer_pool.hpp"

namespace rpcrdma::transport {

struct BufferPool::Returns {
  std::mutex mutex;
  Scheduler* scheduler = nullptr;
  BufferPool* pool = nullptr;  ///< Null once the pool is gone.
  std::vector<OwnedRun> runs;
  bool awaited = false;
};

/// A run of a slab's pages. Buffers own it while they share it, and the pool in between.
class BufferPool::RunStorage final : public detail::Storage {
 public:
  RunStorage(std::shared_ptr<Returns> returns, Entries::iterator its_entry,
             std::span<std::byte> its_pages, User its_user)
      : entry(its_entry),
        slab(its_entry->slab),
        mr_pool(its_entry->mr_pool),
        pages(its_pages),
        user(its_user),
        returns_(std::move(returns)) {}
  ~RunStorage() override = default;

  Entries::iterator entry;  ///< Valid while the slab is registered.
  std::shared_ptr<Slab> slab;
  const MrPool* mr_pool;
  std::span<std::byte> pages;
  User user;

 private:
  void release() noexcept override;

  std::shared_ptr<Returns> returns_;
};

}  // namespace rpcrdma::transport
