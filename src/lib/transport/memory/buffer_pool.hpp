#pragma once

// src/lib/transport/memory owns all the registered memory of one client or server, under one budget
// and behind one fair queue. It belongs to the loop's thread, though any thread may free a Buffer
// that came from it. It calls the fabric only to register memory, which on a real device happens
// off the loop while the calls that need it are queued.
//
// A call gets all the memory that it needs in one Allocation, so no call holds memory while it
// waits for more. The allocation ends when the device is done with it; its bytes then live on as an
// ordinary Buffer for as long as the application likes. If the application keeps them while other
// calls wait, their slab is deregistered and a fresh one takes its place, so that no application
// can starve the pool.
//
// The application's own registered() memory becomes a user MR. A user MR counts against the same
// budget, is never waited for, and is deregistered whenever it is idle and the room is needed.

#include <cstddef>
#include <deque>
#include <list>
#include <memory>
#include <optional>
#include <span>
#include <variant>
#include <vector>

#include "lib/base/storage.hpp"
#include "lib/fabric/fabric.hpp"
#include "lib/transport/memory/pending_registration.hpp"
#include "lib/transport/memory/slab.hpp"
#include "rpcrdma/buffer.hpp"
#include "rpcrdma/scheduler.hpp"
#include "rpcrdma/status.hpp"

namespace rpcrdma::transport {

class BufferPool {
 public:
  class MrPool;
  class Allocation;
  class MemoryWaiter;
  class Reservation;

  /// The MemoryWaiter is in the queue, and will be told when to ask again.
  struct Queued {};

  /// A Fault means that no outstanding allocation could free enough, so waiting is futile.
  using AllocateResult = std::variant<Allocation, Queued, Fault>;

  using ReserveResult = std::variant<Reservation, Queued, Fault>;

  BufferPool(Scheduler& scheduler, std::size_t budget, std::size_t slab_size);
  BufferPool(const BufferPool&) = delete;
  BufferPool& operator=(const BufferPool&) = delete;
  ~BufferPool();

  /// Lowers the budget to what the process may lock. Fails if that cannot carry one full transfer.
  Result<void, Fault> fit_within(std::size_t lockable_bytes);

  /// Counts memory that is registered elsewhere, for inline messages, against the budget, if the
  /// budget can easily spare it.
  std::optional<Reservation> reserve_spare(std::size_t size);

  /// An allocation that is `bytes` themselves, as a user MR, if they are registered() memory and
  /// there is room; otherwise they must be copied, or wait while their MR is being made. Unless
  /// `access` opens them to the peer, the MR is cached for the next use, so every request for one
  /// MrPool must give the same `access`.
  std::optional<Allocation> use_in_place(const MrPool& mr_pool, const Buffer& bytes,
                                         fabric::AccessFlags access);
  bool is_making_user_mr() const { return user_growth_.has_value(); }
  void count_in_place() { ++in_place_; }

  /// What may be registered: the configured budget, or what the queues leave of the lock limit.
  std::size_t budget() const { return budget_with(0); }

  /// The most that can be allocated at once.
  std::size_t capacity() const;

  /// What an allocation of that size denies to others, including the gap that it may leave in its
  /// slab.
  std::size_t footprint(std::size_t size) const;

  /// Whether new connections can still reserve that much, if need be after a wait.
  bool has_room_to_reserve(std::size_t size, std::size_t queue_size) const;

  /// Whether anybody waits for memory to be freed, and not merely to be registered.
  bool has_queue() const { return !queue_.empty() && !growth_ && !user_growth_; }
  MemoryStatus status();

 private:
  struct Returns;
  class RunStorage;
  using OwnedRun = std::unique_ptr<RunStorage>;
  using WeakRange = std::weak_ptr<const std::span<std::byte>>;

  struct Entry {
    std::shared_ptr<Slab> slab;
    const MrPool* mr_pool = nullptr;
    std::size_t allocations = 0;
    bool used_lately = true;
    bool is_single_use = false;
    bool is_user_mr = false;
    WeakRange range;  ///< The memory of a cached user MR.
  };
  using Entries = std::list<Entry>;

  using SlabResult = std::variant<Entries::iterator, Queued, Fault>;

  /// An MR that is being made. Its size already counts in `in_slabs_`.
  struct Growth {
    Growth(const MrPool& its_pool, std::size_t its_size,
           Function<PendingRegistration::Outcome(fabric::ProtectionDomain&)> work, Task on_ready);

    const MrPool& mr_pool;
    std::size_t size;
    PendingRegistration registration;
  };

  // These are in buffer_pool_slabs.cpp.
  std::size_t slab_size_for(const MrPool& mr_pool, std::size_t needed) const;
  SlabResult add_slab(const MrPool& mr_pool, fabric::AccessFlags access, std::size_t size,
                      std::size_t try_number);
  SlabResult finish_growth();
  SlabResult adopt_slab(const MrPool& mr_pool, Result<RegisteredPages, Fault> memory);
  void cancel(std::optional<Growth>& growth);
  std::optional<std::size_t> room_for_user_mr(std::span<std::byte> bytes);
  std::optional<Entries::iterator> finish_user_growth(WeakRange range);
  std::optional<Entries::iterator> add_user_mr(const MrPool& mr_pool,
                                               Result<RegisteredPages, Fault> memory,
                                               std::size_t size);
  Entries::iterator add_entry(Entry entry);
  bool make_room(std::size_t size, std::size_t limit);
  void retire(Entries::iterator entry);
  void retire_unused(const Function<bool(const Entry&)>& is_wanted);
  void shrink();

  std::size_t budget_with(std::size_t more_in_queues) const;
  bool can_reserve(std::size_t size, std::size_t queue_size);
  AllocateResult try_allocate(const MrPool& mr_pool, fabric::AccessFlags access, std::size_t size,
                              User user);
  OwnedRun take_spare(const MrPool& mr_pool, std::size_t size, User user);
  OwnedRun take_from_slabs(const MrPool& mr_pool, std::size_t size, User user);
  AllocateResult grow_for(const MrPool& mr_pool, fabric::AccessFlags access, std::size_t size,
                          User user);
  Allocation allocate_from(OwnedRun run, std::size_t size);
  Allocation begin_allocation(Entries::iterator entry, Buffer bytes);
  void end_allocation(Entries::iterator entry);
  void take_returns();
  void give_back_spares();
  void collect_returns();
  void await_returns();
  void serve_queue_soon();
  void serve_queue();

  std::size_t configured_budget_;
  std::size_t lockable_ = SIZE_MAX;
  std::size_t in_queues_ = 0;  ///< Locked by devices for the connections' queues.
  std::size_t slab_size_;
  Entries entries_;
  std::size_t in_slabs_ = 0;
  std::size_t reserved_ = 0;
  std::size_t spared_ = 0;  ///< The part of `reserved_` that reserve_spare() gave.
  std::size_t allocations_ = 0;
  std::size_t user_mrs_ = 0;
  std::size_t in_user_mrs_ = 0;  ///< A part of `in_slabs_`.
  std::uint64_t in_place_ = 0;
  std::optional<Growth> growth_;
  std::optional<Growth> user_growth_;
  WeakRange refused_range_;      ///< It is copied, and not tried again until the next shrink().
  std::vector<Fault> refusals_;  ///< Of the tries to add a slab for the first waiter.
  const MrPool* refused_in_ = nullptr;

  /// Runs that have come back and still count as taken, newest last. Most calls need just what an
  /// earlier one did, and get it from here with no search of a slab.
  std::vector<OwnedRun> spare_runs_;
  std::deque<MemoryWaiter*> queue_;
  std::shared_ptr<Returns> returns_;
  Timer next_turn_;
  Timer reclaim_;
  Timer shrink_;
};

/// The slabs that are registered in one protection domain with the same access flags. It must
/// outlive its allocations.
class BufferPool::MrPool {
 public:
  /// With no `access`, each allocation is an MR of its own, with the flags that it asks for, and is
  /// deregistered when it ends.
  MrPool(BufferPool& pool, std::shared_ptr<fabric::ProtectionDomain> domain,
         std::optional<fabric::AccessFlags> access)
      : pool_(pool), domain_(std::move(domain)), access_(access) {}
  MrPool(const MrPool&) = delete;
  MrPool& operator=(const MrPool&) = delete;
  ~MrPool();

  const std::shared_ptr<fabric::ProtectionDomain>& domain() const { return domain_; }

 private:
  friend class BufferPool;

  BufferPool& pool_;
  std::shared_ptr<fabric::ProtectionDomain> domain_;
  std::optional<fabric::AccessFlags> access_;
};

/// Memory that stays registered while this object lives. It belongs to the loop's thread, though
/// shares of its buffer may go to any.
class BufferPool::Allocation {
 public:
  Allocation() = default;
  Allocation(Allocation&& other) noexcept
      : pool_(std::exchange(other.pool_, nullptr)),
        entry_(other.entry_),
        buffer_(std::move(other.buffer_)) {}
  Allocation& operator=(Allocation&& other) noexcept {
    if (BufferPool* pool = std::exchange(pool_, std::exchange(other.pool_, nullptr))) {
      pool->end_allocation(entry_);
    }
    entry_ = other.entry_;
    buffer_ = std::move(other.buffer_);
    return *this;
  }
  ~Allocation() {
    if (pool_ != nullptr) {
      pool_->end_allocation(entry_);
    }
  }

  const Buffer& buffer() const { return buffer_; }
  const fabric::MemoryRegion& region() const { return *entry_->slab->region(); }
  bool contains(std::span<const std::byte> bytes) const;

  /// `bytes` must lie within the allocation.
  fabric::Sge sge(std::span<std::byte> bytes) const {
    return {bytes.data(), static_cast<std::uint32_t>(bytes.size()), region().lkey()};
  }

 private:
  friend class BufferPool;

  BufferPool* pool_ = nullptr;
  Entries::iterator entry_;
  Buffer buffer_;
};

/// One connection's place in the queue for memory. It goes to the back after each allocation, so
/// that connections take turns however many calls each has waiting.
class BufferPool::MemoryWaiter {
 public:
  /// `on_turn` should ask again, and must not destroy the MemoryWaiter.
  MemoryWaiter(BufferPool& pool, Task on_turn) : pool_(pool), on_turn_(std::move(on_turn)) {}
  MemoryWaiter(const MemoryWaiter&) = delete;
  MemoryWaiter& operator=(const MemoryWaiter&) = delete;
  ~MemoryWaiter() { leave_queue(); }

  /// `access` matters only in an MrPool that registers each allocation afresh.
  AllocateResult allocate(const MrPool& mr_pool, std::size_t size, fabric::AccessFlags access = {},
                          User user = {});

  /// Reserves the inline buffers of a new connection, and what the device locks for its queues. It
  /// queues only if allocations must end first.
  ReserveResult reserve(std::size_t size, std::size_t queue_size);

  /// If a user MR is being made, queues until it is there and returns true. Else leaves the queue.
  bool await_user_mr();
  void leave_queue();

 private:
  friend class BufferPool;

  bool is_first() const { return pool_.queue_.empty() || pool_.queue_.front() == this; }
  void join_queue();

  BufferPool& pool_;
  Task on_turn_;
  bool queued_ = false;
  bool refused_ = false;  ///< It has asked since its turn came, and the pool had nothing.
};

class BufferPool::Reservation {
 public:
  Reservation(BufferPool& pool, std::size_t size, std::size_t queue_size, bool is_spare)
      : pool_(pool), size_(size), queue_size_(queue_size), is_spare_(is_spare) {
    pool_.reserved_ += size_;
    pool_.in_queues_ += queue_size_;
    pool_.spared_ += is_spare_ ? size_ : 0;
  }
  Reservation(Reservation&& other) noexcept
      : pool_(other.pool_),
        size_(std::exchange(other.size_, 0)),
        queue_size_(std::exchange(other.queue_size_, 0)),
        is_spare_(other.is_spare_) {}
  ~Reservation() {
    pool_.reserved_ -= size_;
    pool_.in_queues_ -= queue_size_;
    pool_.spared_ -= is_spare_ ? size_ : 0;
    pool_.serve_queue_soon();
  }

 private:
  BufferPool& pool_;
  std::size_t size_;
  std::size_t queue_size_;
  bool is_spare_;
};

}  // namespace rpcrdma::transport
